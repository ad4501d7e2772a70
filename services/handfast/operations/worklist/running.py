"""Running a worklist: a few rows at a time, each at most once, pausing when too many stop."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from handfast.contracts.policy import ApprovalMode
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import as_texts
from handfast.events.run.state import Run
from handfast.events.views import attention
from handfast.operations.runs import running
from handfast.operations.runs.persons import with_recipients
from handfast.operations.runs.reports import RECEIPT_FILE, write_run_folder
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.statuses import RunStatus, may_wait_for_a_person, status_of
from handfast.operations.session import Client, Session, StrPath
from handfast.operations.worklist.batches import batch_id
from handfast.operations.worklist.history import History, RowState
from handfast.operations.worklist.rekeying import run_under_other_keys
from handfast.operations.worklist.results import (
    SKIPPED,
    RowResult,
    Worklist,
    refused,
    result_of,
    skipped,
    write_results,
)
from handfast.operations.worklist.rows import MAX_PROBLEMS_SHOWN, Reading, Row, Table, read_table, refuse_rows
from handfast.services.site.config import SERVICES
from handfast.services.site.files import check_writable

if TYPE_CHECKING:
    from handfast.services.host import Host

MAX_CONCURRENCY = 1000

OnRow: TypeAlias = Callable[[RowResult], None]
OnQuestion: TypeAlias = Callable[[int, RunStatus], Awaitable[object]]

# Retries come last: rows that halt again must not use up the stops that the new rows are allowed.
_ORDER = ("follow", "start", "correct", "retry")


@dataclass(frozen=True)
class Pace:
    concurrency: int = 4  # Rows under way at once, apart from those that wait for a person.
    pause_after: int = 5  # Stops in a row.
    max_waiting: int = 50  # Rows open at once, where saves wait for approval. All could be approved in an outage.
    wait: bool = False  # Stay until people have answered.

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= MAX_CONCURRENCY or min(self.pause_after, self.max_waiting) < 1:
            cause = f"Concurrency must be 1 to {MAX_CONCURRENCY}, and the other limits at least 1."
            raise Refusal("usage", cause, "Correct this and try again.")


async def run_worklist(
    session: Session,
    parent: StrPath,
    worklist: StrPath,
    *,
    admission: StrPath | None = None,
    params: Mapping[str, object] | None = None,
    reading: Reading | None = None,
    pace: Pace | None = None,
    results: StrPath | None = None,
    run_dir: StrPath | None = None,
    approval_mode: ApprovalMode | None = None,
    retry_halted: bool = False,
    skip_bad_rows: bool = False,
    as_new_work: bool = False,
    dry_run: bool = False,
    on_row: OnRow | None = None,
    on_question: OnQuestion | None = None,
    person: Person = None,
) -> Worklist:
    """Run a parent once for each row of a CSV or xlsx file. Running the file again repeats nothing.

    `params` are the same for every row. `on_row` hears of each row at the start, and of each change.
    `on_question` is awaited, with its row's number, when a run comes to wait for a person.
    `as_new_work` runs rows although they were run before under another kind of key.
    """
    client = Client.of(session)
    path, plan = Path(worklist), await running.plan_to_run(client, parent, admission)
    out = None if results is None or dry_run else Path(results)
    if out is not None and out.exists() and path.exists() and out.samefile(path):
        raise Refusal("usage", "The results would replace the worklist.", "Give `--results` another name.")
    if run_dir is not None:
        check_writable(Path(run_dir))
    table = read_table(path, plan, as_texts(params or {}), reading or Reading(), skip_bad_rows=skip_bad_rows)
    terms = running.terms_for(client, plan, approval_mode)
    if dry_run and table.rows:
        await running.dry_run(client, parent, table.rows[0].texts, admission=admission, approval_mode=approval_mode)
    async with client.open_log() as host:
        terms = with_recipients(terms, client.settings, host.node.ledger, plan)
        batch = batch_id(client, plan, table) if host.store.version > 1 and not dry_run else None
        history = History(client, host.node, parent, plan, terms, person, batch, admission)
        folder = None if run_dir is None or dry_run else Path(run_dir)
        asks = terms.gated or any(step.task for step in plan.steps.values())
        day = _Day(client, host, history, pace or Pace(), asks, folder, on_row, on_question)
        todo = await day.look_up(path, table, retry_halted, skip_bad_rows)
        new = [] if as_new_work else [row for row, row_state in todo if row_state.run_id is None]
        if problems := await run_under_other_keys(client, host, plan, table, new):
            raise refuse_rows(path, problems)
        day.announce()
        if any(row_state.move in ("retry", "correct") for _, row_state in todo):
            acting_as(host.node, person)

        def save() -> None:
            if out is not None:
                write_results(out, table, list(day.results.values()))

        save()  # A file that cannot be written is refused now, before anything is sent.
        if todo and not dry_run:
            try:
                async with client.open_log(*SERVICES):
                    await day.work(todo)
            finally:
                save()
    return Worklist(
        rows=tuple(day.results.values()),
        batch=batch,
        started=day.started,
        paused=day.paused,
        ignored_columns=tuple(table.ignored),
        results=out,
        hidden_rows=tuple(table.hidden_rows),
        values={row.number: row.texts for row in table.rows if dry_run and day.results[row.number].status != SKIPPED},
    )


@dataclass
class _Day:
    client: Client
    host: "Host"
    history: History
    pace: Pace
    asks: bool
    run_dir: Path | None
    on_row: OnRow | None
    on_question: OnQuestion | None
    results: dict[int, RowResult] = field(default_factory=dict)
    started: int = 0
    paused: bool = False
    _stops: int = 0
    _busy: set[int] = field(default_factory=set)
    _open: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def look_up(self, path: Path, table: Table, retry: bool, skip: bool) -> list[tuple[Row, RowState]]:
        """The rows that need work. If the log contradicts one, it skips that or refuses them all."""
        todo, conflicts = [], []
        results = {row.number: skipped(row.number, row.problems) for row in table.bad_rows}
        for row in table.rows:
            try:
                row_state, run = await self.history.state_of(row, retry=retry)
            except Refusal as refusal:
                if refusal.code != "run.key_conflict":
                    raise
                results[row.number] = skipped(row.number, [refusal])
                conflicts.append(refusal)
                if len(conflicts) > MAX_PROBLEMS_SHOWN and not skip:
                    break
                continue
            results[row.number] = result_of(row.number, run) if run else RowResult(row=row.number)
            if row_state.move != "leave":
                todo.append((row, row_state))
            elif run:
                self._keep_receipt(run)
        if conflicts and not skip:
            raise refuse_rows(path, conflicts)
        self.results = dict(sorted(results.items()))
        return sorted(todo, key=lambda item: _ORDER.index(item[1].move))

    def announce(self) -> None:
        for result in self.results.values():
            self._report(result)

    async def work(self, todo: list[tuple[Row, RowState]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for row, row_state in todo:
                if row_state.move != "follow":  # An open run goes on whether we follow it or not.
                    await self._until(lambda: self._has_capacity() or self._is_idle())
                    if self.paused or not self._has_capacity():
                        break
                self._busy.add(row.number)
                self._open[row.number] = tasks.create_task(self._run_row(row, row_state))
            await self._until(lambda: not self._open or self._is_idle())
            for task in self._open.values():
                task.cancel()

    def _has_capacity(self) -> bool:
        inbox_full = self.asks and len(self._open) >= self.pace.max_waiting
        return len(self._busy) < self.pace.concurrency and not inbox_full

    def _is_idle(self) -> bool:
        """Whether only people could move things on, and we are not to wait for them."""
        return not self._busy and (self.paused or not self.pace.wait)

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._changed.clear()
            await self._changed.wait()

    async def _run_row(self, row: Row, row_state: RowState) -> None:
        try:
            async with self.client.open_log(fresh=False):
                run_id = await self.history.begin(row, row_state)
                self.started += row_state.move != "follow"
                run = await self._follow(row.number, run_id)
            self._keep_receipt(run)
            if run.stopping is None:
                self._stops = 0
            elif not attention.stopped_by_a_person(run):
                self._stops += 1
        except Refusal as refusal:
            self._report(refused(self.results[row.number], refusal.reason))
            self._stops += 1
        finally:
            self.paused |= self._stops >= self.pace.pause_after
            self._busy.discard(row.number)
            del self._open[row.number]
            self._changed.set()

    async def _follow(self, number: int, run_id: str) -> Run:
        asked: set[str] = set()

        def unasked(run: Run) -> set[str]:
            questions = {need.step.name for need in attention.needs(run) if need.kind not in attention.PROBLEMS}
            return questions - asked if self.on_question else set()

        def needs_us(run: Run) -> bool:
            if (result := result_of(number, run)) != self.results[number]:
                self._report(result)
            if run.ended or unasked(run):
                self._busy.add(number)
                return True
            waits = may_wait_for_a_person(run) and status_of(self.host.node, run).waiting_for_person
            (self._busy.discard if waits else self._busy.add)(number)
            self._changed.set()
            return False

        while not (run := await self.client.wait_until(self.host, run_id, needs_us, SERVICES)).ended:
            assert self.on_question is not None
            asked |= unasked(run)
            await self.on_question(number, status_of(self.host.node, run))
        return run

    def _report(self, result: RowResult) -> None:
        self.results[result.row] = result
        if self.on_row:
            self.on_row(result)

    def _keep_receipt(self, run: Run) -> None:
        if self.run_dir is not None and not (self.run_dir / run.id / RECEIPT_FILE).exists():
            write_run_folder(run, self.run_dir / run.id)
