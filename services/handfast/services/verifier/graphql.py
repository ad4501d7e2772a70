"""`kind: graphql`: one query, repeated along a connection."""

import re
from collections.abc import Iterator

from handfast.contracts.capability.http_reads import GraphqlRead
from handfast.contracts.capability.http_request import json_body, members
from handfast.contracts.templates import queries
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Cell, Record, field, leaves, unreadable
from handfast.contracts.values.typed import number
from handfast.services.connectors.failures import passing
from handfast.services.connectors.messages import Reply, retry_after
from handfast.services.verifier.beside import Beside
from handfast.services.verifier.listing import Listing, listing_at
from handfast.services.verifier.pages import Ask, Page, PagedReader, check_listed, cut_short, parsed
from handfast.services.verifier.paging import Paging
from handfast.services.verifier.signs import Kind, is_holder, is_list_name, plain

_HEADERS = {"Accept": "application/json"}
_SIZE = re.compile(
    r"(?i)(?<![$\w])(first|last|limit|take|_?count|(?:page_?)?size|per_?page|top|max_?(?:items|results))\s*:\s*(\$?\w+)"
)
_UNFINISHED = {"hasnextpage", "haspreviouspage", "hasmorepages", "nexttoken"}
# GraphQL answers 200 where HTTP would say 429 or 5xx, and has no standard codes for it.
_PASSING = re.compile(r"throttled|ratelimit(ed|exceeded)|toomanyrequests|(service)?unavailable|(gateway)?timeout")


class GraphqlReader(PagedReader[GraphqlRead]):
    spec = GraphqlRead

    def first(self, spec: GraphqlRead, bindings: Bindings) -> Ask:
        return self._ask(spec, bindings, _variables(spec, bindings))

    def page(self, spec: GraphqlRead, bindings: Bindings, asked: Ask, reply: Reply) -> Page:
        document = parsed(reply.body)
        if not isinstance(document, dict) or document.get("errors"):
            # A field that failed is null in `data`, where it would pass for an absent one.
            refusal = unreadable("read.failed", "the reply has `errors`, so its `data` may be partial")
            errors = document.get("errors") if isinstance(document, dict) else None
            can_pass = isinstance(errors, list) and all(map(_can_pass, errors))
            raise passing(refusal, retry_after(reply)) if can_pass else refusal
        if not isinstance(data := document.get("data"), dict):
            raise unreadable("read.malformed", "the reply has no `data`")
        listing = listing_at({name: cell for name, cell in document.items() if name != "data"} | data, spec.records)
        check_listed(listing.is_whole, spec, asked)
        # The query chose every field, so beside `lines`, `total` is more likely an amount than a count.
        near = [listing.place[:-1]] if is_list_name(listing.place[-1]) else []
        beside, variables = Beside(listing, asked, spec.strict_envelope, near), _variables(spec, bindings)
        beside.check_success()
        beside.check_inner_lists()
        _check_inner_lists(spec, variables, listing)

        held = len(listing.items or ())
        # Only what stands with the list speaks of it. A connection's cursor moves no other.
        signs = [sign for sign in beside.signs if _is_own(sign.place, listing)]
        paging = Paging(signs, asked, held, spec.strict_envelope)
        around = (place for start, cell in listing.beside.items() for place in _unfinished(cell, start))
        if not all(_is_own(place, listing) for place in around):
            raise cut_short("a list around its records has another page")
        if asked.pages_before == 0 and any(sign.cell is True for sign in paging.of(Kind.PREVIOUS)):
            raise cut_short("it has an earlier page", "Ask with `first` and `after`, and not with `last`.")

        following = None
        if paging.more(counted=bool(paging.totals)):
            cursor = _cursor(listing, paging)
            if not cursor or not re.search(rf"\${re.escape(spec.cursor)}\b", spec.query):
                remedy = f"Select `endCursor` or the next page's token, and pass ${spec.cursor} to the list."
                raise cut_short("it has a next page", remedy)
            following = self._ask(spec, bindings, variables | {spec.cursor: cursor})
        elif not paging.totals and _may_be_cut(spec, variables, paging):
            raise cut_short("its page is full", "Select `pageInfo { hasNextPage endCursor }`, or ask for more.")
        beside.check_envelope(paging.explained(settled=following is not None or paging.says_last))
        is_edges = spec.records.rpartition(".")[2] == "edges"
        records = [field(edge, "node") for edge in listing.records] if is_edges else listing.records
        return Page(records, following, paging.totals or paging.higher_counts, held)

    def _ask(self, spec: GraphqlRead, bindings: Bindings, variables: Record) -> Ask:
        body = json_body({"query": spec.query, "variables": variables})
        return Ask(self.endpoint.url(bindings.url_path(spec.path)), "POST", _HEADERS, body)


def _can_pass(error: Cell) -> bool:
    codes = (field(error, path) for path in ("extensions.code", "type", "errorType"))
    return any(isinstance(code, str) and _PASSING.fullmatch(plain(code)) for code in codes)


def _variables(spec: GraphqlRead, bindings: Bindings) -> Record:
    def fill(each: Bindings, name: str, template: str) -> str:
        return queries.fill(each, name, template, "search", spec.quoting.get(name))

    variables = bindings.json(spec.variables, fill)
    assert isinstance(variables, dict)
    return variables


def _is_own(place: tuple[str, ...], listing: Listing) -> bool:
    holder = listing.place[:-1]
    return place[: len(holder)] == holder and all(map(is_holder, place[len(holder) : -1]))


def _unfinished(cell: Cell, start: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    return (place for place, flag in leaves(cell, start) if flag and place and plain(place[-1]) in _UNFINISHED)


def _check_inner_lists(spec: GraphqlRead, variables: Record, listing: Listing) -> None:
    if any(_unfinished(listing.items)):
        raise cut_short("a list inside its records has another page")
    for inner in listing.inner or ():
        arguments = "".join(
            found
            for name in inner.place[len(listing.place) :]
            for found in re.findall(rf"\b{re.escape(name)}\s*(?::\s*\w+\s*)?(\([^)]*\))", spec.query)
        )
        says_last = any(
            plain(place[-1]) == "hasnextpage" for cell in inner.beside.values() for place, _ in leaves(cell)
        )
        if inner.items and not says_last and len(inner.items) in _sizes(arguments, spec.query, variables).values():
            raise cut_short(
                "a list inside its items is full", "Select its `pageInfo { hasNextPage }`, or ask for more."
            )
        _check_inner_lists(spec, variables, inner)


def _cursor(listing: Listing, paging: Paging) -> Cell:
    ends = [sign.cell for sign in paging.of(Kind.BOUND, Kind.CURSOR) if plain(sign.place[-1]) == "endcursor"]
    tokens = [sign.cell for sign in paging.of(Kind.TOKEN, Kind.CURSOR) if sign.is_set]
    last_edge = field(listing.items[-1], "cursor") if listing.items and listing.place[-1] == "edges" else None
    return next(filter(None, [*ends, *tokens, last_edge]), None)


def _may_be_cut(spec: GraphqlRead, variables: Record, paging: Paging) -> bool:
    sizes = _sizes(spec.query, spec.query, variables)
    if any(name == "last" and size == paging.held for (name, _), size in sizes.items()):
        # Counting from the end, the specification lets `hasNextPage` be false whatever was left out.
        return paging.held > 0 and not any(sign.cell is False for sign in paging.of(Kind.PREVIOUS))
    in_variables = [cell for name, cell in members(variables) if name == "first"]  # As part of an input object.
    return not paging.says_last and paging.is_full([*map(str, sizes.values()), *in_variables])


def _sizes(arguments: str, query: str, variables: Record) -> dict[tuple[str, str], object]:
    """Each argument that limits a list, by its name and spelling."""

    def size(written: str) -> Cell:
        if not written.startswith("$"):
            return written
        default = re.search(rf"{re.escape(written)}\s*:\s*[\w!]+\s*=\s*([0-9]+)", query)
        return variables.get(written[1:], default and default[1])

    return {(name, written): number(size(written)) for name, written in _SIZE.findall(arguments)}
