"""Where an API's reply holds its records, what identifies them, and what may stand beside them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from handfast.contracts.learning import names
from handfast.contracts.learning.values import written
from handfast.contracts.values.records import Cell, Record, field

_DEEPEST = 3
_LISTS = {"data", "result", "item", "record", "row", "value", "entry", "content", "list", "element", "hit", "object"}
_NOT_RECORDS = {"error", "warning", "message", "link", "facet", "included", "meta", "notice"}
_KEYS = ("id", "uuid", "guid", "key", "pk", "number", "code", "reference", "slug", "name")


class Shape(NamedTuple):
    records: str | None  # None for the top.
    single: bool = False


def shape_of(document: Cell, read: str, *, records: str | None = None) -> Shape | None:
    """None if it shows no list and no record, as when an API leaves out a list that is empty."""
    if records is not None:
        found = field(document, records)
        return Shape(records, single=isinstance(found, dict) and key_of([found], read) is not None)
    if isinstance(document, list):
        return Shape(None)
    if not isinstance(document, dict):
        return None

    def weight(path: str, cell: Cell) -> tuple[bool, bool, bool, int]:
        last = names.words(path)[-1:]
        return bool(cell), last == names.words(read)[-1:], bool(_LISTS & {*last}), -path.count(".")

    inner = list(_inside(document, ""))
    lists = {path: cell for path, cell in inner if isinstance(cell, list) and all(isinstance(i, dict) for i in cell)}
    holders = [("", document), *((path, cell) for path, cell in inner if isinstance(cell, dict) and "." not in path)]
    ones = [path for path, cell in holders if _has_own_key(cell, read) and (not path or any(weight(path, None)[1:3]))]
    if ones and not any(weight(path, cell)[1] for path, cell in lists.items()):
        return Shape(ones[0] or None, single=True)
    if lists:
        return Shape(max(lists, key=lambda path: weight(path, lists[path])))
    if key_of([document], read) and not any(cell is None and any(weight(path, None)[1:3]) for path, cell in inner):
        return Shape(None, single=True) if not {"code", "message"} & document.keys() or len(document) > 3 else None
    return None


def key_of(records: Sequence[Cell], read: str) -> str | None:
    """A field that each record has, and no two share."""
    rows = [record for record in records if isinstance(record, dict)]
    own = names.words(read)[-1:]
    wanted = [way for key in _KEYS for way in ((key,), (*own, key))]
    fitting = sorted(
        (name for name in (rows[0] if rows else ()) if names.words(name) in wanted),
        key=lambda name: wanted.index(names.words(name)),
    )
    for name in fitting:
        cells = [row.get(name) for row in rows]
        if all(isinstance(cell, str) and cell for cell in cells) and len(set(map(str, cells))) == len(cells):
            return name
    return None


def envelope_of(seen: Mapping[str, Sequence[Cell]]) -> dict[str, Any]:
    """A flag or a word of status must stay as it was seen. `any` would let a failure through."""

    def allowed(path: str, cells: Sequence[Cell]) -> str:
        first = cells[0]
        is_word = isinstance(first, str) and re.fullmatch(r"[A-Za-z_ .]{1,24}|0|200", first)
        is_status = bool({"code", "status", "state", "result", "ret", "error"} & {*names.words(path)})
        is_fixed = isinstance(first, bool) or (is_word and (is_status or not str(first).isdigit()))
        is_steady = all(cell == first for cell in cells) and not names.is_key_like(path)
        return written(first) if is_fixed and is_steady else "any"

    return {path: allowed(path, cells) for path, cells in seen.items()}


def _has_own_key(record: Cell, read: str) -> bool:
    key = key_of([record], read)
    return key is not None and names.is_key_like(key)


def _inside(document: Record, prefix: str) -> Iterator[tuple[str, Cell]]:
    for name, cell in document.items():
        if not _NOT_RECORDS & {*names.words(name)[-1:]}:
            yield prefix + name, cell
            if isinstance(cell, dict) and prefix.count(".") < _DEEPEST - 1:
                yield from _inside(cell, f"{prefix}{name}.")
