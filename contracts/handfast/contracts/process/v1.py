"""`openadapt.process-contract/v1`, which adds code, people and files."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from handfast.contracts.code.manifest import Relative
from handfast.contracts.encoding import Model, Name, ParamName
from handfast.contracts.process.graph import Graph, Handoff
from handfast.contracts.process.v0 import AdmittedChild, HaltClass, ParentName

LOCAL = "local"  # The system of a code or human step that names none.


class CodeChild(Model):
    name: Name
    kind: Literal["code"] = "code"
    manifest: Relative
    admission: Relative
    source_archive: Relative
    role: Literal["transform", "verifier"] = "transform"
    storage_boundary: Literal["local_protected", "customer_controlled", "hosted_private"] = "local_protected"
    data_classification: Literal["regulated", "public", "internal", "sensitive"] = "regulated"


class HumanChild(Model):
    name: Name
    kind: Literal["human"] = "human"
    task_kind: Literal["authenticate", "actuate", "decide", "review"]
    substrate: Literal["browser", "windows", "macos", "linux", "rdp", "citrix", "mixed"]
    risk_class: Literal["read_only", "state_changing", "consequential", "irreversible"]
    required_authn: Literal["local_session", "aal2", "webauthn"]
    authentication_template: Relative | None = None

    @model_validator(mode="after")
    def _template_fits_kind(self) -> Self:
        if (self.authentication_template is None) == (self.task_kind == "authenticate"):
            raise ValueError("authentication_template is given exactly for an `authenticate` task")
        return self


class ArtifactEdge(Model):
    from_child: Name
    from_output: Name
    to_child: Name
    to_input: Name
    verifier_child: Name

    @property
    def checked_as(self) -> str:
        """The name under which the checker gets the file."""
        return f"verify_{self.from_child}_{self.from_output}"


class FileInput(NamedTuple):
    """A file that a step receives."""

    name: str
    producer: str
    output: str
    checked_by: str | None  # None for the checker itself, which gets the file before anyone vouches for it.


class ProcessContractV1(Model):
    kind: ClassVar[Literal["process"]] = "process"

    schema_version: Literal["openadapt.process-contract/v1"] = "openadapt.process-contract/v1"
    name: ParentName
    children: tuple[AdmittedChild, ...] = ()
    code_children: tuple[CodeChild, ...] = ()
    human_children: tuple[HumanChild, ...] = ()
    after: dict[Name, tuple[Name, ...]] = {}
    handoffs: tuple[Handoff, ...] = ()
    artifact_edges: Annotated[tuple[ArtifactEdge, ...], Field(max_length=1000)] = ()
    allow_halt: dict[Name, tuple[HaltClass, ...]] = {}
    inputs: tuple[ParamName, ...] = ()

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if problems := [*self._problems(), *self._format_problems()] or list(self.graph.problems()):
            raise ValueError("; ".join(dict.fromkeys(problems)))
        return self

    @cached_property
    def names(self) -> list[str]:
        return [child.name for kind in (self.children, self.code_children, self.human_children) for child in kind]

    @cached_property
    def graph(self) -> Graph:
        declared = Graph(self.names, self.after, ()).declared
        after = {name: list(before) for name, before in declared.items()}
        for edge in self.artifact_edges:
            after[edge.verifier_child].append(edge.from_child)
            after[edge.to_child] += [edge.verifier_child] if edge.to_child != edge.verifier_child else []
        for name, tested in self._tested_steps().items():
            after[name] += tested
        # Only a checker may follow work that is not checked yet. Anything else waits for that checker.
        for name in set(self.names) - set(self._with_role("verifier")):
            earlier = [*after[name], *(handoff.from_child for handoff in self.handoffs if handoff.to_child == name)]
            after[name] += [checker for before in earlier for checker in self.checkers_of(before)]
        may_halt = frozenset(name for name, classes in self.allow_halt.items() if "HALTED" in classes)
        tolerated = frozenset((stopped, successor) for stopped in may_halt for successor in self.names)
        edges = {name: tuple(dict.fromkeys(before)) for name, before in after.items()}
        return Graph(self.names, edges, self.handoffs, tolerated, may_halt)

    def system_of(self, name: str) -> str:
        return LOCAL

    def pins(self, name: str) -> dict[str, str]:
        return next(child.pins for child in self.children if child.name == name)

    def checkers_of(self, name: str) -> list[str]:
        """The checkers that must confirm a transform's files, or what a person says that they did."""
        if any(child.name == name and child.task_kind == "actuate" for child in self.human_children):
            declared = Graph(self.names, self.after, ()).declared
            return [checker for checker in self._with_role("verifier") if name in declared[checker]]
        return list(dict.fromkeys(edge.verifier_child for edge in self.artifact_edges if edge.from_child == name))

    def files_into(self, name: str) -> list[FileInput]:
        files = {}
        for edge in self.artifact_edges:
            if edge.verifier_child == name:
                files[edge.checked_as] = FileInput(edge.checked_as, edge.from_child, edge.from_output, None)
            if edge.to_child == name:
                checker = None if edge.verifier_child == name else edge.verifier_child
                files[edge.to_input] = FileInput(edge.to_input, edge.from_child, edge.from_output, checker)
        return list(files.values())

    def to_bytes(self) -> bytes:
        """The file exactly as OpenAdapt lays it out."""
        return json.dumps(self.model_dump(mode="json"), indent=2).encode()

    def _tested_steps(self) -> dict[str, list[str]]:
        return {}

    def _with_role(self, role: str) -> list[str]:
        return [child.name for child in self.code_children if child.role == role]

    def _problems(self) -> Iterator[str]:
        if not self.names:
            yield "a process needs at least one child"
        if len(set(self.inputs)) < len(self.inputs):
            yield "an input is listed twice"
        targets = [(edge.to_child, edge.to_input) for edge in self.artifact_edges]
        targets += [(handoff.to_child, handoff.target) for handoff in self.handoffs]
        for child, name in targets:
            if targets.count((child, name)) > 1:
                yield f"two edges lead into {child}.{name}"
        for checker in self._with_role("verifier"):
            yield from self._hidden_inputs(checker)
        mentioned = [*self.allow_halt, *self.after, *(name for before in self.after.values() for name in before)]
        for name in [*mentioned, *(child for child, _ in targets)]:
            if name not in self.names:
                yield f"there is no child named {name}"
        for edge in self.artifact_edges:
            if edge.from_child not in self._with_role("transform") or edge.from_child == edge.to_child:
                yield f"{edge.from_child} cannot give a file: only a transform can, and not to itself"
            if edge.verifier_child not in self._with_role("verifier"):
                yield f"a file is checked by a code child whose role is verifier; {edge.verifier_child} is not one"

    def _hidden_inputs(self, checker: str) -> Iterator[str]:
        """If one input hid another of the same name, a checker would vouch for what it never saw."""
        edges = self.artifact_edges
        given = {(e.checked_as, f"{e.from_child}.{e.from_output}") for e in edges if e.verifier_child == checker}
        given |= {(e.to_input, f"{e.from_child}.{e.from_output}") for e in edges if e.to_child == checker}
        given |= {(handoff.target, str(handoff)) for handoff in self.handoffs if handoff.to_child == checker}
        given |= {(f"verify_{t.name}_receipt", t.name) for t in self.human_children if t.task_kind == "actuate"}
        for name, count in Counter(name for name, _ in sorted(given)).items():
            if count > 1:
                yield f"{checker} would get two inputs named {name}; rename a child, an output or an input"

    def _format_problems(self) -> Iterator[str]:
        """What OpenAdapt's schema forbids, and ours allows."""
        ours = "use the schema handfast.process-contract/v1"
        if self.handoffs or self.allow_halt:
            yield f"OpenAdapt's version 1 has no handoffs and no allow_halt; {ours}"
        for child in self.children:
            try:
                _POINTERS.validate_python((child.envelope, child.bundle))
            except ValidationError:
                yield f"the pointers of {child.name} must stay inside the parent's folder; else {ours}"


_POINTERS = TypeAdapter(tuple[Relative, Relative])
