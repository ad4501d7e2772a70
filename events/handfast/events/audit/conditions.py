"""Whether a step was rightly skipped or run, by the values that were disclosed. The log alone cannot show that."""

from collections.abc import Iterator, Mapping

from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.refusal import Reason
from handfast.contracts.values.typed import Value
from handfast.events.run import skips
from handfast.events.run.state import Run
from handfast.events.run.steps import Step

_REMEDY = "The admission service decided that. Find out who holds its key, and look at the records."


def judge_conditions(run: Run, disclosed: Mapping[str, Value]) -> Iterator[str | Reason]:
    """For each step whose `when` tests one of these values: what they prove, in words, or else a finding."""
    for child, tests in run.plan.graph.when.items():
        if disclosed.keys().isdisjoint(tests):
            continue
        # Both, since a dishonest key could run a list's first items and skip the rest.
        steps = run.steps_of(child)
        if skipped := next((step for step in steps if step.outcome == StepOutcome.SKIPPED), None):
            yield _verdict(run, skipped, disclosed, ran=False)
        if begun := next(filter(_has_begun, steps), None):
            yield _verdict(run, begun, disclosed, ran=True)


def _has_begun(step: Step) -> bool:
    return step.outcome != StepOutcome.SKIPPED and (step.inherited or step.was_permitted or step.ask is not None)


def _verdict(run: Run, step: Step, disclosed: Mapping[str, Value], *, ran: bool) -> str | Reason:
    should_run, did = skips.should_run(run, step, disclosed), "was let run" if ran else "was skipped"
    if should_run is ran:
        why = "it had nothing to do" if skips.has_nothing_to_do(run, step) else "its condition did not hold"
        return f"In run {run.id}, step {step.child} {did}, and rightly: {'its condition held' if ran else why}."
    if should_run is None and (hidden := [name for name in skips.tested(run, step) if name not in disclosed]):
        return f"In run {run.id}, step {step.child} {did}. To tell if rightly, also ask for {', '.join(hidden)}."
    shown = {True: "held", False: "did not hold", None: "could not be decided"}[should_run]
    cause = f"Step {step.name} {did}, although the disclosed values show that its condition {shown}."
    return Reason(code="when.wrongly_run" if ran else "when.wrongly_skipped", cause=cause, remedy=_REMEDY)
