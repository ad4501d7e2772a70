"""What a picture of a parent, or of a run, shows. It holds names and outcomes, and never a value."""

from collections.abc import Mapping
from typing import Literal

from handfast.contracts.encoding import Model
from handfast.contracts.outcomes import IN_WORDS, Outcome, StepOutcome
from handfast.contracts.process.plan import ChildKind, Plan
from handfast.events.run.state import Run
from handfast.events.run.steps import Step

END = "End of declared steps"
_END_ID = "_end"  # No child's name starts with an underscore.


class Box(Model):
    id: str
    kind: Literal["child", "terminal"]
    title: str
    role: ChildKind | None = None
    system: str | None = None
    admission_id: str | None = None
    digest: str | None = None
    outcome: StepOutcome | None = None
    code: str | None = None
    state: str | None = None  # In words. Only a run's picture has it.

    @property
    def lines(self) -> list[str]:
        """What is written under the title."""
        if self.kind == "terminal":
            return []
        where = f"on {self.system}" if self.role == "capability" else f"code: {self.role}"
        about = ["a person's task"] if self.role == "human" else [where, self.admission_id or "not admitted"]
        return list(filter(None, [*about, self.state, self.code]))


class Arrow(Model):
    source: str
    target: str
    kind: Literal["order", "handoff", "file"]
    label: str = ""


class Picture(Model):
    spec_version: Literal["handfast.picture/v1"] = "handfast.picture/v1"
    name: str
    kind: str
    run_id: str | None = None
    outcome: Outcome | None = None
    nodes: tuple[Box, ...]  # Every arrow points to a later one.
    edges: tuple[Arrow, ...]


def picture_of(subject: Plan | Run) -> Picture:
    run, plan = (subject, subject.plan) if isinstance(subject, Run) else (None, subject)
    graph = plan.graph
    awaited = {name for before in graph.predecessors.values() for name in before}
    edges = [Arrow(source=before, target=name, kind="order") for name in graph.order for before in graph.declared[name]]
    edges += [Arrow(source=name, target=_END_ID, kind="order") for name in graph.order if name not in awaited]
    for handoff in graph.handoffs:
        label = handoff.source if handoff.source == handoff.target else f"{handoff.source} as {handoff.target}"
        edges.append(Arrow(source=handoff.from_child, target=handoff.to_child, kind="handoff", label=label))
    for name in graph.order:
        files = plan.files_into(name)
        edges += [Arrow(source=file.producer, target=name, kind="file", label=f"file {file.output}") for file in files]
    boxes = [_box(plan, name, run.steps if run else {}) for name in graph.order]
    return Picture(
        name=plan.parent.name,
        kind=plan.parent.kind,
        run_id=run.id if run else None,
        outcome=run.outcome if run else None,
        nodes=(*boxes, Box(id=_END_ID, kind="terminal", title=END)),
        edges=tuple(edges),
    )


def _box(plan: Plan, name: str, steps: Mapping[str, Step]) -> Box:
    step = steps.get(name)
    planned = step.planned if step else plan.steps[name]  # An inherited step ran under an earlier plan.
    return Box(
        id=name,
        kind="child",
        role=planned.child_kind,
        title=name,
        system=planned.interface.system,
        admission_id=planned.admission_id,
        digest=planned.bundle_digest,
        outcome=step.outcome if step else None,
        code=step.ending.reason.code if step and step.ending and step.ending.reason else None,
        state=_state(step) if step else None,
    )


def _state(step: Step) -> str:
    if step.resolution is not None:
        return f"Reconciled: {step.resolution.body.finding.replace('_', ' ')}"
    if step.outcome is not None:
        return IN_WORDS[step.outcome] + (" in an earlier run" if step.inherited else "")
    return "Waiting for a person" if step.awaits_answer else "Under way" if step.in_progress else "Waiting"
