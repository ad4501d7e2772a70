"""HTTP to one side of one system: one origin, no redirect, no log line, and no save sent twice."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from yarl import URL

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.failures import NO_REPLY, classified, passing
from handfast.services.connectors.messages import Reply, Request, basic, merged
from handfast.services.connectors.oauth2 import Token, new_token, no_token
from handfast.services.connectors.tls import tls_context
from handfast.services.connectors.urls import parse_url, same_origin
from handfast.services.connectors.web_session import WebSession, no_session
from handfast.services.connectors.wire import Wire
from handfast.services.site.access import Access, FormSignIn

_TURNED_AWAY = (401, 403, 419)  # The last is Laravel's answer to a stale CSRF token.

C = TypeVar("C", Token, WebSession)


class Endpoint:
    def __init__(self, access: Access) -> None:
        assert access.url is not None
        self._access = access
        self._base = parse_url(access.url)
        self._wire = Wire(tls_context(access.tls), access.proxy)
        self._token = _Shared[Token]()
        self._session = _Shared[WebSession]()
        self._made_in = WeakKeyDictionary[Request, WebSession]()

    def url(self, path: str) -> URL:
        return parse_url(f"{self._access.url}{path}")

    def is_own(self, url: URL) -> bool:
        return same_origin(url, self._base)

    async def request(self, method: str, url: URL, headers: Mapping[str, str], **body: Any) -> Request:
        """A request with this side's credentials. It may be sent only once, so a session is first seen to be alive."""
        return await self._in_session(method, url, headers, body, prove_first=True)

    async def send(self, request: Request, limit: int) -> Reply:
        """Send it once. Raises one of NO_REPLY. The caller bounds the time of the whole exchange."""
        reply = await self._exchange(request, limit)
        if session := self._made_in.get(request):
            session.keep_cookies(request, reply)
            session.usable &= reply.status not in _TURNED_AWAY
        return reply

    async def fetch(self, method: str, url: URL, headers: Mapping[str, str], limit: int, **body: Any) -> Reply:
        """For reads only: a token or a session that the system has stopped accepting is renewed, and it is asked again.

        Signed out, a read may get an empty list or a 404. So a reply counts only if its session outlived it.
        """
        for is_last in (False, True):
            request = await self._in_session(method, url, headers, body, prove_first=False)
            reply, session = await self.send(request, limit), self._made_in.get(request)
            status = reply.status
            turned_away = status in _TURNED_AWAY if session else status == 401 and self._access.oauth2
            if turned_away and not is_last:
                continue
            if turned_away or session is None or await session.is_signed_in():
                return reply
        assert isinstance(session, WebSession)
        raise session.failure("the session ended during a read, and so did the next")

    async def aclose(self) -> None:
        await self._wire.aclose()

    async def _in_session(
        self, method: str, url: URL, headers: Mapping[str, str], body: Mapping[str, Any], *, prove_first: bool
    ) -> Request:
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
        self._made_in[request] = session
        return request

    async def _sign_in(self, settings: FormSignIn) -> WebSession:
        session = WebSession(settings, str(self._access.url), self._build, self._exchange)
        await session.sign_in()
        return session

    async def _build(self, method: str, url: URL, headers: Mapping[str, str], **body: Any) -> Request:
        """Every request to the system is made here, so no other origin gets its credentials."""
        if not self.is_own(url):
            cause = "A link leads away from the system's own address."
            raise Refusal("read.foreign_link", cause, "Make `url` in deploy.yaml the address that the system uses.")
        request = Request(method, url, merged({"Accept": "*/*"}, headers, self._access.headers), **body)
        if login := self._access.basic:
            request.headers["Authorization"] = basic(login.user, login.password)
        if oauth2 := self._access.oauth2:
            try:
                async with asyncio.timeout(self._access.timeout):
                    token = await self._token.get(partial(new_token, oauth2, self._exchange))
            except TimeoutError:
                raise passing(no_token("gave no reply (TimeoutError)")) from None
            request.headers["Authorization"] = token.header
        return request

    async def _exchange(self, request: Request, limit: int) -> Reply:
        reply = await self._wire.exchange(request, limit)
        if reply.status == HTTPStatus.UNAUTHORIZED and (token := self._token.held):
            token.rejected |= token.header == request.headers.get("Authorization")
        return reply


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
