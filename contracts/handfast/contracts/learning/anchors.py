"""Which of a database's changes are this save's, and which old records its parameters point to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from handfast.contracts.learning import names
from handfast.contracts.learning.links import Links, Row
from handfast.contracts.learning.sample import Change, Period, Watched, flat, holding
from handfast.contracts.learning.schema import Schema
from handfast.contracts.learning.values import Inputs, Known, Spelling, called, is_time
from handfast.contracts.values.records import Cell, Record
from handfast.contracts.values.typed import EXACT, number

_MOST_HOPS = 3


class Pointer(NamedTuple):
    """A column by which a record is picked: it holds a parameter, or the key of another anchor."""

    column: str
    known: Known | None = None
    parent: Row | None = None
    caseless: bool = False


class Survey:
    def __init__(self, schema: Schema, tables: Mapping[str, Watched], inputs: Inputs, period: Period) -> None:
        self._schema = schema
        self._tables = tables
        self._inputs = inputs
        self.links = Links(schema, tables)
        self.changes = {
            Row(name, change.key): change
            for name, watched in tables.items()
            for change in watched.changes
            if change.kind != "updated"
            or not all(
                is_time(path, now, period) and not self.held_in({path: now}) for path, (_, now) in change.moved.items()
            )
        }
        self._claimed = inputs.claimed((row.table, flat(c.new or c.record)) for row, c in self.changes.items())
        self.ours = {row for row, change in self.changes.items() if self._holds_ours(row, change)}
        self._guess_links()
        self._spread()

    def held_in(self, record: Record, table: str = "") -> dict[str, Known]:
        """The columns that hold a given value, and hardly by chance."""
        found = {}
        for path, cell in flat(record).items():
            knowns = [known for known in (*self._inputs.scalars, *self._inputs.items) if known.value]
            likely = [known for known in knowns if known.is_telling or known.likeness(*called(table, path)) >= 0.5]
            if fitting := [known for known in likely if known.spelling_in(cell) is not None]:
                found[path] = max(fitting, key=lambda known: known.likeness(*called(table, path)))
        return found

    def above(self, row: Row) -> dict[Row, tuple[int, str]]:
        """The record and all that it belongs to, each with its distance and the column that led to it."""
        found, level = {row: (0, "")}, [row]
        for hops in range(1, _MOST_HOPS + 1):
            reached = {parent: (hops, link.column) for child in level for link, parent in self.links.parents(child)}
            level = [parent for parent in reached if parent not in found]
            found = reached | found
        return found

    def existed(self, row: Row) -> bool:
        return row.key in self._tables[row.table].before.rows

    def anchors(self, identified: Sequence[Row]) -> dict[Row, list[Pointer]]:
        """Parents first. Those that the author has `identified` need no pointers."""
        reached: dict[Row, tuple[int, str]] = {}
        for row in self.changes:
            for other, way in self.above(row).items():
                reached[other] = max(way, reached.get(other, way))
        found: dict[Row, list[Pointer]] = {row: [] for row in identified}
        for row in sorted(reached, key=lambda row: -reached[row][0]):
            if row not in found and self.existed(row) and (pointers := self._pointers(row, reached[row][1], found)):
                found[row] = pointers
        return found

    def rows_like(self, record: Record, query: str) -> Iterator[Row]:
        """The rows of which an author's identified record may be a selection."""
        for name, watched in self._tables.items():
            key = record.get(watched.key[0])
            is_named = (
                name.rpartition(".")[2].lower()
                in query.lower().replace('"', " ").replace("`", " ").replace(".", " ").split()
            )
            if len(watched.key) == 1 and isinstance(key, str) and key in watched.before.rows and is_named:
                row = watched.before[key]
                shared = row.keys() & record.keys()
                if len(shared) >= min(2, len(record)) and all(row[column] == record[column] for column in shared):
                    yield Row(name, key)

    def _holds_ours(self, row: Row, change: Change) -> bool:
        if change.kind != "updated":
            return bool(self.held_in(change.record, row.table))
        moves = [(number(was), number(now)) for was, now in change.moved.values()]
        steps = {abs(round(EXACT.subtract(now, was), 6)) for was, now in moves if was is not None and now is not None}
        knowns = [k for k in (*self._inputs.params, *self._inputs.items) if k.value and not names.is_identifier(k.name)]
        amounts = {abs(amount) for known in knowns if known.value and (amount := number(known.value.text))} - {1}
        is_named = any(map(names.is_identifier, self.held_in(change.record, row.table)))
        return is_named or bool(
            steps & amounts or self.held_in({p: now for p, (_, now) in change.moved.items()}, row.table)
        )

    def _guess_links(self) -> None:
        looked_up = list(self._looked_up())
        new = [row for row in self.changes if row in self.ours and not self.existed(row)]
        for row, change in self.changes.items():
            if row in self.ours or change.kind == "created":
                table = self._schema.tables[row.table]
                explained = {*self.held_in(change.record, row.table), *(change.moved if change.old else ())}
                columns = [
                    column
                    for column in table.columns
                    if column not in explained and not (table.key == (column,) and not names.stem(column))
                    if names.is_key_like(column) or (row in self.ours and not names.is_amount(column))
                ]
                is_linked = any(parent in (*new, *looked_up) for _, parent in self.links.parents(row))
                self.links.guess(
                    row, columns, [*new, *looked_up], looked_up if row in self.ours and not is_linked else []
                )

    def _looked_up(self) -> Iterator[Row]:
        """For a parameter that the save did not store, the one record that holds it."""
        stored = {
            known.name for row in self.ours for known in self.held_in(self.changes[row].record, row.table).values()
        }
        for known in self._inputs.params:
            if known.value and known.value.type == "text" and known.is_telling and known.name not in stored:
                for name, watched in self._tables.items():
                    for column in self._schema.tables[name].columns:
                        if names.is_identifier(column) or known.likeness(column) == 1:
                            keys = list(holding(watched.before, column, [known.value.text]))
                            yield from (Row(name, key) for key in keys if len(keys) == 1)

    def _spread(self) -> None:
        """A new record that belongs to one of ours is ours, and so is a new one that one of ours belongs to."""
        for _ in range(_MOST_HOPS):
            for row in self.changes:
                for _, parent in self.links.parents(row):
                    if not self.existed(parent) and {row, parent} & self.ours:
                        self.ours |= {row, parent}

    def spelling(self, known: Known, table: str, column: str, cell: Cell) -> Spelling:
        return self._inputs.spelling(known, table, column, cell) or ()

    def _pointers(self, row: Row, via: str, found: Mapping[Row, list[Pointer]]) -> list[Pointer]:
        table, record = self._schema.tables[row.table], self.links.record(row)
        unique = {column for columns in table.unique for column in columns}
        pairs: dict[str, Pointer] = {}
        for known in self._inputs.params:
            if known.value is None or known.value.type not in ("text", "integer", "date"):
                continue

            def alike(column: str, known: Known = known) -> float:
                return known.likeness(*called(row.table, column), *([via] if (column,) == table.key else []))

            fitting = [
                Pointer(column, known, caseless="caseless" in self.spelling(known, row.table, column, record[column]))
                for column in table.columns
                if known.spelling_in(record.get(column)) in ((), ("caseless",))
                if alike(column) or (known.name not in self._claimed and (known.is_telling or (column,) == table.key))
            ]
            fitting.sort(
                key=lambda p: (
                    p.caseless,
                    (p.column,) not in table.unique,
                    not _names_it(p.column),
                    -alike(p.column),
                    len(p.column),
                )
            )
            pairs |= {pointer.column: pointer for pointer in fitting[:1]}
        owners = {
            link.column: Pointer(link.column, parent=parent)
            for link, parent in self.links.parents(row)
            if parent in found
        }
        choices = [
            list(columns) for columns in table.unique if {*columns} <= {*pairs, *owners} and pairs.keys() & columns
        ]
        for test in (names.is_identifier, _names_it):
            if fitting_columns := [column for column in pairs if test(column)]:
                choices.append([*owners, *fitting_columns])
        if pairs and (row in self.ours or pairs.keys() & unique):
            choices.append([*owners, *pairs])
        for columns in choices:
            pointers = [pairs.get(column) or owners[column] for column in dict.fromkeys(columns)]
            before = self._tables[row.table].before
            picked = [set(holding(before, p.column, [str(record[p.column])], caseless=p.caseless)) for p in pointers]
            if set.intersection(*picked) == {row.key}:
                return pointers
        return []


def _names_it(column: str) -> bool:
    return names.is_identifier(column) or names.is_title(column)
