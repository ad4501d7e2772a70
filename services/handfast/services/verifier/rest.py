"""`kind: rest`: ask for a list of records in JSON or XML, to its last page."""

import re
from dataclasses import replace

from yarl import URL

from handfast.contracts.capability.envelope import is_empty
from handfast.contracts.capability.http_reads import RestRead
from handfast.contracts.documents import Plain
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Cell, Number, field, unreadable
from handfast.contracts.values.typed import number
from handfast.contracts.values.xml_replies import load_xml
from handfast.services.connectors.messages import Headers, Reply
from handfast.services.connectors.urls import joined
from handfast.services.verifier.beside import Beside
from handfast.services.verifier.listing import Listing, listing_at, one_record, target_of
from handfast.services.verifier.pages import Ask, Page, PagedReader, check_listed, cut_short, parsed
from handfast.services.verifier.paging import Paging
from handfast.services.verifier.signs import signs_in

_ACCEPT_XML = "application/xml, text/xml, application/soap+xml"
_XML_TYPE = re.compile(r"(/|soap\+|atom\+)xml")
_ODATA_CONTEXT = ("@odata.context", "@context", "odata.metadata")
_DECLARE = "Say how it is paged, with `next`, `page`, `offset` or `starting_after`; or, if it is not, `paged: false`."


class RestReader(PagedReader[RestRead]):
    spec = RestRead

    def first(self, spec: RestRead, bindings: Bindings) -> Ask:
        return self._ask(spec, bindings, {})

    def page(self, spec: RestRead, bindings: Bindings, asked: Ask, reply: Reply) -> Page:
        document = _document(spec, reply)
        if spec.single:
            listing = one_record(document, spec.records)
        else:
            listing = listing_at(document, spec.records, xml=spec.replies_in_xml)
        check_listed(listing.is_whole, spec, asked)
        beside, held = Beside(listing, asked, spec.strict_envelope, near=listing.beside), len(listing.items or ())
        beside.check_success()
        beside.check_batch()
        if spec.single or not spec.paged:
            beside.check_envelope()
            return Page(listing.records)

        beside.check_inner_lists()
        paging = Paging([*signs_in(reply.headers), *beside.signs], asked, held, spec.strict_envelope)
        totals, counts_up = _totals(spec, document, listing, paging), bool(spec.page or spec.offset)
        if counts_up:
            following = self._counted_up(spec, bindings, asked, listing, paging, totals)
        elif spec.starting_after:
            following = self._after_last(spec, bindings, listing, paging)
        elif (following := self._named(spec, bindings, asked, document, paging)) is None:
            _check_last(spec, beside, paging, counted=bool(totals))
        explained = paging.explained(settled=bool(following or paging.says_last or counts_up or spec.starting_after))
        beside.check_envelope([*explained, *filter(None, (spec.next, spec.total))])
        totals = totals or ([] if counts_up else paging.higher_counts)
        return Page(listing.records, following, totals, held, totals_may_count_records=counts_up or bool(spec.total))

    def _ask(self, spec: RestRead, bindings: Bindings, position: dict[str, Cell]) -> Ask:
        in_query = {parameter: cell for name, cell in position.items() if (parameter := spec.query_parameter(name))}
        if (in_query or spec.body is None) and not all(isinstance(cell, str) for cell in position.values()):
            raise cut_short("what names its next page is not one value")
        target = spec.filled_target(bindings, {name: str(cell) for name, cell in in_query.items()})
        headers = Headers({"Accept": _ACCEPT_XML if spec.replies_in_xml else "application/json"})
        headers.update(spec.filled_headers(bindings))
        body = spec.filled_body(bindings, {} if in_query else position)
        return Ask(self.endpoint.url(target), spec.method, headers, body)

    def _counted_up(
        self, spec: RestRead, bindings: Bindings, asked: Ask, listing: Listing, paging: Paging, totals: list[Cell]
    ) -> Ask | None:
        """It goes on to an empty page even past a total, which might be of one page alone."""
        if not (listing.items or paging.flags_more):
            return None
        if spec.offset and spec.replies_in_xml and listing.inner:
            raise cut_short("XML does not show which element its offset counts", "Page with `page` or `next`.")
        counter, items = spec.page or spec.offset or "", asked.items_before + len(listing.items or ())
        start = spec.written(counter)
        position = int(start) + (asked.pages_before + 1 if spec.page else items)
        following = self._ask(spec, bindings, {counter: (Number if isinstance(start, Plain) else str)(position)})
        reached = any(number(total) == items for total in totals or paging.higher_counts)
        return replace(following, past_the_end=not paging.flags_more and (reached or paging.says_last))

    def _after_last(self, spec: RestRead, bindings: Bindings, listing: Listing, paging: Paging) -> Ask | None:
        if paging.flags_last or not (listing.items or paging.flags_more):
            return None
        last = field(listing.items[-1], spec.key[0] if listing.inner is None else "id") if listing.items else None
        if not isinstance(last, str):
            raise cut_short("it has more records, and no last one with an id to start after")
        return self._ask(spec, bindings, {spec.starting_after or "": last})

    def _named(self, spec: RestRead, bindings: Bindings, asked: Ask, document: Cell, paging: Paging) -> Ask | None:
        """The next page, as the reply names it."""
        named = field(document, spec.next) if spec.next else None
        if is_empty(named) or named is False:
            named = paging.link
        elif spec.cursor:  # Some APIs give a cursor on their last page too, and then one for no records.
            following = self._ask(spec, bindings, {spec.cursor: named})
            is_repeat = (following.url, following.body) == (asked.url, asked.body)
            has_ended = not (paging.held or paging.flags_more) and (paging.flags_last or is_repeat)
            return None if has_ended else replace(following, past_the_end=paging.flags_last)
        return None if named is None else self.link(asked, target_of(named), _odata_base(asked, document))


def _document(spec: RestRead, reply: Reply) -> Cell:
    if spec.replies_in_xml:
        return load_xml(reply.body, reply.charset)
    if reply.body.startswith(b"<") and _XML_TYPE.search(reply.headers.get("Content-Type", "")):
        raise unreadable("read.malformed", "it is XML, and the read does not say `format: xml`")
    return parsed(reply.body)


def _check_last(spec: RestRead, beside: Beside, paging: Paging, *, counted: bool) -> None:
    if sign := paging.more(counted=counted):
        raise cut_short(f"the reply tells of more records, in {beside.named(sign.place)}", _DECLARE)
    if not (counted or spec.next or paging.says_last) and paging.is_full():
        raise cut_short("its page is full, and nothing says that it is the last", _DECLARE)


def _totals(spec: RestRead, document: Cell, listing: Listing, paging: Paging) -> list[Cell]:
    if not spec.total:
        return paging.totals
    total = field(document, spec.total)
    return [] if total is None and listing.items is None else [total]


def _odata_base(asked: Ask, document: Cell) -> URL | None:
    """In OData, a relative link starts from the context URL, and not from the request's."""
    contexts = [document.get(name) for name in _ODATA_CONTEXT] if isinstance(document, dict) else []
    return next((joined(asked.url, url) for url in contexts if isinstance(url, str) and "$metadata" in url), None)
