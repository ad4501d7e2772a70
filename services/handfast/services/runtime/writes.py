"""How a process's writes to NATS are faring. A server with no room still answers every read, and so looks well."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from handfast.contracts.refusal import NoRoom
from handfast.events.log.store import Unavailable
from handfast.events.views.troubles import Trouble

# The server's own limit, an account's, and the file system's, for which it has no code but the system's words.
_NO_ROOM = re.compile("insufficient (storage )?resources|resource limits exceeded|no space left|disk quota exceeded")
_STALLED_AFTER_S = 10
_STALLED_AFTER_TRIES = 3
_FORGOTTEN_AFTER_S = 30  # Longer than any pause between two tries.


def fullness(outage: BaseException) -> Trouble | None:
    """If the server turned a write away for want of room. That write was then not stored."""
    if isinstance(outage, Unavailable) and (said := _NO_ROOM.search(str(outage))):
        cause = f"The log's disk is full: the NATS server stores nothing more ({said[0]})."
        return Trouble(code="log.full", about="the log", cause=cause)
    return None


@contextmanager
def refused_if_full() -> Iterator[None]:
    try:
        yield
    except Unavailable as outage:
        if full := fullness(outage):
            raise NoRoom.of(full.reason) from None
        raise


class Writes:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._failures = 0
        self._first_failed = self._last_failed = 0.0
        self._full: Trouble | None = None

    @contextmanager
    def trying(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # A claim gives up on its answer by being cancelled.
            if not self._is_failing:
                self.forget()
                self._first_failed = time.monotonic()
            self._failures, self._last_failed = self._failures + 1, time.monotonic()
            self._full = fullness(error) or self._full
            raise
        self.forget()

    @property
    def trouble(self) -> Trouble | None:
        if not self._is_failing:
            return None
        if self._full or self._failures < _STALLED_AFTER_TRIES:
            return self._full
        cause = "The NATS server answers, but stores nothing."
        is_stalled = self._last_failed - self._first_failed > _STALLED_AFTER_S
        return Trouble(code="log.unwritable", about="the log", cause=cause) if is_stalled else None

    @property
    def _is_failing(self) -> bool:
        return self._failures > 0 and time.monotonic() - self._last_failed < _FORGOTTEN_AFTER_S
