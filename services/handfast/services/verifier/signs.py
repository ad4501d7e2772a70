"""The usual signs, beside a reply's records, that there are more of them or that the request failed.

No list of signs is complete, which is why version 2 also refuses whatever is unexplained.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from handfast.contracts.capability.envelope import is_empty
from handfast.contracts.values.records import Cell, Number, Record, leaves, load_exact
from handfast.contracts.values.typed import number
from handfast.contracts.values.xml_replies import TEXT
from handfast.services.connectors.messages import Headers
from handfast.services.verifier import links
from handfast.services.verifier.listing import Place


class Kind(Enum):
    NEXT = auto()  # A link to the next page, or something else that names it.
    TOKEN = auto()  # There only if a next page is.
    CURSOR = auto()  # May be there on the last page too.
    BOUND = auto()  # The cursor of this page's own first or last record.
    MORE = auto()  # True if a next page exists.
    DONE = auto()  # False if one does.
    TOTAL = auto()
    COUNT = auto()  # Of all pages, or of this one alone.
    PAGES = auto()
    SIZE = auto()
    POSITION = auto()
    PREVIOUS = auto()
    FIRST = auto()
    LAST = auto()
    SUCCESS = auto()
    ERROR = auto()
    STATUS = auto()
    SEVERITY = auto()  # A failure only if it says so in as many words.


OF_A_NEXT_PAGE = (Kind.NEXT, Kind.TOKEN, Kind.MORE)
OF_FAILURE = (Kind.SUCCESS, Kind.ERROR, Kind.STATUS, Kind.SEVERITY)

# Names are compared in lower case and without punctuation, so `has_more` is also `hasMore`.
_LIST = "(data|entries|elements|hits|items|objects|records?|results?|rows|values)"
_NAMES = {
    Kind.NEXT: rf"(odata)?next(page|{_LIST})?(href|link|path|uri|url)?",
    Kind.TOKEN: rf"next(page|{_LIST}|query)?(after|cursor|id|key|locator|marker|offset|skip|token)"
    r"|next(page(num(ber)?|no|info|parameters)|batch|continuationtoken|maxid|start(at|index|key|position)?)"
    r"|continu(e|ation(key|marker|token)?)|lastevaluatedkey|querylocator|sforcelocator|resumptiontoken|cursornext",
    Kind.CURSOR: r"after(cursor|key|token|url)?|bookmark|cursor(id)?|marker|offset|(next)?cursormark|scroll(id|param)"
    r"|(page|paging|pagination|skip)(cookie|cursor|key|state|token)|endcursor|searchafter|skip|startingafter",
    Kind.BOUND: "before|startcursor|(first|last)id",
    Kind.MORE: rf"(has|is)?more(pages?|{_LIST})?(available|exist|incollection|remaining)?|hasnext(page)?|(is)?truncated"
    rf"|remaining(count|{_LIST})|{_LIST}remaining|exceededtransferlimit|nextpageexists|hasadditional\w+",
    Kind.DONE: r"done|(is)?(complete|finished|lastpage)|is(done|final|last)|endof(list|results|stream)|eof|nomore\w*",
    Kind.TOTAL: rf"odatacount|total(count|size|{_LIST}(count)?|number(of{_LIST})?)?|numfound",
    Kind.COUNT: rf"count|(item|match|record|result|row)s?count|(nb|num){_LIST}"
    rf"|recordsfiltered|number(matched|of{_LIST})",
    Kind.PAGES: r"(nb|num|numberof|total)?pages|(total)?pages?count|totalpage",
    Kind.SIZE: rf"limit|maxresults|page(len|limit|size)|{_LIST}?perpage|size|top",
    Kind.POSITION: r"(current)?page(index|no|num|number)?|start(at|index|position)?",
    Kind.PREVIOUS: r"(has)?prev(ious)?(page)?(cursor|link|token|uri|url)?",
    Kind.FIRST: r"first(page)?(link|uri|url)?",
    Kind.LAST: r"last(page)?(link|uri|url)?",
    Kind.SUCCESS: r"(is|was)?(ok|succeeded|success|successful)",
    Kind.ERROR: r"(api|has|is|query|request|response|server|validation)?"
    r"(err|errors?|exceptions?|faults?|failed|failures?)"
    r"(code|count|description|details?|info|list|messages?|msg|no|num(ber)?|reason|summary|text|type)?"
    r"|timedout|(is)?(incomplete|partial)(results?|search)?",
    Kind.STATUS: r"ack|(http|response|result|return)?(code|status|statuscode)|message|msg|outcome|result|stat|state",
    Kind.SEVERITY: "level|object|severity|type",
}
# These could mean anything inside an object whose purpose is not known.
_VAGUE = re.compile(
    r"after|before|complete|count|done|failed|finished|first|last|level|limit|marker|more|next|object|offset|pages?"
    r"|partial|size|skip|start|top|total|type"
)
# And these in a record, which may well have failed, or not be done.
_OF_A_RECORD = re.compile(
    r"after|bookmark|(is)?(complete|done|finished)|fail\w*|(items?|pages?)count|marker|(num)?pages|offset|partial|skip"
)
_PAGING_HOLDER = re.compile(r"\w*(paging|paginat|pager)\w*|pages?(context|details?|info|meta(data)?)?|cursors?")
_HOLDER = re.compile(
    r"\w*(links?|meta|metadata|header|status)|(result|response|search|query)s?(info|information)?|info|messages?"
    r"|additionaldata|extensions|navigation|outcome|shards"
)
_OPENING = {"after": "before", "endcursor": "startcursor"}  # As a pair, they only bound this page.
_HEADER_PREFIX = re.compile(r"^x-(ms-|wp-)?(pagination-|paging-)?|^pagination-")
# As in `hydra:next` and `@iot.nextLink`. `Orders@odata.nextLink` speaks of another list.
_NAMESPACE = re.compile(r"^(@[\w.]+\.|\w+:)")
_ADDRESS = re.compile(r"https?://|[/?]|[^\s?]+\?\S*=")

_NO = ("false", "0", "no", "n", "-1", "null")
_YES = ("true", "1", "yes", "y")
_ALL_WELL = re.compile(r"0+|20[0-9]|false|n|no|none|null|ok|success(ful)?|no ?_?errors?\.?")
_NOT_WELL = re.compile(
    r"^([45][0-9][0-9]|false|ko|ng|nok|fatal|fault|partial\w*|incomplete)$|denied|exceeded|forbidden|invalid"
    r"|rejected|throttl|truncated|unsuccess|(query|rate).?limit|timed?.?out|too.?many|unauthori|unavailable"
    r"|(?<!no)(?<!no[ _])(?<!without )(?<!\b0 )(error|fail)"
)


class Sign(NamedTuple):
    kind: Kind
    place: Place
    cell: Cell

    @property
    def word(self) -> str:
        return str(self.cell).strip().lower()

    @property
    def is_set(self) -> bool:
        return not is_empty(self.cell) and self.word not in _NO

    @property
    def is_failure(self) -> bool:
        if self.kind is Kind.SUCCESS:
            return self.word in ("false", "0", "no", "n")
        if self.kind is Kind.STATUS:
            return not isinstance(self.cell, dict | list) and bool(_NOT_WELL.search(self.word))
        if self.kind is Kind.SEVERITY:
            return self.word in ("error", "fatal")
        said_ill = (not _ALL_WELL.fullmatch(str(cell).strip().lower() or "0") for _, cell in leaves(self.cell))
        return self.kind is Kind.ERROR and any(said_ill)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    if kind := next((kind for kind, names in _NAMES.items() if re.fullmatch(names, plain(name))), None):
        return kind
    local = plain(_NAMESPACE.sub("", name))
    return next((kind for kind in OF_A_NEXT_PAGE if re.fullmatch(_NAMES[kind], local)), None)


@lru_cache(maxsize=4096)
def is_holder(name: str) -> bool:
    return bool(_HOLDER.fullmatch(plain(name)) or _PAGING_HOLDER.fullmatch(plain(name)))


def is_list_name(name: str) -> bool:
    """Whether it is a wrapper's name for its list, as `items` is and `invoices` is not."""
    return bool(re.fullmatch(f"{_LIST}|content|edges|list|nodes", plain(name)))


def is_address(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(_ADDRESS.match(cell))


def signs_among(members: Record, place: Place, *, near: bool = True) -> Iterator[Sign]:
    """`near` says that this object is known to speak of the list."""
    is_record = "id" in members and not (place and is_holder(place[-1]))
    for name, member in members.items():
        here, cell = (*place, name), _content(name, member)
        kind = _kind_among(name, cell, members)
        if is_record or not near:
            kind = _in_doubt(kind, name, cell, _OF_A_RECORD if near else _VAGUE)
        if kind and (not isinstance(cell, dict) or kind in (Kind.NEXT, Kind.TOKEN, Kind.ERROR) or "href" in cell):
            yield Sign(kind, here, cell)
        if kind in (Kind.NEXT, Kind.TOKEN):
            continue
        for inner in member if isinstance(member, list) and is_holder(name) else [member]:
            if isinstance(inner, dict) and (is_holder(name) or _is_aside(inner)):
                speaks_of_list = bool(_PAGING_HOLDER.fullmatch(plain(name))) or (near and is_holder(name))
                yield from signs_among(inner, here, near=speaks_of_list)


def signs_in(headers: Headers) -> Iterator[Sign]:
    members: Record = {}
    for name, text in headers.items():
        if name == "x-pagination":
            with suppress(ValueError):
                members["pagination"] = load_exact(text.encode())
        elif _HEADER_PREFIX.match(name) or not _VAGUE.fullmatch(name) or name == "total":
            members[_HEADER_PREFIX.sub("", name)] = text
    if span := re.search(r"/([0-9]+)$", headers.get("Content-Range", "")):
        members["total_count"] = span[1]
    yield from signs_among(members, ("header",))
    for relation, target in links.in_header(headers.get("Link", "")).items():
        if (kind := kind_of(relation)) in (Kind.NEXT, Kind.PREVIOUS, Kind.FIRST, Kind.LAST):
            yield Sign(kind, ("header", "Link"), target)


def _content(name: str, member: Cell) -> Cell:
    """The value of an XML element that has attributes, or of a total such as Elasticsearch's."""
    if not isinstance(member, dict):
        return member
    return member.get("value" if kind_of(name) is Kind.TOTAL and TEXT not in member else TEXT, member)


def _kind_among(name: str, cell: Cell, members: Record) -> Kind | None:
    word = plain(name)
    if word in _OPENING and any(plain(other) == _OPENING[word] and members[other] for other in members):
        return Kind.BOUND
    if word in ("last", "lastpage"):  # A flag, a number or a link.
        is_flag, is_number = str(cell).lower() in ("true", "false"), word == "lastpage" and str(cell).isdecimal()
        return Kind.DONE if is_flag else Kind.PAGES if is_number else Kind.LAST
    if (kind := kind_of(name)) is Kind.DONE and not is_empty(cell) and str(cell).strip().lower() not in _YES + _NO:
        return None  # Such as the time at which the search finished.
    return kind


def _in_doubt(kind: Kind | None, name: str, cell: Cell, vague: re.Pattern[str]) -> Kind | None:
    """Where a name may well mean something else, only a telling value makes it a sign."""
    word = plain(name)
    if kind is Kind.STATUS:
        return Kind.SEVERITY
    if kind is Kind.ERROR and word.endswith(("s", "count")) and isinstance(cell, Number):
        return None  # A tally, as in `stats: {errors: 3}`.
    is_page_link = kind is Kind.NEXT and is_address(cell) and "?" in str(cell)
    is_token = word == "offset" and number(cell) is None
    return kind if is_page_link or is_token or not vague.fullmatch(word) else None


def _is_aside(members: Record) -> bool:
    """False for another record, or another list, whose signs are its own."""
    lists = (name for name, cell in members.items() if isinstance(cell, list) and cell and isinstance(cell[0], dict))
    return "id" not in members and all(kind_of(name) is Kind.ERROR for name in lists)
