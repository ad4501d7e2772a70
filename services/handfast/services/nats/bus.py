"""The FastStream application that connects a process to NATS, and feeds it the log."""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import nats.errors
import orjson
from faststream import AckPolicy, FastStream
from faststream.message import StreamMessage
from faststream.nats import JStream, NatsBroker
from faststream.nats.security import NatsSecurity, NatsToken, NatsUserPassword
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api

from handfast.contracts.refusal import Refusal
from handfast.events.log.store import Deliver
from handfast.services.nats.jetstream import LOG_STREAM, OLDEST_SERVER, JetStreamStore, on_a_live_node
from handfast.services.runtime.worker import without_values
from handfast.services.site.access import Tls
from handfast.services.site.config import Login

CHECKPOINT_SUBJECT = "handfast.checkpoint"
SERVERS_SUBJECT = "handfast.servers"  # A generated hub's servers each answer here with their settings.

_CONNECT_WITHIN_S = 6
_UNACKNOWLEDGED = 512
_ACK_EVERY = 64
_PRESENCE_DENIED = re.compile(r'violation for (publish|subscription) to "handfast\.presence\.', re.IGNORECASE)

logger = logging.getLogger("handfast")


class Bus:
    """One connection. Its subscriber is an ephemeral consumer of the whole log, in order."""

    def __init__(self, urls: tuple[str, ...], login: Login | None, tls: Tls | None) -> None:
        self.on_interruption: Callable[[], None] = lambda: None
        self.closed = False
        self._urls = urls
        self._errors: list[Exception] = []
        self._presence_denials: set[str] = set()
        self._subscriber: Any = None
        self._connecting: asyncio.Timeout | None = None
        self.broker = NatsBroker(
            list(urls),
            name="handfast",
            security=_security(login, tls),
            inbox_prefix=inbox_of(login.user if login else None),
            max_reconnect_attempts=-1,  # The default gives up after 60 tries.
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            ping_interval=5,
            drain_timeout=2,
            graceful_timeout=1,
            error_cb=self._on_error,
            disconnected_cb=self._on_interruption,
            reconnected_cb=self._on_interruption,
            closed_cb=self._on_closed,
            logger=None,
            apply_types=False,
        )
        self.app = FastStream(self.broker, logger=None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[JetStreamStore]:
        connection = await self._connect()
        try:
            version = connection.connected_server_version
            if (version.major, version.minor) < OLDEST_SERVER:
                cause = f"The NATS server is version {version.major}.{version.minor}, whose slots are unsafe."
                raise Refusal("nats.too_old", cause, "Upgrade it to 2.10 or newer.")
            await self.app.start()
            self._store = JetStreamStore(connection)
            yield self._store
        finally:
            with suppress(nats.errors.Error, OSError, TimeoutError, ExceptionGroup):  # The last is of subscribers.
                async with asyncio.timeout(3):
                    await self.app.stop()
            with suppress(nats.errors.Error, OSError):
                await connection.close()

    async def restart(self, start: int, deliver: Deliver) -> None:
        async def on_entry(message: Msg) -> None:
            entry = self._store.delivered(message)
            try:
                await deliver(entry)
            except Exception as error:  # FastStream would swallow it, since its own log is off.
                logger.error("Entry %d could not be handled: %s", entry.seq, without_values(error))
            if entry.seq % _ACK_EVERY == 0:  # Acks only pace the server. The follower keeps the place.
                await message.ack()

        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=api.AckPolicy.ALL,
            max_ack_pending=_UNACKNOWLEDGED,
            ack_wait=86_400,
            inactive_threshold=10,
            mem_storage=True,
            num_replicas=1,
        )

        async def subscribe() -> None:
            earlier, self._subscriber = self._subscriber, None
            if earlier is not None:
                await earlier.stop()
            self._subscriber = self.broker.subscriber(
                "hf.>",
                stream=JStream(LOG_STREAM, declare=False),
                config=config.evolve(),  # A copy, since subscribing writes its inbox there.
                ack_policy=AckPolicy.MANUAL,
                no_reply=True,  # Else a header on a junk entry could make us publish anywhere.
                decoder=_undecoded,
                persistent=False,
            )
            self._subscriber(on_entry)
            await self._subscriber.start()

        await on_a_live_node(subscribe)

    async def server_reports(self, expected: int) -> list[dict[str, Any]]:
        """What the hub's servers say of themselves. It is empty where nothing offers that."""
        connection, reports = self.broker.connection, []
        replies = await connection.subscribe(connection.new_inbox())
        with suppress(nats.errors.Error, TimeoutError, orjson.JSONDecodeError):
            await connection.publish(SERVERS_SUBJECT, reply=replies.subject)
            for _ in range(expected):
                reports.append(orjson.loads((await replies.next_msg(timeout=2)).data))
        await replies.unsubscribe()
        return reports

    def check_connected(self) -> None:
        """Lost links are retried without limit. This is for a server that has turned us away."""
        if self.closed:
            cause = "The NATS server closed the connection, and refuses a new one."
            raise Refusal("nats.closed", cause, "Check its log, and `credentials` in deploy.yaml.")

    def take_denial(self, kind: str) -> bool:
        """Whether the server has refused a `publish` or a `subscription` about presence since this was last asked."""
        denied = kind in self._presence_denials
        self._presence_denials.discard(kind)
        return denied

    async def _connect(self) -> Client:
        try:
            async with asyncio.timeout(_CONNECT_WITHIN_S) as self._connecting:
                connection: Client = await self.broker.connect()
        except (TimeoutError, OSError, nats.errors.Error) as error:
            problem = str(self._errors[-1] if self._errors else error) or "it does not answer"
            places = ", ".join(urlsplit(url).netloc.rpartition("@")[2] for url in self._urls)
            raise Refusal(
                "nats.unreachable",
                f"Cannot connect to NATS at {places}: {problem.removeprefix('nats: ')}.",
                "Start the server, or correct `nats`, `credentials` and `tls` in deploy.yaml.",
            ) from None
        finally:
            self._connecting = None
        return connection

    async def _on_error(self, error: Exception) -> None:
        if denial := _PRESENCE_DENIED.search(str(error)):
            self._presence_denials.add(denial[1].lower())
        if self._connecting is not None and not self._connecting.expired():
            self._errors.append(error)
            if len(self._errors) >= 2 * len(self._urls):  # Limitless retries are for a link that once worked.
                self._connecting.reschedule(0)

    async def _on_interruption(self) -> None:
        self.on_interruption()

    async def _on_closed(self) -> None:
        self.closed = True


def inbox_of(user: str | None) -> str:
    """Where a user's replies arrive, so that its rights can keep it from hearing anyone else's."""
    return f"_INBOX.{user}" if user and re.fullmatch(r"[^\s.*>]+(\.[^\s.*>]+)*", user) else "_INBOX"


async def _undecoded(message: StreamMessage[Msg]) -> Any:
    return message.raw_message  # The signature is over the exact bytes.


def _security(login: Login | None, tls: Tls | None) -> NatsSecurity | None:
    try:
        context = ssl.create_default_context(cafile=tls.ca) if tls else None
        if context and tls and tls.cert:
            context.load_cert_chain(tls.cert, tls.key)
    except OSError as error:
        cause = f"Cannot load the files under `tls` in deploy.yaml: {error.strerror}."
        raise Refusal("config.tls", cause, "Check that they exist and are in PEM form.") from None
    if login and login.token:
        return NatsToken(login.token, ssl_context=context)
    if login and login.user and login.password:
        return NatsUserPassword(login.user, login.password, ssl_context=context)
    return NatsSecurity(ssl_context=context) if context else None
