"""The claims that this host has won, kept outside NATS, because a restored log reopens its slots."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

from handfast.contracts.refusal import Refusal

_VERSION = 1


class Claim(NamedTuple):
    subject: str
    seq: int
    digest: str
    restored_at: str  # The time of the latest restore that the log held then, or "".


class Journal(Protocol):
    async def add(self, claim: Claim) -> bool:
        """Store a claim durably. False if this host has won that step before."""

    async def latest(self) -> Claim | None: ...

    def close(self) -> None: ...


class FileJournal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "handfast-journal")
        try:
            self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            if self._db.execute("pragma user_version").fetchone()[0] > _VERSION:
                raise sqlite3.DatabaseError("a newer Handfast wrote it")
            self._db.executescript(
                f"""
                pragma journal_mode = wal;
                pragma synchronous = full;
                create table if not exists claim (subject text primary key, seq integer, digest text, restored_at text);
                create index if not exists by_position on claim (restored_at, seq);
                pragma user_version = {_VERSION};
                """
            )
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    async def add(self, claim: Claim) -> bool:
        return bool(await self._query("insert or ignore into claim values (?, ?, ?, ?) returning 1", claim))

    async def latest(self) -> Claim | None:
        rows = await self._query("select * from claim order by restored_at desc, seq desc limit 1", ())
        return Claim._make(rows[0]) if rows else None

    def close(self) -> None:
        self._thread.submit(self._db.close)
        self._thread.shutdown()

    async def _query(self, query: str, arguments: tuple[object, ...]) -> list[tuple[object, ...]]:
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: self._db.execute(query, arguments).fetchall()))
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def _unusable(self, error: sqlite3.Error) -> Refusal:
        cause = f"The executor cannot use its journal, {self._path}: {error}."
        return Refusal("site.journal", cause, "Check that disk's space and permissions, then resume the run.")
