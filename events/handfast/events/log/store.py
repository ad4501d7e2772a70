"""What Handfast needs of the place that keeps its log."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, Protocol, TypeAlias

from handfast.contracts.refusal import Refusal
from handfast.events.log.signing import Entry

Deliver: TypeAlias = Callable[[Entry], Awaitable[None]]


class Unavailable(Exception):
    """The store did not answer. Whatever was asked may have happened, may yet happen, or may not."""


class Closed(Refusal, Unavailable):
    """The log's stream is being made again, or was left so. It is worth waiting for, as an outage is."""


def entries_lost(count: int, detail: str = "") -> Refusal:
    cause = f"The log has lost {count} entries. {detail}".strip()
    return Refusal("log.entries_lost", cause, "Put a backup back with `handfast restore`.")


class Store(Protocol):
    version: int  # Of the events that it is set up for, as of the latest `end`.
    freed: int  # It no longer holds the entries through this one, likewise. An archive does.

    async def append(self, entry: Entry) -> int:
        """Offer an entry for its slot. Returns the sequence number of whichever entry holds the slot."""

    async def send(self, entry: Entry) -> None:
        """Offer an entry for its slot, and ask for no answer."""

    async def at(self, seq: int) -> Entry | None: ...

    async def first(self, subject: str) -> Entry | None: ...

    async def last(self, pattern: str) -> Entry | None: ...

    async def find(self, pattern: str) -> list[Entry]:
        """Every entry whose subject matches, in order. Meant for a few: one run, or the revocations."""

    def scan(self, through: int, *, start: int = 1) -> AsyncIterator[Entry]:
        """A stretch of the log, however long."""

    async def subjects(self, pattern: str) -> list[str]:
        """Those that match and hold an entry. It costs more as the log grows."""

    async def end(self) -> int:
        """The latest sequence number. Refuses if the store has lost entries, or is set up so that it may."""

    async def put_keys(self, run_id: str, keys: bytes) -> int: ...

    async def get_keys(self, seq: int) -> bytes | None: ...

    async def erase_keys(self, run_id: str) -> None: ...

    async def put_blob(self, digest: str, data: bytes) -> None: ...

    async def get_blob(self, digest: str) -> bytes | None: ...


class Mark(NamedTuple):
    """How far a host has seen the log."""

    seq: int
    fingerprint: str
    restores: tuple[str, ...]  # The digests of the restores that it has seen, the latest last.


class Watermark(Protocol):
    """Keeps a mark outside the store, by which a host can tell that the log has gone back."""

    def read(self) -> Mark | None: ...

    def advance(self, mark: Mark) -> None: ...


class Feed(Protocol):
    """Pushes entries as they are stored. It may repeat, skip or fall silent: the follower notices."""

    async def restart(self, start: int, deliver: Deliver) -> None: ...
