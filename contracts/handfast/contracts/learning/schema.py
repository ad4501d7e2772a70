"""A database's tables as `learn` needs to know them, and the little SQL that differs by make."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

Dialect: TypeAlias = Literal["sqlite", "postgresql", "mysql"]
Family: TypeAlias = Literal["number", "float", "text", "other"]

ROW = "_row"  # The key that a read gives to a table that has none.


class ColumnSchema(NamedTuple):
    sql: str  # Its name, quoted if it must be.
    family: Family
    default: str | None = None  # If it is a plain value.


class Link(NamedTuple):
    """A column that holds the key of another table's record."""

    table: str
    column: str
    parent: str
    parent_column: str
    only_if: tuple[str, str] | None = None  # A column that says which table is meant, and its word for this one.
    by_value: bool = False  # Neither a foreign key nor a name says so: only the values of this one save.


@dataclass(frozen=True)
class TableSchema:
    name: str
    sql: str
    columns: Mapping[str, ColumnSchema]
    unique: tuple[tuple[str, ...], ...]  # The primary key first.
    key: tuple[str, ...] = (ROW,)
    foreign: tuple[Link, ...] = ()


@dataclass(frozen=True)
class Schema:
    dialect: Dialect
    tables: Mapping[str, TableSchema]
    unread: tuple[str, ...] = ()  # The tables that were skipped, or could not be read.

    def select(self, table: str, *, where: str = "", derived: Mapping[str, str] = {}, only: Iterable[str] = ()) -> str:
        known = self.tables[table]
        extra = {ROW: self._row_id(known)} if known.key == (ROW,) else {}
        columns = [known.columns[name].sql for name in only if name != ROW] or ["*"]
        if derived.keys() & known.columns.keys():
            columns = [
                f"{derived[name]} as {each.sql}" if name in derived else each.sql
                for name, each in known.columns.items()
            ]
        columns += [f"{sql} as {name}" for name, sql in {**extra, **derived}.items() if name not in known.columns]
        return f"select {', '.join(columns)} from {known.sql}" + (f" where {where}" if where else "")

    def joined(self, pieces: Iterable[str]) -> str:
        return f"concat({', '.join(pieces)})" if self.dialect == "mysql" else " || ".join(pieces)

    def rounded(self, column: str, divisor: int) -> str:
        exact = f"cast({column} as numeric)" if self.dialect == "postgresql" else column
        return f"round({exact}, 6)" if divisor == 1 else f"round({exact} / {divisor}.0, 6)"

    def _row_id(self, table: TableSchema) -> str:
        """Outside SQLite, a row is known by its content, and by its number among those with the same."""
        names = [column.sql for column in table.columns.values()]
        if self.dialect == "sqlite":
            return "rowid"
        if self.dialect == "postgresql":
            content = f"md5(cast(row({', '.join(names)}) as text))"
        else:
            content = f"sha2(concat_ws(',', {', '.join(f'hex(quote({name}))' for name in names)}), 256)"
        return self.joined([content, "'-'", f"row_number() over (partition by {content})"])


def only_these(schema: Schema, names: Collection[str]) -> Schema:
    unread = (*schema.unread, *(name for name in schema.tables if name not in names))
    return replace(schema, tables={name: schema.tables[name] for name in schema.tables if name in names}, unread=unread)
