"""Keeps uploaded batches going, from the log alone, so that neither a closed browser nor a restart ends one."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple, cast

from handfast.console.signin import SignIns
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Batched
from handfast.events.log.signing import Event
from handfast.events.log.store import Unavailable
from handfast.events.run.ledger import Applied
from handfast.operations.session import Client
from handfast.operations.worklist.batches import batches
from handfast.operations.worklist.pacing import Pace
from handfast.operations.worklist.running import run_batch
from handfast.services.nats.batches import batch_events, latest
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import without_values

PACE = Pace(wait=True)
PAUSED = Refusal(
    "batch.paused",
    f"Paused, because {PACE.pause_after} rows stopped one after another.",
    "See why below, and carry on once the cause is mended.",
)
_RESUMED_AT_START = 100
_LOOK_EVERY_S = 1.0

logger = logging.getLogger("handfast")


class _Running(NamedTuple):
    task: asyncio.Task[None]
    key: PrivateKey | None


class BatchRunner:
    def __init__(self, client: Client, node: Node, sign_ins: SignIns) -> None:
        self.known: dict[str, Event[Batched]] = {}
        self.held: dict[str, Refusal] = {}  # Why each starts no more rows until a person says so.
        self._client = client.starting_no_service()
        self._node = node
        self._sign_ins = sign_ins
        self._wanted: set[str] = set()
        self._running: dict[str, _Running] = {}
        self._changed = asyncio.Event()

    def is_running(self, batch_id: str) -> bool:
        return batch_id in self._wanted

    def carry_on(self, batch_id: str) -> None:
        self.held.pop(batch_id, None)
        self._wanted.add(batch_id)
        self._changed.set()

    async def keep_going(self) -> None:
        self._node.follower.listeners.append(self._note)
        try:
            while not await self._find_unfinished():
                await asyncio.sleep(_LOOK_EVERY_S)
            while True:
                self._changed.clear()
                for batch_id in list(self._wanted):
                    self._attend_to(batch_id)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_EVERY_S):
                        await self._changed.wait()
        finally:
            self._node.follower.listeners.remove(self._note)
            for running in self._running.values():
                running.task.cancel()
            await asyncio.gather(*(running.task for running in self._running.values()), return_exceptions=True)

    async def _find_unfinished(self) -> bool:
        with suppress(Refusal, Unavailable):
            async with self._client.open_log() as host:
                self.known = latest(await batch_events(host.node, host.store)) | self.known
            recent = list(self.known.values())[-_RESUMED_AT_START:]
            if any(event.body.unattended for event in recent):
                listed = await batches(self._client, last=_RESUMED_AT_START)
                self._wanted.update(one.batch_id for one in listed if one.unattended and one.is_under_way)
            return True
        return False

    def _note(self, applied: Applied) -> None:
        if isinstance(event := applied.result, Event) and isinstance(event.body, Batched):
            self.known.pop(event.body.batch, None)
            self.known[event.body.batch] = cast(Event[Batched], event)
            if running := self._running.get(event.body.batch):  # It was given again, perhaps with other options.
                running.task.cancel()
            if event.body.unattended:
                self.carry_on(event.body.batch)

    def _attend_to(self, batch_id: str) -> None:
        key, running = self._key_for(batch_id), self._running.get(batch_id)
        if running is None:
            task = asyncio.create_task(self._run(batch_id, key))
            task.add_done_callback(lambda _: self._running.pop(batch_id))
            self._running[batch_id] = _Running(task, key)
        elif (running.key and running.key.id) != (key and key.id):
            running.task.cancel()

    def _key_for(self, batch_id: str) -> PrivateKey | None:
        """Stopped rows are tried again in the name of whoever asked for it, so only while they are signed in."""
        if (event := self.known.get(batch_id)) is None or not event.body.retry_halted:
            return None
        return next((visit.key for visit in self._sign_ins.current() if visit.key.id == event.key_id), None)

    async def _run(self, batch_id: str, key: PrivateKey | None) -> None:
        try:
            done = await run_batch(self._client, batch_id, pace=PACE, person=key)
            if done.paused and any(row.run_id is None and row.status != "Skipped" for row in done.rows):
                self.held[batch_id] = PAUSED
        except Unavailable:
            return
        except Refusal as refusal:
            if refusal.code == "nats.unavailable":
                return
            self.held[batch_id] = refusal
        except Exception as error:
            logger.error("The console failed on batch %s: %s", batch_id, without_values(error))
            self.held[batch_id] = Refusal("batch.failed", "The console failed on this batch.", "See its output.")
        self._wanted.discard(batch_id)
