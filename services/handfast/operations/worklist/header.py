"""Finding a worklist's header: the first row that names every required column, in the one sheet that has it."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.refusal import Refusal
from handfast.operations.worklist.cells import tidy
from handfast.operations.worklist.grid import Sheet
from handfast.operations.worklist.reading import Ambiguity
from handfast.operations.worklist.sheets import unreadable

HEADER_WITHIN_ROWS = 50


class Header(NamedTuple):
    sheet: Sheet
    number: int
    headings: list[str]
    found: frozenset[str]  # The wanted headings that it has, made plain.


class Wanted(NamedTuple):
    titles: Mapping[str, str]  # The heading of each parameter.
    required: list[str]
    key_column: str | None
    lists: Collection[str] = ()  # Those that a group of rows could give, instead of a column.


def plain(heading: str) -> str:
    """`Referral No.`, `referral_no` and `ReferralNo` are one heading."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def headers_in(
    path: Path, sheets: Iterable[Sheet], wanted: Wanted, encoding: str | None, *, skip_hidden: bool
) -> Iterable[Header]:
    """The header of each sheet that has one. It refuses if none has."""
    required = {plain(wanted.titles[name]) for name in wanted.required}
    known = {plain(title) for title in (*wanted.titles.values(), wanted.key_column) if title}
    any_fits, nearest, malformed = False, None, None
    widest: list[str] = []  # The likeliest header, if no row names any wanted column.
    for sheet in sheets:
        fitting = None
        try:
            for line in islice(sheet.lines, HEADER_WITHIN_ROWS):
                skipped = sheet.hidden_places if skip_hidden else ()
                headings = ["" if place in skipped else tidy(cell.text) for place, cell in enumerate(line.cells)]
                header = Header(sheet, line.number, headings, frozenset(known.intersection(map(plain, headings))))
                if header.found and header.found >= required:
                    fitting = header
                    break
                if len(header.found) > len(nearest.found if nearest else ()):
                    nearest = header
                widest = max(widest, list(filter(None, headings)), key=len)
        except Refusal as refusal:
            if sheet.name is not None:
                raise
            malformed = malformed or refusal  # Split by the wrong separator, a sound file can look malformed.
        if fitting:
            any_fits = True
            yield fitting
    if not any_fits:
        raise malformed if malformed and nearest is None else _no_header(path, wanted, nearest, widest, encoding)


def the_one(path: Path, headers: list[Header], *, was_named: bool) -> Header:
    """Of a CSV file, the split that finds most. Of a workbook, the only sheet that could be meant."""
    if len(names := [header.sheet.name for header in headers if header.sheet.name]) > 1:
        cause = f"{path} has these columns on several sheets: {', '.join(names)}."
        remedy, choices = "Choose one with `--sheet NAME`.", {name: name for name in names}
        raise Ambiguity("worklist.ambiguous", cause, remedy, "sheet", "Which sheet is to be run?", choices)
    header = max(headers, key=lambda header: len(header.found))
    if header.sheet.hidden and not was_named:
        cause = f"{path} has these columns only on a hidden sheet, {header.sheet.name}."
        name = header.sheet.name or ""
        remedy = f'If that one is meant, add `--sheet "{name}"`.'
        raise Ambiguity("worklist.hidden", cause, remedy, "sheet", "Which sheet is to be run?", {name: name})
    return header


def _no_header(path: Path, wanted: Wanted, nearest: Header | None, widest: list[str], encoding: str | None) -> Refusal:
    if nearest and (refusal := unreadable("".join(nearest.headings), encoding)):
        return refusal.at(f"{path}, row {nearest.number}")
    found, titles = nearest.found if nearest else (), wanted.titles
    missing = [name for name in wanted.required or titles if plain(titles[name]) not in found]
    place = f"{path}, row {nearest.number}: the header" if nearest else f"{path} has no header: it"
    name = next(iter(missing), "NAME")
    code, headings = "worklist.column_missing", nearest.headings if nearest else widest
    cause = f"{place} has no column for {', '.join(titles[name] for name in missing) or 'any parameter'}."
    if name in wanted.lists:
        remedy = f"If each row is one item of {name}, name the column that its rows share: `--group-by HEADING`."
        ask = f"Each row is one of the {name}. Which column says which rows belong together?"
        return Ambiguity(code, cause, remedy, "group_by", ask, {heading: heading for heading in headings if heading})
    remedy = f"Add it, or name it with `--column {name}=HEADING`, or give all rows one value with `--param {name}=...`."
    spare = {heading: heading for heading in headings if heading and plain(heading) not in found}
    if not (missing and spare) or unreadable("".join(spare), encoding):
        return Refusal(code, cause, remedy)
    return Ambiguity(code, cause, remedy, f"columns.{name}", f"Which column holds {name}?", spare)
