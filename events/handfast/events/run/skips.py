"""When a step is skipped, and what the log alone can say of that."""

from collections.abc import Mapping

from handfast.contracts.outcomes import AS_PLANNED, StepOutcome
from handfast.contracts.process.items import item_name
from handfast.contracts.refusal import Reason
from handfast.contracts.values.typed import Value
from handfast.events.run.state import Run, Source
from handfast.events.run.steps import Step


def tested(run: Run, step: Step) -> dict[str, Source]:
    """The values that its `when` tests, but for those that are absent."""
    sources = {name: run.source(name) for name in run.plan.graph.when.get(step.child, ())}
    return {name: source for name, source in sources.items() if source}


def undecidable(run: Run, step: Step) -> Reason | None:
    """A `when` over a step that stopped is not false."""
    for name in run.plan.graph.when.get(step.child, ()):
        if "." in name and run.steps[name.partition(".")[0]].outcome == StepOutcome.HALTED_BEFORE_EFFECT:
            cause = f"Whether this step should run depends on {name}, and that step stopped."
            return Reason(code="when.undecided", cause=cause, remedy="Deal with that step, then resume the run.")
    return None


def has_nothing_to_do(run: Run, step: Step) -> bool:
    """Whether its list is empty, or it needs a step that was skipped."""
    if step.child in run.plan.graph.for_each and step.position is None:
        return True
    return bool(skipped_needs(run, step))


def skipped_needs(run: Run, step: Step) -> list[str]:
    """Not only among those that it follows directly: the reader of a file follows its checker, and not its maker."""
    return sorted(
        name for name in run.plan.required_steps(step.child) if run.steps[name].outcome == StepOutcome.SKIPPED
    )


def should_run(run: Run, step: Step, opened: Mapping[str, Value] | None = None) -> bool | None:
    """For a step that is ready. None if that rests on a value which is not among those `opened`, or is unclear."""
    if has_nothing_to_do(run, step):
        return False
    absent = {name: None for name in run.plan.graph.when.get(step.child, ()) if run.source(name) is None}
    return run.plan.holds(step.child, {**(opened or {}), **absent})


def item_before_ran(run: Run, step: Step) -> bool | None:
    """A `when` is the same for every item of a list. None if the item before this one does not show how it fell."""
    before = run.steps.get(item_name(step.child, step.position - 1)) if step.position else None
    if before is None or before.outcome not in AS_PLANNED:
        return None
    return before.outcome != StepOutcome.SKIPPED


def unclear(run: Run, step: Step, opened: Mapping[str, Value]) -> Reason:
    names = [name for name, value in opened.items() if run.plan.meets(step.child, name, value) is None]
    return Reason(
        code="when.unclear",
        cause=f"The value of {', '.join(names)} is not of the type that the `when` compares it with.",
        remedy="Write the test as the system holds the value, and start a new run.",
    )


def lacking(run: Run, step: Step) -> str | None:
    """A fact or file that the step needs, and that was not confirmed. It does without those of a skipped step."""
    sources = run.sources(step)
    for name, origin in run.plan.handed(step.child).items():
        if name not in sources and run.steps[origin.partition(".")[0]].outcome != StepOutcome.SKIPPED:
            return origin
    return None
