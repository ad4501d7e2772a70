"""A table narrowed to one scope: as the `where` of a read, and as the same records picked from a sample."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from handfast.contracts.learning.sample import Watched, holding
from handfast.contracts.learning.schema import Schema
from handfast.contracts.values.records import Table

Side = Literal["before", "after"]


class Equals(NamedTuple):
    column: str
    sql: str  # A bound parameter, or an expression of them.
    text: str  # What that was in the sample.
    caseless: bool = False


class Within(NamedTuple):
    column: str
    other: "Narrowed"
    other_column: str


Route = tuple[Equals | Within, ...]  # A record is on it if all of these hold.


@dataclass(frozen=True, eq=False)
class Narrowed:
    table: str
    routes: tuple[Route, ...]  # A route of no conditions takes the whole table.
    _keys: dict[Side, set[str]] = field(default_factory=dict)

    def widened(self, route: Route) -> "Narrowed":
        return Narrowed(self.table, (*self.routes, route) if route else ((),))

    def where(self, schema: Schema) -> str:
        if () in self.routes:
            return ""
        routes = [" and ".join(self._condition(schema, term) for term in route) for route in self.routes]
        return " or ".join(f"({sql})" if len(routes) > 1 and " and " in sql else sql for sql in routes)

    def keys(self, tables: Mapping[str, Watched], side: Side) -> set[str]:
        if side not in self._keys:
            table: Table = getattr(tables[self.table], side)
            self._keys[side] = set()
            for route in self.routes:
                picked = [set(self._picked(tables, side, term)) for term in route]
                self._keys[side] |= set.intersection(*picked) if picked else set(table.rows)
        return self._keys[side]

    def covers(self, tables: Mapping[str, Watched], key: str) -> bool:
        """Whether a read would show this record whenever it was there."""
        sides: tuple[Side, ...] = ("before", "after")
        return all(key in self.keys(tables, side) for side in sides if key in getattr(tables[self.table], side).rows)

    def _picked(self, tables: Mapping[str, Watched], side: Side, term: Equals | Within) -> list[str]:
        table: Table = getattr(tables[self.table], side)
        if isinstance(term, Equals):
            return list(holding(table, term.column, [term.text], caseless=term.caseless))
        other: Table = getattr(tables[term.other.table], side)
        cells = (other[key].get(term.other_column) for key in term.other.keys(tables, side))
        return list(holding(table, term.column, {cell for cell in cells if isinstance(cell, str)}))

    def _condition(self, schema: Schema, term: Equals | Within) -> str:
        column = schema.tables[self.table].columns[term.column].sql
        if isinstance(term, Equals):
            return f"lower({column}) = lower({term.sql})" if term.caseless else f"{column} = {term.sql}"
        other, where = schema.tables[term.other.table], term.other.where(schema)
        inner = f"select {other.columns[term.other_column].sql} from {other.sql}" + (f" where {where}" if where else "")
        return f"{column} in ({inner})"


def literal(text: str, *, is_number: bool = False) -> str | None:
    """Text from a record goes into a query only if no database could take any of it for syntax."""
    if is_number:
        return text if re.fullmatch(r"-?[0-9]+", text) else None
    return f"'{text}'" if re.fullmatch(r"[\w .,:#/|@()\[\]=+-]*", text) else None
