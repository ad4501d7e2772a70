"""What a case does before and after each of its trials. None of it is tested, or admitted."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field

from handfast.contracts.capability.actions import HttpAction, SqlAction
from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.encoding import Model, ParamName


class HttpChore(HttpAction):
    kind: Literal["http"]


class SqlChore(SqlAction):
    kind: Literal["sql"]


class BundleChore(Model):
    """Another capability, whose facts the case can then use."""

    kind: Literal["bundle"]
    path: Annotated[str, Field(min_length=1)]  # From the folder of the cases.
    params: dict[ParamName, Any] = {}


Chore: TypeAlias = HttpChore | SqlChore | BundleChore
Chores = Annotated[
    tuple[Annotated[Chore, Field(discriminator="kind")], ...], BeforeValidator(one_or_more), Field(max_length=100)
]
