"""What each make of database must provide."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from sqlalchemy import Connection, CursorResult, Engine, text
from sqlalchemy.exc import DBAPIError

from handfast.contracts.capability.sql_errors import SqlError
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import Record, Table, cell_of, unreadable
from handfast.contracts.values.stored_as import StoredAs
from handfast.contracts.values.typed import Value

CONNECTIONS = 8

Arguments: TypeAlias = Mapping[str, Value | None]


class Driver(ABC):
    engine: Engine

    @abstractmethod
    def __init__(self, url: str, *, read_only: bool) -> None: ...

    @abstractmethod
    def limited(self, connection: Connection, deadline: float) -> AbstractContextManager[None]:
        """Open a transaction whose statements the database interrupts at a `time.monotonic` deadline."""

    @abstractmethod
    def select(self, connection: Connection, query: str, arguments: Arguments, table: Table, deadline: float) -> None:
        """Add a query's rows to the table, and say how its columns hold text."""

    @abstractmethod
    def can_pass(self, error: DBAPIError) -> bool:
        """Whether the database is away, full, locked or slow. A bad query or login would fail again."""

    def rejects_login(self, error: DBAPIError) -> bool:
        return False

    def described(self, error: BaseException) -> SqlError:
        return SqlError(tuple(kind.__name__ for kind in type(error).__mro__), getattr(error, "sqlstate", None))

    def has_rolled_back(self, connection: Connection) -> bool:
        """After an error. It asks once more: only a database that answers is known to have undone everything."""
        try:
            connection.connection.rollback()
        except self.engine.dialect.loaded_dbapi.Error:
            return False
        return True

    def in_words(self, error: BaseException) -> str:
        """A driver's message can quote a value, so it is shown only where it is about names in the query."""
        return type(error).__name__

    def argument(self, value: Value) -> object:
        if value.type == "integer" and abs(int(value.text)) < 2**63:
            return int(value.text)
        # The database converts text to the column's type, with no float on the way.
        return value.text == "true" if value.type == "boolean" else value.text

    def execute(self, connection: Connection, query: str, arguments: Arguments, **options: Any) -> CursorResult[Any]:
        bound = {name: value and self.argument(value) for name, value in arguments.items()}
        return connection.execute(text(query), bound, execution_options=options)

    def collations(
        self, connection: Connection, query: str, arguments: Arguments, columns: Sequence[str]
    ) -> dict[str, StoredAs]:
        """What each column's collation ignores, found by trying it: a union keeps its first part's collations."""
        names = [quoted(name) for name in columns]
        tried = ", ".join(f"{name} = 'A', {name} = 'a ', {name} = '\u00e1'" for name in names)
        empty = f"select {', '.join(names)} from {subquery(query)} where 1 = 0"
        sample = ", ".join(["'a'"] * len(names))
        trying = f"select {tried} from ({empty} union all select {sample}) s"
        row: Sequence[Any] = self.execute(connection, trying, arguments).one()
        answers = zip(columns, row[::3], row[1::3], row[2::3], strict=True)
        return {
            name: StoredAs(caseless=case, padded=padding, unaccented=accents)
            for name, case, padding, accents in answers
            if case or padding or accents
        }


def records(rows: CursorResult[Any], deadline: float) -> Iterator[Record]:
    columns = list(rows.keys()) if rows.returns_rows else []
    if not columns or len(set(columns)) < len(columns):
        raise ambiguous_columns()
    for row in rows:
        yield dict(zip(columns, map(cell_of, row), strict=True))
        if time.monotonic() > deadline:
            raise TimeoutError


def type_codes(rows: CursorResult[Any]) -> dict[str, Any]:
    """Each column's type, in its driver's terms."""
    return {column[0]: column[1] for column in rows.cursor.description or ()} if rows.returns_rows else {}


def milliseconds_to(deadline: float) -> int:
    return max(int((deadline - time.monotonic()) * 1000), 1)  # Zero would mean no limit.


def subquery(query: str) -> str:
    return f"({query}\n) q"  # The query may end in a comment.


def quoted(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, mark * 2).replace(":", r"\:") + mark


def ambiguous_columns() -> Refusal:
    return unreadable("read.malformed", "the query gives no columns, or two of one name")
