"""`kind: sql`: statements in one transaction."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from sqlalchemy.exc import DBAPIError

from handfast.contracts.capability.actions import SqlAction
from handfast.contracts.templates.sql import bind_sql
from handfast.contracts.templates.text import Bindings
from handfast.services.connectors.database import Database
from handfast.services.connectors.databases.driver import CONNECTIONS, Arguments
from handfast.services.executor.sender import Report, Send, Sender
from handfast.services.site.access import Access
from handfast.services.site.bundles import Bundle


class SqlSender(Sender[SqlAction]):
    spec = SqlAction
    concurrency = CONNECTIONS

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        assert access.database is not None
        self._database = Database(access.database, read_only=False)

    @asynccontextmanager
    async def prepare(self, action: SqlAction, bindings: Bindings, bundle: Bundle) -> AsyncIterator[Send]:
        statements = [
            bind_sql(statement.query, each) for statement in action.query for each in bindings.each(statement.for_each)
        ]
        yield lambda seconds: self._database.run(partial(self._commit, statements, time.monotonic() + seconds))

    def _commit(self, statements: Sequence[tuple[str, Arguments]], deadline: float) -> Report:
        try:
            connection = self._database.connect()
        except DBAPIError as error:
            return Report("unreachable", "The database could not be opened.", str(error.orig))
        try:
            with connection, self._database.transaction(connection, deadline):
                for query, arguments in statements:
                    self._database.driver.execute(connection, query, arguments).close()
                    if time.monotonic() > deadline:  # A thread cannot be cancelled, so it stops itself.
                        raise TimeoutError
        except TimeoutError:
            return Report("failed", "The transaction ran out of time, and was rolled back.")
        except DBAPIError as error:
            if error.connection_invalidated:
                return Report("unanswered", "The connection to the database was lost.", str(error.orig))
            return Report("failed", f"The database answered {type(error.orig).__name__}.", str(error.orig))
        return Report("replied", "The database committed.")

    async def aclose(self) -> None:
        self._database.close()
