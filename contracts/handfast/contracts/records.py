"""What a read found, held exactly: no id or amount ever passes through a float."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeAlias

import orjson

from handfast.contracts.refusal import Refusal

MAX_RECORDS = 200_000
MAX_READ_BYTES = 64 << 20

NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,4})?")

Cell: TypeAlias = "str | bool | list[Cell] | dict[str, Cell] | None"
Record: TypeAlias = dict[str, Cell]


class Number(str):
    """A JSON number, kept as the text that was sent."""

    __slots__ = ()


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=str)


def load_exact(data: bytes) -> Cell:
    cell: Cell = _DECODER.decode(data.decode("utf-8-sig"))
    return cell


def dump_exact(cell: Any, *, sort_keys: bool = False) -> bytes:
    options = orjson.OPT_PASSTHROUGH_SUBCLASS | (orjson.OPT_SORT_KEYS if sort_keys else 0)
    return orjson.dumps(cell, default=_spell, option=options)


def _spell(text: str) -> orjson.Fragment | str:
    return orjson.Fragment(str(text)) if isinstance(text, Number) else str(text)


def cell_of(native: object) -> Cell:
    """A Python value, such as a database driver returns, as a cell."""
    match native:
        case None | bool() | str():
            return native
        case int():
            return Number(native)
        case float() | Decimal():
            return Number(native) if math.isfinite(native) else str(native)
        case bytes() | memoryview():
            return bytes(native).decode(errors="backslashreplace")
        case date() | time():
            return native.isoformat()
        case Mapping():
            return {str(name): cell_of(item) for name, item in native.items()}
        case list() | tuple():
            return [cell_of(item) for item in native]
        case _:
            return str(native)


def field(cell: Cell, path: str) -> Cell:
    """The cell at a dotted path, or None. A list of one is looked through; a number picks an item."""
    if isinstance(cell, dict) and path in cell:
        return cell[path]
    head, _, rest = path.partition(".")
    if isinstance(cell, list):
        if not head.isdecimal():
            found: list[Cell] = [item for item in (field(item, path) for item in cell) if item is not None]
            return found[0] if len(found) == 1 else found or None
        cell = cell[int(head)] if int(head) < len(cell) else None
    else:
        cell = cell.get(head) if isinstance(cell, dict) else None
    return field(cell, rest) if rest and cell is not None else cell


def without(cell: Cell, path: str) -> Cell:
    """A copy that lacks whatever `field` finds at the path."""
    head, _, rest = path.partition(".")
    if isinstance(cell, list):
        if not head.isdecimal():
            return [without(item, path) for item in cell]
        return [
            item if index != int(head) else without(item, rest) if rest else None for index, item in enumerate(cell)
        ]
    if not isinstance(cell, dict):
        return cell
    if path in cell:
        return {name: item for name, item in cell.items() if name != path}
    return {**cell, head: without(cell[head], rest)} if head in cell else cell


def leaves(cell: Cell, path: str = "") -> Iterator[tuple[str, Cell]]:
    """Every scalar that is not null, with its path."""
    if isinstance(cell, dict | list):
        for name, item in cell.items() if isinstance(cell, dict) else enumerate(cell):
            yield from leaves(item, f"{path}.{name}" if path else str(name))
    elif cell is not None:
        yield path, cell


class Table:
    """The records of one read, by key. Each is kept as its JSON bytes, a fifth the size of a dict."""

    def __init__(self, key: Sequence[str], ignore: Sequence[str] = ()) -> None:
        self._key = key
        self._ignore = ignore
        self._size = 0
        self.rows: dict[str, bytes] = {}

    def add(self, record: Cell) -> None:
        if not isinstance(record, dict):
            raise unreadable("read.malformed", "a record is not an object with fields")
        parts = [field(record, path) for path in self._key]
        if not all(isinstance(part, str | bool) for part in parts):
            raise unreadable("read.no_key", f"a record has no single value for its key, {list(self._key)}")
        key = str(parts[0]) if len(parts) == 1 else orjson.dumps(parts).decode()
        if key in self.rows:
            raise unreadable("read.repeated_record", f"two records have the same key, {list(self._key)}")
        for path in self._ignore:
            record = without(record, path)
        # The copy drops the spare kilobyte that orjson leaves in each result.
        self.rows[key] = row = bytes(memoryview(dump_exact(record, sort_keys=True)))
        self._size += len(row)
        if len(self.rows) > MAX_RECORDS or self._size > MAX_READ_BYTES:
            raise read_too_large()

    def __getitem__(self, key: str) -> Record:
        record = load_exact(self.rows[key])
        assert isinstance(record, dict)
        return record

    def __len__(self) -> int:
        return len(self.rows)


Snapshot: TypeAlias = dict[str, Table]


def unreadable(code: str, problem: str) -> Refusal:
    """A read that cannot be believed. It is never taken for an empty one."""
    return Refusal(code, f"{problem}.", "Check the system, and the read's settings.")


def read_too_large() -> Refusal:
    return Refusal(
        "read.too_large",
        f"it holds more than {MAX_RECORDS:,} records or {MAX_READ_BYTES >> 20} MiB.",
        "Narrow the read with a parameter, as in `where mrn = :mrn`, and set `scope` to that parameter.",
    )
