"""The claims that this host has won, kept outside NATS, because a restored log reopens its slots."""

import asyncio
import secrets
import sqlite3
from collections.abc import AsyncIterator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.services.site.sqlite import UNUSABLE

# One for each version of the file.
_MIGRATIONS = (
    (
        "create table if not exists claim (subject text primary key, seq integer, digest text, restored_at text)",
        "create index if not exists by_position on claim (restored_at, seq)",
    ),
    (
        "alter table claim add column origin text",
        "alter table claim add column generation integer",
        "alter table claim add column scope text",
        "create index by_origin on claim (origin)",
        "create table peer (journal text, key_id text, restored_at text, primary key (journal, key_id))",
        "create table own (nonce text, attested_to text)",
        "insert into own values (:nonce, '')",
    ),
)
_PAGE = 100


class Claim(NamedTuple):
    subject: str
    seq: int
    digest: str
    restored_at: str  # The time of the latest restore that the log held then, or "".
    # A journal of version 1 lacks these.
    origin: str | None = None
    generation: int | None = None
    scope: str | None = None


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "handfast-journal")
        try:
            self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            self._db.executescript("pragma journal_mode = wal; pragma synchronous = full;")
            self.id = self._identity(self._migrate())
        except (*UNUSABLE, OSError) as error:
            raise self._unusable(error) from None
        self.has_old_claims = bool(self._db.execute("select 1 from claim where origin is null limit 1").fetchall())

    async def add(self, claim: Claim) -> bool:
        """Store a claim durably. False if it is there already, or is from before a restore that we attested to."""
        insert = "insert or ignore into claim select ?1, ?2, ?3, ?4, ?5, ?6, ?7 from own where attested_to <= ?4"
        return bool(await self._query(f"{insert} returning 1", claim))

    async def remove(self, claim: Claim) -> None:
        await self._query("delete from claim where subject = ? and digest = ?", (claim.subject, claim.digest))

    async def latest(self) -> Claim | None:
        rows = await self._query("select * from claim order by restored_at desc, seq desc limit 1")
        return Claim._make(rows[0]) if rows else None

    async def among(self, origin: str, step: str, subjects: Iterable[str]) -> list[Claim]:
        """The claims for one step, at any attempt, in one line of runs; and those with these subjects."""
        query = (
            "select * from claim where origin = ? and subject || '=' glob ? "
            "or subject in (select value from json_each(?))"
        )
        arguments = (origin, f"*.{step}=*", orjson.dumps(list(subjects)).decode())
        return list(map(Claim._make, await self._query(query, arguments)))

    async def periods(self) -> list[str]:
        """The values of `restored_at`."""
        return [period for (period,) in await self._query("select distinct restored_at from claim")]

    async def newest_first(self, period: str) -> AsyncIterator[Claim]:
        query, before = "select * from claim where restored_at = ? and seq < ? order by seq desc limit ?", 2**53
        while rows := await self._query(query, (period, before, _PAGE)):
            for claim in map(Claim._make, rows):
                yield claim
                before = claim.seq

    async def begin_attesting(self, restored_at: str) -> None:
        """From here on, a process that slept through the restore cannot add a claim, and so cannot send."""
        await self._query("update own set attested_to = ?", (restored_at,))

    async def add_peer(self, journal: str, key_id: str, restored_at: str) -> None:
        await self._query("insert or ignore into peer values (?, ?, ?)", (journal, key_id, restored_at))

    async def peers(self, before: str) -> list[tuple[str, str]]:
        """The journals, with their keys, that were enrolled before a restore of that time."""
        return await self._query("select journal, key_id from peer where restored_at < ?", (before,))

    def close(self) -> None:
        self._thread.submit(self._db.close)
        self._thread.shutdown()

    def _migrate(self) -> str:
        """Returns the file's nonce."""
        with self._db:
            self._db.execute("begin immediate")
            version = self._db.execute("pragma user_version").fetchone()[0]
            if version > len(_MIGRATIONS):
                raise sqlite3.DatabaseError("a newer Handfast wrote it")
            for number, statements in enumerate(_MIGRATIONS[version:], version + 1):
                for statement in (*statements, f"pragma user_version = {number}"):
                    self._db.execute(statement, {"nonce": secrets.token_hex(16)})
            return str(self._db.execute("select nonce from own").fetchone()[0])

    def _identity(self, nonce: str) -> str:
        """A copy is another journal: put back from a backup, it would swear to a stretch that it never saw.

        No copying tool can keep a file's change time, so an empty file beside the journal gives that away.
        """
        beside = self._path.with_suffix(".id")
        beside.open("a").close()
        return sha256(f"{nonce} {beside.stat().st_ctime_ns} {self._path.stat().st_ino}".encode())[:16]

    async def _query(self, query: str, arguments: Sequence[object] = ()) -> list[Any]:
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: self._db.execute(query, arguments).fetchall()))
        except UNUSABLE as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> Refusal:
        cause = f"The executor cannot use its journal, {self._path}: {error}."
        return Refusal("site.journal", cause, "Check that disk's space and permissions, then resume the run.")
