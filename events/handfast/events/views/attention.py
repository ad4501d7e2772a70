"""What a run needs from a person, as a function of its events."""

from typing import Literal, NamedTuple, TypeAlias

from handfast.contracts.outcomes import NOTHING_LEFT, StepOutcome
from handfast.events.run.state import Run
from handfast.events.run.steps import UNSENT, Step

NeedKind: TypeAlias = Literal[
    "approval",  # A save waits for a yes or a no.
    "task",  # A step is for a person to do.
    "check",  # A save is in doubt.
    "stopped",  # A step halted before effect, as when an identity check fails.
    "settled",  # A doubt is settled, and nobody has carried the run on.
]

# What can be wrong with a run, as opposed to what it asks when all is well.
PROBLEMS: tuple[NeedKind, ...] = ("check", "stopped", "settled")

_NO_STOP = (None, *NOTHING_LEFT)
_UNSENT = (StepOutcome.HALTED_BEFORE_EFFECT, StepOutcome.NOT_STARTED, StepOutcome.SKIPPED)
A_PERSONS_CHOICE = ("approval.declined", "run.cancelled", "run.closed")
# The mark of a closure that makes way for a corrected row. If that has another key, the id of its run follows.
REPLACED = "replaced"


class Need(NamedTuple):
    kind: NeedKind
    step: Step


def needs(run: Run) -> list[Need]:
    """Whether the run has since been carried on is not in its own events, so the caller looks at that."""
    steps = run.steps.values()
    asked = [step for step in steps if step.awaits_answer and run.stopping is None]
    found = [Need("task" if step.lifecycle.is_task else "approval", step) for step in asked]
    found += [Need("check", step) for step in steps if step.unresolved]
    if found or run.statement is None or run.closure or run.plan.parent.kind == "trial":
        return found
    if settled := [step for step in steps if step.resolution]:
        return [Need("settled", settled[0])]
    if run.stopping is None or stopped_by_a_person(run):  # With no reason to stop, any halt was an allowed one.
        return []
    return [Need("stopped", step)] if (step := stopped_at(run)) else []


def stopped_at(run: Run) -> Step | None:
    """The step that best explains why a run is not done."""

    def weight(step: Step) -> tuple[bool, ...]:
        knock_on = step.reason is None or step.reason.code == "run.stopped"
        return step.unresolved, step.ever_in_doubt, not run.halt_is_allowed(step), not knock_on

    stopped = [step for step in run.steps.values() if step.outcome not in _NO_STOP]
    return max(stopped, key=weight, default=None)


def stopped_by_a_person(run: Run) -> bool:
    step = stopped_at(run)
    reason = (step.reason if step else None) or run.stopping
    if reason == UNSENT:
        reason = run.stopping
    return reason is not None and reason.code in A_PERSONS_CHOICE


def saved_nothing(run: Run) -> bool:
    """Whether the run is over, and is known to have changed no record."""
    return all(
        ((step.outcome in _UNSENT or step.found) and not step.doubts)
        or step.attested_unsent is not None
        or (step.resolution is not None and step.resolution.body.finding == "not_saved")
        for step in run.steps.values()
    )


def was_replaced(run: Run) -> bool:
    return run.closure is not None and run.closure.address.mark.startswith(REPLACED)
