"""`kind: sql`: statements in one transaction."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from sqlalchemy import Connection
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
        yield lambda seconds: self._database.run(partial(self._commit, action, statements, time.monotonic() + seconds))

    def _commit(self, action: SqlAction, statements: Sequence[tuple[str, Arguments]], deadline: float) -> Report:
        driver, has_sent = self._database.driver, False
        try:
            connection = self._database.connect()
        except DBAPIError as error:
            return self._unreachable(error)
        with connection:
            try:
                with self._database.transaction(connection, deadline):
                    for query, arguments in statements:
                        has_sent = True
                        driver.execute(connection, query, arguments).close()
                        if time.monotonic() > deadline:  # A thread cannot be cancelled, so it stops itself.
                            raise TimeoutError
            except TimeoutError:
                return Report("failed", "The transaction ran out of time, and was rolled back.")
            except DBAPIError as error:
                if not error.connection_invalidated:
                    return self._turned_down(action, connection, error.orig or error)
                if not has_sent:  # A pooler takes the connection even while its database is down.
                    return self._unreachable(error)
                return Report("unanswered", "The connection to the database was lost.", str(error.orig))
        return Report("replied", "The database committed.")

    def _unreachable(self, error: DBAPIError) -> Report:
        lasting = not self._database.driver.can_pass(error)
        return Report("unreachable", "The database could not be opened.", str(error.orig), lasting=lasting)

    def _turned_down(self, action: SqlAction, connection: Connection, error: BaseException) -> Report:
        driver = self._database.driver
        meaning = action.meaning_of(driver.described(error))
        summary = f"The database answered {type(error).__name__}."
        return Report(meaning if meaning and driver.has_rolled_back(connection) else "failed", summary, str(error))

    async def aclose(self) -> None:
        self._database.close()
