"""How the worklists that the log holds are going. A run and its continuations count once, as they stand now."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from handfast.contracts.encoding import Model
from handfast.contracts.outcomes import IN_WORDS, Outcome
from handfast.contracts.process.items import child_of
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Batched
from handfast.events.log.manifest import Manifest, Piece
from handfast.events.log.signing import Event
from handfast.operations.runs.requests import Person
from handfast.operations.session import Client, Session, find_run
from handfast.operations.worklist import records
from handfast.operations.worklist.results import (
    NOTHING,
    SKIPPED,
    RowResult,
    ended_result,
    for_each_member,
    is_refused_by_system,
    result_of,
    skipped,
    with_values,
)
from handfast.operations.worklist.results_file import results_file
from handfast.operations.worklist.standing import Standing, standings
from handfast.operations.worklist.table import Table
from handfast.services.nats.batches import batch_events, find_batch, latest, manifest_of
from handfast.services.runtime.holders import NOT_SEALED_TO_US
from handfast.services.runtime.node import Node

if TYPE_CHECKING:
    from handfast.services.host import Host


class Stop(Model):
    """The rows that stopped for one cause."""

    status: str
    code: str
    step: str | None
    cause: str | None  # As the first of them has it.
    rows: tuple[int, ...]
    run_ids: tuple[str, ...]  # Their latest runs, to resume, reconcile or cancel together. Bad rows have none.


class Batch(Model):
    """Its file's name, cells and outputs are values. Show them to the person, and log none of them."""

    batch_id: str
    process: str
    given_by: str
    given_at: datetime  # When it was last given.
    total: int  # The file's rows, but for hidden ones that were left out.
    totals: dict[str, int]  # By `RowResult.status`. They add up to `total`.
    verified: bool  # Every row is.
    is_under_way: bool  # Rows are open, or `run_batch` would start some.
    unattended: bool  # No command waits for it, so a console is to call `run_batch` while it is under way.
    replaced_by: str | None  # A later copy of the file. This one then starts no more rows.
    stops: tuple[Stop, ...]  # The largest first.
    # Only `batch` gives the rest.
    rows: tuple[RowResult, ...] = ()
    name: str | None = Field(None, repr=False)
    headings: tuple[str, ...] = Field((), repr=False)
    cells: dict[int, list[str]] = Field({}, repr=False)  # By row: one for each heading.
    hidden_because: Reason | None = None  # Why the file's name and cells are not shown.


async def batches(
    session: Session, *, last: int | None = None, person: Person = None, names: bool = False
) -> list[Batch]:
    """Every batch, or the `last` few, oldest first. With `names`, each file's name too, if the key opens it."""
    client = Client.of(session)
    async with client.open_log() as host:
        node, events = host.node, await batch_events(host.node, host.store)
        listed = []
        for event in list(latest(events).values())[-last if last else 0 :]:
            with suppress(Refusal):  # `batch` says what is wrong with it.
                listed.append((event, await manifest_of(node, event)))
        now = await standings(client, host, {run for _, manifest in listed for run in manifest.runs})
        found = []
        for event, manifest in listed:
            results = [_if_verified(piece, now) or await _result(node, piece, now) for piece in manifest.pieces]
            summary = _summary(node, event, events, manifest, _rows(manifest, results, None))
            table = (await _contents(node, event, person))[0] if names else None
            found.append(summary.model_copy(update={"name": table.name if table else None}))
        return found


async def batch(session: Session, batch_id: str, *, outputs: bool = False, person: Person = None) -> Batch:
    """One batch, by its id or a unique prefix, with each row's state and, if the key opens them, its cells.

    `outputs` adds each row's, which takes a read of every run.
    """
    async with Client.of(session).open_log() as host:
        return (await _in_full(Client.of(session), host, batch_id, outputs, person))[0]


async def batch_results(
    session: Session, batch_id: str, *, kind: Literal["csv", "xlsx"] = "csv", person: Person = None
) -> bytes:
    """The results file as it is now. It lacks the file's own columns if the key does not open them."""
    async with Client.of(session).open_log() as host:
        found, event, table = await _in_full(Client.of(session), host, batch_id, True, person)
        return results_file(await records.plan_of(host.node, event), table, found.rows, kind)


def why_it_must_wait(node: Node, event: Event[Batched], events: Sequence[Event[Batched]]) -> Reason | None:
    """Why a batch's rows may not be started from the log's copy."""
    again = "Give the file again: that repeats nothing."
    if later := records.replaced_by(event, events):
        return Reason(
            code="batch.replaced", cause=f"Batch {later} is a later copy of this file.", remedy="Use that one."
        )
    if any(restore.seq > event.seq for restore in node.ledger.restores.signed):
        cause = "The log was restored after this batch was given, and may have lost a cancel or a later copy."
        return Reason(code="batch.restored", cause=cause, remedy="Look at the systems, then give the file again.")
    if event.seq <= node.ledger.archived_through:
        return Reason(code="batch.archived", cause="This batch is archived.", remedy=again)
    if event.key_id in node.ledger.withdrawn:
        return Reason(code="key.retired", cause="The key that signed this batch is retired.", remedy=again)
    return None


async def _in_full(
    client: Client, host: "Host", batch_id: str, outputs: bool, person: Person
) -> tuple[Batch, Event[Batched], Table | None]:
    node, events = host.node, await batch_events(host.node, host.store)
    event = find_batch(events, batch_id)
    manifest, plan = await manifest_of(node, event), await records.plan_of(node, event)
    table, hidden_because = await _contents(node, event, person)
    now, results = await standings(client, host, manifest.runs), []
    for piece in manifest.pieces:
        result = await _result(node, piece, now)
        wanted = is_refused_by_system(result) or (outputs and result.outcome and plan.graph.outputs)
        if table and result.run_id and wanted and not await node.follower.archived(result.run_id):
            result = await with_values(result, node, await find_run(node, result.run_id), person)
        results.append(result if outputs else result.model_copy(update={"outputs": None}))
    rows = _rows(manifest, results, table)
    for row in table.rows if table else ():
        if row.number in rows:
            rows |= {own.row: own for own in for_each_member(rows[row.number], row, plan)}
    details: dict[str, object] = {"rows": tuple(rows.values()), "hidden_because": hidden_because}
    if table:
        details |= {"name": table.name, "headings": tuple(table.headings), "cells": table.cells}
    return _summary(node, event, events, manifest, rows).model_copy(update=details), event, table


async def _contents(node: Node, event: Event[Batched], person: Person) -> tuple[Table | None, Reason | None]:
    reason = None
    for role in (Role.PERSON,) if person else (Role.PERSON, Role.SUBMITTER):
        try:
            return await records.open_contents(node, event, role, person), None
        except Refusal as refusal:
            if reason is None or reason.code != NOT_SEALED_TO_US:  # That one says whom to ask.
                reason = refusal.reason
    return None, reason


def _if_verified(piece: Piece, now: Mapping[str, Standing]) -> RowResult | None:
    """Enough for totals. Most rows are, and their statuses need not be read."""
    if (standing := now.get(piece.run)) is None or standing.state != Outcome.VERIFIED:
        return None
    return RowResult(row=piece.rows[0], run_id=standing.run_id, outcome=Outcome.VERIFIED, status=IN_WORDS["VERIFIED"])


async def _result(node: Node, piece: Piece, now: Mapping[str, Standing]) -> RowResult:
    if (standing := now.get(piece.run) or now.get(piece.replaces or "")) is None:
        return RowResult(row=piece.rows[0], next="Carry the batch on, or give the file again.")
    if standing.is_archived:
        return ended_result(piece.rows[0], standing.status(node), is_replaced=standing.state == "replaced")
    if node.ledger.live_run(standing.run_id) is None and not standing.is_closed:
        status = standing.status(node)
        if status.outcome is not None:
            return ended_result(piece.rows[0], status)
    return result_of(piece.rows[0], node, await find_run(node, standing.run_id))


def _rows(manifest: Manifest, results: Sequence[RowResult], table: Table | None) -> dict[int, RowResult]:
    todo = "Correct the row, and give the file again."
    rows = {
        number: RowResult(row=number, status=SKIPPED, code=code, next=todo)
        for number, code in manifest.bad_rows.items()
    }
    rows |= {
        row.number: skipped(row.number, row.problems, "Then give the file again.")
        for row in (table.bad_rows if table else ())
    }
    for piece, result in zip(manifest.pieces, results, strict=True):
        rows |= {number: result.model_copy(update={"row": number}) for number in piece.rows}
    return dict(sorted(rows.items()))


def _summary(
    node: Node,
    event: Event[Batched],
    events: Sequence[Event[Batched]],
    manifest: Manifest,
    rows: Mapping[int, RowResult],
) -> Batch:
    firsts = [rows[piece.rows[0]] for piece in manifest.pieces]
    has_unstarted = any(result.run_id is None for result in firsts) and not why_it_must_wait(node, event, events)
    return Batch(
        batch_id=event.body.batch,
        process=event.body.process,
        given_by=event.signer.holder,
        given_at=event.time,
        total=len(rows),
        totals=dict(Counter(row.status for row in rows.values()).most_common()),
        verified=all(row.outcome == Outcome.VERIFIED for row in rows.values()),
        is_under_way=has_unstarted or any(result.run_id and result.outcome is None for result in firsts),
        unattended=event.body.unattended,
        replaced_by=records.replaced_by(event, events),
        stops=_stops(rows.values()),
    )


def _stops(rows: Iterable[RowResult]) -> tuple[Stop, ...]:
    groups: dict[tuple[str, str, str | None], list[RowResult]] = {}
    for row in rows:
        if row.code and row.next != NOTHING:
            groups.setdefault((row.status, row.code, row.step and child_of(row.step)), []).append(row)
    stops = (
        Stop(
            status=status,
            code=code,
            step=step,
            cause=group[0].cause,
            rows=tuple(row.row for row in group),
            run_ids=tuple(dict.fromkeys(row.run_id for row in group if row.run_id)),
        )
        for (status, code, step), group in groups.items()
    )
    return tuple(sorted(stops, key=lambda stop: -len(stop.rows)))
