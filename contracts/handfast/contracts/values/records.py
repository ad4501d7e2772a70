"""What a read found, held exactly: no id or amount ever passes through a float."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import orjson

from handfast.contracts.refusal import Refusal, Transient

if TYPE_CHECKING:
    from handfast.contracts.values.stored_as import Column, StoredAs

MAX_RECORDS = 200_000
MAX_READ_BYTES = 64 << 20

NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,4})?")
_STEP = re.compile(r"([^.\[]*)(?:\[([^=\]]+)=([^\]]*)\])?(?:\.(.*))?", re.DOTALL)

Cell: TypeAlias = "str | bool | list[Cell] | dict[str, Cell] | None"
Record: TypeAlias = dict[str, Cell]


class Number(str):
    """A JSON number, kept as the text that was sent."""

    __slots__ = ()


def _one_of_each(members: list[tuple[str, Cell]]) -> Record:
    if len(record := dict(members)) < len(members):
        raise ValueError("a name is given twice, and parsers differ on which one counts")
    return record


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=str, object_pairs_hook=_one_of_each)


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
        case Decimal() if native.is_finite() and abs(native.adjusted()) < 1000:
            return Number(format(native, "f"))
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


class _Step(NamedTuple):
    name: str
    where: str | None  # With `equals`, it picks items of a list, as in `identifier[system=urn:mrn]`.
    equals: str | None
    rest: str | None

    def picks(self, item: Cell) -> bool:
        found = field(item, self.where or "")
        return (str(found).lower() if isinstance(found, bool) else found) == self.equals


@lru_cache(maxsize=4096)
def _first_step(path: str) -> _Step:
    step = _STEP.fullmatch(path)
    return _Step(*step.groups()) if step else _Step(path, None, None, None)


def field(cell: Cell, path: str) -> Cell:
    """The cell at a dotted path, or None. A list of one is looked through; a number picks an item."""
    if isinstance(cell, dict) and path in cell:
        return cell[path]
    step = _first_step(path)
    if isinstance(cell, list):
        if not step.name.isdecimal():
            return _one_or_all([field(item, path) for item in cell])
        cell = cell[int(step.name)] if int(step.name) < len(cell) else None
    else:
        cell = cell.get(step.name) if isinstance(cell, dict) else None
    if step.where:
        cell = _one_or_all([item for item in (cell if isinstance(cell, list) else [cell]) if step.picks(item)])
    return field(cell, step.rest) if step.rest and cell is not None else cell


def single(cell: Cell) -> Cell:
    return single(cell[0]) if isinstance(cell, list) and len(cell) == 1 else cell


def _one_or_all(cells: list[Cell]) -> Cell:
    found: list[Cell] = [cell for cell in cells if cell is not None]
    return found[0] if len(found) == 1 else found or None


def without(cell: Cell, path: str) -> Cell:
    """A copy that lacks whatever `field` finds at the path."""
    step = _first_step(path)

    def emptied(item: Cell) -> Cell:
        if step.where and isinstance(item, list):
            return [emptied(each) for each in item]
        if step.where and not step.picks(item):
            return item
        return without(item, step.rest) if step.rest else None

    if isinstance(cell, list):
        if not step.name.isdecimal():
            return [without(item, path) for item in cell]
        return [emptied(item) if index == int(step.name) else item for index, item in enumerate(cell)]
    if not isinstance(cell, dict):
        return cell
    if path in cell:
        return {name: item for name, item in cell.items() if name != path}
    return {**cell, step.name: emptied(cell[step.name])} if step.name in cell else cell


def only(record: Record, paths: Sequence[str]) -> Cell:
    """A copy that holds just what `field` needs to find the same at each of the paths."""
    return _narrowed(record, [_Step("", None, None, path) for path in paths])


def _narrowed(cell: Cell, steps: list[_Step]) -> Cell:
    """What is needed of a cell that these steps have led to. None if nothing is."""
    if any(not step.where and not step.rest for step in steps):
        return cell
    if isinstance(cell, list):
        return _narrowed_items(cell, steps)
    steps = [step for step in steps if not step.where or step.picks(cell)]
    if any(not step.rest for step in steps):
        return cell
    if not isinstance(cell, dict):
        return None
    paths = [path for step in steps for path in (step.where, step.rest) if path]
    kept: Record = {}
    for name, item in cell.items():
        if any(is_below(name, path) for path in paths):  # A name may itself hold a dot.
            kept[name] = item
        elif onward := [step for step in map(_first_step, paths) if step.name == name]:
            kept |= {} if (needed := _narrowed(item, onward)) is None else {name: needed}
    return kept or None


def _narrowed_items(items: list[Cell], steps: list[_Step]) -> Cell:
    by_place = [step for step in steps if not step.where and _first_step(step.rest or "").name.isdecimal()]
    for_all = [step for step in steps if step not in by_place]
    placed = [_first_step(step.rest or "") for step in by_place]
    kept = [
        _narrowed(item, for_all + [step for step in placed if int(step.name) == index])
        for index, item in enumerate(items)
    ]
    while kept and kept[-1] is None:
        kept.pop()
    return (kept if placed else [item for item in kept if item is not None]) or None


def is_below(path: str, other: str) -> bool:
    """Whether a path is the other one, or leads into it."""
    return path == other or path.startswith((f"{other}.", f"{other}["))


def leaves(cell: Cell, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Cell]]:
    """Every scalar that is not null, with its path."""
    if isinstance(cell, dict | list):
        for name, item in cell.items() if isinstance(cell, dict) else enumerate(cell):
            yield from leaves(item, (*path, str(name)))
    elif cell is not None:
        yield path, cell


def records_at(document: Cell, path: str | None) -> list[Cell]:
    """The list at a dotted path, joined across any lists on the way. Unlike a field, it must be there."""
    if path is None:
        if isinstance(document, list):
            return document
    elif isinstance(document, list):
        return [record for item in document for record in records_at(item, path)]
    elif isinstance(document, dict):
        name, _, rest = (path, "", "") if path in document else path.partition(".")
        return records_at(document.get(name), rest or None)
    cause = "there is no list of records where `records` says, or at the top if it is not set"
    raise unreadable("read.malformed", cause)


class Table:
    """The records of one read, by key. Each is kept as its JSON bytes, a fifth the size of a dict."""

    def __init__(
        self,
        key: Sequence[str],
        ignore: Sequence[str] = (),
        *,
        only: Sequence[str] = (),
        stored_as: "Mapping[str, StoredAs] | None" = None,
    ) -> None:
        self.stored_as = stored_as or {}
        self.columns: Mapping[str, Column] = {}  # A reader that knows its columns' types sets these.
        self._key = key
        self._ignore = ignore
        self._only = (*key, *only) if only else ()
        self._size = 0
        self.rows: dict[str, bytes] = {}

    def add(self, record: Cell) -> None:
        if not isinstance(record, dict):
            raise unreadable("read.malformed", "a record is not an object with fields")
        parts = [field(record, path) for path in self._key]
        if not all(isinstance(part, str | bool) for part in parts) or set(parts) == {""}:
            raise unreadable("read.no_key", f"a record has no single value for its key, {', '.join(self._key)}")
        key = str(parts[0]) if len(parts) == 1 else orjson.dumps(parts).decode()
        if key in self.rows:
            raise unreadable("read.repeated_record", f"two records have the same key, {', '.join(self._key)}")
        if self._only:
            record = only(record, self._only)
        for path in self._ignore:
            record = without(record, path)
        # The copy drops the spare kilobyte that orjson leaves in each result.
        self.rows[key] = row = bytes(memoryview(dump_exact(record, sort_keys=True)))
        self._size += len(row)
        if len(self.rows) > MAX_RECORDS or self._size > MAX_READ_BYTES:
            raise read_too_large()

    def clear(self) -> None:
        self.rows.clear()
        self._size = 0

    def __getitem__(self, key: str) -> Record:
        record = load_exact(self.rows[key])
        assert isinstance(record, dict)
        return record

    def __len__(self) -> int:
        return len(self.rows)


Snapshot: TypeAlias = dict[str, Table]


def unreadable(code: str, problem: str) -> Refusal:
    """A read that cannot be believed. It is never taken for an empty one."""
    return Refusal(code, f"{problem}.", "Check the system, and the read's settings. `handfast doctor` tries them.")


def unavailable(code: str, problem: str, retry_after: float = 0) -> Transient:
    """A read that failed in a way that can pass: no connection, no reply in time, or a busy or broken server."""
    return Transient(code, f"{problem}.", unreadable(code, problem).remedy, retry_after)


def read_too_large() -> Refusal:
    return Refusal(
        "read.too_large",
        f"it holds more than {MAX_RECORDS:,} records or {MAX_READ_BYTES >> 20} MiB.",
        "Narrow the read with a parameter, as in `where mrn = :mrn`, and set `scope` to that parameter.",
    )
