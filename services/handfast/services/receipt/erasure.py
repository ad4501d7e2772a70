"""Destroying a closed run's keys, and with them its values."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Batched, Discarded, Erased
from handfast.events.log.signing import Event
from handfast.events.run.state import Run, continuation_id
from handfast.services.nats.batches import archived_copies, batch_events, manifest_of
from handfast.services.runtime.node import Node, new_mark
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from handfast.services.nats.jetstream import JetStreamStore


async def erase_run(node: Node, store: "JetStreamStore", role: Role, run: Run) -> list[Run]:
    """Returns the others in its line of continuations that still hold copies of its values."""
    if run.live:
        cause = f"Run {run.id} is still open, or awaits reconciliation."
        raise Refusal("erase.open", cause, "Let it end and settle it first.")
    node.signer(role)  # Also when only the keys are left to destroy.
    # The event first: a crash in between then leaves keys to erase again, not an unrecorded erasure.
    if not run.erased:
        await node.record(role, run, None, Erased(), mark=new_mark())
    await retry_until_timeout(partial(store.erase_keys, run.id))

    line = await _line(node, run)
    kept = [other for other in line if other.id != run.id and not other.erased]
    unneeded = run.snapshots
    # A continuation inherits files where they lie, so a run's files go with the last run after it.
    for other in reversed(line):
        if other in kept:
            break
        unneeded += other.pieces
    for digest in dict.fromkeys(unneeded):
        await retry_until_timeout(partial(store.delete_blob, digest))
    return kept


async def erase_batch(node: Node, store: "JetStreamStore", role: Role, events: Sequence[Event[Batched]]) -> None:
    """Destroy every copy of one batch's file. Its runs keep their own values, and its totals stay."""
    batch = events[0].body.batch
    await node.publish(role, Discarded(batch=batch))
    await retry_until_timeout(partial(store.erase_keys, batch))
    for event in events:
        await retry_until_timeout(partial(store.delete_blob, event.body.contents))


async def copies_of(node: Node, store: "JetStreamStore", run: Run) -> list[list[Event[Batched]]]:
    """The events of each batch that the run was a row of, and whose copy of its file is still kept."""
    events = [event for event in await batch_events(node, store) if event.body.work == run.plan.work_digest]
    archived, batches = {event.seq for event in await archived_copies(node, store, events)}, []
    for event in events:
        if event.seq not in archived and not await retry_until_timeout(partial(store.get_keys, event.body.keys_at)):
            continue
        try:
            holds_it = run.origin in (await manifest_of(node, event)).runs
        except Refusal as refusal:
            if not (holds_it := refusal.code == "batch.unreadable"):
                raise
        if holds_it:
            batches.append(event.body.batch)
    return [[event for event in events if event.body.batch == batch] for batch in dict.fromkeys(batches)]


async def _line(node: Node, run: Run) -> list[Run]:
    line, run_id = [], run.origin
    while found := await retry_until_timeout(partial(node.follower.run, run_id)):
        line.append(found)
        run_id = continuation_id(run_id)
    return line
