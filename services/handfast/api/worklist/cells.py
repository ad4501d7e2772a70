"""From a cell, as a person or a spreadsheet spelled it, to a parameter's text. It never guesses."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

from handfast.api.worklist.sheets import Cell
from handfast.contracts.refusal import Refusal
from handfast.contracts.values import Value

DateOrder: TypeAlias = Literal["dmy", "mdy"]
DecimalMark: TypeAlias = Literal["point", "comma"]

# Where a spreadsheet could see a formula: at the start of a cell, whichever separator it splits by.
_FORMULA_STARTS = re.compile(r"(^|[;\t\r\n])(?=[' ]*[-+=@])")
_GUARDED = re.compile(r"(^|[;\t\r\n])'(?=[' ]*[-+=@])")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?")

_KEPT_AS_TEXT = re.compile(r"=\"([^\"]*)\"|'([0-9]+)")  # Two ways in which exports protect leading zeros.
_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|#{2,})")
_SCIENTIFIC = re.compile(r"[-+]?[0-9]([.,][0-9]+[eE][-+]?|[eE][-+])[0-9]{1,3}")
_HARD_SPACE = re.compile("[\xa0\u202f\u2007]")
_INVISIBLE = " \t\n\r\u3000\u200b\u200e\u200f\ufeff"
_AMOUNT = re.compile(
    r"(?P<sign>[-+]?) ?(?P<before>[$€£¥]?) ?(?P<late>-?)(?P<digits>[0-9., ']{0,200}[0-9]) ?(?P<after>[$€£¥]?)"
)
_WHOLE = "[0-9]*|[1-9][0-9]{0,2}(?P<by>[%s' ])([0-9]{2,3}(?P=by))*[0-9]{3}"  # Perhaps in groups, as in 1,20,000.
_NUMBER_FORMS = {
    "point": re.compile(rf"(?P<whole>{_WHOLE % ','})(\.(?P<part>[0-9]+))?"),
    "comma": re.compile(rf"(?P<whole>{_WHOLE % '.'})(,(?P<part>[0-9]+))?"),
}
_NUMERIC_DATE = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_WITH_TIME = re.compile(r"(?P<day>.+?),?[T ](?P<time>[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?) ?(?P<rest>.*)")
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), "true") | dict.fromkeys(("false", "no", "n", "0"), "false")
_EXACT_DIGITS = 15  # A spreadsheet turns the rest of a number's digits to zeros.


def defused(text: str) -> str:
    """Text that no spreadsheet takes for a formula. Reading a worklist undoes it."""
    return text if _PLAIN_NUMBER.fullmatch(text) else _FORMULA_STARTS.sub(r"\1'", text)


def tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", _HARD_SPACE.sub(" ", text).strip(_INVISIBLE))
    kept = _KEPT_AS_TEXT.fullmatch(text)
    return (kept[1] or kept[2] or "") if kept else _GUARDED.sub(r"\1", text)


@dataclass
class ColumnReader:
    """Reads the cells of one column. What it cannot make sense of, it leaves for the parameter to refuse."""

    type: str
    option_name: str  # What to call this column in an option.
    as_typed: bool = False
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    timezone: ZoneInfo | None = None
    _currencies: set[str] = field(default_factory=set)

    def read(self, cell: Cell) -> str:
        text = tidy(cell.text)
        if cell.kind == "uncalculated":
            remedy = "Open the file in a spreadsheet and save it again."
            raise Refusal("worklist.damaged", "The cell's formula was never calculated.", remedy)
        if self.as_typed or not text:
            return text
        if _ERROR.fullmatch(text) or "\ufffd" in text:
            raise self._damaged("The cell holds a spreadsheet's error, or has lost a character.", "Type it again")
        match self.type:
            case "text":
                return self._text(cell, text)
            case "integer" | "decimal":
                number = self._stored_number(cell) if cell.kind == "number" else self._number(text)
                return re.sub(r"\.0+$", "", number) if self.type == "integer" else number
            case "boolean":
                return _BOOLEANS.get(text.casefold(), text)
            case "date" | "datetime" if Value.parse(self.type, text) is None:
                return self._moment(text) or text
        return text

    def _text(self, cell: Cell, text: str) -> str:
        retype = "Format the column as text and type it again"
        if cell.kind == "date":
            raise self._damaged("The spreadsheet has turned this text into a date.", retype)
        if _SCIENTIFIC.fullmatch(text) or (cell.kind == "number" and len(text) > _EXACT_DIGITS):
            raise self._damaged("The spreadsheet has turned this id into a number, and lost digits.", retype)
        if cell.kind != "number" or cell.format in ("General", "@"):
            return text
        if not (zeros := re.fullmatch(r"(0+)(\.0+)?", cell.format)):
            raise self._damaged("The spreadsheet shows this number otherwise than it stores it.", retype)
        whole, point, part = self._stored_number(cell).partition(".")
        return whole.zfill(len(zeros[1])) + point + part

    def _stored_number(self, cell: Cell) -> str:
        """With as many decimals as the spreadsheet shows, but never rounded to them."""
        number = Decimal(cell.text)
        if not number.is_finite() or number.adjusted() >= _EXACT_DIGITS or "%" in cell.format:
            raise self._damaged("The number has lost digits, or is shown as a percentage.", "Type it again as text")
        whole, _, part = format(number, "f").partition(".")
        shown = re.search(r"0\.(0+)", cell.format)
        return f"{whole}.{part.ljust(len(shown[1]) if shown else 0, '0')}".rstrip(".")

    def _number(self, text: str) -> str:
        if _SCIENTIFIC.fullmatch(text):
            remedy = "Show all of its digits in the spreadsheet, and save the file again."
            raise Refusal("worklist.damaged", "The number is in scientific form, and may have lost digits.", remedy)
        plain = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)  # Two ways in which ledgers write a credit.
        amount = _AMOUNT.fullmatch(plain.replace("\u2212", "-").replace("\u2019", "'"))
        if amount is None or (amount["sign"] and amount["late"]):
            return text
        self._currencies.update(amount["before"], amount["after"])
        if len(self._currencies) > 1:
            raise Refusal("worklist.ambiguous", "The column mixes currencies.", "Give the amounts in one.")
        readings = set()
        for mark in [self.decimal_mark] if self.decimal_mark else _NUMBER_FORMS:
            if parts := _NUMBER_FORMS[mark].fullmatch(amount["digits"]):
                whole = re.sub(r"\D", "", parts["whole"]) or "0"
                readings.add(f"{whole}.{parts['part']}" if parts["part"] else whole)
        if len(readings) > 1:
            cause = "The mark in this number could separate thousands or decimals."
            remedy = "Say which mark comes before the decimals: `--decimal-mark point` or `--decimal-mark comma`."
            raise Refusal("worklist.ambiguous", cause, remedy)
        if not readings and self.decimal_mark:
            cause = f"The number is not written with a decimal {self.decimal_mark}."
            raise Refusal("worklist.ambiguous", cause, "Correct it, or `--decimal-mark`.")
        sign = "-" if "-" in (amount["sign"], amount["late"]) else ""
        return sign + readings.pop() if readings else text

    def _moment(self, text: str) -> str | None:
        timed = _WITH_TIME.fullmatch(" ".join(text.split()))
        day = self._date(timed["day"] if timed else text)
        clock = _time(timed["time"], timed["rest"]) if timed else None
        if day is None or (timed and clock is None):
            return None
        if self.type == "date":
            return day.isoformat() if clock in (None, time()) else None
        return self._zoned(datetime.combine(day, clock)).isoformat() if clock is not None else None

    def _date(self, text: str) -> date | None:
        if not (parts := _NUMERIC_DATE.fullmatch(text)):
            for form in _NAMED_MONTHS:
                with suppress(ValueError):
                    return datetime.strptime(re.sub(r"[-,. ]+", " ", text), form).date()  # noqa: DTZ007
            return None
        first, _, second, third = parts.groups()
        if len(first) != 4 and len(third) != 4:
            remedy = "Format the column to show four digits, and save the file again."
            raise Refusal("worklist.ambiguous", "The date does not say which part is its year, or its century.", remedy)
        orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
        allowed = [orders[self.date_order]] if self.date_order else list(orders.values())
        days = set()
        for year, month, day in [(first, second, third)] if len(first) == 4 else allowed:
            with suppress(ValueError):
                days.add(date(int(year), int(month), int(day)))
        if len(days) > 1:
            cause = "The date could have its day or its month first."
            raise Refusal("worklist.ambiguous", cause, "Say which: `--date-order dmy` or `--date-order mdy`.")
        return days.pop() if days else None

    def _zoned(self, moment: datetime) -> datetime:
        if moment.tzinfo:
            return moment
        if self.timezone is None:
            raise Refusal("worklist.ambiguous", "The time has no zone.", "Name it, as in `--timezone Europe/Paris`.")
        zoned = moment.replace(tzinfo=self.timezone)
        if zoned.utcoffset() != zoned.replace(fold=1).utcoffset():
            cause = "The clocks changed then, so this time came twice or not at all."
            raise Refusal("worklist.ambiguous", cause, "Add its offset, as in 01:30-05:00.")
        return zoned

    def _damaged(self, cause: str, remedy: str) -> Refusal:
        return Refusal("worklist.damaged", cause, f"{remedy} or, if it is right, add `--as-typed {self.option_name}`.")


def _time(clock: str, rest: str) -> time | None:
    hour, _, minutes = clock.partition(":")
    if half := re.fullmatch(r"([AP])M ?(.*)", rest.upper()):
        if not 1 <= int(hour) <= 12:
            return None
        hour, rest = str(int(hour) % 12 + 12 * (half[1] == "P")), half[2]
    try:
        return time.fromisoformat(f"{hour:0>2}:{minutes}{rest.replace('UTC', 'Z')}")
    except ValueError:
        return None
