"""A worksheet's size, from its bytes. Parsing a sheet that is past a limit could take a minute; this takes seconds.

It counts only what is spelled as spreadsheets spell it, so it can fall short. The reader checks the limits again.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from openpyxl.utils import column_index_from_string

_PREFIX = re.compile(rb"<(\w+:|)sheetData\b")
_COLUMN = re.compile(rb' r="([A-Z]{1,3})[0-9]')
_ROW_NUMBER = re.compile(rb'row\b[^>]*? r="([0-9]{1,9})"')


class Size(NamedTuple):
    columns: int  # As far as the last value. Mere formatting may go further.
    cells: int  # With the empty ones to the left of a value.


def size_of(xml: bytes, allowed: Size) -> Size:
    """Exact enough to tell whether it is within what is allowed."""
    prefix = _prefix(xml)
    start, value, text = b"<%sc " % prefix, b"</%sv>" % prefix, b"</%st>" % prefix
    rows = xml.count(b"</%srow>" % prefix)
    written = max(sum(xml.count(b"<%sc%c" % (prefix, end)) for end in b" >/"), rows)
    if written > allowed.cells:
        return Size(0, written)
    widest = max((column_index_from_string(name.decode()) for name in set(_COLUMN.findall(xml))), default=0)
    if widest <= allowed.columns and rows * widest <= allowed.cells:
        return Size(widest, written)
    columns = cells = 0
    for row in _rows(xml):
        last = row.rfind(start, 0, max(row.rfind(value), row.rfind(text), 0))
        if last >= 0 and (named := _COLUMN.search(row, last, row.find(b">", last))):
            width = column_index_from_string(named[1].decode())
            columns, cells = max(columns, width), cells + width
            if columns > allowed.columns or cells > allowed.cells:
                break
    return Size(columns, max(cells, written))


def has_rows_over(xml: bytes, limit: int, header: int) -> bool:
    """A row of one repeated value is not counted, since that may be a blank. Nor is the header again."""
    prefix = _prefix(xml)
    if xml.count(b"</%srow>" % prefix) <= limit:
        return False
    values_in = re.compile(rb"<%s[vt](?: [^>/]*)?>\s*([^<\s][^<]*)" % prefix).findall
    top, count, under = [], 0, False
    for place, row in enumerate(_rows(xml), 1):
        values = values_in(row)
        under = under or int((_ROW_NUMBER.findall(row) or [place])[-1]) > header
        if not under:
            top = values
        elif values != top and len(set(values)) > 1 and (count := count + 1) > limit:
            return True
    return False


def _prefix(xml: bytes) -> bytes:
    return found[1] if (found := _PREFIX.search(xml)) else b""


def _rows(xml: bytes) -> Iterator[bytes]:
    start, closing = 0, b"</%srow>" % _prefix(xml)
    while (end := xml.find(closing, start)) >= 0:
        yield xml[start:end]
        start = end + len(closing)
