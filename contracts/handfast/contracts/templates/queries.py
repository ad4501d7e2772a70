"""Values inside a query language, such as an OData filter. Each is quoted by that language's rule, or refused.

The wrong rule is worse than none: `\\'` stays inside a string in SOQL, and ends one in SQL. So a language is
inferred only where it is certain. In any other query, a value passes only if it needs no quoting.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from handfast.contracts.templates.text import Bindings, Reference, parts, sole_reference, unsafe

Language: TypeAlias = Literal["odata", "soql", "sql", "backslash", "xml", "text"]
# Where a template goes. What is saved is often prose, so it takes more to make it a query.
Use: TypeAlias = Literal["path", "search", "saved"]

_QUOTES = "'\"`"
_VALUE = "\0"  # Stands for each value in a template's outline.

_QUERY_NAME = re.compile(r"(?i)\$?(f?q|query_?(string)?|filter|where|criteria|[a-z]{1,5}ql|if-none-exist)")
_SEARCH_NAME = re.compile(r"(?i)query|filter|where|search|formula|criteria|condition|domain")
_ODATA_NAME = re.compile(r"(?i)\$(filter|apply|compute|expand|orderby|search)|.*odata\.(bind|id)")
_ODATA_KEY = re.compile(r"\w\((\w+=)?\w*'[^']*\0|[(,]\w+='[^']*\0")
_STATEMENT = re.compile(
    r"(?is)^\s*(select\b.*\bfrom\b.*\bwhere|delete\s+from|insert\s+into|update\s+\S+\s+set)\b"
    r"|^\s*(query|mutation)\b[^{]*\{"
)
_WORD_OPERATOR = re.compile(r"(?i)\w (eq|ne|gt|ge|lt|le) \w*['\"]?\0")
_COMPARED_IN_QUOTES = re.compile(
    r"(?i)([\w}\]](\s*([=!<>]?=|<>?|>)\s*| (eq|ne) | in \()|\w\([\w/.]+, ?|(^|\b(and|or|where) )[\w.]+ like )"
    r"['\"][^'\"]*\0|\w eq \0"
)
_COMPARED = re.compile(r"[\w}\]]\s*[=<>~|]+\s*\0")
_FIELD_SEARCH = re.compile(r"\w:\S")
_BRACKETED = re.compile(r"[\w.]*[(\[{].*\0")
_ANY_OPERATOR = re.compile(r"[=<>~(\[{]|\b(AND|OR|NOT)\b|(?i:\s(like|in|is|contains)\s+\0)")
_TAG = re.compile(r"</\w+>|/>|<\w+ [^<>]*>")
_IN_BRACKETS = re.compile(r"\([^)]*\0")
_MARKUP = re.compile(r"(?s)\s*<[\w?].*>\s*")

_LITERAL = re.compile(
    r"-?[0-9]+(\.[0-9]+)?|true|false|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}(:[0-9]{2}){1,2}(\.[0-9]+)?(Z|[-+][0-9]{2}(:?[0-9]{2})?)?)?"
)
_TIME_OF_DAY = re.compile(r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?")
_WORD = re.compile(r"\+[0-9]+|\w([.@+-]?\w)*")
_WORDS = re.compile(r"\w([ /.@+-]?\w)*")
_KEYWORD = re.compile(r"(?i)(^| )(and|or|not|null|empty|in|is|like|select|union|order|limit)( |$)")
_CONTROL = re.compile(r"[\0-\x1f\x7f\x85\u2028\u2029]")
_LIKE = re.compile(r"(?i)\bi?like\s*['\"][^'\"]*$")
_SOQL = {"\\": "\\\\", "'": "\\'", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t", "\f": "\\f"}


class _Slot(NamedTuple):
    """Where a value stands in a query."""

    before: str  # The outline up to it.
    opened: str  # The part of that since its string began, with the quote. Empty outside a string.


def fill(
    bindings: Bindings,
    name: str,
    template: str,
    use: Use,
    declared: Language | None = None,
    escape: Callable[[str], str] = str,
) -> str:
    """The text of the parameter or member `name`. `escape` is applied to each value, once it is quoted."""
    language = declared or _inferred(name, template, use)
    slots = iter(_slots(template, language))
    pieces = []
    for part in parts(template):
        if isinstance(part, str):
            pieces.append(part)
            continue
        value = bindings.value(part.path)
        quoted = _quoted(value.text if value else "", next(slots), language, _outline(template))
        if quoted is None:
            remedy = f"Correct the value, put quotes around {{{part.path}}}, or name the language under `quoting`."
            raise unsafe(f"The value of {{{part.path}}} could change the meaning of the query in `{name}`.", remedy)
        pieces.append(escape(quoted))
    return "".join(pieces)


def is_markup(template: str) -> bool:
    return bool(_MARKUP.fullmatch(template))


@lru_cache(maxsize=4096)
def _outline(template: str) -> str:
    return "".join(_VALUE if isinstance(part, Reference) else part.replace(_VALUE, " ") for part in parts(template))


@lru_cache(maxsize=4096)
def _inferred(name: str, template: str, use: Use) -> Language | None:
    """`text` if it is no query, and None if it is one in a language that cannot be told."""
    outline = _outline(template)
    if sole_reference(template) or _VALUE not in outline:
        return "text"
    if name.lower() == "$search" and not all(slot.opened for slot in _slots(template, "odata")):
        return None  # There, unlike in a filter, a bare word is data.
    if _ODATA_NAME.fullmatch(name) or (use == "path" and _ODATA_KEY.search(outline)):
        return "odata"
    if use == "search" and is_markup(template):
        return "xml"
    return None if _is_query(name, template, use) else "text"


def _is_query(name: str, template: str, use: Use) -> bool:
    outline, in_quotes = _outline(template), any(slot.opened for slot in _slots(template, None))
    if use == "path":
        return in_quotes or bool(_IN_BRACKETS.search(outline))
    compares = in_quotes or _COMPARED.search(outline) or _WORD_OPERATOR.search(outline)
    if _STATEMENT.search(outline) or (_QUERY_NAME.fullmatch(name) and (compares or _FIELD_SEARCH.search(outline))):
        return True
    if use == "saved":
        return bool(_COMPARED_IN_QUOTES.search(outline) or _ODATA_KEY.search(outline)) and not _TAG.search(outline)
    is_named = _QUERY_NAME.fullmatch(name) or _SEARCH_NAME.search(name)
    has_operator = _ANY_OPERATOR.search(outline) or _FIELD_SEARCH.search(outline)
    return bool(compares or _BRACKETED.match(outline) or (is_named and has_operator))


def _has_grammar(outline: str) -> bool:
    """Whether a word outside quotes would be taken for a field's name."""
    return bool(_STATEMENT.search(outline) or _WORD_OPERATOR.search(outline))


@lru_cache(maxsize=4096)
def _slots(template: str, language: Language | None) -> tuple[_Slot, ...]:
    outline, slots = _outline(template), []
    opened, escaped = "", False
    for at, character in enumerate(outline):
        if character == _VALUE:  # After a backslash, the value's own escapes would be undone.
            slots.append(_Slot(outline[:at], "" if escaped else opened))
        if not opened:
            opened = character if character in _QUOTES else ""
        else:
            opened = "" if character == opened[0] and not escaped else opened + character
        escaped = character == "\\" and not escaped and not _doubles(language, opened[:1])
    # A quote that never closes was an apostrophe, so nothing is known to be inside a string.
    return tuple(slot._replace(opened="") if opened else slot for slot in slots)


def _doubles(language: Language | None, quote: str) -> bool:
    return language == "sql" or (language == "odata" and quote == "'")


def _quoted(text: str, slot: _Slot, language: Language | None, outline: str) -> str | None:
    """The value as the query must spell it, or None if it cannot be kept as data."""
    if language == "text":
        return text
    if language == "xml":
        from xml.sax.saxutils import escape  # It imports all of urllib.

        return escape(text, {'"': "&quot;", "'": "&apos;"})
    if not slot.opened:
        return text if _stands_alone(text, slot, language, outline) else None
    quote, is_pattern = slot.opened[0], _LIKE.search(slot.before)
    if any(inner in text and inner in slot.opened for inner in _QUOTES if inner != quote):
        return None  # A string inside a string, which may be another language's.
    if language == "soql" and quote == "'":
        return text.translate(str.maketrans(_SOQL | ({"%": "\\%", "_": "\\_"} if is_pattern else {})))
    if is_pattern and "%" in text:
        return None
    if _doubles(language, quote):  # Some SQL servers take a backslash for an escape, and some do not.
        return None if language == "sql" and "\\" in text else text.replace(quote, quote * 2)
    if _CONTROL.search(text):
        return None
    if language in ("backslash", "odata"):
        return text.replace("\\", "\\\\").replace(quote, f"\\{quote}")
    return None if quote in text or "\\" in text else text


def _stands_alone(text: str, slot: _Slot, language: Language | None, outline: str) -> bool:
    """Whether a value outside quotes is one operand."""
    if _LITERAL.fullmatch(text) or (language == "odata" and _TIME_OF_DAY.fullmatch(text)):
        return not (slot.before.endswith("-") and text.startswith("-"))  # SQL's comment.
    if language in ("odata", "soql", "sql") or _has_grammar(outline) or _KEYWORD.search(text):
        return False
    # In `name=Ana Ruiz^active=true`, and its like, a space parts nothing.
    spaces_are_data = slot.before.endswith(("=", "|")) and " " not in outline
    return bool(_WORD.fullmatch(text) or (spaces_are_data and _WORDS.fullmatch(text)))
