"""The audit: fold an export with the services' own rules, and check what only the whole log shows."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Trust
from handfast.events import export
from handfast.events.bodies import BaselineTaken, Body, Checkpoint, ReceiptSigned
from handfast.events.ledger import Ledger, PlanNotLoaded, RunNotLoaded
from handfast.events.signing import EMPTY_CHAIN, Entry, Event, broken, verify
from handfast.events.slots import NONE, Address
from handfast.events.state import Rejection

MAX_FINDINGS = 100

T = TypeVar("T")


class Finding(Model):
    line: int
    run_id: str | None
    reason: Reason

    def __str__(self) -> str:
        return f"Line {self.line}{f', run {self.run_id}' if self.run_id else ''}: {self.reason}"


@dataclass
class Audit:
    """What a replay found. The log holds only if `findings` is empty."""

    entries: int = 0
    receipts: Counter[str] = field(default_factory=Counter)  # Derived again and compared, by outcome.
    open_runs: int = 0
    unresolved_runs: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        return not self.findings


def replay(lines: Iterable[bytes], trust: Trust, held: Entry | None = None) -> Audit:
    """Audit an export. `held` is the closing line of an earlier one, which this one must extend."""
    # Past entries wait on disk, so that memory follows the open runs and not the length of the log.
    with closing(sqlite3.connect("")) as past:
        return _Replay(trust, past).read(lines, held)


class _Replay:
    def __init__(self, trust: Trust, past: sqlite3.Connection) -> None:
        self._ledger = Ledger(trust)
        self._audit = Audit()
        self._past = past
        past.execute("create table entry (seq integer primary key, subject, key_id, signature, data, run, chain)")
        past.execute("create index by_run on entry (run)")

    def read(self, lines: Iterable[bytes], held: Entry | None) -> Audit:
        number, started, closed, entry = 0, False, False, None
        try:
            for number, line in enumerate(lines, 1):
                entry = None
                if not line.strip():
                    continue
                if not started:
                    started = bool(export.parse_header(line))
                    continue
                entry = export.parse_line(line)
                if closed:
                    raise export.malformed("It comes after the closing checkpoint.")
                if closed := entry.seq == 0:
                    self._close(entry)
                else:
                    self._take(entry, number)
                if len(self._audit.findings) >= MAX_FINDINGS:
                    return self._audit
            entry = None
            if not closed:
                cause = "The export ends here, without its closing checkpoint, so its tail may be cut."
                raise Refusal("export.incomplete", cause, "Ask for the export again.")
            if held is not None:
                self._check_held(held)
        except Refusal as refusal:
            self._note(number, Address.parse(entry.subject) if entry else None, refusal.reason)
        self._audit.entries = self._ledger.position
        self._audit.open_runs = sum(not run.ended for run in self._ledger.live_runs)
        self._audit.unresolved_runs = sum(run.ended for run in self._ledger.live_runs)
        return self._audit

    def _take(self, entry: Entry, number: int) -> None:
        ledger = self._ledger
        if entry.seq != ledger.position + 1:
            cause = f"It is entry {entry.seq}, where entry {ledger.position + 1} belongs."
            raise Refusal("export.sequence", cause, "Lines were dropped, repeated, swapped or added.")
        result = self._loading(lambda: ledger.apply(entry)).result
        run_id = result.address.run if result.address else NONE
        self._past.execute("insert into entry values (?, ?, ?, ?, ?, ?, ?)", (*entry, run_id, ledger.chain))
        if isinstance(result, Rejection):
            self._note(number, result.address, result.reason)
            return
        try:
            self._check_across_runs(result)
        except Refusal as refusal:
            self._note(number, result.address, refusal.reason)

    def _check_across_runs(self, event: Event[Body]) -> None:
        match event.body:
            case Checkpoint() as checkpoint:
                self._check_chain(checkpoint)
            case ReceiptSigned():
                run = self._ledger.run(event.address.run)
                assert run is not None and run.statement is not None
                self._audit.receipts[run.statement.predicate.outcome] += 1
            case BaselineTaken():
                run = self._ledger.run(event.address.run)
                assert run is not None
                step = run.steps[event.address.step]
                rival = self._ledger.scopes.ahead_of(step) if step.ending is None else None
                if rival and rival.baseline:
                    raise broken("scope", f"Run {rival.run_id} still held the same scope.")

    def _close(self, entry: Entry) -> None:
        checkpoint = self._checkpoint(entry)
        if entry.key_id in self._ledger.withdrawn:
            raise broken("retired", "The closing checkpoint is signed by a key that had been retired.")
        if checkpoint.through != self._ledger.position:
            cause = f"The checkpoint covers {checkpoint.through} entries; the export has {self._ledger.position}."
            raise Refusal("export.incomplete", cause, "Ask for the export again.")
        self._check_chain(checkpoint)
        if checkpoint.live is not None and set(checkpoint.live) != set(self._ledger.live_ids):
            raise broken("checkpoint", "The checkpoint does not list the runs that were open.")

    def _check_held(self, held: Entry) -> None:
        try:
            self._check_chain(self._checkpoint(held))
        except Refusal as refusal:
            cause = f"This log does not extend the checkpoint that you hold. {refusal.cause}"
            raise Refusal("checkpoint.not_extended", cause, "Its history was rewritten or cut.") from None

    def _checkpoint(self, entry: Entry) -> Checkpoint:
        body = verify(entry, self._ledger.trust).body
        if not isinstance(body, Checkpoint):
            raise broken("checkpoint", "It is not a checkpoint.")
        return body

    def _check_chain(self, checkpoint: Checkpoint) -> None:
        row = self._past.execute("select chain from entry where seq = ?", (checkpoint.through,)).fetchone()
        if checkpoint.chain != (row[0] if row else None if checkpoint.through else EMPTY_CHAIN):
            raise broken("checkpoint", f"The first {checkpoint.through} entries are not those that it covers.")

    def _loading(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except PlanNotLoaded as missing:
                self._ledger.load_plan(missing.seq, next(iter(self._entries("seq", missing.seq)), None))
            except RunNotLoaded as missing:
                self._load(missing.run_id)

    def _load(self, run_id: str) -> None:
        entries = self._entries("run", run_id)
        self._loading(lambda: self._ledger.load_run(run_id, entries))

    def _entries(self, column: str, value: int | str) -> list[Entry]:
        query = f"select seq, subject, key_id, signature, data from entry where {column} = ?"
        return [Entry(*row) for row in self._past.execute(query, (value,))]

    def _note(self, line: int, address: Address | None, reason: Reason) -> None:
        run_id = address.run if address and address.run != NONE else None
        self._audit.findings.append(Finding(line=line, run_id=run_id, reason=reason))
