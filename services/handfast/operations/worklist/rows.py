"""From a worklist's file to each row's parameters and key. Every row is checked before any is used."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from handfast.contracts.encoding import Model
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import Param
from handfast.contracts.values.stored_file import FILE
from handfast.contracts.values.typed import Value
from handfast.operations.runs.inputs import Fingerprint, fingerprint
from handfast.operations.runs.run_keys import check_key
from handfast.operations.worklist.body import body_of, in_ranges, too_many_rows
from handfast.operations.worklist.cells import ColumnReader, DateOrder, DecimalMark, quoted, tidy
from handfast.operations.worklist.grid import Cell, Line, cell_name
from handfast.operations.worklist.header import Header, Wanted, headers_in, plain, the_one
from handfast.operations.worklist.sheets import read_sheets, unreadable

MAX_ROWS = 50_000
MAX_PROBLEMS_SHOWN = 20

_IN_DOUBT = "#VALUE!"  # In the results, which can be run: as plain text, a cell would no longer be refused.
_OTHER_READINGS = 16  # Of one row.


class Reading(Model):
    """How to read a worklist, where the file itself does not say."""

    key_column: str | None = None  # Else a row's key is its content.
    columns: dict[str, str] = {}  # Parameter: the heading of its column, if that is not its name.
    sheet: str | None = None
    encoding: str | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    timezone: str | None = None
    as_typed: tuple[str, ...] = ()  # Columns that are taken as they stand in the file, or as the sheet shows them.
    as_stored: tuple[str, ...] = ()  # Columns that are taken as a workbook stores them, whatever it shows.
    hidden_rows: Literal["include", "skip"] | None = None
    hidden_columns: Literal["include", "skip"] | None = None
    merged_cells: Literal["all", "first"] | None = None  # Which of a merge's cells have its value.


@dataclass(frozen=True, repr=False)
class Row:
    number: int
    key: str
    texts: dict[str, str]
    content: Fingerprint
    cells: list[str]  # One for each heading, to show again in the results.
    line: Line
    other_contents: tuple[Fingerprint, ...]  # Had its cells been read in another way.


@dataclass(frozen=True, repr=False)
class BadRow:
    number: int
    problems: list[Refusal]
    cells: list[str]


@dataclass(frozen=True)
class Table:
    headings: list[str]
    used: frozenset[int]
    rows: list[Row] = field(repr=False)
    bad_rows: list[BadRow] = field(repr=False)
    hidden_rows: list[int]  # Those that were left out.

    @property
    def ignored(self) -> list[str]:
        return [heading for place, heading in enumerate(self.headings) if heading and place not in self.used]


class _Column(NamedTuple):
    place: int
    reader: ColumnReader


def read_table(
    path: Path, plan: Plan, shared: Mapping[str, str], reading: Reading, *, skip_bad_rows: bool = False
) -> Table:
    """`shared` holds the parameters that are the same for every row."""
    return _Reader(path, plan, shared, reading).table(skip_bad_rows)


def refuse_rows(path: Path, problems: list[Refusal]) -> Refusal:
    """One refusal that lists the first few problems, and then each remedy once."""
    shown = problems[:MAX_PROBLEMS_SHOWN]
    lines = [f"{path}, {problem.cause}" for problem in shown]
    lines += ["There are more problems than these."] if len(problems) > len(shown) else []
    remedies = dict.fromkeys(problem.remedy for problem in shown)
    return Refusal(shown[0].code, "\n".join([*lines, "No row was started."]), " ".join(remedies))


class _Reader:
    def __init__(self, path: Path, plan: Plan, shared: Mapping[str, str], reading: Reading) -> None:
        self._path, self._plan, self._shared, self._reading = path, plan, shared, reading
        self._params: dict[str, list[Param]] = {}
        for step_name, step in plan.steps.items():
            for name in plan.supplied(step_name):
                self._params.setdefault(name, []).append(step.interface.params[name])
        if unknown := [name for name in (*shared, *reading.columns) if name not in self._params]:
            cause = f"No step takes a parameter named {unknown[0][:128]!r} from a worklist."
            raise Refusal("param.unknown", cause, f"The parameters are: {', '.join(self._params) or 'none'}.")
        self._titles = {name: reading.columns.get(name, name) for name in self._params}
        self._required = [
            name for name, params in self._params.items() if name not in shared and not all(p.optional for p in params)
        ]
        self._header = self._find_header()
        self._columns = dict(self._param_columns())
        self._key = self._key_column()
        self._used = {column.place: column.reader for column in (*self._columns.values(), self._key) if column}
        self._body = body_of(path, self._header, self._used, MAX_ROWS)

    def table(self, skip_bad_rows: bool) -> Table:
        hidden = self._hidden_rows()
        rows: dict[str, Row] = {}
        bad: list[BadRow] = []
        for line in self._body.lines:
            if line.hidden and hidden:
                continue
            row = self._row(line)
            if isinstance(row, BadRow):
                bad.append(row)
            elif (first := rows.setdefault(row.key, row)) is not row:
                bad.append(self._duplicate(row, first.number))
                if skip_bad_rows and first.content != row.content:  # Either could be the right one.
                    bad.append(self._duplicate(first, row.number))
            if len(bad) > MAX_PROBLEMS_SHOWN and not skip_bad_rows:
                break
        # Where currencies are mixed, no row is surely in the right one.
        if bad and (not skip_bad_rows or any(reader.mixes_currencies for reader in self._used.values())):
            raise refuse_rows(self._path, [problem for row in bad for problem in row.problems])
        if not rows and not bad:
            cause = f"{self._path} has no {'visible ' * bool(hidden)}rows under its header."
            raise Refusal("worklist.empty", cause, "Check that it is the right file.")
        skipped = {row.number: row for row in bad}
        good = [row for row in rows.values() if row.number not in skipped]
        return Table(self._header.headings, frozenset(self._used), good, list(skipped.values()), hidden)

    def _find_header(self) -> Header:
        path, reading = self._path, self._reading
        sheets = read_sheets(path, reading.encoding)
        if reading.sheet is not None:
            named = [sheet for sheet in sheets if plain(sheet.name or "") == plain(reading.sheet)]
            if not (sheets := [sheet for sheet in named if sheet.name == reading.sheet] or named):
                raise Refusal("worklist.sheet", f"{path} has no sheet {reading.sheet!r}.", "Correct `--sheet`.")
        wanted, headers = Wanted(self._titles, self._required, reading.key_column), []
        for header in headers_in(path, sheets, wanted, reading.encoding, skip_hidden=reading.hidden_columns == "skip"):
            if header.sheet.surely_has_over(MAX_ROWS, header.number):
                raise too_many_rows(path, MAX_ROWS)
            headers.append(header)
        return the_one(path, headers, was_named=reading.sheet is not None)

    def _param_columns(self) -> Iterator[tuple[str, _Column]]:
        for name, params in self._params.items():
            title = self._titles[name]
            if plain(title) not in self._header.found and name not in self._reading.columns:
                continue
            if name in self._shared:
                cause = f"{name} is both a column of {self._path} and a parameter for all rows."
                raise Refusal("worklist.ambiguous", cause, "Give it in one way.")
            # Where one step takes text and another a number, the number's spelling suits both.
            kind = next((param.type for param in params if param.type != "text"), "text")
            yield name, self._column(title, name, kind)

    def _key_column(self) -> _Column | None:
        if (title := self._reading.key_column) is None:
            return None
        same = (name for name in self._columns if plain(title) in (plain(name), plain(self._titles[name])))
        return self._columns.get(next(same, "")) or self._column(title, plain(title), "text")

    def _column(self, title: str, name: str, kind: str) -> _Column:
        header, reading = self._header, self._reading
        places = [place for place, heading in enumerate(header.headings) if plain(heading) == plain(title)]
        if len(places) > 1:
            places = [place for place in places if header.headings[place] == title and title != name] or places
        if reading.hidden_columns is None and (hidden := header.sheet.hidden_places.intersection(places)):
            cause = f"{self._path} hides its column {title} ({cell_name(header.number, min(hidden))})."
            remedy = "Add `--hidden-columns include` to send its values, or `--hidden-columns skip` to do without."
            raise Refusal("worklist.hidden", cause, remedy)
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
        return _Column(places[0], reader)

    def _hidden_rows(self) -> list[int]:
        """Those to leave out."""
        hidden = [line.number for line in self._body.lines if line.hidden]
        if hidden and self._reading.hidden_rows is None:
            rows = f"row{'s' * (len(hidden) > 1)} {in_ranges(hidden)}"
            cause = f"{self._path} hides {rows}, by a filter, in a collapsed group or by hand."
            remedy = "Add `--hidden-rows skip` to run only what is visible, or `--hidden-rows include` to run all."
            raise Refusal("worklist.hidden", cause, remedy)
        return hidden if self._reading.hidden_rows == "skip" else []

    def _row(self, line: Line) -> Row | BadRow:
        shown = [tidy(line.at(place).text) for place in range(len(self._header.headings))]
        if problem := self._shifted(line):
            whole = ",".join(cell.text for cell in line.cells)
            return BadRow(line.number, [problem], [whole, *[_IN_DOUBT] * len(shown)])
        for place, cell in enumerate(line.cells):
            if problem := unreadable(cell.text, self._reading.encoding):
                return BadRow(line.number, [self._at(problem, line.number, place)], shown)
        texts: dict[str, str] = {}
        problems: dict[int, Refusal] = {}
        for name, (place, reader) in self._columns.items():
            try:
                shown[place] = texts[name] = self._checked(name, reader.read(self._cell(line, place)))
            except Refusal as refusal:
                problems[place] = refusal
        key = None
        if self._key and self._key.place not in problems:
            try:
                check_key(key := self._key.reader.read(self._cell(line, self._key.place)))
                shown[self._key.place] = key
            except Refusal as refusal:
                problems[self._key.place] = refusal
        if problems:
            for place in problems:
                if not line.at(place).is_plain or (line.number, place) in self._body.covered:
                    shown[place] = _IN_DOUBT
            return BadRow(line.number, [self._at(why, line.number, place) for place, why in problems.items()], shown)
        try:
            inputs, content = self._inputs(texts)
        except Refusal as refusal:
            return BadRow(line.number, [refusal.at(f"row {line.number}")], shown)
        others = tuple(self._other_contents(line, texts))
        return Row(line.number, key or content.digest, inputs, content, shown, line, others)

    def _shifted(self, line: Line) -> Refusal | None:
        width = max(place for place, heading in enumerate(self._header.headings) if heading) + 1
        if self._header.sheet.name is not None or not any(tidy(cell.text) for cell in line.cells[width:]):
            return None
        cause = "The row has more cells than the header has names, so its cells may have shifted."
        remedy = "Put quotation marks around a value that holds the separator, or give the column a heading."
        return self._at(Refusal("worklist.malformed", cause, remedy), line.number, width)

    def _cell(self, line: Line, place: int) -> Cell:
        if (covered := self._body.covered.get((line.number, place))) is None or self._reading.merged_cells == "first":
            return line.at(place)
        if self._reading.merged_cells is None:
            cause = f"The cell is merged in {covered.merge}, so it is either {quoted(covered.first.text)} or empty."
            remedy = "Add `--merged-cells all` to give each cell the value, or `--merged-cells first` for just one."
            raise Refusal("worklist.ambiguous", cause, remedy)
        return covered.first

    def _checked(self, name: str, text: str) -> str:
        if not text and name in self._required:
            raise Refusal("param.missing", "The cell is empty.", "Fill it in, or remove the row.")
        for param in self._params[name]:
            param.bind(name, text)
        return text

    def _inputs(self, cells: Mapping[str, str]) -> tuple[dict[str, str], Fingerprint]:
        texts = {name: text for name, text in cells.items() if text}
        files = (name for name in texts if self._columns[name].reader.type == FILE)
        paths = {name: str(self._path.parent / texts[name]) for name in files}
        inputs = checked_inputs(self._plan, {**self._shared, **texts, **paths})
        return inputs, fingerprint(self._plan, inputs)

    def _other_contents(self, line: Line, texts: Mapping[str, str]) -> Iterator[Fingerprint]:
        choices = {}
        for name, (place, reader) in self._columns.items():
            others = reader.other_readings(line.at(place))
            if covered := self._body.covered.get((line.number, place)):
                others = [*reader.other_readings(covered.first), tidy(covered.first.text), ""]
            if others and len(distinct := _distinct(self._params[name][0], [texts[name], *others])) > 1:
                choices[name] = distinct
        if choices:
            oldest = tuple(distinct[-1] for distinct in choices.values())
            for chosen in {oldest, *islice(product(*choices.values()), 1, _OTHER_READINGS)}:
                with suppress(Refusal):
                    yield self._inputs({**texts, **dict(zip(choices, chosen, strict=True))})[1]

    def _duplicate(self, row: Row, other: int) -> BadRow:
        if self._key:
            refusal = Refusal("worklist.duplicate", f"Row {other} has the same key.", "Give each row a key of its own.")
            return BadRow(row.number, [self._at(refusal, row.number, self._key.place)], row.cells)
        remedy = "Remove one or, if both are to be entered, tell them apart with `--key-column HEADING`."
        refusal = Refusal("worklist.duplicate", f"row {row.number}: It is the same as row {other}.", remedy)
        return BadRow(row.number, [refusal], row.cells)

    def _at(self, refusal: Refusal, number: int, place: int) -> Refusal:
        heading = "".join(self._header.headings[place : place + 1])
        name = "" if self._header.sheet.name is None else f" ({cell_name(number, place)})"
        return refusal.at(f"row {number}, column {heading if heading.isprintable() and heading else place + 1}{name}")


def _distinct(param: Param, texts: Iterable[str]) -> list[str]:
    """Those that the parameter takes, and as different values."""
    found: dict[str, str] = {}
    for text in texts:
        with suppress(Refusal):
            bound = param.bind("", text)
            found.setdefault(bound.canonical if isinstance(bound, Value) else text, text)
    return list(found.values())


def _zone(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise Refusal("usage", f"There is no time zone {name!r}.", "Use a name such as America/Chicago.") from None
