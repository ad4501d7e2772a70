"""`kind: http`: one request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from handfast.contracts.actions import HttpAction
from handfast.contracts.records import dump_exact
from handfast.contracts.templates import Bindings, unsafe
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS, Report, Send, Sender
from handfast.services.runtime.access import Access
from handfast.services.runtime.bundles import Bundle
from handfast.services.runtime.http import NO_REPLY, Endpoint


class HttpSender(Sender[HttpAction]):
    spec = HttpAction

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._endpoint = Endpoint(access)

    @asynccontextmanager
    async def prepare(self, action: HttpAction, bindings: Bindings, bundle: Bundle) -> AsyncIterator[Send]:
        headers = httpx.Headers()
        content: bytes | AsyncIterator[bytes] | None = None
        if action.body is not None:
            content, headers["Content-Type"] = dump_exact(bindings.json(action.body)), "application/json"
        elif action.file:
            path = Path(bindings.text(f"{{{action.file}.path}}"))
            content, headers["Content-Type"] = _pieces(path), "application/octet-stream"
            headers["Content-Length"] = str(path.stat().st_size)
        for name, text in bindings.texts(action.headers).items():
            if not (text.isascii() and text.isprintable()) or text != text.strip():
                cause = f"The value for the header {name} has a character that a header cannot carry."
                raise unsafe(cause, "Correct the value, or send it in the body.")
            headers[name] = text
        request = await self._endpoint.request(
            action.method,
            self._endpoint.url(bindings.url_path(action.path), bindings.texts(action.params)),
            headers,
            content=content,
            data=None if action.form is None else bindings.texts(action.form),
        )
        yield partial(self._send, request)

    async def _send(self, request: httpx.Request, seconds: float) -> Report:
        left_machine = False

        async def trace(event: str, _: dict[str, Any]) -> None:
            nonlocal left_machine
            left_machine |= event.endswith("send_request_headers.started")

        request.extensions["trace"] = trace
        try:
            async with asyncio.timeout(seconds):
                reply = await self._endpoint.send(request, MAX_DETAIL_CHARACTERS)
        except NO_REPLY as error:
            problem = type(error).__name__
            if left_machine:
                return Report("unanswered", f"The request was sent, and no whole reply came ({problem}).")
            return Report("unreachable", f"The system could not be reached ({problem}).", str(error))
        summary = f"The system answered HTTP {reply.response.status_code}."
        if reply.response.is_error:
            return Report("failed", summary, reply.body.decode(errors="replace"))
        return Report("replied", summary)

    async def aclose(self) -> None:
        await self._endpoint.aclose()


async def _pieces(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while piece := await asyncio.to_thread(file.read, 1 << 20):
            yield piece
