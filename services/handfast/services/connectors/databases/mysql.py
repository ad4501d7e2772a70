"""MySQL and MariaDB, through PyMySQL."""

import math
import re
import ssl
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from pymysql.constants import CR, ER, FIELD_TYPE
from pymysql.converters import conversions
from sqlalchemy import Connection, CursorResult, create_engine, make_url
from sqlalchemy.exc import DBAPIError

from handfast.contracts.capability.sql_errors import SqlError
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import MAX_RECORDS, Cell, Number, Table, load_exact, unreadable
from handfast.contracts.values.stored_as import Column, StoredAs
from handfast.contracts.values.typed import Value, iso_moment
from handfast.services.connectors.databases.driver import (
    CONNECTIONS,
    Arguments,
    Driver,
    ambiguous_columns,
    milliseconds_to,
    quoted,
    records,
    subquery,
    type_codes,
)
from handfast.services.connectors.failures import is_tls_rejection
from handfast.services.site.database_url import mysql_options

_SILENCE_S = 15  # How long a link may be silent once the server should have answered.
# For the session, or a statement that commits by itself, such as `drop table`, would step outside the transaction.
_READ_ONLY = "set session transaction isolation level repeatable read, read only"
_ABOUT_NAMES = (ER.BAD_DB_ERROR, ER.BAD_FIELD_ERROR, ER.NO_SUCH_TABLE, ER.NON_UNIQ_ERROR)
# With these the server only warns that a result is cut short. 1931 is MariaDB's, for a limit on rows or recursion.
_CUT_SHORT = (ER.CUT_VALUE_GROUP_CONCAT, ER.WARN_ALLOWED_PACKET_OVERFLOWED, 1931)
_PASSING = {
    *(CR.CR_CONNECTION_ERROR, CR.CR_CONN_HOST_ERROR, CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST, ER.SERVER_SHUTDOWN),
    *(ER.CON_COUNT_ERROR, ER.TOO_MANY_USER_CONNECTIONS, ER.USER_LIMIT_REACHED, ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK),
    *(ER.QUERY_INTERRUPTED, 1969, 3024),  # The last two are MariaDB's and MySQL's for a statement out of time.
}
_TEXT_TYPES = (FIELD_TYPE.STRING, FIELD_TYPE.VAR_STRING, *range(FIELD_TYPE.TINY_BLOB, FIELD_TYPE.BLOB + 1))
_BRACKETED = re.compile(r"\((:p[0-9]+)\)")  # A parameter, as `compile_sql` writes it. `limit` takes no brackets.
_BARE_UUID = "0123456789AB4DEF8123456789ABCDEF"


def _literal(value: Value, _: object = None) -> str:
    """PyMySQL has no bound parameters: it writes each value into the statement. So each is spelled in digits alone."""
    if value.type in ("integer", "decimal"):  # In quotes, it would be added to an amount as a float.
        return format(Decimal(value.text), "f")
    if value.type == "boolean":
        return str(int(value.text == "true"))
    if value.type == "datetime" and (moment := iso_moment(value.text)):  # MariaDB takes no offset.
        clock = moment.clock.astimezone(UTC).replace(tzinfo=None)
        fraction = format(moment.fraction, "f").removeprefix("0")
        return f"convert_tz('{clock}{fraction}', '+00:00', @@session.time_zone)"
    # Hex means the same under every `sql_mode`, and beside any quote or comment that the query may hold.
    return f"_utf8mb4 x'{value.text.encode().hex()}'"


def _instant(seconds: str) -> Cell:
    if not Decimal(seconds):
        return "0000-00-00 00:00:00"
    return (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(Decimal(seconds).scaleb(6)))).isoformat()


def _single_precision(double: str) -> Cell:
    """The shortest number that is this 32-bit float."""
    nearest = struct.unpack("f", struct.pack("f", float(double)))[0]
    spellings = (float(f"{nearest:.{digits}g}") for digits in range(1, 10))
    return Number(next(each for each in spellings if struct.unpack("f", struct.pack("f", each))[0] == nearest))


class _Exactly(NamedTuple):
    selected: str
    cell: Callable[[str], Cell]


# The server would give a `timestamp` in the session's zone without naming it, and a `float` to six digits.
_EXACTLY = {
    FIELD_TYPE.TIMESTAMP: _Exactly("unix_timestamp({})", _instant),
    FIELD_TYPE.FLOAT: _Exactly("{} + 0e0", _single_precision),
    FIELD_TYPE.JSON: _Exactly("{}", lambda document: load_exact(document.encode())),
}
_CONVERSIONS = {**conversions, Value: _literal, FIELD_TYPE.BIT: int.from_bytes, FIELD_TYPE.TIME: str}


class Mysql(Driver):
    def __init__(self, url: str, *, read_only: bool) -> None:
        parsed, options = make_url(url), mysql_options(url)
        settings = {
            "password": (parsed.password or "").encode(),  # PyMySQL would encode it as Latin-1.
            "charset": "utf8mb4",
            "conv": _CONVERSIONS,
            "init_command": _READ_ONLY if read_only else None,
            "unix_socket": options.get("unix_socket"),
            "connect_timeout": int(options.get("connect_timeout", 5)),
            "read_timeout": _SILENCE_S,
            "write_timeout": _SILENCE_S,
        }
        self._read_only = read_only
        self.engine = create_engine(
            parsed.set(query={}), pool_size=CONNECTIONS, pool_pre_ping=True, connect_args=settings | _tls(options)
        )

    @contextmanager
    def limited(self, connection: Connection, deadline: float) -> Iterator[None]:
        # Whole seconds, since these also limit the commit, and the statement that sets them next time.
        seconds = math.ceil(milliseconds_to(deadline) / 1000)
        is_mariadb = getattr(connection.dialect, "is_mariadb", False)
        # A moment after the limit on locks, so that a wait for one ends as error 1205, which `busy` can name.
        limit = f"max_statement_time = {seconds}.1" if is_mariadb else f"max_execution_time = {seconds * 1000}"
        link: Any = connection.connection.driver_connection
        connection.exec_driver_sql(f"set {limit}, lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
        connection.exec_driver_sql("start transaction read only" if self._read_only else "start transaction")
        link._read_timeout = seconds + _SILENCE_S  # PyMySQL has no public way to change it on an open link.
        try:
            yield
        finally:
            link._read_timeout = _SILENCE_S

    def select(self, connection: Connection, query: str, arguments: Arguments, table: Table, deadline: float) -> None:
        """As a subquery, in which `into outfile`, `set` and `call` are errors, whatever the account may do."""
        types = self._types(connection, query, arguments)
        table.columns = self._columns(connection, query, arguments, types)
        special = {name: _EXACTLY[type] for name, type in types.items() if type in _EXACTLY}
        selected = ", ".join(
            f"{special[name].selected.format(_name(name))} as {_name(name)}" if name in special else _name(name)
            for name in types
        )
        # The limit overrides a server's `sql_select_limit`, and ends a result that could not otherwise be left.
        whole = f"select {selected} from {subquery(query)} limit {MAX_RECORDS + 1}"
        with self.execute(connection, whole, arguments, yield_per=1000) as rows:
            for record in records(rows, deadline):
                exact = {name: how.cell(cell) for name, how in special.items() if isinstance(cell := record[name], str)}
                table.add(record | exact)
        for _, code, _ in connection.exec_driver_sql("show warnings limit 65535"):
            if code in _CUT_SHORT:
                raise unreadable("read.truncated", f"the database cut the result short, with warning {code}")

    def _types(self, connection: Connection, query: str, arguments: Arguments) -> dict[str, int]:
        try:
            with self.execute(connection, f"select * from {subquery(query)} limit 0", arguments) as rows:
                return type_codes(rows)
        except DBAPIError as error:
            if _code(error.orig) == ER.DUP_FIELDNAME:
                raise ambiguous_columns() from None
            raise

    def _columns(
        self, connection: Connection, query: str, arguments: Arguments, types: Mapping[str, int]
    ) -> dict[str, Column]:
        """The protocol says neither a column's collation nor that it is a `uuid`. An empty result of it does."""
        if not (names := [name for name, type in types.items() if type in _TEXT_TYPES]):
            return {}
        asked = ", ".join(f"collation({name}), coalesce({name}, '{_BARE_UUID}')" for name in map(_name, names))
        asking = f"select {asked} from (select 1) one left join {subquery(query)} on false limit 1"
        row: Sequence[Any] = self.execute(connection, asking, arguments).one()
        return {
            name: _column(types[name], collation, is_uuid=isinstance(sample, str) and "-" in sample)
            for name, collation, sample in zip(names, row[::2], row[1::2], strict=True)
        }

    def execute(self, connection: Connection, query: str, arguments: Arguments, **options: Any) -> CursorResult[Any]:
        return super().execute(connection, _BRACKETED.sub(r" \1 ", query), arguments, **options)

    def argument(self, value: Value) -> object:
        return value  # For `_literal`.

    def can_pass(self, error: DBAPIError) -> bool:
        return (error.connection_invalidated or _code(error.orig) in _PASSING) and not is_tls_rejection(error)

    def rejects_login(self, error: DBAPIError) -> bool:
        return _code(error.orig) == ER.ACCESS_DENIED_ERROR

    def described(self, error: BaseException) -> SqlError:
        return replace(super().described(error), number=_code(error))

    def has_rolled_back(self, connection: Connection) -> bool:
        """The rollback only warns of a table that has no transactions, such as MyISAM's."""
        try:
            warnings = [code for _, code, _ in connection.exec_driver_sql("show warnings")]
        except DBAPIError:
            return False
        return ER.WARNING_NOT_COMPLETE_ROLLBACK not in warnings and super().has_rolled_back(connection)

    def in_words(self, error: BaseException) -> str:
        # A column with no name of its own is named by its text, in which a value stands between spaces.
        if (code := _code(error)) in _ABOUT_NAMES and re.match(r"[^']*'[\w.$]+'", error.args[1]):
            return f"`{error.args[1]}`"
        if code == ER.PARSE_ERROR:
            return f"error {code}, of syntax (a read must be a `select`)" if self._read_only else f"error {code}"
        return f"error {code}" if code else super().in_words(error)


def _column(type: int, collation: str, *, is_uuid: bool) -> Column:
    if is_uuid:
        return Column(StoredAs(uuid=True))
    if collation == "binary":
        return Column()
    words = collation.split("_")
    finds = StoredAs(
        caseless="ci" in words,
        unaccented="ai" in words or ("ci" in words and "as" not in words),
        padded="nopad" not in words and "0900" not in words,
    )
    return Column(StoredAs(padded=True) if type == FIELD_TYPE.STRING else None, finds)


def _tls(options: Mapping[str, str]) -> dict[str, object]:
    """A context of our own: given `ssl_ca` alone, PyMySQL would check nothing against it."""
    implied = "verify_identity" if "ssl_ca" in options else "required" if "ssl_cert" in options else "preferred"
    mode = options.get("ssl_mode", implied)
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"))
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    except OSError:
        cause = "A `database` names an `ssl_ca`, `ssl_cert` or `ssl_key` that cannot be read as PEM."
        raise Refusal("site.not_configured", cause, "Correct deploy.yaml.") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes for itself fail it.
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    return {"ssl": context}


def _name(column: str) -> str:
    return quoted(column, "`")


def _code(error: BaseException | None) -> int | None:
    return error.args[0] if error and error.args and isinstance(error.args[0], int) else None
