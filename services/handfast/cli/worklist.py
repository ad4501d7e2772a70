"""`run --worklist`: its progress bar, its questions and its summary."""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from handfast import api
from handfast.cli import asking
from handfast.cli.common import Exit, say, show
from handfast.operations.worklist.body import in_ranges
from handfast.operations.worklist.results import FOR_A_PERSON, NOT_STARTED, SKIPPED

_STOPS_SHOWN = 10


async def run_rows(
    session: api.Session,
    parent: Path,
    worklist: Path,
    *,
    pace: api.Pace,
    results: Path,
    dry_run: bool,
    show_values: bool,
    as_json: bool,
    person: Path | None,
    **options: Any,
) -> Exit:
    start = partial(api.run_worklist, session, parent, worklist, results=results, dry_run=dry_run, **options)
    return await follow_rows(session, start, pace, person, as_json, show_values=show_values, dry_run=dry_run)


async def follow_rows(
    session: api.Session,
    start: Callable[..., Awaitable[api.Worklist]],
    pace: api.Pace,
    person: Path | None,
    as_json: bool,
    *,
    show_values: bool,
    dry_run: bool = False,
) -> Exit:
    terminal = _Terminal(session, person)
    try:
        done = await start(
            pace=pace,
            person=person,
            on_row=None if dry_run else terminal.show,
            on_question=terminal.ask if asking.at_a_terminal() and not pace.wait else None,
        )
    except asyncio.CancelledError:
        say("Interrupted; nothing is lost. The same command goes on from here.", err=True)
        raise
    finally:
        terminal.bar.stop()
    no_values = tuple(row.model_copy(update={"outputs": None, "system_said": None}) for row in done.rows)
    is_watched = sys.stdout.isatty() and not as_json  # A system's reason must not reach a log unasked.
    shown = done if show_values or is_watched else done.model_copy(update={"rows": no_values})
    show(as_json, shown, _summary(shown, pace, dry_run))
    if any(row.status == SKIPPED for row in done.rows):
        return Exit.NOT_VERIFIED
    if dry_run or done.verified:
        return Exit.OK
    went_wrong = any(row.code or row.outcome not in (None, api.Outcome.VERIFIED) for row in done.rows)
    return Exit.NOT_VERIFIED if went_wrong or done.paused else Exit.WAITING


class _Terminal:
    """The terminal, which the bar and the questions take in turn."""

    def __init__(self, session: api.Session, person: Path | None) -> None:
        self.bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._task = self.bar.add_task("")
        self._session, self._person = session, person
        self._rows: dict[int, api.RowResult] = {}
        self._counts: Counter[str] = Counter()
        self._ended = 0
        self._waits_told: set[str] = set()
        self._turn = asyncio.Lock()

    def show(self, row: api.RowResult) -> None:
        if before := self._rows.get(row.row):
            self._counts[before.status] -= 1
            self._ended -= _has_ended(before)
        self._rows[row.row] = row
        if row.waiting_for and row.waiting_for not in self._waits_told:
            self._waits_told.add(row.waiting_for)
            self.bar.stop()
            say(f"Row {row.row} waits for {row.waiting_for}.", err=True)
        self._counts[row.status] += 1
        self._ended += _has_ended(row)
        self.bar.update(self._task, total=len(self._rows), completed=self._ended, description=tally(self._counts))
        if not self._turn.locked():
            self.bar.start()

    async def ask(self, number: int, status: api.RunStatus) -> None:
        async with self._turn:
            self.bar.stop()
            # It may have been answered elsewhere while the rows before it were asked about.
            await asking.ask(
                self._session, await api.status(self._session, status.run_id), self._person, f"Row {number}: "
            )


def _has_ended(row: api.RowResult) -> bool:
    return row.outcome is not None or row.status == SKIPPED


def _values(done: api.Worklist) -> Iterator[str]:
    for row in done.rows:
        if row.status == SKIPPED:
            yield f"Row {row.row} would be skipped: {row.cause} [{row.code}]"
        else:
            texts = (f"{name}={json.dumps(text, ensure_ascii=False)}" for name, text in done.values[row.row].items())
            yield f"Row {row.row}{f' ({row.status.lower()})' if row.run_id else ''}: {' '.join(texts)}"


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {status[0].lower()}{status[1:]}" for status, count in counts.most_common() if count)


def _summary(done: api.Worklist, pace: api.Pace, dry_run: bool) -> Iterator[str]:
    if dry_run:
        yield from _values(done)
    if done.hidden_rows:
        yield f"Hidden rows that were left out: {in_ranges(done.hidden_rows)}."
    if done.ignored_columns:
        yield f"Columns that no step takes: {', '.join(done.ignored_columns)}."
    counts = Counter(row.status for row in done.rows)
    yield f"{len(done.rows)} row{'s' * (len(done.rows) != 1)}: {tally(counts)}."
    if dry_run:
        yield f"Every {'other ' * bool(counts[SKIPPED])}row is sound. Nothing was sent or logged."
        return
    stopped = list({row.run_id or row.row: row for row in reversed(done.rows) if row.code}.values())
    stopped.sort(key=lambda row: row.row)  # A group's stop is told once.
    for row in stopped[:_STOPS_SHOWN]:
        why = "Why" if row.status == SKIPPED else "Why it stopped"
        yield f"  Row {row.row}: {row.status}. {why}: {row.cause} [{row.code}]"
        if row.system_said:
            yield f"    The system said: {row.system_said}"
    if len(stopped) > _STOPS_SHOWN:
        yield f"  And {len(stopped) - _STOPS_SHOWN} more."
    if done.paused and counts[NOT_STARTED]:
        yield f"Paused after {pace.pause_after} stops in a row. Check the systems, then run the same command again."
    elif counts[FOR_A_PERSON]:
        yield "Answer in `handfast console`, or see `handfast inbox`. Then run the same command again, or add --wait."
    if done.batch:
        yield f"Batch: {done.batch}"
    if done.results:
        yield f"Each row's outcome, and what to do next: {done.results}"
