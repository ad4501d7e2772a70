"""Finding a run by its inputs. They are decrypted with each person's own key, and held only in memory."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from handfast.console.signin import SignIns, Visit
from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Requested
from handfast.events.log.signing import verify
from handfast.events.log.store import Unavailable
from handfast.events.run.sealing import RunKeys
from handfast.operations.people.evidence import shown
from handfast.operations.runs.index import NEWEST, Row, RunIndex

_AT_ONCE = 25
_PAUSE_S = 0.5
_KEPT_CHARACTERS = 100  # Of each value.
_BETWEEN = "\0"  # No value holds it, so no search matches across two.


@dataclass
class _Opened:
    """One person's view, by each request's place in the log. Runs are opened from the newest back."""

    texts: dict[int, str] = field(default_factory=dict)
    newest: int = 0
    oldest: int = NEWEST
    complete: bool = False


class ValueSearch:
    def __init__(self, index: RunIndex, sign_ins: SignIns) -> None:
        self._index = index
        self._sign_ins = sign_ins
        self._opened: dict[str, _Opened] = {}
        self._era: object = None

    async def labels(self, visit: Visit, rows: Iterable[Row]) -> dict[int, list[str]]:
        """The inputs of each run, by which a person knows it."""
        rows = [row for row in rows if not row.erased]
        texts = self._view(visit).texts
        await self._open(visit, texts, rows)
        return {row.seq: texts[row.seq].split(_BETWEEN) for row in rows if texts.get(row.seq)}

    def matching(self, visit: Visit, words: str) -> list[int]:
        wanted = words.casefold()
        return [seq for seq, text in self._view(visit).texts.items() if wanted in text.casefold()]

    def covered(self, visit: Visit) -> int | None:
        """How many runs a search by value covers so far, or None if it covers all."""
        view = self._view(visit)
        return None if view.complete else len(view.texts)

    async def keep_up(self) -> None:
        while True:
            visits = {visit.key.id: visit for visit in self._sign_ins.current()}
            self._opened = {key_id: view for key_id, view in self._opened.items() if key_id in visits}
            busy = False
            with suppress(Unavailable, Refusal):
                for visit in visits.values():
                    busy |= await self._open_more(visit)
            await asyncio.sleep(0 if busy else _PAUSE_S)

    def _view(self, visit: Visit) -> _Opened:
        if self._era is not visit.person.ledger:  # The log was replaced, so its places mean other runs.
            self._era, self._opened = visit.person.ledger, {}
        return self._opened.setdefault(visit.key.id, _Opened())

    async def _open_more(self, visit: Visit) -> bool:
        view = self._view(visit)
        if view.newest and (later := self._index.after(view.newest, _AT_ONCE)):
            await self._open(visit, view.texts, later)
            view.newest = later[-1].seq
            return True
        earlier = self._index.search("", "", view.oldest, _AT_ONCE)
        await self._open(visit, view.texts, earlier)
        view.complete = not earlier
        if earlier:
            view.newest, view.oldest = view.newest or earlier[0].seq, earlier[-1].seq
        else:
            for seq in self._index.erased():
                view.texts.pop(seq, None)
        return bool(earlier)

    async def _open(self, visit: Visit, texts: dict[int, str], rows: list[Row]) -> None:
        missing = [row.seq for row in rows if row.seq not in texts and not row.erased]
        texts.update(zip(missing, await asyncio.gather(*(_inputs(visit, seq) for seq in missing)), strict=True))


async def _inputs(visit: Visit, seq: int) -> str:
    """Two reads, where loading the whole run would take a dozen. Empty if this key cannot open it."""
    store = visit.person.store
    with suppress(Refusal):
        entry = await store.at(seq)
        request = verify(entry, visit.person.ledger.trust).body if entry else None
        if isinstance(request, Requested):
            keys = await store.get_keys(request.keys_at)
            if keys and sha256(keys) == request.keys_digest:
                values = shown(RunKeys.parse(keys).open([visit.key]), request.inputs).values()
                return _BETWEEN.join(value[:_KEPT_CHARACTERS] for value in values)
    return ""
