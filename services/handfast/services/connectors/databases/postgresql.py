"""PostgreSQL, through psycopg. Nothing outlasts a transaction, so a pooler may hand each to another session."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format
from sqlalchemy import Connection, create_engine, event, make_url, text
from sqlalchemy.exc import DBAPIError

from handfast.contracts.values.records import Table, load_exact
from handfast.contracts.values.stored_as import Column, StoredAs
from handfast.services.connectors.databases.driver import (
    CONNECTIONS,
    Arguments,
    Driver,
    milliseconds_to,
    records,
    type_codes,
)

_DEFAULTS = {
    "client_encoding": "utf8",  # A SQL_ASCII database would otherwise give bytes.
    # The server enforces `statement_timeout`. Over a dead link, libpq alone would hold a thread for two hours.
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
_STORES = {"bpchar": StoredAs(padded=True), "uuid": StoredAs(uuid=True), "citext": StoredAs(caseless=True)}
_COLLATED = ("bpchar", "text", "varchar")
# A failed link, a lack of room, a conflict, a lock, a timeout, and a server that is stopping or starting.
_PASSING_STATES = ("08", "53", "40001", "40P01", "55P03", "57014", "57P01", "57P02", "57P03", "57P05")
# libpq gives no SQLSTATE for a connection that failed, only words, and those for each host that it tried.
_AWAY = re.compile(
    r"is the server running|timeout|timed out|closed the connection|connection reset|eof detected|resolve host"
    r"|translate host|the database system is|too many (clients|connections)|connection slots|no more connections"
    r"|read-only|hot standby|not currently accepting|server login has been failing",
    re.IGNORECASE,
)
_TURNED_AWAY = re.compile(r"authentication|password|certificate|pg_hba", re.IGNORECASE)
_BAD_LOGIN = re.compile(r'authentication failed|not permitted to log in|role ".*" does not exist', re.IGNORECASE)


class _TimeOrText(Loader):
    """Python has no `infinity`, no year past 9999 or before 1, and no 24:00. Those stay as the server wrote them."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT)
        assert usual is not None
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual.load(data)
        except (psycopg.DataError, NotImplementedError):
            return bytes(data).decode()


def _load_any_time(link: psycopg.Connection[Any], _: object) -> None:
    for name in ("date", "time", "timetz", "timestamp", "timestamptz", "interval"):
        link.adapters.register_loader(name, _TimeOrText)


class Postgresql(Driver):
    def __init__(self, url: str, *, read_only: bool) -> None:
        given = make_url(url).query
        defaults = {name: setting for name, setting in _DEFAULTS.items() if name not in given}
        self.engine = create_engine(
            url,
            pool_size=CONNECTIONS,
            pool_pre_ping=True,
            connect_args={**defaults, "prepare_threshold": None},  # A prepared statement belongs to one session.
            json_deserializer=lambda data: load_exact(data.encode() if isinstance(data, str) else bytes(data)),
            execution_options={"postgresql_readonly": read_only},
        )
        event.listen(self.engine, "connect", _load_any_time)

    @contextmanager
    def limited(self, connection: Connection, deadline: float) -> Iterator[None]:
        connection.exec_driver_sql(f"set local statement_timeout = {milliseconds_to(deadline)}")
        yield

    def select(self, connection: Connection, query: str, arguments: Arguments, table: Table, deadline: float) -> None:
        with self.execute(connection, query, arguments, yield_per=1000) as rows:
            oids = type_codes(rows)
            for record in records(rows, deadline):
                table.add(record)
        # A domain is described by its base type, and an array's type is its item's after `_`.
        naming = text("select oid, ltrim(typname, '_'), typname from pg_catalog.pg_type where oid = any(:oids)")
        types = {oid: names for oid, *names in connection.execute(naming, {"oids": list(oids.values())})}
        collated = [name for name, oid in oids.items() if types[oid][1] in _COLLATED]
        loose = collated and self._has_loose_collations(connection)
        finds = self.collations(connection, query, arguments, collated) if loose else {}
        table.columns = {name: Column(_STORES.get(types[oid][0]), finds.get(name)) for name, oid in oids.items()}

    @staticmethod
    def _has_loose_collations(connection: Connection) -> bool:
        asking = "select exists (select from pg_catalog.pg_collation where not collisdeterministic)"
        return (connection.dialect.server_version_info or ()) >= (12,) and bool(connection.scalar(text(asking)))

    def can_pass(self, error: DBAPIError) -> bool:
        if state := getattr(error.orig, "sqlstate", None):
            return bool(state.startswith(_PASSING_STATES))
        words = str(error.orig)
        return error.connection_invalidated or bool(_AWAY.search(words) and not _TURNED_AWAY.search(words))

    def rejects_login(self, error: DBAPIError) -> bool:
        return not getattr(error.orig, "sqlstate", None) and bool(_BAD_LOGIN.search(str(error.orig)))

    def in_words(self, error: BaseException) -> str:
        if isinstance(error, psycopg.errors.CharacterNotInRepertoire):
            return "that some text is not UTF-8; name its encoding in the URL, as in `?client_encoding=win1252`"
        return super().in_words(error)
