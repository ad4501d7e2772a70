"""Runs and steps in plain words."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from handfast.cli.common import Exit
from handfast.cli.lazy import api
from handfast.contracts.outcomes import IN_WORDS, NOT_CONFIRMED, Outcome, step_outcome
from handfast.contracts.process.items import child_of

if TYPE_CHECKING:
    from handfast.contracts.capability.judge import Difference
    from handfast.events.views.timeline import StepState

_MAX_ITEMS_SHOWN = 10
_RESOLUTIONS = {
    "saved": "A person has since settled it as saved.",
    "not_saved": "A person has since settled it: nothing was saved.",
    "handled_outside": "A person has since dealt with it outside Handfast.",
}


def exit_code(status: "api.RunStatus") -> Exit:
    if status.outcome is None:
        return Exit.WAITING
    return Exit.OK if status.outcome == Outcome.VERIFIED else Exit.NOT_VERIFIED


def headline(status: "api.RunStatus") -> str:
    if status.outcome is not None:
        return f"{NOT_CONFIRMED if _is_unconfirmed_trial(status) else IN_WORDS[status.outcome]} ({status.outcome})"
    if status.waiting_for_person:
        return "Waiting for a person"
    return "Waiting" if any(step.waiting_until for step in status.steps) else "Running"


def _is_unconfirmed_trial(status: "api.RunStatus") -> bool:
    is_settled = status.outcome == Outcome.RECONCILIATION_REQUIRED and not any(step.in_doubt for step in status.steps)
    return status.kind == "trial" and is_settled


def list_line(status: "api.RunStatus") -> str:
    name = status.name if status.kind == "process" else f"{status.name} ({status.kind})"
    settled = any(step.resolution for step in status.steps)
    since = "carried on" if status.continued_by else "closed" if status.closed else "settled" if settled else ""
    line = f"{status.run_id}  {status.started_at:%Y-%m-%d %H:%M:%S}Z  {name}: {headline(status)}"
    return f"{line}, since {since}" if since else line


def run_lines(status: "api.RunStatus") -> Iterator[str]:
    yield f"Run {status.run_id} of {status.name}: {headline(status)}"
    for child, group in groupby(status.steps, key=lambda step: child_of(step.name)):
        yield from _child_lines(status, child, list(group))
    if status.stopped_because and not any(step.code for step in status.steps):
        yield f"  {status.stopped_because}"
    yield from output_lines(status)
    yield from (f"  Alert: {alert}" for alert in status.alerts)
    if status.continues:
        yield f"  It continues run {status.continues}."
    if status.archived:
        yield f"  It is archived, in {status.archived}."
    if status.continued_by:
        yield f"  It was carried on as run {status.continued_by}."
    elif status.closed:
        yield f"  It is closed{', as a trial' if status.kind == 'trial' else ': it was dealt with outside Handfast'}."
    elif status.archived or any(step.in_doubt for step in status.steps):
        return
    elif any(step.resolution or step.outcome == "RECONCILIATION_REQUIRED" for step in status.steps):
        yield f"  Carry it on with: handfast resume {status.run_id}"
    elif status.continues and status.outcome == Outcome.HALTED:  # Resuming the earlier run only reports this one.
        yield f"  To try again, resume this run: handfast resume {status.run_id}"
    elif status.outcome == Outcome.HALTED and status.stopped_because and status.kind != "trial":
        yield f"  Once that is dealt with: handfast resume {status.run_id}"


def output_lines(status: "api.RunStatus") -> Iterator[str]:
    for name, value in (status.outputs or {}).items():
        values = value if isinstance(value, list) else [value]
        yield f"  Output {name} = {', '.join('(none)' if text is None else text for text in values) or '(none)'}"


def step_state(step: "api.StepStatus | StepState") -> str:
    if step.outcome:
        return step_outcome(step.outcome, step.result == "found")
    return f"Waiting for {step.waiting_for or 'an earlier step'}"


def until(step: "api.StepStatus") -> str:
    """A sentence of its own, since what the step waits for may end in a cause."""
    return f". It waits until {step.waiting_until:%Y-%m-%d %H:%M:%S}Z at the latest" if step.waiting_until else ""


def counted(states: Iterable[str]) -> str:
    """A list's items, by how they stand."""
    counts = Counter(states)
    each = ", ".join(f"{count} {state}" for state, count in counts.items())
    return f"{counts.total()} item{'s' * (counts.total() > 1)}: {each}"


def _child_lines(status: "api.RunStatus", child: str, steps: list["api.StepStatus"]) -> Iterator[str]:
    """A long list is counted, and only the items that need attention are shown."""
    if len(steps) > _MAX_ITEMS_SHOWN:
        yield f"  {child} on {steps[0].system}, {counted(map(_item_state, steps))}"
        if steps[0].skipped_because:
            yield f"    {steps[0].skipped_because}"
        steps = [step for step in steps if step.code or step.waiting_for]
    for step in steps[:_MAX_ITEMS_SHOWN]:
        yield from _step_lines(status, step)
    if len(steps) > _MAX_ITEMS_SHOWN:
        yield f"  {len(steps) - _MAX_ITEMS_SHOWN} more need attention: handfast status {status.run_id} --json"


def _item_state(step: "api.StepStatus") -> str:
    if step.outcome is None:
        return "under way" if step.waiting_for else "to do"
    return step.result or IN_WORDS[step.outcome].lower()


def _step_lines(status: "api.RunStatus", step: "api.StepStatus") -> Iterator[str]:
    place = f", a person's task ({step.task})" if step.task else f" on {step.system}"
    attempts = f" ({step.attempts} attempts)" if step.attempts > 1 else ""
    state = NOT_CONFIRMED if _is_unconfirmed_trial(status) else step_state(step)
    yield f"  {step.name}{place}: {state}{until(step)}{attempts}{', in an earlier run' * step.inherited}"
    if step.skipped_because:
        yield f"    {step.skipped_because}"
    where = f"{status.run_id} {step.name}"
    seen = f" --revision {status.revision}" if status.revision else ""
    if step.code:
        if step.action and step.action not in (step.cause or ""):
            yield f"    {step.action}"
        yield f"    {step.cause} [{step.code}]"
        if step.resolution:
            yield f"    {'It is settled.' if status.kind == 'trial' else _RESOLUTIONS[step.resolution]}"
        elif step.in_doubt:
            yield f"    See what differs: handfast status {status.run_id} --show-values"
            yield f"    Look at the record, then: handfast reconcile {where} --saved{seen} (or --not-saved)"
        else:
            yield f"    {step.remedy}"
    if step.needs_approval:
        yield f"    See the values: handfast status {status.run_id} --show-values" + " --files DIR" * bool(step.task)
        yield f"    Then: handfast approve {where}{seen} (or decline)"


def evidence_lines(evidence: "api.Evidence") -> Iterator[str]:
    for given in evidence.inputs:
        yield f"    {given.name} = {given.value}" + (
            f"  ({'made' if given.is_file else 'confirmed'} by {given.confirmed_by})" if given.confirmed_by else ""
        )
    if evidence.reply:
        yield f"    The system said: {evidence.reply}"
    if evidence.read_at:
        found = evidence.read_problem.cause if evidence.read_problem else "The record is as it was to be saved."
        yield f"    The read of {evidence.read_at:%Y-%m-%d %H:%M:%S}Z: {found}"
    yield from (f"    Confirmed: {name} = {value}" for name, value in evidence.facts.items())
    yield from (f"    {difference_line(item)}" for item in evidence.differences)
    if evidence.may_accept_changes:
        yield f"    The save itself is right. If these changes are too, reconcile with: {accepting_flags(evidence)}"
    yield from (f"    Note: {note}" for note in evidence.notes)


def difference_line(item: "Difference") -> str:
    place = ", ".join(filter(None, [item.record and f"record {item.record}", item.field and f"field {item.field}"]))
    values = f"expected {item.expected or 'nothing'}, found {item.found or 'nothing'}"
    warning = " (could be a garbled duplicate)" if item.could_be_duplicate else ""
    return f"{item.problem.capitalize()} in {item.read}{f', {place}' if place else ''}: {values}{warning}"


def accepting_flags(evidence: "api.Evidence") -> str:
    named = [word for record in evidence.possible_duplicates for word in ("--not-duplicate", record)]
    return shlex.join(["--saved", "--accept-other-changes", *named, "--revision", str(evidence.revision)])
