"""From a CSV or xlsx file to its rows of cells. Nothing here knows what a column means."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, time
from pathlib import Path
from typing import Any, Literal, NamedTuple

from handfast.contracts.refusal import Refusal
from handfast.services.runtime.files import read_bytes

MAX_FILE_BYTES = 20 << 20
MAX_UNPACKED_BYTES = 100 << 20
MAX_COLUMNS = 500
MAX_CELLS = 5_000_000
MAX_SHEETS = 100

_SEPARATORS = ",;\t|"
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class Cell(NamedTuple):
    text: str = ""
    kind: Literal["text", "number", "date", "uncalculated"] = "text"  # In a CSV file, all is text.
    format: str = ""  # How the spreadsheet shows a number.


class Sheet(NamedTuple):
    """A worksheet, or one way to split a CSV file. Rows are numbered as a spreadsheet shows them."""

    name: str | None
    rows: Iterator[tuple[int, list[Cell]]]


def read_sheets(path: Path, encoding: str | None) -> list[Sheet]:
    data = read_bytes(path, MAX_FILE_BYTES)
    if data.startswith(_OLD_EXCEL):
        cause = f"{path} is an old or a password-protected Excel file."
        raise Refusal("worklist.format", cause, "Save it as .xlsx with no password, or as CSV.")
    if data.startswith(_ZIP):
        return _workbook(path, data)
    try:
        # Bytes that do not decode are kept, so that the refusal can name their row and column.
        text = data.decode(encoding or "utf-8", "surrogateescape").removeprefix("\ufeff")
    except LookupError:
        cause = f"There is no text encoding named {str(encoding)[:40]!r}."
        raise Refusal("usage", cause, "Use one such as cp1252 or utf-16.") from None
    except UnicodeError:
        raise wrong_encoding(encoding).at(path) from None
    if (nul := text.find("\0")) >= 0:
        raise wrong_encoding(encoding).at(f"{path}, row {text.count(chr(10), 0, nul) + 1}, column 1")
    return [Sheet(None, _split(path, text, separator)) for separator in _SEPARATORS]


def wrong_encoding(encoding: str | None) -> Refusal:
    remedy = (
        'Save it as "CSV UTF-8", or name its encoding: `--encoding cp1252` for plain CSV from Windows, '
        '`--encoding utf-16` for "Unicode text".'
    )
    return Refusal("worklist.encoding", f"The text is not {encoding or 'UTF-8'}.", remedy)


def is_undecoded(text: str) -> bool:
    return re.search("[\ud800-\udfff]", text) is not None


def _split(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[Cell]]]:
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1):
            if len(row) > MAX_COLUMNS:
                raise _too_large(path, f"{MAX_COLUMNS} columns")
            yield number, [Cell(cell) for cell in row]
    except csv.Error as error:
        cause = f"{path}, row {number + 1}: a quotation mark is out of place, or a cell is huge ({error})."
        raise Refusal("worklist.malformed", cause, "Correct that row, or save the file again.") from None


def _workbook(path: Path, data: bytes) -> list[Sheet]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise _too_large(path, f"{MAX_UNPACKED_BYTES >> 20} MiB once unpacked")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions that it drops.
            return list(_worksheets(path, data))
    except Refusal:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML readers raise.
        cause = f"{path} is not an Excel workbook, or is damaged."
        raise Refusal("worklist.format", cause, "Save it again, as .xlsx or as CSV.") from None


def _worksheets(path: Path, data: bytes) -> Iterator[Sheet]:
    from openpyxl import load_workbook

    room = MAX_CELLS
    # Read twice: among the values, a formula that was never calculated looks like an empty cell.
    with (
        closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as values,
        closing(load_workbook(io.BytesIO(data), read_only=True)) as formulas,
    ):
        if len(values.worksheets) > MAX_SHEETS:
            raise _too_large(path, f"{MAX_SHEETS} sheets")
        for sheet, written in zip(values.worksheets, formulas.worksheets, strict=True):
            rows = []
            for number, pair in enumerate(zip(_all_rows(sheet), _all_rows(written), strict=True), 1):
                if (room := room - len(pair[0]) - 1) < 0:
                    raise _too_large(path, f"{MAX_CELLS:,} cells")
                if any(cell.value is not None for cell in pair[0][MAX_COLUMNS:]):  # Mere formatting may go further.
                    raise _too_large(path, f"{MAX_COLUMNS} columns")
                if cells := list(map(_cell, pair[0][:MAX_COLUMNS], pair[1])):
                    rows.append((number, cells))
            yield Sheet(sheet.title, iter(rows))


def _all_rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs declare a size that is smaller than what they wrote.
    yield from sheet.iter_rows()


def _cell(cell: Any, written: Any) -> Cell:
    match cell.value:
        case None:
            return Cell(kind="uncalculated" if written.data_type == "f" and cell.data_type == "n" else "text")
        case bool(value):
            return Cell(str(value).upper())
        case int(value):
            return Cell(str(value), "number", cell.number_format)
        case float(value):  # A spreadsheet shows 15 digits. The rest is the noise of binary fractions.
            return Cell(format(value, ".15g"), "number", cell.number_format)
        case date() | time() as value:
            return Cell(value.isoformat(), "date")
        case value:
            return Cell(str(value))


def _too_large(path: Path, limit: str) -> Refusal:
    return Refusal("file.too_large", f"{path} is larger than the limit of {limit}.", "Split it.")
