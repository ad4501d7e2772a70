"""`openadapt.composition/v1`: a parent that holds copies of its children, which need no admission."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from handfast.contracts.encoding import Model, Name
from handfast.contracts.process.graph import Graph, Handoff
from handfast.contracts.process.v0 import HaltClass, ParentName, Pointer


def _inside(pointer: str) -> str:
    if pointer.startswith("/") or pointer == "." or "\\" in pointer or ".." in pointer.split("/"):
        raise ValueError("it must be a folder inside the composition, such as children/intake")
    return pointer


class CopiedChild(Model):
    name: Name
    bundle: Annotated[Pointer, AfterValidator(_inside)]
    surface: str | None = None
    after: tuple[Name, ...] = ()
    allowed_halt_classes: tuple[HaltClass, ...] = ()  # Of its predecessors: the reverse of `allow_halt`.


class Provenance(Model):
    """What OpenAdapt's `certify` last found. It is unsigned, so nothing here relies on it."""

    certified: bool = False
    policy_name: str | None = None
    certified_at: str | None = None
    child_results: dict[str, bool] = {}


class Composition(Model):
    kind: ClassVar[Literal["composition"]] = "composition"

    schema_version: Literal["openadapt.composition/v1"] = "openadapt.composition/v1"
    name: ParentName
    children: Annotated[tuple[CopiedChild, ...], Field(min_length=2)]
    handoffs: tuple[Handoff, ...] = ()
    provenance: Provenance = Provenance()

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if problems := list(self._plain_graph().problems()):
            raise ValueError("; ".join(dict.fromkeys(problems)))
        return self

    def _plain_graph(self) -> Graph:
        names = [child.name for child in self.children]
        return Graph(names, {child.name: child.after for child in self.children}, self.handoffs)

    @cached_property
    def graph(self) -> Graph:
        graph = self._plain_graph()
        tolerated = frozenset(
            (stopped, child.name)
            for child in self.children
            if "HALTED" in child.allowed_halt_classes
            for stopped in graph.predecessors[child.name]
        )
        return replace(graph, tolerated=tolerated, may_halt=frozenset(stopped for stopped, _ in tolerated))

    def to_bytes(self) -> bytes:
        """The file exactly as OpenAdapt lays it out."""
        return self.model_dump_json(indent=2).encode()
