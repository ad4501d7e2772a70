"""A plan: a parent, with all that the services and an auditor need to know of its children."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from handfast.contracts.admission import Admission, LiveAdmission, Signers
from handfast.contracts.capability.definition import Interface
from handfast.contracts.code.manifest import CodeAdmission, Dig, Manifest
from handfast.contracts.encoding import Hex, Model, Name, PublicKey, added, digest_of, openadapt_json, sha256
from handfast.contracts.process.composition import Composition
from handfast.contracts.process.conditions import all_hold
from handfast.contracts.process.graph import Graph
from handfast.contracts.process.items import count_items, item_name
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.v0 import Pointer, ProcessContract
from handfast.contracts.process.v1 import CodeChild, FileInput, HumanChild, ProcessContractV1
from handfast.contracts.qualification.injection import Injection
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import Param
from handfast.contracts.values.typed import Value


class Trial(Model):
    """The parent of a qualification trial: one capability, not yet admitted."""

    kind: ClassVar[Literal["trial"]] = "trial"

    schema_version: Literal["handfast.trial/v1"] = "handfast.trial/v1"
    name: Name
    injection: Injection | None = None
    appears_within_ms: int | None = added(None, ge=0, le=3_600_000)  # In place of the capability's own.

    def window_ms(self, reply: str | None) -> int | None:
        """How long its save has to appear, where that is not as the capability says."""
        hidden = self.injection is not None and self.injection.fault == "reply_lost" and reply == "unanswered"
        return self.appears_within_ms if reply == "accepted" or hidden else None

    @cached_property
    def graph(self) -> Graph:
        return Graph([self.name], {}, ())


Parent = Annotated[
    ProcessContract | ProcessContractV1 | HandfastProcess | Composition | Trial, Field(discriminator="schema_version")
]
ChildKind: TypeAlias = Literal["capability", "transform", "checker", "human"]  # As a parent declares it.
StepKind: TypeAlias = Literal["save", "find_or_create", "look_up", "transform", "checker", "decision", "actuation"]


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
        if self.code is not None:
            return "checker" if self.child_kind == "checker" else "transform"
        return "look_up" if not self.interface.saves else "find_or_create" if self.interface.finds else "save"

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
            and earlier.steps[name].is_capability
            and self.steps[name].interface.saves == earlier.steps[name].interface.saves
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

    def required_steps(self, name: str) -> set[str]:
        """The children whose skip skips this one: it tests or requires what they give, or it checks them."""
        params = self.steps[name].interface.params
        required = [origin for target, origin in self.handed(name).items() if not _is_optional(params.get(target))]
        facts = [*required, *(tested for tested in self.graph.when.get(name, ()) if "." in tested)]
        checked = self.steps if self.steps[name].kind == "checker" else ()
        return {fact.partition(".")[0] for fact in facts} | {c for c in checked if name in self.checkers_of(c)}

    def supplied(self, name: str) -> list[str]:
        """The parameters that a step takes from the submitter's own inputs. A handoff wins its target, then an item."""
        taken = (*self.handed(name), *self.item_params(name))
        return [param for param in self.steps[name].interface.params if param not in taken]

    @cached_property
    def plain_inputs(self) -> tuple[str, ...]:
        """The inputs that some step takes or tests, in order. A list that is only repeated over is not among them."""
        taken = (name for child in self.steps for name in self.supplied(child))
        return tuple(dict.fromkeys([*taken, *self.graph.tested_inputs]))

    def item_params(self, name: str) -> list[str]:
        """The parameters that a step takes from each item of its list."""
        if name not in self.graph.for_each or (item := self.input_types[self.graph.for_each[name]].item) is None:
            return []
        handed = self.handed(name)
        return [param for param in self.steps[name].interface.params if param in item.fields and param not in handed]

    @cached_property
    def input_types(self) -> dict[str, Param]:
        """Those that the parent declares, and that of each list which a child repeats over."""
        declared = self.parent.input_types if isinstance(self.parent, HandfastProcess) else {}
        return {name: self._implied_list(name) for name in self.graph.for_each.values()} | declared

    def _implied_list(self, name: str) -> Param:
        """As a step takes it whole. Otherwise its fields are what its children take, and nothing else does."""
        repeating = [child for child, repeated in self.graph.for_each.items() if repeated == name]
        fields: dict[str, Param] = {}
        shared = set(getattr(self.parent, "inputs", ()))
        for child, step in self.steps.items():
            own = {key: param for key, param in step.interface.params.items() if key not in self.handed(child)}
            if step.is_capability and name in own:
                return own[name]
            if child in repeating:
                fields |= {key: param for key, param in own.items() if param.type != "file"}
            elif child not in self.graph.for_each:
                shared |= own.keys()
        item = Param(type="object", fields={key: param for key, param in fields.items() if key not in shared})
        return Param(type="list", item=item)

    def type_of(self, name: str) -> Param | None:
        """Of an input, or of `step.fact`. A fact has a declared type only if it is one of its step's parameters."""
        child, _, fact = name.partition(".")
        if fact:
            return self.steps[child].interface.params.get(fact)
        if name in self.input_types:
            return self.input_types[name]
        takers = (step for child, step in self.steps.items() if step.is_capability and name in self.supplied(child))
        return next((step.interface.params[name] for step in takers), None)

    def holds(self, name: str, known: Mapping[str, Value | None]) -> bool | None:
        """Whether a child's `when` holds. None if these values do not settle it. An absent value is given as None."""
        names = self.graph.when.get(name, ())
        return all_hold([self.meets(name, tested, known[tested]) if tested in known else None for tested in names])

    def meets(self, name: str, tested: str, value: Value | None) -> bool | None:
        declared = self.type_of(tested)
        return self.graph.when[name][tested].holds(value, declared.type if declared else None)

    def step_names(self, inputs: Iterable[str]) -> list[str]:
        """The steps of a run with these inputs, in order. A child whose list is empty is one step, to be skipped."""
        counts = count_items(inputs)
        items = {child: [item_name(child, n + 1) for n in range(counts[child])] for child in self.graph.for_each}
        return [name for child in self.graph.order for name in items.get(child) or [child]]

    @cached_property
    def log_version(self) -> int:
        """The first version of the log's rules that can run it."""
        graph, interfaces = self.graph, [step.interface for step in self.steps.values()]
        own = self.parent if isinstance(self.parent, HandfastProcess) else None
        of_parent = own and (isinstance(own.inputs, dict) or own.title or own.step_labels or own.labels)
        of_steps = any(step.finds or step.meanings or step.title or step.label or step.labels for step in interfaces)
        return 2 if of_parent or of_steps or graph.when or graph.for_each or graph.outputs or graph.halt_codes else 1


def _is_optional(param: Param | None) -> bool:
    return param is not None and param.optional


def bundle_changed(step: str) -> Refusal:
    return Refusal(
        "admission.digest_mismatch",
        f"The bundle of step {step} does not have the digest that was admitted.",
        "Put back the admitted files, or qualify the changed bundle and point the process at its admission.",
    )
