"""Runs and steps in plain words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from handfast.cli.common import Exit
from handfast.contracts.outcomes import IN_WORDS, Outcome

if TYPE_CHECKING:
    from handfast.api import Evidence, RunStatus, StepStatus

_RESOLUTIONS = {
    "saved": "A person has since settled it, and the verifier confirmed the record.",
    "not_saved": "A person has since settled it: nothing was saved.",
    "handled_outside": "A person has since dealt with it outside Handfast.",
}


def exit_code(status: "RunStatus") -> Exit:
    if status.outcome is None:
        return Exit.WAITING
    return Exit.OK if status.outcome == Outcome.VERIFIED else Exit.NOT_VERIFIED


def headline(status: "RunStatus") -> str:
    if status.outcome is not None:
        return f"{IN_WORDS[status.outcome]} ({status.outcome})"
    return "Waiting for a person" if status.waiting_for_person else "Running"


def run_lines(status: "RunStatus") -> Iterator[str]:
    yield f"Run {status.run_id} of {status.name}: {headline(status)}"
    for step in status.steps:
        yield from _step_lines(status, step)
    if status.stopped_because and not any(step.code for step in status.steps):
        yield f"  {status.stopped_because}"
    yield from (f"  Alert: {alert}" for alert in status.alerts)
    if status.continues:
        yield f"  It continues run {status.continues}."
    if status.continued_by:
        yield f"  It was carried on as run {status.continued_by}."


def _step_lines(status: "RunStatus", step: "StepStatus") -> Iterator[str]:
    state = IN_WORDS[step.outcome] if step.outcome else f"Waiting for {step.waiting_for or 'an earlier step'}"
    yield f"  {step.name} on {step.system}: {state}{', in an earlier run' if step.inherited else ''}"
    where = f"{status.run_id} {step.name}"
    if step.code:
        if step.action and step.action != step.cause:
            yield f"    {step.action}"
        yield f"    {step.cause} [{step.code}]"
        if step.resolution:
            yield f"    {_RESOLUTIONS[step.resolution]}"
        elif step.outcome == "RECONCILIATION_REQUIRED":
            yield f"    See what differs: handfast status {status.run_id} --show-values"
            yield f"    Look at the record, then: handfast reconcile {where} --saved (or --not-saved)"
        else:
            yield f"    {step.remedy}"
    if step.needs_approval:
        yield f"    See the values: handfast status {status.run_id} --show-values"
        yield f"    Then: handfast approve {where} (or decline)"


def evidence_lines(evidence: "Evidence") -> Iterator[str]:
    for given in evidence.inputs:
        yield f"    {given.name} = {given.value}" + (
            f"  (confirmed by {given.confirmed_by})" if given.confirmed_by else ""
        )
    if evidence.reply:
        yield f"    The system said: {evidence.reply}"
    for item in evidence.differences:
        place = ", ".join(filter(None, [item.record and f"record {item.record}", item.field and f"field {item.field}"]))
        values = f"expected {item.expected or 'nothing'}, found {item.found or 'nothing'}"
        yield f"    {item.problem.capitalize()} in {item.read}{f', {place}' if place else ''}: {values}"
    yield from (f"    Note: {note}" for note in evidence.notes)
