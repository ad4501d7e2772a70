"""`cases.yaml`: which cases a capability needs, and when a trial counts for its case."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from handfast.contracts.admission import Trials
from handfast.contracts.capability.definition import Interface
from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model, Name, ParamName
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.qualification.chores import Chores
from handfast.contracts.values.typed import Value

Expectation: TypeAlias = Literal["verified", "found", "halted", "refused"]

TRIAL = "trial"

BROKEN_WORD = (
    "The system gave a reply that the action lists under `refused` or `busy`, and the records changed all the same. "
    "Take that reply off the list."
)
NEVER_SAVED = (
    "Every trial found its record there already, so the save was never seen to work. "
    "Put `{trial}` in a value under `match`, in a case with `expect: verified`."
)


class Case(Model):
    name: Name
    expect: Expectation
    params: dict[ParamName, Any] = {}
    setup: Chores = ()
    cleanup: Chores = ()

    @property
    def is_normal(self) -> bool:
        return self.expect in ("verified", "found")


def filled(given: Any, values: Mapping[str, Value]) -> Any:
    """Parameters, with each `{name}` that has a value replaced. Other braces stay as they are."""
    if isinstance(given, dict):
        return {name: filled(item, values) for name, item in given.items()}
    if isinstance(given, list):
        return [filled(item, values) for item in given]
    return re.sub(r"\{(\w+)\}", lambda name: values[name[1]].text if name[1] in values else name[0], given)


def _waivable(fault: str) -> str:
    if fault not in ("doubled", "stray", "misplaced") and not fault.startswith("altered."):
        raise ValueError("it should be doubled, stray, misplaced, or altered.NAME for a value's name")
    return fault


class Cases(Model):
    schema_version: Literal["handfast.cases/v1"] = "handfast.cases/v1"
    trials: Trials = 3
    cases: Annotated[tuple[Case, ...], Field(max_length=1000)]
    harmless: tuple[Annotated[str, AfterValidator(_waivable)], ...] = ()  # Faults that `--inject` leaves out.

    @model_validator(mode="after")
    def _could_admit(self, info: ValidationInfo) -> Self:
        if len({case.name for case in self.cases}) < len(self.cases):
            raise ValueError("two cases have the same name")
        if isinstance(info.context, Interface):
            self._check_against(info.context)
        return self

    def _check_against(self, interface: Interface) -> None:
        for at, case in enumerate(self.cases):
            if case.expect == "found" and not interface.finds:
                problem = "only a look-up, or a save whose effects have `if_present: use`, can end as found"
                raise Misplaced(("cases", at, "expect"), problem)
            if case.expect == "refused" and "refused" not in interface.meanings:
                raise Misplaced(("cases", at, "expect"), "the capability's action lists nothing under `refused`")
        expected = {case.expect for case in self.cases}
        # A find-or-create may have nothing to stop on. Its fault is a record that must not be saved again.
        normal = {"verified"} if interface.saves else {"verified", "found"}
        if not (expected & normal and expected - normal):
            fault = "`expect: found` or `expect: halted`" if interface.saves and interface.finds else "`expect: halted`"
            raise Misplaced(("cases",), f"it needs a case with `expect: verified`, and a fault case with {fault}")
        if "refused" in interface.meanings and "refused" not in expected:
            problem = "the action has `refused`, so add a case with `expect: refused`, whose values the system rejects"
            raise Misplaced(("cases",), problem)


@dataclass(frozen=True)
class Observed:
    """How a trial's one step went."""

    outcome: StepOutcome
    code: str | None = None
    reply: str | None = None  # The status of its action, if there was one.
    found: bool = False
    unchanged: bool | None = None  # Whether its last read equalled its first. None if that is not known.

    @property
    def breaks_authors_word(self) -> bool:
        return self.reply in ("refused", "busy") and self.unchanged is False


def why_it_fails(expect: Expectation, seen: Observed) -> str | None:
    """None if a trial that went like this counts for its case."""
    if seen.breaks_authors_word:
        return BROKEN_WORD
    match expect:
        case "verified":
            return None if seen.outcome == StepOutcome.VERIFIED else "It should have been confirmed."
        case "found":
            return None if seen.found else "It should have found its record there already."
        case "refused":
            return None if seen.code == "action.refused" else "The system should have refused the save."
        case "halted":
            return _why_it_is_no_halt(seen)


def _why_it_is_no_halt(seen: Observed) -> str | None:
    if seen.found:
        return "It should have stopped, and it found its record. If that is right, write `expect: found`."
    if seen.code == "action.refused":
        return "It should have stopped before sending. If the system is right to refuse it, write `expect: refused`."
    if seen.reply in ("replied", "failed") and seen.unchanged:
        return (
            "It should have stopped before sending. If the system is right to refuse it, list its reply under the "
            "action's `refused`, and write `expect: refused`."
        )
    if seen.outcome != StepOutcome.HALTED_BEFORE_EFFECT:
        return "It should have stopped before saving."
    if not (seen.code or "").startswith(("identity.", "baseline.")) or not seen.unchanged:
        return "It stopped, but not on reads that show the fault and that nothing changed."
    return None
