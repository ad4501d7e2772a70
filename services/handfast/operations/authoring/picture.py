"""What a picture of a parent, or of a run, shows. It holds the plan and outcomes, and never a run's value."""

from collections import Counter
from typing import Literal

from handfast.contracts.encoding import Model, added
from handfast.contracts.outcomes import IN_WORDS, Outcome, StepOutcome
from handfast.contracts.process.describing import traits
from handfast.contracts.process.labels import step_label_or_name, value_label_or_name
from handfast.contracts.process.plan import ChildKind, Plan
from handfast.contracts.receipts.parent import Result
from handfast.events.run import waits
from handfast.events.run.projection import result_of, worst
from handfast.events.run.state import Run
from handfast.events.run.steps import Step

END = "End of declared steps"
_END_ID = "_end"  # No child's name starts with an underscore.
_LONGEST_LINE = 160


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
    traits: tuple[str, ...] = added(())  # Whether it looks up or may find; its list, its `when` and its outputs.
    result: Result | None = added(None)
    items: dict[str, int] = added({})  # How many of a list's items are in each state.
    attempts: int = added(0)  # Its actions, if any of them was not its step's first.

    @property
    def lines(self) -> list[str]:
        """What is written under the title."""
        if self.kind == "terminal":
            return []
        where = f"on {self.system}" if self.role == "capability" else f"code: {self.role}"
        about = ["a person's task"] if self.role == "human" else [where, self.admission_id or "not admitted"]
        declared = [line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..." for line in self.traits]
        return list(
            filter(None, [self.id if self.title != self.id else None, *about, *declared, self.state, self.code])
        )


class Arrow(Model):
    source: str
    target: str
    kind: Literal["order", "handoff", "file", "when"]
    label: str = ""
    words: str = added("")  # The label again, if the author has named what it carries.

    @property
    def text(self) -> str:
        return self.words or self.label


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
        ends = (handoff.source, handoff.from_child), (handoff.target, handoff.to_child)
        words = " as ".join(dict.fromkeys(value_label_or_name(plan, *end) for end in ends))
        edges.append(_arrow(handoff.from_child, handoff.to_child, "handoff", label, words))
    for name in graph.order:
        files = plan.files_into(name)
        edges += [Arrow(source=file.producer, target=name, kind="file", label=f"file {file.output}") for file in files]
        for source, _, fact in (tested.partition(".") for tested in graph.when.get(name, ()) if "." in tested):
            edges.append(
                _arrow(source, name, "when", f"when {fact}", f"when {value_label_or_name(plan, fact, source)}")
            )
    boxes = [_box(plan, name, run.steps_of(name) if run else []) for name in graph.order]
    return Picture(
        name=plan.parent.name,
        kind=plan.parent.kind,
        run_id=run.id if run else None,
        outcome=run.outcome if run else None,
        nodes=(*boxes, Box(id=_END_ID, kind="terminal", title=END)),
        edges=tuple(edges),
    )


def _arrow(source: str, target: str, kind: Literal["handoff", "when"], label: str, words: str) -> Arrow:
    return Arrow(source=source, target=target, kind=kind, label=label, words="" if words == label else words)


def _box(plan: Plan, name: str, steps: list[Step]) -> Box:
    """A list is one box, however many steps it is."""
    ended = [step for step in steps if step.ending]
    decisive = worst(ended) if ended and len(ended) == len(steps) else None
    planned = steps[-1].planned if steps else plan.steps[name]  # An inherited step ran under an earlier plan.
    items = Counter(_state(step) for step in steps if step.position)
    actions = [sum(attempt.action is not None for attempt in step.attempts) for step in steps]
    attempts = sum(actions) if max(actions, default=0) > 1 else 0
    state = _counted(items) if items else _state(steps[0]) if steps else None
    return Box(
        id=name,
        kind="child",
        role=planned.child_kind,
        title=step_label_or_name(plan, name),
        system=planned.interface.system,
        admission_id=planned.admission_id,
        digest=planned.bundle_digest,
        outcome=decisive.outcome if decisive else None,
        code=decisive.ending.reason.code if decisive and decisive.ending and decisive.ending.reason else None,
        state=f"{state} ({attempts} attempts)" if attempts else state,
        traits=tuple(traits(plan, name, lambda value: value_label_or_name(plan, value, name))),
        result=result_of(decisive) if decisive and not items and planned.interface.finds else None,
        items=items,
        attempts=attempts,
    )


def _counted(items: Counter[str]) -> str:
    counts = ", ".join(f"{count} {state[0].lower()}{state[1:]}" for state, count in items.items())
    return f"{items.total()} item{'s' * (items.total() > 1)}: {counts}"


def _state(step: Step) -> str:
    if step.resolution is not None:
        return f"Reconciled: {step.resolution.body.finding.replace('_', ' ')}"
    if step.outcome is not None:
        return ("Found" if step.found else IN_WORDS[step.outcome]) + (" in an earlier run" if step.inherited else "")
    if pause := waits.current(step):
        return "Waiting for another save" if pause.is_for_scope else "Waiting for the system"
    if step.is_yet_to_appear:
        return "Accepted, and yet to appear"
    return "Waiting for a person" if step.awaits_answer else "Under way" if step.in_progress else "Waiting"
