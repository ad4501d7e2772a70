"""SQLite, through the standard library."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError, OperationalError

from handfast.contracts.capability.sql_errors import SqlError
from handfast.contracts.values.records import MAX_READ_BYTES, Table
from handfast.contracts.values.stored_as import Column
from handfast.services.connectors.databases.driver import CONNECTIONS, Arguments, Driver, milliseconds_to, records
from handfast.services.site.database_url import SQLITE

_ABOUT_NAMES = ("no such ", "unable to open", "attempt to write", "near ", "database is locked")
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_PROTOCOL)
_COLUMNS_AT_ONCE = 500  # A result may have 2,000, and trying one takes three.


class Sqlite(Driver):
    def __init__(self, url: str, *, read_only: bool) -> None:
        def connect() -> sqlite3.Connection:
            # Neither mode creates a missing file, which would then read as an empty database.
            uri = f"{Path(url.removeprefix(SQLITE)).as_uri()}?mode={'ro' if read_only else 'rw'}"
            connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            connection.execute(f"pragma query_only = {int(read_only)}")  # The mode allows temporary tables.
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_READ_BYTES if read_only else -1)
            # An attached file would be writable, whatever the mode of this one.
            connection.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_ATTACH))
            return connection

        self._begin = "begin" if read_only else "begin immediate"
        # Not kept for long: an open connection would go on reading a file that has since been replaced.
        self.engine = create_engine(
            "sqlite://", creator=connect, poolclass=QueuePool, pool_size=CONNECTIONS, pool_recycle=1
        )

    @contextmanager
    def limited(self, connection: Connection, deadline: float) -> Iterator[None]:
        link: Any = connection.connection.driver_connection
        link.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            connection.exec_driver_sql(f"pragma busy_timeout = {milliseconds_to(deadline)}")
            connection.exec_driver_sql(self._begin)
            yield
        finally:
            link.set_progress_handler(None, 0)

    def select(self, connection: Connection, query: str, arguments: Arguments, table: Table, deadline: float) -> None:
        with self.execute(connection, query, arguments, yield_per=1000) as rows:
            for record in records(rows, deadline):
                table.add(record)
        names = list(rows.keys())
        columns: dict[str, Column] = {}
        try:
            for first in range(0, len(names), _COLUMNS_AT_ONCE):
                found = self.collations(connection, query, arguments, names[first : first + _COLUMNS_AT_ONCE])
                columns |= {name: Column(finds=collation) for name, collation in found.items()}
        except OperationalError as error:
            # A pragma cannot be a subquery, and a collation that only the app defines cannot be tried.
            if _primary_code(error) != sqlite3.SQLITE_ERROR:
                raise
        table.columns = columns

    def can_pass(self, error: DBAPIError) -> bool:
        return _primary_code(error) in _PASSING

    def described(self, error: BaseException) -> SqlError:
        return replace(super().described(error), sqlite_name=getattr(error, "sqlite_errorname", None))

    def in_words(self, error: BaseException) -> str:
        message = str(error).partition("\n")[0]
        return f"`{message}`" if message.startswith(_ABOUT_NAMES) else super().in_words(error)


def _primary_code(error: DBAPIError) -> int:
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
