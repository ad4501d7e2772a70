"""Carrying on many stopped runs at once."""

import asyncio
from collections.abc import Callable, Iterable

from handfast.contracts.outcomes import AS_PLANNED, StepOutcome
from handfast.contracts.refusal import Reason, Refusal
from handfast.events.views.attention import A_PERSONS_CHOICE
from handfast.operations.runs.continuing import resume
from handfast.operations.runs.requests import Person
from handfast.operations.runs.restores import hear_executors
from handfast.operations.runs.statuses import RunStatus, statuses
from handfast.operations.session import Client, Session
from handfast.services.site.config import SERVICES

_AT_ONCE = 32


async def resumable(
    session: Session, *, code: str | None = None, system: str | None = None, process: str | None = None
) -> list[RunStatus]:
    """The stopped runs that are in no doubt, and that nobody has carried on or closed, oldest first.

    `code` and `system` are those of a step that stopped. Declined and cancelled runs count only if `code` names them.
    """
    client = Client.of(session)
    async with client.open_log():
        await hear_executors(client)
        return [run for run in await statuses(client) if process in (None, run.name) and _selected(run, code, system)]


async def resume_all(
    session: Session,
    run_ids: Iterable[str],
    *,
    on_result: Callable[[str, RunStatus | Reason], None] | None = None,
    person: Person = None,
) -> dict[str, RunStatus | Reason]:
    """`resume` each run. Gives its continuation once that ends or waits for a person, or why it was refused."""
    results: dict[str, RunStatus | Reason] = {}
    waiting = iter(dict.fromkeys(run_ids))

    async def work() -> None:
        for run_id in waiting:
            try:
                results[run_id] = await resume(session, run_id, person=person)
            except Refusal as refusal:
                results[run_id] = refusal.reason
            if on_result is not None:
                on_result(run_id, results[run_id])

    async with Client.of(session).open_log(*SERVICES), asyncio.TaskGroup() as workers:
        for _ in range(_AT_ONCE):
            workers.create_task(work())
    return results


def _selected(run: RunStatus, code: str | None, system: str | None) -> bool:
    # With no reason to stop, any halt was one that the process allows.
    if run.outcome is None or run.stopped_because is None or run.kind == "trial" or run.closed or run.continued_by:
        return False
    left = [step for step in run.steps if step.outcome not in (*AS_PLANNED, StepOutcome.COMPLETED_UNVERIFIED)]
    if any(step.in_doubt for step in left):
        return False
    stops = [(step.code, step.system) for step in left if step.code]
    stops = stops or [(run.stopped_because.code, step.system) for step in left[:1]]
    if chosen := {run.stopped_because.code, *dict(stops)}.intersection(A_PERSONS_CHOICE):
        return code in chosen and system in (None, *dict(stops).values())
    return any(code in (None, stop) and system in (None, where) for stop, where in stops)
