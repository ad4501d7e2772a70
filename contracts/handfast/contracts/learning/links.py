"""Which column points to which table: by a foreign key, by its name, or by the values of this one save."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from handfast.contracts.learning import names
from handfast.contracts.learning.sample import Watched, holding
from handfast.contracts.learning.schema import ROW, Link, Schema, TableSchema
from handfast.contracts.learning.values import is_telling
from handfast.contracts.values.records import Record

_SHORTEST_ABBREVIATION = 4
_VALUES_TRIED = 8
_GENERIC = {("id",), ("uuid",), ("number",), ("code",), ("key",), ("name",), ("reference",), ("email",), ("slug",)}


class Row(NamedTuple):
    table: str
    key: str


class Links:
    def __init__(self, schema: Schema, tables: Mapping[str, Watched]) -> None:
        self._schema = schema
        self._tables = tables
        self._of: dict[str, dict[str, Link]] = {}
        known = [schema.tables[name] for name in tables]
        choices = {
            (table.name, column): [link for link in table.foreign if link.column == column and link.parent in tables]
            or list(filter(self._is_borne_out, self._by_name(table, column)))
            for table in known
            for column in table.columns
        }
        # An empty table bears out any guess, so it follows the tables that have a column of that name, and records.
        usual = {(links[0].column, links[0].parent) for links in choices.values() if links and self._values(links[0])}
        for table in known:
            found = (choices[table.name, column] for column in table.columns)
            best = [min(links, key=lambda link: (link.column, link.parent) not in usual) for links in found if links]
            self._of[table.name] = {link.column: link for link in best}

    def of(self, table: str) -> dict[str, Link]:
        return self._of[table]

    def count_to(self, table: str) -> int:
        """How many tables point to this one."""
        return sum(any(link.parent == table for link in links.values()) for links in self._of.values())

    def record(self, row: Row) -> Record:
        """As it was before the save, if it was there."""
        watched = self._tables[row.table]
        return (watched.before if row.key in watched.before.rows else watched.after)[row.key]

    def parents(self, row: Row) -> Iterator[tuple[Link, Row]]:
        watched = self._tables[row.table]
        versions = [table[row.key] for table in (watched.before, watched.after) if row.key in table.rows]
        for link in self._of[row.table].values():
            meant = [
                record for record in versions if not link.only_if or record.get(link.only_if[0]) == link.only_if[1]
            ]
            for cell in dict.fromkeys(cell for record in meant if isinstance(cell := record.get(link.column), str)):
                yield from ((link, Row(link.parent, key)) for key in self._keys(link, cell))

    def guess(self, row: Row, columns: Sequence[str], targets: Sequence[Row], wanted: Sequence[Row]) -> None:
        """Link a column that holds a target's key. A small number counts only for a target that is `wanted`."""
        record = self.record(row)
        reached = {parent for _, parent in self.parents(row)}
        for target in targets:
            parent = self._schema.tables[target.table]
            if target.table == row.table or target in reached or len(parent.key) > 1 or parent.key == (ROW,):
                continue
            fitting = [c for c in columns if record.get(c) == target.key and c not in self._of[row.table]]
            naming = [
                (column, cell)
                for column, cell in record.items()
                if isinstance(cell, str) and cell.isidentifier() and column in self._schema.tables[row.table].columns
                if names.words(cell) == names.words(parent.name.rpartition(".")[2])
            ]
            for column in sorted(fitting, key=lambda column: not names.is_key_like(column))[:1]:
                link = Link(row.table, column, parent.name, parent.key[0], next(iter(naming), None), not naming)
                is_likely = is_telling(target.key) or target in wanted
                if self._is_comparable(link) and (naming or (is_likely and self._is_borne_out(link))):
                    self._of[row.table][column] = link

    def _keys(self, link: Link, cell: str) -> list[str]:
        parent = self._tables[link.parent]
        if parent.key == (link.parent_column,):
            return [cell] if cell in parent.before.rows or cell in parent.after.rows else []
        return [*holding(parent.before, link.parent_column, [cell])] or [
            *holding(parent.after, link.parent_column, [cell])
        ]

    def _by_name(self, table: TableSchema, column: str) -> Iterator[Link]:
        """The likeliest first."""
        stem, own = names.stem(column), names.words(table.name)
        is_plain = names.is_serial(column) or names.is_state(column) or names.words(column) in _GENERIC
        if not stem or (table.key == (column,) and own[-len(stem) :] == stem):
            return
        ranked: list[tuple[tuple[int, ...], Link]] = []
        for parent in (self._schema.tables[name] for name in self._tables if name != table.name):
            theirs = names.words(parent.name.rpartition(".")[2])
            if (column,) in parent.unique and names.words(column) not in _GENERIC and names.is_identifier(column):
                is_theirs = theirs[-len(stem) :] == stem
                if is_theirs or (column,) not in table.unique:
                    ranked.append(((0 if is_theirs else 4, len(theirs)), Link(table.name, column, parent.name, column)))
            if (
                len(parent.key) > 1
                or parent.key == (ROW,)
                or not theirs
                or (is_plain and not names.is_key_like(column))
            ):
                continue
            if column in parent.columns and parent.key != (column,):  # `team_repo` has a `repo_id`, so it is no repo.
                continue
            is_short_for = (
                len(theirs) == 1 and len(stem[-1]) >= _SHORTEST_ABBREVIATION and theirs[0].startswith(stem[-1])
            )
            is_key = names.is_key_like(column)
            fits = (
                theirs == stem,
                theirs[-len(stem) :] == stem,
                is_key and (stem[-len(theirs) :] == theirs or is_short_for),
            )
            if any(fits):
                rank = 1 + fits.index(True), len(set(theirs) - {*own, *stem}), len(theirs)
                ranked.append((rank, Link(table.name, column, parent.name, parent.key[0])))
        yield from (link for _, link in sorted(ranked, key=lambda each: each[0]) if self._is_comparable(link))

    def _is_comparable(self, link: Link) -> bool:
        ours, theirs = self._schema.tables[link.table].columns, self._schema.tables[link.parent].columns
        if link.parent_column not in theirs or not names.is_referable(link.parent_column):
            return False
        is_loose = self._schema.dialect == "sqlite" and names.is_key_like(link.column)
        return is_loose or ours[link.column].family == theirs[link.parent_column].family

    def _is_borne_out(self, link: Link) -> bool:
        tried = self._values(link)
        return 2 * sum(bool(self._keys(link, cell)) for cell in tried) > len(tried) or not tried

    def _values(self, link: Link) -> list[str]:
        """A few of the column's latest. 0 often stands for none."""
        watched = self._tables[link.table]
        records = [*(change.new or change.record for change in watched.changes), *watched.precedents]
        cells = (cell for record in records if isinstance(cell := record.get(link.column), str))
        return list(dict.fromkeys(cell for cell in cells if cell not in ("", "0")))[:_VALUES_TRIED]
