"""Erases each closed run, and each batch's copy of its file, once its retention period has passed."""

import asyncio
import logging
from collections.abc import AsyncIterator
from datetime import datetime, timedelta

from nats.aio.client import Client
from nats.js.errors import NotFoundError

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.slots import RUN_ID
from handfast.events.log.store import Unavailable
from handfast.services.nats.batches import batch_events
from handfast.services.nats.jetstream import KEYS_STREAM, JetStreamStore, outages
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
    async for run_id, stored_at in _keys_stored(store.connection, before=now - period):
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


async def _keys_stored(connection: Client, before: datetime) -> AsyncIterator[tuple[str, datetime]]:
    """The runs and batches that still have keys, oldest first. So a sweep never looks at one that is already erased."""
    js, seq = connection.jetstream(timeout=3), 1
    while True:
        with outages():
            try:
                message = await js.get_msg(KEYS_STREAM, seq=seq, subject="hfkeys.*.*", next=True)
            except NotFoundError:
                return
        assert message.seq and message.subject and message.time
        if message.time > before:
            return
        if RUN_ID.fullmatch(run_id := message.subject.split(".")[1]):
            yield run_id, message.time
        seq = message.seq + 1
