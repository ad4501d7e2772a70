"""A database's tables, keys and defaults, as SQLAlchemy's inspector gives them."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Inspector, inspect, types
from sqlalchemy.exc import SAWarning

from handfast.contracts.learning.schema import ROW, ColumnSchema, Family, Link, TableSchema

_SYSTEM_SCHEMAS = re.compile(r"information_schema|pg_.*")
_PARTITIONS = """select nspname, relname from pg_catalog.pg_class c join pg_catalog.pg_namespace n
on n.oid = relnamespace where relispartition"""
_PLAIN_DEFAULT = re.compile(r"\(?'((?:[^']|'')*)'\)?(?:::[\w \"]+)?|\(?(-?[0-9.]+|(?i:true|false))\)?(?:::[\w ]+)?")
_ODD = re.compile(r"""[:{}%;'"`\\\x00-\x1f]|--|/\*""")  # In a read's query, these would be taken for syntax.


class Catalogue:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._inspector: Inspector = inspect(connection)
        self._quote = connection.dialect.identifier_preparer.quote

    def names(self) -> Iterator[tuple[str | None, str]]:
        """Each table with its schema, which is None for the default one. A partition's rows are its parent's."""
        inspector, default = self._inspector, self._inspector.default_schema_name
        others, partitions = [], set()
        if self._connection.dialect.name == "postgresql":
            others = [name for name in inspector.get_schema_names() if not _SYSTEM_SCHEMAS.fullmatch(name)]
            partitions = {tuple(row) for row in self._connection.exec_driver_sql(_PARTITIONS)}
        for schema in (None, *(name for name in others if name != default)):
            tables = sorted(inspector.get_table_names(schema))
            yield from ((schema, table) for table in tables if (schema or default, table) not in partitions)

    def table(self, schema: str | None, table: str) -> TableSchema | None:
        """None if a query could not name it."""
        inspector, name = self._inspector, self.full_name(schema, table)
        with warnings.catch_warnings(action="ignore", category=SAWarning):  # Of types and indexes that it cannot model.
            described = inspector.get_columns(table, schema)
            primary = inspector.get_pk_constraint(table, schema)["constrained_columns"]
            indexes = inspector.get_indexes(table, schema, include_auto_indexes=True)
            foreign = inspector.get_foreign_keys(table, schema)
        columns = {
            each["name"]: ColumnSchema(self._quote(each["name"]), self._family(each["type"]), _default(each["default"]))
            for each in described
            if not _ODD.search(each["name"])
        }
        if _ODD.search(name) or not columns:
            return None
        total = [index for index in indexes if index["unique"] and not _is_partial(index)]
        listed: list[Any] = [primary, *(index["column_names"] for index in total)]
        unique = tuple(dict.fromkeys(tuple(each) for each in listed if each and {*each} <= columns.keys()))
        required = {each["name"] for each in described if not each["nullable"]} | {*primary}
        links = [
            Link(name, column, self.full_name(key["referred_schema"], key["referred_table"]), referred)
            for key in foreign
            for column, referred in zip(key["constrained_columns"][-1:], key["referred_columns"][-1:], strict=False)
            if column in columns and re.fullmatch(r"\w+", referred, re.ASCII)
        ]
        sql = ".".join(map(self._quote, filter(None, (schema, table))))
        key = next((each for each in unique if {*each} <= required), (ROW,))
        return TableSchema(name, sql, columns, unique, key, tuple(links))

    def full_name(self, schema: str | None, table: str) -> str:
        return table if schema in (None, self._inspector.default_schema_name) else f"{schema}.{table}"

    def _family(self, kind: types.TypeEngine[Any]) -> Family:
        if isinstance(kind, types.Integer):
            return "number"
        if isinstance(kind, types.Float | types.Numeric):  # SQLite keeps a decimal as a float.
            return "float" if isinstance(kind, types.Float) or self._connection.dialect.name == "sqlite" else "number"
        return "text" if isinstance(kind, types.String) else "other"


def _is_partial(index: Any) -> bool:
    return any(name.endswith("_where") for name in index.get("dialect_options", {}))


def _default(sql: str | None) -> str | None:
    if not (plain := _PLAIN_DEFAULT.fullmatch(sql or "")):
        return None
    return plain[2].lower() if plain[1] is None else plain[1].replace("''", "'")
