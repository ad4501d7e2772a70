"""The log's entries as the server pushes them: a consumer that lives only as long as we listen."""

import itertools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import api

from handfast.events.log.store import Deliver
from handfast.services.nats.jetstream import LOG_STREAM, JetStreamStore, on_a_live_node
from handfast.services.runtime.worker import without_values

_UNACKNOWLEDGED = 512
_ACK_EVERY = 64

logger = logging.getLogger("handfast")


class LogFeed:
    """Delivers in order. After a delivery is lost it calls `on_loss`, and hands on nothing until it is restarted."""

    def __init__(
        self, store: JetStreamStore, subjects: Sequence[str] = (), on_loss: Callable[[], None] = lambda: None
    ) -> None:
        self.subjects = subjects  # Patterns that do not overlap, read at each restart. With none, the whole log.
        self.on_loss = on_loss
        self._store = store
        self._subscription: Subscription | None = None

    async def restart(self, start: int, deliver: Deliver) -> None:
        await on_a_live_node(lambda: self._subscribe(start, deliver))

    async def stop(self) -> None:
        earlier, self._subscription = self._subscription, None
        if earlier is not None:
            with suppress(nats.errors.Error):
                await earlier.unsubscribe()

    async def _subscribe(self, start: int, deliver: Deliver) -> None:
        await self.stop()
        connection, numbers, is_whole = self._store.connection, itertools.count(1), True

        async def on_message(message: Msg) -> None:
            nonlocal is_whole
            if not is_whole or not message.reply:  # The server's own signals have no reply subject.
                return
            if (number := next(numbers)) != message.metadata.sequence.consumer:
                is_whole = False
                self.on_loss()
                return
            entry = self._store.delivered(message)
            try:
                await deliver(entry)
            except Exception as error:  # nats-py would only pass it to the connection's error callback.
                logger.error("Entry %d could not be handled: %s", entry.seq, without_values(error))
            if number % _ACK_EVERY == 0:  # Acks only pace the server. The follower keeps the place.
                await message.ack()

        # A plain subscription, since nats-py's own for JetStream drops junk that looks like one of those signals.
        self._subscription = await connection.subscribe(connection.new_inbox(), cb=on_message)
        config = api.ConsumerConfig(
            deliver_subject=self._subscription.subject,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            filter_subjects=list(self.subjects) or None,
            ack_policy=api.AckPolicy.ALL,
            max_ack_pending=_UNACKNOWLEDGED,
            ack_wait=86_400,
            inactive_threshold=10,
            mem_storage=True,
            num_replicas=1,
        )
        await connection.jetstream().add_consumer(LOG_STREAM, config)
