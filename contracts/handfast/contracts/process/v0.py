"""`openadapt.process-contract/v0`: a parent that points at admitted children."""

from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from handfast.contracts.encoding import Hex, Model, Name, Uuid
from handfast.contracts.process.graph import Graph, Handoff

HaltClass = Literal["VERIFIED", "COMPLETED_UNVERIFIED", "HALTED", "FAILED", "ROLLED_BACK"]
ParentName = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Pointer = Annotated[str, StringConstraints(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]


class AdmittedChild(Model):
    name: Name
    admission_id: Uuid
    workflow_version_id: Uuid
    bundle_content_digest: Hex
    envelope: Pointer
    bundle: Pointer
    surface: str | None = None

    @property
    def pins(self) -> dict[str, str]:
        """The fields that this child's admission must repeat."""
        return {
            "admission_id": self.admission_id,
            "workflow_version_id": self.workflow_version_id,
            "bundle_content_digest": self.bundle_content_digest,
        }


class ProcessContract(Model):
    kind: ClassVar[Literal["process"]] = "process"

    schema_version: Literal["openadapt.process-contract/v0"] = "openadapt.process-contract/v0"
    name: ParentName
    children: Annotated[tuple[AdmittedChild, ...], Field(min_length=2)]
    after: dict[Name, tuple[Name, ...]] = {}
    handoffs: tuple[Handoff, ...] = ()
    allow_halt: dict[Name, tuple[HaltClass, ...]] = {}
    inputs: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _sound(self) -> Self:
        problems = list(self.graph.problems())
        problems += [f"there is no child named {name}" for name in self.allow_halt.keys() - self.graph.names]
        if any(len(set(items)) < len(items) for items in (self.inputs, *self.allow_halt.values())):
            problems.append("an input or an allowed halt is listed twice")
        if problems:
            raise ValueError("; ".join(dict.fromkeys(problems)))
        return self

    @cached_property
    def graph(self) -> Graph:
        names = [child.name for child in self.children]
        may_halt = frozenset(name for name, classes in self.allow_halt.items() if "HALTED" in classes)
        tolerated = frozenset((stopped, successor) for stopped in may_halt for successor in names)
        return Graph(names, self.after, self.handoffs, tolerated, may_halt)

    def pins(self, name: str) -> dict[str, str]:
        return next(child.pins for child in self.children if child.name == name)

    def to_bytes(self) -> bytes:
        """The file exactly as OpenAdapt lays it out."""
        return self.model_dump_json(indent=2).encode()
