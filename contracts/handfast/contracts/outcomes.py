"""How steps and runs end."""

from collections.abc import Collection
from enum import StrEnum


class StepOutcome(StrEnum):
    VERIFIED = "VERIFIED"
    COMPLETED_UNVERIFIED = "COMPLETED_UNVERIFIED"
    HALTED_BEFORE_EFFECT = "HALTED_BEFORE_EFFECT"
    RECONCILIATION_REQUIRED = "RECONCILIATION_REQUIRED"
    NOT_STARTED = "NOT_STARTED"
    SKIPPED = "SKIPPED"


AS_PLANNED = (StepOutcome.VERIFIED, StepOutcome.SKIPPED)
# Code with no checker is never VERIFIED, however often it is resumed. A checker that stopped is a step of its own.
NOTHING_LEFT = (*AS_PLANNED, StepOutcome.COMPLETED_UNVERIFIED)
# Stops that say "this run may not go on", as opposed to "this step had nothing to do".
NEVER_ALLOWED = ("admission.", "approval.", "bundle.", "log.", "policy.", "run.", "site.", "values.", "when.")


class Outcome(StrEnum):
    VERIFIED = "VERIFIED"
    COMPLETED_UNVERIFIED = "COMPLETED_UNVERIFIED"
    HALTED = "HALTED"
    RECONCILIATION_REQUIRED = "RECONCILIATION_REQUIRED"


IN_WORDS: dict[str, str] = {
    "VERIFIED": "Done and checked",
    "COMPLETED_UNVERIFIED": "Finished, not checked",
    "HALTED": "Stopped",
    "HALTED_BEFORE_EFFECT": "Stopped before saving",
    "RECONCILIATION_REQUIRED": "Check the record",
    "NOT_STARTED": "Not started",
    "SKIPPED": "Skipped",
}
NOT_CONFIRMED = "Not confirmed"  # For RECONCILIATION_REQUIRED in a trial that is closed, which leaves nothing to check.


def step_outcome(outcome: StepOutcome, found: bool) -> str:
    return "Found, nothing saved" if found else IN_WORDS[outcome]


def parent_outcome(steps: Collection[StepOutcome], model_calls: int | None) -> Outcome:
    if StepOutcome.RECONCILIATION_REQUIRED in steps:
        return Outcome.RECONCILIATION_REQUIRED
    if StepOutcome.HALTED_BEFORE_EFFECT in steps or StepOutcome.NOT_STARTED in steps:
        return Outcome.HALTED
    if all(step in AS_PLANNED for step in steps) and model_calls == 0:  # Unknown is not 0.
        return Outcome.VERIFIED
    return Outcome.COMPLETED_UNVERIFIED
