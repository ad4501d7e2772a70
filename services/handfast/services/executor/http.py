"""`kind: http`: one request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from handfast.contracts.capability.actions import HttpAction
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.xml_replies import is_soap_fault
from handfast.services.connectors.failures import NO_REPLY, error_can_pass
from handfast.services.connectors.http import Endpoint
from handfast.services.connectors.messages import Headers, Request, retry_after
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS, Report, Send, Sender
from handfast.services.site.access import Access
from handfast.services.site.bundles import Bundle


class HttpSender(Sender[HttpAction]):
    spec = HttpAction

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._endpoint = Endpoint(access)

    @asynccontextmanager
    async def prepare(self, action: HttpAction, bindings: Bindings, bundle: Bundle) -> AsyncIterator[Send]:
        headers = Headers()
        arguments: dict[str, Any] = {}
        if body := action.filled_body(bindings):
            arguments, headers["Content-Type"] = body.arguments, body.media_type
        elif action.file:
            path = Path(bindings.text(f"{{{action.file}.path}}"))
            arguments["content"], headers["Content-Type"] = _pieces(path), "application/octet-stream"
            headers["Content-Length"] = str(path.stat().st_size)
        headers.update(action.filled_headers(bindings))
        url = self._endpoint.url(action.filled_target(bindings))
        request = await self._endpoint.request(action.method, url, headers, **arguments)
        yield partial(self._send, action, request)

    async def _send(self, action: HttpAction, request: Request, seconds: float) -> Report:
        try:
            async with asyncio.timeout(seconds):
                reply = await self._endpoint.send(request, MAX_DETAIL_CHARACTERS)
        except NO_REPLY as error:
            problem = type(error).__name__
            if request.has_left:
                return Report("unanswered", f"The request was sent, and no whole reply came ({problem}).")
            summary = f"The system could not be reached ({problem})."
            return Report("unreachable", summary, str(error), lasting=not error_can_pass(error))
        summary = f"The system answered HTTP {reply.status}."
        meaning, said = action.meaning_of(reply.status), reply.body.decode(errors="replace")
        if meaning in ("refused", "busy"):
            return Report(meaning, summary, said, retry_after=retry_after(reply))
        if is_soap_fault(reply.body):  # Some servers send one with 200 or 202.
            return Report("failed", f"{summary} It is a SOAP fault.", said)
        if reply.is_error:
            return Report("failed", summary, said)
        return Report(meaning or "replied", summary, reply=said)

    async def aclose(self) -> None:
        await self._endpoint.aclose()


async def _pieces(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while piece := await asyncio.to_thread(file.read, 1 << 20):
            yield piece
