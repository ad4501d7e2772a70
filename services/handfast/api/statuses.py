"""How a run stands, with no value in it."""

from datetime import datetime
from pathlib import Path

from handfast.api.reports import write_run_folder
from handfast.api.session import Session, StrPath
from handfast.contracts.encoding import Model
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.refusal import Reason
from handfast.events import decisions
from handfast.events.bodies import Finding
from handfast.events.projection import model_calls
from handfast.events.slots import Address, Slot, of_slot
from handfast.events.state import Run, Step, continuation_id
from handfast.services.runtime.node import Node


class StepStatus(Model):
    name: str
    system: str
    admission_id: str | None
    outcome: StepOutcome | None
    code: str | None
    cause: str | None
    remedy: str | None
    waiting_for: str | None
    needs_approval: bool
    action: str | None  # What the acting side saw. It decides nothing.
    rank: int | None
    facts: tuple[str, ...]
    inherited: bool
    resolution: Finding | None


class RunStatus(Model):
    run_id: str
    name: str
    kind: str
    outcome: Outcome | None  # None while the run is open.
    model_calls: int | None
    waiting_for_person: bool
    started_at: datetime
    continues: str | None
    continued_by: str | None = None
    stopped_because: Reason | None
    alerts: tuple[Reason, ...]
    steps: tuple[StepStatus, ...]


async def status(session: Session, run_id: str, *, run_dir: StrPath | None = None) -> RunStatus:
    """One run. With `run_dir`, an ended run's receipt and report are written there again."""
    async with session._using() as host:
        run = await session._find(host, run_id)
        if run_dir is not None:
            write_run_folder(run, Path(run_dir))
        return await with_continuation(host.node, run)


async def statuses(session: Session) -> list[RunStatus]:
    """Every run, oldest first."""
    async with session._using() as host:
        follower = host.node.follower
        requests = host.store.scan(follower.ledger.position, pattern=of_slot(Slot.REQUEST))
        addresses = [Address.parse(entry.subject) async for entry in requests]
        found = []
        for run_id in dict.fromkeys(address.run for address in addresses if address):
            if run := await follower.run(run_id):
                found.append(status_of(host.node, run))
    later = {item.continues: item.run_id for item in found}
    return [item.model_copy(update={"continued_by": later.get(item.run_id)}) for item in found]


async def with_continuation(node: Node, run: Run) -> RunStatus:
    found = status_of(node, run)
    if found.outcome in (Outcome.HALTED, Outcome.RECONCILIATION_REQUIRED):
        later = await node.follower.run(continuation_id(run.id))
        return found.model_copy(update={"continued_by": later.id if later else None})
    return found


def status_of(node: Node, run: Run) -> RunStatus:
    waits = decisions.awaited(run, node.ledger.scopes)
    current = [alert.body.reason for alert in run.alerts if alert.seq > run.events[-1].seq]
    rejected = [
        Reason(code="log.rejected_entry", cause=f"Entry {seq} is rejected. {reason.cause}", remedy=reason.remedy)
        for seq, _, reason in run.rejections
    ]
    held_back = any(reason.code == "log.rewound" for reason in current)
    return RunStatus(
        run_id=run.id,
        name=run.plan.parent.name,
        kind=run.plan.parent.kind,
        outcome=run.statement.predicate.outcome if run.statement and run.ended else None,
        model_calls=run.statement.predicate.model_calls if run.statement else model_calls(run),
        waiting_for_person=held_back or decisions.waits_for_a_person(run, node.now()),
        started_at=run.request.time,
        continues=run.request.body.continues,
        stopped_because=run.stopping,
        alerts=(*rejected, *current),
        steps=tuple(_step_status(run, step, waits.get(step.name)) for step in run.steps.values()),
    )


def _step_status(run: Run, step: Step, waiting_for: str | None) -> StepStatus:
    admission = run.plan.steps[step.name].admission
    reason = step.ending.reason if step.ending else None
    return StepStatus(
        name=step.name,
        system=step.interface.system,
        admission_id=admission.payload.admission_id if admission else None,
        outcome=step.outcome,
        code=reason.code if reason else None,
        cause=reason.cause if reason else None,
        remedy=reason.remedy if reason else None,
        waiting_for=waiting_for,
        needs_approval=step.awaits_answer and run.stopping is None,
        action=step.action.body.reason.cause if step.action and step.action.body.reason else None,
        rank=step.check.body.rank if step.check else None,
        facts=tuple(sorted(step.facts)),
        inherited=step.inherited,
        resolution=step.resolution.body.finding if step.resolution else None,
    )
