"""What a run's events add up to. Only `transitions` changes it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from handfast.contracts.capability import Interface
from handfast.contracts.encoding import sha256
from handfast.contracts.judge import CHECK_THE_RECORD
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.plan import Plan, PlannedStep, StepKind
from handfast.contracts.receipt import Statement
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role
from handfast.events.bodies import (
    Acted,
    Alert,
    Answered,
    Asked,
    BaselineTaken,
    Body,
    Checked,
    Claimed,
    Inquired,
    Permitted,
    ReceiptSigned,
    Requested,
    Resolved,
    Sealed,
)
from handfast.events.signing import Event
from handfast.events.slots import NONE, Address, Slot

# Stops that say "this run may not go on", as opposed to "this step had nothing to do".
_NEVER_ALLOWED = ("admission.", "approval.", "bundle.", "log.", "policy.", "run.", "site.", "values.")

UNCONFIRMED = Reason(
    code="check.unconfirmed", cause="A person did this step, and no checker confirmed it.", remedy=CHECK_THE_RECORD
)


class Ending(NamedTuple):
    outcome: StepOutcome
    reason: Reason | None = None
    digest: str | None = None  # Of the event that decided it.


class Rejection(NamedTuple):
    """An entry that was not applied, and the rule that it broke."""

    seq: int
    address: Address | None
    reason: Reason


class Source(NamedTuple):
    """Where one of a step's inputs comes from: the request, or an earlier step's confirmed fact."""

    sealed: Sealed
    step: str | None = None


@dataclass(eq=False)
class Step:
    run_id: str
    name: str
    planned: PlannedStep
    ask: Event[Asked] | None = None
    answer: Event[Answered] | None = None
    permit: Event[Permitted] | None = None
    baseline: Event[BaselineTaken] | None = None
    claim: Event[Claimed] | None = None
    action: Event[Acted] | None = None
    check: Event[Checked] | None = None
    barred: Reason | None = None  # The log had already forbidden the step when its claim was stored.
    ending: Ending | None = None  # Set once. Only COMPLETED_UNVERIFIED changes, when its checkers have ended.
    facts: dict[str, Sealed] = field(default_factory=dict)
    inherited: bool = False
    inquiries: dict[str, Event[Inquired]] = field(default_factory=dict)
    rechecks: dict[str, Event[Checked]] = field(default_factory=dict)
    resolution: Event[Resolved] | None = None

    @property
    def interface(self) -> Interface:
        return self.planned.interface

    @property
    def kind(self) -> StepKind:
        return self.planned.kind

    @property
    def acting_role(self) -> Role:
        """A checker's word counts, so it runs where the executor cannot reach."""
        return Role.VERIFIER if self.kind == "checker" else Role.EXECUTOR

    @property
    def is_actuation(self) -> bool:
        return self.planned.task is not None and self.planned.task.task_kind == "actuate"

    @property
    def cleared_to_claim(self) -> Event[Body] | None:
        """What a claim follows. Code changes no record that we read, so it has no baseline."""
        return self.permit if self.planned.code else self.baseline

    @property
    def files(self) -> dict[str, Sealed]:
        return self.facts if self.kind == "transform" else {}

    @property
    def outcome(self) -> StepOutcome | None:
        return self.ending.outcome if self.ending else None

    @property
    def in_progress(self) -> bool:
        return self.ending is None and (self.ask is not None or self.permit is not None)

    @property
    def awaits_answer(self) -> bool:
        return self.ending is None and self.ask is not None and self.answer is None

    @property
    def unresolved(self) -> bool:
        return self.outcome == StepOutcome.RECONCILIATION_REQUIRED and self.resolution is None

    @property
    def holds_scope(self) -> bool:
        """Never by time: a late save could otherwise confirm the next step in the scope."""
        return self.permit is not None and self.kind == "capability" and (self.ending is None or self.unresolved)

    @property
    def halt_can_be_allowed(self) -> bool:
        if self.ending is None or self.ending.outcome != StepOutcome.HALTED_BEFORE_EFFECT:
            return False
        return self.ending.reason is not None and not self.ending.reason.code.startswith(_NEVER_ALLOWED)

    @property
    def confirmation(self) -> Event[Checked] | None:
        """The read that makes this step count, at first or on reconciliation."""
        if self.resolution and self.resolution.body.finding == "saved":
            return self.rechecks.get(self.resolution.address.mark)
        return self.check if self.outcome == StepOutcome.VERIFIED else None

    @property
    def finished(self) -> bool:
        """Whether the step ran to its end, checked or not. Once true, it stays true."""
        unconfirmed = self.ending is not None and self.ending.reason == UNCONFIRMED
        return unconfirmed or self.outcome in (StepOutcome.VERIFIED, StepOutcome.COMPLETED_UNVERIFIED)

    @property
    def done(self) -> bool:
        """Whether its work stands, at first or on reconciliation."""
        if self.outcome == StepOutcome.RECONCILIATION_REQUIRED:
            return self.resolution is not None and self.resolution.body.finding == "saved"
        return self.finished

    @property
    def deadline(self) -> datetime:
        """When the action must be over, by its executor's clock."""
        assert self.claim is not None
        return self.claim.time + timedelta(milliseconds=self.interface.timeout_ms)

    @property
    def model_calls(self) -> int | None:
        if self.action is not None:
            return self.action.body.model_calls
        started = self.inherited or (self.claim is not None and self.claim.body.withheld is None)
        could_have_acted = started or self.outcome == StepOutcome.RECONCILIATION_REQUIRED
        return None if could_have_acted and self.interface.may_call_models else 0

    def address(self, slot: Slot, mark: str = "") -> Address:
        return Address(slot, self.run_id, self.interface.system, self.name, mark)


@dataclass(eq=False)
class Run:
    request: Event[Requested]
    plan: Plan
    steps: dict[str, Step]
    origin: str  # The first run of a line of continuations.
    submitter: str  # Who submitted that first run, and so chose the inputs.
    events: list[Event[Body]] = field(default_factory=list)
    taken: set[Address] = field(default_factory=set)
    rejections: list[Rejection] = field(default_factory=list)
    alerts: list[Event[Alert]] = field(default_factory=list)
    stopping: Reason | None = None  # Why nothing more may start.
    statement: Statement | None = None  # Projected at the moment that the last step ends.
    receipt: Event[ReceiptSigned] | None = None
    closure: Event[Resolved] | None = None  # A person dealt with it outside Handfast, so it never goes on.
    erased: bool = False

    @property
    def id(self) -> str:
        return self.request.address.run

    @property
    def ended(self) -> bool:
        return self.statement is not None and self.address(Slot.RECEIPT) in self.taken

    @property
    def live(self) -> bool:
        return not self.ended or any(step.unresolved for step in self.steps.values())

    @property
    def bequeathed(self) -> list[Step]:
        """What a continuation inherits, and does not run again. Work that is redone must be checked again."""
        stale = {name for step in self.steps.values() if not step.done for name in self.plan.checkers_of(step.name)}
        return [step for step in self.steps.values() if step.done and step.name not in stale]

    def address(self, slot: Slot, mark: str = "") -> Address:
        return Address(slot, self.id, NONE, NONE, mark)

    def step_key(self, step: Step) -> str:
        """The same in every continuation, so that a system which honours it drops a late first save."""
        return sha256(f"step-key\0{self.origin}\0{step.name}".encode())[:32]

    def asks(self, step: Step) -> bool:
        """Whether the step waits for a person: it is their task, or a save that needs approval."""
        return step.kind == "human" or (step.kind == "capability" and self.request.body.terms.gated)

    def actuations_for(self, checker: Step) -> list[Step]:
        """What people have said that they did, for this checker to confirm."""
        actuations = (step for step in self.steps.values() if step.is_actuation and step.done)
        return [step for step in actuations if checker.name in self.plan.checkers_of(step.name)]

    def cleared(self, step: Step) -> bool:
        """Whether every predecessor has ended in a way that lets this step start."""
        graph = self.plan.graph
        return all(
            (before := self.steps[name]).outcome == StepOutcome.VERIFIED
            or (step.kind == "checker" and before.finished)
            or (before.halt_can_be_allowed and (name, step.name) in graph.tolerated)
            for name in graph.predecessors[step.name]
        )

    def sources(self, step: Step) -> dict[str, Source]:
        """A step's inputs. A handoff's target is absent unless its source confirmed that fact."""
        given = self.request.body.inputs
        sources = {name: Source(given[name]) for name in self.plan.supplied(step.name) if name in given}
        for handoff in self.plan.graph.into(step.name):
            if fact := self.steps[handoff.from_child].facts.get(handoff.source):
                sources[handoff.target] = Source(fact, handoff.from_child)
        for file in self.plan.files_into(step.name):
            vouched_for = file.checked_by is None or self.steps[file.checked_by].outcome == StepOutcome.VERIFIED
            if vouched_for and (sealed := self.steps[file.producer].files.get(file.output)):
                sources[file.name] = Source(sealed, file.producer)
        return sources


def continuation_id(run_id: str) -> str:
    """A run has one possible continuation, so its `request` slot keeps a second from starting."""
    return sha256(f"continuation\0{run_id}".encode())[:32]
