"""The audit: fold an export with the services' own rules, and check what only the whole log shows."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from handfast.contracts.encoding import Model
from handfast.contracts.process.plan import SealedCode
from handfast.contracts.refusal import Reason, Refusal
from handfast.events.audit import export
from handfast.events.audit.export import CLOSING_MARK, Header
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.log.bodies import (
    Acknowledged,
    Acted,
    Archived,
    BaselineTaken,
    Body,
    Checkpoint,
    Claimed,
    Erased,
    Found,
    ReceiptSigned,
)
from handfast.events.log.signing import Entry, Event, broken, verify
from handfast.events.run.state import Rejection, Run
from handfast.events.run.steps import Step
from handfast.events.views.timeline import Moment, RunState

MAX_FINDINGS = 100
_REJECTIONS_KEPT = 100_000  # Until the end, since an acknowledgement may follow.

ONE_RUN_CANNOT_PROVE = (
    "that these entries are in the log, at these sequence numbers",
    "that no revocation or retirement was left out, and so that no action followed one",
    "that no other run held the same scope",
    "that nothing was left out which the receipt does not list, such as a later resolution or erasure",
)

ARCHIVE_CANNOT_PROVE = ("that the log ends here: the last file is an archive, so add an export after it",)

_ASK_AGAIN = "Ask for the export again."
_REARRANGED = "Lines were dropped, repeated, swapped or added."
# An entry breaks these by itself. The others may only follow from an earlier fault in its run.
_RULES_OF_ONE_ENTRY = {
    f"rule.{rule}" for rule in ("subject", "signer", "signature", "role", "system", "retired", "unannounced")
}


class Finding(Model):
    line: int
    run_id: str | None
    reason: Reason
    file: str | None = None  # Named only when several were replayed together.
    entry: int | None = None  # If it is a rejected entry, which an operator can acknowledge.

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line}" if self.file else f"Line {self.line}"
        return f"{place}{f', run {self.run_id}' if self.run_id else ''}: {self.reason}"


class Acknowledgement(Model):
    """A rejected entry that an operator has signed for. It counts for nothing, and fails no audit."""

    finding: Finding
    by: str
    at: datetime
    note: str

    def __str__(self) -> str:
        why = f"{self.finding.reason.cause} [{self.finding.reason.code}]"
        return f"Entry {self.finding.entry} is rejected. {why} {self.by} acknowledged it on {self.at:%F}: {self.note}"


@dataclass
class Audit:
    """What a replay found. The log holds only if `findings` is empty."""

    entries: int = 0
    receipts: Counter[str] = field(default_factory=Counter)  # Derived again and compared, by outcome.
    trials: Counter[str] = field(default_factory=Counter)  # Those of them that are of qualification trials.
    open_runs: int = 0
    unresolved_runs: int = 0
    findings: list[Finding] = field(default_factory=list)
    more_findings: int = 0
    # When the receipt service signed for exactly these entries. With findings, they are the log's own.
    closed_at: datetime | None = None
    one_run: str | None = None
    cannot_prove: tuple[str, ...] = ()
    # What was asked for besides.
    timeline: list[Moment] = field(default_factory=list)
    state: list[RunState] = field(default_factory=list)
    disclosed: list[str] = field(default_factory=list)
    acknowledged: list[Acknowledgement] = field(default_factory=list)
    late_entries: int = 0  # They are signed, and came when their run or slot was archived. They count for nothing.

    @property
    def holds(self) -> bool:
        return not self.findings


class Auditor:
    """Give it an export, then each continuation in order, then call `finish`."""

    def __init__(
        self,
        folded: FoldedLog,
        on_entry: Callable[[Event[Body] | Rejection], None] = lambda _: None,
        code_signers: Mapping[str, str] | None = None,
    ) -> None:
        self.audit = Audit()
        qualifiers = folded.ledger.trust.qualification.root.items()
        self._code_signers = {name: signer.public_key for name, signer in qualifiers} | dict(code_signers or {})
        # In order. A rejected entry's key is its fingerprint, and it is True if it may follow from an earlier fault.
        self._findings: dict[object, tuple[Finding, bool]] = {}
        self._folded = folded
        self._ledger = folded.ledger
        self._on_entry = on_entry
        self._header: Header | None = None  # Of the export being read, until its closing checkpoint.
        self._started = False
        self._stopped = False
        self._faulty_runs: set[str | None] = set()
        self.vouched = 0  # A checkpoint has matched the entries up to here.
        self.chain_broken = False
        self._base: Event[Archived] | None = None
        self._file: str | None = None
        self._line = 0
        self._run_id: str | None = None

    def read(self, lines: Iterable[bytes], file: str | None = None) -> None:
        if self._stopped:
            return
        self._file, self._line, self._run_id = file, 1, None
        empty = True
        try:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    self._line, self._run_id, empty = number, export.run_named(line), False
                    self._take(export.parse_line(line))
            self._check_end(empty)
        except Refusal as refusal:
            self.note(refusal.reason, self._run_id)
            self._stopped = True

    def start_after(self, archive: Event[Archived]) -> None:
        """In place of reading what the archives hold. The entries that follow are then given to `take`."""
        self._base, self.vouched = archive, archive.body.through

    def take(self, entry: Entry) -> None:
        self._check_place(entry)
        self._apply(entry)

    def check_extends(self, held: Entry) -> None:
        """`held` is a checkpoint that the auditor kept."""
        if self._stopped:
            return
        try:
            kept = self._checkpoint(held).body
            if self.audit.one_run:
                raise broken("checkpoint", "An export of one run cannot show that.")
            if kept.chain != self._folded.chain_at(kept.through):
                raise broken("checkpoint", f"It lacks the {kept.through} entries that your checkpoint covers.")
        except Refusal as refusal:
            cause = f"This log does not extend the checkpoint that you hold. {refusal.cause}"
            self.note(Reason(code="checkpoint.not_extended", cause=cause, remedy="Its history was rewritten or cut."))

    def finish(self) -> Audit:
        findings, faulty = [], set[str | None]()
        for finding, may_follow in self._findings.values():
            if not (may_follow and finding.run_id in faulty):
                findings.append(finding)
            faulty.add(finding.run_id)
        self.audit.findings = findings[:MAX_FINDINGS]
        self.audit.more_findings += len(findings[MAX_FINDINGS:])
        live = self._ledger.live_runs
        self.audit.open_runs = sum(not run.ended for run in live)
        self.audit.unresolved_runs = sum(run.ended for run in live)
        if self._stopped:
            self.audit.closed_at = None
        return self.audit

    def note(self, reason: Reason, run_id: str | None = None) -> None:
        """Record a finding, at the line read last."""
        self._keep(object(), Finding(file=self._file, line=self._line, run_id=run_id, reason=reason), False)

    def _keep(self, key: object, finding: Finding, may_follow: bool) -> None:
        if len(self._findings) < _REJECTIONS_KEPT:
            self._findings[key] = finding, may_follow
        else:
            self.audit.more_findings += 1

    def _take(self, item: Header | Entry) -> None:
        if isinstance(item, Header):
            self._open(item)
        elif self._header is None:
            problem = "comes after the closing checkpoint" if self._started else "is not the header of an export"
            raise export.malformed(f"It {problem}.")
        elif item.seq == 0:
            self._close(item)
        else:
            self.take(item)

    def _open(self, header: Header) -> None:
        if self._header is not None:
            raise export.malformed("It is a header, in the middle of an export.")
        if header.after != (self._ledger.position if self._started else None):
            begins = "It starts afresh" if header.after is None else f"It continues after entry {header.after}"
            before = f"what came before ends at entry {self._ledger.position}" if self._started else "it comes first"
            remedy = "Give the whole export first, or every file of the archive, then each continuation in order."
            raise Refusal("export.continuation", f"{begins}, but {before}.", remedy)
        self._header, self._started = header, True
        self.audit.closed_at = None
        if header.run:
            self.audit.one_run, self.audit.cannot_prove = header.run, ONE_RUN_CANNOT_PROVE

    def _check_place(self, entry: Entry) -> None:
        expected = self._ledger.position + 1
        if entry.seq == expected or (self.audit.one_run and entry.seq > expected):
            return
        cause = f"It is entry {entry.seq}, where entry {expected} belongs."
        misplaced = Refusal("export.sequence", cause, _REARRANGED)
        if entry.seq < expected:
            raise misplaced
        # Reading on past a gap shows which run lost an event.
        self.note(misplaced.reason, self._run_id)
        self.chain_broken = True

    def _apply(self, entry: Entry) -> None:
        applied = self._folded.apply(entry)
        result = applied.result
        self.audit.entries += 1
        if applied.is_late:
            assert isinstance(result, Event)
            self._note_late(result)
            return
        try:
            if isinstance(result, Rejection):
                raise Refusal.of(result.reason)
            self._check_across_runs(result)
            if applied.cut_short:
                self._run_id = applied.cut_short[0]
                raise broken("archive", "It archives this run, which was open or awaited reconciliation.")
        except Refusal as refusal:
            seq = entry.seq if isinstance(result, Rejection) else None
            finding = Finding(file=self._file, line=self._line, run_id=self._run_id, reason=refusal.reason, entry=seq)
            may_follow = self._run_id is not None and refusal.code not in _RULES_OF_ONE_ENTRY
            self._keep(entry.fingerprint if seq else object(), finding, may_follow)
            if seq and not self.audit.more_findings:
                self._faulty_runs.add(self._run_id)
        self._on_entry(result)

    def _note_late(self, event: Event[Body]) -> None:
        if isinstance(event.body, Erased):
            self._on_entry(event)
            return
        self.audit.late_entries += 1
        # Hosts know an archived run only by the catalogue. One that it left out could be started afresh.
        run = self._folded.run(event.address.run) if isinstance(event.body, Acted) and not self._base else None
        if run and not {earlier.digest for earlier in run.events}.issuperset(event.body.causes):
            self.note(broken("archive", "An executor acted for this run after it was archived.").reason, run.id)

    def _check_across_runs(self, event: Event[Body]) -> None:
        match event.body:
            case Checkpoint() as checkpoint:
                self._check_covers(checkpoint)
            case Archived(through=through, chain=chain) if self._ledger.archive is event and not self.audit.one_run:
                self._check_chain(through, chain)
            case ReceiptSigned(receipt=receipt):
                # The event's own key is known not to be retired. Another one inside it might be.
                if [signature.keyid for signature in receipt.signatures] != [event.key_id]:
                    raise broken("receipt", "The receipt is signed by another key than its event.")
                run = self._run_of(event)
                assert run.statement is not None
                self.audit.receipts[run.statement.predicate.outcome] += 1
                if run.plan.parent.kind == "trial":
                    self.audit.trials[run.statement.predicate.outcome] += 1
            case Acknowledged(fingerprint=fingerprint, note=note) if fingerprint in self._findings:
                finding, _ = self._findings.pop(fingerprint)
                by = event.signer.holder
                self.audit.acknowledged.append(Acknowledgement(finding=finding, by=by, at=event.time, note=note))
            case Claimed(nonce=str()):
                self._check_code_signer(self._run_of(event).steps[event.address.step].planned.code)
            case BaselineTaken() | Claimed(found=Found()):
                self._check_turn(self._run_of(event).steps[event.address.step], event)

    def _check_turn(self, step: Step, read: Event[Body]) -> None:
        counts = step.ending.digest == read.digest if step.ending else step.baseline is read
        rival = self._ledger.scopes.ahead_of(step) if counts else None
        # Its hold may be a mere effect of a fault, or of a doubt that the verifier had not seen yet.
        if rival is None or rival.run_id in self._faulty_runs or rival.doubts or rival.unattested:
            return
        since, rival_since = step.attempt.in_line_since, rival.attempt.in_line_since
        if rival.baseline or (since and rival_since and rival_since < since):
            raise broken("scope", f"Run {rival.run_id} still held the same scope.")

    def _check_code_signer(self, code: SealedCode | None) -> None:
        """The plan's word on who signed is only the submitter's."""
        if code and self._code_signers.get(issuer := code.admission.payload.issuer_key_id) != code.signer_key:
            cause = f"Sealed code ran under an admission by {issuer}, whose key you do not trust."
            raise Refusal("rule.admission", cause, "If you should, name a file that lists it with --code-trust.")

    def _check_chain(self, through: int, chain: str) -> None:
        if self.chain_broken or (self._base and through <= self._base.body.through):
            return  # Every later checkpoint would fail for the same reason. Or those entries were not read.
        if chain != self._folded.chain_at(through):
            self.chain_broken = True
            since = self.vouched + 1 if self.vouched < through else 1
            cause = f"Entries {since} to {through} are not those that this checkpoint covers."
            raise Refusal("rule.checkpoint", cause, f"Unless an earlier finding explains it: {_REARRANGED.lower()}")
        self.vouched = max(self.vouched, through)

    def _check_covers(self, checkpoint: Checkpoint) -> None:
        through = checkpoint.through
        self._check_chain(through, checkpoint.chain)
        if self.chain_broken or (self._base and through < self._base.seq):
            return
        # A service that restarts loads only the listed runs, so leaving one out would free its scope.
        if checkpoint.live is not None and (wrong := set(checkpoint.live) ^ self._folded.live_at(through)):
            self._run_id = min(wrong)
            raise broken("checkpoint", "The checkpoint is wrong about whether this run was open.")

    def _close(self, entry: Entry) -> None:
        if self.audit.one_run:
            raise export.malformed("An export of one run has no closing checkpoint.")
        closing = self._checkpoint(entry)
        if entry.key_id in self._ledger.withdrawn:
            raise broken("retired", "The closing checkpoint is signed by a key that had been retired.")
        if not closing.address.mark.startswith(CLOSING_MARK):
            cause = "This checkpoint is from inside the log, and was not made to close an export. The tail is cut."
            raise Refusal("export.incomplete", cause, _ASK_AGAIN)
        if closing.body.through != self._ledger.position:
            cause = f"The checkpoint covers {closing.body.through} entries; the export has {self._ledger.position}."
            raise Refusal("export.incomplete", cause, _ASK_AGAIN)
        self._check_covers(closing.body)
        self._header = None
        self.audit.closed_at = None if self.chain_broken or closing.body.closes_archive else closing.time
        self.audit.cannot_prove = ARCHIVE_CANNOT_PROVE if closing.body.closes_archive else ()

    def _check_end(self, empty: bool) -> None:
        header = self._header
        if empty:
            raise export.malformed("The file is empty.")
        if header is None:
            return
        if header.run is None:
            cause = "The export ends here, without its closing checkpoint, so its tail may be cut."
            raise Refusal("export.incomplete", cause, _ASK_AGAIN)
        self._run_id = header.run
        if header.entries != self.audit.entries:
            cause = f"The header counts {header.entries} entries; the export has {self.audit.entries}."
            raise Refusal("export.incomplete", cause, _ASK_AGAIN)
        if self._folded.run(header.run) is None:
            raise Refusal("export.incomplete", "The export holds no sound request of this run.", _ASK_AGAIN)

    def _checkpoint(self, entry: Entry) -> Event[Checkpoint]:
        event: Event[Any] = verify(entry, self._ledger.trust, self._ledger.verified)
        if not isinstance(event.body, Checkpoint):
            raise broken("checkpoint", "It is not a checkpoint.")
        return event

    def _run_of(self, event: Event[Body]) -> Run:
        run = self._folded.run(event.address.run)
        assert run is not None
        return run
