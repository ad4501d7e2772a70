"""The kinds of read that ask an HTTP API."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, StringConstraints, model_validator

from handfast.contracts.capability.envelope import DeclaredEnvelope, Envelope
from handfast.contracts.capability.http_request import HttpRequest
from handfast.contracts.capability.reads import FieldPath, Key, ReadSpec, UrlPath, one_or_more
from handfast.contracts.documents import Misplaced
from handfast.contracts.templates.queries import Language
from handfast.contracts.templates.text import JsonTemplate, Template, references
from handfast.contracts.values.records import field

IN_QUERY = "params."  # Before a name, it puts a POST's paging in the query and not in the body.

_GRAPHQL_TOKEN = re.compile(r'""".*?"""|"(?:[^"\\]|\\.)*"|#[^\n\r]*|[{}()]|[$@]?\w+', re.DOTALL)


def _only_a_query(document: str) -> str:
    depth, operations = 0, 0
    for token in _GRAPHQL_TOKEN.findall(document):
        if depth == 0 and token in ("mutation", "subscription"):
            raise ValueError(f"a read must be a query, not a {token}")
        operations += depth == 0 and token == "{"
        depth += (token in ("{", "(")) - (token in ("}", ")"))
        if depth < 0:
            break
    if depth or not operations:
        raise ValueError("it should be a GraphQL query, with its braces paired")
    return document


def _texts(given: Any) -> list[str]:
    return [str(item) for item in one_or_more(given)]


class HttpRead(ReadSpec):
    rank = 1
    needs = ("url",)

    envelope: DeclaredEnvelope | None = None  # None in version 1, where only the usual signs are heeded.
    empty: Annotated[tuple[Literal["404", "204", "missing"], ...], BeforeValidator(_texts)] = ()

    def under_version_2(self) -> Self:
        return self.model_copy(update={"envelope": self.envelope or {}})

    @property
    def strict_envelope(self) -> Envelope | None:
        """An error reply has no list either, so `missing` is safe only if nothing unexplained may stand beside it."""
        return None if self.envelope is None and "missing" not in self.empty else Envelope(self.envelope or {})


class RestRead(HttpRequest, HttpRead):
    body_use = "search"

    method: Literal["GET", "POST"] = "GET"
    format: Literal["json", "xml"] | None = None  # Of the reply. By default, XML if the request is.
    records: FieldPath | None = None
    single: bool = False  # The reply holds one record, not a list.
    paged: bool = True  # False if fields such as `total` and `next` mean something else here.
    total: FieldPath | None = None
    next: FieldPath | None = None
    # Each of these names the query parameter, or the member of the body, by which a later page is asked for.
    cursor: str | None = None
    page: str | None = None
    offset: str | None = None
    starting_after: str | None = None

    @property
    def replies_in_xml(self) -> bool:
        return self.format == "xml" if self.format else self.xml is not None

    def references(self) -> Iterator[str]:
        return self.request_references()

    def query_parameter(self, name: str) -> str | None:
        """The query parameter that a name for paging stands for. None if it is a member of the body."""
        if name in self.params or not self.has_body:
            return name
        return name.removeprefix(IN_QUERY) if name.startswith(IN_QUERY) and not field(self.body, "params") else None

    def written(self, name: str) -> Any:
        """What the first request says under a name for paging."""
        if parameter := self.query_parameter(name):
            return self.params.get(parameter)
        return dict(self.body_fields()).get(name) if self.body is None else field(self.body, name)

    @model_validator(mode="after")
    def _posts_its_body(self) -> Self:
        if self.has_body and self.method != "POST":
            raise Misplaced(("method",), "a read with a body needs `method: POST`")
        if self.replies_in_xml and not self.records:
            raise Misplaced(("records",), "an XML reply needs the path of its records, from its outermost element")
        return self

    @model_validator(mode="after")
    def _one_way_to_page(self) -> Self:
        ways = sum(map(bool, (self.next, self.page, self.offset, self.starting_after)))
        if ways > 1:
            raise ValueError("give only one of `next`, `page`, `offset` and `starting_after`")
        if (ways or self.total) and (self.single or not self.paged):
            raise ValueError("a read that is `single`, or not `paged`, has no further pages or total")
        if self.cursor and not self.next:
            raise Misplaced(("cursor",), "it needs `next`, the field of the reply that holds the cursor")
        if self.starting_after and len(self.key) > 1:
            raise Misplaced(("starting_after",), "it sends the last record's `key`, which must be one field")
        for counter in filter(None, (self.page, self.offset)):
            if self.written(counter) not in ("0", "1"):
                place = () if self.has_body else ("params",)
                raise Misplaced(place, f"it must say where {counter} starts, at 0 or 1")
        name = self.cursor or self.starting_after
        if name and self.xml is not None and self.written(name) is None and not self.query_parameter(name):
            raise Misplaced(("xml",), f"it needs an empty <{name}/>, to ask for later pages with")
        return self


class GraphqlRead(HttpRead):
    path: UrlPath = "/graphql"
    query: Annotated[str, AfterValidator(_only_a_query)]
    variables: dict[str, JsonTemplate] = {}
    quoting: dict[str, Language] = {}  # The language of a variable that holds a search.
    records: FieldPath  # Below `data`.
    cursor: str = "after"  # The variable that takes `pageInfo.endCursor`.

    def references(self) -> Iterator[str]:
        return references([self.path, self.variables])


class FhirRead(HttpRead):
    key: Key = ("id",)
    resource: Annotated[str, StringConstraints(pattern=r"^[A-Z][A-Za-z]{0,63}$")]
    params: dict[str, Template] = {}

    @property
    def ignored(self) -> tuple[str, ...]:
        return (*self.ignore, "meta.versionId", "meta.lastUpdated")  # Every update changes these.

    def references(self) -> Iterator[str]:
        return references(list(self.params.values()))
