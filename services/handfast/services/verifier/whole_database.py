"""For `learn`: every table of a database, on a connection that cannot write."""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from handfast.contracts.capability.reads import SqlRead
from handfast.contracts.learning.schema import Schema, only_these
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import MAX_RECORDS, Snapshot, Table, unreadable
from handfast.services.connectors.databases.reflection import Catalogue
from handfast.services.verifier.sql import SqlReader

MAX_TABLES = 1000
MAX_ROWS = 500_000
MAX_BYTES = 256 << 20

_SMALLER = "Leave the largest tables out with --skip TABLE, use a smaller copy, or write narrowed `reads` yourself."


class WholeDatabase(SqlReader):
    async def schema(self, skip: Collection[str]) -> Schema:
        """Of the tables that can be read. It is refused, before any is read whole, if they are past the limits."""
        try:
            schema = await self._database.run(partial(self._reflect, skip))
        except DBAPIError as error:
            said = self._database.driver.in_words(error.orig or error)
            raise unreadable("read.failed", f"The database's tables cannot be listed: it answered {said}") from None
        sizes: dict[str, int] = {}
        for name, table in schema.tables.items():
            counting = f"select count(*) as n from (select 1 as one from {table.sql} limit {MAX_RECORDS + 1}) counted"
            with suppress(Refusal):  # This account may not read it.
                (count,) = (await self._select(counting, ("n",))).rows
                sizes[name] = int(count)
            if sizes.get(name, 0) > MAX_RECORDS:
                raise _too_large(f"The table `{name}` has more than {MAX_RECORDS:,} rows.")
            if sum(sizes.values()) > MAX_ROWS:
                largest = ", ".join(sorted(sizes, key=lambda name: -sizes[name])[:5])
                raise _too_large(f"The database has more than {MAX_ROWS:,} rows, most of them in {largest}.")
        return only_these(schema, sizes)

    async def snapshot(self, schema: Schema, *, may_skip: bool = False) -> Snapshot:
        tables, size = {}, 0
        for name, known in schema.tables.items():
            try:
                tables[name] = await self._select(schema.select(name), known.key)
            except Refusal as refusal:
                if refusal.code == "read.too_large":
                    raise _too_large(f"The table `{name}` is too large: {refusal.cause}") from None
                if may_skip:
                    continue
                raise refusal.at(f"The table `{name}` cannot be read") from None
            if (size := size + sum(map(len, tables[name].rows.values()))) > MAX_BYTES:
                raise _too_large(f"The database holds more than {MAX_BYTES >> 20} MiB.")
        return tables

    async def _select(self, query: str, key: tuple[str, ...]) -> Table:
        spec = SqlRead(kind="sql", key=key, query=query)
        try:
            await self.read(spec, Bindings({}), table := spec.table())
        except TimeoutError:
            raise unreadable("read.timeout", f"it took longer than {self.access.timeout:g} seconds") from None
        return table

    def _reflect(self, skip: Collection[str]) -> Schema:
        tables, unread = {}, []
        with self._database.connect() as connection, self._database.transaction(connection, time.monotonic() + 600):
            catalogue = Catalogue(connection)
            places = {catalogue.full_name(*place): place for place in catalogue.names()}
            if unknown := [name for name in skip if name not in places]:
                raise Refusal("usage", f"The database has no table {unknown[0][:128]!r} to skip.", "Correct --skip.")
            if len(places) - len(set(skip)) > MAX_TABLES:
                raise _too_large(f"The database has more than {MAX_TABLES:,} tables.")
            for name, place in places.items():
                with suppress(SQLAlchemyError):  # Such as a virtual table whose module only the app has.
                    if name not in skip and (table := catalogue.table(*place)):
                        tables[name] = table
                unread += [] if name in tables else [name]
            dialect: Any = connection.dialect.name
        return Schema(dialect, tables, tuple(unread))


def _too_large(cause: str) -> Refusal:
    return Refusal("learn.too_large", cause, _SMALLER)
