"""Replays the log from the end of its last archive, and works out how far the next may reach and what stays of it.

A run goes into the archive that takes its line's first entry, so that entry must stay until the line is finished with.
"""

from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypeAlias

import orjson

from handfast.contracts.trust import Trust
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.audit.replay import Audit, Auditor
from handfast.events.log import catalogue
from handfast.events.log.bodies import Archived, Batched, Erased
from handfast.events.log.catalogue import ArchivedRun, Summary
from handfast.events.log.signing import Entry, Event
from handfast.events.log.slots import LASTING, NONE, Slot
from handfast.events.run.archiving import Unfinished, summary_of, why_unfinished
from handfast.events.run.ledger import Applied
from handfast.events.run.state import Rejection, Run

Why: TypeAlias = Unfinished | Literal["recent", "rejected"]

_KEPT = frozenset({Slot.PLAN, Slot.BATCH, Slot.DISCARD})
_TABLES = """
    create table catalogue (id primary key, line) without rowid;
    create table met (id primary key, first, last, held_from, why, summary, erased, holding);
    create table continued (id primary key);
    create table rejected (seq primary key, run, held_from);
"""
_HOLDS = """
    select held_from, id, why, null from met where why not null and (why != 'resumable' or id not in continued)
    union all select held_from, run, 'rejected', seq from rejected
"""


class Hold(NamedTuple):
    """Why the archive must end before an entry."""

    seq: int
    run_id: str | None
    why: Why
    rejected: int | None = None


class Holding(NamedTuple):
    """Where the values of a run or a batch lie, outside the log."""

    owner: str
    changed_at: float
    keys_at: int
    blobs: list[str]


class Earlier(NamedTuple):
    """The last archive, with the entries that it left."""

    event: Event[Archived]
    lasting: list[Entry]
    kept: list[Entry]


class Survey(FoldedLog):
    def __init__(self, trust: Trust, earlier: Earlier | None, acknowledged: Container[int]) -> None:
        super().__init__(trust)
        self._db.executescript(_TABLES)
        self.auditor = Auditor(self)
        self._acknowledged = acknowledged
        self._lasting, self._kept = (list(earlier.lasting), list(earlier.kept)) if earlier else ([], [])
        self._batches: list[Event[Batched]] = []
        self._batch_at: dict[str | None, int] = {}
        if earlier:
            self.ledger.start_after(earlier.event, earlier.lasting)
            self.auditor.start_after(earlier.event)
            self._db.executemany("insert into entry values (?, ?, ?, ?, ?, null, null)", earlier.kept)
        self.after = self.old_through = self.ledger.position

    def know(self, lines: Iterable[bytes]) -> None:
        """Take a shard of the last archive's catalogue. They all come before any entry."""
        self._db.executemany("insert into catalogue values (?, ?)", ((orjson.loads(x)["id"], x) for x in lines))

    def take(self, entry: Entry, *, is_old: bool) -> None:
        if is_old and entry.seq == self.old_through + 1:
            self.old_through = entry.seq
        self.auditor.take(entry)

    def finish(self) -> Audit:
        self.ledger.check_judged()
        for run in self.ledger.live_runs:
            self._note_run(run)
        return self.auditor.finish()

    def holds(self, limit: int) -> list[Hold]:
        """The first few of what keeps old entries in the log."""
        query = f"select * from ({_HOLDS}) where held_from <= ? order by 1, 2 limit ?"
        return list(map(Hold._make, self._db.execute(query, (self.old_through, limit))))

    def count(self, through: int) -> int:
        """Of the runs that an archive through this entry would take."""
        return int(self._db.execute("select count(summary) from met where first <= ?", (through,)).fetchone()[0])

    def fingerprint_at(self, seq: int) -> str:
        return self._entries("seq", seq)[0].fingerprint

    def holdings(self, through: int) -> Iterator[Holding]:
        for (stored,) in self._db.execute("select holding from met where first <= ? and holding not null", (through,)):
            yield Holding(*orjson.loads(stored))
        for event in self._batches:
            if event.seq <= through:
                yield Holding(event.body.batch, event.time.timestamp(), event.body.keys_at, [event.body.contents])

    def lasting(self, through: int) -> bytes:
        return catalogue.pack_entries(entry for entry in self._lasting if entry.seq <= through)

    def kept(self, through: int) -> bytes:
        return catalogue.pack_entries(entry for entry in self._kept if entry.seq <= through)

    def shards(self, through: int, file: str) -> Iterator[bytes]:
        """The next catalogue: the last one's runs, and those that this archive takes."""
        taken = self._db.execute("select id, first, last, summary, erased from met where first <= ?", (through,))
        for run_id, first, last, stored, erased in taken:
            summary = stored and Summary.model_validate_json(stored)
            self._list(ArchivedRun(id=run_id, file=file, first=first, last=last, summary=summary, erased=erased))
        count = catalogue.shards_for(self._db.execute("select count(*) from catalogue").fetchone()[0])
        rows = self._db.execute("select id, line from catalogue order by id")
        groups = groupby(rows, key=lambda row: catalogue.shard_of(row[0], count))
        number, group = next(groups, (count, ()))
        for wanted in range(count):
            yield catalogue.pack(line for _, line in (group if number == wanted else ()))
            if number == wanted:
                number, group = next(groups, (count, ()))

    def apply(self, entry: Entry) -> Applied:
        applied = super().apply(entry)
        result = applied.result
        if isinstance(result, Rejection):
            self._note_rejection(result)
        elif result.address.slot in LASTING and not applied.is_late:
            self._lasting.append(Entry(*entry))
        elif result.address.slot in _KEPT:
            self._keep(entry, result)
        elif isinstance(result.body, Erased) and applied.is_late and (listed := self._listed(result.address.run)):
            self._list(listed.model_copy(update={"erased": True}))
        for run in applied.runs:
            if run.ended:
                self._note_run(run)
        return applied

    def _keep(self, entry: Entry, event: Event[Any]) -> None:
        self._kept.append(Entry(*entry))
        if isinstance(event.body, Batched):
            self._batches.append(event)
            self._batch_at[event.body.batch] = event.seq

    def _note_run(self, run: Run) -> None:
        changed = next(event for event in reversed(run.events) if not isinstance(event.body, Erased))
        why = why_unfinished(run) or ("recent" if changed.seq > self.old_through else None)
        summary = summary_of(run).model_dump_json() if run.ended else None
        holding = Holding(
            run.id, changed.time.timestamp(), 0 if run.erased else run.request.body.keys_at, run.snapshots + run.pieces
        )
        # A batch that is under way needs its copy of the file.
        held_from = min(run.began_at, self._batch_at.get(run.batch, run.began_at))
        row = run.id, run.began_at, self.ledger.position, held_from, why, summary, run.erased, orjson.dumps([*holding])
        self._db.execute("replace into met values (?, ?, ?, ?, ?, ?, ?, ?)", row)
        if earlier := run.request.body.continues:
            self._db.execute("insert or ignore into continued values (?)", (earlier,))

    def _note_rejection(self, rejection: Rejection) -> None:
        """Once it is freed, nobody can acknowledge it."""
        run_id = rejection.address.run if rejection.address and rejection.address.run != NONE else None
        first = rejection.seq
        if run_id and not self._listed(run_id):
            first = self.ledger.began_at(run_id)
            self._db.execute(
                "insert or ignore into met (id, first, last, erased) values (?1, ?2, ?2, 0)", (run_id, first)
            )
        if rejection.seq not in self._acknowledged:
            self._db.execute("insert into rejected values (?, ?, ?)", (rejection.seq, run_id, first))

    def _load(self, run_id: str, before: int | None) -> None:
        if listed := self._listed(run_id):
            self.ledger.load_archived(listed, before)
        else:
            super()._load(run_id, before)

    def _listed(self, run_id: str) -> ArchivedRun | None:
        row = self._db.execute("select line from catalogue where id = ?", (run_id,)).fetchone()
        return ArchivedRun.model_validate_json(row[0]) if row else None

    def _list(self, run: ArchivedRun) -> None:
        self._db.execute("replace into catalogue values (?, ?)", (run.id, run.model_dump_json().encode()))
