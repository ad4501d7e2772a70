"""What a spreadsheet shows for a value under a number format (ECMA-376 part 1, section 18.8.31).

It writes as in English, with a decimal point. Where it cannot tell, as for a fraction, it says None.
"""

import calendar
import operator
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import NamedTuple

from handfast.contracts.values.typed import EXACT

_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|(?P<padding>[_*].)|\[\$(?P<currency>[^]-]*)(-(?P<locale>[^]]*))?\]'
    r"|\[(?P<test>[<>]=?|<>|=) *(?P<bound>-?[0-9]+(\.[0-9]+)?)\]|(?P<colour>\[(?!(h+|m+|s+)\]|dbnum|natnum)[^]]*\])"
    r"|(?P<code>general|am/pm|a/p|e[-+]|\[[^]]*\]|y+|m+|d+|h+|s+|[0#?.,%@/;ebg])|(?P<other>.)",
    re.IGNORECASE | re.DOTALL,
)
_TESTS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_DIGITS = ("0", "#", "?")
_NO_DIGIT = {"0": "0", "#": "", "?": " "}
_OF_NUMBERS = {"", *_DIGITS, ".", ",", "%", "general"}
_OF_DATES = re.compile(r"[ymdhns]+|\[[hmns]+\]")
_NEGATIVE = re.compile(r"\D*\([^()]*\d[^()]*\)\D*|\D*[-\u2212].*|.*[-\u2212]\D{0,4}")
_ENGLISH = re.compile("[0-9a-f]{0,2}09|en(-[a-z]+)?", re.IGNORECASE)
_OTHER_SYSTEM = re.compile("(?!10[0-9a-f]{3}$)[0-9a-f]{5,}|.*,.*", re.IGNORECASE)  # Of calendar or of numerals.
_SYSTEM_DATES = {"f800": "yyyy-mm-dd", "x-sysdate": "yyyy-mm-dd", "f400": "hh:mm:ss", "x-systime": "hh:mm:ss"}
_GENERAL_DIGITS = 10  # In a column that is wide enough.


class Shown(NamedTuple):
    text: str
    number: Decimal | None  # What a person would take it for, if that is a plain number.
    is_percentage: bool = False


class _Token(NamedTuple):
    code: str  # In lower case. Empty for text that is shown as it is.
    text: str


class _Section(NamedTuple):
    tokens: tuple[_Token, ...]
    condition: tuple[str, Decimal] | None
    locale: str

    @property
    def codes(self) -> list[str]:
        return [token.code for token in self.tokens]


@lru_cache(maxsize=1024)
def is_date(code: str) -> bool:
    return bool(date_parts(code))


@lru_cache(maxsize=1024)
def date_parts(code: str) -> frozenset[str]:
    """Which it shows of y, m, d, w (the weekday), h, n (minutes), s and 0 (a fraction of a second)."""
    codes = _with_minutes(_sections(code)[0].codes)
    parts = {"w" if code.startswith("ddd") else code.strip("[")[0] for code in codes if _OF_DATES.fullmatch(code)}
    extras = {"0": "0", "e": "y"}  # `e` is the year of an era.
    return frozenset(parts and parts | {extras[code] for code in codes if code in extras})


def show_text(text: str, code: str) -> str:
    sections = _sections(code)
    if len(sections) < 4 and "@" not in sections[-1].codes:
        return text
    return "".join(text if token.code == "@" else token.text for token in sections[-1].tokens)


def show_number(value: Decimal, code: str) -> Shown | None:
    section, sign = _section_for(value, _sections(code))
    if section is None or _OTHER_SYSTEM.fullmatch(section.locale):
        return None
    tokens = [_Token("general", "") if token.code == "@" else token for token in section.tokens]
    codes = [token.code for token in tokens]
    if not _OF_NUMBERS.issuperset(codes):  # A fraction, a power of ten, or a date.
        return None
    size = abs(value) * 100 if "%" in codes else abs(value)
    if "general" in codes:
        number = _rounded(size, max(_GENERAL_DIGITS - max(size.adjusted() + 1, 1), 0)).normalize(EXACT)
        texts = [f"{number:f}" if token.code == "general" else token.text for token in tokens]
    elif set(codes) & set(_DIGITS):
        number, texts = _fill(size, tokens)
    else:
        text = (sign if any(token.text.strip() for token in tokens) else "") + "".join(token.text for token in tokens)
        is_dash = re.fullmatch(r"[^\w-]*[-\u2013\u2014]\W*|\W*0(\.0+)?\W*", text) is not None  # A ledger's zero.
        return Shown(text.strip(), Decimal(0) if is_dash else None)
    text = ((sign if number else "") + "".join(texts)).strip()
    literals = "".join(token.text if not token.code else "#" for token in tokens)
    if re.search(r"[0-9]|#\.+#", literals):  # Mere text that reads as part of the number.
        return Shown(text, None)
    is_negative = _NEGATIVE.fullmatch(re.sub(r"[^\W\d]-", "", text) if value > 0 else text)  # Not so in `R-0012`.
    return Shown(text, -number if is_negative and number else number, "%" in codes)


def show_date(moment: datetime, serial: float, code: str) -> str | None:
    section, *others = _sections(code)
    codes = _with_minutes(section.codes)
    names_months = any(code.startswith(("mmm", "ddd")) for code in codes)
    foreign = section.locale and not _ENGLISH.fullmatch(section.locale) and names_months
    if foreign or _OTHER_SYSTEM.fullmatch(section.locale) or section.condition or (others and not serial):
        return None
    places = min(codes.count("0"), 3)
    moment += timedelta(seconds=0.5 / 10**places if "s" in date_parts(code) else 0)
    seconds = int(serial * 86_400 + 0.5 / 10**places)
    hour = (moment.hour - 1) % 12 + 1 if {"am/pm", "a/p"} & set(codes) else moment.hour
    numbers = {"m": moment.month, "d": moment.day, "h": hour, "n": moment.minute, "s": moment.second}
    elapsed = {"h": seconds // 3600, "n": seconds // 60, "s": seconds}
    month, day = calendar.month_name[moment.month], calendar.day_name[moment.weekday()]
    half = "AM" if moment.hour < 12 else "PM"
    words = {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": day[:3], "dddd": day, "@": ""}
    words |= {"yy": f"{moment.year % 100:02}", "yyyy": str(moment.year), "am/pm": half}
    fraction, texts = iter(f"{moment.microsecond:06}"), []
    for part, token in zip(codes, section.tokens, strict=True):
        if part in ("", ".", ",", "/"):
            texts.append(token.text)
        elif part in words:
            texts.append(words[part])
        elif part == "0":
            texts.append(next(fraction, "0"))
        elif part[0] in numbers and len(part) <= 2:
            texts.append(str(numbers[part[0]]).zfill(len(part)))
        elif part[0] == "[" and part[1] in elapsed and len(set(part)) == 3:
            texts.append(str(elapsed[part[1]]).zfill(len(part) - 2))
        else:
            return None
    return "".join(texts).strip()


@lru_cache(maxsize=1024)
def _sections(code: str) -> tuple[_Section, ...]:
    """For positive numbers, negative ones, zero and text, unless conditions say otherwise."""
    sections: list[_Section] = []
    tokens: list[_Token] = []
    condition, locale = None, ""
    for found in [*_TOKEN.finditer(code), None]:
        if found is None or found["code"] == ";":
            sections.append(_Section(tuple(tokens), condition, locale))
            tokens, condition, locale = [], None, ""
        elif found["code"]:
            tokens.append(_Token(found["code"].lower(), found["code"]))
        elif found["test"]:
            condition = (found["test"], Decimal(found["bound"]))
        elif found["padding"]:
            tokens.append(_Token("", " " if found["padding"][0] == "_" else ""))
        elif (found["locale"] or "").lower() in _SYSTEM_DATES:
            return _sections(_SYSTEM_DATES[found["locale"].lower()])
        elif not found["colour"]:
            locale = (found["locale"] or "").lstrip("0") or locale
            tokens.append(_Token("", found["quoted"] or found["escaped"] or found["currency"] or found["other"] or ""))
    return tuple(sections)


def _section_for(value: Decimal, sections: tuple[_Section, ...]) -> tuple[_Section | None, str]:
    """The section, and the minus sign that is put before it. A section for negative numbers spells its own."""
    sign = "-" if value < 0 else ""
    sections = sections[:-1] if len(sections) > 1 and "@" in sections[-1].codes else sections[:3]
    if any(section.condition for section in sections):
        if sign:  # Spreadsheets differ on whether the sign is shown.
            return None, sign
        for place, section in enumerate(sections):
            test = section.condition or (("<", Decimal(0)) if place == 1 and len(sections) == 3 else None)
            if test is None or _TESTS[test[0]](value, test[1]):
                return section, ""
        return None, ""
    if sign and len(sections) > 1:
        return sections[1], ""
    return sections[2 if not value and len(sections) > 2 else 0], sign


def _fill(size: Decimal, tokens: list[_Token]) -> tuple[Decimal, list[str]]:
    """The number as it is rounded, and each token's text with the digits put in."""
    codes, texts = [token.code for token in tokens], [token.text for token in tokens]
    point = codes.index(".") if "." in codes else len(codes)
    slots = [place for place, code in enumerate(codes) if code in _DIGITS]
    before, after = [place for place in slots if place < point], [place for place in slots if place > point]
    grouped = False
    for place in (place for place, code in enumerate(codes) if code == "," and place > slots[0]):
        texts[place] = ""
        if before and place < before[-1]:
            grouped = True
        elif place < point or place > slots[-1]:  # A comma after the digits shows the number in thousands.
            size = size.scaleb(-3)
    whole, _, part = f"{_rounded(size, len(after)):f}".partition(".")
    whole, part = whole.lstrip("0"), part.rstrip("0")
    for index, place in enumerate(after):
        texts[place] = part[index : index + 1] or _NO_DIGIT[codes[place]]
    if point < len(codes):  # Excel shows a point with nothing after it, and LibreOffice does not.
        texts[point] = ("" if before else whole) + ("." if any(texts[place] for place in after) else "")
    written = 0
    for index, place in enumerate(reversed(before), 1):
        digits = whole[::-1][index - 1 : None if place == before[0] else index] or _NO_DIGIT[codes[place]]
        texts[place] = ""
        for digit in digits:
            comma = "," if grouped and written and not written % 3 and digit != " " else ""
            texts[place], written = digit + comma + texts[place], written + 1
    decimals = "".join(texts[place] for place in after).replace(" ", "")
    return Decimal(f"{whole or 0}.{decimals}"), texts


def _rounded(size: Decimal, places: int) -> Decimal:
    return size.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP, EXACT)


def _with_minutes(codes: list[str]) -> list[str]:
    """`m` is minutes after hours or before seconds, and is then written `n`."""
    timed = [(place, code.strip("[")[0]) for place, code in enumerate(codes) if _OF_DATES.fullmatch(code)]
    letters = ["", *(letter for _, letter in timed), ""]
    codes = list(codes)
    for index, (place, letter) in enumerate(timed):
        beside_time = letters[index] == "h" or letters[index + 2] == "s"
        if letter == "m" and (codes[place].startswith("[") or (beside_time and len(codes[place]) <= 2)):
            codes[place] = codes[place].replace("m", "n")
    return codes
