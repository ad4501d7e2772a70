"""The one place that speaks HTTP: a request goes out once, as it was made, and its reply is read within a limit.

By default aiohttp repeats a request, follows redirects, keeps cookies and inflates without limit. All that is off here.
"""

import asyncio
import select
import ssl
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.connector import Connection

from handfast.services.connectors.failures import (
    CertificateExpired,
    ConnectError,
    DecodingError,
    Disconnected,
    NoReply,
    ProtocolError,
    ProxyError,
)
from handfast.services.connectors.messages import Reply, Request, login_in
from handfast.services.connectors.tls import default_trust
from handfast.services.connectors.urls import parse_url
from handfast.services.site.certificates import is_expiry

_IDLE_S = 0.5  # A save sent on a connection that the server is just closing would need reconciling.
_MAX_HEADER_BYTES = 100 << 10
_MAX_HEADERS = 256


class Wire:
    """A pool of connections. Its methods raise one of NO_REPLY, and their caller bounds the time."""

    def __init__(self, tls: ssl.SSLContext, proxy: str | None = None) -> None:
        self._tls = tls
        self._proxy = parse_url(proxy) if proxy else None
        self._proxy_login = {"Proxy-Authorization": login} if proxy and (login := login_in(proxy)) else {}
        self._proxy_tls = default_trust() if self._proxy and self._proxy.scheme == "https" else None
        self._session: aiohttp.ClientSession | None = None

    async def exchange(self, request: Request, limit: int) -> Reply:
        async with self._response_to(request) as response:
            body = await _body(response, limit)
        lines = tuple((name.decode("latin-1").lower(), _text(value)) for name, value in response.raw_headers)
        phrase = (response.reason or "").encode("ascii", "ignore").decode()
        return Reply(response.status, phrase, lines, body[:limit], whole=len(body) <= limit)

    async def status_of(self, request: Request) -> int:
        """Without waiting for the reply's body."""
        async with self._response_to(request) as response:
            return response.status

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    @asynccontextmanager
    async def _response_to(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        self._session = self._session or self._new_session()
        tunnelled = request.url.scheme == "https"
        try:
            async with self._session.request(
                request.method,
                request.url,
                headers=request.headers if tunnelled else [*request.headers.items(), *self._proxy_login.items()],
                data=request.content,
                allow_redirects=False,
                proxy=self._proxy,
                proxy_headers=self._proxy_login if tunnelled else None,
                trace_request_ctx=request,
            ) as response:
                yield response
        except (aiohttp.ClientError, ValueError) as error:
            raise _no_reply(error) from error

    def _new_session(self) -> aiohttp.ClientSession:
        departures = aiohttp.TraceConfig()
        departures.on_request_headers_sent.append(_note_departure)
        return aiohttp.ClientSession(
            connector=_Connector(self._tls, self._proxy_tls),
            response_class=_Response,
            middlewares=(_only_once,),
            trace_configs=[departures],
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Content-Type",),
            timeout=aiohttp.ClientTimeout(),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=_MAX_HEADERS,
        )


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        """aiohttp stops sending once it has a reply, so a system that answers first would be left with half a file."""
        if self._writer is not None and self._continue is None:
            await asyncio.wait([self._writer])
        return await super().start(connection)


class _Protocol(ResponseHandler):
    def connection_lost(self, exc: BaseException | None) -> None:
        """aiohttp takes even a reset for the end of a reply that has no length, so part of a list would pass as all."""
        if exc is not None and self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError(), exc)
        super().connection_lost(exc)


class _Connector(aiohttp.TCPConnector):
    def __init__(self, tls: ssl.SSLContext, proxy_tls: ssl.SSLContext | None) -> None:
        super().__init__(ssl=tls, limit=0, keepalive_timeout=_IDLE_S, use_dns_cache=False)
        self._factory = partial(_Protocol, loop=self._loop)  # type: ignore[assignment]
        self._proxy_tls = proxy_tls
        self._used = WeakSet[ResponseHandler]()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        """Passes over an idle connection that the server has closed, or on which it has spoken unasked."""
        while True:
            connection = await super().connect(*arguments, **options)
            protocol = connection.protocol
            assert protocol is not None
            if protocol not in self._used or not (protocol.should_close or _is_readable(connection)):
                self._used.add(protocol)
                return connection
            connection.close()

    def _release(self, key: ConnectionKey, protocol: ResponseHandler, *, should_close: bool = False) -> None:
        """A mere close goes on sending what is buffered, so a save could be completed after its time was up."""
        if should_close:
            protocol.abort()
        super()._release(key, protocol, should_close=should_close)

    def _get_ssl_context(self, req: aiohttp.ClientRequest) -> ssl.SSLContext | None:
        """aiohttp would judge a proxy by the system's own `ca`, and show it the client's certificate."""
        return self._proxy_tls if self._proxy_tls and req.proxy is None else super()._get_ssl_context(req)


def _is_readable(connection: Connection) -> bool:
    """Asks the kernel, as a busy event loop may not have heard yet."""
    assert connection.transport is not None
    poll = select.poll()
    poll.register(connection.transport.get_extra_info("socket"), select.POLLIN)
    return bool(poll.poll(0))


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends a GET, PUT or DELETE again if it sees an error of its own. So it is shown none."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise _no_reply(error) from error.__cause__


async def _note_departure(_: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
    """Called before the first byte is written, and not for a proxy's CONNECT."""
    context.trace_request_ctx.has_left = True


def _no_reply(error: Exception) -> NoReply:
    match error:
        case aiohttp.ClientHttpProxyError():
            return ProxyError(error.status)
        case aiohttp.ClientConnectorCertificateError() if is_expiry(error.certificate_error):
            return CertificateExpired(str(error.certificate_error))
        case aiohttp.ClientConnectorError():
            return ConnectError(str(error.__cause__ or error))
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError():
            return Disconnected("The connection was lost.")
    return ProtocolError("The request or its reply is not HTTP.")


async def _body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """All of it, or the start of one that is over the limit."""
    encoding = ",".join(response.headers.getall("Content-Encoding", ["identity"])).lower()
    inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body, received = bytearray(), False
    try:
        while chunk := await response.content.readany():
            received = True
            body += inflater.decompress(chunk, limit + 1 - len(body)) if inflater else chunk
            if len(body) > limit:
                return bytes(body)
            if inflater and inflater.unused_data:
                raise zlib.error
        if inflater and received and not inflater.eof:
            raise zlib.error
    except zlib.error:
        raise DecodingError("The reply is not one whole gzip stream.") from None
    return bytes(body)


def _text(header: bytes) -> str:
    try:
        return header.decode().strip(" \t")
    except UnicodeDecodeError:
        return header.decode("latin-1").strip(" \t")
