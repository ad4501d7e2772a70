"""The receipt's statement, as a function of a run's events and nothing else."""

from typing import cast

from handfast.contracts.outcomes import Outcome, StepOutcome, parent_outcome
from handfast.contracts.policy import read_back
from handfast.contracts.receipts.parent import (
    ChildReceipt,
    HandoffReceipt,
    Predicate,
    PredicateType,
    Statement,
    Subject,
)
from handfast.events.log.signing import spell_time
from handfast.events.run.state import Run, Step


def project(run: Run) -> Statement:
    """The statement of a run in which every step has ended."""
    plan, request = run.plan, run.request
    children = tuple(_child(run, run.steps[name]) for name in plan.graph.order)
    calls = model_calls(run)
    outcome = parent_outcome([child.outcome for child in children], calls)
    predicate = Predicate(
        run_id=run.id,
        continues=request.body.continues,
        parent_schema=plan.parent.schema_version,
        parent_digest=plan.parent_digest,
        plan_digest=request.body.causes[0],
        outcome=outcome,
        seal=plan.parent.kind == "process"
        and outcome == Outcome.VERIFIED
        and all(child.rank == 1 for child in children if not run.steps[child.name].lifecycle.is_task),
        policy=request.body.terms.policy,
        approval_mode=request.body.terms.approval_mode,
        model_calls=calls,
        started_at=spell_time(request.time),
        ended_at=spell_time(run.events[-1].time),
        children=children,
        handoffs=tuple(
            HandoffReceipt(
                source=f"{handoff.from_child}.{handoff.source}",
                target=f"{handoff.to_child}.{handoff.target}",
                source_verified=run.steps[handoff.from_child].outcome == StepOutcome.VERIFIED,
                delivered=_received(run.steps[handoff.to_child]),
            )
            for handoff in plan.graph.handoffs
        ),
        events=tuple(event.digest for event in run.events),
    )
    return Statement(
        subject=(Subject(name=plan.parent.name, digest={"sha256": plan.parent_digest}),),
        predicate_type=cast(PredicateType, f"urn:handfast:{plan.parent.kind}-receipt:v1"),
        predicate=predicate,
    )


def model_calls(run: Run) -> int | None:
    counts = [step.model_calls for step in run.steps.values()]
    return None if None in counts else sum(filter(None, counts))


def _received(step: Step) -> bool:
    return step.inherited or (step.ask if step.lifecycle.is_task else step.permit) is not None


def _child(run: Run, step: Step) -> ChildReceipt:
    assert step.ending is not None
    planned = step.planned
    payload = planned.admission.payload if planned.admission else None
    rank = step.check.body.rank if step.check else None
    decided = step.check.digest if step.check else None
    if not step.lifecycle.reads_back:  # Its receipt is the event that ended it, and a checker is an independent read.
        checked = step.outcome == StepOutcome.VERIFIED and (step.lifecycle.runs_code or step.lifecycle.needs_checker)
        rank, decided = 1 if checked else None, step.ending.digest
    return ChildReceipt(
        name=step.name,
        system=step.interface.system,
        admission_id=planned.admission_id,
        workflow_version_id=payload.workflow_version_id if payload else None,
        bundle_content_digest=planned.bundle_digest,
        outcome=step.ending.outcome,
        code=step.ending.reason.code if step.ending.reason else None,
        rank=rank,
        read_back=read_back(rank),
        model_calls=step.model_calls,
        approved_by=step.answer.key_id if step.answer and step.answer.body.approved else None,
        check_digest=decided,
    )
