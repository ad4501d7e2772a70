"""How far this host has seen the log, kept outside NATS. All its processes share the one file."""

import logging
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from handfast.events.log.store import Mark
from handfast.services.site.sqlite import UNUSABLE

FILE = "seen.db"

_VERSION = 1
# No fsync: a power cut only takes the mark back a little, and the executor's journal is synced.
_TABLES = f"""
    pragma journal_mode = wal;
    pragma synchronous = normal;
    create table if not exists mark (only integer primary key check (only = 1), seq, fingerprint, restore);
    create table if not exists restore (digest text primary key);
    pragma user_version = {_VERSION};
"""

T = TypeVar("T")
logger = logging.getLogger("handfast")


class FileWatermark:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._noted: Mark | None = None
        self._warned = False

    def read(self) -> Mark | None:
        return self._using(_read)

    def advance(self, mark: Mark) -> None:
        if mark != self._noted:
            self._using(lambda db: _advance(db, mark))
            self._noted = mark

    def close(self) -> None:
        if self._db is not None:
            self._db.close()

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = sqlite3.connect(self._path, timeout=5, isolation_level=None)
        if db.execute("pragma user_version").fetchone()[0] > _VERSION:
            raise sqlite3.DatabaseError("a newer Handfast wrote it")
        return db

    def _using(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """A host whose data_dir is read-only still works, with the other two defences against a restore."""
        try:
            if self._db is None:
                self._db = self._connect().executescript(_TABLES).connection
            return work(self._db)
        except (*UNUSABLE, OSError) as error:
            if not self._warned:
                logger.warning("Cannot use %s (%s), so this host would not notice a restored log.", self._path, error)
            self._warned = True
            return None


def _read(db: sqlite3.Connection) -> Mark | None:
    row = db.execute("select seq, fingerprint from mark").fetchone()
    restores = tuple(digest for (digest,) in db.execute("select digest from restore"))
    return Mark(row[0], row[1], restores) if row else None


def _advance(db: sqlite3.Connection, mark: Mark) -> None:
    """The mark moves forward, or back to a restore that is new to this host. A process that lags moves nothing."""
    place = (mark.seq, mark.fingerprint, mark.restores[-1] if mark.restores else "")
    if db.execute("update mark set seq = ?1, fingerprint = ?2 where restore = ?3 and seq < ?1", place).rowcount:
        return
    with db:
        db.execute("begin immediate")
        news = db.executemany("insert or ignore into restore values (?)", [(digest,) for digest in mark.restores])
        db.execute(f"insert or {'replace' if news.rowcount > 0 else 'ignore'} into mark values (1, ?, ?, ?)", place)
