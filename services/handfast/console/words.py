"""Runs, events and refusals as a coordinator would say them."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from handfast.contracts.capability.judge import Difference
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Reason, Refusal
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.events.views.wording import describe

STATES = {
    "approval": "Waiting for approval",
    "task": "Waiting for a task",
    "check": IN_WORDS["RECONCILIATION_REQUIRED"],
    "stopped": "Stopped",
    "settled": "Ready to carry on",
    "running": "Running",
    "VERIFIED": IN_WORDS["VERIFIED"],
    "COMPLETED_UNVERIFIED": IN_WORDS["COMPLETED_UNVERIFIED"],
    "HALTED": "Stopped on purpose",
    "continued": "Carried on",
    "closed": "Dealt with elsewhere",
    "trial": "Qualification trial",
}
APPROVAL_MODES = {
    "each_item": "A person approves each save",
    "problems_only": "Only problems go to a person",
    "not_gated": "Saves do not wait for a person",
}

_PROBLEMS = {
    "missing": "Not there",
    "wrong": "Different",
    "duplicate": "There twice",
    "remains": "Still there",
    "added": "An extra record",
    "changed": "Changed as well",
    "lost": "Gone",
    "unclear": "Cannot be read",
}
_CAUSES = {
    "identity.not_found": "The system has no record that matches these details.",
    "identity.several": "More than one record matches these details, so the right one is not known.",
    "check.missing": "The save was sent, but the record did not appear.",
    "check.wrong": "The record is there, but it is not what was sent.",
    "check.duplicate": "The record is there more than once.",
    "check.added": "Another record appeared while this one was being saved.",
    "check.changed": "Something else changed while this was being saved.",
    "scope.unreconciled": "An earlier save to the same records has to be checked first.",
    "reconcile.not_confirmed": "Handfast looked again, and cannot confirm the save. What it found is below.",
    "reconcile.not_absent": "Handfast looked again, and cannot be sure that nothing was saved. What it found is below.",
    "reconcile.executor_unaccounted": "The program that was sending this save may still be running.",
    "log.restored_unsent": "Handfast was put back from a backup. Nothing was sent for this step.",
    "approval.expired": "Nobody approved it in time.",
}
# The commands' remedies name flags. These name what is on the page.
_REMEDIES = {
    "reconcile.not_confirmed": "Correct the record and try again, or choose another answer.",
    "reconcile.not_absent": "Choose another answer, or remove what was saved and try again.",
    "reconcile.executor_unaccounted": "Make sure that it has stopped, tick the box that says so, and try again.",
    "reconcile.no_baseline": "Look at the system, and close the run as dealt with elsewhere.",
    "scope.unreconciled": "Find it under Records to check in the inbox, settle it, then try this one again.",
    "identity.not_found": "If the details are wrong, correct them in the worklist. If the record is missing, add it.",
    "identity.several": "Merge or correct the records in the system.",
}


class Task(NamedTuple):
    title: str
    hint: str
    yes: str


TASKS = {
    "review": Task("Review", "Look at what follows. The run goes on only if you approve it.", "Approve"),
    "decide": Task("Decide", "The run goes on only if you approve.", "Approve"),
    "actuate": Task("Do this by hand", "It counts once a separate check confirms it.", "I have done it"),
    "authenticate": Task(
        "Sign in", "Sign in to the system, then say so here. Type no password here.", "I am signed in"
    ),
}


class Moment(NamedTuple):
    seq: int
    time: datetime
    step: str | None
    text: str
    note: str | None


class Comparison(NamedTuple):
    problem: str
    where: str
    expected: dict[str, str]
    found: dict[str, str]


def place(step: Step) -> str:
    return {"capability": f"in {step.interface.system}", "human": "by a person"}.get(
        step.planned.child_kind, "by a program"
    )


def settled(step: Step) -> str:
    assert step.resolution is not None
    saved = "Done and checked, later" if step.confirmation else "Done, to be checked again"
    return {"saved": saved, "not_saved": "Not saved"}.get(step.resolution.body.finding, STATES["closed"])


def label(name: str) -> str:
    return name.replace("_", " ")


def cause(reason: Reason | Refusal) -> str:
    return _CAUSES.get(reason.code, reason.cause).replace("`", "")


def remedy(reason: Reason | Refusal) -> str:
    for_a_terminal = "`handfast status" in reason.remedy or "`handfast reconcile" in reason.remedy
    return _REMEDIES.get(reason.code, "" if for_a_terminal else reason.remedy).replace("`", "")


def comparison(difference: Difference) -> Comparison:
    where = label(difference.read) + (f", record {difference.record}" if difference.record else "")
    expected, found = (_fields(difference.field, text) for text in (difference.expected, difference.found))
    return Comparison(_PROBLEMS[difference.problem], where, expected, found)


def timeline(run: Run, secret: Secret | None) -> Iterator[Moment]:
    for event in sorted([*run.events, *run.alerts], key=lambda event: event.seq):
        note = secret.unbox_text(getattr(event.body, "note", None)) if secret else None
        step = event.address.step if event.address.step in run.steps else None
        wording = describe(run, event, cause)
        yield Moment(event.seq, event.time, step, wording.brief or wording.full, note)


def _fields(name: str | None, text: str | None) -> dict[str, str]:
    """A whole record comes as JSON, unless it was cut short."""
    if text is None:
        return {}
    try:
        record = None if name else json.loads(text, parse_int=str, parse_float=str)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        return {name or "": text}
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in record.items()}
