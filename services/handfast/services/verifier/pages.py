"""What the reads over HTTP share: fresh pages, within limits, and the proof that none is missing."""

import asyncio
import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import TypeVar

from yarl import URL

from handfast.contracts.capability.http_reads import HttpRead
from handfast.contracts.capability.http_request import Body
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import (
    MAX_READ_BYTES,
    Cell,
    Table,
    load_exact,
    read_too_large,
    unreadable,
)
from handfast.contracts.values.typed import number
from handfast.contracts.values.xml_replies import is_soap_fault
from handfast.services.connectors.failures import NO_REPLY, ConnectError, classified, login_rejected
from handfast.services.connectors.http import Endpoint
from handfast.services.connectors.messages import Reply, as_answered, merged
from handfast.services.connectors.urls import joined
from handfast.services.site.access import Access
from handfast.services.verifier.reader import Reader

MAX_PAGES = 10_000
FRESH = {"Cache-Control": "no-cache", "Pragma": "no-cache"}

_LARGE_PAGE_BYTES = 256 << 10
_NO_SUCH_PAGE = (204, 400, 404, 416, 422)

S = TypeVar("S", bound=HttpRead)


@dataclass(frozen=True, repr=False)
class Ask:
    url: URL
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Body | None = None
    past_the_end: bool = False  # The page before said that it was the last, so this one need not exist.
    # The reader fills these in.
    pages_before: int = 0
    items_before: int = 0
    values: Sequence[str] = ()  # The step's own, which no message may repeat.

    @property
    def fields(self) -> list[tuple[str, str]]:
        return [*self.url.query.items(), *(self.body.fields if self.body else ())]


@dataclass(frozen=True, repr=False)
class Page:
    records: list[Cell]
    following: Ask | None = None
    totals: list[Cell] = field(default_factory=list)  # How many it says that all the pages hold.
    items: int | None = None  # How many it holds, if what pages count is not the records but what they lie in.
    totals_may_count_records: bool = False


class PagedReader(Reader[S]):
    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self.endpoint = Endpoint(access)

    @abstractmethod
    def first(self, spec: S, bindings: Bindings) -> Ask: ...

    @abstractmethod
    def page(self, spec: S, bindings: Bindings, asked: Ask, reply: Reply) -> Page: ...

    async def read(self, spec: S, bindings: Bindings, table: Table) -> None:
        def take(asked: Ask, reply: Reply, earlier: Page) -> Page:
            if reply.status != HTTPStatus.OK:
                return replace(earlier, records=[], following=None, items=0)
            page = self.page(spec, bindings, asked, reply)
            if asked.past_the_end and page.records == earlier.records:  # Some servers give their last page again.
                return replace(page, records=[], following=None, items=0)
            for record in page.records:
                table.add(record)
            return page

        ask, page, bytes_left, items = self.first(spec, bindings), Page([]), MAX_READ_BYTES, 0
        totals: list[Cell] = []
        seen: set[tuple[URL, Body | None]] = set()
        values = list(bindings.all_texts())
        while len(seen) < MAX_PAGES and (ask.url, ask.body) not in seen:
            ask = replace(ask, pages_before=len(seen), items_before=items, values=values)
            seen.add((ask.url, ask.body))
            reply = await self._fetch(ask, bytes_left, _without_records(spec, ask))
            bytes_left -= len(reply.body)
            is_large = len(reply.body) > _LARGE_PAGE_BYTES
            page = await asyncio.to_thread(take, ask, reply, page) if is_large else take(ask, reply, page)
            items += len(page.records) if page.items is None else page.items
            totals += page.totals
            if page.following is None:
                counts = (items, len(table)) if page.totals_may_count_records else (items,)
                if any(number(total) not in counts for total in totals):
                    raise cut_short("its total is not the number of records in its pages")
                return
            ask = page.following
        raise cut_short(f"its pages go round in a circle, or there are more than {MAX_PAGES:,}")

    def link(self, asked: Ask, target: Cell, base: URL | None = None) -> Ask:
        if not isinstance(target, str) or not target:
            raise cut_short("it names a next page, but not by a link")
        url = joined(base or asked.url, target)
        # A search is posted again only to its own path. Any other might save.
        return replace(asked, url=url) if url.path == asked.url.path else Ask(url, headers=asked.headers)

    async def _fetch(self, ask: Ask, limit: int, without_records: Sequence[int]) -> Reply:
        headers = merged({"Content-Type": ask.body.media_type} if ask.body else {}, ask.headers, FRESH)
        arguments = ask.body.arguments if ask.body else {}
        try:
            reply = await self.endpoint.fetch(ask.method, ask.url, headers, limit, **arguments)
        except NO_REPLY as error:
            what = "could not be reached" if isinstance(error, ConnectError) else "gave no whole reply"
            problem = f"the system {what} ({type(error).__name__})"
            raise classified(unreadable("read.failed", problem), error) from None
        status = reply.status
        if reply.body.lstrip()[:1] not in b"[{" and is_soap_fault(reply.body):
            fault = unreadable("read.failed", f"the system answered HTTP {status}, with a SOAP fault")
            # SOAP sends any fault with 500, even one that blames the request.
            raise fault if status == HTTPStatus.INTERNAL_SERVER_ERROR else as_answered(fault, reply)
        if status not in (HTTPStatus.OK, *without_records):
            aside = ", and a redirect is never followed" if reply.is_redirect else ""
            refusal = unreadable("read.failed", f"the system answered HTTP {status}{aside}")
            if status == HTTPStatus.UNAUTHORIZED and self.access.basic:
                raise login_rejected(refusal)
            raise as_answered(refusal, reply)
        if not reply.whole:
            raise read_too_large()
        if reply.headers.get("Age", "0") != "0":  # An old baseline makes an old record look new.
            raise unreadable("read.stale", "a cache answered, although it was asked not to")
        return reply

    async def aclose(self) -> None:
        await self.endpoint.aclose()


def _without_records(spec: HttpRead, ask: Ask) -> Sequence[int]:
    """The statuses that mean "no records" for this page. On any other page, they would hide its records."""
    if ask.pages_before == 0:
        return [int(status) for status in spec.empty if status.isdecimal()]
    return _NO_SUCH_PAGE if ask.past_the_end else ()


def check_listed(is_listed: bool, spec: HttpRead, asked: Ask) -> None:
    if not (is_listed or asked.past_the_end or (asked.pages_before == 0 and "missing" in spec.empty)):
        cause = "there is no list of records where `records` says, or at the top if it is not set."
        remedy = "Check `records`. If the system leaves out a list that is empty, add `empty: [missing]` to the read."
        raise Refusal("read.malformed", cause, remedy)


def parsed(data: bytes) -> Cell:
    try:
        return load_exact(data)
    except json.JSONDecodeError as error:
        raise unreadable("read.malformed", f"it is not JSON, from line {error.lineno}, column {error.colno}") from None
    except (ValueError, RecursionError):
        raise unreadable("read.malformed", "its JSON is not UTF-8, nests too deeply, or gives a name twice") from None


def given(cells: Iterable[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell is not None]


def cut_short(sign: str, remedy: str = "Narrow the read, or say how it is paged.") -> Refusal:
    return Refusal("read.truncated", f"{sign}.", remedy)
