"""Working through a worklist's rows: a few at a time, and pausing when too many stop."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Batched
from handfast.events.log.catalogue import RunArchived
from handfast.events.log.signing import Event
from handfast.events.run import decisions, waits
from handfast.events.run.ledger import Applied
from handfast.events.run.state import Run
from handfast.events.views import attention
from handfast.operations.runs.statuses import RunStatus, may_wait_for_a_person, status_of, status_of_archived
from handfast.operations.worklist.history import RowState
from handfast.operations.worklist.intake import Intake
from handfast.operations.worklist.results import (
    NOT_STARTED,
    RowResult,
    ended_result,
    for_each_member,
    refused,
    result_of,
    with_values,
)
from handfast.operations.worklist.table import Row
from handfast.services.site.config import SERVICES

if TYPE_CHECKING:
    from handfast.services.host import Host

MAX_CONCURRENCY = 1000

OnRow: TypeAlias = Callable[[RowResult], None]
OnQuestion: TypeAlias = Callable[[int, RunStatus], Awaitable[object]]


@dataclass(frozen=True)
class Pace:
    concurrency: int = 4  # Rows under way at once, apart from those that wait for a person or for another save.
    pause_after: int = 5  # Stops in a row.
    max_waiting: int = 50  # Rows open at once, where saves wait for approval. All could be approved in an outage.
    wait: bool = False  # Stay until people have answered.

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= MAX_CONCURRENCY or min(self.pause_after, self.max_waiting) < 1:
            cause = f"Concurrency must be 1 to {MAX_CONCURRENCY}, and the other limits at least 1."
            raise Refusal("usage", cause, "Correct this and try again.")


@dataclass
class Pacer:
    """A row that waits out an outage keeps its place, so an outage holds the rest back and stops none of them."""

    host: "Host"
    intake: Intake
    pace: Pace
    on_row: OnRow | None = None
    on_question: OnQuestion | None = None
    started: int = 0
    paused: bool = False
    _is_replaced: bool = False
    _stops: int = 0
    _busy: set[int] = field(default_factory=set)
    _aside: set[int] = field(default_factory=set)  # They wait for their scope, or for their save to appear.
    _aside_in_a_row: set[int] = field(default_factory=set)  # Those of them since a row last ended.
    _open: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    _shown: dict[int, RowResult] = field(default_factory=dict)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        self._history = history = self.intake.history
        self._asks = history.terms.gated or any(step.task for step in history.plan.steps.values())

    def announce(self) -> None:
        for result in self.intake.results.values() if self.on_row else ():
            assert self.on_row is not None
            self.on_row(result)

    async def work(self) -> None:
        listeners = self.host.node.follower.listeners
        listeners.append(self._note_replacement)
        try:
            async with self._history.client.open_log(*SERVICES), asyncio.TaskGroup() as tasks:
                for row, state in self.intake.todo:
                    if state.move != "follow":  # An open run goes on whether we follow it or not.
                        await self._until(lambda: self._has_capacity() or self._is_idle())
                        if self.paused or self._is_replaced or not self._has_capacity():
                            break
                    self._busy.add(row.number)
                    self._open[row.number] = tasks.create_task(self._run_row(row, state))
                await self._until(lambda: not self._open or self._is_idle())
                for task in self._open.values():
                    task.cancel()
            for result in list(self.intake.results.values()) if self._is_replaced else ():
                if result.status == NOT_STARTED:
                    self._report_one(result.model_copy(update={"next": "A later copy of the file has taken over."}))
        finally:
            listeners.remove(self._note_replacement)

    def _note_replacement(self, applied: Applied) -> None:
        if isinstance(applied.result, Event) and isinstance(body := applied.result.body, Batched):
            self._is_replaced |= self._history.batch in body.replaces

    def _has_capacity(self) -> bool:
        inbox_full = self._asks and len(self._open) - len(self._aside) >= self.pace.max_waiting
        # If every row steps aside, what they wait for holds the whole system, and more would only pile up.
        all_held = len(self._aside_in_a_row) >= self.pace.max_waiting or len(self._aside) >= MAX_CONCURRENCY
        return len(self._busy) < self.pace.concurrency and not inbox_full and not all_held

    def _is_idle(self) -> bool:
        """Whether only people could move things on, and we are not to wait for them."""
        return not self._busy and not self._aside and (self.paused or not self.pace.wait)

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._changed.clear()
            await self._changed.wait()

    async def _run_row(self, row: Row, state: RowState) -> None:
        history = self._history
        try:
            async with history.client.open_log(fresh=False):
                run_id = await history.begin(row, state)
                self.started += state.move != "follow"
                run = await self._follow(row, run_id)
                result = result_of(row.number, history.node, run)
                self._report(row, await with_values(result, history.node, run, history.person))
            if self.intake.on_ended:
                self.intake.on_ended(run)
            if run.stopping is None:
                self._stops = 0
                self._aside_in_a_row.clear()
            elif not attention.stopped_by_a_person(run) and not self._waited_alone(row, run):
                self._stops += 1
        except RunArchived as archived:  # Between its end and our hearing of that.
            self._report(row, ended_result(row.number, await status_of_archived(history.node, archived.run)))
        except Refusal as refusal:
            for member in row.members:
                self._report_one(refused(self.intake.results[member.number], refusal.reason))
            self._stops += 1
        finally:
            self.paused |= self._stops >= self.pace.pause_after
            for rows in (self._busy, self._aside, self._aside_in_a_row):
                rows.discard(row.number)
            del self._open[row.number]
            self._changed.set()

    def _waited_alone(self, row: Row, run: Run) -> bool:
        """Whether it gave up on its scope while other rows got through, which says nothing about the rest."""
        step = attention.stopped_at(run)
        gave_up = step and step.first_pause and step.reason and step.reason.code.startswith("scope.")
        return bool(gave_up) and row.number not in self._aside_in_a_row

    async def _follow(self, row: Row, run_id: str) -> Run:
        node, number = self.host.node, row.number
        asked: set[str] = set()
        has_waited = False

        def unasked(run: Run) -> set[str]:
            if self.on_question is None or run.stopping:
                return set()
            return {step.name for step in run.watched.values() if step.awaits_answer} - asked

        def needs_us(run: Run) -> bool:
            nonlocal has_waited
            if not run.ended:
                self._report(row, result_of(number, node, run))
            is_ours = run.ended or bool(unasked(run))
            is_aside = not is_ours and _is_aside(run, decisions.awaited(run, node.ledger.scopes))
            for_person = not is_ours and may_wait_for_a_person(run) and status_of(node, run).waiting_for_person
            (self._aside.add if is_aside else self._aside.discard)(number)
            (self._busy.discard if is_aside or for_person else self._busy.add)(number)
            if is_aside and not has_waited:
                has_waited = True
                self._aside_in_a_row.add(number)
            self._changed.set()
            return is_ours

        while not (run := await self._history.client.wait_until(self.host, run_id, needs_us, SERVICES)).ended:
            assert self.on_question is not None
            asked |= unasked(run)
            await self.on_question(number, status_of(node, run))
        return run

    def _report(self, row: Row, result: RowResult) -> None:
        if self._shown.get(row.number) != result:
            self._shown[row.number] = result
            for own in for_each_member(result, row, self._history.plan):
                self._report_one(own)

    def _report_one(self, result: RowResult) -> None:
        if self.intake.results[result.row] != result:
            self.intake.results[result.row] = result
            if self.on_row:
                self.on_row(result)


def _is_aside(run: Run, active: dict[str, str]) -> bool:
    """Whether all that it waits for concerns its own records, and not a system as a whole."""
    steps = [(run.steps[name], waits.current(run.steps[name])) for name in active]
    return bool(steps) and all(pause.is_for_scope if pause else step.is_yet_to_appear for step, pause in steps)
