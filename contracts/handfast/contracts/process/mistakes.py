"""What is wrong with a parent's inputs, conditions, lists and outputs, given what its children take and confirm."""

import difflib
from collections.abc import Iterator

from handfast.contracts.documents import Misplaced
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.plan import Plan
from handfast.contracts.templates.text import references
from handfast.contracts.values.params import Param


def mistakes(plan: Plan) -> Iterator[Misplaced]:
    for find in (_in_inputs, _in_lists, _in_conditions, _in_outputs, _in_checkers, _in_labels):
        yield from find(plan)


def _in_inputs(plan: Plan) -> Iterator[Misplaced]:
    declared = plan.parent.input_types if isinstance(plan.parent, HandfastProcess) else {}
    for child, step in plan.steps.items():
        for name in filter(declared.__contains__, plan.supplied(child) if step.is_capability else ()):
            if problem := _misfit(declared[name], step.interface.params[name], child):
                yield Misplaced(("inputs", name), problem)


def _in_lists(plan: Plan) -> Iterator[Misplaced]:
    for child, name in plan.graph.for_each.items():
        place, params = ("for_each", child), plan.steps[child].interface.params
        taken_whole = any(name in plan.supplied(other) for other in plan.steps)
        if (listed := _listed_inputs(plan)) and name not in listed and not taken_whole:
            yield Misplaced(place, f"there is no input named {name}; declare it, or use one of {', '.join(listed)}")
        elif not (item := plan.input_types[name].item) or not item.fields:
            example = ", ".join(f"{param}: {params[param].type}" for param in plan.supplied(child)[:2])
            yield Misplaced(place, f"{name} must be a list of items with fields, as in `{name}: [{{{example}}}]`")
        elif not plan.item_params(child):
            yield Misplaced(
                place, f"{child} takes no field of {name}; name one as it does: {', '.join(params) or 'none'}"
            )
        else:
            for field in plan.item_params(child):
                if problem := _misfit(item.fields[field], params[field], child):
                    yield Misplaced(("inputs", name), f"{field}: {problem}")


def _in_conditions(plan: Plan) -> Iterator[Misplaced]:
    for child, conditions in plan.graph.when.items():
        for name, condition in conditions.items():
            place, declared = ("when", child, name), plan.type_of(name)
            if "." in name and (problem := _unconfirmed(plan, name)):
                yield Misplaced(place, problem)
            elif name in plan.item_params(child) and name not in plan.input_types:
                yield Misplaced(place, "it is a field of each item, and a `when` is tested once for the whole list")
            elif declared is None and "." not in name and name not in _listed_inputs(plan):
                yield Misplaced(place, _no_such_input(plan, name))
            elif declared:
                problems = condition.problems(declared.type, declared.choices)
                yield from (Misplaced(place, problem) for problem in problems)


def _in_outputs(plan: Plan) -> Iterator[Misplaced]:
    for index, output in enumerate(plan.graph.outputs):
        if problem := _unconfirmed(plan, output):
            yield Misplaced(("outputs", index), problem)


def _in_checkers(plan: Plan) -> Iterator[Misplaced]:
    """A checker is skipped only with what it checks. Otherwise work that ran would stay unchecked."""
    skippable = {child for child in plan.steps if child in plan.graph.when}
    for child in plan.graph.order:
        if not skippable.isdisjoint(plan.required_steps(child)):
            skippable.add(child)
    for checker, step in plan.steps.items():
        checked = [child for child in plan.steps if checker in plan.checkers_of(child)]
        needed = sorted(skippable & plan.required_steps(checker))
        if step.kind == "checker" and needed and any([child] != needed for child in checked):
            problem = f"{checker} needs {needed[0]}, which can be skipped, and also checks other work"
            yield Misplaced(("when",), f"{problem}; give that work a checker of its own")


def _in_labels(plan: Plan) -> Iterator[Misplaced]:
    if not isinstance(parent := plan.parent, HandfastProcess):
        return
    inputs = plan.plain_inputs
    usable = [name for name in inputs if (declared := plan.type_of(name)) is None or declared.is_scalar]
    for name in references(parent.title):
        if name not in usable:
            yield Misplaced(("title",), f"{{{name}}} is not an input with one value; use {', '.join(usable) or 'none'}")
    known = {*inputs, *plan.input_types}.union(*(step.interface.value_names for step in plan.steps.values()))
    for name in parent.labels:
        if name not in known:
            yield Misplaced(("labels", name), "there is no input, parameter, field of an item, or fact of this name")


def _listed_inputs(plan: Plan) -> list[str]:
    return list(plan.parent.inputs) if isinstance(plan.parent, HandfastProcess) else []


def _no_such_input(plan: Plan, name: str) -> str:
    if repeated := next((child for child in plan.graph.for_each if name in plan.item_params(child)), None):
        listed = plan.graph.for_each[repeated]
        return f"it is a field of each item of {listed}, and a `when` tests one value; test an input or a fact"
    single = [child for child in plan.steps if child not in plan.graph.for_each]
    facts = [f"{child}.{name}" for child in single if name in plan.steps[child].interface.facts]
    inputs = [*_listed_inputs(plan), *(param for child in plan.steps for param in plan.supplied(child))]
    near = facts or difflib.get_close_matches(name, inputs, n=1)
    guess = f" (is it `{near[0]}`?)" if near else ""
    return f"there is no such input{guess}; declare it under `inputs`, or name a fact as `step.fact`"


def _unconfirmed(plan: Plan, name: str) -> str | None:
    child, _, fact = name.partition(".")
    if fact in (facts := plan.steps[child].interface.facts):
        return None
    remedy = "Add it to that capability's `facts`, with `assigned` if the system sets it"
    return f"no check confirms {name}; the facts of {child} are: {', '.join(facts) or 'none'}. {remedy}"


def _misfit(declared: Param, taken: Param, child: str) -> str | None:
    widens = declared.is_scalar and taken.type == "text"
    if declared.type == taken.type or widens or (declared.type, taken.type) == ("integer", "decimal"):
        return None
    return f"it is declared {declared.type} here, and {child} takes it as {taken.type}; make them the same"
