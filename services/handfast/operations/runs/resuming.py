"""Carrying on many stopped runs at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import TypeAlias

from handfast.contracts.refusal import Reason, Refusal
from handfast.events.run import decisions, waits
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.runs.continuing import continue_run
from handfast.operations.runs.requests import Person
from handfast.operations.runs.statuses import (
    RunStatus,
    may_wait_for_a_person,
    status_of,
    with_continuation,
    with_outputs,
)
from handfast.operations.session import Client, Session, StrPath
from handfast.services.runtime.node import Node
from handfast.services.site.config import SERVICES

Results: TypeAlias = dict[str, RunStatus | Reason]
OnResult: TypeAlias = Callable[[str, RunStatus | Reason], None] | None

AT_ONCE = 32
_LINGER_S = 10  # Enough for a rate limit to pass, and far short of an outage.


async def resume_all(
    session: Session,
    run_ids: Iterable[str],
    *,
    parent: StrPath | None = None,
    revisions: Mapping[str, str | None] | None = None,
    on_result: Callable[[str, RunStatus | Reason], None] | None = None,
    person: Person = None,
) -> dict[str, RunStatus | Reason]:
    """`resume` each run. Gives its continuation once that ends or waits for a person, or why it was refused.

    One that waits out trouble holds up no other, and is given as it stands once no step of any has ended for
    ten seconds. `revisions` has the revision of each run as it was listed. Runs not of `parent` are refused.
    """
    client, run_ids = Client.of(session), list(dict.fromkeys(run_ids))
    turns, unstarted, moved_at = asyncio.Semaphore(AT_ONCE), set(run_ids), time.monotonic()
    steps_left: dict[str, list[str]] = {}

    def rests(run: Run) -> bool:
        return run.ended or (may_wait_for_a_person(run) and status_of(host.node, run).waiting_for_person)

    def is_left_waiting(run: Run) -> bool:
        nonlocal moved_at
        unended = [name for name, step in run.watched.items() if step.ending is None]
        if unended != steps_left.get(run.id):  # A list whose every item meets a rate limit is still getting on.
            steps_left[run.id], moved_at = unended, time.monotonic()
        return not unstarted and time.monotonic() > moved_at + _LINGER_S and _is_held_up(host.node, run)

    async def resume(run_id: str) -> RunStatus:
        nonlocal moved_at
        try:
            async with turns:
                revision = (revisions or {}).get(run_id)
                later = await continue_run(client, run_id, parent=parent, revision=revision, person=person)
                await client.wait_until(host, later, lambda run: rests(run) or _is_held_up(host.node, run), SERVICES)
        finally:
            unstarted.discard(run_id)
            moved_at = time.monotonic()
        run = await client.wait_until(host, later, lambda run: rests(run) or is_left_waiting(run), SERVICES)
        if rests(run):
            moved_at = time.monotonic()
        return await with_outputs(host.node, run, await with_continuation(host.node, run))

    async with client.open_log(*SERVICES) as host:
        return await for_each_run(run_ids, resume, on_result)


async def for_each_run(
    run_ids: Iterable[str], decide: Callable[[str], Awaitable[RunStatus]], on_result: OnResult
) -> Results:
    """One run's refusal stops no other."""
    results: Results = {}

    async def one(run_id: str) -> None:
        try:
            results[run_id] = await decide(run_id)
        except Refusal as refusal:
            results[run_id] = refusal.reason
        if on_result is not None:
            on_result(run_id, results[run_id])

    async with asyncio.TaskGroup() as tasks:
        for run_id in run_ids:
            tasks.create_task(one(run_id))
    return results


def _is_held_up(node: Node, run: Run) -> bool:
    """Whether each step that is under way waits, or is in line with one that does."""
    scopes, now = node.ledger.scopes, node.now()

    def is_held_up(step: Step) -> bool:
        is_queued = step.permit is not None and step.baseline is None and scopes.ahead_of(step) is not None
        return _has_to_wait(step, now) or (is_queued and any(_has_to_wait(rival, now) for rival in scopes.rivals(step)))

    under_way = [run.steps[name] for name in decisions.awaited(run, scopes)]
    return bool(under_way) and all(map(is_held_up, under_way))


def _has_to_wait(step: Step, now: datetime) -> bool:
    return step.awaits_answer or step.first_pause is not None or waits.expected_until(step, now) is not None
