"""Which records of a database a check reads so far, and the conditions from which its reads are made."""

from collections.abc import Container, Iterator

from handfast.contracts.learning.anchors import Survey
from handfast.contracts.learning.links import Row
from handfast.contracts.learning.narrowing import Equals, Narrowed, Route, Within
from handfast.contracts.learning.sample import Sample
from handfast.contracts.learning.schema import Link, Schema
from handfast.contracts.learning.values import Held, Inputs, Known
from handfast.contracts.templates.text import STEP_KEY, TEXT


class Reach:
    def __init__(self, schema: Schema, sample: Sample, inputs: Inputs, authors: Container[str]) -> None:
        """`authors` has the names of the bundle's own reads."""
        self._authors = authors
        self.schema = schema
        self.tables = sample.tables
        self.inputs = inputs
        self.survey = Survey(schema, sample.tables, inputs, sample.period)
        self.held: dict[Row, Held] = {}
        self.anchored: dict[str, Narrowed] = {}  # By name, the reads from which a record is identified.
        self.reads: dict[str, Narrowed] = {}  # The others, by table.
        self.shared: list[str] = []  # Tables in which the save changes what other scopes may change too.

    def cover(self, table: str, routes: list[Route], rows: list[Row]) -> bool:
        """Add each route that brings one of these changes into view."""
        covered = False
        for route in routes:
            wider = self.reads.get(table, Narrowed(table, ())).widened(route)
            if any(not self.is_read(row) and wider.covers(self.tables, row.key) for row in rows):
                self.reads[table], covered = wider, True
        return covered

    def is_read(self, row: Row) -> bool:
        reads = [*self.reads.values(), *self.anchored.values()]
        is_authors = row in self.held and self.held[row].name in self._authors
        return is_authors or any(read.table == row.table and read.covers(self.tables, row.key) for read in reads)

    def routes_to(self, table: str, row: Row) -> Iterator[Route]:
        for link in self.survey.links.of(table).values():
            if link.parent == row.table and isinstance(self.held[row].record.get(link.parent_column), str):
                yield self.route(link, self.field(link.column, row, link.parent_column))

    def route(self, link: Link, term: Equals | Within) -> Route:
        return (term, Equals(link.only_if[0], f"'{link.only_if[1]}'", link.only_if[1])) if link.only_if else (term,)

    def field(self, column: str, row: Row, field: str) -> Equals:
        held = self.held[row]
        return Equals(column, f":{held.name}.{field}", str(held.record[field]))

    def param(self, row: Row, column: str, known: Known, *, new: bool = False) -> Equals:
        record = (self.survey.changes[row].new or {}) if new else self.survey.links.record(row)
        is_text = self.schema.tables[row.table].columns[column].family == "text"
        sql = f":{known.name}.{TEXT}" if is_text and known.value and known.value.type != "text" else f":{known.name}"
        spelling = self.survey.spelling(known, row.table, column, record[column])
        return Equals(
            column, f"trim({sql})" if "trimmed" in spelling else sql, str(record[column]), "caseless" in spelling
        )

    def params_in(self, row: Row) -> dict[str, Known]:
        record, columns = self.survey.changes[row].new or {}, self.schema.tables[row.table].columns
        return {
            column: known
            for column, known in self.survey.held_in(record, row.table).items()
            if column in columns and known.origin == "param" and known.name != STEP_KEY
            if known.value and known.value.type in ("text", "integer")
            if known.spelling_in(record[column]) is not None
            if all(
                rule in ("caseless", "trimmed")
                for rule in self.survey.spelling(known, row.table, column, record[column])
            )
        }
