"""Text as a search compares it: whatever its case, its accents, or the keyboard that it was typed on."""

import re
import unicodedata

# Accents, the vowel points of Hebrew and Arabic, and what only shapes or joins letters.
_IGNORED = re.compile(r"[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670\u200b-\u200f\ufe00-\ufe0f]")
_OTHER_DIGIT = re.compile(r"(?![0-9])\d")
# Unicode takes these for letters of their own, and people do not. The last two are Arabic's forms of Persian letters.
_PLAINER = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "\u2019": "'"}
    | {"\u064a": "\u06cc", "\u0643": "\u06a9"}
)


def folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), bare.translate(_PLAINER))
