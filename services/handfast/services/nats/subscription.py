"""A monitor's place in the stream of notices: a pull consumer that hands out one notice at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from handfast.events.log.store import Unavailable
from handfast.services.nats.jetstream import outages
from handfast.services.nats.monitor_rights import NOTICES_STREAM
from handfast.services.runtime.worker import background

_ACK_WAIT_S = 6
_PULL_S = 2
_UNNAMED_KEPT_S = 300


class Subscription:
    def __init__(self, connection: Client, name: str, *, keep: bool) -> None:
        self._js = connection.jetstream(timeout=3)
        self._name = name
        self._keep = keep
        self._pull: JetStreamContext.PullSubscription | None = None
        self._next_seq: int | None = None  # For an unnamed monitor whose consumer expired in an outage.

    async def open(self) -> JetStreamContext.PullSubscription:
        with outages():
            try:
                info = await self._js.consumer_info(NOTICES_STREAM, self._name)
            except NotFoundError:
                try:
                    info = await self._js.add_consumer(NOTICES_STREAM, self._config())
                except NotFoundError:
                    raise Unavailable(f"there is no stream {NOTICES_STREAM} until a receipt service starts") from None
            if self._next_seq is None and info.delivered is not None:
                self._next_seq = info.delivered.stream_seq + 1
            self._pull = self._pull or await self._js.pull_subscribe_bind(self._name, NOTICES_STREAM)
        return self._pull

    async def deliver_next(self, take: Callable[[bytes], Awaitable[None]]) -> None:
        """Returns after one notice, or a moment with none. One that `take` does not finish comes again."""
        pull = self._pull or await self.open()
        try:
            (message,) = await pull.fetch(1, timeout=_PULL_S)
        except (nats.errors.Error, TimeoutError):
            await self.open()  # Silence may also mean that the consumer is gone.
            return
        async with background(_hold(message)):
            await take(message.data)
        self._next_seq = message.metadata.sequence.stream + 1
        with outages():
            await message.ack_sync(timeout=3)

    def _config(self) -> api.ConsumerConfig:
        # One at a time, so that a resolution never overtakes its reconciliation.
        config = api.ConsumerConfig(name=self._name, ack_wait=_ACK_WAIT_S, max_ack_pending=1)
        if self._keep:
            return config.evolve(durable_name=self._name)
        start = api.DeliverPolicy.NEW if self._next_seq is None else api.DeliverPolicy.BY_START_SEQUENCE
        return config.evolve(deliver_policy=start, opt_start_seq=self._next_seq, inactive_threshold=_UNNAMED_KEPT_S)


async def _hold(message: Msg) -> None:
    """Keep a notice from being handed out again while a slow webhook has it."""
    while True:
        await asyncio.sleep(_ACK_WAIT_S / 3)
        with suppress(nats.errors.Error):
            await message.in_progress()
