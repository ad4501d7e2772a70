"""Taking a file in: what is to be done about each row, given the log, and the batch that says so."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from handfast.contracts.encoding import sha256
from handfast.contracts.policy import Terms
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.contracts.values.params import as_texts
from handfast.events.log.bodies import Batched
from handfast.events.log.catalogue import ArchivedRun
from handfast.events.log.manifest import Manifest, Piece
from handfast.events.log.signing import Event
from handfast.events.run.state import Run
from handfast.operations.runs.persons import name_of, with_recipients
from handfast.operations.runs.requests import Person, acting_as, log_plan
from handfast.operations.runs.statuses import status_of_archived
from handfast.operations.session import Client, StrPath
from handfast.operations.worklist import records
from handfast.operations.worklist.edits import earlier_batches, find_edits
from handfast.operations.worklist.history import History, RowState
from handfast.operations.worklist.reading import Reading
from handfast.operations.worklist.rekeying import run_under_other_keys
from handfast.operations.worklist.results import (
    RowResult,
    archived_result,
    for_each_member,
    result_of,
    skipped,
    with_values,
)
from handfast.operations.worklist.rows import read_table
from handfast.operations.worklist.table import MAX_PROBLEMS_SHOWN, Row, Table, refuse_rows
from handfast.services.nats.batches import batch_events, latest

if TYPE_CHECKING:
    from handfast.services.host import Host

# Retries come last: rows that halt again must not use up the stops that the new rows are allowed.
_ORDER = ("follow", "start", "replace", "correct", "retry", "outdated")
_MOST_EDITS = 5000  # They must fit in one event.


class Upload(NamedTuple):
    """A worklist that is not a file on this machine. Its name is only shown."""

    name: str
    data: bytes


def path_of(worklist: StrPath | Upload) -> Path:
    return Path(worklist.name[:255] or "worklist") if isinstance(worklist, Upload) else Path(worklist)


async def read_worklist(
    worklist: StrPath | Upload, plan: Plan, params: Mapping[str, object] | None, reading: Reading | None, *, skip: bool
) -> Table:
    shared = as_texts(params or {}, plan.graph.for_each.values())
    data = worklist.data if isinstance(worklist, Upload) else None
    return await asyncio.to_thread(
        read_table, path_of(worklist), plan, shared, reading or Reading(), skip_bad_rows=skip, data=data
    )


@dataclass
class Intake:
    """A table's rows, each with its move."""

    history: History
    table: Table  # Rows that the log contradicts are among its bad ones.
    on_ended: Callable[[Run], None] | None = None
    states: dict[int, RowState] = field(default_factory=dict)
    results: dict[int, RowResult] = field(default_factory=dict)
    _conflicts: dict[int, Refusal] = field(default_factory=dict)
    _erased: set[int] = field(default_factory=set)
    _events: list[Event[Batched]] = field(default_factory=list)
    _corrects: dict[str, str] = field(default_factory=dict)
    _replaces: tuple[str, ...] = ()

    @property
    def todo(self) -> list[tuple[Row, RowState]]:
        todo = [(row, self.states[row.number]) for row in self.table.rows if self.states[row.number].move != "leave"]
        return sorted(todo, key=lambda item: _ORDER.index(item[1].move))

    async def examine(
        self, host: "Host", path: Path, *, retry: bool, skip: bool, as_new_work: bool, strict: bool = True
    ) -> None:
        """For a file that is given now. If the log contradicts a row, it skips that or refuses them all.

        Unless `strict`, a row that resembles a finished one is new work: programs reuse a file in that way.
        """
        history, table = self.history, self.table
        before = host.node.ledger.position + 1 if retry else 0
        self._events = await batch_events(host.node, host.store)
        history.edits = edits_in(self._events)
        await self._look_up(table.rows, before, give_up=not skip)
        if self._conflicts and not skip:
            raise refuse_rows(path, list(self._conflicts.values()))
        runs = {run for state in self.states.values() for run in (state.origin, state.replaces) if run}
        runs |= {history.own_id(row) for row in table.rows}
        earlier = await earlier_batches(history, host, self._events, table, runs)
        copied = (batch.event for batch in earlier if batch.is_copied)
        self._replaces = tuple(event.body.batch for event in copied if not records.replaced_by(event, self._events))
        if not as_new_work:
            if problems := await run_under_other_keys(history.client, host, history.plan, table, self._new):
                raise refuse_rows(path, problems)
            edits = await find_edits(history, earlier, self._new, retry=retry)
            edited = [row for row in table.rows if row.number in edits.corrects]
            history.edits = {**history.edits, **{history.own_id(row): edits.corrects[row.number] for row in edited}}
            await self._look_up(edited, before, give_up=False)
            self._conflicts |= edits.problems | (edits.like_finished if strict else {})
            for resemblance in () if strict else edits.like_finished.values():
                logging.getLogger("handfast").warning("%s, %s It is run as new work.", path.name, resemblance.cause)
            sound = (row for row in edited if row.number not in self._conflicts)
            self._corrects = {history.own_id(row): edits.corrects[row.number] for row in sound}
        if self._conflicts and not skip:
            raise refuse_rows(path, [self._conflicts[number] for number in sorted(self._conflicts)])
        if len(self._corrects) > _MOST_EDITS:
            raise Refusal("file.too_large", f"{path} corrects over {_MOST_EDITS:,} rows.", "Correct fewer at once.")
        self._settle()

    async def examine_again(self, retry_before: int) -> None:
        """For a batch that the log holds."""
        await self._look_up(self.table.rows, retry_before, give_up=False)
        self._settle()

    async def log(self, *, retry: bool, unattended: bool) -> int:
        """Make the batch known, unless the log knows it so and there is nothing to start. Returns its entry."""
        history, table, batch = self.history, self.table, self.history.batch
        assert batch is not None
        pieces = [
            Piece(rows=tuple(member.number for member in row.members), run=state.origin, replaces=state.replaces)
            for row, state in ((row, self.states[row.number]) for row in table.rows)
        ]
        codes = {row.number: row.problems[0].code for row in table.bad_rows}
        listed = Manifest(name=records.name_tag(history.client, table), pieces=tuple(pieces), bad_rows=codes)
        manifest, known = listed.model_dump_json().encode(), latest(self._events).get(batch)
        is_known = known and known.body.manifest == sha256(manifest) and not records.replaced_by(known, self._events)
        if known and is_known and all(state.move == "follow" for _, state in self.todo):
            return known.seq
        node, role = history.node, Role.SUBMITTER
        for step in history.plan.steps.values():
            node.signer(role, step.interface.system)
        plan_at, plan_digest = await log_plan(node, role, history.plan)
        contents, keys_at, keys_digest = await records.store_contents(node, batch, history.plan, table, self._erased)
        body = Batched(
            causes=(plan_digest,),
            batch=batch,
            process=history.plan.parent.name[:256],
            work=history.plan.work_digest,
            plan_at=plan_at,
            terms=history.terms,
            rows=len(self.results),
            manifest=await records.store_blob(node, manifest),
            contents=contents,
            keys_at=keys_at,
            keys_digest=keys_digest,
            keyed_by_content=table.keyed_by_content,
            retry_halted=retry,
            unattended=unattended,
            replaces=self._replaces,
            corrects=self._corrects,
        )
        if history.person:
            node, role = acting_as(node, history.person), Role.PERSON
        return await node.publish(role, body)

    @property
    def _new(self) -> list[Row]:
        rows = (row for row in self.table.rows if row.number not in self._conflicts)
        return [row for row in rows if self.states[row.number].run_id is None]

    async def _look_up(self, rows: list[Row], retry_before: int, *, give_up: bool) -> None:
        history = self.history
        for row in rows:
            try:
                state, run = await history.state_of(row, retry_before=retry_before)
            except Refusal as refusal:
                if refusal.code != "run.key_conflict":
                    raise
                self._conflicts[row.number] = refusal
                if give_up and len(self._conflicts) > MAX_PROBLEMS_SHOWN:
                    return
                continue
            self.states[row.number], result = state, RowResult(row=row.number)
            if isinstance(run, ArchivedRun):  # Its values are not put back in the log.
                status, run = await status_of_archived(history.node, run), None
                result = archived_result(row.number, status, history.plan)
                self._erased.add(row.number)
            if run:
                result = await with_values(result_of(row.number, history.node, run), history.node, run, history.person)
            if run and state.move == "leave":
                if run.erased:
                    self._erased.add(row.number)
                if self.on_ended:
                    self.on_ended(run)
            self.results |= {own.row: own for own in for_each_member(result, row, history.plan)}

    def _settle(self) -> None:
        table, conflicts = self.table, self._conflicts
        bad = [bad for row in table.rows if row.number in conflicts for bad in row.as_bad(conflicts[row.number])]
        sound = [row for row in table.rows if row.number not in conflicts]
        self.table = replace(table, rows=sound, bad_rows=[*table.bad_rows, *bad])
        self.results |= {row.number: skipped(row.number, row.problems) for row in self.table.bad_rows}
        self.results = dict(sorted(self.results.items()))
        if any(state.move in ("retry", "correct", "replace") for _, state in self.todo):
            acting_as(self.history.node, self.history.person)


def history_for(
    client: Client,
    host: "Host",
    source: tuple[StrPath, StrPath | None],
    plan: Plan,
    table: Table,
    terms: Terms,
    person: Person,
) -> History:
    terms = with_recipients(terms, client.settings, host.node.ledger, plan)
    history = History(client, host.node, source, plan, terms, person)
    if host.store.version > 1:
        history.batch = records.batch_id(client, plan, table)
        history.given_by = name_of(acting_as(host.node, person)) if person else None
    return history


def edits_in(events: list[Event[Batched]]) -> dict[str, str]:
    return {own: origin for event in events for own, origin in event.body.corrects.items()}
