"""`stored_as`: how a system changes what it is given, and so how a given value is compared with a record.

A rule never pairs the records of two reads, and never says whether a field changed between them.
"""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from handfast.contracts.encoding import Model
from handfast.contracts.values.records import Cell
from handfast.contracts.values.stored_dates import checked_format, same_time, zone_named
from handfast.contracts.values.typed import NO_DATE, Value, compare, iso_moment, number, one_answer

_ACCENTS = re.compile("[\u0300-\u036f]")
_LEADING_ZEROS = re.compile(r"^(-?)0+(?=[0-9])")
_DAY = re.compile(r"(?<![0-9])([0-9]{1,2}|[0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2}|[0-9]{4})(?![0-9])")
_UUID = re.compile(r"\{?((?:[0-9a-fA-F]{4}-?){8})\}?")
# In text, what reads as an amount whose sign or point matters. 555.010.0199 and E11.9 do not.
_AMOUNT = re.compile(r"(?<![\w.,)])(?:-?(?:[0-9][0-9,]*)?\.[0-9]+|-?[0-9][0-9.]*,[0-9]+|-[0-9]+)(?![.,]?[0-9])")


def _separators(given: str) -> str:
    if any(map(str.isalnum, unicodedata.normalize("NFKD", given.casefold()))):
        raise ValueError('it should hold only separators, such as "-. ()", and no letter or digit')
    return given


def _known_zone(name: str) -> str:
    zone_named(name)
    return name


class StoredAs(Model):
    caseless: bool = False
    trimmed: bool = False  # White space at either end.
    padded: bool = False  # Spaces at the end.
    single_spaced: bool = False
    zero_padded: bool = False
    unicode: bool = False  # Composed or decomposed. Not compatibility forms, in which 10² is 102.
    unaccented: bool = False
    line_ends: bool = False
    uuid: bool = False
    false_for_empty: bool = False
    exact: bool = False  # Whatever its column's type says.
    without: Annotated[str, StringConstraints(min_length=1, max_length=64), AfterValidator(_separators)] | None = None
    date: Annotated[str, StringConstraints(max_length=64), AfterValidator(checked_format)] | None = None
    zone: Annotated[str, StringConstraints(max_length=64), AfterValidator(_known_zone)] | None = None

    def __or__(self, other: "StoredAs") -> "StoredAs":
        return self.model_copy(update={name: setting for name, setting in other if setting})

    def compare(self, expected: Value | None, cell: Cell) -> bool | None:
        """Whether the cell is how the system would hold the expected value. None when that cannot be told."""
        if cell is False and self.false_for_empty and (expected is None or expected.type != "boolean"):
            cell = ""
        if expected and isinstance(cell, list):
            return one_answer([self.compare(expected, item) for item in cell])
        if not isinstance(cell, str):
            return compare(expected, cell)
        held = self._spaced(cell)
        if expected is None or expected.type == "boolean":
            return compare(expected, held)
        if expected.type in ("integer", "decimal"):
            return self._same_amount(expected, held)
        if (self.date or self.zone) and held and held not in NO_DATE and (when := _as_time(expected)):
            return same_time(when, held, self.date or "iso", zone_named(self.zone) if self.zone else None)
        if expected.type in ("date", "datetime"):
            return compare(expected, held)
        return self._same_text(self._spaced(expected.text), held)

    def amount(self, cell: Cell) -> Decimal | None:
        """The number that a cell holds. Only separators between groups of three digits are dropped."""
        if not isinstance(cell, str):
            return None
        text = self._spaced(cell)
        if self.without and "." not in self.without:  # Or 1.250 could be either of two amounts.
            marks = f"[{re.escape(self.without)}]"
            if re.fullmatch(rf"-?[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+(\.[0-9]+)?", text):
                text = text[0] + re.sub(marks, "", text[1:])
        return number(self._unpadded(text))

    def _same_amount(self, expected: Value, held: str) -> bool | None:
        if (amount := self.amount(held)) is not None:
            return amount == Decimal(expected.text)
        return None if set(self.without or "") & set(held) else compare(expected, held)

    def _same_text(self, given: str, held: str) -> bool | None:
        given, held = self._lettered(given), self._lettered(held)
        if self._unpadded(given) == self._unpadded(held):
            return True
        dropping = str.maketrans("", "", self.without or "")
        bare_given, bare_held = (self._unpadded(text.translate(dropping)) for text in (given, held))
        if bare_given != bare_held:
            return False
        return None if not bare_given or _separators_matter(given, held) else True

    def _spaced(self, text: str) -> str:
        if self.line_ends:
            text = re.sub(r"\r\n?", "\n", text)
        if self.single_spaced:
            return " ".join(text.split())
        return text.strip() if self.trimmed else text.rstrip(" ") if self.padded else text

    def _lettered(self, text: str) -> str:
        if self.uuid and (found := _UUID.fullmatch(text)):
            return found[1].replace("-", "").lower()
        if self.unicode or self.unaccented:
            text = unicodedata.normalize("NFD", text)
        if self.caseless:
            text = text.casefold()
        return _ACCENTS.sub("", text) if self.unaccented else text

    def _unpadded(self, text: str) -> str:
        return _LEADING_ZEROS.sub(r"\1", text) if self.zero_padded else text


def _separators_matter(one: str, other: str) -> bool:
    """They are also what tells 1.50 from 150, 1/11/2026 from 11/1/2026, and -05:00 from +05:00."""
    days = _DAY.findall(one), _DAY.findall(other)
    instants = iso_moment(one.upper()), iso_moment(other.upper())
    return _AMOUNT.findall(one) != _AMOUNT.findall(other) or any(a and b and a != b for a, b in (days, instants))


def _as_time(value: Value) -> Value | None:
    """A date that a capability writes out, or that was handed on as text, is a date too."""
    return Value.parse("date", value.text) or Value.parse("datetime", value.text)


_WORDS = [name for name, setting in StoredAs.model_fields.items() if setting.annotation is bool]


def _spelled_out(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given not in _WORDS:
        raise ValueError(f'a rule is one of {", ".join(_WORDS)}, or like {{without: "- "}} or {{date: "%d/%m/%Y"}}')
    return {str(given): True}


Rule = Annotated[StoredAs, BeforeValidator(_spelled_out)]


def combined(rules: Iterable[StoredAs]) -> StoredAs:
    whole = StoredAs()
    for rule in rules:
        if twice := [name for name, setting in rule if setting and getattr(whole, name)]:
            raise ValueError(f"`{twice[0]}` is given twice")
        whole |= rule
    return whole


class Column(NamedTuple):
    """What a database says of a column, so that a capability need not."""

    stores: StoredAs | None = None  # By its type.
    finds: StoredAs | None = None  # By its collation, which picks records and changes no value.


class Comparison(NamedTuple):
    """How one field is compared."""

    rule: StoredAs | None = None  # None is exact, and quick.
    doubt: StoredAs | None = None  # Values that are equal only by this may or may not be the same.

    @classmethod
    def of(cls, stated: StoredAs | None, column: Column, *, picking: bool) -> "Comparison":
        if stated and stated.exact:
            return cls(stated)
        rule = stated | column.stores if stated and column.stores else stated or column.stores
        if not picking or column.finds is None:
            return cls(rule)
        # Peña and Pena are one to many a collation, and may well be two people.
        sure = (rule or StoredAs()) | column.finds.model_copy(update={"unaccented": False})
        return cls(sure, sure | column.finds if column.finds.unaccented else None)

    def __call__(self, expected: Value | None, cell: Cell) -> bool | None:
        same = self.rule.compare(expected, cell) if self.rule else compare(expected, cell)
        return None if same is False and self.doubt and self.doubt.compare(expected, cell) else same

    def amount(self, cell: Cell) -> Decimal | None:
        return self.rule.amount(cell) if self.rule else number(cell)
