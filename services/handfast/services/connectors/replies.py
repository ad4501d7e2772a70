"""What all who speak HTTP here share: a reply read within a limit, and what counts as one origin."""

import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeAlias

import httpx

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.failures import passing, status_can_pass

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


def retry_after(response: httpx.Response) -> float:
    """The seconds that `Retry-After` asks for, or 0. A date counts from the reply's own, as clocks differ."""
    asked = response.headers.get("Retry-After", "").strip()
    with suppress(ValueError, TypeError, OverflowError):
        if asked.isdigit():
            return float(asked[:12])
        sent = parsedate_to_datetime(response.headers["Date"]) if "Date" in response.headers else datetime.now(UTC)
        return max((parsedate_to_datetime(asked) - sent).total_seconds(), 0)
    return 0


def as_answered(refusal: Refusal, response: httpx.Response) -> Refusal:
    """The refusal, as one that can pass if asking again later could get another answer."""
    return passing(refusal, retry_after(response)) if status_can_pass(response.status_code) else refusal


class Departure:
    """Sees whether any of a request has left this machine."""

    def __init__(self) -> None:
        self.has_left = False

    def watch(self, request: httpx.Request) -> None:
        request.extensions["trace"] = self._trace

    async def _trace(self, event: str, _: dict[str, Any]) -> None:
        self.has_left |= event.endswith("send_request_headers.started")
