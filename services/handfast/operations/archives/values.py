"""The sealed keys and the blobs of archived runs and batches. They are apart from the signed files, to be erasable."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handfast.contracts.refusal import Refusal
from handfast.services.site.files import explained
from handfast.services.site.sqlite import UNUSABLE

if TYPE_CHECKING:
    from handfast.events.audit.survey import Holding

_VERSION = 1
# `through` names the archive that takes a row. Rows are written before its event, and filled after it.
_TABLES = f"""
    begin immediate;
    create table if not exists keys (owner, seq, through, changed_at, erased, data, primary key (owner, seq, through));
    create index if not exists keys_by_archive on keys (through, seq);
    create index if not exists keys_by_age on keys (changed_at) where not erased;
    create table if not exists use (owner, digest, through, primary key (owner, digest, through));
    create index if not exists use_by_archive on use (through, digest);
    create index if not exists use_by_blob on use (digest);
    create table if not exists blob (digest primary key, data);
    create table if not exists part (digest primary key, after);
    pragma user_version = {_VERSION};
    commit;
"""
_PAGE = 256


class Values:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def expect(self, through: int, holdings: Iterable["Holding"]) -> None:
        with self._db:
            for table in ("keys", "use"):  # Before a restore, the same entries and places held other runs.
                self._db.execute(f"delete from {table} where through = ?", (through,))
            for owner, changed_at, seq, blobs in holdings:
                row = owner, seq, through, changed_at, not seq
                self._db.execute("insert or ignore into keys values (?, ?, ?, ?, ?, null)", row)
                self._db.executemany("insert or ignore into use values (?, ?, ?)", [(owner, b, through) for b in blobs])

    def forget_attempts(self, after: int, through: int) -> None:
        """Those at the same archive that were cut short."""
        with self._db:
            for table in ("keys", "use"):
                self._db.execute(f"delete from {table} where through > ? and through != ?", (after, through))

    def keys_to_move(self, through: int) -> Iterator[list[int]]:
        return self._pages("seq from keys where through = ?1 and data is null and not erased and seq", through, 0)

    def put_keys(self, through: int, found: Iterable[tuple[int, bytes | None]]) -> None:
        with self._db:
            change = "update keys set data = ?3 where through = ?1 and seq = ?2 and not erased"
            self._db.executemany(change, [(through, *row) for row in found])

    def expects(self, through: int) -> bool:
        return self._exists("keys where through = ?", through)

    def first_gap(self, through: int, start: int) -> int:
        """The first place in the stream of keys, from this one on, that the archive does not take."""
        for (seq,) in self._db.execute(
            "select seq from keys where through = ? and seq >= ? order by 1", (through, start)
        ):
            if seq > start:
                break
            start = seq + 1
        return start

    def keys_near_or_past(self, through: int, seq: int, size: int) -> list[int]:
        """The places of the keys from this place on, and of about `size` bytes of them before it."""
        found = []
        query = "select seq, length(data) from keys where through = ? and data not null order by seq desc"
        for place, length in self._db.execute(query, (through,)):
            if place < seq and (size := size - length) < 0:
                break
            found.append(place)
        return found[::-1]

    def blobs_to_move(self, through: int) -> Iterator[list[str]]:
        return self._pages("digest from use where through = ?1 and digest", through, "")

    def put_blob(self, digest: str, data: bytes) -> None:
        held = "select 1 from use join keys using (owner) where digest = ?1 and not erased"
        with self._db:
            self._db.execute(f"insert or ignore into blob select ?1, ?2 where exists ({held})", (digest, data))

    def note_parts(self, after: int, digests: Iterable[str]) -> None:
        """Blobs of a catalogue. Unless it names them, they can go once any archive that ends later is freed."""
        with self._db:
            self._db.executemany("replace into part values (?, ?)", [(digest, after) for digest in digests])

    def parts_before(self, through: int) -> list[str]:
        return [digest for (digest,) in self._db.execute("select digest from part where after < ?", (through,))]

    def forget_parts(self, through: int) -> None:
        with self._db:
            self._db.execute("delete from part where after < ?", (through,))

    def has(self, owner: str) -> bool:
        return self._exists("keys where owner = ?", owner)

    def keys(self, owner: str, seq: int) -> bytes | None:
        row = self._db.execute("select data from keys where owner = ? and seq = ? and data not null", (owner, seq))
        return next((data for (data,) in row), None)

    def blob(self, digest: str) -> bytes | None:
        return next((data for (data,) in self._db.execute("select data from blob where digest = ?", (digest,))), None)

    def unerased_since(self, moment: float, through: int) -> list[str]:
        """Some owners that have not changed since then."""
        query = "select distinct owner from keys where changed_at <= ? and not erased and through <= ? limit ?"
        return [owner for (owner,) in self._db.execute(query, (moment, through, _PAGE))]

    def erase(self, owner: str, before: int = 2**53) -> None:
        """What archives that end before this entry took. A batch can be given again after it is discarded."""
        if not self._exists("keys where owner = ? and through < ? and not erased", owner, before):
            return
        held = "select 1 from use join keys using (owner, through) where use.digest = blob.digest and not erased"
        with self._db:
            self._db.execute("update keys set data = null, erased = 1 where owner = ? and through < ?", (owner, before))
            own = "select digest from use where owner = ?"
            self._db.execute(f"delete from blob where digest in ({own}) and not exists ({held})", (owner,))

    def _exists(self, rows: str, *arguments: object) -> bool:
        return self._db.execute(f"select 1 from {rows} limit 1", arguments).fetchone() is not None

    def _pages(self, column_of_rows: str, through: int, after: object) -> Iterator[list[Any]]:
        query = f"select distinct {column_of_rows} > ?2 order by 1 limit {_PAGE}"
        while page := [value for (value,) in self._db.execute(query, (through, after))]:
            yield page
            after = page[-1]


@contextmanager
def open_values(path: Path, *, write: bool) -> Iterator[Values]:
    """With no journal that outlives a change, and with deleted bytes overwritten, so that erasure leaves no copy."""
    if write:
        with explained(path, "write"):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", timeout=30, uri=True)) as db:
            if db.execute("pragma user_version").fetchone()[0] > _VERSION:
                raise sqlite3.DatabaseError("a newer Handfast wrote it")
            if write:
                db.executescript(f"pragma secure_delete = on; {_TABLES}")
            yield Values(db)
    except UNUSABLE as error:
        remedy = "Check that disk's space and the file's permissions. If it is damaged, put back a whole copy."
        raise Refusal("archive.values", f"Cannot use {path}: {error}.", remedy) from None
