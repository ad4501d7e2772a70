"""What the reads over HTTP share: fresh pages of JSON, within limits, and the proof that none is missing."""

import asyncio
import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx

from handfast.contracts.records import (
    MAX_READ_BYTES,
    Cell,
    Table,
    dump_exact,
    load_exact,
    read_too_large,
    unreadable,
)
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates import Bindings
from handfast.contracts.values import number
from handfast.services.runtime.access import Access
from handfast.services.runtime.http import NO_REPLY, Endpoint, Reply
from handfast.services.verifier.reader import Reader, S

MAX_PAGES = 10_000
FRESH = {"Cache-Control": "no-cache", "Pragma": "no-cache"}

_LARGE_PAGE_BYTES = 256 << 10


@dataclass(frozen=True, repr=False)
class Ask:
    url: httpx.URL
    body: Cell = None  # With one, it is a POST.


@dataclass(frozen=True, repr=False)
class Page:
    records: list[Cell]
    following: Ask | None = None
    totals: list[Cell] = field(default_factory=list)  # How many records it says that all the pages hold.


class PagedReader(Reader[S]):
    headers: Mapping[str, str] = {"Accept": "application/json"}

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self.endpoint = Endpoint(access)

    @abstractmethod
    def first(self, spec: S, bindings: Bindings) -> Ask: ...

    @abstractmethod
    def page(self, spec: S, asked: Ask, response: httpx.Response, document: Cell) -> Page: ...

    async def read(self, spec: S, bindings: Bindings, table: Table) -> None:
        def take(asked: Ask, reply: Reply) -> Page:
            page = self.page(spec, asked, reply.response, parsed(reply.body))
            for record in page.records:
                table.add(record)
            return page

        ask, room = self.first(spec, bindings), MAX_READ_BYTES
        totals: list[Cell] = []
        seen: set[tuple[httpx.URL, bytes]] = set()
        while len(seen) < MAX_PAGES and (mark := (ask.url, dump_exact(ask.body))) not in seen:
            seen.add(mark)
            reply = await self._fetch(ask, room)
            room -= len(reply.body)
            page = (
                await asyncio.to_thread(take, ask, reply) if len(reply.body) > _LARGE_PAGE_BYTES else take(ask, reply)
            )
            totals += page.totals
            if page.following is None:
                if any(number(total) != len(table) for total in totals):
                    raise cut_short("its total is not the number of records in its pages")
                return
            ask = page.following
        raise cut_short(f"its pages go round in a circle, or there are more than {MAX_PAGES:,}")

    def link(self, asked: Ask, target: Cell) -> Ask:
        if not isinstance(target, str) or not target:
            raise cut_short("it names a next page, but not by a link")
        return Ask(asked.url.join(target))

    async def _fetch(self, ask: Ask, limit: int) -> Reply:
        method, headers = "GET", {**FRESH, **self.headers}
        body: dict[str, Any] = {}
        if ask.body is not None:
            method, headers["Content-Type"], body["content"] = "POST", "application/json", dump_exact(ask.body)
        try:
            reply = await self.endpoint.fetch(method, ask.url, headers, limit, **body)
        except NO_REPLY as error:
            raise unreadable("read.failed", f"the system gave no whole reply ({type(error).__name__})") from None
        if reply.response.status_code != httpx.codes.OK:
            aside = ", and a redirect is never followed" if reply.response.is_redirect else ""
            raise unreadable("read.failed", f"the system answered HTTP {reply.response.status_code}{aside}")
        if not reply.whole:
            raise read_too_large()
        if reply.response.headers.get("Age", "0") != "0":  # An old baseline makes an old record look new.
            raise unreadable("read.stale", "a cache answered, although it was asked not to")
        return reply

    async def aclose(self) -> None:
        await self.endpoint.aclose()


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
