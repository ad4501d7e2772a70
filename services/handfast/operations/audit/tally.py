"""What an audit report counts and lists. Whatever grows with the runs waits on disk."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from handfast.contracts.outcomes import IN_WORDS, NOT_CONFIRMED, Outcome
from handfast.contracts.process.items import child_of
from handfast.contracts.process.labels import step_label_or_name
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.log.bodies import Claimed, Erased, Found, ReceiptSigned, Requested
from handfast.events.log.signing import Event
from handfast.events.log.slots import NONE
from handfast.events.run.state import Run
from handfast.events.views import attention
from handfast.operations.audit.decisions import decision_in, gave_way_to_a_row

_TABLES = """
    pragma journal_mode = off;
    create table work (origin primary key, latest, process, is_trial, runs, standing) without rowid;
    create table decision (seq integer primary key, time, who, kind, about, process, run_id, step);
"""
_REPLACED = "replaced"  # No work of its own: the corrected row's run is that.
_NEEDS: dict[attention.NeedKind, str] = {
    "approval": "Waiting for a person",
    "task": "Waiting for a person",
    "check": IN_WORDS[Outcome.RECONCILIATION_REQUIRED],
    "stopped": "Stopped, and needs someone",
    "settled": "Settled, and not yet resumed",
}


class Period(NamedTuple):
    """Whole days in UTC, both included."""

    since: date | None = None
    until: date | None = None

    def covers(self, moment: datetime) -> bool:
        return (self.since or date.min) <= moment.astimezone(UTC).date() <= (self.until or date.max)


@dataclass
class AdmissionUse:
    admission_id: str
    digest: str  # Of the bundle or the archive.
    expires_at: str
    step: str
    system: str
    first: datetime
    last: datetime
    starts: int = 0  # Each attempt is one.
    finds: int = 0


@dataclass
class Stops:
    latest_cause: str
    latest_run: str
    count: int = 0


class Work(NamedTuple):
    """The pieces of work of one process that stand alike."""

    process: str
    standing: str
    pieces: int
    resumed: int  # Those of them that took more than one run.


class Decision(NamedTuple):
    seq: int
    time: datetime
    who: str
    kind: str
    about: str
    process: str
    run_id: str
    step: str


def standing_of(run: Run) -> str:
    """How a piece of work stands, given its latest run."""
    if run.plan.parent.kind == "trial" and run.outcome:
        is_settled = run.outcome == Outcome.RECONCILIATION_REQUIRED and not attention.needs(run)
        return NOT_CONFIRMED if is_settled else IN_WORDS[run.outcome]
    if needs := attention.needs(run):
        return _NEEDS[needs[-1].kind]
    if run.closure:
        return _REPLACED if gave_way_to_a_row(run) else "Dealt with outside Handfast"
    if run.outcome == Outcome.HALTED:
        return "Declined or cancelled" if attention.stopped_by_a_person(run) else "Ended at an allowed stop"
    return IN_WORDS[run.outcome] if run.outcome else "Under way"


class Tally:
    def __init__(self, folded: FoldedLog, period: Period) -> None:
        self.period = period
        self.stops: dict[str, Stops] = {}  # By code.
        self.admissions: dict[str, AdmissionUse] = {}
        self.people: Counter[tuple[str, str]] = Counter()  # By who decided, and what.
        self.skips: Counter[tuple[str, str]] = Counter()  # By process and step.
        self.erasures = 0
        self._folded = folded
        self._live: set[str] = set()  # A restore or junk can move these with no event of their own.
        self._db = sqlite3.connect("")  # A nameless file in the temporary folder.
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def count(self, event: Event[Any]) -> None:
        run = self._folded.run(event.address.run) if event.address.run != NONE else None
        if run:
            self._follow(event, run)
        if self.period.covers(event.time):
            self._list_decision(event, run)
            self.erasures += isinstance(event.body, Erased)
            if run and run.plan.parent.kind != "trial":
                self._count_in_run(event, run)

    def finish(self) -> None:
        for run in filter(None, map(self._folded.run, self._live)):
            self._note_standing(run)
        for run in self._folded.ledger.live_runs:  # A restore can put a run in doubt after it was carried on.
            if any(step.unresolved for step in run.steps.values()):
                self._db.execute("update work set standing = ? where origin = ?", (_NEEDS["check"], run.origin))

    def work(self, *, trials: bool) -> list[Work]:
        query = "select process, standing, count(*), sum(runs > 1) from work where is_trial = ? and standing != ?"
        rows = self._db.execute(f"{query} group by 1, 2 order by 1, 3 desc, 2", (trials, _REPLACED))
        return list(map(Work._make, rows))

    def replaced_rows(self) -> int:
        return int(self._db.execute("select count(*) from work where standing = ?", (_REPLACED,)).fetchone()[0])

    def decisions(self) -> Iterator[Decision]:
        for seq, time, *rest in self._db.execute("select * from decision order by seq"):
            yield Decision(seq, datetime.fromisoformat(time), *rest)

    def _follow(self, event: Event[Any], run: Run) -> None:
        if isinstance(event.body, Requested) and event.body.continues:
            self._db.execute("update work set latest = ?, runs = runs + 1 where origin = ?", (run.id, run.origin))
        elif isinstance(event.body, Requested) and self.period.covers(event.time):
            parent = run.plan.parent
            self._db.execute(
                "insert into work values (?1, ?1, ?2, ?3, 1, '')", (run.id, parent.name, parent.kind == "trial")
            )
        if run.live:
            self._live.add(run.id)
        else:
            self._live.discard(run.id)
            self._note_standing(run)

    def _note_standing(self, run: Run) -> None:
        change = "update work set standing = ? where origin = ? and latest = ?"
        self._db.execute(change, (standing_of(run), run.origin, run.id))

    def _list_decision(self, event: Event[Any], run: Run | None) -> None:
        if decision := decision_in(event, run, self._folded.ledger.trust):
            (kind, about), who, place = decision, event.signer.holder, ("", "", "")
            if run:
                kind += ", in a trial" * (run.plan.parent.kind == "trial")
                step = event.address.step
                place = run.plan.parent.name, run.id, "" if step == NONE else step_label_or_name(run.plan, step)
            self.people[who, kind] += 1
            row = (event.seq, event.time.isoformat(), who, kind, about, *place)
            self._db.execute("insert into decision values (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def _count_in_run(self, event: Event[Any], run: Run) -> None:
        match event.body:
            case Claimed(nonce=str()) | Claimed(found=Found()):
                self._started(event, run)
            case Claimed(skipped=dict()):
                self.skips[run.plan.parent.name, step_label_or_name(run.plan, child_of(event.address.step))] += 1
            case ReceiptSigned():
                reasons = [step.ending.reason for step in run.steps.values() if step.ending and step.ending.reason]
                for reason in reasons or filter(None, [run.stopping]):
                    earlier = self.stops[reason.code].count if reason.code in self.stops else 0
                    self.stops[reason.code] = Stops(reason.cause, run.id, earlier + 1)

    def _started(self, event: Event[Any], run: Run) -> None:
        step, system = run.steps[event.address.step], event.address.system
        if admission := step.planned.any_admission:
            held, label = admission.payload, step_label_or_name(run.plan, step.child)
            first = AdmissionUse(
                held.admission_id, step.planned.bundle_digest, held.expires_at, label, system, event.time, event.time
            )
            use = self.admissions.setdefault(held.admission_id, first)
            use.last = event.time
            use.starts += event.body.found is None
            use.finds += event.body.found is not None
