"""From a CSV or xlsx file to its rows of cells. Nothing here knows what a column means."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.operations.worklist.grid import MAX_COLUMNS, Cell, Line, Sheet, too_large
from handfast.operations.worklist.reading import Ambiguity
from handfast.services.site.files import read_bytes

MAX_FILE_BYTES = 20 << 20

_SEPARATORS = ",;\t|"
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_UTF_16 = re.compile(b"%s|%s|(.\0){2}|(\0.){2}" % (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
_UNREADABLE = re.compile("[\0\ud800-\udfff]")


def read_sheets(path: Path, encoding: str | None, data: bytes | None = None) -> list[Sheet]:
    if data is None:
        data = read_bytes(path, MAX_FILE_BYTES)
    elif len(data) > MAX_FILE_BYTES:
        raise too_large(path, f"{MAX_FILE_BYTES >> 20} MiB")
    if data.startswith(_OLD_EXCEL):
        cause = f"{path} is an old or a password-protected Excel file."
        raise Refusal("worklist.format", cause, "Save it as .xlsx with no password, or as CSV.")
    if data.startswith(_ZIP):
        from handfast.operations.worklist.workbook import worksheets  # Importing openpyxl takes a while.

        return worksheets(path, data)
    try:
        # Bytes that do not decode are kept, so that the refusal can name their row and column.
        text = data.decode(encoding or "utf-8", "surrogateescape").removeprefix("\ufeff")
    except LookupError:
        cause = f"There is no text encoding named {str(encoding)[:40]!r}."
        raise Refusal("usage", cause, "Use one such as cp1252 or utf-16.") from None
    except UnicodeError:
        raise _wrong_encoding(encoding).at(path) from None
    if "\0" in text and _UTF_16.match(data):
        raise _wrong_encoding(encoding).at(f"{path}, row 1, column 1")
    return [Sheet(None, _split(path, text, separator)) for separator in _SEPARATORS]


def unreadable(text: str, encoding: str | None) -> Refusal | None:
    """What is wrong with a cell, if it is not text at all."""
    if not (found := _UNREADABLE.search(text)):
        return None
    if found[0] != "\0":
        return _wrong_encoding(encoding)
    remedy = "Remove it, or export the file again: it may be damaged."
    return Refusal("worklist.encoding", "The cell holds a NUL character (U+0000).", remedy)


def _wrong_encoding(encoding: str | None) -> Refusal:
    remedy = (
        'Save it as "CSV UTF-8", or name its encoding: `--encoding cp1252` for plain CSV from Windows, '
        '`--encoding utf-16` for "Unicode text".'
    )
    cause = f"The text is not {encoding or 'UTF-8'}."
    choices = {"cp1252": "As plain CSV, on Windows", "utf-16": 'As "Unicode text"'}
    return Ambiguity("worklist.encoding", cause, remedy, "encoding", "How was the file saved?", choices)


def _split(path: Path, text: str, separator: str) -> Iterator[Line]:
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1):
            if len(row) > MAX_COLUMNS:
                raise too_large(path, f"{MAX_COLUMNS} columns")
            yield Line(number, [Cell(cell) for cell in row])
    except csv.Error as error:
        cause = f"{path}, row {number + 1}: a quotation mark is out of place, or a cell is huge ({error})."
        raise Refusal("worklist.malformed", cause, "Correct that row, or save the file again.") from None
