"""`kind: sql`: one query, on a connection that cannot write."""

import time
from collections.abc import Mapping
from functools import partial

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from handfast.contracts.reads import SqlRead
from handfast.contracts.records import Table, cell_of, unreadable
from handfast.contracts.sql import bind_sql
from handfast.contracts.templates import Bindings
from handfast.services.runtime.access import Access
from handfast.services.runtime.database import CONNECTIONS, Database
from handfast.services.verifier.reader import Reader


class SqlReader(Reader[SqlRead]):
    spec = SqlRead
    concurrency = CONNECTIONS

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        assert access.database is not None
        self._database = Database(access.database, read_only=True)

    async def read(self, spec: SqlRead, bindings: Bindings, table: Table) -> None:
        query, arguments = bind_sql(spec.query, bindings)
        deadline = time.monotonic() + self.access.timeout
        await self._database.run(partial(self._fetch, query, arguments, table, deadline))

    def _fetch(self, query: str, arguments: Mapping[str, object], table: Table, deadline: float) -> None:
        try:
            with self._database.connect() as connection, self._database.transaction(connection, deadline):
                rows = connection.execute(text(query), arguments, execution_options={"yield_per": 1000})
                columns = list(rows.keys()) if rows.returns_rows else []
                if not columns or len(set(columns)) < len(columns):
                    raise unreadable("read.malformed", "the query gives no columns, or two of one name")
                for row in rows:
                    table.add(dict(zip(columns, map(cell_of, row), strict=True)))
                    if time.monotonic() > deadline:
                        raise TimeoutError
        except DBAPIError as error:
            raise unreadable("read.failed", f"the database answered {_in_words(error)}") from None

    async def aclose(self) -> None:
        self._database.close()


def _in_words(error: DBAPIError) -> str:
    """A driver's message can quote a value, so it is shown only where it is about names in the query."""
    message = str(error.orig).partition("\n")[0]
    if message.startswith(("no such ", "unable to open", "attempt to write", "near ", "database is locked")):
        return f"`{message}`"
    return type(error.orig).__name__
