"""`batches`: how worklists are going, and carrying one on without its file."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, say, show
from handfast.cli.lazy import api
from handfast.cli.people import PersonOption
from handfast.contracts.refusal import Refusal

commands = typer.Typer()


@command(commands)
async def batches(
    batch_id: Annotated[str | None, typer.Argument(metavar="[BATCH]", help="One batch; else all.")] = None,
    results: Annotated[Path | None, typer.Option(metavar="FILE", help="Write its results, as CSV or xlsx.")] = None,
    carry_on: Annotated[bool, typer.Option("--carry-on", help="Run the rows that are left.")] = False,
    show_values: Annotated[bool, typer.Option("--show-values", help="Decrypt with your person key.")] = False,
    last: Annotated[int | None, typer.Option(metavar="N", min=1, max=2**53, help="Only the latest.")] = None,
    person: PersonOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Show how one worklist is going, or all."""
    from handfast.cli.worklist import follow_rows
    from handfast.services.site.files import write_bytes

    if batch_id is None and (results or carry_on):
        raise Refusal("usage", "These options are for one batch.", "Name the batch.")
    async with api.connect(config) as session:
        if batch_id is None:
            found = await api.batches(session, last=last, names=show_values, person=person)
            show(as_json, found, map(_line, found) if found else ["There are no batches yet."])
            return Exit.OK
        if results and results.exists() and results.name == (await api.batch(session, batch_id, person=person)).name:
            raise Refusal("usage", "The results would replace the worklist.", "Give `--results` another name.")
        if carry_on:
            start = partial(api.run_batch, session, batch_id, results=results, run_dir=Path("runs"))
            return await follow_rows(session, start, api.Pace(), person, as_json, show_values=show_values)
        one = await api.batch(session, batch_id, outputs=show_values and as_json, person=person)
        if results:
            is_workbook = results.suffix.lower() == ".xlsx"
            data = await api.batch_results(session, batch_id, kind="xlsx" if is_workbook else "csv", person=person)
            write_bytes(results, data, private=True)
    if one.hidden_because and (show_values or results):
        say(one.hidden_because, err=True)
    one = one if show_values else _without_values(one)
    show(as_json, one, _lines(one))
    return Exit.OK


def _without_values(batch: "api.Batch") -> "api.Batch":
    """A bad row's cause can quote its cell. Only bad rows have no run."""
    rows = (row.model_copy(update={"system_said": None, "cause": row.run_id and row.cause}) for row in batch.rows)
    stops = (stop if stop.run_ids else stop.model_copy(update={"cause": None}) for stop in batch.stops)
    hidden: dict[str, object] = {"name": None, "headings": (), "cells": {}}
    return batch.model_copy(update=hidden | {"rows": tuple(rows), "stops": tuple(stops)})


def _line(batch: "api.Batch") -> str:
    from handfast.cli.worklist import tally

    name, later = f" {batch.name}" if batch.name else "", f" Replaced by {batch.replaced_by}." * bool(batch.replaced_by)
    rows = f"{batch.total} row{'s' * (batch.total != 1)}: {tally(Counter(batch.totals))}."
    return f"{batch.batch_id}  {batch.given_at.astimezone():%Y-%m-%d %H:%M}  {batch.process}{name}  {rows}{later}"


def _lines(batch: "api.Batch") -> Iterator[str]:
    from handfast.operations.worklist.body import in_ranges

    yield _line(batch)
    said = {row.row: row.system_said for row in batch.rows}
    for stop in batch.stops:
        why = " ".join(filter(None, [stop.step and f"Step {stop.step}:", stop.cause, f"[{stop.code}]"]))
        yield f"  {stop.status}, row{'s' * (len(stop.rows) > 1)} {in_ranges(stop.rows)}. {why}"
        yield from (f"    The system said: {reply}" for reply in dict.fromkeys(map(said.get, stop.rows)) if reply)
    waits: dict[str, list[int]] = {}
    for row in batch.rows:
        if row.waiting_for:
            waits.setdefault(row.waiting_for, []).append(row.row)
    for subject, numbers in waits.items():
        yield f"  Waiting, row{'s' * (len(numbers) > 1)} {in_ranges(numbers)}: for {subject}."
