"""What a plan can take from a worklist's columns: its inputs and, where rows are grouped, the fields of its lists."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from handfast.contracts.process.inputs import required_inputs
from handfast.contracts.process.plan import Plan
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.values.params import Param

_ANY_TEXT = Param(type="text", optional=True)


class Field(NamedTuple):
    params: list[Param]  # Each must accept its cells.
    is_required: bool  # Whichever steps are skipped. For a list's field: in every item.
    of_list: str | None = None
    in_item: str | None = None  # None in a list of plain values.

    @property
    def type(self) -> str:
        """Where one step takes text and another a number, the number's spelling suits both."""
        return next((param.type for param in self.params if param.type != "text"), "text")


def inputs_of(plan: Plan) -> dict[str, Field]:
    """Each input that a step takes, tests or repeats over, or that the parent lists."""
    params: dict[str, list[Param]] = {}
    for child, step in plan.steps.items():
        for name in plan.supplied(child):
            params.setdefault(name, []).append(step.interface.params[name])
    listed = plan.parent.inputs if isinstance(plan.parent, ProcessContractV1) else ()
    for name in (*plan.graph.tested_inputs, *plan.graph.for_each.values(), *listed):
        params.setdefault(name, [])
    for name, declared in plan.input_types.items():
        params[name].append(declared)
    required = required_inputs(plan, _conditional_steps(plan))
    return {name: Field(found or [_ANY_TEXT], name in required) for name, found in params.items()}


def with_items(plan: Plan, inputs: Mapping[str, Field], shared: Mapping[str, str]) -> dict[str, Field]:
    """Each list gives way to its fields. A field's column is named `list.field` only where its own name is taken."""
    items = {name: item for name, field in inputs.items() if name not in shared and (item := _flat_item(field))}
    uses = Counter([*inputs, *(name for item in items.values() for name in item.fields)])
    fields = {name: field for name, field in inputs.items() if name not in items}
    for listed, item in items.items():
        if item.is_scalar:
            fields[listed] = Field([item], True, listed)
        children = [child for child, repeated in plan.graph.for_each.items() if repeated == listed]
        for name, declared in item.fields.items():
            taken = [plan.steps[child].interface.params[name] for child in children if name in plan.item_params(child)]
            is_required = not all(param.optional for param in (declared, *taken))
            fields[name if uses[name] == 1 else f"{listed}.{name}"] = Field(
                [declared, *taken], is_required, listed, name
            )
    return fields


def _flat_item(field: Field) -> Param | None:
    item = next((param.item for param in field.params if param.item), None)
    fits_a_row = item and (item.is_scalar or (item.fields and all(inner.is_scalar for inner in item.fields.values())))
    return item if fits_a_row else None


def _conditional_steps(plan: Plan) -> set[str]:
    found: set[str] = set()
    for child in plan.graph.order:
        if plan.graph.when.get(child) or not found.isdisjoint(plan.required_steps(child)):
            found.add(child)
    return found
