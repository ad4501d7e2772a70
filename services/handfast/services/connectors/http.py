"""HTTP to one side of one system: one origin, no redirect, no log line, and no save sent twice.

It drives httpx's transport and not its client, which logs every URL, and inflates a reply without limit.
"""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

import httpx

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.failures import classified, passing
from handfast.services.connectors.oauth2 import Token, basic, new_token, no_token
from handfast.services.connectors.replies import NO_REPLY, Reply, read_reply, same_origin
from handfast.services.connectors.tls import default_trust, tls_context
from handfast.services.connectors.web_session import WebSession, no_session
from handfast.services.site.access import Access, FormSignIn

__all__ = ["NO_REPLY", "Endpoint", "Reply"]

_IDLE_KEPT = 32
# A save sent on a connection that the server is just closing would need reconciling.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=0.5)
_SESSION = "handfast.session"  # The extension that ties a request to the session in which it was made.
_TURNED_AWAY = (401, 403, 419)  # The last is Laravel's answer to a stale CSRF token.

_Trace: TypeAlias = Callable[[str, dict[str, Any]], Awaitable[None]]
C = TypeVar("C", Token, WebSession)


class Endpoint:
    def __init__(self, access: Access) -> None:
        assert access.url is not None
        self._access = access
        self._base = httpx.URL(access.url)
        self._new_transport = partial(
            httpx.AsyncHTTPTransport, verify=tls_context(access.tls), limits=_LIMITS, proxy=_proxy(access.proxy)
        )
        # One transport for each connection. A shared one polls every socket at each request, and gives
        # the same idle connection to all who wait, so its cost grows with the square of the requests in flight.
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._closed = False
        self._token = _Shared[Token]()
        self._session = _Shared[WebSession]()

    def url(self, path: str, params: Mapping[str, str] | None = None) -> httpx.URL:
        url = httpx.URL(f"{self._access.url}{path}")
        return url.copy_merge_params(params) if params else url

    def is_own(self, url: httpx.URL) -> bool:
        return same_origin(url, self._base)

    async def request(self, method: str, url: httpx.URL, headers: Mapping[str, str], **body: Any) -> httpx.Request:
        """A request with this side's credentials. It may be sent only once, so a session is first seen to be alive."""
        return await self._in_session(method, url, headers, body, prove_first=True)

    async def send(self, request: httpx.Request, limit: int) -> Reply:
        """Send it once. Raises one of NO_REPLY. The caller bounds the time of the whole exchange."""
        reply = await self._exchange(request, limit)
        if session := request.extensions.get(_SESSION):
            session.keep_cookies(request, reply.response)
            session.usable &= reply.response.status_code not in _TURNED_AWAY
        return reply

    async def fetch(self, method: str, url: httpx.URL, headers: Mapping[str, str], limit: int, **body: Any) -> Reply:
        """For reads only: a token or a session that the system has stopped accepting is renewed, and it is asked again.

        Signed out, a read may get an empty list or a 404. So a reply counts only if its session outlived it.
        """
        for is_last in (False, True):
            request = await self._in_session(method, url, headers, body, prove_first=False)
            reply, session = await self.send(request, limit), request.extensions.get(_SESSION)
            status = reply.response.status_code
            turned_away = status in _TURNED_AWAY if session else status == 401 and self._access.oauth2
            if turned_away and not is_last:
                continue
            if turned_away or session is None or await session.is_signed_in():
                return reply
        assert isinstance(session, WebSession)
        raise session.failure("the session ended during a read, and so did the next")

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().aclose()

    async def _in_session(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: Mapping[str, Any], *, prove_first: bool
    ) -> httpx.Request:
        if (settings := self._access.sign_in) is None:
            return await self._build(method, url, headers, **body)
        try:
            async with asyncio.timeout(self._access.timeout):
                if prove_first and (held := self._session.held) and held.usable:
                    await held.is_signed_in()
                session = await self._session.get(partial(self._sign_in, settings))
        except NO_REPLY as error:
            raise classified(no_session(f"the system gave no reply ({type(error).__name__})"), error) from None
        request = await session.request(method, url, headers, **body)
        request.extensions[_SESSION] = session
        return request

    async def _sign_in(self, settings: FormSignIn) -> WebSession:
        session = WebSession(settings, str(self._access.url), self._build, self._exchange)
        await session.sign_in()
        return session

    async def _build(self, method: str, url: httpx.URL, headers: Mapping[str, str], **body: Any) -> httpx.Request:
        """Every request to the system is made here, so no other origin gets its credentials."""
        if not self.is_own(url):
            cause = "A link leads away from the system's own address."
            raise Refusal("read.foreign_link", cause, "Make `url` in deploy.yaml the address that the system uses.")
        merged = httpx.Headers({"Accept": "*/*", "User-Agent": "handfast"})
        merged.update(headers)
        merged.update(self._access.headers)
        merged["Accept-Encoding"] = "gzip"
        if login := self._access.basic:
            merged["Authorization"] = basic(login.user, login.password)
        if oauth2 := self._access.oauth2:
            try:
                async with asyncio.timeout(self._access.timeout):
                    merged["Authorization"] = (await self._token.get(partial(new_token, oauth2, self._exchange))).header
            except TimeoutError:
                raise passing(no_token("gave no reply (TimeoutError)")) from None
        return httpx.Request(method, url, headers=merged, **body)

    async def _exchange(self, request: httpx.Request, limit: int) -> Reply:
        if self._access.proxy and (trace := request.extensions.get("trace")):
            request.extensions["trace"] = partial(_unless_connect, trace)
        transport, reply = self._idle.pop() if self._idle else self._new_transport(), None
        try:
            async with aclosing(await transport.handle_async_request(request)) as response:
                if response.status_code == httpx.codes.UNAUTHORIZED and (token := self._token.held):
                    token.rejected |= token.header == request.headers.get("Authorization")
                reply = await read_reply(response, limit)
                return reply
        finally:
            # After a failed handshake in a proxy's tunnel, a transport would keep that socket open.
            if reply is None or self._closed or len(self._idle) >= _IDLE_KEPT:
                await transport.aclose()
            else:
                self._idle.append(transport)


class _Shared(Generic[C]):
    """A token or a session, which one request renews for all that wait."""

    def __init__(self) -> None:
        self.held: C | None = None
        self._refusal: Refusal | None = None
        self._renewing = asyncio.Lock()

    async def get(self, renew: Callable[[], Awaitable[C]]) -> C:
        earlier = self._refusal
        async with self._renewing:
            if self.held is None or not self.held.usable:
                # If each who waited tried a wrong password in turn, the account would be locked.
                if self._refusal is not None and self._refusal is not earlier:
                    raise copy.copy(self._refusal)
                try:
                    self.held = await renew()
                except Refusal as refusal:
                    self._refusal = refusal
                    raise
            return self.held


def _proxy(url: str | None) -> httpx.Proxy | None:
    if url is None:
        return None
    return httpx.Proxy(url, ssl_context=default_trust() if httpx.URL(url).scheme == "https" else None)


async def _unless_connect(trace: _Trace, event: str, details: dict[str, Any]) -> None:
    """A proxy's CONNECT is traced as if it were the request, which would then count as sent."""
    if getattr(details.get("request"), "method", None) != b"CONNECT":
        await trace(event, details)
