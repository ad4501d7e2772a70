"""A monitor's place in the stream of notices: a pull subscriber that hands out one notice at a time."""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import nats.errors
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker
from faststream.nats.message import NatsMessage
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError
from pydantic import ValidationError

from handfast.events.log.store import Unavailable
from handfast.events.views.notices import Notice, notice_subject
from handfast.events.views.troubles import NOTHING_IS_STORED
from handfast.services.nats.bus import subscribed
from handfast.services.nats.jetstream import outages
from handfast.services.nats.monitor_rights import NOTICES_STREAM
from handfast.services.runtime.worker import background

_ACK_WAIT_S = 6
_PULL_S = 2
_UNNAMED_KEPT_S = 300
_MOST_UNSTORED = 100

logger = logging.getLogger("handfast")


class Subscription:
    def __init__(self, broker: NatsBroker, name: str | None) -> None:
        self._js = broker.connection.jetstream(timeout=3)
        self._name = name or f"watch-{secrets.token_hex(8)}"
        self._keep = name is not None
        self._next_seq: int | None = None  # For an unnamed monitor whose consumer expired in an outage.
        self._subscriber = broker.subscriber(
            stream=JStream(NOTICES_STREAM, declare=False),
            pull_sub=True,
            durable=self._name,  # Binds to the consumer that `open` makes.
            config=self._config(),
            ack_policy=AckPolicy.MANUAL,  # Only once a notice is taken, and confirmed by the server.
            inbox_prefix=b"",  # The connection's own. A login may have no right to FastStream's default.
            persistent=False,
        )

    async def open(self) -> None:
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

    async def deliver_next(self, take: Callable[[Notice], Awaitable[None]]) -> None:
        """Returns after one notice, or a moment with none. One that `take` does not finish comes again."""
        message = None
        with suppress(nats.errors.Error, TimeoutError):
            message = await self._subscriber.get_one(timeout=_PULL_S)
        if message is None:
            await self.open()  # Silence may also mean that the consumer is gone.
            return
        try:
            notice = Notice.model_validate_json(message.body)
        except ValidationError:
            logger.warning("Skipped a message that is not a notice.")
        else:
            async with background(_hold(message)):
                await take(notice)
        self._next_seq = message.raw_message.metadata.sequence.stream + 1
        with outages():
            await message.raw_message.ack_sync(timeout=3)

    def _config(self) -> api.ConsumerConfig:
        # One at a time, so that a resolution never overtakes its reconciliation.
        config = api.ConsumerConfig(name=self._name, ack_wait=_ACK_WAIT_S, max_ack_pending=1)
        if self._keep:
            return config.evolve(durable_name=self._name)
        start = api.DeliverPolicy.NEW if self._next_seq is None else api.DeliverPolicy.BY_START_SEQUENCE
        return config.evolve(deliver_policy=start, opt_start_seq=self._next_seq, inactive_threshold=_UNNAMED_KEPT_S)


async def _hold(message: NatsMessage) -> None:
    """Keep a notice from being handed out again while a slow webhook has it."""
    while True:
        await asyncio.sleep(_ACK_WAIT_S / 3)
        with suppress(nats.errors.Error):
            await message.in_progress()


@asynccontextmanager
async def unstored_alerts(connection: Client) -> AsyncIterator[deque[Notice]]:
    """Alerts that the server can store nothing, heard as they are sent, since the stream may not take them either."""
    heard = deque[Notice](maxlen=_MOST_UNSTORED)

    async def note(message: Msg) -> None:
        with suppress(ValidationError):
            if (notice := Notice.model_validate_json(message.data)).data.code in NOTHING_IS_STORED:
                heard.append(notice)

    async with subscribed(connection, notice_subject("alert"), note):
        yield heard
