"""Connections to one system's database, each used on a thread of its own."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import ArgumentError

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.databases.driver import CONNECTIONS, Driver
from handfast.services.connectors.databases.sqlite import Sqlite
from handfast.services.site.database_url import MYSQL, SQLITE

T = TypeVar("T")


class Database:
    def __init__(self, url: str, *, read_only: bool) -> None:
        try:
            self.driver = _driver_for(url)(url, read_only=read_only)
        except (ArgumentError, ValueError):
            raise Refusal("site.not_configured", "A `database` is not a valid URL.", "Correct deploy.yaml.") from None
        self._threads = ThreadPoolExecutor(CONNECTIONS, "handfast-sql")

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def connect(self) -> Connection:
        return self.driver.engine.connect()

    @contextmanager
    def transaction(self, connection: Connection, deadline: float) -> Iterator[None]:
        """A transaction that the database itself interrupts at a `time.monotonic` deadline."""
        with connection.begin(), self.driver.limited(connection, deadline):
            yield

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.driver.engine.dispose()


def _driver_for(url: str) -> type[Driver]:
    if url.startswith(SQLITE):
        return Sqlite
    try:
        if url.startswith(MYSQL):
            from handfast.services.connectors.databases.mysql import Mysql

            return Mysql
        from handfast.services.connectors.databases.postgresql import Postgresql
    except ImportError:
        make, library = ("MySQL", "PyMySQL") if url.startswith(MYSQL) else ("PostgreSQL", "psycopg")
        remedy = f"Install Handfast with its `{make.lower()}` extra."
        raise Refusal("site.not_installed", f"{make}'s driver, {library}, is not installed.", remedy) from None
    return Postgresql
