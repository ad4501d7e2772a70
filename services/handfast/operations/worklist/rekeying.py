"""Noticing rows that were run before under another key, which would otherwise be saved again as new work.

Nothing is stored for this. A run's id comes from its key, so each key that a row could have had names a run, and that
run's request shows whether it had the row's values. So it holds for any host that shares the log and its keys.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.events.log.catalogue import ArchivedRun, RunArchived
from handfast.events.log.slots import Address, Slot, of_slot
from handfast.events.run.state import Run
from handfast.operations.runs.run_keys import has_inputs, inputs_tag, keyed_id
from handfast.operations.session import Client
from handfast.operations.worklist.cells import ColumnReader
from handfast.operations.worklist.table import MAX_PROBLEMS_SHOWN, Row, Table
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from handfast.services.host import Host

_LOOK_UPS_AT_ONCE = 64
_ANY_COLUMN = ColumnReader("text", "")


async def run_under_other_keys(
    client: Client, host: "Host", plan: Plan, table: Table, new: Collection[Row]
) -> list[Refusal]:
    """A refusal for each of the first few new rows that another key's run has the values of."""
    if not new:
        return []
    archive, latest = (
        host.node.ledger.archive,
        await retry_until_timeout(lambda: host.store.last(of_slot(Slot.REQUEST))),
    )
    if not (archive or latest):
        return []
    ids = {}
    for key in {key for row in new for key, _ in _possible_keys(row)} - {row.key for row in table.rows}:
        with suppress(Refusal):  # It could not have been a key.
            ids[key] = keyed_id(client, plan, key)
    taken = await _taken(host, ids)
    for key in sorted(ids, key=ids.__getitem__) if archive else ():
        if await retry_until_timeout(partial(host.node.follower.archived, ids[key])):
            taken.add(key)
    problems = []
    for row in new if taken else ():
        for key, place in _possible_keys(row):
            if key in taken and (run_id := await _run_of(client, host, plan, key, row)):
                problems.append(_refusal(table, row, run_id, key, place))
                break
        if len(problems) > MAX_PROBLEMS_SHOWN:
            break
    return problems


def _possible_keys(row: Row) -> Iterator[tuple[str, int | None]]:
    """Each with the place of its column, or None for the row's content."""
    for content in (row.content, *row.other_contents):
        yield content.digest, None
    for place, text in enumerate(row.cells):
        for key in dict.fromkeys((text, *(_ANY_COLUMN.other_readings(row.line.at(place)) if row.line else ()))):
            yield key, place


async def _taken(host: "Host", ids: Mapping[str, str]) -> set[str]:
    """The keys whose runs exist, by whichever is less work: listing every request, or asking for each."""
    subjects = {Address(Slot.REQUEST, run_id).subject: key for key, run_id in ids.items()}
    position = host.node.ledger.position

    async def listed() -> list[str]:
        return [entry.subject async for entry in host.store.scan(position, pattern=of_slot(Slot.REQUEST))]

    if len(subjects) > max(position // 10, _LOOK_UPS_AT_ONCE):  # A run has about ten entries.
        return {subjects[subject] for subject in await retry_until_timeout(listed) if subject in subjects}
    asked, taken = list(subjects), set[str]()
    for start in range(0, len(asked), _LOOK_UPS_AT_ONCE):
        batch = asked[start : start + _LOOK_UPS_AT_ONCE]
        entries = await asyncio.gather(*(retry_until_timeout(partial(host.store.last, subject)) for subject in batch))
        taken.update(subjects[entry.subject] for entry in entries if entry)
    return taken


async def _run_of(client: Client, host: "Host", plan: Plan, key: str, row: Row) -> str | None:
    """The run of this key, or of one of its corrections, that has the row's values."""
    for correction in count():
        run_id, follower = keyed_id(client, plan, key, correction), host.node.follower
        run: Run | ArchivedRun | None
        try:
            run = await retry_until_timeout(partial(follower.run, run_id))
        except RunArchived as archived:
            run = archived.run
        if run is None:
            break
        tags = (inputs_tag(client, run.id, content) for content in (row.content, *row.other_contents))
        if any(has_inputs(run, tag) for tag in tags):
            return run.id
    return None


def _refusal(table: Table, row: Row, run_id: str, key: str, place: int | None) -> Refusal:
    if place is None and key == row.content.digest:
        how, before = "with no key column", "Run the file without `--key-column`, as before."
    elif place is not None and row.cells[place] != row.key:
        heading = table.headings[place]
        option = heading if heading.isidentifier() else f'"{heading}"'
        how, before = f"with {heading} as its key", f"Run the file with `--key-column {option}`, as before."
    else:
        how, before = "when a cell of it was read in another way", "Look at what that run saved."
    cause = f"row {row.number}: It was already run, as {run_id}, {how}. Under another key it could be saved twice."
    remedy = f"{before} Or take out the rows that were run. Only if they are to be saved again, add `--as-new-work`."
    return Refusal("worklist.key_changed", cause, remedy)
