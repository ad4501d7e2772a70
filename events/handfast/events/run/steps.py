"""What one step's events add up to. Only the fold changes it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, cast

from handfast.contracts.capability.definition import Interface
from handfast.contracts.capability.judge import CHECK_THE_RECORD
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.process.items import child_of, position_of
from handfast.contracts.process.plan import PlannedStep
from handfast.contracts.refusal import Reason
from handfast.events.log.bodies import (
    Acted,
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
    Resolved,
    ScopeTag,
    Sealed,
    Waited,
)
from handfast.events.log.lifecycles import LIFECYCLES, Lifecycle
from handfast.events.log.signing import Event
from handfast.events.log.slots import OF_ATTEMPT, Address, Slot
from handfast.events.run.attempts import Attempt

SENT_BEFORE_RESTORE = Reason(
    code="log.restored",
    cause="An executor claimed this step in the stretch that the restored log has lost, so it may have been sent.",
    remedy=CHECK_THE_RECORD,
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


class RuledOut(NamedTuple):
    """The claims for a step's work of which a person has found that they saved nothing."""

    generation: int = -1  # All, in the runs of its line up to this one.
    claims: frozenset[str] = frozenset()  # And these, by their digests.

    def covers(self, generation: int | None, claim: str) -> bool:
        return claim in self.claims or (generation is not None and generation <= self.generation)


class Past(NamedTuple):
    """What the earlier runs of a line have left on one step."""

    ruled_out: RuledOut = RuledOut()
    doubted: bool = False
    refusals: int = 0


@dataclass(eq=False)
class Step:
    run_id: str
    name: str
    planned: PlannedStep
    follows: tuple[str, ...] = ()  # The steps that must end before it starts.
    ask: Event[Asked] | None = None
    answer: Event[Answered] | None = None
    attempts: list[Attempt] = field(default_factory=lambda: [Attempt()])
    first_pause: Event[Waited | Claimed | Checked] | None = None  # Its patience before the save counts from here.
    found: bool = False  # It ended on a record that was there already.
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
    past: Past = field(default_factory=Past)
    accepted_earlier: bool = False  # Other changes, in the run that it is inherited from.

    @property
    def interface(self) -> Interface:
        return self.planned.interface

    @cached_property
    def lifecycle(self) -> Lifecycle:
        return LIFECYCLES[self.planned.kind]

    @cached_property
    def child(self) -> str:
        """Its name in the plan."""
        return child_of(self.name)

    @cached_property
    def position(self) -> int | None:
        return position_of(self.name)

    @property
    def attempt(self) -> Attempt:
        """The latest, whose events the next six properties give."""
        return self.attempts[-1]

    @property
    def permit(self) -> Event[Permitted] | None:
        return self.attempts[-1].permit

    @property
    def baseline(self) -> Event[BaselineTaken] | None:
        return self.attempts[-1].baseline

    @property
    def claim(self) -> Event[Claimed] | None:
        return self.attempts[-1].claim

    @property
    def action(self) -> Event[Acted] | None:
        return self.attempts[-1].action

    @property
    def check(self) -> Event[Checked] | None:
        return self.attempts[-1].check

    @property
    def barred(self) -> Reason | None:
        return self.attempts[-1].barred

    @property
    def was_permitted(self) -> bool:
        return self.attempts[0].permit is not None

    def attempt_at(self, mark: str) -> Attempt | None:
        number = int(mark or 1)
        return self.attempts[number - 1] if number <= len(self.attempts) else None

    def sent_before(self, attempt: Attempt) -> Attempt | None:
        """The first earlier attempt that reached the system."""
        return next((earlier for earlier in self.attempts[: attempt.number - 1] if earlier.status == "busy"), None)

    @property
    def judged_from(self) -> Attempt:
        """The attempt whose baseline every read back is compared with."""
        return self.sent_before(self.attempt) or self.attempt

    def event(self, slot: Slot, mark: str = "") -> Event[Body] | None:
        """What a slot of this step holds, if a later event can name it as a cause."""
        if slot in (Slot.INQUIRY, Slot.RECHECK):
            return (self.inquiries if slot == Slot.INQUIRY else self.rechecks).get(mark)
        return cast("Event[Body] | None", getattr(self.attempt_at(mark) if slot in OF_ATTEMPT else self, slot, None))

    def was_not_taken(self, attempt: Attempt) -> bool:
        """On its author's word. After a doubt that word no longer holds: a 409 may then mean "in progress"."""
        return attempt.status in ("refused", "busy") and not self.past.doubted

    @property
    def is_yet_to_appear(self) -> bool:
        return self.ending is None and self.attempt.status == "accepted"

    @property
    def is_out_of_line(self) -> bool:
        """Whether it waits for its scope to be settled, and blocks nobody meanwhile."""
        pause = self.attempt.pause_before
        return self.ending is None and self.permit is None and pause is not None and pause.is_for_scope

    @property
    def may_be_in_line(self) -> bool:
        """Whether what it waits for depends on other runs' steps."""
        return self.ending is None and self.permit is not None and self.baseline is None and self.claim is None

    @property
    def files(self) -> dict[str, Sealed]:
        return self.facts if self.lifecycle.runs_code else {}

    @property
    def outcome(self) -> StepOutcome | None:
        return self.ending.outcome if self.ending else None

    @property
    def in_progress(self) -> bool:
        return self.ending is None and (self.ask is not None or self.was_permitted)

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
        return unreported and self.lifecycle.actor is not None and not (self.claim and self.claim.body.traced)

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
        may_be_sent = self.attempt.in_line_since is not None or bool(self.unattested or self.doubts)
        return may_be_sent and self.lifecycle.holds_scope and (self.ending is None or self.unresolved)

    @property
    def has_several_scopes(self) -> bool:
        """A lost continuation can have sent it elsewhere: with a corrected input, or a look-up's newer fact."""
        scopes = {scope for scope in (self.scope, *(doubt.body.scope for doubt in self.doubts)) if scope}
        return len(scopes) > len({scope.key_id for scope in scopes})

    @property
    def awaits_hold(self) -> bool:
        """Whether it is in doubt, and the admission service has yet to say which records that concerns."""
        untold = self.hold is None and self.scope is None and self.interface.scope is not None
        return untold and self.unresolved and self.holds_scope

    @property
    def other_changes_accepted(self) -> bool:
        return self.accepted_earlier or bool(self.resolution and self.resolution.body.accepts)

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
        counts = [attempt.action.body.model_calls for attempt in self.attempts if attempt.action]
        acted_earlier = self.inherited and not self.found and self.outcome != StepOutcome.SKIPPED
        could_have_acted = acted_earlier or self.attempt.started or self.outcome == StepOutcome.RECONCILIATION_REQUIRED
        if None in counts or (self.action is None and could_have_acted and self.interface.may_call_models):
            return None
        return sum(filter(None, counts))

    def address(self, slot: Slot, mark: str = "") -> Address:
        return Address(slot, self.run_id, self.interface.system, self.name, mark)
