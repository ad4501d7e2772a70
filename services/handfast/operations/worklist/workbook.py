"""From an xlsx file (ECMA-376 part 1, section 18) to its sheets.

openpyxl's streaming reader leaves out hidden rows and merged cells, and drops `x005F_` from text; its other reader
holds a whole workbook before any limit can be checked. So the few elements that matter are read here.
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import iterparse
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601, to_excel
from openpyxl.utils.escape import unescape

from handfast.contracts.refusal import Refusal
from handfast.operations.worklist import sizes
from handfast.operations.worklist.formats import is_date
from handfast.operations.worklist.grid import MAX_COLUMNS, Cell, Line, Merge, Sheet, too_large

MAX_UNPACKED_BYTES = 100 << 20
MAX_CELLS = 5_000_000
MAX_SHEETS = 100

_TRUE = ("1", "true")
_EMPTY = Cell()
# Section 18.8.30. Where the reader's own country decides how a date looks, it is given in ISO's order.
_FORMATS = (
    BUILTIN_FORMATS
    | dict.fromkeys((14, *range(27, 32), *range(34, 37), *range(50, 59)), "yyyy-mm-dd")
    | {22: "yyyy-mm-dd hh:mm", 32: "h:mm", 33: "h:mm:ss", 47: "mm:ss.0"}
    | {44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'}  # openpyxl's lacks the semicolons.
)


def worksheets(path: Path, data: bytes) -> list[Sheet]:
    with _explained(path):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise too_large(path, f"{MAX_UNPACKED_BYTES >> 20} MiB once unpacked")
        return _Workbook(path, archive).sheets


class _Workbook:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        self._names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}  # Case does not count.
        self.epoch, self.awaits_calculation = WINDOWS_EPOCH, False
        self.sheets: list[Sheet] = []
        main = dict(self._related("").values())["officeDocument"]
        related, cells, unpacked = self._related(main), 0, 0
        for tag, element in _elements(self._part(main)):
            if tag == "workbookPr" and element.get("date1904") in _TRUE:
                self.epoch = MAC_EPOCH
            elif tag == "calcPr":
                self.awaits_calculation = element.get("fullCalcOnLoad") in _TRUE
            elif tag == "sheet" and (link := next((to for key, to in element.items() if key.endswith("}id")), None)):
                kind, name = related[link]
                if kind != "worksheet":
                    continue
                xml = self._part(name)
                if (unpacked := unpacked + len(xml)) > MAX_UNPACKED_BYTES:
                    raise ValueError("several sheets share one part")
                size = sizes.size_of(xml, sizes.Size(MAX_COLUMNS, MAX_CELLS - cells))
                self.sheets.append(_Worksheet(self, element, xml))
                self.check(size.columns, cells := cells + size.cells)
        parts = {kind: name for kind, name in related.values() if name.lower() in self._names}
        self.formats = self._formats(parts["styles"]) if "styles" in parts else []
        self._strings: list[str] = []
        self._unread = _elements(self._part(parts["sharedStrings"])) if "sharedStrings" in parts else iter(())

    def check(self, columns: int, cells: int) -> None:
        if len(self.sheets) > MAX_SHEETS:
            raise too_large(self.path, f"{MAX_SHEETS} sheets")
        if columns > MAX_COLUMNS:
            raise too_large(self.path, f"{MAX_COLUMNS} columns")
        if cells > MAX_CELLS:
            raise too_large(self.path, f"{MAX_CELLS:,} cells")

    def string(self, index: int) -> str:
        """The shared strings are read only as far as they are needed."""
        while index >= len(self._strings) and (found := next(self._unread, None)):
            if found[0] == "si":
                self._strings.append(_text_of(found[1]))
                found[1].clear()
        return self._strings[index]

    def _part(self, name: str) -> bytes:
        with self._archive.open(self._names[name.lower()]) as part:
            return part.read(MAX_UNPACKED_BYTES)  # With no size, it would unpack more than the part declares.

    def _related(self, source: str) -> dict[str, tuple[str, str]]:
        """By its id, the kind and the name of each part that this one points to."""
        folder, name = posixpath.split(source)
        return {
            link.attrib["Id"]: (
                posixpath.basename(link.attrib["Type"]),
                posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"])).lstrip("/"),
            )
            for tag, link in _elements(self._part(posixpath.join(folder, "_rels", f"{name}.rels")))
            if tag == "Relationship"
        }

    def _formats(self, name: str) -> list[str]:
        """The number format of each style."""
        codes = dict(_FORMATS)
        for tag, element in _elements(self._part(name)):
            if tag == "numFmts":
                codes |= {int(item.attrib["numFmtId"]): _unescaped(item.attrib["formatCode"]) for item in element}
            elif tag == "cellXfs":
                return [codes.get(int(style.get("numFmtId", 0))) or "General" for style in element]
        return []


class _Worksheet(Sheet):
    def __init__(self, book: _Workbook, entry: Element, xml: bytes) -> None:
        super().__init__(_unescaped(entry.attrib["name"]), self._lines(), entry.get("state", "visible") != "visible")
        self._book, self._xml = book, xml

    def surely_has_over(self, rows: int, under: int) -> bool:
        return sizes.has_rows_over(self._xml, rows, under)

    def _lines(self) -> Iterator[Line]:
        number = count = 0
        with _explained(self._book.path):
            for tag, element in _elements(self._xml):
                if tag == "row":
                    before, number = number, int(float(element.get("r", number + 1)))
                    if number <= before:
                        raise ValueError("the rows are out of order")
                    if cells := self._cells(element):
                        self._book.check(len(cells), count := count + len(cells))
                        yield Line(number, cells, _is_hidden(element, "ht"))
                    element.clear()
                elif tag == "col" and _is_hidden(element, "width"):
                    first, last = int(element.attrib["min"]), int(element.attrib["max"])
                    self.hidden_places.update(range(max(first, 1) - 1, min(last, MAX_COLUMNS)))
                elif tag == "mergeCell":
                    self.merges.append(_merge(element.attrib["ref"]))

    def _cells(self, row: Element) -> list[Cell]:
        cells: list[Cell] = []
        space, column = row.tag.removesuffix("row"), 0
        for element in row.findall(f"{space}c"):
            column = coordinate_to_tuple(name)[1] if (name := element.get("r")) else column + 1
            if len(element) and (cell := self._cell(element, space)) is not _EMPTY:
                cells += [_EMPTY] * (column - len(cells))
                cells[column - 1] = cell
        return cells

    def _cell(self, element: Element, space: str) -> Cell:
        book, kind, value = self._book, element.get("t", "n"), element.findtext(f"{space}v")
        code = book.formats[style] if (style := int(element.get("s") or 0)) < len(book.formats) else "General"
        if element.find(f"{space}f") is not None:
            # A program that cannot calculate leaves the result out, or writes 0 and asks that it be done on opening.
            missing = value is None if kind == "str" else not value and kind != "inlineStr"
            if missing or (value == "0" and kind == "n" and book.awaits_calculation):
                return Cell(kind="uncalculated")
        if kind == "inlineStr":
            value = "".join(map(_text_of, element.findall(f"{space}is")))
        if not value:
            return _EMPTY
        match kind:
            case "n":
                return self._number(value, code)
            case "d":
                serial = to_excel(from_ISO8601(value), book.epoch)  # type: ignore[no-untyped-call]
                return self._number(str(serial), code if is_date(code) else "yyyy-mm-dd hh:mm:ss")
            case "b":
                return Cell("TRUE" if value in _TRUE else "FALSE")
            case "e":
                return Cell(value, "error")
        raw = book.string(int(value)) if kind == "s" else value
        text = _unescaped(raw)
        return Cell(text, "text", code, raw if raw != text else "")

    def _number(self, value: str, code: str) -> Cell:
        if not is_date(code):
            # A spreadsheet keeps 15 digits. The rest is the noise of binary fractions.
            stored = str(int(value)) if value.lstrip("-").isdigit() else format(float(value), ".15g")
            return Cell(stored, "number", code)
        serial, epoch = float(value), self._book.epoch
        never_was = epoch == WINDOWS_EPOCH and 60 <= serial < 61  # 29 February 1900.
        if never_was or not 0 <= serial < (epoch.max - epoch).days:
            return Cell("########", "error")
        return Cell(from_excel(serial, epoch).isoformat(), "date", code, value)


def _elements(xml: bytes) -> Iterator[tuple[str, Element]]:
    """Each element as it ends, with its name. Strict and transitional files differ only in their namespaces."""
    for _, element in iterparse(io.BytesIO(xml), forbid_dtd=True):
        yield element.tag.rpartition("}")[2], element


def _text_of(string: Element) -> str:
    """Plain, or in runs of several fonts. A phonetic guide is no part of it."""
    runs = [string, *(run for run in string if run.tag.endswith("}r"))]
    return "".join(part.text or "" for run in runs for part in run if part.tag.endswith("}t"))


def _unescaped(text: str) -> str:
    """`_x000D_` stands for a UTF-16 code unit (section 22.9.2.19). Line breaks become what they are in a CSV file."""
    if "_x" in text:
        text = unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return re.sub("\r\n?", "\n", text) if "\r" in text else text


def _is_hidden(row_or_column: Element, extent: str) -> bool:
    """A filter, a collapsed group and hiding by hand all set the one flag. A size of zero hides it as well."""
    return row_or_column.get("hidden") in _TRUE or float(row_or_column.get(extent) or 1) < 0.5


def _merge(name: str) -> Merge:
    left, top, right, bottom = range_boundaries(name)
    rows = range(top or 1, (bottom or 1 << 20) + 1)
    return Merge(name, rows, range((left or 1) - 1, right or MAX_COLUMNS))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    damage = (zipfile.BadZipFile, zlib.error, ParseError, EOFError, OSError, RuntimeError)
    try:
        yield
    except (*damage, ValueError, LookupError, ArithmeticError, TypeError):
        cause = f"{path} is not an Excel workbook, or is damaged."
        raise Refusal("worklist.format", cause, "Save it again, as .xlsx or as CSV.") from None
