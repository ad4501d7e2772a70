"""What a run's events add up to. Only `transitions` changes it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, cast

from handfast.contracts.capability.definition import Interface
from handfast.contracts.capability.judge import CHECK_THE_RECORD
from handfast.contracts.encoding import sha256
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.process.plan import Plan, PlannedStep
from handfast.contracts.receipts.parent import Statement
from handfast.contracts.refusal import Reason
from handfast.events.log.bodies import (
    Acted,
    Alert,
    Answered,
    Asked,
    BaselineTaken,
    Body,
    Checked,
    Claimed,
    Doubted,
    Extended,
    Held,
    Inquired,
    Permitted,
    ReceiptSigned,
    Requested,
    Resolved,
    ScopeTag,
    Sealed,
)
from handfast.events.log.lifecycles import LIFECYCLES, Lifecycle
from handfast.events.log.signing import Event
from handfast.events.log.slots import NONE, Address, Slot

# Stops that say "this run may not go on", as opposed to "this step had nothing to do".
_NEVER_ALLOWED = ("admission.", "approval.", "bundle.", "log.", "policy.", "run.", "site.", "values.")

_LONGEST_QUESTION = timedelta(days=366)  # Beyond any setting, and short of the end of the calendar.
# How far the clock of an answer or a permit may be past its question's expiry, from version 2 on.
CLOCK_TOLERANCE = timedelta(minutes=10)

SENT_BEFORE_RESTORE = Reason(
    code="log.restored",
    cause="An executor claimed this step in the stretch that the restored log has lost, so it may have been sent.",
    remedy=CHECK_THE_RECORD,
)
OVERTAKEN_BY_DOUBT = Reason(
    code="log.overtaken",
    cause="A step of the run that this one continues was put in doubt just as it was resumed.",
    remedy="Settle that step, finish the work by hand, and close this run.",
)
UNSENT = Reason(
    code="log.restored_unsent",
    cause="The log was restored, and the stretch that it lost sent nothing for this step.",
    remedy="Repeat any cancel or revocation made since the backup, then resume the run.",
)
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


class RuledOut(NamedTuple):
    """The claims for a step's work of which a person has found that they saved nothing."""

    generation: int = -1  # All, in the runs of its line up to this one.
    claims: frozenset[str] = frozenset()  # And these, by their digests.

    def covers(self, generation: int | None, claim: str) -> bool:
        return claim in self.claims or (generation is not None and generation <= self.generation)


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
    extension: Event[Extended] | None = None
    unattested: frozenset[str] = frozenset()  # The restores whose lost stretch may have sent it, for all we know.
    attested_unsent: Event[Body] | None = None  # The attestation that cleared it, after it had ended in doubt.
    doubts: tuple[Event[Doubted], ...] = ()
    hold: Event[Held] | None = None
    scope: ScopeTag | None = None  # The first tag that the log gave it. With none, it holds its whole system.
    ruled_out: RuledOut = field(default_factory=RuledOut)

    @property
    def interface(self) -> Interface:
        return self.planned.interface

    @cached_property
    def lifecycle(self) -> Lifecycle:
        return LIFECYCLES[self.planned.kind]

    def event(self, slot: Slot, mark: str = "") -> Event[Body] | None:
        """What a slot of this step holds, if a later event can name it as a cause."""
        if slot in (Slot.INQUIRY, Slot.RECHECK):
            return (self.inquiries if slot == Slot.INQUIRY else self.rechecks).get(mark)
        return cast(Event[Body] | None, getattr(self, slot))

    @property
    def files(self) -> dict[str, Sealed]:
        return self.facts if self.lifecycle.runs_code else {}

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
    def can_have_effect(self) -> bool:
        """Whether doing it twice could do harm."""
        code = self.planned.code
        return self.lifecycle.has_effect and not (code and code.manifest.permissions.contained)

    @property
    def may_still_be_running(self) -> bool:
        """Whether the service that acts for it never said how the action ended."""
        unreported = self.action is None or self.action.body.status in ("lost", "unfinished")
        return unreported and self.lifecycle.actor is not None

    @property
    def is_journaled(self) -> bool:
        """Whether an executor's journal can show that it had no effect."""
        return self.can_have_effect and Slot.DOUBT in self.lifecycle.slots

    @property
    def awaits_attestation(self) -> bool:
        return self.ending is None and bool(self.unattested)

    @property
    def ever_in_doubt(self) -> bool:
        """A restore can put a step in doubt after it has ended otherwise."""
        return self.outcome == StepOutcome.RECONCILIATION_REQUIRED or bool(self.doubts)

    @property
    def unresolved(self) -> bool:
        return self.ever_in_doubt and self.resolution is None and self.attested_unsent is None

    @property
    def reason(self) -> Reason | None:
        """Why it stopped, by what is known now. Its ending and its receipt keep what was known then."""
        if self.doubts:
            return SENT_BEFORE_RESTORE
        return UNSENT if self.attested_unsent else self.ending.reason if self.ending else None

    @property
    def holds_scope(self) -> bool:
        """Never by time: a late save could otherwise confirm the next step in the scope."""
        may_be_sent = self.permit is not None or bool(self.unattested or self.doubts)
        return may_be_sent and self.lifecycle.holds_scope and (self.ending is None or self.unresolved)

    @property
    def awaits_hold(self) -> bool:
        """Whether it is in doubt, and the admission service has yet to say which records that concerns."""
        untold = self.permit is None and self.hold is None and self.scope is None and self.interface.scope is not None
        return untold and self.unresolved and self.holds_scope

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
    def confirmed_facts(self) -> dict[str, Sealed]:
        """What it confirmed, at first or on reconciliation, encrypted under this run's keys."""
        return self.confirmation.body.facts if self.confirmation and not self.inherited else self.facts

    @property
    def ran_to_completion(self) -> bool:
        """Checked or not. Once true, it stays true."""
        unconfirmed = self.ending is not None and self.ending.reason == UNCONFIRMED
        return unconfirmed or self.outcome in (StepOutcome.VERIFIED, StepOutcome.COMPLETED_UNVERIFIED)

    @property
    def work_stands(self) -> bool:
        """Whether it must not be run again: it ran to completion, or a person settled that it saved."""
        if self.ever_in_doubt:
            return self.resolution is not None and self.resolution.body.finding == "saved"
        return self.ran_to_completion

    @property
    def deadline(self) -> datetime:
        """When the action must be over, by its executor's clock."""
        assert self.claim is not None
        return self.claim.time + timedelta(milliseconds=self.interface.timeout_ms)

    @property
    def report_due(self) -> datetime:
        """When the action must be over by our own clock, which is never before its deadline."""
        assert self.claim is not None
        due = self.claim.seen + timedelta(milliseconds=self.interface.timeout_ms)
        if extension := self.extension:
            return max(due, extension.seen + timedelta(seconds=extension.body.seconds))
        return due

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
    generation: int = 0  # How many runs come before it in its line.
    changed_at: int = 0  # The latest entry that bore on it.

    @property
    def id(self) -> str:
        return self.request.address.run

    @property
    def version(self) -> int:
        return self.request.body.version

    @property
    def ended(self) -> bool:
        return self.statement is not None and self.address(Slot.RECEIPT) in self.taken

    @property
    def outcome(self) -> Outcome | None:
        return self.statement.predicate.outcome if self.statement and self.ended else None

    @property
    def live(self) -> bool:
        return not self.ended or any(step.unresolved for step in self.steps.values())

    @property
    def inheritable_steps(self) -> list[Step]:
        """What a continuation inherits, and does not run again. Work that is redone must be checked again."""
        stale = {
            name for step in self.steps.values() if not step.work_stands for name in self.plan.checkers_of(step.name)
        }
        return [step for step in self.steps.values() if step.work_stands and step.name not in stale]

    def address(self, slot: Slot, mark: str = "") -> Address:
        return Address(slot, self.id, NONE, NONE, mark)

    def step_key(self, step: Step) -> str:
        """The same in every continuation, so that a system which honours it drops a late first save."""
        return sha256(f"step-key\0{self.origin}\0{step.name}".encode())[:32]

    def asks(self, step: Step) -> bool:
        """Whether the step waits for a person: it is their task, or a save that needs approval."""
        return step.lifecycle.asks == "always" or (step.lifecycle.asks == "if_gated" and self.request.body.terms.gated)

    def last_moment_to_answer(self, ask: Event[Asked]) -> datetime:
        """What the rules hold an answer's or a permit's own date to. Other clocks than the question's set those."""
        tolerance = CLOCK_TOLERANCE if self.version > 1 else timedelta(0)
        return min(ask.body.expires_at, ask.time + _LONGEST_QUESTION) + tolerance

    def question_expires(self, step: Step) -> datetime:
        """By our own clock."""
        ask = step.ask
        assert ask is not None
        lasts = max(min(ask.body.expires_at - ask.time, _LONGEST_QUESTION), timedelta(0))
        return min(ask.seen + lasts, self.last_moment_to_answer(ask))

    def actuations_for(self, checker: Step) -> list[Step]:
        """What people have said that they did, for this checker to confirm."""
        actuations = (step for step in self.steps.values() if step.lifecycle.is_work_by_hand and step.work_stands)
        return [step for step in actuations if checker.name in self.plan.checkers_of(step.name)]

    def is_ready(self, step: Step) -> bool:
        """Whether every predecessor has ended in a way that lets this step start."""
        graph = self.plan.graph
        return all(
            (before := self.steps[name]).outcome == StepOutcome.VERIFIED
            or (step.lifecycle.is_checker and before.ran_to_completion)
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
