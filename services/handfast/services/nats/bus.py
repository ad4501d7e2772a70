"""A process's connection to NATS."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import nats.errors
import orjson
from nats.aio.client import Client
from nats.aio.msg import Msg

from handfast.contracts.refusal import Refusal
from handfast.events.views.troubles import Trouble
from handfast.services.nats.connection import Connection
from handfast.services.nats.jetstream import OLDEST_SERVER, JetStreamStore
from handfast.services.site.access import Tls
from handfast.services.site.certificates import Certificate, certificates_in, certificates_of, is_expiry, note_peers
from handfast.services.site.config import Login

if TYPE_CHECKING:
    from faststream.nats import NatsBroker

CHECKPOINT_SUBJECT = "handfast.checkpoint"
SERVERS_SUBJECT = "handfast.servers"  # A generated hub's servers each answer here with their settings.

_CONNECT_WITHIN_S = 6
_PRESENCE_DENIED = re.compile(r'violation for (publish|subscription) to "handfast\.presence\.', re.IGNORECASE)


class Bus:
    def __init__(self, urls: tuple[str, ...], login: Login | None, tls: Tls | None) -> None:
        self.on_interruption: Callable[[], None] = lambda: None
        self.closed = False
        self.certificate_trouble: Trouble | None = None  # If the server's has expired, until we are connected again.
        self._urls = list(urls)
        self._places = ", ".join(urlsplit(url).netloc.rpartition("@")[2] for url in urls)
        self._tls = tls
        self._servers_certificate = b""
        self._errors: list[Exception] = []
        self._presence_denials: set[str] = set()
        self._connecting: asyncio.Timeout | None = None
        self._security = _security(login, tls)
        if self._security["tls"]:
            note_peers(self._security["tls"], self._on_handshake)
        self._inbox = inbox_of(login.user if login else None)
        self._broker: NatsBroker | None = None
        self._stack = AsyncExitStack()
        self.connection = Connection()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[JetStreamStore]:
        await self._connect()
        try:
            version = self.connection.connected_server_version
            if (version.major, version.minor) < OLDEST_SERVER:
                cause = f"The NATS server is version {version.major}.{version.minor}, whose slots are unsafe."
                raise Refusal("nats.too_old", cause, "Upgrade it to 2.10 or newer.")
            async with self._stack:
                yield JetStreamStore(self.connection)
        finally:
            with suppress(nats.errors.Error, OSError):
                await self.connection.close()

    async def application(self) -> "NatsBroker":
        """The FastStream application's broker. It starts on first use, since few commands need it."""
        from handfast.services.nats.application import running_application  # FastStream is slow to import.

        if self._broker is None:
            self._broker = await self._stack.enter_async_context(running_application(self.connection))
        return self._broker

    async def server_reports(self, expected: int = 1, *, others_within_s: float = 2) -> list[dict[str, Any]]:
        """What the hub's servers say of themselves. It is empty where nothing offers that."""
        connection, reports = self.connection, list[dict[str, Any]]()
        replies = await connection.subscribe(connection.new_inbox())
        try:
            await connection.publish(SERVERS_SUBJECT, reply=replies.subject)
            while len(reports) < expected:
                reply = await replies.next_msg(timeout=others_within_s if reports else 2)
                reports.append(report := orjson.loads(reply.data))
                expected = max(expected, report.get("data", {}).get("meta_cluster", {}).get("cluster_size", 1))
        except (nats.errors.Error, TimeoutError, orjson.JSONDecodeError):
            pass
        finally:
            await replies.unsubscribe()
        return reports

    def server_certificates(self) -> list[Certificate]:
        """The one that the server last showed."""
        shown = self._servers_certificate
        return certificates_in(shown, f"the NATS server at {self._places}", der=True) if shown else []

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

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(_CONNECT_WITHIN_S) as self._connecting:
                await self.connection.connect(
                    self._urls,
                    name="handfast",
                    inbox_prefix=self._inbox,
                    max_reconnect_attempts=-1,  # The default gives up after 60 tries.
                    reconnect_time_wait=0.25,  # type: ignore[arg-type]
                    ping_interval=5,
                    drain_timeout=2,
                    error_cb=self._on_error,
                    disconnected_cb=self._on_interruption,
                    reconnected_cb=self._on_interruption,
                    closed_cb=self._on_closed,
                    **self._security,
                )
        except (TimeoutError, OSError, nats.errors.Error) as error:
            raise self._unreachable(self._errors[-1] if self._errors else error) from None
        finally:
            self._connecting = None

    def _unreachable(self, error: Exception) -> Refusal:
        # A server that rejects our certificate only hangs up, so ours are looked at.
        troubles = (certificate.trouble(datetime.now(UTC)) for certificate in certificates_of(self._tls))
        ours = (trouble for trouble in troubles if trouble and trouble.kind.fails)
        if expired := next(ours, self.certificate_trouble):
            cause, remedy = f". {expired.cause}", expired.kind.remedy
        else:
            cause = f": {str(error).removeprefix('nats: ') or 'it does not answer'}."
            remedy = "Start the server, or correct `nats`, `credentials` and `tls` in deploy.yaml."
        return Refusal("nats.unreachable", f"Cannot connect to NATS at {self._places}{cause}", remedy)

    def _on_handshake(self, certificate: bytes) -> None:
        self._servers_certificate, self.certificate_trouble = certificate, None

    async def _on_error(self, error: Exception) -> None:
        if is_expiry(error):
            cause = f"The certificate of the NATS server at {self._places} has expired."
            self.certificate_trouble = Trouble(code="certificate.expired", about="the NATS server", cause=cause)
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


@asynccontextmanager
async def subscribed(connection: Client, subject: str, take: Callable[[Msg], Awaitable[None]]) -> AsyncIterator[None]:
    subscription = await connection.subscribe(subject, cb=take)
    try:
        yield
    finally:
        with suppress(nats.errors.Error, OSError, TimeoutError):
            await subscription.unsubscribe()


def inbox_of(user: str | None) -> str:
    """Where a user's replies arrive, so that its rights can keep it from hearing anyone else's."""
    return f"_INBOX.{user}" if user and re.fullmatch(r"[^\s.*>]+(\.[^\s.*>]+)*", user) else "_INBOX"


def _security(login: Login | None, tls: Tls | None) -> dict[str, Any]:
    try:
        context = ssl.create_default_context(cafile=tls.ca) if tls else None
        if context and tls and tls.cert:
            context.load_cert_chain(tls.cert, tls.key)
    except OSError as error:
        cause = f"Cannot load the files under `tls` in deploy.yaml: {error.strerror}."
        raise Refusal("config.tls", cause, "Check that they exist and are in PEM form.") from None
    credentials = {"user": login.user, "password": login.password, "token": login.token} if login else {}
    return {"tls": context, **credentials}
