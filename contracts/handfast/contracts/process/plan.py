"""A plan: a parent, with all that the services and an auditor need to know of its children."""

from collections.abc import Container, Mapping
from datetime import datetime
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from handfast.contracts.admission import Admission, LiveAdmission, Signers
from handfast.contracts.capability.definition import Interface
from handfast.contracts.code.manifest import CodeAdmission, Dig, Manifest
from handfast.contracts.encoding import Hex, Model, Name, PublicKey, digest_of, openadapt_json, sha256
from handfast.contracts.process.composition import Composition
from handfast.contracts.process.graph import Graph
from handfast.contracts.process.v0 import Pointer, ProcessContract
from handfast.contracts.process.v1 import CodeChild, FileInput, HandfastProcess, HumanChild, ProcessContractV1
from handfast.contracts.qualification.injection import Injection
from handfast.contracts.refusal import Refusal


class Trial(Model):
    """The parent of a qualification trial: one capability, not yet admitted."""

    kind: ClassVar[Literal["trial"]] = "trial"

    schema_version: Literal["handfast.trial/v1"] = "handfast.trial/v1"
    name: Name
    injection: Injection | None = None

    @cached_property
    def graph(self) -> Graph:
        return Graph([self.name], {}, ())


Parent = Annotated[
    ProcessContract | ProcessContractV1 | HandfastProcess | Composition | Trial, Field(discriminator="schema_version")
]
ChildKind: TypeAlias = Literal["capability", "transform", "checker", "human"]  # As a parent declares it.
StepKind: TypeAlias = Literal["save", "transform", "checker", "decision", "actuation"]


class SealedCode(Model):
    child: CodeChild
    manifest: Manifest
    admission: CodeAdmission
    signer_key: PublicKey | None  # As the submitter knows it. The site that runs the code looks it up again.


class PlannedStep(Model):
    interface: Interface
    bundle_digest: Hex  # Of the bundle, the archive, or the task.
    admission: Admission | None = None
    bundle_path: Pointer | None = None  # Where a site that lists no bundles of its own may look.
    code: SealedCode | None = None
    task: HumanChild | None = None

    @property
    def child_kind(self) -> ChildKind:
        if self.code is not None:
            return "checker" if self.code.child.role == "verifier" else "transform"
        return "capability" if self.task is None else "human"

    @property
    def kind(self) -> StepKind:
        """Which lifecycle it follows."""
        if self.task is not None:
            return "actuation" if self.task.task_kind == "actuate" else "decision"
        return "save" if self.code is None else "checker" if self.child_kind == "checker" else "transform"

    @property
    def is_capability(self) -> bool:
        return self.child_kind == "capability"

    @property
    def any_admission(self) -> Admission | CodeAdmission | None:
        return self.code.admission if self.code else self.admission

    @property
    def admission_id(self) -> str | None:
        return self.any_admission.payload.admission_id if self.any_admission else None


class Plan(Model):
    parent: Parent
    steps: dict[Name, PlannedStep]
    parent_path: Pointer | None = None  # Where `resume` may look for renewed admissions.
    package_digest: Dig | None = None  # OpenAdapt's digest of a version 1 parent with its files.

    @model_validator(mode="after")
    def _covers_parent(self) -> Self:
        if self.steps.keys() != set(self.graph.names):
            raise ValueError("the steps are not the parent's children")
        v1 = self.parent if isinstance(self.parent, ProcessContractV1) else None
        code = {child.name: child for child in v1.code_children} if v1 else {}
        tasks = {child.name: child for child in v1.human_children} if v1 else {}
        for name, step in self.steps.items():
            admitted = self.parent.kind == "process" and step.is_capability
            as_declared = (step.code and step.code.child, step.task) == (code.get(name), tasks.get(name))
            if not as_declared or (step.admission is not None) != admitted:
                raise ValueError(f"step {name} is not of the kind that the parent declares")
        if (v1 is None) != (self.package_digest is None):
            raise ValueError("a version 1 parent, and no other, has a package digest")
        return self

    @property
    def graph(self) -> Graph:
        return self.parent.graph

    @cached_property
    def digest(self) -> str:
        """Tells a submitter whether the plan is logged already. Nothing that is stored depends on it."""
        return sha256(self.model_dump_json().encode())

    @cached_property
    def parent_digest(self) -> str:
        # OpenAdapt's schemas are fixed. Ours leave defaults out, so that a new field keeps old receipts whole.
        ours = self.parent.schema_version.startswith("handfast.")
        return sha256(openadapt_json(self.parent.model_dump(mode="json", exclude_defaults=ours), ascii_only=True))

    @cached_property
    def work_digest(self) -> str:
        """Names the work that a run's key belongs to. Renewing an admission or moving a folder keeps it."""
        return digest_of(
            {
                "kind": self.parent.kind,
                "name": self.parent.name,
                "steps": {name: step.interface.system for name, step in self.steps.items()},
                "handoffs": sorted(map(str, self.graph.handoffs)),
            }
        )

    def can_continue(self, earlier: "Plan") -> bool:
        """Whether it has the same steps, which take the same inputs. A capability may have been corrected."""
        return (self.work_digest, self.graph) == (earlier.work_digest, earlier.graph) and all(
            self.steps[name].is_capability
            and self.steps[name].kind == earlier.steps[name].kind
            and self.steps[name].interface.params == earlier.steps[name].interface.params
            for name in self.changed_from(earlier)
        )

    def changed_from(self, earlier: "Plan") -> list[str]:
        """The steps of both plans that differ in more than admissions and paths."""
        return [
            name
            for name, step in self.steps.items()
            if (was := earlier.steps.get(name))
            and (step.bundle_digest, step.interface) != (was.bundle_digest, was.interface)
        ]

    def admit(self, name: str, *, signers: Signers, now: datetime, withdrawn: Container[str]) -> None:
        """Refuse unless the step's admission holds now, for the pinned child and the planned bundle."""
        step = self.steps[name]
        if code := step.code:
            code.admission.check(code.manifest, public_key=code.signer_key, now=now, withdrawn=withdrawn)
            if code.manifest.source_archive_digest != f"sha256:{step.bundle_digest}":
                raise bundle_changed(name)
        if step.task and step.task.required_authn != "local_session":
            cause = f"The task asks for {step.task.required_authn}, and a personal key proves only local_session."
            raise Refusal("policy.authn_unprovable", cause, "Ask for local_session, or use another runner.")
        if not isinstance(self.parent, ProcessContract | ProcessContractV1) or step.admission is None:
            return
        live = LiveAdmission(
            step.admission, signers=signers, now=now, withdrawn=withdrawn, expected=self.parent.pins(name)
        )
        if live.payload.bundle_content_digest != step.bundle_digest:
            raise bundle_changed(name)

    def files_into(self, name: str) -> list[FileInput]:
        return self.parent.files_into(name) if isinstance(self.parent, ProcessContractV1) else []

    def checkers_of(self, name: str) -> list[str]:
        return self.parent.checkers_of(name) if isinstance(self.parent, ProcessContractV1) else []

    def handed(self, name: str) -> dict[str, str]:
        """The inputs that a step takes from earlier steps, each with where it comes from."""
        facts = {handoff.target: f"{handoff.from_child}.{handoff.source}" for handoff in self.graph.into(name)}
        return facts | {file.name: f"{file.producer}.{file.output}" for file in self.files_into(name)}

    def supplied(self, name: str) -> list[str]:
        """The parameters that a step takes from the submitter. A handoff always wins its target."""
        handed = self.handed(name)
        return [param for param in self.steps[name].interface.params if param not in handed]

    def check_inputs(self, texts: Mapping[str, str]) -> dict[str, str]:
        """The inputs that some step takes, once every step is known to accept its own."""
        declared = {param for step in self.steps.values() for param in step.interface.params}
        wanted = dict.fromkeys(param for name in self.steps for param in self.supplied(name))
        listed = self.parent.inputs if isinstance(self.parent, ProcessContractV1) else ()
        if unknown := [name for name in texts if name not in declared and name not in listed]:
            cause = f"No step takes a parameter named {unknown[0][:128]!r}."
            raise Refusal("param.unknown", cause, f"The parameters are: {', '.join(wanted) or 'none'}.")
        if absent := [name for name in dict.fromkeys([*listed, *self._required()]) if name not in texts]:
            which = f"parameter {absent[0]} is" if len(absent) == 1 else f"parameters {', '.join(absent)} are"
            raise Refusal("param.missing", f"The {which} missing.", f"Give each, as in `--param {absent[0]}=...`.")
        for name, step in self.steps.items():
            for param in self.supplied(name):
                try:
                    step.interface.params[param].bind(param, texts.get(param))
                except Refusal as refusal:
                    raise refusal.at(f"Step {name}") from None
        return {name: texts[name] for name in wanted if name in texts}

    def _required(self) -> list[str]:
        supplied = ((step, param) for name, step in self.steps.items() for param in self.supplied(name))
        return [param for step, param in supplied if not step.interface.params[param].optional]


def bundle_changed(step: str) -> Refusal:
    return Refusal(
        "admission.digest_mismatch",
        f"The bundle of step {step} does not have the digest that was admitted.",
        "Put back the admitted files, or qualify the changed bundle and point the process at its admission.",
    )
