"""What the log already holds for a row's key, and so what may be done about the row now."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple, cast

from handfast.contracts.policy import Terms
from handfast.contracts.process.describing import skipped_by
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Resolved
from handfast.events.log.catalogue import ArchivedRun, RunArchived
from handfast.events.run.continuations import check_attested
from handfast.events.run.state import Run, continuation_id
from handfast.events.views import attention
from handfast.operations.archives.reading import archived_line
from handfast.operations.people import decisions
from handfast.operations.runs import requests
from handfast.operations.runs.continuing import continue_run
from handfast.operations.runs.corrections import check_correctable
from handfast.operations.runs.foresight import warn_of_later_stops
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.restores import hear_executors
from handfast.operations.runs.run_keys import has_inputs, inputs_tag, keyed_id
from handfast.operations.session import Client, StrPath
from handfast.operations.worklist.table import Row
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_there_is_room, retry_until_timeout

Move = Literal[
    "leave",
    "follow",
    "start",
    "retry",
    "correct",  # Carry the run on with the row's values.
    "replace",  # Close the run, which saved nothing, and start another.
    "outdated",  # It is to be retried, but someone has corrected the run and not the file.
]


class RowState(NamedTuple):
    move: Move
    origin: str  # The first run of the line that the row has once the move is made.
    run_id: str | None = None  # Of the row's latest run.
    replaces: str | None = None  # The first run of the line that it has until then.
    mark: str = attention.REPLACED


class _Line(NamedTuple):
    runs: list[Run] | list[ArchivedRun]
    successor: str  # The id of the run that would take its place.
    mark: str


@dataclass
class History:
    client: Client
    node: Node
    source: tuple[StrPath | None, StrPath | None]  # The parent or bundle, and the admission, that retries use.
    plan: Plan
    terms: Terms
    person: Person
    edits: Mapping[str, str] = field(default_factory=dict)  # As in `Batched.corrects`.
    batch: str | None = None
    given_by: str | None = None
    _foreseen: set[tuple[str, ...]] = field(default_factory=set, init=False)  # Each branch, by the steps it skips.

    def own_id(self, row: Row, corrections: int = 0) -> str:
        return keyed_id(self.client, self.plan, row.key, corrections)

    async def state_of(self, row: Row, *, retry_before: int) -> tuple[RowState, Run | ArchivedRun | None]:
        """A run may be tried again if it was requested before that entry of the log."""
        runs, successor, mark = await self._line_of(row)
        if not runs:
            return RowState("start", successor), None
        if isinstance(run := runs[-1], ArchivedRun):
            if not any(has_inputs(other, inputs_tag(self.client, runs[0].id, row.content)) for other in runs):
                cause = f"row {row.number}: It belongs to run {run.id}, which has other values and is archived."
                raise Refusal(
                    "run.key_conflict", cause, "Put the row back as it was or, if it is new work, give it a new key."
                )
            return RowState("leave", runs[0].id, run.id), run
        move = await self._move(
            row, cast(list[Run], runs), run.request.seq < retry_before, is_edit=mark != attention.REPLACED
        )
        if move == "replace":
            return RowState(move, successor, run.id, run.origin, mark), run
        return RowState(move, run.origin, run.id), run

    async def begin(self, row: Row, state: RowState) -> str:
        """Make the row's move. Returns the id of the run to follow."""
        if state.run_id is None:
            return await self._submit(row, state.origin)
        if state.move == "follow":
            return state.run_id
        if state.move == "outdated":
            cause = f"Its run has since been corrected to other values, as run {state.run_id}."
            remedy = f"Put those in the file, or go on with: handfast resume {state.run_id}."
            raise Refusal("worklist.outdated", cause, remedy)
        run = await self._run(state.run_id)
        assert run is not None
        if state.move == "replace":
            await self._close(run, state.mark)
            return await self._submit(row, state.origin)
        parent, admission = self.source if self.plan.can_continue(run.plan) else (None, None)
        params = row.params if state.move == "correct" else None
        return await continue_run(
            self.client, run.id, parent=parent, admission=admission, params=params, person=self.person
        )

    async def runs_from(self, origin: str) -> list[Run]:
        """A run and its continuations."""
        runs, run = [], await self._run(origin)
        while run:
            runs.append(run)
            run = await self._run(continuation_id(run.id)) if run.ended and not run.went_as_planned else None
        return runs

    def has_values_of(self, run: Run, row: Row) -> bool:
        return run.request.body.inputs_tag == inputs_tag(self.client, run.origin, row.content)

    async def _archived_or_not(self, origin: str) -> list[Run] | list[ArchivedRun]:
        try:
            return await self.runs_from(origin)
        except RunArchived as archived:
            return await archived_line(self.node, origin) or [archived.run]

    async def _line_of(self, row: Row) -> _Line:
        own = self.own_id(row)
        if own in self.edits and not await self._archived_or_not(own):
            edited = _Line(await self._archived_or_not(self.edits[own]), own, f"{attention.REPLACED}-{own}")
            if edited.runs and _closing_mark(edited.runs[-1]) != edited.mark:
                return edited
        for corrections in count():
            if not (runs := await self._archived_or_not(self.own_id(row, corrections))):
                break
            if _closing_mark(runs[-1]) != attention.REPLACED:
                return _Line(runs, self.own_id(row, corrections + 1), attention.REPLACED)
        return _Line([], self.own_id(row, corrections), attention.REPLACED)

    async def _move(self, row: Row, runs: list[Run], retry: bool, *, is_edit: bool) -> Move:
        run = runs[-1]
        is_stopped = run.ended and not run.closure and not run.went_as_planned
        is_harmless = is_stopped and attention.saved_nothing(run)
        if any(self.has_values_of(other, row) for other in runs):
            if not run.ended:
                return "follow"
            if not retry or {need.kind for need in attention.needs(run)}.isdisjoint({"stopped", "settled"}):
                return "leave"
            if not self.has_values_of(run, row):
                return "outdated"
            return "replace" if is_harmless and not self.plan.can_continue(run.plan) else "retry"
        whose = "It is an edit of the row of" if is_edit else "Its key belongs to"
        cause = f"row {row.number}: {whose} run {run.id}, which has other values"
        as_new = "add `--as-new-work`" if is_edit else "give it a new key"
        if not is_stopped:
            remedy = f"Put the row back as it was or, if it is new work, {as_new}."
            raise Refusal("run.key_conflict", f"{cause} and is open, closed, or may have saved.", remedy)
        if doubted := next((step for step in run.steps.values() if step.unresolved), None):
            remedy = f"Look at the record, then: handfast reconcile {run.id} {doubted.name} --saved (or --not-saved)."
            raise Refusal("run.key_conflict", f"{cause} and may have saved them.", remedy)
        if not retry:
            remedy = "To run a corrected row, add `--retry-halted`. No step that is done is repeated."
            raise Refusal("run.key_conflict", f"{cause} and {'saved nothing' if is_harmless else 'stopped'}.", remedy)
        if is_harmless:
            return "replace"
        try:
            plan = self.plan if self.plan.can_continue(run.plan) else run.plan
            await check_correctable(acting_as(self.node, self.person), run, plan, row.params)
        except Refusal as refusal:
            remedy = refusal.remedy
            if refusal.code == "resume.input_used":
                remedy = f"Put that back as it was, and correct the record in its system. If it is new work, {as_new}."
            raise Refusal("run.key_conflict", f"{cause}. {refusal.cause}", remedy) from None
        return "correct"

    async def _close(self, run: Run, mark: str) -> None:
        """First, so that nobody can resume the old values once the new ones are on their way."""
        await hear_executors(self.client)
        run = await self._run(run.id) or run
        check_attested(run, self.node.ledger.restores)
        if not attention.saved_nothing(run):
            raise Refusal("resume.unresolved", f"A restore has put run {run.id} in doubt.", "Reconcile it first.")
        step = attention.stopped_at(run)
        assert step is not None
        person = acting_as(self.node, self.person)
        note = await decisions.sealed_note(person, run, "Replaced by a corrected row of a worklist.")
        await decisions.close(person, run, step, Resolved(finding="handled_outside", note=note), mark)
        if _closing_mark((await self.runs_from(run.id))[-1]) != mark:
            raise Refusal("resume.closed", "Someone has just dealt with it outside Handfast.", "Remove the row.")

    async def _submit(self, row: Row, run_id: str) -> str:
        tag, files = inputs_tag(self.client, run_id, row.content), row.content.files
        if (skipped := tuple(skipped_by(self.plan, row.texts))) not in self._foreseen:
            self._foreseen.add(skipped)
            warn_of_later_stops(self.node, self.plan, self.terms, done=skipped)
        self.client.own_runs.add(run_id)
        host = await self.client.host_for(self.client.settings.credentials)

        async def request() -> None:
            await host.lookout.check_for_a_run()
            await requests.request(
                self.node, run_id, self.plan, self.terms, row.texts, tag, files, self.batch, self.given_by
            )

        await retry_until_there_is_room(request)
        run = await self._run(run_id)
        if run is None or run.request.body.inputs_tag != tag:
            cause = f"Something else has just taken this row's key, as run {run_id}."
            raise Refusal("run.key_conflict", cause, "Look at that run.")
        return run_id

    async def _run(self, run_id: str) -> Run | None:
        return await retry_until_timeout(lambda: self.node.follower.run(run_id))


def _closing_mark(run: Run | ArchivedRun) -> str | None:
    if isinstance(run, ArchivedRun):
        return run.summary.closure if run.summary else None
    return run.closure.address.mark if run.closure else None
