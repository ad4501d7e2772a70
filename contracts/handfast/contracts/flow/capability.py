"""A Flow bundle in the shape that the services know: a capability."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from handfast.contracts.capability.actions import ActionSpec
from handfast.contracts.capability.definition import Interface, Kinds
from handfast.contracts.capability.judge import Judgement, SelfJudging
from handfast.contracts.capability.reads import ReadSpec
from handfast.contracts.documents import validate
from handfast.contracts.encoding import NAME
from handfast.contracts.flow import judge
from handfast.contracts.flow.judge import READ
from handfast.contracts.flow.workflow import Workflow
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Snapshot

START_UP_S = 120  # For Flow to load, and to open its browser or desktop, on top of its steps' own limits.


class FlowAction(ActionSpec):
    """Runs `openadapt-flow run` on the executor's machine."""

    needs: ClassVar[tuple[str, ...]] = ("flow",)

    kind: Literal["flow", "execute"] = "flow"
    params: tuple[str, ...] = ()

    def references(self) -> Iterator[str]:
        return iter(self.params)

    def texts(self, bindings: Bindings) -> dict[str, str]:
        return bindings.texts({name: f"{{{name}}}" for name in self.params})


class ExecuteAction(FlowAction):
    """Asks a server of the Execute API to run its own copy of the admitted bundle."""

    needs = ("url", "execute")

    kind: Literal["execute"] = "execute"
    admission_id: str
    workflow_version_id: str
    idempotency_key: str


class FlowCapability(SelfJudging):
    workflow: Workflow

    @classmethod
    def of(
        cls, workflow: Workflow, system: str, action: FlowAction, read: Mapping[str, Any] | None, kinds: Kinds
    ) -> "FlowCapability":
        """`read` is the site's. The interface does not depend on it, so a submitter needs none."""
        specs = workflow.param_specs
        waits = [item.timeout_s for item in workflow.all_steps] + [item.timeout_s for item in workflow.effects]
        document = {
            "schema_version": "handfast.capability/v1",
            "name": workflow.name if re.fullmatch(NAME, workflow.name) else "workflow",
            "system": system,
            # Flow would type the recorded example for one that is left out, so none is optional.
            "params": dict.fromkeys(workflow.open_params, "text"),
            "codes": {
                name: dict.fromkeys(specs[name].choices, "")
                for name in workflow.open_params
                if name in specs and specs[name].choices
            },
            "timeout": min(START_UP_S + sum(waits), 86_400),
            "settle": max((effect.timeout_s for effect in workflow.effects), default=0),
            "reads": {} if read is None else {READ: read},
            "action": action.model_copy(update={"params": tuple(workflow.open_params)}),
            "workflow": workflow,
        }
        source = f"The Flow bundle {workflow.name[:128]!r}"
        source += "" if read is None else f", with systems.{system}.read.{READ} from deploy.yaml"
        capability = validate(cls, document, source, context=kinds)
        if any(spec.rank != 1 for spec in capability.reads.values()):
            cause = f"systems.{system}.read.{READ} in deploy.yaml reads a screen, too weak for a Flow bundle."
            raise Refusal("policy.read_too_weak", cause, "Read from the system of record: its database or API.")
        if spec := capability.reads.get(READ):
            _check_sees_as_flow_does(spec, workflow, f"systems.{system}.read.{READ} in deploy.yaml")
        return capability

    @cached_property
    def interface(self) -> Interface:
        effects = self.workflow.effects
        checkable = effects and not any(effect.needs_operator_confirmation for effect in effects)
        facts = tuple(self.workflow.effect_bound_params)
        return super().interface.model_copy(update={"facts": facts, "rank": 1 if checkable else None})

    def check_readable(self) -> None:
        if READ not in self.reads:
            cause = f"A Flow bundle is judged by systems.{self.system}.read.{READ}, which deploy.yaml does not set."
            raise Refusal("site.not_configured", cause, "Add a read there, such as {kind: rest, key: id, path: /db}.")

    def check_baseline(self, bindings: Bindings, before: Snapshot) -> None:
        self.check_readable()
        judge.check_baseline(self.workflow.effects, self._texts(bindings), before[READ])

    def judge(self, bindings: Bindings, before: Snapshot, after: Snapshot) -> Judgement:
        self.check_readable()
        found = judge.judge(
            self.workflow.effects, self._texts(bindings), before[READ], after[READ], self.reads[READ].key
        )
        return replace(found, facts={name: fact for name, fact in found.facts.items() if name in self.interface.facts})

    def _texts(self, bindings: Bindings) -> dict[str, str]:
        assert isinstance(self.action, FlowAction)
        return self.action.texts(bindings)


def _check_sees_as_flow_does(read: ReadSpec, workflow: Workflow, place: str) -> None:
    if read.stored_as:
        cause = f"{place} has `stored_as`, and a Flow bundle's effects compare values as Flow does."
        raise Refusal("site.not_configured", cause, "Remove it.")
    for effect in workflow.effects:
        named = [name for selector in (effect.match, *effect.new_records) for name in selector]
        named += [effect.field] if effect.field else []
        named += [effect.key_field] if effect.idempotency_key else []
        named += [effect.identity_field] if effect.kind == "exact_new_set" else []
        if left_out := next(filter(read.leaves_out, named), None):
            cause = f"The `only` of {place} leaves out {left_out}, which the bundle names."
            raise Refusal("site.not_configured", cause, "Add it there.")
