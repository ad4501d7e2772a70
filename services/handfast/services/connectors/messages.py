"""An HTTP request and its reply, as all who speak HTTP here see them."""

import base64
import json as jsonlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TypeAlias
from urllib.parse import unquote, urlencode, urlsplit

from multidict import CIMultiDict
from yarl import URL

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.failures import passing, status_can_pass

Headers = CIMultiDict[str]


class Request:
    """Its body is one of `content`, `data` (the fields of a form) and `json`."""

    def __init__(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        *,
        content: bytes | AsyncIterator[bytes] | None = None,
        data: Mapping[str, str] | None = None,
        json: object = None,
    ) -> None:
        self.method = method
        self.url = url
        self.headers = merged({"User-Agent": "handfast"}, headers, {"Accept-Encoding": "gzip"})
        self.content = content
        self.has_left = False  # Whether any of it may have left this machine.
        if data:
            self.content = urlencode(data).encode()
            self.headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
        elif json is not None:
            self.content = jsonlib.dumps(json, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()
            self.headers.setdefault("Content-Type", "application/json")


@dataclass(frozen=True, repr=False)
class Reply:
    status: int
    phrase: str
    header_lines: tuple[tuple[str, str], ...]  # With their names in lower case.
    body: bytes
    whole: bool  # False if the body was cut at the limit.

    @cached_property
    def headers(self) -> Headers:
        """One that came on several lines is joined by commas, so that no link or age is overlooked."""
        headers = Headers()
        for name, value in self.header_lines:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers

    @property
    def charset(self) -> str | None:
        message = Message()
        message["Content-Type"] = self.headers.get("Content-Type", "")
        return message.get_content_charset()

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_redirect(self) -> bool:
        return 300 <= self.status < 400

    @property
    def is_error(self) -> bool:
        return 400 <= self.status < 600


Exchange: TypeAlias = Callable[[Request, int], Awaitable[Reply]]


def merged(*layers: Mapping[str, str]) -> Headers:
    """A later header replaces an earlier one of its name, in any case."""
    headers = Headers()
    for layer in layers:
        headers.update(layer)
    return headers


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def login_in(url: str) -> str | None:
    """The user and password that a URL holds, as a header."""
    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    return basic(user, password) if user or password else None


def retry_after(reply: Reply) -> float:
    """The seconds that `Retry-After` asks for, or 0. A date counts from the reply's own, as clocks differ."""
    asked = reply.headers.get("Retry-After", "").strip()
    with suppress(ValueError, TypeError, OverflowError):
        if asked.isdigit():
            return float(asked[:12])
        sent = parsedate_to_datetime(reply.headers["Date"]) if "Date" in reply.headers else datetime.now(UTC)
        return max((parsedate_to_datetime(asked) - sent).total_seconds(), 0)
    return 0


def as_answered(refusal: Refusal, reply: Reply) -> Refusal:
    """The refusal, as one that can pass if asking again later could get another answer."""
    return passing(refusal, retry_after(reply)) if status_can_pass(reply.status) else refusal
