"""How wide a line of a picture is, and where a long one breaks. No browser is at hand to measure it."""

import unicodedata

from handfast.contracts.encoding import as_text

_CHARACTER = 7.4  # In pixels, of the monospaced font.
_WIDEST = 40 * _CHARACTER  # So that a box fits a phone.


def width_of(line: str) -> float:
    return sum(map(_cells, line)) * _CHARACTER


def wrapped(text: str) -> list[str]:
    """As text, and broken at a space where there is one."""
    lines = [""]
    for char in as_text(text):
        line = lines[-1]
        is_attached = unicodedata.category(char) in ("Mn", "Mc", "Cf", "Sk") or line.endswith("\u200d")
        if width_of(line + char) > _WIDEST and not is_attached:
            kept, space, rest = line.rpartition(" ")
            lines[-1:] = [kept + space, rest] if kept else [line, ""]
        lines[-1] += char
    return lines


def _cells(char: str) -> float:
    """Other scripts come from other fonts, which can be wider."""
    if char.isascii():
        return 1
    if unicodedata.category(char) in ("Mn", "Cf"):
        return 0
    return 2.2 if unicodedata.east_asian_width(char) in "WF" else 1.4
