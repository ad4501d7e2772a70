"""Columns that a read selects beside a table's own, so that a parameter can be compared with them."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from handfast.contracts.learning import names
from handfast.contracts.learning.links import Links, Row
from handfast.contracts.learning.sample import Change, Watched
from handfast.contracts.learning.schema import Schema
from handfast.contracts.learning.values import Inputs
from handfast.contracts.values.records import Cell, Number, Record
from handfast.contracts.values.typed import EXACT, number

_DIVISORS = {100: "in_units", -1: "negated", -100: "negated_in_units"}


class Derived(NamedTuple):
    name: str
    sql: str
    of: str
    cell: Callable[[Record], Cell]
    replaces: bool  # Its column is then ignored, or one change would have to be explained twice.


def derived_columns(
    schema: Schema, tables: Mapping[str, Watched], links: Links, inputs: Inputs, table: str, changes: list[Change]
) -> list[Derived]:
    found = {each.name: each for change in changes for each in _amounts(schema, inputs, table, change)}
    for change in (change for change in changes if change.kind == "created"):
        found |= {each.name: each for each in _looked_up(schema, tables, links, inputs, Row(table, change.key))}
    return list({each.of: each for each in found.values()}.values())


def _amounts(schema: Schema, inputs: Inputs, table: str, change: Change) -> Iterator[Derived]:
    """An amount in cents or with its sign turned, and a sum in floats, which is seldom exact."""
    knowns = [known for known in (*inputs.params, *inputs.items) if known.value and not names.is_identifier(known.name)]
    numeric = [known.value for known in knowns if known.value and known.value.type in ("integer", "decimal")]
    amounts = {Decimal(value.text) for value in numeric} - {0}
    known, has_fractions = schema.tables[table], any(value.type == "decimal" for value in numeric)
    for column, (was, now) in change.moved.items():
        old, new = number(was), number(now)
        if column not in known.columns or column in known.key or new is None or not isinstance(now, Number):
            continue
        step = None if old is None else abs(round(EXACT.subtract(new, old), 6))
        # SQLite keeps a number with a fraction as a float, whatever the column's type.
        is_float = known.columns[column].family == "float" or (schema.dialect == "sqlite" and has_fractions)
        if step and is_float and step in amounts:
            divisor = 1
        elif new in amounts or step in amounts:
            continue
        else:
            fitting = (d for d in (100, -1, -100) if new / d in amounts or (step and d == 100 and step / d in amounts))
            divisor = next(fitting, 0) if names.is_amount(column) or abs(new) > 100 else 0
        if divisor:

            def cell(record: Record, column: str = column, divisor: int = divisor) -> Cell:
                amount = number(record.get(column))
                return None if amount is None else Number(format(round(amount / divisor, 6).normalize(EXACT), "f"))

            name = column if divisor == 1 else names.fresh_name(f"{column}_{_DIVISORS[divisor]}".lower(), known.columns)
            yield Derived(name, schema.rounded(known.columns[column].sql, divisor), column, cell, replaces=divisor != 1)


def _looked_up(
    schema: Schema, tables: Mapping[str, Watched], links: Links, inputs: Inputs, row: Row
) -> Iterator[Derived]:
    """An item gives a product's code, and its line holds that product's id. No `identity` can serve each item."""
    known, record = schema.tables[row.table], links.record(row)
    stored = {
        item.name
        for item in inputs.items
        for cell in record.values()
        if item.is_telling and item.spelling_in(cell) == ()
    }
    wanted = [item for item in inputs.items if item.value and item.value.type == "text" and item.name not in stored]
    for link, parent in links.parents(row):
        other, before = schema.tables[link.parent], tables[link.parent].before
        if parent.key not in before.rows or other.key != (link.parent_column,):
            continue
        for column in other.columns:
            if any(item.spelling_in(before[parent.key].get(column)) == () for item in wanted):

                def cell(
                    record: Record, via: str = link.column, column: str = column, parent: str = link.parent
                ) -> Cell:
                    key, table = record.get(via), tables[parent].before
                    return table[key].get(column) if isinstance(key, str) and key in table.rows else None

                theirs, ours = other.columns[link.parent_column].sql, known.columns[link.column].sql
                same = f"{other.sql}.{theirs} = {known.sql}.{ours}"
                name = names.fresh_name(f"{names.one_of(link.parent)}_{column}".lower(), known.columns)
                sql = f"(select {other.columns[column].sql} from {other.sql} where {same})"
                yield Derived(name, sql, link.column, cell, replaces=False)
                break
