"""What all who speak HTTP here share: a reply read within a limit, and what counts as one origin."""

import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

import httpx

NO_REPLY = (httpx.HTTPError, OSError)


@dataclass(frozen=True, repr=False)
class Reply:
    response: httpx.Response  # For its status and headers.
    body: bytes
    whole: bool  # False if the body was cut at the limit.


Exchange: TypeAlias = Callable[[httpx.Request, int], Awaitable[Reply]]


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


async def read_reply(response: httpx.Response, limit: int) -> Reply:
    encoding = response.headers.get("Content-Encoding", "identity").lower()
    inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body, received = bytearray(), False
    try:
        async for chunk in response.aiter_raw():
            received = True
            body += inflater.decompress(chunk, limit + 1 - len(body)) if inflater else chunk
            if len(body) > limit:
                return Reply(response, bytes(body[:limit]), whole=False)
            if inflater and inflater.unused_data:
                raise zlib.error
        if inflater and received and not inflater.eof:
            raise zlib.error
    except zlib.error:
        raise httpx.DecodingError("The reply is not one whole gzip stream.") from None
    return Reply(response, bytes(body), whole=True)
