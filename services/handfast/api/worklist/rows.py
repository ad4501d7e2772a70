"""From a worklist's file to each row's parameters and key. Every row is checked before any is used."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from handfast.api.inputs import Fingerprint, fingerprint
from handfast.api.runs import check_key
from handfast.api.worklist.cells import ColumnReader, DateOrder, DecimalMark, tidy
from handfast.api.worklist.sheets import Cell, Sheet, is_undecoded, read_sheets, wrong_encoding
from handfast.contracts.encoding import Model
from handfast.contracts.params import Param, as_texts
from handfast.contracts.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.stored_file import FILE

MAX_ROWS = 50_000
MAX_PROBLEMS_SHOWN = 20
HEADER_WITHIN_ROWS = 50


class Reading(Model):
    """How to read a worklist, where the file itself does not say."""

    key_column: str | None = None  # Else a row's key is its content.
    columns: dict[str, str] = {}  # Parameter: the heading of its column, if that is not its name.
    sheet: str | None = None
    encoding: str | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    timezone: str | None = None
    as_typed: tuple[str, ...] = ()  # Columns whose text is taken as it stands.


@dataclass(frozen=True, repr=False)
class Row:
    number: int
    key: str
    texts: dict[str, str]
    content: Fingerprint
    cells: list[str]  # One for each heading, to show again in the results.


@dataclass(frozen=True)
class Table:
    headings: list[str]
    used: frozenset[int]
    rows: list[Row] = field(repr=False)

    @property
    def ignored(self) -> list[str]:
        return [heading for place, heading in enumerate(self.headings) if heading and place not in self.used]


class _Header(NamedTuple):
    sheet: Sheet
    number: int
    headings: list[str]
    found: frozenset[str]


class _Column(NamedTuple):
    place: int
    reader: ColumnReader


def plain(heading: str) -> str:
    """`Referral No.`, `referral_no` and `ReferralNo` are one heading."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def read_table(path: Path, plan: Plan, shared: Mapping[str, str], reading: Reading) -> Table:
    """`shared` holds the parameters that are the same for every row."""
    return _Reader(path, plan, shared, reading).table()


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

    def table(self) -> Table:
        header = self._header()
        columns = self._columns(header)
        key = self._key_column(header, columns)
        rows: dict[str, Row] = {}
        problems: list[Refusal] = []
        for number, cells in list(self._body(header)):  # Too many are refused before the costly checks.
            if found := list(self._add(number, cells, header, columns, key, rows)):
                problems += found
            if len(problems) > MAX_PROBLEMS_SHOWN:
                break
        if problems:
            raise refuse_rows(self._path, problems)
        if not rows:
            raise Refusal(
                "worklist.empty", f"{self._path} has no rows under its header.", "Check that it is the right file."
            )
        used = frozenset(column.place for column in (*columns.values(), key) if column)
        return Table(header.headings, used, list(rows.values()))

    def _header(self) -> _Header:
        """The first row that names every required column, in the one sheet or by the one separator that has it."""
        sheets = read_sheets(self._path, self._reading.encoding)
        if (wanted_sheet := self._reading.sheet) is not None:
            sheets = [sheet for sheet in sheets if plain(sheet.name or "") == plain(wanted_sheet)]
            if not sheets:
                raise Refusal("worklist.sheet", f"{self._path} has no sheet {wanted_sheet!r}.", "Correct `--sheet`.")
        required = {plain(self._titles[name]) for name in self._required}
        known = {plain(title) for title in (*self._titles.values(), self._reading.key_column) if title}
        fitting, nearest, malformed = [], None, None
        for sheet in sheets:
            try:
                for number, cells in islice(sheet.rows, HEADER_WITHIN_ROWS):
                    headings = [tidy(cell.text) for cell in cells]
                    header = _Header(sheet, number, headings, frozenset(known.intersection(map(plain, headings))))
                    if header.found and header.found >= required:
                        fitting.append(header)
                        break
                    if len(header.found) > len(nearest.found if nearest else ()):
                        nearest = header
            except Refusal as refusal:  # Split by the wrong separator, a sound file can look malformed.
                malformed = malformed or refusal
        if len(names := [header.sheet.name for header in fitting if header.sheet.name]) > 1:
            cause = f"{self._path} has these columns on several sheets: {', '.join(names)}."
            raise Refusal("worklist.ambiguous", cause, "Choose one with `--sheet NAME`.")
        if fitting:
            return max(fitting, key=lambda header: len(header.found))
        raise malformed if malformed and nearest is None else self._no_header(nearest)

    def _no_header(self, nearest: _Header | None) -> Refusal:
        if nearest and any(map(is_undecoded, nearest.headings)):
            return wrong_encoding(self._reading.encoding).at(f"{self._path}, row {nearest.number}")
        found = nearest.found if nearest else ()
        missing = [name for name in self._required or self._params if plain(self._titles[name]) not in found]
        place = f"{self._path}, row {nearest.number}: the header" if nearest else f"{self._path} has no header: it"
        name = next(iter(missing), "NAME")
        return Refusal(
            "worklist.column_missing",
            f"{place} has no column for {', '.join(self._titles[name] for name in missing) or 'any parameter'}.",
            f"Add it, or name it with `--column {name}=HEADING`, or give all rows one value with `--param {name}=...`.",
        )

    def _columns(self, header: _Header) -> dict[str, _Column]:
        columns = {}
        for name, params in self._params.items():
            title = self._titles[name]
            if plain(title) not in header.found and name not in self._reading.columns:
                continue
            if name in self._shared:
                cause = f"{name} is both a column of {self._path} and a parameter for all rows."
                raise Refusal("worklist.ambiguous", cause, "Give it in one way.")
            # Where one step takes text and another a number, the number's spelling suits both.
            kind = next((param.type for param in params if param.type != "text"), "text")
            columns[name] = self._column(header, title, name, kind)
        return columns

    def _key_column(self, header: _Header, columns: Mapping[str, _Column]) -> _Column | None:
        if (title := self._reading.key_column) is None:
            return None
        same = (column for name, column in columns.items() if plain(title) in (plain(name), plain(self._titles[name])))
        return next(same, None) or self._column(header, title, plain(title), "text")

    def _column(self, header: _Header, title: str, name: str, kind: str) -> _Column:
        places = [place for place, heading in enumerate(header.headings) if plain(heading) == plain(title)]
        if len(places) > 1:
            places = [place for place in places if header.headings[place] == title and title != name] or places
        if len(places) != 1:
            cause = f"{self._path}, row {header.number}: the header has {len(places) or 'no'} columns named {title}."
            raise Refusal("worklist.column_missing" if not places else "worklist.ambiguous", cause, "It needs one.")
        reading = self._reading
        as_typed = not {plain(name), plain(title)}.isdisjoint(map(plain, reading.as_typed))
        reader = ColumnReader(kind, name, as_typed, reading.date_order, reading.decimal_mark, _zone(reading.timezone))
        return _Column(places[0], reader)

    def _body(self, header: _Header) -> Iterator[tuple[int, list[Cell]]]:
        """Without empty rows, or the header again, as where two exports were pasted together."""
        count, headings = 0, [plain(heading) for heading in header.headings]
        for number, cells in header.sheet.rows:
            empty = not any(tidy(cell.text) for cell in cells)
            if empty or [plain(cell.text) for cell in cells] == headings:
                continue
            if (count := count + 1) > MAX_ROWS:
                raise Refusal("file.too_large", f"{self._path} has over {MAX_ROWS:,} rows.", "Split it.")
            yield number, cells + [Cell()] * (len(headings) - len(cells))

    def _add(
        self,
        number: int,
        cells: list[Cell],
        header: _Header,
        columns: Mapping[str, _Column],
        key_column: _Column | None,
        rows: dict[str, Row],
    ) -> Iterator[Refusal]:
        """Add a row to `rows`, or yield what is wrong with it."""

        def at(refusal: Refusal, place: int) -> Refusal:
            heading = header.headings[place] if place < len(header.headings) else ""
            return refusal.at(f"row {number}, column {heading if heading.isprintable() and heading else place + 1}")

        for place, cell in enumerate(cells):
            if is_undecoded(cell.text):
                yield at(wrong_encoding(self._reading.encoding), place)
                return
        width = max(place for place, heading in enumerate(header.headings) if heading) + 1
        if header.sheet.name is None and any(tidy(cell.text) for cell in cells[width:]):
            cause = "The row has more cells than the header has names, so its cells may have shifted."
            remedy = "Put quotation marks around a value that holds the separator, or give the column a heading."
            yield at(Refusal("worklist.malformed", cause, remedy), width)
            return
        texts, sound = dict(self._shared), True
        for name, (place, reader) in columns.items():
            try:
                texts |= self._param(name, reader.read(cells[place]))
            except Refusal as refusal:
                sound = False
                yield at(refusal, place)
        if not sound:
            return
        paths = [name for name, column in columns.items() if column.reader.type == FILE]
        try:
            beside = {name: str(self._path.parent / texts[name]) for name in paths if name in texts}
            inputs = self._plan.check_inputs(as_texts(texts) | beside)
            content = fingerprint(self._plan, inputs)
        except Refusal as refusal:
            yield refusal.at(f"row {number}")
            return
        try:
            key = key_column.reader.read(cells[key_column.place]) if key_column else content.digest
            check_key(key)
        except Refusal as refusal:
            yield at(refusal, key_column.place if key_column else 0)
            return
        if key not in rows:
            shown = [tidy(cell.text) for cell in cells[: len(header.headings)]]
            for name, column in columns.items():
                shown[column.place] = texts.get(name, "")
            rows[key] = Row(number, key, inputs, content, shown)
        elif key_column:
            cause = f"Row {rows[key].number} has the same key."
            yield at(Refusal("worklist.duplicate", cause, "Give each row a key of its own."), key_column.place)
        else:
            cause = f"row {number}: It is the same as row {rows[key].number}."
            remedy = "Remove one or, if both are to be entered, tell them apart with `--key-column HEADING`."
            yield Refusal("worklist.duplicate", cause, remedy)

    def _param(self, name: str, text: str) -> dict[str, str]:
        if not text and name in self._required:
            raise Refusal("param.missing", "The cell is empty.", "Fill it in, or remove the row.")
        for param in self._params[name]:
            param.bind(name, text)
        return {name: text} if text else {}


def _zone(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise Refusal("usage", f"There is no time zone {name!r}.", "Use a name such as America/Chicago.") from None
