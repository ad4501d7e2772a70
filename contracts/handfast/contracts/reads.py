"""The kinds of read that a capability can declare. The verifier holds the code that takes them."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from handfast.contracts.encoding import Model
from handfast.contracts.sql import Sql, compile_sql
from handfast.contracts.templates import Template, references


def one_or_more(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _rooted(path: str) -> str:
    if not path.startswith("/") or path.startswith("//") or "?" in path or "#" in path:
        raise ValueError("a path starts with one `/`; its host goes in deploy.yaml and its query in `params`")
    return path


FieldPath = Annotated[str, StringConstraints(min_length=1, max_length=256)]
UrlPath = Annotated[Template, AfterValidator(_rooted)]


class ReadSpec(Model):
    """What every kind of read declares. Its rank belongs to the kind: a bundle cannot claim one."""

    rank: ClassVar[int]
    needs: ClassVar[tuple[str, ...]] = ()  # Settings that the system's `read` must have in deploy.yaml.

    kind: str
    key: Annotated[tuple[FieldPath, ...], BeforeValidator(one_or_more), Field(min_length=1)]
    ignore: Annotated[tuple[FieldPath, ...], BeforeValidator(one_or_more)] = ()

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
    next: FieldPath | None = None
    total: FieldPath | None = None


READS: dict[str, type[ReadSpec]] = {"sql": SqlRead, "rest": RestRead}
