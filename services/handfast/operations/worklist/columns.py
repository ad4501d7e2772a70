"""Which column of a worklist holds what, and how its cells are read."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.operations.worklist.body import body_of, too_many_rows
from handfast.operations.worklist.cells import ColumnReader
from handfast.operations.worklist.fields import Field, inputs_of, with_items
from handfast.operations.worklist.grid import cell_name
from handfast.operations.worklist.header import Header, Wanted, headers_in, plain, the_one
from handfast.operations.worklist.reading import Ambiguity, Reading
from handfast.operations.worklist.sheets import read_sheets

MAX_ROWS = 50_000


class Column(NamedTuple):
    place: int
    reader: ColumnReader


class Columns:
    def __init__(self, path: Path, data: bytes | None, plan: Plan, shared: Mapping[str, str], reading: Reading) -> None:
        self._path, self._shared, self._reading = path, shared, reading
        inputs = inputs_of(plan)
        itemized = with_items(plan, inputs, shared)
        self.fields = inputs if reading.group_by is None else itemized
        self.lists = list(dict.fromkeys(field.of_list for field in self.fields.values() if field.of_list))
        if reading.group_by is not None and not self.lists:
            cause = "The process takes no list that a group's rows could give."
            raise Refusal("usage", cause, "Leave `--group-by` out.")
        unknown = [name for name in shared if name not in inputs]
        if unknown := unknown or [name for name in reading.columns if name not in inputs | itemized]:
            cause = f"No step takes a parameter named {unknown[0][:128]!r} from a worklist."
            raise Refusal("param.unknown", cause, f"The parameters are: {', '.join(self.fields) or 'none'}.")
        self._titles = {name: reading.columns.get(name, name) for name in self.fields}
        # A tested input whose column is missing by mistake would silently skip a step in every row.
        untyped = [name for name in plan.graph.tested_inputs if plan.type_of(name) is None]
        required = [name for name, field in self.fields.items() if field.is_required or name in untyped]
        self.header = self._find_header(data, [name for name in required if name not in shared], itemized)
        self.of_fields = dict(self._field_columns())
        self.group = self._named_column(reading.group_by)
        self.key = self._named_column(reading.key_column) or self.group
        found = (*self.of_fields.values(), self.key, self.group)
        self.used = {column.place: column.reader for column in found if column}
        self.body = body_of(path, self.header, self.used, MAX_ROWS)

    def _find_header(self, data: bytes | None, required: list[str], itemized: Mapping[str, Field]) -> Header:
        path, reading = self._path, self._reading
        sheets = read_sheets(path, reading.encoding, data)
        if reading.sheet is not None:
            named = [sheet for sheet in sheets if plain(sheet.name or "") == plain(reading.sheet)]
            if not (sheets := [sheet for sheet in named if sheet.name == reading.sheet] or named):
                raise Refusal("worklist.sheet", f"{path} has no sheet {reading.sheet!r}.", "Correct `--sheet`.")
        ungrouped = {field.of_list for field in itemized.values() if field.of_list and reading.group_by is None}
        wanted, headers = Wanted(self._titles, required, reading.key_column or reading.group_by, ungrouped), []
        for header in headers_in(path, sheets, wanted, reading.encoding, skip_hidden=reading.hidden_columns == "skip"):
            if header.sheet.surely_has_over(MAX_ROWS, header.number):
                raise too_many_rows(path, MAX_ROWS)
            headers.append(header)
        return the_one(path, headers, was_named=reading.sheet is not None)

    def _field_columns(self) -> Iterator[tuple[str, Column]]:
        for name, field in self.fields.items():
            title = self._titles[name]
            if plain(title) not in self.header.found and name not in self._reading.columns:
                continue
            if name in self._shared:
                cause = f"{name} is both a column of {self._path} and a parameter for all rows."
                raise Refusal("worklist.ambiguous", cause, "Give it in one way.")
            yield name, self._column(title, name, field.type)

    def _named_column(self, title: str | None) -> Column | None:
        if title is None:
            return None
        same = (name for name in self.of_fields if plain(title) in (plain(name), plain(self._titles[name])))
        return self.of_fields.get(next(same, "")) or self._column(title, plain(title), "text")

    def _column(self, title: str, name: str, kind: str) -> Column:
        header, reading = self.header, self._reading
        places = [place for place, heading in enumerate(header.headings) if plain(heading) == plain(title)]
        if len(places) > 1:
            places = [place for place in places if header.headings[place] == title and title != name] or places
        if reading.hidden_columns is None and (hidden := header.sheet.hidden_places.intersection(places)):
            cause = f"{self._path} hides its column {title} ({cell_name(header.number, min(hidden))})."
            remedy = "Add `--hidden-columns include` to send its values, or `--hidden-columns skip` to do without."
            choices = {"include": "Send their values", "skip": "Do without them"}
            raise Ambiguity("worklist.hidden", cause, remedy, "hidden_columns", "Do hidden columns count?", choices)
        if len(places) != 1:
            cause = f"{self._path}, row {header.number}: the header has {len(places) or 'no'} columns named {title}."
            raise Refusal("worklist.column_missing" if not places else "worklist.ambiguous", cause, "It needs one.")
        as_typed, as_stored = (
            not {plain(name), plain(title)}.isdisjoint(map(plain, option))
            for option in (reading.as_typed, reading.as_stored)
        )
        if as_typed and as_stored:
            raise Refusal("usage", f"{title} is to be read both as typed and as stored.", "Choose one.")
        zone = _zone(reading.timezone)
        reader = ColumnReader(kind, name, as_typed, reading.date_order, reading.decimal_mark, zone, as_stored)
        return Column(places[0], reader)


def _zone(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise Refusal("usage", f"There is no time zone {name!r}.", "Use a name such as America/Chicago.") from None
