"""A workbook's cell has two readings: what it shows and what it stores. This gives both, as a parameter takes them."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from handfast.operations.worklist.formats import Shown, date_parts, show_date, show_number, show_text
from handfast.operations.worklist.grid import Cell

EXACT_DIGITS = 15  # A spreadsheet turns the rest of a number's digits to zeros.

_NOISE_PLACES = 5  # A difference this far past the last digit shown comes from binary arithmetic.
_CALENDARS_AGREE = date(1900, 3, 1)
_PADDED = re.compile(r"0+(\.0+)?")


class Readings(NamedTuple):
    looks: str | None  # On the screen. None if that is not known.
    shown: str | None  # None if what is shown is no value of this type.
    stored: str
    doubt: str | None = None  # Why neither may be sent unasked.


def readings(cell: Cell, type: str) -> Readings:
    if cell.kind == "date":
        return _of_date(cell, type)
    if cell.kind == "number":
        return _of_number(cell, type)
    looks = show_text(cell.text, cell.format)
    same = looks.strip() == cell.text.strip()
    return Readings(looks, looks, cell.text, None if same else "The cell's format changes its text.")


def _of_number(cell: Cell, type: str) -> Readings:
    value = Decimal(cell.text)
    if not value.is_finite() or value.adjusted() >= EXACT_DIGITS:
        stored = f"{value:f}"
        return Readings(None, stored, stored, "The number is too long for a spreadsheet, and may have lost digits.")
    stored, shown = f"{value:f}", show_number(value, cell.format)
    if shown is None:
        return Readings(None, None, stored, "The number is shown in a special format.")
    agrees = _agrees(shown, value)
    if cell.format.lower() in ("general", "@"):
        # How many digits appear depends on the column's width. Only an unending fraction was surely never typed.
        if not (agrees and shown.number) and value.adjusted() > -10 and len(value.as_tuple().digits) < EXACT_DIGITS - 1:
            return Readings(stored, stored, stored)
        agrees = agrees and bool(shown.number or not value)
    if type not in ("integer", "decimal") and not (type == "boolean" and shown.number is not None):
        is_plain = shown.text == f"{shown.number or 0:f}" or _PADDED.fullmatch(cell.format)
        doubt = None if agrees and is_plain else "The spreadsheet shows this number otherwise than it stores it."
        return Readings(shown.text, shown.text, stored, doubt)
    if shown.is_percentage:
        fraction = None if shown.number is None else f"{shown.number.scaleb(-2).normalize():f}"
        return Readings(shown.text, fraction, stored, "The number is shown as a percentage.")
    number = shown.text and (None if shown.number is None else f"{shown.number:f}")
    number = stored if type == "boolean" and agrees else number
    return Readings(shown.text, number, stored, None if agrees else "The number is not shown as it is stored.")


def _agrees(shown: Shown, value: Decimal) -> bool:
    if shown.number is None or not shown.text:
        return False
    places = len(f"{shown.number:f}".partition(".")[2])
    return abs(shown.number - value) < Decimal(1).scaleb(-places - _NOISE_PLACES)


def _of_date(cell: Cell, type: str) -> Readings:
    has_day = "T" in cell.text
    moment = datetime.fromisoformat(cell.text if has_day else f"{date.min}T{cell.text}")
    parts = date_parts(cell.format)
    looks = show_date(moment, float(cell.raw), cell.format) if has_day or parts.isdisjoint("ymdw") else None
    stored = cell.text if type == "datetime" else cell.text.removesuffix("T00:00:00")
    if type not in ("date", "datetime"):
        return Readings(looks, looks, stored, "The spreadsheet has turned this into a date or a time.")
    if not (has_day and parts.issuperset("ymd")):
        return Readings(looks, None, stored, "The cell does not show a whole date.")
    if moment.date() < _CALENDARS_AGREE:
        return Readings(looks, None, stored, "Spreadsheets differ by a day on dates before March 1900.")
    if "0" not in parts and "s" in parts:
        visible = (moment + timedelta(seconds=0.5)).replace(microsecond=0)
    elif "0" not in parts:
        visible = datetime.combine(moment, time(moment.hour * ("h" in parts), moment.minute * ("n" in parts)))
    else:
        visible = moment
    hides_time = type == "datetime" and abs(visible - moment) > timedelta(milliseconds=5)
    return Readings(looks, visible.isoformat(), stored, "The cell hides part of its time." if hides_time else None)
