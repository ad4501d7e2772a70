"""The HTTP client for one side of one system. It never retries, and never follows a redirect."""

from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from ssl import SSLContext

import httpx

from handfast.services.runtime.access import Access


def client_for(access: Access) -> httpx.AsyncClient:
    assert access.url is not None
    return httpx.AsyncClient(
        base_url=access.url,
        headers=access.headers,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # One run's must not reach the next.
        timeout=None,  # Callers bound the whole exchange; httpx would bound only each of its parts.
        # A save sent on a connection that the server is just closing would need reconciling.
        transport=httpx.AsyncHTTPTransport(
            verify=_system_trust(),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=0.5),
        ),
    )


async def read_body(response: httpx.Response, limit: int) -> tuple[bytes, bool]:
    """At most `limit` bytes of a streamed body, and whether that is all of it."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            return bytes(body[:limit]), False
    return bytes(body), True


@cache
def _system_trust() -> SSLContext:
    return httpx.create_ssl_context()
