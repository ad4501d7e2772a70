"""What a plan says of a step, in words, and what a run's inputs already settle about it."""

from collections.abc import Callable, Mapping

from handfast.contracts.process.conditions import in_words
from handfast.contracts.process.inputs import sure_to_be_skipped, tested_inputs
from handfast.contracts.process.items import count_items
from handfast.contracts.process.plan import Plan

_KINDS = {"look_up": "look-up", "find_or_create": "find or create"}


def traits(plan: Plan, child: str, call: Callable[[str], str] = str) -> list[str]:
    """What sets a step apart from one plain save. `call` words a value's name."""
    graph, kind = plan.graph, plan.steps[child].kind
    outputs = [fact for source, _, fact in (name.partition(".") for name in graph.outputs) if source == child]
    return [
        *([_KINDS[kind]] if kind in _KINDS else []),
        *([f"for each of {call(graph.for_each[child])}"] if child in graph.for_each else []),
        *(f"when {call(name)} {condition}" for name, condition in graph.when.get(child, {}).items()),
        *(f"output {call(fact)}" for fact in outputs),
    ]


def skipped_by(plan: Plan, inputs: Mapping[str, str]) -> list[str]:
    """The children that these checked inputs rule out, in order."""
    skipped = sure_to_be_skipped(plan, inputs) | (plan.graph.for_each.keys() - count_items(inputs).keys())
    return [child for child in plan.graph.order if child in skipped]


def undecided_by(plan: Plan, inputs: Mapping[str, str]) -> dict[str, str]:
    """The children that only the run's facts can rule in or out, each with what must hold."""
    undecided: dict[str, str] = {}
    skipped = skipped_by(plan, inputs)
    for child in (child for child in plan.graph.order if child not in skipped):
        known = tested_inputs(plan, child, inputs)
        of_facts = {name: test for name, test in plan.graph.when.get(child, {}).items() if name not in known}
        needs = [f"{other} runs" for other in undecided if other in plan.required_steps(child)]
        if needs or of_facts:
            undecided[child] = " and ".join(filter(None, [*needs, in_words(of_facts)]))
    return undecided
