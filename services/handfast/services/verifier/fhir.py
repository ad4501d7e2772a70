"""`kind: fhir`: an R4 search, to its last page. Only matches count."""

import re
from urllib.parse import parse_qsl, urlsplit

from handfast.contracts.capability.http_reads import FhirRead
from handfast.contracts.capability.http_request import with_query
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates import queries
from handfast.contracts.templates.text import Bindings, unsafe
from handfast.contracts.values.records import Cell, field, records_at, unreadable
from handfast.contracts.values.typed import Value, number
from handfast.services.connectors.failures import passing
from handfast.services.connectors.messages import Reply, retry_after
from handfast.services.verifier.beside import Beside
from handfast.services.verifier.listing import listing_at
from handfast.services.verifier.pages import Ask, Page, PagedReader, cut_short, given, parsed

# Unless it is asked to be strict, a server may ignore a search parameter that it does not know.
_HEADERS = {"Accept": "application/fhir+json", "Prefer": "handling=strict"}
_OF_A_BUNDLE = (
    "resourceType",
    "id",
    "meta",
    "language",
    "identifier",
    "type",
    "timestamp",
    "total",
    "link",
    "signature",
)
_PASSING = {"exception", "lock-error", "no-store", "throttled", "timeout", "transient"}
_PARTIAL = _PASSING | {"expired", "forbidden", "incomplete", "login", "security", "suppressed", "too-costly"}
_IGNORED = {"code-invalid", "invalid", "not-supported", "value"}
# These shape the result, and do not choose its records.
_RESULT_PARAMETER = re.compile(r"_(contained(Type)?|count|elements|format|(rev)?include|pretty|sort|summary|total)")
_REFERENCE = re.compile(r"[A-Z][A-Za-z]+/([A-Za-z0-9.-]+)")
_STORED_SEARCH = re.compile(r"(?i)_getpages|ct|_?page_?token|search_?id|session_?id")


class FhirReader(PagedReader[FhirRead]):
    spec = FhirRead

    def first(self, spec: FhirRead, bindings: Bindings) -> Ask:
        params = bindings.texts(spec.params, _escaped)
        if "_filter" in params:
            params["_filter"] = queries.fill(bindings, "_filter", spec.params["_filter"], "search")
        return Ask(self.endpoint.url(with_query(f"/{spec.resource}", params)), headers=_HEADERS)

    def page(self, spec: FhirRead, bindings: Bindings, asked: Ask, reply: Reply) -> Page:
        bundle = parsed(reply.body)
        if not isinstance(bundle, dict) or (bundle.get("resourceType"), bundle.get("type")) != ("Bundle", "searchset"):
            raise unreadable("read.malformed", "the reply is not a Bundle of search results")
        matches: list[Cell] = []
        for entry in records_at(bundle.get("entry", []), None):
            resource, mode = field(entry, "resource"), field(entry, "search.mode")
            kind = field(resource, "resourceType")
            if kind == spec.resource and mode in ("match", None):
                matches.append(resource)
            elif kind == "OperationOutcome":
                _check_outcome(resource, reply)
            elif mode == "match" or kind is None:
                raise unreadable("read.malformed", f"an entry holds no {spec.resource}")
        listing = listing_at(bundle, "entry")
        beside, links = Beside(listing, asked, spec.strict_envelope, near=()), listing.beside[()].get("link")
        beside.check_success()
        beside.check_envelope(_OF_A_BUNDLE)
        if asked.pages_before == 0:
            _check_applied(asked, field(links, "self"))
        totals = given([bundle.get("total")])
        if target := field(links, "next") or field(bundle, "link[relation=next]"):
            return Page(matches, self.link(asked, target), totals)
        if not (totals or links) and number(asked.url.query.get("_count")) == len(matches):
            raise cut_short("its page is full, and it has neither links nor a total")
        return Page(matches, totals=totals)


def _escaped(value: Value) -> str:
    """In a search, a comma means "or", a bar parts a system from a code, and nothing at all means "any"."""
    if not value.text.strip():
        raise unsafe("A value for a FHIR search is empty, so the search would find every record.")
    return re.sub(r"[\\,|$]", r"\\\g<0>", value.text)


def _check_outcome(outcome: Cell, reply: Reply) -> None:
    for issue in records_at(outcome, "issue"):
        code = str(field(issue, "code"))
        if field(issue, "severity") not in ("warning", "information") or code in _PARTIAL:
            refusal = cut_short("the server says that its search failed or is incomplete", "Look at the server's log.")
            raise passing(refusal, retry_after(reply)) if code in _PASSING else refusal
        if code in _IGNORED:
            raise _not_applied("says that it ignored part of the search")


def _check_applied(asked: Ask, self_link: Cell) -> None:
    """A server must list in the `self` link the parameters that it used, and a client must look."""
    if not isinstance(self_link, str):
        return
    used = parse_qsl(urlsplit(self_link).query)
    if any(_STORED_SEARCH.fullmatch(name) for name, _ in used) and not asked.url.query.keys() & dict(used).keys():
        return  # It names a stored result, and says nothing of the search.
    for name, asked_for in asked.fields:
        texts = [text for other, text in used if _unmodified(other) == _unmodified(name)]
        if reference := _REFERENCE.fullmatch(asked_for):  # Other values may be respelled beyond recognition.
            texts = [text for text in texts if reference[1] in re.split("[/,]", text)]
        if not texts and not _RESULT_PARAMETER.fullmatch(name.partition(":")[0]):
            raise _not_applied(f"left our `{name}` out of its `self` link, so it did not search by it")


def _unmodified(name: str) -> str:
    """A server may write `patient` as `subject:Patient`, and add or drop a reference's type."""
    return re.sub(r"^patient\b", "subject", re.sub(r":[A-Z]\w*", "", name))


def _not_applied(problem: str) -> Refusal:
    return Refusal("read.unfiltered", f"the server {problem}.", "Search by parameters that this server supports.")
