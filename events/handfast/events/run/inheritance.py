"""What a continuation takes over from the run before it, and which inputs that fixes."""

from collections.abc import Mapping

from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.process.plan import Plan
from handfast.events.log.bodies import Sealed
from handfast.events.run.state import Run
from handfast.events.run.steps import Step


def inheritable_steps(run: Run) -> list[Step]:
    """Those that are not run again. Work that is redone is checked again, and an unused look-up is retaken."""
    steps, plan = list(run.steps.values()), run.plan
    stale = {name for step in steps if not _is_settled(step) for name in plan.checkers_of(step.child)}
    kept: list[Step] = []
    used: set[str] = set()
    for step in reversed(steps):
        if _is_settled(step) and step.name not in stale and (not _is_look_up(step) or step.child in used):
            kept.append(step)
            used.update(name.partition(".")[0] for name in _values_used(plan, step) if "." in name)
    return kept[::-1]


def inherited_facts(run: Run) -> dict[str, Mapping[str, Sealed]]:
    """Each inheritable step with its facts, under this run's keys. Of an item's, only outputs matter."""
    return {
        step.name: {
            name: sealed
            for name, sealed in step.confirmed_facts.items()
            if step.position is None or f"{step.child}.{name}" in run.plan.graph.outputs
        }
        for step in inheritable_steps(run)
    }


def fixed_inputs(run: Run) -> dict[str, str]:
    """The inputs that can no longer be corrected, each with a step that used it."""
    return {name: step.name for step in inheritable_steps(run) for name in _values_used(run.plan, step)}


def _is_settled(step: Step) -> bool:
    return step.work_stands or (step.outcome == StepOutcome.SKIPPED and not step.doubts)


def _is_look_up(step: Step) -> bool:
    return step.planned.kind == "look_up" and step.outcome != StepOutcome.SKIPPED


def _values_used(plan: Plan, step: Step) -> list[str]:
    """Inputs, and facts as `step.fact`."""
    tested = list(plan.graph.when.get(step.child, ()))
    if step.outcome == StepOutcome.SKIPPED:
        return tested
    item = [step.name] if step.position else []
    return [*tested, *plan.supplied(step.child), *item, *plan.handed(step.child).values()]
