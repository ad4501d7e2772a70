"""The receipt's statement, as a function of a run's events and nothing else."""

from collections.abc import Iterable
from typing import cast

from handfast.contracts.encoding import sha256
from handfast.contracts.outcomes import Outcome, StepOutcome, parent_outcome
from handfast.contracts.policy import read_back
from handfast.contracts.process.graph import Handoff
from handfast.contracts.receipts.parent import (
    ChildReceipt,
    EarlierEvents,
    HandoffReceipt,
    ItemReceipt,
    Predicate,
    PredicateType,
    Result,
    Statement,
    Subject,
)
from handfast.events.log.signing import spell_time
from handfast.events.run.state import Run
from handfast.events.run.steps import Step

MAX_EVENTS_LISTED = 2000  # So that a receipt fits in an event.

_WORST_FIRST = (
    StepOutcome.RECONCILIATION_REQUIRED,
    StepOutcome.HALTED_BEFORE_EFFECT,
    StepOutcome.NOT_STARTED,
    StepOutcome.COMPLETED_UNVERIFIED,
    StepOutcome.VERIFIED,
    StepOutcome.SKIPPED,
)


def project(run: Run) -> Statement:
    """The statement of a run in which every step has ended."""
    plan, request = run.plan, run.request
    children = tuple(_child(run, run.steps_of(name)) for name in plan.graph.order)
    calls = model_calls(run)
    outcome = parent_outcome([cast(StepOutcome, step.outcome) for step in run.steps.values()], calls)
    digests = [event.digest for event in run.events]
    earlier = digests[:-MAX_EVENTS_LISTED] if run.version > 1 else []
    predicate = Predicate(
        run_id=run.id,
        continues=request.body.continues,
        parent_schema=plan.parent.schema_version,
        parent_digest=plan.parent_digest,
        plan_digest=request.body.causes[0],
        outcome=outcome,
        seal=plan.parent.kind == "process" and outcome == Outcome.VERIFIED and _is_sealable(run),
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
                delivered=_delivered(run, handoff),
            )
            for handoff in plan.graph.handoffs
        ),
        events=tuple(digests[len(earlier) :]),
        earlier_events=EarlierEvents(count=len(earlier), digest=sha256("".join(earlier).encode())) if earlier else None,
        corrected=tuple(sorted(run.corrected)),
    )
    return Statement(
        subject=(Subject(name=plan.parent.name, digest={"sha256": plan.parent_digest}),),
        predicate_type=cast(PredicateType, f"urn:handfast:{plan.parent.kind}-receipt:v1"),
        predicate=predicate,
    )


def model_calls(run: Run) -> int | None:
    return _total_calls(run.steps.values())


def _total_calls(steps: Iterable[Step]) -> int | None:
    counts = [step.model_calls for step in steps]
    return None if None in counts else sum(filter(None, counts))


def result_of(step: Step) -> Result | None:
    if step.outcome != StepOutcome.VERIFIED or not step.lifecycle.reads_back:
        return None
    return "found" if step.found else "saved"


def _is_sealable(run: Run) -> bool:
    done = [step for step in run.steps.values() if step.outcome != StepOutcome.SKIPPED]
    checked = all(_rank(step) == 1 and not step.other_changes_accepted for step in done if not step.lifecycle.is_task)
    return bool(done) and checked


def _delivered(run: Run, handoff: Handoff) -> bool:
    def received(step: Step) -> bool:
        began = step.inherited or (step.ask is not None if step.lifecycle.is_task else step.was_permitted)
        return began and step.outcome != StepOutcome.SKIPPED

    had_fact = run.steps[handoff.from_child].outcome != StepOutcome.SKIPPED
    return had_fact and any(map(received, run.steps_of(handoff.to_child)))


def _rank(step: Step) -> int | None:
    if step.lifecycle.reads_back:
        return step.interface.rank if step.found else step.check.body.rank if step.check else None
    # A checker is an independent read.
    checked = step.outcome == StepOutcome.VERIFIED and (step.lifecycle.runs_code or step.lifecycle.needs_checker)
    return 1 if checked else None


def _item(run: Run, step: Step) -> ItemReceipt:
    assert step.ending is not None
    statuses = tuple(attempt.status for attempt in step.attempts if attempt.status and not step.inherited)
    is_unusual = len(statuses) > 1 or not {"refused", "busy"}.isdisjoint(statuses)
    ends_with_a_check = step.lifecycle.reads_back and not step.found and step.outcome != StepOutcome.SKIPPED
    return ItemReceipt(
        outcome=step.ending.outcome,
        code=step.ending.reason.code if step.ending.reason else None,
        result=result_of(step) if run.version > 1 else None,
        approved_by=step.answer.key_id if step.answer and step.answer.body.approved else None,
        check_digest=(step.check.digest if step.check else None) if ends_with_a_check else step.ending.digest,
        attempts=statuses if is_unusual else (),
        other_changes_accepted=step.other_changes_accepted,
    )


def worst(ended: list[Step]) -> Step:
    return min(ended, key=lambda step: _WORST_FIRST.index(cast(StepOutcome, step.outcome)))


def _child(run: Run, steps: list[Step]) -> ChildReceipt:
    """A list ends as its worst item does."""
    step = worst(steps)
    planned, own, rank = step.planned, dict(_item(run, step)), _rank(step)
    if step.position:
        own |= {"result": None, "approved_by": None, "check_digest": None, "attempts": ()}
        own["other_changes_accepted"] = any(item.other_changes_accepted for item in steps)
    return ChildReceipt(
        name=step.child,
        system=step.interface.system,
        admission_id=planned.admission_id,
        workflow_version_id=planned.admission.payload.workflow_version_id if planned.admission else None,
        bundle_content_digest=planned.bundle_digest,
        rank=rank,
        read_back=read_back(rank),
        model_calls=_total_calls(steps),
        items=tuple(_item(run, item) for item in steps if item.position),
        **own,
    )
