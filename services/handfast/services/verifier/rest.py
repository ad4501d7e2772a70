"""`kind: rest`: GET a list of JSON records, to its last page."""

import httpx

from handfast.contracts.reads import RestRead
from handfast.contracts.records import (
    MAX_READ_BYTES,
    Cell,
    Table,
    field,
    load_exact,
    read_too_large,
    unreadable,
)
from handfast.contracts.templates import Bindings
from handfast.contracts.values import number
from handfast.services.runtime.access import Access
from handfast.services.runtime.http import NO_REPLY, Endpoint
from handfast.services.verifier.reader import Reader

MAX_PAGES = 10_000

_FRESH_JSON = {"Accept": "application/json", "Cache-Control": "no-cache", "Pragma": "no-cache"}


class RestReader(Reader[RestRead]):
    spec = RestRead

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._endpoint = Endpoint(access)

    async def read(self, spec: RestRead, bindings: Bindings, table: Table) -> None:
        path, params = bindings.url_path(spec.path), bindings.texts(spec.params)
        url = self._endpoint.url(path, params)
        for _ in range(MAX_PAGES):
            response, page = await self._get(url)
            records = page if spec.records is None else field(page, spec.records)
            if not isinstance(records, list):
                raise unreadable("read.malformed", "the reply has no list of records where `records` says")
            for record in records:
                table.add(record)
            # A page that names its next one, or a total, in the usual way is heeded even if undeclared.
            envelope = page if isinstance(page, dict) else {}
            following = field(envelope, spec.next or "next") or response.links.get("next", {}).get("url")
            if not following:
                total = field(envelope, spec.total or "total")
                if (spec.total or total is not None) and number(total) != len(table):
                    raise unreadable("read.truncated", "the reply's total is not the number of records in it")
                return
            url = self._same_origin(url, following)
        raise unreadable("read.truncated", f"it has more than {MAX_PAGES} pages")

    async def _get(self, url: httpx.URL) -> tuple[httpx.Response, Cell]:
        try:
            reply = await self._endpoint.fetch("GET", url, _FRESH_JSON, MAX_READ_BYTES)
        except NO_REPLY as error:
            raise unreadable("read.failed", f"the system gave no whole reply ({type(error).__name__})") from None
        if reply.response.status_code != httpx.codes.OK:
            raise unreadable("read.failed", f"the system answered HTTP {reply.response.status_code}")
        if not reply.whole:
            raise read_too_large()
        try:
            return reply.response, load_exact(reply.body)
        except (ValueError, RecursionError):
            raise unreadable("read.malformed", "the reply is not JSON") from None

    @staticmethod
    def _same_origin(url: httpx.URL, link: Cell) -> httpx.URL:
        target = url.join(link) if isinstance(link, str) else None
        if target is None or (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
            raise unreadable("read.foreign_link", "its next page is not at the system's own address")
        return target

    async def aclose(self) -> None:
        await self._endpoint.aclose()
