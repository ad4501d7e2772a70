"""What the signs on one page add up to."""

import re
from collections.abc import Iterable
from decimal import Decimal
from urllib.parse import parse_qsl, urlsplit

from handfast.contracts.capability.envelope import Envelope, is_empty
from handfast.contracts.values.records import Cell
from handfast.contracts.values.typed import number
from handfast.services.verifier.listing import target_of
from handfast.services.verifier.pages import Ask
from handfast.services.verifier.signs import OF_FAILURE, Kind, Sign, is_address, kind_of, plain

_COUNTERS = {Kind.POSITION, Kind.CURSOR}
_LIMIT_CLAUSE = re.compile(r"(?is)^\s*select\b.*\b(?:limit|maxresults)\s+([0-9]+)\b")


class Paging:
    def __init__(self, signs: Iterable[Sign], asked: Ask, held: int, envelope: Envelope | None) -> None:
        """`held` is the length of this page."""
        self._signs = [sign for sign in signs if sign.kind not in OF_FAILURE]
        self._asked = asked
        self.held = held
        self._envelope = envelope or Envelope({})

    def of(self, *kinds: Kind) -> list[Sign]:
        return [sign for sign in self._signs if sign.kind in kinds]

    @property
    def link(self) -> Cell:
        """The address of the next page."""
        for sign in self.of(Kind.NEXT):
            target = target_of(sign.cell)
            named_a_link = plain(sign.place[-1]).endswith(("href", "link", "uri", "url")) or target != sign.cell
            if sign.is_set and isinstance(target, str) and (named_a_link or is_address(target)):
                return target
        return None

    @property
    def totals(self) -> list[Cell]:
        return [sign.cell for sign in self.of(Kind.TOTAL) if sign.cell is not None]

    @property
    def higher_counts(self) -> list[Cell]:
        """A count may be of this page alone, so it tells only when it is higher."""
        return [sign.cell for sign in self.of(Kind.COUNT) if (number(sign.cell) or 0) > self.held]

    @property
    def flags_more(self) -> bool:
        return any(map(self._says_more, self.of(Kind.MORE, Kind.DONE)))

    @property
    def flags_last(self) -> bool:
        return not self.flags_more and any(sign.cell is not None for sign in self.of(Kind.MORE, Kind.DONE))

    @property
    def says_last(self) -> bool:
        """Whether it has a way to tell of a next page, or of its own place among them, and tells of none."""
        ends = [sign for sign in self.of(Kind.LAST) if is_address(target_of(sign.cell))]
        in_header = [sign for sign in self.of(Kind.PREVIOUS) if sign.place == ("header", "Link")]
        pages = [sign for sign in self.of(Kind.PAGES) if number(sign.cell) is not None]
        telling = [*self.of(Kind.NEXT, Kind.TOKEN, Kind.MORE, Kind.DONE), *pages, *ends, *in_header]
        return bool(telling) and not any(map(self._says_more, telling))

    def more(self, *, counted: bool) -> Sign | None:
        """A sign of a next page. Beside a total, which is checked, a mere cursor is none."""
        signs = self._signs if counted or self.says_last else [*self._signs, *self._new_cursors()]
        return next((sign for sign in signs if self._says_more(sign)), None)

    def is_full(self, sizes: Iterable[Cell] = ()) -> bool:
        asked = [text for name, text in self._asked.fields if kind_of(name) is Kind.SIZE or plain(name) == "count"]
        clauses = [found[1] for _, text in self._asked.fields if (found := _LIMIT_CLAUSE.match(text))]
        # Some APIs give the page's own length under such a name, which `envelope` can say.
        told = [sign.cell for sign in self.of(Kind.SIZE) if not self._envelope.names(".".join(sign.place))]
        return self.held > 0 and any(number(size) == self.held for size in [*sizes, *asked, *clauses, *told])

    def explained(self, *, settled: bool) -> set[str]:
        """The members that were followed or checked. `settled` says that the read knows whether more follows."""
        return {".".join(sign.place) for sign in self._signs if self._is_explained(sign, settled)}

    def _is_explained(self, sign: Sign, settled: bool) -> bool:
        is_later_page = self._asked.pages_before > 0
        match sign.kind:
            case Kind.PREVIOUS:
                return is_later_page or not sign.is_set
            case Kind.POSITION:
                return is_later_page or number(sign.cell) in (0, 1)
            case Kind.CURSOR | Kind.BOUND:
                return settled or not sign.is_set or self._is_echo(sign)
            case Kind.COUNT | Kind.PAGES | Kind.SIZE:
                return number(sign.cell) is not None
            case Kind.FIRST | Kind.LAST:
                return settled and (sign.cell is True or is_address(target_of(sign.cell)))
            case _:
                return True

    def _says_more(self, sign: Sign) -> bool:
        match sign.kind:
            case Kind.NEXT | Kind.TOKEN | Kind.MORE:
                return sign.is_set
            case Kind.DONE:
                return not sign.is_set and not is_empty(sign.cell)
            case Kind.PAGES:
                return (number(sign.cell) or 0) > self._asked.pages_before + 1
            case Kind.LAST:
                return self._asked.pages_before == 0 and self._is_another_page(target_of(sign.cell))
            case _:
                return False

    def _new_cursors(self) -> list[Sign]:
        return [sign._replace(kind=Kind.TOKEN) for sign in self.of(Kind.CURSOR) if not self._is_echo(sign)]

    def _is_echo(self, sign: Sign) -> bool:
        """Whether it only says where this page began."""
        if (position := number(sign.cell)) is None:
            is_time_zone = re.fullmatch(r"[-+][0-9]{2}:?[0-9]{2}", sign.word)
            return bool(is_time_zone) or any(text == sign.cell for _, text in self._asked.fields)
        sent = [number(text) for name, text in self._asked.fields if kind_of(name) in _COUNTERS]
        return position in (self._asked.items_before, *sent)

    def _is_another_page(self, link: Cell) -> bool:
        if not is_address(link):
            return False
        if firsts := [target_of(sign.cell) for sign in self.of(Kind.FIRST) if is_address(target_of(sign.cell))]:
            return _position(link) > max(map(_position, firsts))
        return _position(link) > 1


def _position(link: Cell) -> Decimal:
    """The page or offset that a link asks for, as in `?page=3` or `?page[offset]=40`."""
    asked = parse_qsl(urlsplit(str(link)).query)
    counters = [text for name, text in asked if {kind_of(name), kind_of(name.partition("[")[2])} & _COUNTERS]
    return max((number(text) or Decimal(0) for text in counters), default=Decimal(0))
