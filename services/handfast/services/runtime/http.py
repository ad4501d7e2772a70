"""HTTP to one side of one system: one origin, no retry, no redirect, no cookie and no log line.

It drives httpx's transport and not its client, which logs every URL, and inflates a reply without limit.
"""

import asyncio
import base64
import ssl
import time
import zlib
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import quote_plus

import httpx
from pydantic import BaseModel, Field, ValidationError

from handfast.contracts.refusal import Refusal
from handfast.services.runtime.access import Access, OAuth2, Tls

NO_REPLY = (httpx.HTTPError, OSError)

_MAX_TOKEN_REPLY_BYTES = 64 << 10
_RENEW_EARLY_S = 60
_IDLE_KEPT = 32
# A save sent on a connection that the server is just closing would need reconciling.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=0.5)


@dataclass(frozen=True, repr=False)
class Reply:
    response: httpx.Response  # For its status and headers.
    body: bytes
    whole: bool  # False if the body was cut at the limit.


class Endpoint:
    def __init__(self, access: Access) -> None:
        assert access.url is not None
        self._access = access
        self._base = httpx.URL(access.url)
        self._tls = _tls_context(access.tls) if access.tls else _system_trust()
        # One transport for each connection. A shared one polls every socket at each request, and gives
        # the same idle connection to all who wait, so its cost grows with the square of the requests in flight.
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._closed = False
        self._token: _Bearer | None = None
        self._renewing = asyncio.Lock()

    def url(self, path: str, params: Mapping[str, str] | None = None) -> httpx.URL:
        url = httpx.URL(f"{self._access.url}{path}")
        return url.copy_merge_params(params) if params else url

    def is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._base.scheme, self._base.host, self._base.port)

    async def request(self, method: str, url: httpx.URL, headers: Mapping[str, str], **body: Any) -> httpx.Request:
        """A request with this side's credentials. No other code adds them, so no other origin gets them."""
        if not self.is_own(url):
            cause = "A link leads away from the system's own address."
            raise Refusal("read.foreign_link", cause, "Make `url` in deploy.yaml the address that the system uses.")
        merged = httpx.Headers({"Accept": "*/*", "User-Agent": "handfast"})
        merged.update(headers)
        merged.update(self._access.headers)
        merged["Accept-Encoding"] = "gzip"
        if basic := self._access.basic:
            merged["Authorization"] = _basic(basic.user, basic.password)
        if self._access.oauth2:
            merged["Authorization"] = await self._bearer(self._access.oauth2)
        return httpx.Request(method, url, headers=merged, **body)

    async def send(self, request: httpx.Request, limit: int) -> Reply:
        """Send it once. Raises one of NO_REPLY. The caller bounds the time of the whole exchange."""
        transport = self._idle.pop() if self._idle else httpx.AsyncHTTPTransport(verify=self._tls, limits=_LIMITS)
        try:
            async with aclosing(await transport.handle_async_request(request)) as response:
                if response.status_code == httpx.codes.UNAUTHORIZED and self._token:
                    self._token.rejected |= self._token.header == request.headers.get("Authorization")
                return Reply(response, *await _body(response, limit))
        finally:
            if self._closed or len(self._idle) >= _IDLE_KEPT:
                await transport.aclose()
            else:
                self._idle.append(transport)

    async def fetch(self, method: str, url: httpx.URL, headers: Mapping[str, str], limit: int, **body: Any) -> Reply:
        """For reads only: a token that the system has stopped accepting is renewed, and it is asked again."""
        reply = await self.send(await self.request(method, url, headers, **body), limit)
        if reply.response.status_code == httpx.codes.UNAUTHORIZED and self._access.oauth2:
            reply = await self.send(await self.request(method, url, headers, **body), limit)
        return reply

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().aclose()

    async def _bearer(self, oauth2: OAuth2) -> str:
        try:
            async with asyncio.timeout(self._access.timeout), self._renewing:
                if self._token is None or self._token.rejected or time.time() >= self._token.renew_at:
                    self._token = await self._new_token(oauth2)
                return self._token.header
        except NO_REPLY as error:
            raise _no_token(f"gave no reply ({type(error).__name__})") from None

    async def _new_token(self, oauth2: OAuth2) -> "_Bearer":
        form, headers = {**oauth2.params, "grant_type": "client_credentials"}, {"Accept": "application/json"}
        if oauth2.scope:
            form["scope"] = oauth2.scope
        if oauth2.secret_in == "body":
            form |= {"client_id": oauth2.client_id, "client_secret": oauth2.client_secret}
        else:  # RFC 6749, section 2.3.1: both are form-encoded first.
            headers["Authorization"] = _basic(quote_plus(oauth2.client_id), quote_plus(oauth2.client_secret))
        asked_at = time.time()
        request = httpx.Request("POST", oauth2.token_url, headers=headers, data=form)
        reply = await self.send(request, _MAX_TOKEN_REPLY_BYTES)
        if reply.response.status_code != httpx.codes.OK:
            raise _no_token(f"answered HTTP {reply.response.status_code}")
        try:
            grant = _Grant.model_validate_json(reply.body)
        except ValidationError:
            raise _no_token("gave no bearer token") from None
        lasts = max(grant.expires_in - _RENEW_EARLY_S, grant.expires_in / 2)
        return _Bearer(f"Bearer {grant.access_token}", asked_at + lasts)


class _Grant(BaseModel, defer_build=True):
    access_token: str = Field(pattern=r"^[!-~]+$")
    token_type: str = Field("Bearer", pattern=r"^(?i:bearer)$")
    expires_in: float = 300


@dataclass
class _Bearer:
    header: str = field(repr=False)
    renew_at: float  # By the wall clock, which also runs while a machine is suspended.
    rejected: bool = False


async def _body(response: httpx.Response, limit: int) -> tuple[bytes, bool]:
    encoding = response.headers.get("Content-Encoding", "identity").lower()
    inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body, received = bytearray(), False
    try:
        async for chunk in response.aiter_raw():
            received = True
            body += inflater.decompress(chunk, limit + 1 - len(body)) if inflater else chunk
            if len(body) > limit:
                return bytes(body[:limit]), False
            if inflater and inflater.unused_data:
                raise zlib.error
        if inflater and received and not inflater.eof:
            raise zlib.error
    except zlib.error:
        raise httpx.DecodingError("The reply is not one whole gzip stream.") from None
    return bytes(body), True


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _no_token(problem: str) -> Refusal:
    return Refusal("auth.no_token", f"The token endpoint {problem}.", "Check `oauth2` in deploy.yaml.")


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca) if tls.ca else httpx.create_ssl_context()
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")  # Or OpenSSL would wait at a prompt.
    except OSError as error:
        cause = (
            f"A file under `tls` is missing, or is not a PEM certificate and its unencrypted key ({error.strerror})."
        )
        raise Refusal("site.not_configured", cause, "Correct deploy.yaml.") from None
    return context


@cache
def _system_trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()
