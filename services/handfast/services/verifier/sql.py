"""`kind: sql`: one query, on a connection that cannot write."""

import time
from functools import partial

from sqlalchemy.exc import DBAPIError

from handfast.contracts.capability.reads import SqlRead
from handfast.contracts.templates.sql import bind_sql
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Table, unavailable, unreadable
from handfast.services.connectors.database import Database
from handfast.services.connectors.databases.driver import CONNECTIONS, Arguments
from handfast.services.connectors.failures import login_rejected
from handfast.services.site.access import Access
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

    def _fetch(self, query: str, arguments: Arguments, table: Table, deadline: float) -> None:
        driver = self._database.driver
        try:
            with self._database.connect() as connection, self._database.transaction(connection, deadline):
                driver.select(connection, query, arguments, table, deadline)
        except DBAPIError as error:
            failure = unavailable if driver.can_pass(error) else unreadable
            refusal = failure("read.failed", f"the database answered {driver.in_words(error.orig or error)}")
            raise login_rejected(refusal) if driver.rejects_login(error) else refusal from None

    async def aclose(self) -> None:
        self._database.close()
