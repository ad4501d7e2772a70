"""The facts that a confirmed record gives. Each is the value as the record holds it."""

from collections.abc import Iterable, Mapping

from handfast.contracts.capability.effects import Fields, Pattern, comparison
from handfast.contracts.templates.text import Bindings, sole_reference
from handfast.contracts.values.records import Record, Table, field, single
from handfast.contracts.values.stored_as import Column
from handfast.contracts.values.typed import Value


def echo(param: str, confirmed: Fields, record: Record, table: Table, bindings: Bindings) -> Value | None:
    """A parameter that the record confirms whole. A date or an amount keeps its type: the record's is the same."""
    given = bindings.value(param)
    paths = [path for path, template in confirmed.items() if sole_reference(template) == param]
    if given and given.type == "text" and paths:
        held = _held(record, paths[0], table, given)
        given = held and Value("text", held.text)
    return _unless_blank(given)


def fact(path: str, confirmed: Fields, record: Record, table: Table, bindings: Bindings) -> Value | None:
    if not sole_reference(confirmed.get(path)):
        return _unless_blank(_held(record, path, table, None))
    given = bindings.scalar(confirmed[path])
    if given is None or given.type == "boolean":  # SQLite's 1 would suit no boolean parameter.
        return given
    return _unless_blank(_held(record, path, table, given))


def as_found(
    named: Mapping[str, str],
    params: Iterable[str],
    match: Fields,
    expect: Fields,
    record: Record,
    table: Table,
    bindings: Bindings,
) -> dict[str, Value]:
    """Of a record that we did not save. It may differ from `expect`, and a parameter that it belies is no fact."""
    agreed = match | {path: expect[path] for path, same in Pattern(expect, bindings, table).answers(record) if same}
    disputed = {sole_reference(template) for path, template in expect.items() if agreed.get(path) != template}
    echoed = set(params).intersection(map(sole_reference, agreed.values())) - disputed
    facts = {param: echo(param, agreed, record, table, bindings) for param in sorted(echoed)}
    facts |= {name: fact(path, agreed, record, table, bindings) for name, path in named.items()}
    return {name: value for name, value in facts.items() if value}


def is_assigned(path: str, record: Record, table: Table) -> bool:
    return _unless_blank(_held(record, path, table, None)) is not None


def _held(record: Record, path: str, table: Table, given: Value | None) -> Value | None:
    cell, rule = single(field(record, path)), comparison(table, path).rule
    if cell is False and rule and rule.false_for_empty:
        return None
    stores = table.columns.get(path, Column()).stores
    if given and isinstance(cell, str) and cell != given.text and stores and stores.padded:
        cell = cell.rstrip(" ")  # To the database, the padding of `char(n)` is no part of the value.
    return Value.of(cell)


def _unless_blank(value: Value | None) -> Value | None:
    return value if value and value.text.strip() else None
