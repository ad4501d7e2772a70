"""What the log already holds for a row's key, and so what may be done about the row now."""

from typing import Literal, NamedTuple

from handfast.contracts.outcomes import AS_PLANNED
from handfast.contracts.policy import Terms
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Resolved
from handfast.events.run.continuations import check_attested
from handfast.events.run.state import Run, continuation_id
from handfast.events.views import attention
from handfast.operations.people import decisions
from handfast.operations.runs import requests
from handfast.operations.runs.continuing import continue_run
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.restores import hear_executors
from handfast.operations.runs.run_keys import inputs_tag, keyed_id
from handfast.operations.session import Client, StrPath
from handfast.operations.worklist.rows import Row
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout

_REPLACED = "replaced"  # The mark of a closure that makes way for a corrected row.

Move = Literal["follow", "start", "retry", "correct", "leave"]


class RowState(NamedTuple):
    move: Move
    run_id: str | None = None  # Of the row's latest run.
    corrections: int = 0


class History:
    def __init__(
        self,
        client: Client,
        node: Node,
        parent: StrPath,
        plan: Plan,
        terms: Terms,
        person: Person,
        batch: str | None,
        admission: StrPath | None,
    ) -> None:
        self._batch = batch
        self._client, self._node, self._source = client, node, (parent, admission)
        self._plan, self._terms, self._person = plan, terms, person

    async def state_of(self, row: Row, *, retry: bool) -> tuple[RowState, Run | None]:
        corrections = 0
        while first := await self._run(self._id(row, corrections)):
            run = first
            while run.ended and not _all_done(run) and (later := await self._run(continuation_id(run.id))):
                run = later
            if not (run.closure and run.closure.address.mark == _REPLACED):
                return RowState(self._move(row, first, run, retry), run.id, corrections), run
            corrections += 1
        return RowState("start", None, corrections), None

    async def begin(self, row: Row, row_state: RowState) -> str:
        """Make the row's move. Returns the id of the run to follow."""
        move, run_id, corrections = row_state
        if run_id is None:
            return await self._submit(row, corrections)
        if move == "follow":
            return run_id
        run = await self._run(run_id)
        assert run is not None
        if move == "retry":
            parent, admission = self._source if self._plan.can_continue(run.plan) else (None, None)
            return await continue_run(self._client, run_id, parent=parent, admission=admission, person=self._person)
        await hear_executors(self._client)
        run = await self._run(run_id) or run
        check_attested(run, self._node.ledger.restores)
        if not attention.saved_nothing(run):
            raise Refusal("resume.unresolved", f"A restore has put run {run_id} in doubt.", "Reconcile it first.")
        # Closed first, so that nobody can resume the old values once the new ones are on their way.
        step = attention.stopped_at(run)
        assert step is not None
        person = acting_as(self._node, self._person)
        note = await decisions.sealed_note(person, run, "Replaced by a corrected row of a worklist.")
        await decisions.close(person, run, step, Resolved(finding="handled_outside", note=note), _REPLACED)
        if (await self.state_of(row, retry=False))[0].corrections <= corrections:
            raise Refusal("resume.closed", "Someone has just dealt with it outside Handfast.", "Remove the row.")
        return await self._submit(row, corrections + 1)

    def _move(self, row: Row, first: Run, run: Run, retry: bool) -> Move:
        harmless = run.ended and not run.closure and attention.saved_nothing(run)
        if first.request.body.inputs_tag != self._tag(row, first.id):
            if harmless and retry:
                return "correct"
            cause = f"row {row.number}: Its key belongs to run {run.id}, which has other values"
            if harmless:
                remedy = "To run a corrected row, add `--retry-halted`."
                raise Refusal("run.key_conflict", f"{cause} and saved nothing.", remedy)
            remedy = "Put the row back as it was or, if it is new work, give it a new key."
            raise Refusal("run.key_conflict", f"{cause} and is open, closed, or may have saved.", remedy)
        if not run.ended:
            return "follow"
        if not retry or {need.kind for need in attention.needs(run)}.isdisjoint({"stopped", "settled"}):
            return "leave"
        return "correct" if harmless and not self._plan.can_continue(run.plan) else "retry"

    async def _submit(self, row: Row, corrections: int) -> str:
        run_id = self._id(row, corrections)
        tag = self._tag(row, run_id)
        self._client.own_runs.add(run_id)
        await requests.request(
            self._node, run_id, self._plan, self._terms, row.texts, tag, row.content.files, self._batch
        )
        run = await self._run(run_id)
        if run is None or run.request.body.inputs_tag != tag:
            cause = f"Something else has just taken this row's key, as run {run_id}."
            raise Refusal("run.key_conflict", cause, "Look at that run.")
        return run_id

    async def _run(self, run_id: str) -> Run | None:
        return await retry_until_timeout(lambda: self._node.follower.run(run_id))

    def _id(self, row: Row, corrections: int) -> str:
        return keyed_id(self._client, self._plan, row.key, corrections)

    def _tag(self, row: Row, run_id: str) -> str:
        return inputs_tag(self._client, run_id, row.content)


def _all_done(run: Run) -> bool:
    return all(step.outcome in AS_PLANNED for step in run.steps.values())
