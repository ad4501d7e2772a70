"""A worklist's rows as a coordinator would say them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from handfast.console import words
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Reason
from handfast.events.views.attention import A_PERSONS_CHOICE
from handfast.operations.worklist.batches import Stop
from handfast.operations.worklist.body import in_ranges
from handfast.operations.worklist.results import FOR_A_PERSON, FOR_A_SAVE, FOR_A_SYSTEM, NOT_STARTED, SKIPPED, RowResult

ACTIONS = {"start": "New", "correct": "Corrected", "retry": "Tried again", "leave": "Given before, and not repeated"}
# In the order in which totals are shown.
_LOOKS = {
    IN_WORDS["VERIFIED"]: "VERIFIED",
    IN_WORDS["COMPLETED_UNVERIFIED"]: "COMPLETED_UNVERIFIED",
    "Dealt with outside Handfast": "closed",
    "Replaced by a corrected row": "closed",
    IN_WORDS["RECONCILIATION_REQUIRED"]: "check",
    IN_WORDS["HALTED"]: "stopped",
    IN_WORDS["HALTED_BEFORE_EFFECT"]: "stopped",
    SKIPPED: "stopped",
    "Checked, ready to carry on": "settled",
    FOR_A_PERSON: "approval",
    FOR_A_SYSTEM: "waiting",
    FOR_A_SAVE: "waiting",
    "Running": "running",
    NOT_STARTED: "NOT_STARTED",
}


def look(status: str) -> str:
    return _LOOKS.get(status, "closed")


def status(status: str, rows: Iterable[RowResult | Stop]) -> str:
    """What to call those of `rows` that have this status. On a run's page, "skipped" is a step rightly not done."""
    if status != IN_WORDS["HALTED"]:
        return "Mistake in the row" if status == SKIPPED else status
    # "Partway" says that something is saved, which need not be so after a decline or a cancel.
    by_choice = {row.code in A_PERSONS_CHOICE for row in rows if row.status == status}
    if True not in by_choice:
        return "Stopped partway"
    return "Stopped partway or on purpose" if False in by_choice else words.STATES["HALTED"]


def in_order(totals: Mapping[str, int]) -> list[tuple[str, int]]:
    return [(name, totals[name]) for name in dict.fromkeys([*_LOOKS, *totals]) if name in totals]


def cause(row: RowResult | Stop) -> str:
    said = words.cause(Reason(code=row.code or "", cause=row.cause or "", remedy=""))
    said = re.sub(r"\b(column .*?): The parameter \S+ ", r"\1: It ", said).replace(". column ", ". Column ")
    return said[:1].upper() + said[1:]


def numbers(rows: Sequence[int]) -> str:
    return in_ranges(rows)
