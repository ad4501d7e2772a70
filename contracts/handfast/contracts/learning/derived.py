"""Columns that a read selects beside a table's own, so that an effect can say what they must hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import combinations
from math import prod
from typing import Literal, NamedTuple

from handfast.contracts.learning import names
from handfast.contracts.learning.links import Links, Row
from handfast.contracts.learning.narrowing import Side
from handfast.contracts.learning.sample import Change, Watched, holding
from handfast.contracts.learning.schema import Link, Schema
from handfast.contracts.learning.values import Inputs, is_telling
from handfast.contracts.values.records import Cell, Number, Record, Table
from handfast.contracts.values.typed import EXACT, number

_SCALES = {100: "in_units", -1: "negated", -100: "negated_in_units"}
_MOST_FACTORS_TRIED = 12


class Derived(NamedTuple):
    name: str
    sql: str
    of: str
    # A column that is replaced is ignored, or one change would have to be explained twice.
    role: Literal["rounds", "replaces", "residue", "looks_up"]
    cell: Callable[[Record, Side], Cell]


class Deriver:
    def __init__(self, schema: Schema, tables: Mapping[str, Watched], links: Links, inputs: Inputs, table: str) -> None:
        self._schema = schema
        self._tables = tables
        self._links = links
        self._items = inputs.items
        self._table = schema.tables[table]
        given = [known.value for known in (*inputs.params, *inputs.items) if not names.is_identifier(known.name)]
        self._amounts = {Decimal(each.text) for each in given if each and each.type in ("integer", "decimal")} - {0}

    def columns(self, changes: Sequence[Change]) -> list[Derived]:
        found = [each for change in changes for each in self._scaled(change)]
        replaced = {each.of for each in found if each.role == "replaces"}
        created = [change for change in changes if change.kind == "created"]
        found += [each for change in created for each in self._looked_up(change)]
        found += [each for change in created[:1] for each in self._residues(change, created) if each.of not in replaced]
        return list({each.name: each for each in found if each.role != "rounds" or each.of not in replaced}.values())

    def _scaled(self, change: Change) -> Iterator[Derived]:
        """An amount in cents or with its sign turned, and a sum in floats, which is seldom exact."""
        for column, (was, now) in change.moved.items():
            old, new = number(was), number(now)
            if (
                column not in self._table.columns
                or column in self._table.key
                or new is None
                or not isinstance(now, Number)
            ):
                continue
            step = None if old is None else abs(round(EXACT.subtract(new, old), 6))
            own, is_given = self._table.columns[column], new in self._amounts or step in self._amounts
            fitting = (by for by in _SCALES if new / by in self._amounts or (step and step / by in self._amounts))
            if not is_given and (names.is_amount(column) or abs(new) > 100) and (scale := next(fitting, None)):
                name = self._name(f"{column}_{_SCALES[scale]}")
                yield Derived(
                    name, self._schema.rounded(own.sql, scale), column, "replaces", partial(_divided, column, scale)
                )
            elif own.family == "float" and (
                step in self._amounts or (not is_given and (step or names.is_amount(column)))
            ):
                yield Derived(column, self._schema.rounded(own.sql, 1), column, "rounds", partial(_divided, column, 1))

    def _residues(self, change: Change, created: Sequence[Change]) -> Iterator[Derived]:
        """A total, less the product or the sum of lines that it is. No template can compute, but that must be 0."""
        record = change.record
        children = [
            link for table in self._tables for link in self._links.of(table).values() if link.parent == self._table.name
        ]
        for column in self._figures(self._table.name, record):
            if not (names.is_amount(column) and is_telling(record[column])) or number(record[column]) in self._amounts:
                continue
            own = [name for name in self._figures(self._table.name, record) if name != column]
            formulas: list[tuple[Link | None, tuple[str, ...]]] = [(None, pair) for pair in combinations(own, 2)]
            for link in (link for link in children if link.table != link.parent and not link.only_if):
                figures = self._figures(link.table, next(iter(self._lines(link, record, "after")), {}))
                formulas += [(link, factors) for size in (2, 1) for factors in combinations(figures, size)]
            for via, factors in formulas:
                cell = partial(self._residue, column, via, factors)
                if all(cell(each.record, "after") == "0" for each in created):
                    yield Derived(
                        self._name(f"{column}_off_by"), self._residue_sql(column, via, factors), column, "residue", cell
                    )
                    break

    def _figures(self, table: str, record: Record) -> list[str]:
        known = self._schema.tables[table]
        own = [name for name in known.columns if name not in (*known.key, *self._links.of(table))]
        # Text that reads as a number cannot be multiplied in every database.
        return [name for name in own if isinstance(record.get(name), Number) and number(record[name])][
            :_MOST_FACTORS_TRIED
        ]

    def _lines(self, link: Link, record: Record, side: Side) -> list[Record]:
        table: Table = getattr(self._tables[link.table], side)
        return [table[key] for key in holding(table, link.column, [str(record.get(link.parent_column))])]

    def _residue(self, column: str, via: Link | None, factors: tuple[str, ...], record: Record, side: Side) -> Cell:
        lines = self._lines(via, record, side) if via else [record]
        computed = sum(prod(number(line.get(name)) or Decimal(0) for name in factors) for line in lines)
        return None if (held := number(record.get(column))) is None else _rounded(held - computed)

    def _residue_sql(self, column: str, via: Link | None, factors: tuple[str, ...]) -> str:
        table = self._schema.tables[via.table] if via else self._table
        computed = " * ".join(table.columns[name].sql for name in factors)
        if via:
            computed = f"(select coalesce(sum({computed}), 0) from {table.sql} where {self._joining(via)})"
        return self._schema.rounded(f"{self._table.columns[column].sql} - {computed}", 1)

    def _looked_up(self, change: Change) -> Iterator[Derived]:
        """An item gives a product's code, and its line holds that product's id. No `identity` can serve each item."""
        cells = change.record.values()
        stored = {
            item.name for item in self._items if item.is_telling and any(item.spelling_in(c) == () for c in cells)
        }
        wanted = [item for item in self._items if item.value and item.value.type == "text" and item.name not in stored]
        for link, parent in self._links.parents(Row(self._table.name, change.key)):
            other, before = self._schema.tables[link.parent], self._tables[link.parent].before
            if parent.key not in before.rows or other.key != (link.parent_column,) or link.parent == link.table:
                continue
            record = before[parent.key]
            for column in [
                name for name in other.columns if any(i.spelling_in(record.get(name)) == () for i in wanted)
            ][:1]:
                sql = f"(select {other.columns[column].sql} from {other.sql} where {self._joining(link)})"
                name = self._name(f"{names.one_of(link.parent)}_{column}")
                yield Derived(name, sql, link.column, "looks_up", partial(self._of_parent, link, column))

    def _of_parent(self, link: Link, column: str, record: Record, side: Side) -> Cell:
        key, table = record.get(link.column), getattr(self._tables[link.parent], side)
        return table[key].get(column) if isinstance(key, str) and key in table.rows else None

    def _joining(self, link: Link) -> str:
        child, parent = self._schema.tables[link.table], self._schema.tables[link.parent]
        return f"{child.sql}.{child.columns[link.column].sql} = {parent.sql}.{parent.columns[link.parent_column].sql}"

    def _name(self, wanted: str) -> str:
        return names.fresh_name(wanted.lower(), self._table.columns)


def _divided(column: str, divisor: int, record: Record, _: Side) -> Cell:
    return None if (amount := number(record.get(column))) is None else _rounded(amount / divisor)


def _rounded(amount: Decimal) -> Number:
    return Number(format(EXACT.plus(amount.quantize(Decimal("1e-6"), context=EXACT)).normalize(EXACT), "f"))
