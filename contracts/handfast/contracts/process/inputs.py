"""What a submitter gives, checked against a plan and cut into the values that a request seals."""

from collections.abc import Iterator, Mapping

from handfast.contracts.process.items import MAX_ITEMS, child_of, count_items, item_name, pack_item, position_of
from handfast.contracts.process.plan import Plan
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import Param, as_texts, check_size
from handfast.contracts.values.records import Cell, dump_exact, load_exact
from handfast.contracts.values.typed import Value

# A continuation's request holds every item, and each item's outputs so far. Sealing adds about this to a value.
_SEALING_BYTES = 330
_MOST_SEALED_BYTES = 900_000


def checked_inputs(plan: Plan, params: Mapping[str, object], kept: Mapping[str, str] | None = None) -> dict[str, str]:
    """The inputs that some step takes or tests, once every step is known to accept its own.

    A list that a child repeats over becomes one input for each item. In a correction, `kept` is the earlier result.
    """
    lists, kept = plan.graph.for_each, kept or {}
    texts = {name: text for name, text in kept.items() if not position_of(name) and name not in params}
    texts |= as_texts(params, lists.values())
    wanted = plan.plain_inputs
    _check_known(plan, params, [*wanted, *lists.values()])
    skipped = sure_to_be_skipped(plan, texts)
    absent = [name for name in _required(plan, skipped) if name not in texts]
    if absent := [name for name in absent if name in wanted or not kept]:
        which = f"parameter {absent[0]} is" if len(absent) == 1 else f"parameters {', '.join(absent)} are"
        raise Refusal("param.missing", f"The {which} missing.", f"Give each, as in `--param {absent[0]}=...`.")
    for name, declared in plan.input_types.items():
        if texts.get(name):
            declared.bind(name, texts[name])
    for child in plan.steps:
        for param in plan.supplied(child):
            if child not in skipped or texts.get(param):
                _bind(plan, child, param, param, texts.get(param))
    inputs = {name: texts[name] for name in wanted if name in texts}
    check_size(inputs.values())
    for child, name in lists.items():
        earlier = {item: text for item, text in kept.items() if position_of(item) and child_of(item) == child}
        inputs |= _items(plan, child, texts[name]) if name in texts else earlier
    _check_items_fit(plan, inputs)
    return inputs


def _check_known(plan: Plan, params: Mapping[str, object], wanted: list[str]) -> None:
    listed = plan.parent.inputs if isinstance(plan.parent, ProcessContractV1) else ()
    declared = {param for child, step in plan.steps.items() for param in step.interface.params}
    of_items = {param: name for child, name in plan.graph.for_each.items() for param in plan.item_params(child)}
    for name in (name for name, given in params.items() if given is not None and name not in (*wanted, *listed)):
        if name in of_items:
            cause = f"{name} is a field of each item of {of_items[name]}, and no parameter of its own."
            raise Refusal("param.unknown", cause, f"Give it in each item, as in `{of_items[name]}=[{{...}}]`.")
        if name not in declared:
            cause = f"No step takes a parameter named {name[:128]!r}."
            raise Refusal("param.unknown", cause, f"The parameters are: {', '.join(dict.fromkeys(wanted)) or 'none'}.")


def sure_to_be_skipped(plan: Plan, params: Mapping[str, object]) -> set[str]:
    """The children that the inputs alone rule out. What only they take need not be given."""
    skipped: set[str] = set()
    for child in plan.graph.order:
        known = tested_inputs(plan, child, params)
        if plan.holds(child, known) is False or not skipped.isdisjoint(plan.required_steps(child)):
            skipped.add(child)
    return skipped


def tested_inputs(plan: Plan, child: str, params: Mapping[str, object]) -> dict[str, Value | None]:
    """The inputs that a child's `when` tests. One that it could not judge is refused now, and not after a save."""
    names = [name for name in plan.graph.when.get(child, ()) if "." not in name]
    texts = as_texts({name: params.get(name) for name in names}, names)
    for name, text in texts.items():
        declared, asks_presence = plan.type_of(name), plan.graph.when[child][name].present is not None
        (declared or Param(type="text")).bind(name, text)
        is_left_blank = not (declared or asks_presence or text.strip())  # It would skip the step without a word.
        if is_left_blank or plan.meets(child, name, Value("text", text)) is None:
            cause = f"The parameter {name} is not like what it is compared with, in the `when` of {child}."
            raise Refusal("param.mistyped", cause, "Correct it, or declare its type under the parent's `inputs`.")
    return {name: Value("text", texts[name]) if name in texts else None for name in names}


def required_inputs(plan: Plan, skipped: set[str]) -> set[str]:
    """Those that must be given, if these children are skipped."""
    return set(_required(plan, skipped))


def _required(plan: Plan, skipped: set[str]) -> Iterator[str]:
    """What the parent lists, then what its steps take or test."""
    needed: dict[str, bool] = {}
    for child, step in plan.steps.items():
        for name in plan.supplied(child):
            needed[name] = needed.get(name, False) or not (child in skipped or step.interface.params[name].optional)
        if repeated := plan.graph.for_each.get(child):
            needed[repeated] = needed.get(repeated, False) or child not in skipped
    tested = set(plan.graph.tested_inputs)
    runs = {name for child in plan.steps.keys() - skipped for name in plan.supplied(child)}
    only_of_skipped = {name for name, is_needed in needed.items() if not is_needed} - runs - tested
    listed = plan.parent.inputs if isinstance(plan.parent, ProcessContractV1) else ()
    optional = {name for name, declared in plan.input_types.items() if declared.optional}
    # Left out by mistake, a required input would silently skip the step that tests it.
    required = [name for name in sorted(tested) if (declared := plan.type_of(name)) and not declared.optional]
    yield from dict.fromkeys(
        [
            *(name for name in listed if name not in optional and name not in only_of_skipped),
            *filter(needed.__getitem__, needed),
            *required,
        ]
    )


def _bind(plan: Plan, child: str, param: str, shown_as: str, text: str | None) -> None:
    try:
        plan.steps[child].interface.params[param].bind(shown_as, text)
    except Refusal as refusal:
        raise refusal.at(f"Step {child}") from None


def _items(plan: Plan, child: str, text: str) -> dict[str, str]:
    name, params = plan.graph.for_each[child], plan.item_params(child)
    plan.input_types[name].bind(name, text)
    items, cells = {}, load_exact(text.encode())
    assert isinstance(cells, list)
    for index, cell in enumerate(cells):
        assert isinstance(cell, dict)
        given = {param: cell[param] for param in params if cell.get(param) is not None}
        fields = {param: _text(field) for param, field in given.items()}
        for param in params:
            _bind(plan, child, param, f"{name}[{index}].{param}", fields.get(param))
        items[item_name(child, index + 1)] = pack_item(fields)
    return items


def _text(cell: Cell) -> str:
    return value.text if (value := Value.of(cell)) else dump_exact(cell).decode()


def _check_items_fit(plan: Plan, inputs: Mapping[str, str]) -> None:
    counts = count_items(inputs)
    if counts.total() > MAX_ITEMS:
        cause = f"The run has {counts.total():,} items to repeat over, and the limit is {MAX_ITEMS:,}."
        raise Refusal("param.too_large", cause, "Split the list over several runs.")
    values = len(inputs) + sum(counts[output.partition(".")[0]] for output in plan.graph.outputs)
    if values * _SEALING_BYTES + sum(len(text.encode()) for text in inputs.values()) * 5 // 3 > _MOST_SEALED_BYTES:
        cause = "The items and their outputs would not fit in one event once they are encrypted."
        raise Refusal("param.too_large", cause, "Split the list over several runs, or ask for fewer outputs.")
