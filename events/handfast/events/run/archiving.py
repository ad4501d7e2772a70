"""When a run is finished with, and what is kept of it then."""

from typing import Literal, TypeAlias

from handfast.contracts.encoding import digest_of
from handfast.contracts.outcomes import NOTHING_LEFT
from handfast.contracts.process.plan import Plan
from handfast.events.log.catalogue import TAG_DIGITS, Summary
from handfast.events.run.state import Run

Unfinished: TypeAlias = Literal["open", "in_doubt", "resumable"]


def why_unfinished(run: Run) -> Unfinished | None:
    """By its own events. A run that has been carried on is finished with once its continuation is."""
    if run.live:
        return "in_doubt" if run.ended else "open"
    is_done = all(step.outcome in NOTHING_LEFT for step in run.steps.values())
    return None if is_done or run.closure or run.erased or run.plan.parent.kind == "trial" else "resumable"


def bundles_of(plan: Plan) -> str:
    return digest_of({name: step.bundle_digest for name, step in plan.steps.items()})[:TAG_DIGITS]


def summary_of(run: Run) -> Summary:
    assert run.statement is not None
    return Summary(
        name=run.plan.parent.name,
        kind=run.plan.parent.kind,
        outcome=run.statement.predicate.outcome,
        model_calls=run.statement.predicate.model_calls,
        started_at=run.request.time,
        inputs_tag=run.request.body.inputs_tag[:TAG_DIGITS],
        bundles=bundles_of(run.plan),
        submitter=run.submitter,
        continues=run.request.body.continues,
        closure=run.closure.address.mark if run.closure else None,
        batch=run.batch,
        caller=run.caller,
    )
