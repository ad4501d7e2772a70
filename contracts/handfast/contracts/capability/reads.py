"""The kinds of read that a capability can declare. The verifier holds the code that takes them."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from handfast.contracts.encoding import Model
from handfast.contracts.templates.sql import Sql, compile_sql
from handfast.contracts.templates.text import Template, references
from handfast.contracts.values.records import Table, is_below
from handfast.contracts.values.stored_as import Rule, combined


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


def _without_clash(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    combined(rules)
    return rules


FieldPath = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Key = Annotated[tuple[FieldPath, ...], BeforeValidator(one_or_more), Field(min_length=1)]
Rules = Annotated[tuple[Rule, ...], BeforeValidator(one_or_more), AfterValidator(_without_clash)]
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
    only: Key | None = None
    stored_as: dict[FieldPath, Rules] = {}

    @property
    def ignored(self) -> tuple[str, ...]:
        return self.ignore

    def under_version_2(self) -> Self:
        """This read with the defaults of `handfast.capability/v2`."""
        return self

    def table(self) -> Table:
        stored_as = {path: combined(rules) for path, rules in self.stored_as.items()}
        return Table(self.key, self.ignored, only=self.only or (), stored_as=stored_as)

    def leaves_out(self, path: str) -> bool:
        """Whether `only` drops this field, or a part of it."""
        return self.only is not None and not any(is_below(path, kept) for kept in (*self.key, *self.only))

    def references(self) -> Iterator[str]:
        """The names that this read's templates use."""
        return references(self.model_dump(exclude=set(ReadSpec.model_fields)))


class SqlRead(ReadSpec):
    rank = 1
    needs = ("database",)

    query: Sql

    def references(self) -> Iterator[str]:
        return iter(compile_sql(self.query)[1])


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
