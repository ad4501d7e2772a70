"""A ledger with its past on disk, so that an audit's memory follows the open runs and not the log's length."""

import sqlite3
from collections.abc import Callable, Container
from typing import TypeVar

from handfast.contracts.trust import Trust
from handfast.events.log.signing import EMPTY_CHAIN, Entry
from handfast.events.log.slots import NONE
from handfast.events.run.ledger import Applied, Ledger
from handfast.events.run.memory import PlanNotLoaded, RunNotLoaded
from handfast.events.run.state import Rejection, Run

T = TypeVar("T")

_TABLES = """
    pragma page_size = 16384;
    pragma journal_mode = off;
    pragma cache_size = -16000;
    create table entry (seq integer primary key, subject, key_id, signature, data, run, chain);
    create index entry_of_run on entry (run);
    create table lived (run, since, until);
    create index lived_until on lived (until);
"""


class FoldedLog:
    def __init__(self, trust: Trust, verified: Container[bytes] = ()) -> None:
        self.ledger = Ledger(trust, verified)
        self._live_since: dict[str, int] = {}
        self._db = sqlite3.connect("")  # A nameless file in the temporary folder, gone once it is closed.
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def apply(self, entry: Entry) -> Applied:
        """Take an entry that comes after all those taken so far, though perhaps not next."""
        ledger = self.ledger
        ledger.position = entry.seq - 1
        applied = self._loading(lambda: ledger.apply(entry))
        run_id = applied.result.address.run if applied.result.address else NONE
        self._db.execute("insert into entry values (?, ?, ?, ?, ?, ?, ?)", (*entry, run_id, ledger.chain))
        for run in applied.runs:
            self._record_liveness(run.id, run.live)
        if isinstance(applied.result, Rejection) and run_id != NONE and not applied.runs:
            self._record_liveness(run_id, run_id in ledger.live_ids)  # Junk under an id that has no request.
        if self.ledger.archive and self.ledger.archive.seq == entry.seq:
            for dropped in self._live_since.keys() - ledger.live_ids:
                self._record_liveness(dropped, False)
        return applied

    def run(self, run_id: str) -> Run | None:
        return self._loading(lambda: self.ledger.run(run_id))

    def runs_beginning(self, prefix: str) -> list[Run]:
        rows = self._db.execute("select distinct run from entry where run between ?1 and ?1 || 'g'", (prefix,))
        return [run for (run_id,) in rows.fetchall() if (run := self.run(run_id))]

    def chain_at(self, seq: int) -> str | None:
        row = self._db.execute("select chain from entry where seq = ?", (seq,)).fetchone()
        return row[0] if row else None if seq else EMPTY_CHAIN

    def live_at(self, seq: int) -> set[str]:
        """The runs that were live just after an entry."""
        closed_since = self._db.execute("select run from lived where until > ?1 and since <= ?1", (seq,))
        return {run_id for run_id, since in self._live_since.items() if since <= seq} | {row[0] for row in closed_since}

    def _record_liveness(self, run_id: str, live: bool) -> None:
        now = self.ledger.position
        if live:
            self._live_since.setdefault(run_id, now)
        elif since := self._live_since.pop(run_id, None):
            self._db.execute("insert into lived values (?, ?, ?)", (run_id, since, now))

    def _loading(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except PlanNotLoaded as missing:
                self.ledger.load_plan(missing.seq, next(iter(self._entries("seq", missing.seq)), None))
            except RunNotLoaded as missing:
                self._load(missing.run_id, missing.before)

    def _load(self, run_id: str, before: int | None) -> None:
        entries = self._entries("run", run_id)
        self._loading(lambda: self.ledger.load_run(run_id, entries, before))

    def _entries(self, column: str, value: int | str) -> list[Entry]:
        query = f"select seq, subject, key_id, signature, data from entry where {column} = ?"
        return [Entry(*row) for row in self._db.execute(query, (value,))]
