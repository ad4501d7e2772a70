"""For auditors, who have files and public keys and nothing else: replay an export."""

import asyncio
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from os import PathLike
from pathlib import Path

from handfast.contracts.code.manifest import CodeTrust
from handfast.contracts.receipts.evidence import EvidenceReceipt
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Trust
from handfast.contracts.values.typed import Value
from handfast.events.audit.conditions import judge_conditions
from handfast.events.audit.disclosure import Disclosure, check_disclosure
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.audit.replay import Audit, Auditor
from handfast.events.log.bodies import Body, Revoked
from handfast.events.log.signing import Entry, Event
from handfast.events.run.prefixes import PREFIX, ambiguous
from handfast.events.run.state import Rejection, Run, continuation_id
from handfast.events.views.timeline import RunState, state_of, timeline
from handfast.operations.audit.exports import last_checkpoint
from handfast.operations.audit.lookahead import verified_ahead
from handfast.operations.audit.receipts import read_receipt
from handfast.operations.audit.report import write_report
from handfast.operations.audit.tally import Period, Tally
from handfast.operations.session import StrPath
from handfast.services.site.files import check_writable, explained, read_json

_LINES_BETWEEN_PROGRESS = 256


async def replay(
    log: StrPath | Sequence[StrPath],
    trust: StrPath,
    *,
    checkpoint: StrPath | None = None,
    receipts: Iterable[StrPath] = (),
    disclosures: Iterable[StrPath] = (),
    explain: str | None = None,
    at: int | None = None,
    report: StrPath | None = None,
    since: date | None = None,
    until: date | None = None,
    code_trust: StrPath | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Audit:
    """Audit an export, or one and its continuations in order, with public keys alone.

    The log must extend `checkpoint` (an earlier export, or its last line), hold each of `receipts`, and
    commit to each of `disclosures`, by which each `when` that tests them is judged. `explain`
    names a run, for `Audit.timeline`. `at` is a sequence number, for `Audit.state`. `report` is an HTML file
    to write, which `since` and `until` limit to those days in UTC. `on_progress` gets bytes read and in all.
    `code_trust` lists those who may admit sealed code, besides the qualifiers in `trust`.
    """
    paths = [Path(log)] if isinstance(log, str | PathLike) else [Path(path) for path in log]
    _check_files(paths, Path(report) if report is not None else None)
    if (since or until) and report is None:
        raise Refusal("usage", "A period limits only the report: the whole log is always checked.", "Add --report.")
    if since and until and since > until:
        raise Refusal("usage", f"The period ends on {until}, before it begins on {since}.", "Swap the two dates.")
    job = _Replay(
        paths,
        read_json(Trust, Path(trust)),
        trust_file=Path(trust),
        code_signers=read_json(CodeTrust, Path(code_trust)).keys if code_trust is not None else {},
        held=last_checkpoint(Path(checkpoint)) if checkpoint is not None else None,
        receipts=[read_receipt(Path(path)) for path in receipts],
        disclosures=[read_json(Disclosure, Path(path)) for path in disclosures],
        explain=explain,
        at=at,
        report=Path(report) if report is not None else None,
        period=Period(since, until),
        on_progress=on_progress,
    )
    try:
        return await asyncio.to_thread(job.run)
    except sqlite3.OperationalError as error:
        cause = f"Cannot keep the log's past in the temporary folder: {error}."
        raise Refusal("replay.no_space", cause, "Point TMPDIR at a folder with twice the export's size free.") from None
    finally:
        job.abandoned.set()


def _check_files(paths: Sequence[Path], report: Path | None) -> None:
    if not paths:
        raise Refusal("usage", "There is no export to replay.", "Name one.")
    for path in paths:
        if path.is_dir():
            cause = f"{path} is a folder. `replay` audits an exported log, and never runs a parent or a bundle."
            remedy = "Use `handfast run` for that, or `handfast export` first. For archives, name FOLDER/*.jsonl."
            raise Refusal("replay.not_a_log", cause, remedy)
        with explained(path):
            path.stat()
        if report is not None and report.exists() and report.samefile(path):
            raise Refusal("usage", f"The report would replace {path}.", "Give it a name of its own.")
    if report is not None:
        check_writable(report.parent)


def _named(folded: FoldedLog, given: str) -> list[Run]:
    return folded.runs_beginning(given) if PREFIX.fullmatch(given) else list(filter(None, [folded.run(given)]))


@dataclass
class _Replay:
    """One pass over the files, which also gathers whatever else was asked for."""

    paths: Sequence[Path]
    trust: Trust
    trust_file: Path
    code_signers: Mapping[str, str]
    held: Entry | None
    receipts: Sequence[Receipt | EvidenceReceipt]
    disclosures: Sequence[Disclosure]
    explain: str | None
    at: int | None
    report: Path | None
    period: Period
    on_progress: Callable[[int, int], None] | None
    abandoned: threading.Event = field(default_factory=threading.Event)
    _revocations: list[Event[Body]] = field(default_factory=list)
    _state: list[RunState] | None = None
    _bytes_read: int = 0

    def run(self) -> Audit:
        verified = deque[bytes](maxlen=1)  # The signature of the current line, if the lookahead found it valid.
        with closing(FoldedLog(self.trust, verified)) as folded, closing(Tally(folded, self.period)) as tally:
            auditor = Auditor(folded, lambda result: self._gather(folded, tally, result), self.code_signers)
            total = sum(path.stat().st_size for path in self.paths)
            for path in self.paths:
                with closing(verified_ahead(path, self.trust_file, verified)) as lines:
                    auditor.read(self._reported(lines, total), str(path) if len(self.paths) > 1 else None)
            if self.held is not None:
                auditor.check_extends(self.held)
            self._check_receipts(folded, auditor)
            self._check_disclosed(folded, auditor)
            audit = auditor.finish()
            if self.report is not None:
                write_report(self.report, audit, tally, folded.ledger, self.paths)
            self._answer(folded, audit)
            return audit

    def _reported(self, lines: Iterable[bytes], total: int) -> Iterator[bytes]:
        for count, line in enumerate(lines):
            if self.abandoned.is_set():
                raise asyncio.CancelledError
            self._bytes_read += len(line)
            if self.on_progress and count % _LINES_BETWEEN_PROGRESS == 0:
                self.on_progress(self._bytes_read, total)
            yield line

    def _gather(self, folded: FoldedLog, tally: Tally, result: Event[Body] | Rejection) -> None:
        if isinstance(result, Event):
            if isinstance(result.body, Revoked):
                self._revocations.append(result)
            if self.report:
                tally.count(result)
        if result.seq == self.at:
            runs = _named(folded, self.explain) if self.explain else folded.ledger.live_runs
            self._state = [state_of(run, folded.ledger.scopes) for run in runs]

    def _check_receipts(self, folded: FoldedLog, auditor: Auditor) -> None:
        for receipt in self.receipts:
            run_id = None
            try:
                if isinstance(receipt, Receipt):
                    run_id = receipt.verify(self.trust).predicate.run_id
                else:
                    run_id = receipt.process_execution_id.removeprefix("process-")
                run = folded.run(run_id)
                if (
                    run is None
                    or run.receipt is None
                    or receipt not in (run.receipt.body.receipt, run.receipt.body.evidence)
                ):
                    cause = "The receipt that you hold is not in this log."
                    raise Refusal("receipt.not_logged", cause, "Unless it is newer than the export, do not rely on it.")
            except Refusal as refusal:
                auditor.note(refusal.reason, run_id)

    def _check_disclosed(self, folded: FoldedLog, auditor: Auditor) -> None:
        proven: dict[str, dict[str, Value]] = {}
        for shown in self.disclosures:
            try:
                auditor.audit.disclosed.append(check_disclosure(shown, folded.run(shown.run_id)))
                proven.setdefault(shown.run_id, {})[shown.full_name] = shown.opened.value
            except Refusal as refusal:
                auditor.note(refusal.reason, shown.run_id)
        for run in filter(None, map(folded.run, proven)):
            for verdict in judge_conditions(run, proven[run.id]):
                if isinstance(verdict, Reason):
                    auditor.note(verdict, run.id)
                else:
                    auditor.audit.disclosed.append(verdict)

    def _answer(self, folded: FoldedLog, audit: Audit) -> None:
        """A question about something that is not there is refused, unless findings may explain its absence."""
        if self.explain is not None:
            if len(named := _named(folded, self.explain)) > 1:
                raise ambiguous(self.explain, [run.id for run in named])
            if run := next(iter(named), None):
                moments = timeline(run, self._revocations, folded.run(continuation_id(run.id)))
                audit.timeline = [moment for moment in moments if self.at is None or moment.seq <= self.at]
            elif audit.holds:
                cause = f"The export verifies, and holds no run {self.explain[:64]!r}."
                raise Refusal("run.unknown", cause, "Give the id in the run's receipt.")
        if self.at is not None and self._state is None and audit.holds:
            cause = f"The export verifies, and holds no entry {self.at}."
            raise Refusal("replay.unknown_entry", cause, f"Its last is {folded.ledger.position}.")
        audit.state = self._state or []
