"""Which of a page's writes may leave its tab, so that a page that tries again does not save twice.

No I/O. The tab sends one write at a time, so each one's fate is known here before the next can leave.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import unquote_plus, urlsplit

_AT_ONCE_S = 0.1  # No page's timeout is shorter, so writes this close together were meant to go side by side.
_WORD = re.compile(r"-?\w(?:[\w.:-]*\w)?")
_JSON_SPACE = re.compile(r"\\[nrt]")
_COULD_BE_NONCE = re.compile(r"(?!(?:\d{4}-\d\d-\d\d|-?\d+\.\d\d)$).{8,}")  # Long, and neither a date nor an amount.
_NAMES_A_TRY = re.compile(r"attempt|retry|retries|nonce|csrf", re.IGNORECASE)

_ASKS_AGAIN = (HTTPStatus.TEMPORARY_REDIRECT, HTTPStatus.PERMANENT_REDIRECT)
# Refused unread. Honest pages renew a token, or wait, and ask again.
_TURNED_AWAY = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)


@dataclass(eq=False, repr=False)
class Write:
    """A request, without whatever a page changes from one try to the next."""

    route: tuple[str, ...]
    content: tuple[str, ...]
    typed: frozenset[str]  # Those of the action's values that it carries.
    asked_at: float
    replies_before: int  # How many writes had been answered when the page asked for this one.
    answered: bool = False
    follows_repeat: bool = False

    def repeats(self, earlier: "Write") -> bool:
        same_route, same_content = self.route == earlier.route, self.content == earlier.content
        if earlier.answered:
            # One without the action's values may be a read or a token, which pages do ask for twice.
            return same_route and same_content and bool(self.typed)
        if same_route and same_content:
            return True
        # Nothing has happened since but the passing of time, which is how a timeout looks from here.
        unprompted = self.replies_before == earlier.replies_before and self.asked_at - earlier.asked_at > _AT_ONCE_S
        return unprompted and bool(self.typed) and self.typed == earlier.typed and (same_route or same_content)


class PageWrites:
    def __init__(self, typed: Iterable[str]) -> None:
        """`typed` are the values that the action puts into the page."""
        self._typed = {" ".join(words) for words in map(_WORD.findall, typed) if words}
        self._given = {word for text in self._typed for word in text.split()}
        self._made_up: set[str] = set()
        self._writes: list[Write] = []
        self._lost_gets: set[tuple[tuple[str, ...], tuple[str, ...]]] = set()
        self._replies = 0
        self._repeated = False
        self._in_doubt = False

    def page_received(self, body: bytes) -> None:
        """An id that the system gave tells two records apart. One that the page made up may only tell two tries."""
        self._given.update(filter(_COULD_BE_NONCE.match, _WORD.findall(body.decode(errors="replace"))))

    def before_click(self) -> None:
        """The action's own next click may send a form again, as on a page that asks for confirmation."""
        self._writes = [write for write in self._writes if not write.answered]

    def asked(self, method: str, url: str, body: bytes, now: float) -> Write:
        write = self._describe(method, url, body, now)
        # For good: the page now takes its save for failed, and its next try may look like anything.
        self._repeated = write.follows_repeat = self._repeated or any(map(write.repeats, self._writes))
        self._writes.append(write)
        return write

    def why_withheld(self, write: Write) -> str | None:
        """Asked when the write's turn comes. None if it may be sent."""
        if self._in_doubt:
            return "a write was not sent, because an earlier one had failed or gone unanswered"
        if write.follows_repeat:
            return "a write was not sent, because the page seemed to be saving a second time"
        return None

    def ended(self, write: Write, status: int | None) -> None:
        """`status` is None if no whole reply came, or the page no longer waited for it."""
        if _leaves_doubt(status) or status in _ASKS_AGAIN:
            self._in_doubt = True
        elif status in _TURNED_AWAY and not write.answered:  # Once answered, this is the page that it led to.
            self._writes.remove(write)
        write.answered = True
        self._replies += 1

    def get_ended(self, url: str, status: int | None) -> None:
        """Some pages save by GET. One that carries a typed value may be such a save, so it is not tried twice."""
        if _leaves_doubt(status) and (get := self._describe("GET", url, b"", 0)).typed:
            self._lost_gets.add((get.route, get.content))

    def repeats_lost_get(self, url: str) -> bool:
        get = self._describe("GET", url, b"", 0)
        return (get.route, get.content) in self._lost_gets

    def _describe(self, method: str, url: str, body: bytes, now: float) -> Write:
        parts = urlsplit(url)
        path, content = _words(parts.path), _words(f"{parts.query} {body.decode(errors='backslashreplace')}")
        whole = f" {' '.join(path + content)} "
        typed = frozenset(value for value in self._typed if f" {value} " in whole)
        return Write((method, *self._steady(path)), self._steady(_without_tries(content)), typed, now, self._replies)

    def _steady(self, words: list[str]) -> tuple[str, ...]:
        # Remembered, or a nonce would pass for an id once the system had echoed it.
        self._made_up.update(word for word in words if word not in self._given and _COULD_BE_NONCE.match(word))
        return tuple(word for word in words if word not in self._made_up)


def _leaves_doubt(status: int | None) -> bool:
    return status is None or status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.REQUEST_TIMEOUT


def _words(text: str) -> list[str]:
    """Much the same for a form as for JSON."""
    return _WORD.findall(_JSON_SPACE.sub(" ", unquote_plus(text)))


def _without_tries(words: list[str]) -> list[str]:
    """Leaves out fields such as `attempt=2`: the name, and the word after it."""
    named = {position for position, word in enumerate(words) if _NAMES_A_TRY.search(word)}
    return [word for position, word in enumerate(words) if not {position, position - 1} & named]
