"""The inputs of a stopped run that may still be corrected, and what a filled form changes."""

from collections.abc import Mapping
from typing import NamedTuple

from handfast.console import words
from handfast.console.pages.cards import plain_inputs
from handfast.console.pages.items import fields_of
from handfast.contracts.process.labels import value_label
from handfast.contracts.values.params import Param
from handfast.contracts.values.records import load_exact
from handfast.contracts.values.stored_file import FILE
from handfast.events.run.inheritance import fixed_inputs
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.worklist.cells import tidy


class Field(NamedTuple):
    id: str  # In the form.
    name: str
    label: str
    param: Param
    value: str = ""
    item: Step | None = None


def correctable(run: Run, secret: Secret, step: Step | None) -> list[Field]:
    """What no finished step has used. Of a list, it is the fields of this step's item."""
    plan, fixed, given = run.plan, fixed_inputs(run), plain_inputs(run, secret)
    fields = []
    if step and step.position and not any(item.name in fixed for item in _same_item(run, step)):
        held, params = fields_of(run, step.name, secret), step.interface.params
        fields += [
            Field(f"item.{name}", name, value_label(plan, name, step.child), params[name], held.get(name, ""), step)
            for name in plan.item_params(step.child)
        ]
    for name in plan.plain_inputs:
        param = plan.type_of(name) or Param(type="text")
        if name not in fixed and param.type != FILE and name not in plan.graph.for_each.values():
            fields.append(Field(f"input.{name}", name, value_label(plan, name), param, given.get(name, "")))
    return fields


def corrections(run: Run, secret: Secret, step: Step | None, form: Mapping[str, str]) -> dict[str, object]:
    """The parameters for `resume`. A value that was left as the page spelled it is not a change."""
    params: dict[str, object] = {}
    of_item: dict[str, object] = {}
    for field in correctable(run, secret, step):
        typed = _lines(form.get(field.id, field.value))
        tidied = tidy(typed)  # As a cell is, since a pasted value brings spaces that nobody sees.
        if {typed, tidied}.isdisjoint((_lines(field.value), _lines(words.legible(field.value)))):
            (of_item if field.item else params)[field.name] = tidied
    if step and step.position and of_item:
        name = run.plan.graph.for_each[step.child]
        params[name] = items = _whole_list(run, secret, name)
        items[step.position - 1] |= {key: _cell(step, key, str(text)) for key, text in of_item.items()}
    return params


def _same_item(run: Run, step: Step) -> list[Step]:
    lists = run.plan.graph.for_each
    same = (other for other in run.steps.values() if other.position == step.position)
    return [other for other in same if lists[other.child] == lists[step.child]]


def _whole_list(run: Run, secret: Secret, name: str) -> list[dict[str, object]]:
    """The log holds each item once for every step that takes it, with only that step's fields."""
    items: dict[int, dict[str, object]] = {}
    for step in run.steps.values():
        if step.position and run.plan.graph.for_each[step.child] == name:
            fields = fields_of(run, step.name, secret).items()
            items.setdefault(step.position, {}).update({key: _cell(step, key, text) for key, text in fields})
    return [items[position] for position in sorted(items)]


def _cell(step: Step, name: str, text: str) -> object:
    param = step.interface.params[name]
    if param.is_scalar or not text:
        return text
    param.bind(name, text)  # Refuses what is not a list.
    return load_exact(text.encode())


def _lines(text: str) -> str:
    """A browser sends every line end as two characters."""
    return text.replace("\r\n", "\n")
