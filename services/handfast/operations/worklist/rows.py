"""From a worklist's file to each run's parameters and key. Every row is checked before any is used."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.process.inputs import checked_inputs, required_inputs, sure_to_be_skipped
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import Param, as_texts
from handfast.contracts.values.stored_file import FILE
from handfast.contracts.values.typed import Value
from handfast.operations.runs.inputs import Fingerprint, fingerprint
from handfast.operations.runs.run_keys import check_key
from handfast.operations.worklist.body import in_ranges
from handfast.operations.worklist.cells import quoted, tidy
from handfast.operations.worklist.columns import Columns
from handfast.operations.worklist.grid import Cell, Line, cell_name
from handfast.operations.worklist.reading import Ambiguity, Reading
from handfast.operations.worklist.sheets import unreadable
from handfast.operations.worklist.table import MAX_PROBLEMS_SHOWN, BadRow, Member, Row, Table, refuse_rows

_IN_DOUBT = "#VALUE!"  # In the results, which can be run: as plain text, a cell would no longer be refused.
_OTHER_READINGS = 16  # Of one row.
_EMPTY = Refusal("param.missing", "The cell is empty.", "Fill it in, or remove the row.")


class _Read(NamedTuple):
    """One row of the file, cell by cell."""

    line: Line
    shown: list[str]
    texts: dict[int, str]  # By place, for each cell that could be read.
    problems: list[Refusal]


def read_table(
    path: Path,
    plan: Plan,
    shared: Mapping[str, str],
    reading: Reading,
    *,
    skip_bad_rows: bool = False,
    data: bytes | None = None,
) -> Table:
    """`shared` holds the parameters that are the same for every row. With `data`, the path is only a name."""
    columns = Columns(path, data, plan, shared, reading)
    if data is not None and (files := [name for name in columns.of_fields if columns.fields[name].type == FILE]):
        cause = f"The column {files[0]} names files, and an upload cannot bring those with it."
        raise Refusal("worklist.files", cause, "Run it with `handfast run --worklist`, where the files are.")
    return _Reader(path, plan, shared, reading, columns).table(path.name if data is None else str(path), skip_bad_rows)


class _Reader:
    def __init__(self, path: Path, plan: Plan, shared: Mapping[str, str], reading: Reading, columns: Columns) -> None:
        self._path, self._plan, self._shared, self._reading = path, plan, shared, reading
        self._columns, self._header, self._fields = columns, columns.header, columns.fields
        self._places = {name: column.place for name, column in columns.of_fields.items()}
        self._inputs = {name: place for name, place in self._places.items() if not self._fields[name].of_list}
        self._body = columns.body

    def table(self, name: str, skip_bad_rows: bool) -> Table:
        hidden = self._hidden_rows()
        rows: dict[str, Row] = {}
        bad: list[BadRow] = []
        for group in self._groups(line for line in self._body.lines if not (line.hidden and hidden)):
            row = self._row(group)
            if not isinstance(row, Row):
                bad += row
            elif (first := rows.setdefault(row.key, row)) is not row:
                bad += self._duplicate(row, first.number)
                if skip_bad_rows and first.content != row.content:  # Either could be the right one.
                    bad += self._duplicate(first, row.number)
            if len(bad) > MAX_PROBLEMS_SHOWN and not skip_bad_rows:
                break
        # Where currencies are mixed, no row is surely in the right one.
        if bad and (not skip_bad_rows or any(reader.mixes_currencies for reader in self._columns.used.values())):
            problems = (problem for row in bad for problem in row.problems)
            raise refuse_rows(self._path, [problem for problem in problems if problem.code != "worklist.bad_group"])
        if not rows and not bad:
            cause = f"{self._path} has no {'visible ' * bool(hidden)}rows under its header."
            raise Refusal("worklist.empty", cause, "Check that it is the right file.")
        skipped = {row.number: row for row in bad}
        good = [row for row in rows.values() if row.number not in skipped]
        headings, used, by_content = self._header.headings, frozenset(self._columns.used), self._columns.key is None
        return Table(name, headings, used, good, list(skipped.values()), hidden, by_content)

    def _hidden_rows(self) -> list[int]:
        """Those to leave out."""
        hidden = [line.number for line in self._body.lines if line.hidden]
        if hidden and self._reading.hidden_rows is None:
            rows = f"row{'s' * (len(hidden) > 1)} {in_ranges(hidden)}"
            cause = f"{self._path} hides {rows}, by a filter, in a collapsed group or by hand."
            remedy = "Add `--hidden-rows skip` to run only what is visible, or `--hidden-rows include` to run all."
            choices = {"skip": "Only the rows that are visible", "include": "All rows"}
            raise Ambiguity("worklist.hidden", cause, remedy, "hidden_rows", "Which rows are to be run?", choices)
        return hidden if self._reading.hidden_rows == "skip" else []

    def _groups(self, lines: Iterable[Line]) -> Iterable[list[_Read]]:
        if (column := self._columns.group) is None:
            return ([self._read(line)] for line in lines)
        groups: dict[str | None, list[_Read]] = {}
        for read in map(self._read, lines):
            groups.setdefault(read.texts.get(column.place), []).append(read)
        if strays := groups.get(None):  # Any group could be the one that lacks them, so skipping them will not do.
            raise refuse_rows(self._path, [problem for read in strays for problem in read.problems])
        return groups.values()

    def _read(self, line: Line) -> _Read:
        shown = [tidy(line.at(place).text) for place in range(len(self._header.headings))]
        if problem := self._shifted(line):
            whole = ",".join(cell.text for cell in line.cells)
            return _Read(line, [whole, *[_IN_DOUBT] * len(shown)], {}, [problem])
        for place, cell in enumerate(line.cells):
            if problem := unreadable(cell.text, self._reading.encoding):
                return _Read(line, shown, {}, [self._at(problem, line.number, place)])
        texts: dict[int, str] = {}
        problems: dict[int, Refusal] = {}
        for place, reader in self._columns.used.items():
            try:
                shown[place] = texts[place] = self._checked(place, reader.read(self._cell(line, place)))
            except Refusal as refusal:
                problems[place] = refusal
        problems |= dict.fromkeys(self._left_blank(texts), _EMPTY)
        for place in problems:
            if not line.at(place).is_plain or (line.number, place) in self._body.covered:
                shown[place] = _IN_DOUBT
        return _Read(line, shown, texts, [self._at(why, line.number, place) for place, why in problems.items()])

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
            ask, choices = "Which cells of a merge have its value?", {"all": "All of them", "first": "Only the first"}
            raise Ambiguity("worklist.ambiguous", cause, remedy, "merged_cells", ask, choices)
        return covered.first

    def _checked(self, place: int, text: str) -> str:
        names = [name for name, own in self._places.items() if own == place]
        for name in names if text else ():
            for param in self._fields[name].params:
                param.bind(name, text)
        group, key = self._columns.group, self._columns.key
        if group and place == group.place and not text:
            raise Refusal("param.missing", "The row names no group.", "Fill the cell in, or remove the row.")
        if key and place == key.place and (text or not group):
            if not text and any(self._fields[name].is_required for name in names):
                raise _EMPTY
            check_key(text)
        return text

    def _left_blank(self, texts: Mapping[int, str]) -> Iterator[int]:
        """What a row needs whatever other rows hold: each field of its item or, if it stands alone, each input."""
        lists = {self._fields[name].of_list for name, place in self._places.items() if texts.get(place) != ""}
        for name, place in self._places.items():
            field = self._fields[name]
            is_due = field.of_list in lists if field.of_list else self._columns.group is None
            if field.is_required and is_due and texts.get(place) == "":
                yield place

    def _row(self, group: list[_Read]) -> Row | list[BadRow]:
        first, key = group[0], self._columns.key
        shared = {} if any(read.problems for read in group) else self._shared_cells(group)
        if not any(read.problems for read in group):
            cells = {name: shared[place] for name, place in self._inputs.items()}
            members, lists = self._items(group)
            try:
                first.problems.extend(self._missing(first.line, cells, shared))
                if not first.problems:
                    params, texts, content = self._sealable(cells, lists)
                    others = () if self._columns.group else tuple(self._other_contents(first.line, cells))
                    named = shared[key.place] if key else content.digest
                    return Row(members, named, params, texts, content, first.line, others)
            except Refusal as refusal:
                first.problems.append(refusal.at(f"row {first.line.number}"))
        faulty = in_ranges(read.line.number for read in group if read.problems)
        others_fault = Refusal("worklist.bad_group", f"Its group has a fault in row {faulty}.", "Correct that row.")
        return [BadRow(read.line.number, read.problems or [others_fault], read.shown) for read in group]

    def _shared_cells(self, group: list[_Read]) -> dict[int, str]:
        """What the rows say together. An export often fills these in only once, so a blank contradicts nothing."""
        params = {place: self._fields[name].params[0] for name, place in self._inputs.items()}
        if key := self._columns.key:
            params[key.place] = Param(type="text")
        agreed = {}
        for place, param in params.items():
            first, *others = [read for read in group if read.texts[place]] or group[:1]
            agreed[place] = text = first.texts[place]
            for read in others:
                if read.texts[place] != text and len(_distinct(param, [text, read.texts[place]])) > 1:
                    theirs = f"row {first.line.number} of the same group has {quoted(text)}"
                    cause, remedy = f"It has {quoted(read.texts[place])}, and {theirs}.", "Make them agree."
                    read.problems.append(self._at(Refusal("worklist.disagree", cause, remedy), read.line.number, place))
        return agreed

    def _items(self, group: list[_Read]) -> tuple[tuple[Member, ...], dict[str, list[object]]]:
        """A row gives each list one item, unless all of that list's cells are blank."""
        members = []
        lists: dict[str, list[object]] = {name: [] for name in self._columns.lists}
        for read in group:
            filled = {name: read.texts[place] for name, place in self._places.items() if read.texts[place]}
            member = Member(read.line.number, read.shown, {}, {})
            for listed, items in lists.items():
                if own := {name: text for name, text in filled.items() if self._fields[name].of_list == listed}:
                    item = {self._fields[name].in_item: text for name, text in own.items()}
                    items.append(item.get(None, item))
                    member.fields.update(own)
                    member.positions[listed] = len(items)
            members.append(member)
        return tuple(members), lists

    def _missing(self, line: Line, cells: Mapping[str, str], shared: Mapping[int, str]) -> Iterator[Refusal]:
        """The blanks that a step would take. One that only a skipped step takes is no fault."""
        places = {key.place} if (key := self._columns.key) and not shared[key.place] else set()
        if blank := [name for name, text in cells.items() if not text]:
            given = {**self._shared, **{name: text for name, text in cells.items() if text}}
            needed = required_inputs(self._plan, sure_to_be_skipped(self._plan, given))
            places.update(self._inputs[name] for name in blank if name in needed)
        return (self._at(_EMPTY, line.number, place) for place in sorted(places))

    def _sealable(
        self, cells: Mapping[str, str], lists: Mapping[str, object]
    ) -> tuple[dict[str, str | None], dict[str, str], Fingerprint]:
        files = (name for name, text in cells.items() if text and self._fields[name].type == FILE)
        paths = {name: str(self._path.absolute().parent / cells[name]) for name in files}
        blanks = dict.fromkeys(name for name in self._fields if not self._fields[name].of_list)
        filled = {name: text for name, text in cells.items() if text}
        params = blanks | filled | paths | as_texts(lists, self._plan.graph.for_each.values()) | dict(self._shared)
        texts = checked_inputs(self._plan, params)
        return params, texts, fingerprint(self._plan, texts)

    def _other_contents(self, line: Line, texts: Mapping[str, str]) -> Iterator[Fingerprint]:
        choices = {}
        for name, (place, reader) in self._columns.of_fields.items():
            others = reader.other_readings(line.at(place))
            if covered := self._body.covered.get((line.number, place)):
                others = [*reader.other_readings(covered.first), tidy(covered.first.text), ""]
            if others and len(distinct := _distinct(self._fields[name].params[0], [texts[name], *others])) > 1:
                choices[name] = distinct
        if choices:
            oldest = tuple(distinct[-1] for distinct in choices.values())
            for chosen in {oldest, *islice(product(*choices.values()), 1, _OTHER_READINGS)}:
                with suppress(Refusal):
                    yield self._sealable({**texts, **dict(zip(choices, chosen, strict=True))}, {})[2]

    def _duplicate(self, row: Row, other: int) -> list[BadRow]:
        if key := self._columns.key:
            refusal = Refusal("worklist.duplicate", f"Row {other} has the same key.", "Give each row a key of its own.")
            return row.as_bad(self._at(refusal, row.number, key.place))
        remedy = "Remove one or, if both are to be entered, tell them apart with `--key-column HEADING`."
        return row.as_bad(Refusal("worklist.duplicate", f"row {row.number}: It is the same as row {other}.", remedy))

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
