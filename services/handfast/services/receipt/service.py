import asyncio
import logging
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from handfast.contracts.receipts.evidence import EvidenceReceipt
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role
from handfast.events.audit.export import CLOSING_MARK
from handfast.events.log.bodies import Alert, Checkpoint, Cutoff, ReceiptSigned
from handfast.events.log.restores import RollCall
from handfast.events.log.signing import Entry, sign
from handfast.events.log.slots import NONE, Address, Slot
from handfast.events.run import decisions, outputs, waits
from handfast.events.run.decisions import Wait
from handfast.events.run.evidence import project_evidence
from handfast.events.run.state import Rejection, Run
from handfast.events.views.notices import overdue_mark
from handfast.services.runtime.node import Node
from handfast.services.runtime.open_runs import OpenRunLimit
from handfast.services.runtime.worker import Job, Service
from handfast.services.site.config import Settings

ENTRIES_BETWEEN_CHECKPOINTS = 1000
ROLL_CALL_S = 10  # How long executors have to attest after a restore. A later attestation still counts.

logger = logging.getLogger("handfast")


class ReceiptService(Service):
    role = Role.RECEIPT
    counts_entries = True

    def __init__(self, node: Node, settings: Settings, open_runs: OpenRunLimit | None = None) -> None:
        super().__init__(node)
        self._open_runs = open_runs or OpenRunLimit()
        self._overdue_after = timedelta(seconds=settings.overdue_after)

    def due(self, run: Run) -> Iterator[Job | Wait]:
        if run.ended:
            return
        if run.statement is not None and not outputs.are_due(run):  # Whoever sees the receipt can then read them.
            yield Job("receipt", partial(self._sign_receipt, run))
            return
        now, latest = self.node.now(), run.events[-1]
        # An action has its own time on top, and a person has until the question expires.
        busy_until = [
            step.report_due if step.claim else run.question_expires(step)
            for step in run.watched.values()
            if step.ending is None and (step.awaits_answer or (step.claim and not step.action))
        ]
        overdue_at = max([latest.seen, *busy_until]) + self._overdue_after
        if now >= overdue_at:
            overdue_at = max([overdue_at, *(until + self._overdue_after for until in self._waits_in_the_way(run))])
        if now < overdue_at:
            yield Wait(overdue_at)
            return
        for name, what in (decisions.awaited(run, self.node.ledger.scopes) or {NONE: ""}).items():
            mark = overdue_mark(latest.seq, name)
            cause = f"Step {name} is still waiting for {what}." if what else "The run has not moved."
            cause = "The admission service has yet to seal the run's outputs." if run.statement else cause
            if run.address(Slot.ALERT, mark) not in run.taken:
                yield Job(mark, partial(self._report_overdue, run, mark, cause))

    def _waits_in_the_way(self, run: Run) -> Iterator[datetime]:
        """The ends of its steps' own waits, and of those that they are in line behind."""
        scopes, now = self.node.ledger.scopes, self.node.now()
        for step in run.watched.values():
            rivals = scopes.rivals(step) if step.ending is None and step.permit and not step.baseline else ()
            yield from filter(None, (waits.expected_until(other, now) for other in (step, *rivals)))

    def log_wide_jobs(self) -> Iterator[Job]:
        ledger = self.node.ledger
        for roll_call in ledger.restores.roll_calls.values():
            if not roll_call.cut_off:
                yield Job(f"cutoff-{roll_call.restore.seq}", partial(self._cut_off, roll_call))
        if rejection := next(iter(ledger.unreported.values()), None):
            # Before any checkpoint, or a restart from that checkpoint would never report it.
            yield Job(f"rejected-{rejection.seq}", partial(self._report_rejected, rejection))
        elif self._is_checkpoint_due() and ledger.knows_live_runs:
            yield Job("checkpoint", self.checkpoint)

    def _is_checkpoint_due(self) -> bool:
        """A long list is written less often, so that checkpoints stay a small part of the log."""
        ledger = self.node.ledger
        between = ENTRIES_BETWEEN_CHECKPOINTS * max(1, ledger.live_count // 1000)
        is_news = self.node.store.version > 1 and self._open_runs.is_news(ledger)
        return is_news or ledger.position - ledger.checkpointed >= between

    async def checkpoint(self) -> int:
        """Sign the log as far as this service has verified it. Returns where the checkpoint is."""
        return await self.node.publish(self.role, self._covered())

    async def closing_checkpoint(self, nonce: str) -> Entry:
        """Sign the log as it is now, for an export. This one is handed over, and not appended."""
        await self.node.follower.catch_up()
        self.node.ledger.check_judged()
        address = Address(Slot.CHECKPOINT, mark=CLOSING_MARK + nonce)
        return sign(self._covered(), address, self.node.signer(self.role), self.node.now())

    def _covered(self) -> Checkpoint:
        ledger = self.node.ledger
        live = tuple(ledger.live_ids)
        listed = live if len(live) <= self._open_runs.most_listed else None
        version = self.node.store.version
        full = version > 1 and self._open_runs.is_reached(ledger)  # A host of the first release would reject the field.
        return Checkpoint(through=ledger.position, chain=ledger.chain, live=listed, full=full, version=version)

    async def _cut_off(self, roll_call: RollCall) -> None:
        await asyncio.sleep(ROLL_CALL_S)
        await self.node.follower.steady_for(ROLL_CALL_S)  # An outage that cut us off cut the executors off too.
        if not roll_call.cut_off:
            await self.node.publish(self.role, Cutoff(restore=roll_call.restore.digest))

    async def _sign_receipt(self, run: Run) -> None:
        assert run.statement is not None
        key = self.node.signer(self.role)
        evidence = project_evidence(run, key.id)
        signed = ReceiptSigned(
            receipt=Receipt.sign(run.statement, key), evidence=EvidenceReceipt.sign(evidence, key) if evidence else None
        )
        await self.node.record(self.role, run, None, signed)

    async def _report_overdue(self, run: Run, mark: str, cause: str) -> None:
        reason = Reason(
            code="run.overdue",
            cause=cause,
            remedy="Check that service and its link. The run goes on by itself once it is back.",
        )
        logger.warning("Run %s is overdue. %s", run.id, reason)
        await self.node.record(self.role, run, None, Alert(reason=reason), mark=mark)

    async def _report_rejected(self, rejection: Rejection) -> None:
        place = f" on {rejection.address.subject}" if rejection.address else ""
        cause = f"Entry {rejection.seq}{place} is rejected. {rejection.reason.cause}"
        reason = Reason(code="log.rejected_entry", cause=cause, remedy=rejection.reason.remedy)
        run_id = rejection.address.run if rejection.address and rejection.address.run != NONE else None
        logger.error("%s", reason, extra={"run_id": run_id})
        address = Address(Slot.ALERT, mark=f"rejected-{rejection.seq}")
        await self.node.append(self.role, address, Alert(reason=reason, entry=rejection.seq))
        self.node.ledger.unreported.pop(rejection.seq, None)  # Even if junk had taken the alert's slot.
