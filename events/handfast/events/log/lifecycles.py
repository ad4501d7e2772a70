"""Everything that differs by a step's kind: its slots, who writes each, what each follows, and how it ends.

The rules, the decisions, the receipt, the NATS rights and the diagrams in the manual all read these tables.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple

from handfast.contracts.process.plan import StepKind
from handfast.contracts.trust import Role
from handfast.events.log.slots import Slot

ADMISSION, EXECUTOR, VERIFIER, PERSON = Role.ADMISSION, Role.EXECUTOR, Role.VERIFIER, Role.PERSON


class Rule(NamedTuple):
    written_by: Role | None  # None: the slot is only ever written by `or_by`.
    after: tuple[Slot, ...] = (Slot.REQUEST,)  # The events that it names as its causes.
    or_by: tuple[Role, ...] = ()  # Who may take the slot to say that the usual event will not come.
    starts: bool = False  # It also follows the endings of the step's predecessors.

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(dict.fromkeys(filter(None, (self.written_by, *self.or_by))))


@dataclass(frozen=True)
class Lifecycle:
    slots: Mapping[Slot, Rule]
    ends_at: Slot  # The event that ends the step when all goes well.
    asks: Literal["never", "if_gated", "always"] = "never"
    holds_scope: bool = False
    finds: bool = False  # The verifier may end it at its claim, with a record that is there already.
    has_effect: bool = False  # Doing it twice could do harm.
    needs_checker: bool = False  # It ends COMPLETED_UNVERIFIED, until a checker confirms it.
    is_checker: bool = False  # It may start after such a step.

    @cached_property
    def actor(self) -> Role | None:
        """The service that claims the step and acts. A look-up and a person's task have none."""
        return self.slots[Slot.ACTION].written_by if Slot.ACTION in self.slots else None

    @cached_property
    def reads_back(self) -> bool:
        """Whether the verifier reads the system of record for it."""
        return self.ends_at == Slot.CHECK or self.finds

    @property
    def is_reconciled_by_a_read(self) -> bool:
        return Slot.RECHECK in self.slots

    @cached_property
    def runs_code(self) -> bool:
        return self.ends_at == Slot.ACTION

    @property
    def is_task(self) -> bool:
        """Whether a person's answer is the work, and not only leave to do it."""
        return self.ends_at == Slot.ANSWER

    @property
    def is_work_by_hand(self) -> bool:
        return self.is_task and self.has_effect


_WITHHOLDERS = (EXECUTOR, ADMISSION, VERIFIER)
_QUESTION = {Slot.ASK: Rule(ADMISSION, starts=True), Slot.ANSWER: Rule(PERSON, after=(Slot.ASK,))}
_PERMIT = {Slot.PERMIT: Rule(ADMISSION, starts=True)}
_RECONCILING = {Slot.INQUIRY: Rule(PERSON), Slot.RESOLUTION: Rule(PERSON)}


def _acting(actor: Role, after: Slot) -> dict[Slot, Rule]:
    return {
        Slot.CLAIM: Rule(actor, after=(after,), or_by=_WITHHOLDERS),
        Slot.ACTION: Rule(actor, after=(Slot.CLAIM,), or_by=(VERIFIER,)),
    }


_TASK = {**_QUESTION, Slot.CLAIM: Rule(None, or_by=_WITHHOLDERS), **_RECONCILING}

_WAIT = {Slot.WAIT: Rule(VERIFIER, after=(Slot.PERMIT,), or_by=(EXECUTOR,))}
_SAVE = Lifecycle(
    slots={
        **_QUESTION,
        **_PERMIT,
        **_WAIT,
        Slot.BASELINE: Rule(VERIFIER, after=(Slot.PERMIT,)),
        **_acting(EXECUTOR, after=Slot.BASELINE),
        Slot.CHECK: Rule(VERIFIER, after=(Slot.ACTION,)),
        Slot.DOUBT: Rule(EXECUTOR),
        Slot.HOLD: Rule(ADMISSION),
        Slot.INQUIRY: Rule(PERSON),
        Slot.RECHECK: Rule(VERIFIER, after=(Slot.INQUIRY, Slot.BASELINE)),
        Slot.RESOLUTION: Rule(PERSON, after=(Slot.RECHECK,)),
    },
    ends_at=Slot.CHECK,
    asks="if_gated",
    holds_scope=True,
    has_effect=True,
)

LIFECYCLES: dict[StepKind, Lifecycle] = {
    "save": _SAVE,
    "find_or_create": replace(_SAVE, finds=True),
    "look_up": Lifecycle(
        slots={
            **_PERMIT,
            **_WAIT,
            Slot.CLAIM: Rule(VERIFIER, after=(Slot.PERMIT,), or_by=_WITHHOLDERS),
            Slot.RESOLUTION: Rule(PERSON),
        },
        ends_at=Slot.CLAIM,
        holds_scope=True,
        finds=True,
    ),
    "transform": Lifecycle(
        slots={
            **_PERMIT,
            **_acting(EXECUTOR, after=Slot.PERMIT),
            Slot.EXTENSION: Rule(EXECUTOR, after=(Slot.CLAIM,)),
            Slot.DOUBT: Rule(EXECUTOR),
            **_RECONCILING,
        },
        ends_at=Slot.ACTION,
        has_effect=True,
        needs_checker=True,
    ),
    # A checker's word counts, so it runs where the executor cannot reach.
    "checker": Lifecycle(
        slots={**_PERMIT, **_acting(VERIFIER, after=Slot.PERMIT), **_RECONCILING},
        ends_at=Slot.ACTION,
        has_effect=True,
        is_checker=True,
    ),
    "decision": Lifecycle(slots=_TASK, ends_at=Slot.ANSWER, asks="always"),
    "actuation": Lifecycle(slots=_TASK, ends_at=Slot.ANSWER, asks="always", has_effect=True, needs_checker=True),
}


@cache
def writers(slot: Slot) -> tuple[Role, ...]:
    """The roles that write this slot for some kind of step."""
    rules = [lifecycle.slots[slot] for lifecycle in LIFECYCLES.values() if slot in lifecycle.slots]
    return tuple(dict.fromkeys(role for rule in rules for role in rule.roles))
