"""How each file is going."""

from typing import Any, NamedTuple

from handfast.console import row_words
from handfast.console.context import ConsoleContext
from handfast.console.pages import cards
from handfast.console.pages.starting import column_labels, offers
from handfast.console.signin import Visit
from handfast.contracts.process.labels import step_label
from handfast.contracts.process.plan import Plan
from handfast.operations.runs.statuses import RunStatus
from handfast.operations.worklist import batches as operations
from handfast.operations.worklist import records
from handfast.operations.worklist.batches import Batch, Stop
from handfast.operations.worklist.results import SKIPPED, RowResult

BATCHES_SHOWN = 10
DECIDED_AT_ONCE = 200  # So that the form fits in one request.
_CELLS_SHOWN, _ROWS_NAMED = 5, 10


class Group(NamedTuple):
    stop: Stop
    kind: str  # `check` or `stopped`; or `other`, where there is nothing to decide.
    step: str | None
    first_rows: list[RowResult]
    said: list[str]  # The system's own reasons, each once.
    chosen: list[str]  # `RUN STEP REVISION`, for each run that a decision would be about.


async def listing(context: ConsoleContext, visit: Visit, last: int) -> dict[str, Any]:
    able, unable = offers(context, visit)
    found = await operations.batches(context.client, last=last, person=visit.key, names=True)
    return {
        "offers": able,
        "unable": unable,
        "batches": found[::-1],
        "more": last + BATCHES_SHOWN if len(context.batches.known) > last else None,
        "held": context.batches.held,
    }


async def batch(context: ConsoleContext, visit: Visit, batch_id: str, status: str, page: int) -> dict[str, Any]:
    found = await operations.batch(context.client, batch_id, person=visit.key)
    event = context.batches.known.get(found.batch_id)
    plan = await records.plan_of(context.node, event) if event else None
    rows = [row for row in found.rows if status in ("", row.status)]
    pages = max(-(-len(rows) // cards.PAGE_ROWS), 1)
    page = min(page, pages)
    unstarted = any(row.run_id is None and row.status != SKIPPED for row in found.rows)
    columns = [(place, heading) for place, heading in enumerate(found.headings) if heading][:_CELLS_SHOWN]
    labels = column_labels(plan) if plan else {}  # A typed row's headings are the inputs' names.
    return {
        "batch": found,
        "rows": rows[(page - 1) * cards.PAGE_ROWS : page * cards.PAGE_ROWS],
        "columns": [(place, labels.get(heading, heading)) for place, heading in columns],
        "shown_status": status,
        "page": page,
        "pages": pages,
        "groups": sorted(
            (_group(context, found, stop, plan) for stop in found.stops), key=lambda one: one.kind != "check"
        ),
        "held": None if found.replaced_by else context.batches.held.get(found.batch_id),
        "takes_files": bool(context.client.settings.offers),
        "is_idle": unstarted and not found.replaced_by and not context.batches.is_running(found.batch_id),
    }


def _group(context: ConsoleContext, found: Batch, stop: Stop, plan: Plan | None) -> Group:
    numbers = set(stop.rows)
    rows = [row for row in found.rows if row.row in numbers]
    steps = {row.run_id: row.step for row in rows}
    latest = context.index.latest_of(stop.run_ids[:DECIDED_AT_ONCE])
    # Only runs that still stand as the group says. The table may have moved on since the rows were read.
    states = ("check",) if row_words.look(stop.status) == "check" else ("stopped", "settled")
    chosen = [
        f"{run_id} {steps[run_id]} {RunStatus.model_validate_json(document).revision}"
        for listed, run_id, state, document in latest
        if run_id == listed and state in states
    ]
    step = step_label(plan, stop.step) if plan and stop.step else stop.step
    said = list(dict.fromkeys(row.system_said for row in rows if row.system_said))
    return Group(stop, states[0] if chosen else "other", step, rows[:_ROWS_NAMED], said, chosen)
