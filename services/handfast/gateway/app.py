"""The gateway's routes."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from http import HTTPStatus
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import cast

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Scope

from handfast.contracts.refusal import Refusal
from handfast.gateway import openapi
from handfast.gateway.callers import Callers
from handfast.gateway.limits import BODY_WITHIN_S, LONGEST_WAIT_S, UPLOADS_AT_ONCE, body_limit
from handfast.gateway.problems import REPEAT, Problem, problem_of
from handfast.gateway.runs import Answer, Parents, Runs
from handfast.operations.runs.inputs import file_inputs
from handfast.operations.runs.run_keys import check_key
from handfast.services.site.gateway_settings import GatewaySettings
from handfast.web.guard import BaseGuard

Network = IPv4Network | IPv6Network

_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,20})"?\s*(?:[,;]|$)', re.IGNORECASE)

routes = APIRouter()


@dataclass(frozen=True)
class GatewayContext:
    settings: GatewaySettings
    callers: Callers
    parents: Parents
    runs: Runs
    uploads: dict[str, asyncio.Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: asyncio.Semaphore(UPLOADS_AT_ONCE))
    )


@routes.post("/v1/processes/{name:path}/runs")
async def start_run(request: Request, name: str) -> Response:
    with _admitted(request) as (gateway, caller):
        plan, key = gateway.parents.plan(name), _key(request)
        async with gateway.uploads[caller] if file_inputs(plan) else nullcontext():
            run_id = await gateway.runs.start(
                caller, plan, key, await _body(request, body_limit(gateway.settings, plan))
            )
        wait_s = _wait(request)
        return _reply(await gateway.runs.answer(caller, run_id, wait_s), wait_s, 202)


@routes.get("/v1/runs/{run_id}")
async def get_run(request: Request, run_id: str) -> Response:
    with _admitted(request) as (gateway, caller):
        wait_s = _wait(request)
        return _reply(await gateway.runs.answer(caller, run_id, wait_s), wait_s, 200)


@routes.get("/v1/runs/{run_id}/receipt")
async def get_receipt(request: Request, run_id: str) -> Response:
    with _admitted(request) as (gateway, caller):
        return Response(await gateway.runs.receipt(caller, run_id), media_type="application/json")


@routes.get("/openapi.json")
async def get_description(request: Request) -> Response:
    gateway: GatewayContext = request.app.state.context
    with gateway.callers.strangers.spent():
        return JSONResponse(openapi.document(gateway.parents.plans(), gateway.settings))


def build_app(context: GatewayContext, proxies: Sequence[Network]) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.context = context
    app.include_router(routes)
    for kind in (Problem, Refusal, HTTPException, Exception):
        app.add_exception_handler(kind, _explain)
    return _Guard(app, proxies)


class _Guard(BaseGuard):
    name = "gateway"
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

    def __init__(self, app: ASGIApp, proxies: Sequence[Network]) -> None:
        super().__init__(app)
        self._proxies = proxies

    def _refusal(self, scope: Scope) -> Response | None:
        peer = ip_address(scope["client"][0])
        if self._proxies and not any(peer in proxy for proxy in self._proxies):
            return Problem(403, "gateway.not_proxied", "The gateway answers only its proxy.", "Call that.").response()
        return None

    def _failure(self) -> Response:
        return _failed().response()


def _failed() -> Problem:
    return Problem(500, "gateway.failed", "The gateway failed. Its output tells its operator why.", REPEAT)


async def _explain(_: Request, error: Exception) -> Response:
    match error:
        case Problem():
            return error.response()
        case Refusal():
            return problem_of(error).response()
        case HTTPException(status_code=status, headers=headers):
            detail, remedy = f"{HTTPStatus(status).description}.", "/openapi.json lists the routes."
            return Problem(status, "gateway.no_route", detail, remedy, headers).response()
    return _failed().response()


@contextmanager
def _admitted(request: Request) -> Iterator[tuple[GatewayContext, str]]:
    """Before anything else is looked at, so that a stranger's body is never read."""
    gateway = cast(GatewayContext, request.app.state.context)
    caller = gateway.callers.named_by(request.headers.get("authorization", ""))
    with gateway.callers.allowances[caller].spent():
        yield gateway, caller


def _key(request: Request) -> str:
    given = request.headers.getlist("idempotency-key")
    if len(given) != 1:
        remedy = "Send something that names this piece of work, such as its number, and the same in every repeat."
        raise Problem(400, "run.bad_key", "The request needs one Idempotency-Key header.", remedy)
    key = given[0].encode("latin-1").decode(errors="surrogateescape")  # As a command line's bytes are read.
    check_key(key)
    return key


def _wait(request: Request) -> int:
    """A preference that is not understood is ignored, as RFC 7240 asks."""
    asked = _WAIT.search(",".join(request.headers.getlist("prefer")))
    return min(int(asked[1]), LONGEST_WAIT_S) if asked else 0


async def _body(request: Request, limit: int) -> bytes:
    too_large = Problem(413, "gateway.too_large", f"The body is over the limit of {limit:,} bytes.", "Send less.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_WITHIN_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        detail = f"The body did not arrive whole within {BODY_WITHIN_S} seconds."
        raise Problem(408, "gateway.too_slow", detail, REPEAT, {"Connection": "close"}) from None
    return bytes(body)


def _reply(answer: Answer, wait_s: int, status: int) -> Response:
    headers = {"Location": f"/v1/runs/{answer.run_id}"} if status == 202 else {}
    headers |= {"Preference-Applied": f"wait={wait_s}"} if wait_s else {}
    return Response(answer.model_dump_json(), status, headers, "application/json")
