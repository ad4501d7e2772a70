"""One decision for many runs. Each is made and checked as it would be alone, on the revision that was listed."""

import asyncio
from collections.abc import Iterable

from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Finding
from handfast.operations.people.decisions import cancel, reconcile
from handfast.operations.runs.requests import Person
from handfast.operations.runs.resuming import AT_ONCE, OnResult, Results, for_each_run
from handfast.operations.runs.statuses import RunStatus, StepStatus
from handfast.operations.session import Client, Session


async def cancel_all(
    session: Session,
    runs: Iterable[RunStatus],
    *,
    note: str | None = None,
    on_result: OnResult = None,
    person: Person = None,
) -> Results:
    """`cancel` each of what `cancellable` gave. By run: its status afterwards, or why it was refused."""
    revisions, turns = {run.run_id: run.revision for run in runs}, asyncio.Semaphore(AT_ONCE)

    async def decide(run_id: str) -> RunStatus:
        async with turns:
            return await cancel(session, run_id, note=note, revision=revisions[run_id], person=person)

    async with Client.of(session).open_log():
        return await for_each_run(revisions, decide, on_result)


async def reconcile_all(
    session: Session,
    steps: Iterable[tuple[RunStatus, StepStatus]],
    finding: Finding,
    *,
    note: str | None = None,
    executor_stopped: bool = False,
    on_result: OnResult = None,
    person: Person = None,
) -> Results:
    """`reconcile` each of what `reconcilable` gave. By run: its status afterwards, or its first refusal."""
    listed: dict[str, tuple[RunStatus, list[str]]] = {}
    for run, step in steps:
        listed.setdefault(run.run_id, (run, []))[1].append(step.name)
    turns = asyncio.Semaphore(AT_ONCE)

    async def decide(run_id: str) -> RunStatus:
        status, names = listed[run_id]
        revision, refusals = status.revision, []
        for name in names:
            try:
                async with turns:
                    status = await reconcile(
                        session,
                        run_id,
                        name,
                        finding,
                        note=note,
                        executor_stopped=executor_stopped,
                        revision=revision,
                        person=person,
                    )
                if finding == "handled_outside":  # Our own closure would refuse the run's next step.
                    revision = status.revision
            except Refusal as refusal:
                refusals.append(refusal.at(f"Step {name}"))
        if refusals:
            raise refusals[0]
        return status

    async with Client.of(session).open_log():
        return await for_each_run(listed, decide, on_result)
