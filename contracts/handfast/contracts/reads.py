"""The kinds of read that a capability can declare. The verifier holds the code that takes them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model
from handfast.contracts.records import Table
from handfast.contracts.sql import Sql, compile_sql
from handfast.contracts.templates import JsonTemplate, Template, references

_GRAPHQL_TOKEN = re.compile(r'""".*?"""|"(?:[^"\\]|\\.)*"|#[^\n\r]*|[{}()]|[$@]?\w+', re.DOTALL)


def one_or_more(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _rooted(path: str) -> str:
    if not path.startswith("/") or path.startswith("//"):
        raise ValueError("a path starts with one `/`; its host goes in deploy.yaml")
    return path


def _without_query(path: str) -> str:
    if "?" in path or "#" in path:
        raise ValueError("a path's query goes in `params`")
    return path


def _inside_folder(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")) or "**" in path:
        raise ValueError("it should be a path below the system's `folder`, such as out/*.csv")
    return path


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


FieldPath = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Key = Annotated[tuple[FieldPath, ...], BeforeValidator(one_or_more), Field(min_length=1)]
PagePath = Annotated[Template, AfterValidator(_rooted)]
UrlPath = Annotated[PagePath, AfterValidator(_without_query)]
FilePath = Annotated[Template, AfterValidator(_inside_folder)]
Selector = Annotated[str, StringConstraints(min_length=1, max_length=1024)]  # CSS. It never holds a value.
Quiet = Annotated[float, Field(gt=0, le=600)]  # Seconds for which a file must not change.


class ReadSpec(Model):
    """What every kind of read declares. Its rank belongs to the kind: a bundle cannot claim one."""

    rank: ClassVar[int]
    needs: ClassVar[tuple[str, ...]] = ()  # Settings that the system's `read` must have in deploy.yaml.

    kind: str
    key: Key
    ignore: Annotated[tuple[FieldPath, ...], BeforeValidator(one_or_more)] = ()

    @property
    def ignored(self) -> tuple[str, ...]:
        return self.ignore

    def table(self) -> Table:
        return Table(self.key, self.ignored)

    def references(self) -> Iterator[str]:
        """The names that this read's templates use."""
        return references(self.model_dump(exclude=set(ReadSpec.model_fields)))


class SqlRead(ReadSpec):
    rank = 1
    needs = ("database",)

    query: Sql

    def references(self) -> Iterator[str]:
        return iter(compile_sql(self.query)[1])


class RestRead(ReadSpec):
    rank = 1
    needs = ("url",)

    path: UrlPath
    params: dict[str, Template] = {}
    records: FieldPath | None = None
    single: bool = False  # The reply holds one record, not a list.
    paged: bool = True  # False if fields such as `total` and `next` mean something else here.
    total: FieldPath | None = None
    next: FieldPath | None = None
    # Each of these names the query parameter by which a later page is asked for.
    cursor: str | None = None
    page: str | None = None
    offset: str | None = None

    @model_validator(mode="after")
    def _one_way_to_page(self) -> Self:
        ways = sum(map(bool, (self.next, self.page, self.offset)))
        if ways > 1:
            raise ValueError("give only one of `next`, `page` and `offset`")
        if (ways or self.total) and (self.single or not self.paged):
            raise ValueError("a read that is `single`, or not `paged`, has no further pages or total")
        if self.cursor and not self.next:
            raise Misplaced(("cursor",), "it needs `next`, the field of the reply that holds the cursor")
        for counter in filter(None, (self.page, self.offset)):
            if not re.fullmatch("[01]", self.params.get(counter, "")):
                raise Misplaced(("params",), f"it must say where {counter} starts, at 0 or 1")
        return self


class GraphqlRead(ReadSpec):
    rank = 1
    needs = ("url",)

    path: UrlPath = "/graphql"
    query: Annotated[str, AfterValidator(_only_a_query)]
    variables: dict[str, JsonTemplate] = {}
    records: FieldPath  # Below `data`.
    cursor: str = "after"  # The variable that takes `pageInfo.endCursor`.

    def references(self) -> Iterator[str]:
        return references([self.path, self.variables])


class FhirRead(ReadSpec):
    rank = 1
    needs = ("url",)

    key: Key = ("id",)
    resource: Annotated[str, StringConstraints(pattern=r"^[A-Z][A-Za-z]{0,63}$")]
    params: dict[str, Template] = {}

    @property
    def ignored(self) -> tuple[str, ...]:
        return (*self.ignore, "meta.versionId", "meta.lastUpdated")  # Every update changes these.


class FileRead(ReadSpec):
    rank = 1
    needs = ("folder",)

    key: Key = ("_file",)
    path: FilePath
    format: Literal["csv", "json", "digest"]
    records: FieldPath | None = None
    delimiter: Annotated[str, StringConstraints(pattern=r'^[^"\r\n]$')] = ","
    encoding: Literal["utf-8", "utf-16", "windows-1252"] = "utf-8"
    quiet: Quiet = 1

    def references(self) -> Iterator[str]:
        return references(self.path)


class MailRead(ReadSpec):
    rank = 1
    needs = ("folder",)

    key: Key = ("id",)
    path: FilePath | None = None
    to: Template | None = None
    quiet: Quiet = 1


class UiRead(ReadSpec):
    rank = 2
    needs = ("url",)

    path: PagePath
    ready: Selector  # Proves that this is the record page, so that an error page is not an empty list.
    rows: Selector
    fields: Annotated[dict[FieldPath, Selector], Field(min_length=1)]
    next: Selector | None = None

    def references(self) -> Iterator[str]:
        return references(self.path)


READS: dict[str, type[ReadSpec]] = {
    "fhir": FhirRead,
    "file": FileRead,
    "graphql": GraphqlRead,
    "mail": MailRead,
    "rest": RestRead,
    "sql": SqlRead,
    "ui_readback": UiRead,
}
