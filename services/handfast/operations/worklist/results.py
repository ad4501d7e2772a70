"""What became of each row, and what to do next about it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from handfast.contracts.encoding import Model, added
from handfast.contracts.outcomes import AS_PLANNED, IN_WORDS, Outcome, StepOutcome
from handfast.contracts.process.items import child_of, position_of
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Reason, Refusal
from handfast.events.run import decisions, waits
from handfast.events.run.outputs import Outputs
from handfast.events.run.state import Run
from handfast.events.run.steps import UNSENT, Step
from handfast.events.views import attention
from handfast.operations.people.evidence import evidence_of
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.statuses import RunStatus, StepStatus, outputs_of, status_of
from handfast.operations.worklist.table import Row
from handfast.services.runtime.node import Node

AGAIN = "Run the same command again."
SKIPPED = "Skipped"
NOT_STARTED = "Not started"
FOR_A_PERSON = "Waiting for a person"
FOR_A_SYSTEM = "Waiting for a system"
FOR_A_SAVE = "Waiting for another save"
NOTHING = "Nothing."
_DONE = (StepOutcome.VERIFIED, StepOutcome.COMPLETED_UNVERIFIED)


class RowResult(Model):
    """Only `outputs` and `system_said` hold values, unless the row was skipped: then its cause can quote the cell."""

    row: int  # As a spreadsheet numbers it.
    outcome: Outcome | None = None  # Of the row's latest run. None until that has ended.
    status: str = NOT_STARTED
    next: str = AGAIN
    step: str | None = None
    code: str | None = None
    cause: str | None = None
    run_id: str | None = None
    waiting_for: str | None = added(None)  # While it waits out trouble.
    found_steps: tuple[str, ...] = added(())  # Their records were there, so they saved nothing.
    skipped_steps: tuple[str, ...] = added(())
    system_said: str | None = added(None, repr=False)  # Its own reason for not taking the save.
    outputs: Outputs | None = added(None, repr=False)  # In a group, a list step's is that of this row's item.


class Worklist(Model):
    rows: tuple[RowResult, ...]  # One for each row of the file.
    started: int  # Rows for which this call put a run in the log. A group counts once.
    paused: bool  # It started no more rows, because too many stopped one after another.
    ignored_columns: tuple[str, ...]
    results: Path | None
    batch: str | None = None  # By which the log knows this file. None in a dry run, and on a log of version 1.
    hidden_rows: tuple[int, ...] = ()  # Those that were left out.
    values: dict[int, dict[str, str]] = Field({}, repr=False)  # Only of a dry run: each row's, as they would be sent.

    @property
    def verified(self) -> bool:
        return all(row.outcome == Outcome.VERIFIED for row in self.rows)


def result_of(number: int, node: Node, run: Run) -> RowResult:
    """With no values."""
    if run.ended:
        return ended_result(number, status_of(node, run), is_replaced=attention.was_replaced(run))
    if asked := [step.name for step in run.watched.values() if step.awaits_answer and run.stopping is None]:
        todo = f"Answer in the console, or: handfast approve {run.id} {asked[0]}. {AGAIN}"
        return RowResult(row=number, run_id=run.id, status=FOR_A_PERSON, step=asked[0], next=todo)
    awaited = decisions.awaited(run, node.ledger.scopes)
    if not (held := [run.steps[name] for name in awaited if _waits(run.steps[name])]):
        return RowResult(row=number, run_id=run.id, status="Running")
    step = held[0]
    status = FOR_A_SAVE if (pause := waits.current(step)) and pause.is_for_scope else FOR_A_SYSTEM
    todo = f"It waits for {awaited[step.name]}. It goes on by itself."
    return RowResult(
        row=number, run_id=run.id, status=status, step=step.name, next=todo, waiting_for=awaited[step.name]
    )


def ended_result(number: int, run: RunStatus, *, is_replaced: bool = False) -> RowResult:
    assert run.outcome is not None
    closed_as = "Replaced by a corrected row" if is_replaced else "Dealt with outside Handfast"
    result = RowResult(
        row=number,
        run_id=run.run_id,
        outcome=run.outcome,
        status=IN_WORDS[run.outcome],
        next=NOTHING if run.outcome == Outcome.VERIFIED else "Look at the records.",
        found_steps=tuple(step.name for step in run.steps if step.result == "found"),
        skipped_steps=tuple(step.name for step in run.steps if step.outcome == StepOutcome.SKIPPED),
    )
    if run.archived and run.closed:
        return result.model_copy(update={"status": closed_as, "next": NOTHING})
    if (step := _stopped_at(run)) is None:
        return result
    own = Reason(code=step.code, cause=step.cause or "", remedy=step.remedy or "") if step.code else None
    reason, saved = own or run.stopped_because, [other.name for other in run.steps if has_saved(other)]
    decisive = run.stopped_because if reason == UNSENT else reason
    status, retry = result.status, f"add --retry-halted, or: handfast resume {run.run_id}"
    if step.in_doubt:
        command = f"handfast reconcile {run.run_id} {step.name} --saved (or --not-saved)"
        todo = f"Do not enter it again. Look at the record, then: {command}"
    elif run.closed:
        status, todo = closed_as, NOTHING
    elif step.resolution:
        status, todo = "Checked, ready to carry on", f"To carry it on, {retry}"
    elif decisive and decisive.code in attention.A_PERSONS_CHOICE:
        todo = f"Nothing, unless that was a mistake: handfast resume {run.run_id}"
    else:
        status = status if saved else IN_WORDS["HALTED_BEFORE_EFFECT"]
        done = f"Already done, and not to be entered again: {_in_brief(saved)}. " if saved else ""
        again = "If a cell is wrong, correct it in the file. Then" if step.code == "action.refused" else "To try again,"
        remedy = reason.remedy if reason and step.code != "action.refused" else ""
        todo = " ".join(f"{done}{remedy} {again} {retry}".split())
    return result.model_copy(update={"status": status, "next": todo, "step": step.name} | _why(reason))


def archived_result(number: int, run: RunStatus, plan: Plan) -> RowResult:
    """Its outputs are left in the archive, since fetching them reads a whole file for each row."""
    result = ended_result(number, run)
    if run.outcome != Outcome.VERIFIED or not plan.graph.outputs:
        return result
    command = f"handfast status {run.run_id} --show-values --archive DIR"
    return result.model_copy(update={"next": f"{NOTHING} Its outputs are archived: {command}"})


def has_saved(step: StepStatus) -> bool:
    return step.resolution == "saved" or (step.outcome in _DONE and step.result != "found" and not step.in_doubt)


def is_refused_by_system(result: RowResult) -> bool:
    return result.outcome == Outcome.HALTED and (result.code or "").startswith("action.")


async def with_values(result: RowResult, node: Node, run: Run, person: Person) -> RowResult:
    """With the run's outputs, and the reason that a system gave, as far as the keys here open them."""
    values: dict[str, object] = {}
    if run.ended and run.plan.graph.outputs:
        with suppress(Refusal):
            values["outputs"] = await outputs_of(acting_as(node, person) if person else node, run)
    if result.step and is_refused_by_system(result):
        with suppress(Refusal):
            values["system_said"] = (await evidence_of(acting_as(node, person), run, run.steps[result.step])).reply
    return result.model_copy(update=values)


def for_each_member(result: RowResult, row: Row, plan: Plan) -> Iterator[RowResult]:
    """A group's result, once for each of its rows. What concerns an item goes on that item's row."""
    owners = {
        f"{child}:{member.positions[listed]}": member.number
        for member in row.members
        for child, listed in plan.graph.for_each.items()
        if listed in member.positions
    }
    todo = result.next
    if result.code and result.step in owners and len(row.members) > 1:
        todo = f"It stopped at row {owners[result.step]}. {todo}"
    for place, member in enumerate(row.members):
        change: dict[str, object] = {"row": member.number, "next": todo}
        for name in ("found_steps", "skipped_steps"):
            change[name] = tuple(
                step for step in getattr(result, name) if owners.get(step, member.number) == member.number
            )
        yield result.model_copy(update=change | {"outputs": _own_outputs(result, row, place, plan)})


def refused(result: RowResult, reason: Reason) -> RowResult:
    return result.model_copy(update={"next": f"{reason.remedy} {AGAIN}"} | _why(reason))


def skipped(number: int, problems: Sequence[Refusal], then: str = AGAIN) -> RowResult:
    cause = " ".join(
        problem.cause.removeprefix(f"row {number},").removeprefix(f"row {number}:").strip() for problem in problems
    )
    remedies = " ".join(dict.fromkeys(problem.remedy for problem in problems))
    return RowResult(row=number, status=SKIPPED, next=f"{remedies} {then}", code=problems[0].code, cause=cause)


def _own_outputs(result: RowResult, row: Row, place: int, plan: Plan) -> Outputs | None:
    if result.outputs is None:
        return None
    outputs = dict(result.outputs)
    for name, value in result.outputs.items():
        listed = plan.graph.for_each.get(name.partition(".")[0])
        if isinstance(value, list) and (not value or listed in row.lists):
            position = row.members[place].positions.get(listed or "", 0)
            outputs[name] = value[position - 1] if 0 < position <= len(value) else None
    return outputs


def _waits(step: Step) -> bool:
    return step.is_yet_to_appear or waits.current(step) is not None


def _stopped_at(run: RunStatus) -> StepStatus | None:
    """As `attention.stopped_at`, from what the list of runs keeps."""

    def weight(step: StepStatus) -> tuple[bool, ...]:
        was_in_doubt = step.resolution is not None or step.outcome == StepOutcome.RECONCILIATION_REQUIRED
        is_knock_on = step.code in (None, "run.stopped")
        stopped_the_run = run.stopped_because is not None and step.code == run.stopped_because.code
        return step.in_doubt, was_in_doubt, stopped_the_run and not is_knock_on, not is_knock_on

    return max(
        (step for step in run.steps if step.outcome not in (None, *AS_PLANNED, *_DONE)), key=weight, default=None
    )


def _in_brief(steps: Sequence[str]) -> str:
    items = Counter(child_of(step) for step in steps if position_of(step))
    names = dict.fromkeys(map(child_of, steps))
    return ", ".join(f"{name} ({items[name]} item{'s' * (items[name] > 1)})" if items[name] else name for name in names)


def _why(reason: Reason | None) -> dict[str, str]:
    return {"code": reason.code, "cause": reason.cause} if reason else {}
