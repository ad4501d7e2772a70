"""What a run's events add up to. Only the fold changes it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from handfast.contracts.encoding import sha256
from handfast.contracts.outcomes import AS_PLANNED, NEVER_ALLOWED, Outcome, StepOutcome
from handfast.contracts.process.plan import Plan
from handfast.contracts.receipts.parent import Statement
from handfast.contracts.refusal import Reason
from handfast.events.log.bodies import (
    Acted,
    Alert,
    Asked,
    BaselineTaken,
    Body,
    Delivered,
    ReceiptSigned,
    Requested,
    Resolved,
    Sealed,
    Shared,
)
from handfast.events.log.signing import Event
from handfast.events.log.slots import NONE, Address, Slot
from handfast.events.run.attempts import Attempt
from handfast.events.run.steps import Past, Step

_LONGEST_QUESTION = timedelta(days=366)  # Beyond any setting, and short of the end of the calendar.
# How far the clock of an answer or a permit may be past its question's expiry, from version 2 on.
CLOCK_TOLERANCE = timedelta(minutes=10)

OVERTAKEN_BY_DOUBT = Reason(
    code="log.overtaken",
    cause="A step of the run that this one continues was put in doubt just as it was resumed.",
    remedy="Settle that step, finish the work by hand, and close this run.",
)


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
class Run:
    request: Event[Requested]
    plan: Plan
    steps: dict[str, Step]
    origin: str  # The first run of a line of continuations.
    submitter: str  # Who submitted that first run, and so chose the inputs.
    batch: str | None = None  # The worklist that started that first run.
    given_by: str | None = None  # The person who gave that worklist.
    caller: str | None = None  # The gateway's token that asked for that first run.
    correctors: frozenset[str] = frozenset()  # Who has changed some of them since.
    corrected: frozenset[str] = frozenset()
    pasts: dict[str, Past] = field(default_factory=dict)
    # The steps in which work can be due: all, but for a list's items that are at rest or not yet reached.
    watched: dict[str, Step] = field(default_factory=dict)
    events: list[Event[Body]] = field(default_factory=list)
    taken: set[Address] = field(default_factory=set)
    rejections: list[Rejection] = field(default_factory=list)
    alerts: list[Event[Alert]] = field(default_factory=list)
    shares: list[Event[Shared]] = field(default_factory=list)  # Apart from `events`, since they bear on nothing.
    stopping: Reason | None = None  # Why nothing more may start.
    statement: Statement | None = None  # Projected at the moment that the last step ends.
    delivery: Event[Delivered] | None = None
    receipt: Event[ReceiptSigned] | None = None
    closure: Event[Resolved] | None = None  # A person dealt with it outside Handfast, so it never goes on.
    erased: bool = False
    generation: int = 0  # How many runs come before it in its line.
    changed_at: int = 0  # The latest entry that bore on it.
    began_at: int = 0  # The first entry of its line. The archive that takes that one takes the run.

    @property
    def id(self) -> str:
        return self.request.address.run

    @property
    def version(self) -> int:
        return self.request.body.version

    @property
    def systems(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.interface.system for step in self.plan.steps.values()))

    @property
    def ended(self) -> bool:
        return self.statement is not None and self.address(Slot.RECEIPT) in self.taken

    @property
    def outcome(self) -> Outcome | None:
        return self.statement.predicate.outcome if self.statement and self.ended else None

    @property
    def went_as_planned(self) -> bool:
        return all(step.outcome in AS_PLANNED for step in self.steps.values())

    @property
    def live(self) -> bool:
        return not self.ended or any(step.unresolved for step in self.watched.values())

    @property
    def snapshots(self) -> list[str]:
        """Its baselines in the object store."""
        return [
            e.body.snapshot_digest for e in self.events if isinstance(e.body, BaselineTaken) and e.body.snapshot_digest
        ]

    @property
    def pieces(self) -> list[str]:
        """What its files occupy there."""
        return [piece for e in self.events if isinstance(e.body, Requested | Acted) for piece in e.body.pieces]

    def address(self, slot: Slot, mark: str = "") -> Address:
        return Address(slot, self.id, NONE, NONE, mark)

    def step_key(self, step: Step) -> str:
        """The same in every attempt and continuation, so that a system which honours it drops a late first save.

        Only a refusal changes it, since the system may remember that under it.
        """
        refusals = f"\0{step.past.refusals}" if step.past.refusals else ""
        return sha256(f"step-key\0{self.origin}\0{step.name}{refusals}".encode())[:32]

    def chose_inputs(self, holder: str) -> bool:
        return holder in (self.submitter, self.given_by) or holder in self.correctors

    def steps_of(self, child: str) -> list[Step]:
        return [self.steps[child]] if child in self.steps else [s for s in self.steps.values() if s.child == child]

    def only_looks(self, step: Step, attempt: Attempt) -> bool:
        """Whether the attempt cannot be claimed. Nobody is asked to approve a save until it is known to be needed."""
        earlier = step.attempts[: attempt.number - 1]
        is_needed = any(before.claim and before.claim.body.absent for before in earlier)
        return step.lifecycle.finds and self.asks(step) and not is_needed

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

    def halt_is_allowed(self, step: Step) -> bool:
        outcome, reason, _ = step.ending or (None, None, None)
        if outcome != StepOutcome.HALTED_BEFORE_EFFECT or reason is None or reason.code.startswith(NEVER_ALLOWED):
            return False
        return self.plan.graph.allows_halt(step.child, reason.code)

    def is_ready(self, step: Step) -> bool:
        """Whether every predecessor has ended in a way that lets this step start."""
        return all(
            (before := self.steps[name]).outcome in AS_PLANNED
            or (step.lifecycle.is_checker and before.ran_to_completion)
            or (self.halt_is_allowed(before) and (before.child, step.child) in self.plan.graph.tolerated)
            for name in step.follows
        )

    def source(self, name: str) -> Source | None:
        """An input of the run, or a confirmed `step.fact`."""
        step, _, fact = name.partition(".")
        sealed = self.steps[step].facts.get(fact) if fact else self.request.body.inputs.get(name)
        return Source(sealed, step if fact else None) if sealed else None

    def sources(self, step: Step) -> dict[str, Source]:
        """A step's inputs. A handoff's target is absent unless its source confirmed that fact."""
        given, item = self.request.body.inputs, [step.name] if step.position else []
        sources = {name: Source(given[name]) for name in (*self.plan.supplied(step.child), *item) if name in given}
        for handoff in self.plan.graph.into(step.child):
            if fact := self.steps[handoff.from_child].facts.get(handoff.source):
                sources[handoff.target] = Source(fact, handoff.from_child)
        for file in self.plan.files_into(step.child):
            vouched_for = file.checked_by is None or self.steps[file.checked_by].outcome == StepOutcome.VERIFIED
            if vouched_for and (sealed := self.steps[file.producer].files.get(file.output)):
                sources[file.name] = Source(sealed, file.producer)
        return sources


def continuation_id(run_id: str) -> str:
    """A run has one possible continuation, so its `request` slot keeps a second from starting."""
    return sha256(f"continuation\0{run_id}".encode())[:32]
