"""From a cell, as a person or a spreadsheet spelled it, to a parameter's text. It never guesses."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from handfast.contracts.refusal import Refusal
from handfast.contracts.values.typed import Value
from handfast.operations.worklist.grid import Cell
from handfast.operations.worklist.reading import Ambiguity, DateOrder, DecimalMark
from handfast.operations.worklist.shown import Readings, readings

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
_CURRENCY = re.compile("[$€£¥]")
_QUOTED_CHARACTERS = 60


def defused(text: str) -> str:
    """Text that no spreadsheet takes for a formula. Reading a worklist undoes it."""
    return text if _PLAIN_NUMBER.fullmatch(text) else _FORMULA_STARTS.sub(r"\1'", text)


def tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", _HARD_SPACE.sub(" ", text).strip(_INVISIBLE))
    kept = _KEPT_AS_TEXT.fullmatch(text)
    return (kept[1] or kept[2] or "") if kept else _GUARDED.sub(r"\1", text)


def quoted(text: str) -> str:
    """A value as a refusal shows it to the person who gave the file."""
    return repr(text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}...")


@dataclass
class ColumnReader:
    """Reads the cells of one column. What it cannot make sense of, it leaves for the parameter to refuse."""

    type: str
    option_name: str  # What to call this column in an option.
    as_typed: bool = False
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    timezone: ZoneInfo | None = None
    as_stored: bool = False
    _currencies: set[str] = field(default_factory=set)

    @property
    def mixes_currencies(self) -> bool:
        return len(self._currencies) > 1

    def read(self, cell: Cell) -> str:
        if cell.kind == "uncalculated":
            remedy = "Open the file in a spreadsheet, have it calculated, and save it again."
            raise Refusal("worklist.damaged", "The cell's formula was never calculated.", remedy)
        both = readings(cell, self.type)
        text = tidy(self._chosen(both))
        if cell.kind == "number" and self.type in ("integer", "decimal"):
            self._note_currencies(*_CURRENCY.findall(both.looks or ""))
            return self._whole(text)
        if cell.kind == "date" and self.type in ("date", "datetime"):
            return self._moment(text) or text
        if self.as_typed or not text:
            return text
        if cell.kind == "error" or _ERROR.fullmatch(text) or "\ufffd" in text:
            cause = f"The cell holds a spreadsheet's error, or has lost a character: {quoted(text)}."
            raise self._damaged(cause, "Type it again")
        match self.type:
            case "text" if _SCIENTIFIC.fullmatch(text):
                cause = f"The spreadsheet has turned this id into the number {text}, and lost digits."
                raise self._damaged(cause, "Format the column as text and type it again")
            case "integer" | "decimal":
                return self._whole(self._number(text))
            case "boolean":
                return _BOOLEANS.get(text.casefold(), text)
            case "date" | "datetime" if Value.parse(self.type, text) is None:
                return self._moment(text) or text
        return text

    def other_readings(self, cell: Cell) -> list[str]:
        """What may have been sent for a workbook's cell under other options, and last, by version 0.1.0."""
        if cell.is_plain:
            return []
        texts = []
        for as_stored in (False, True):
            with suppress(Refusal):
                texts.append(replace(self, as_typed=True, as_stored=as_stored, _currencies=set()).read(cell))
        return [*texts, tidy((cell.raw if cell.kind == "text" else "").replace("x005F_", "") or cell.text)]

    def _chosen(self, both: Readings) -> str:
        if self.as_stored:
            return both.stored
        if both.shown is not None and (self.as_typed or both.doubt is None):
            return both.shown
        shows = "" if both.looks is None else f"shows {quoted(both.looks)} and "
        options = f"`--as-stored {self.option_name}` to send what is stored"
        if both.shown is not None:
            options = f"`--as-typed {self.option_name}` to send what is shown, or {options}"
        cause = f"{both.doubt} It {shows}stores {quoted(both.stored)}."
        choices = ({} if both.shown is None else {"as_typed": "What the sheet shows"}) | {"as_stored": "What it stores"}
        remedy, ask = f"Correct the cell, or add {options}.", f"What is to be sent for {self.option_name}?"
        raise Ambiguity("worklist.damaged", cause, remedy, f"cells.{self.option_name}", ask, choices)

    def _whole(self, number: str) -> str:
        return re.sub(r"\.0+$", "", number) if self.type == "integer" else number

    def _note_currencies(self, *signs: str) -> None:
        self._currencies.update(*signs)
        if self.mixes_currencies and any(signs):
            cause = f"The column mixes currencies: {' and '.join(sorted(self._currencies))}."
            raise Refusal("worklist.ambiguous", cause, "Give the amounts in one.")

    def _number(self, text: str) -> str:
        if _SCIENTIFIC.fullmatch(text):
            remedy = "Show all of its digits in the spreadsheet, and save the file again."
            raise Refusal("worklist.damaged", "The number is in scientific form, and may have lost digits.", remedy)
        plain = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)  # Two ways in which ledgers write a credit.
        amount = _AMOUNT.fullmatch(plain.replace("\u2212", "-").replace("\u2019", "'"))
        if amount is None or (amount["sign"] and amount["late"]):
            return text
        self._note_currencies(amount["before"], amount["after"])
        sign = "-" if "-" in (amount["sign"], amount["late"]) else ""
        numbers = {}
        for mark in [self.decimal_mark] if self.decimal_mark else _NUMBER_FORMS:
            if parts := _NUMBER_FORMS[mark].fullmatch(amount["digits"]):
                whole = re.sub(r"\D", "", parts["whole"]) or "0"
                numbers[mark] = sign + (f"{whole}.{parts['part']}" if parts["part"] else whole)
        if len(set(numbers.values())) > 1:
            cause = f"{quoted(text)} is {numbers['point']} with a decimal point, and {numbers['comma']} with a comma."
            remedy = "Say which mark comes before the decimals: `--decimal-mark point` or `--decimal-mark comma`."
            choices = {"point": "A point, as in 1,200.50", "comma": "A comma, as in 1.200,50"}
            ask = "Which mark comes before the decimals?"
            raise Ambiguity("worklist.ambiguous", cause, remedy, "decimal_mark", ask, choices)
        if not numbers and self.decimal_mark:
            cause = f"The number is not written with a decimal {self.decimal_mark}."
            raise Refusal("worklist.ambiguous", cause, "Correct it, or `--decimal-mark`.")
        return next(iter(numbers.values()), text)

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
        days = []
        for year, month, day in [(first, second, third)] if len(first) == 4 else allowed:
            with suppress(ValueError):
                days.append(date(int(year), int(month), int(day)))
        if len(set(days)) > 1:
            cause = f"{quoted(text)} is {days[0]} with its day first, and {days[1]} with its month first."
            remedy = "Say which: `--date-order dmy` or `--date-order mdy`."
            choices = {"dmy": f"The day: {days[0].day} {days[0]:%B}", "mdy": f"The month: {days[1].day} {days[1]:%B}"}
            raise Ambiguity("worklist.ambiguous", cause, remedy, "date_order", "What comes first in a date?", choices)
        return days.pop() if days else None

    def _zoned(self, moment: datetime) -> datetime:
        if moment.tzinfo:
            return moment
        if self.timezone is None:
            remedy, ask = (
                "Name it, as in `--timezone Europe/Paris`.",
                "In which zone are the times, such as Europe/Paris?",
            )
            raise Ambiguity("worklist.ambiguous", "The time has no zone.", remedy, "timezone", ask, {})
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
