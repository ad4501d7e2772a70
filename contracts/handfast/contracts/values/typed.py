"""Typed values, held as exact text, and how each type compares with what a read found."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Context, Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from handfast.contracts.values.records import NUMBER, Cell, Number

ScalarType: TypeAlias = Literal["text", "integer", "decimal", "boolean", "date", "datetime"]

EXACT = Context(prec=100_000)  # The default context rounds sums to 28 digits.

INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_INSTANT = re.compile(
    r"(?P<time>[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?)"
    r"(?P<fraction>\.[0-9]{1,30})?(?P<zone>Z|[-+][0-9]{2}(:?[0-9]{2})?)?"
)
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
NO_DATE = ("infinity", "-infinity", "0000-00-00", "0000-00-00 00:00:00")  # How databases say "never".

SPELLING: dict[ScalarType, str] = {
    "text": "text with no NUL character",
    "integer": "a whole number such as 42, with no leading zero or separator",
    "decimal": "a number such as 125.10, with a point and no separator",
    "boolean": "true or false",
    "date": "a date such as 2026-03-04",
    "datetime": "a time with its zone, such as 2026-03-04T09:30:00-05:00",
}


class Moment(NamedTuple):
    """Whole seconds and their fraction, apart, because `datetime` drops digits past the sixth."""

    clock: datetime
    fraction: Decimal


@dataclass(frozen=True, slots=True, repr=False)
class Value:
    type: ScalarType | Literal["file"]  # A file stands for its digest, and compares as text.
    text: str

    def __repr__(self) -> str:
        return f"<{self.type}>"  # So that no traceback or log line can hold it.

    @classmethod
    def parse(cls, type: ScalarType, text: str) -> "Value | None":
        """The value, or None if the text is not how its type is spelled."""
        match type:
            case "text":
                valid: object = not re.search("[\0\ud800-\udfff]", text)
            case "integer":
                valid = INTEGER.fullmatch(text)
            case "decimal":
                valid = DECIMAL.fullmatch(text)
            case "boolean":
                text = text.lower()
                valid = text in ("true", "false")
            case "date":
                valid = _date(text)
            case "datetime":
                valid = _instant(text)
        return cls(type, str(text)) if valid else None

    @classmethod
    def of(cls, cell: Cell) -> "Value | None":
        """A cell as a value of the type that it came with. None for a null, a list or an object."""
        if isinstance(cell, bool):
            return cls("boolean", str(cell).lower())
        if isinstance(cell, Number):
            return cls("integer" if INTEGER.fullmatch(cell) else "decimal", str(cell))
        return cls("text", str(cell)) if isinstance(cell, str) else None

    @property
    def cell(self) -> Cell:
        if self.type == "boolean":
            return self.text == "true"
        return Number(self.text) if self.type in ("integer", "decimal") else self.text

    @property
    def canonical(self) -> str:
        """One spelling for all values that compare as equal."""
        if self.type == "decimal":
            return format(EXACT.plus(Decimal(self.text)).normalize(EXACT), "f")
        if self.type == "datetime" and (instant := _instant(self.text)):
            return f"{instant.clock.isoformat()}+{instant.fraction.normalize(EXACT)}"
        return self.text


def compare(expected: Value | None, cell: Cell) -> bool | None:
    """Whether the cell holds the expected value. None when that cannot be told."""
    if expected is None:
        return cell in (None, "", [])  # A form or a CSV file has no other way to say null.
    if cell is None:
        return False
    if isinstance(cell, list):
        return one_answer([compare(expected, item) for item in cell])
    if (found := Value.of(cell)) is None:
        return None
    if found.text == "" != expected.text:
        return False
    match expected.type:
        case "text" | "file":
            return found.text == expected.text
        case "integer":  # An id: 00123 is a neighbour of 123, not a spelling of it.
            return number(cell) == Decimal(expected.text)
        case "decimal":
            return _same(number(cell), Decimal(expected.text))
        case "boolean":
            return _same(_BOOLEANS.get(found.text.lower()), expected.text == "true")
        case "date" | "datetime" if found.text in NO_DATE:
            return False
        case "date":
            return _same(_date(found.text), _date(expected.text))
        case "datetime":
            return _same(_instant(found.text), _instant(expected.text))


def one_answer(answers: list[bool | None]) -> bool | None:
    """Of several values, we cannot tell which one was meant."""
    return answers[0] if len(answers) == 1 else False if all(answer is False for answer in answers) else None


def number(cell: Cell) -> Decimal | None:
    return Decimal(cell) if isinstance(cell, str) and NUMBER.fullmatch(cell) else None


def ordinal(type: str, text: str) -> Any:
    """What a value of this type is ordered by. None if the text is not one, or the type has no order."""
    if type in ("integer", "decimal"):
        return number(text)
    return _date(text) if type == "date" else _instant(text) if type == "datetime" else None


def _same(found: object, expected: object) -> bool | None:
    return None if found is None else found == expected


def _date(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if _DATE.fullmatch(text) else None
    except ValueError:
        return None


def iso_moment(text: str) -> Moment | None:
    """A date and time as it is written, with or without a zone."""
    if not (parts := _INSTANT.fullmatch(text)):
        return None
    try:
        return Moment(datetime.fromisoformat(parts["time"] + (parts["zone"] or "")), Decimal(parts["fraction"] or 0))
    except ValueError:
        return None


def _instant(text: str) -> Moment | None:
    if (moment := iso_moment(text)) is None or moment.clock.tzinfo is None:
        return None
    try:
        return Moment(moment.clock.astimezone(UTC), moment.fraction)
    except OverflowError:
        return None
