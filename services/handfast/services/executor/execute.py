"""Runs a Flow bundle on another machine, through OpenAdapt's Execute API."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from handfast.contracts.documents import MAX_DOCUMENT_BYTES, M
from handfast.contracts.flow.capability import ExecuteAction
from handfast.contracts.flow.execute import Accepted, ExecuteReceipt, Status, request_for
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.services.connectors.failures import NO_REPLY, classified
from handfast.services.connectors.http import Endpoint
from handfast.services.connectors.messages import Reply, as_answered
from handfast.services.executor.sender import Report, Send, Sender
from handfast.services.runtime.retry import backoff
from handfast.services.site.access import Access
from handfast.services.site.bundles import Bundle

_EXECUTIONS = "/v1/executions"
_UNFINISHED = Report("unfinished", "The Execute server may have taken the request, and did not say how it ended.")
_UNREACHABLE = Report("unreachable", "The Execute server could not be reached.", model_calls=0)
_NO_ANSWER = (*NO_REPLY, ValueError, Refusal)


class ExecuteSender(Sender[ExecuteAction]):
    spec = ExecuteAction

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._endpoint = Endpoint(access)

    @asynccontextmanager
    async def prepare(self, action: ExecuteAction, bindings: Bindings, bundle: Bundle) -> AsyncIterator[Send]:
        assert self.access.execute is not None
        await self._check_server()
        yield partial(
            self._send, request_for(action, bundle.digest, action.texts(bindings), **dict(self.access.execute))
        )

    async def _check_server(self) -> None:
        """Found now, a server that is down or refuses our token halts the step. Later it would need reconciling."""
        try:
            async with asyncio.timeout(self.access.timeout):
                reply = await self._ask(f"{_EXECUTIONS}/execution_missing")
        except NO_REPLY as error:
            raise classified(_not_ready(f"could not be reached ({type(error).__name__})"), error) from None
        if (code := reply.status) != HTTPStatus.NOT_FOUND:
            problem = f"answered HTTP {code} when asked for an execution that does not exist"
            raise as_answered(_not_ready(problem), reply)

    async def _send(self, request: Mapping[str, Any], seconds: float) -> Report:
        report, post = _UNFINISHED, None
        with suppress(*_NO_ANSWER):  # Which includes running out of time.
            async with asyncio.timeout(seconds):
                post = await self._endpoint.request("POST", self._endpoint.url(_EXECUTIONS), {}, json=request)
                # Once only, although it has a key: at most once must not rest on another's memory.
                reply = await self._endpoint.send(post, MAX_DOCUMENT_BYTES)
                code, body = reply.status, reply.body
                if 400 <= code < 500:
                    return Report("failed", f"The Execute server answered HTTP {code}.", body.decode(errors="replace"))
                path = f"{_EXECUTIONS}/{Accepted.model_validate_json(body).execution_id}"
                pauses = backoff(longest_s=2)
                while not (status := await self._get(Status, path)) or status.state != "terminal":
                    await asyncio.sleep(next(pauses))
                report = Report("unanswered", "The execution ended, and its receipt could not be had.")
                while not (receipt := await self._get(ExecuteReceipt, f"{path}/receipt")):
                    await asyncio.sleep(next(pauses))
                if not receipt.answers(request, status):
                    return Report("unfinished", "The Execute server's receipt is not of this request.")
                summary = f"The Execute server says {receipt.outcome}."
                verified = receipt.outcome == "verified"
                return Report("replied" if verified else "failed", summary, path, receipt.model_calls)
        return report if post and post.has_left else _UNREACHABLE

    async def _get(self, model: type[M], path: str) -> M | None:
        with suppress(*_NO_ANSWER):
            async with asyncio.timeout(self.access.timeout):
                reply = await self._ask(path)
            if reply.status == HTTPStatus.OK:
                return model.model_validate_json(reply.body)
        return None

    async def _ask(self, path: str) -> Reply:
        request = await self._endpoint.request("GET", self._endpoint.url(path), {})
        return await self._endpoint.send(request, MAX_DOCUMENT_BYTES)

    async def aclose(self) -> None:
        await self._endpoint.aclose()


def _not_ready(problem: str) -> Refusal:
    remedy = "Check the server, and its `url` and token. Then resume the run."
    return Refusal("action.unreachable", f"The Execute server {problem}.", remedy)
