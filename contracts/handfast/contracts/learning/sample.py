"""What one save changed: the records of each table or read, before it and after it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

import orjson

from handfast.contracts.values.records import Cell, Record, Table, dump_exact, leaves

Kind: TypeAlias = Literal["created", "updated", "deleted"]

_PRECEDENTS = 300
_FEW_NEEDLES = 16


class Change(NamedTuple):
    key: str
    old: Record | None
    new: Record | None

    @property
    def kind(self) -> Kind:
        return "created" if self.old is None else "deleted" if self.new is None else "updated"

    @property
    def record(self) -> Record:
        return self.old or self.new or {}

    @property
    def moved(self) -> dict[str, tuple[Cell, Cell]]:
        """The fields that differ, each with its old and its new value."""
        old, new = flat(self.old or {}), flat(self.new or {})
        pairs = {path: (old.get(path), new.get(path)) for path in new | old}
        return {path: (was, now) for path, (was, now) in pairs.items() if dump_exact(was) != dump_exact(now)}


@dataclass(repr=False)
class Watched:
    """One table, or one read."""

    key: tuple[str, ...]
    before: Table
    after: Table
    restless: frozenset[str] = frozenset()  # The keys of records that also changed while nothing was being saved.

    @cached_property
    def changes(self) -> list[Change]:
        before, after = self.before, self.after
        return [
            Change(key, before[key] if key in before.rows else None, after[key] if key in after.rows else None)
            for key in differing(before, after)
        ]

    @cached_property
    def size_of_change(self) -> int:
        return len(differing(self.before, self.after))

    @cached_property
    def precedents(self) -> list[Record]:
        """The latest records from before the save, which show what is usual in a field."""
        return [flat(self.before[key]) for key in islice(reversed(self.before.rows), _PRECEDENTS)]


class Period(NamedTuple):
    start: datetime
    end: datetime


@dataclass(frozen=True, repr=False)
class Sample:
    period: Period
    reads: Mapping[str, Watched] = field(default_factory=dict)  # The bundle's own.
    tables: Mapping[str, Watched] = field(default_factory=dict)


def differing(before: Table, after: Table) -> list[str]:
    changed = [key for key, row in after.rows.items() if before.rows.get(key) != row]
    return changed + [key for key in before.rows if key not in after.rows]


def flat(record: Record) -> Record:
    """Every scalar by its path, with the nulls of the top level."""
    nulls: Record = {name: None for name, cell in record.items() if cell is None}
    found = nulls | {".".join(path): cell for path, cell in leaves(record)}
    return dict(sorted(found.items()))


def holding(table: Table, column: str, texts: Collection[str], *, caseless: bool = False) -> Iterator[str]:
    """The keys of the records whose column holds one of these. Few of a large table's records need to be parsed."""
    wanted = {text.lower() for text in texts} if caseless else set(texts)
    needles = [orjson.dumps(text)[1:-1] for text in wanted] if len(wanted) <= _FEW_NEEDLES and not caseless else [b""]
    for key, row in table.rows.items() if wanted else ():
        is_text = any(needle in row for needle in needles) and isinstance(cell := table[key].get(column), str)
        if is_text and (str(cell).lower() if caseless else cell) in wanted:
            yield key
