"""Erases each closed run, and each batch's copy of its file, once its retention period has passed."""

import asyncio
import logging
from collections.abc import AsyncIterator
from datetime import datetime, timedelta

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.slots import RUN_ID
from handfast.events.log.store import Unavailable
from handfast.services.nats.batches import batch_events
from handfast.services.nats.freeing import next_keys
from handfast.services.nats.jetstream import JetStreamStore
from handfast.services.receipt.erasure import erase_batch, erase_run
from handfast.services.runtime.node import Node

_LONGEST_PAUSE_S = 3600
ORPHANED_AFTER = timedelta(days=1)  # Keys are stored just before their request, which a crash may lose.

logger = logging.getLogger("handfast")


async def keep_erasing(node: Node, store: JetStreamStore, period: timedelta) -> None:
    while True:
        try:
            await sweep(node, store, period)
        except (Unavailable, Refusal) as setback:
            logger.warning("Erasing the runs past their retention period must wait. %s", setback)
        await asyncio.sleep(min(max(period.total_seconds() / 10, 1), _LONGEST_PAUSE_S))


async def sweep(node: Node, store: JetStreamStore, period: timedelta) -> None:
    now = node.now()
    await node.follower.catch_up()
    async for run_id, stored_at in _keys_stored(store, before=now - period):
        if await node.follower.archived(run_id):  # Its keys are on their way to the archive's folder.
            continue
        run = await node.follower.run(run_id)
        if run is None:
            if events := [event for event in await batch_events(node, store) if event.body.batch == run_id]:
                await erase_batch(node, store, Role.RECEIPT, events)
            elif stored_at <= now - ORPHANED_AFTER:
                await store.erase_keys(run_id)
        elif not run.live and (run.erased or run.events[-1].time <= now - period):
            await erase_run(node, store, Role.RECEIPT, run)
            logger.info("Erased the values of run %s.", run_id, extra={"run_id": run_id})


async def _keys_stored(store: JetStreamStore, before: datetime) -> AsyncIterator[tuple[str, datetime]]:
    """The runs and batches that still have keys, oldest first. So a sweep never looks at one that is already erased."""
    place = 1
    while (stored := await next_keys(store, place)) and stored.stored_at <= before:
        if RUN_ID.fullmatch(stored.owner):
            yield stored.owner, stored.stored_at
        place = stored.seq + 1
