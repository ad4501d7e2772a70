"""`/healthz`, `/readyz` and `/metrics`. They run on the services' own loop, so a frozen loop answers nothing."""

import asyncio
import socket
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from handfast.contracts.refusal import Refusal
from handfast.services.host import Condition, Host
from handfast.services.site.config import ServiceName
from handfast.services.telemetry.metrics import Metrics


class Endpoints:
    def __init__(self, services: Collection[ServiceName]) -> None:
        self._services = services
        self._hosts: list[Host] = []
        self._metrics = Metrics()
        self._app = FastAPI(openapi_url=None)
        for path, answer in (("/healthz", self._health), ("/readyz", self._readiness), ("/metrics", self._scrape)):
            self._app.add_api_route(path, answer, methods=["GET", "HEAD"])

    def cover(self, host: Host) -> None:
        if host not in self._hosts:
            self._hosts.append(host)
            self._metrics.count(host)

    @asynccontextmanager
    async def listening(self, address: str) -> AsyncIterator[None]:
        config = uvicorn.Config(
            self._app, log_config=None, lifespan="off", ws="none", limit_concurrency=64, timeout_graceful_shutdown=1
        )
        server = _Server(config)
        with _bound(address) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield
            finally:
                server.should_exit = True
                await asyncio.wait([serving])

    async def _health(self) -> Response:
        # An outage of NATS is no reason to restart. A connection that was closed for good is.
        closed = any(host.bus.closed for host in self._hosts)
        return JSONResponse({"healthy": not closed}, 503 if closed else 200)

    async def _readiness(self) -> Response:
        problems: dict[ServiceName, str | None] = dict.fromkeys(self._services, "starting")
        causes: dict[str, None] = {}
        for _, condition in await self._conditions():
            problems |= condition.problems
            causes |= {str(one.reason): None for one in condition.troubles if one.code in condition.problems.values()}
        ready = not any(problems.values())
        services = {name: problem or "ready" for name, problem in problems.items()}
        answer = {"ready": ready, "services": services} | ({"causes": list(causes)} if causes else {})
        return JSONResponse(answer, 200 if ready else 503)

    async def _scrape(self) -> Response:
        return Response(self._metrics.render(await self._conditions()), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _conditions(self) -> list[tuple[Host, Condition]]:
        hosts = list(self._hosts)
        return list(zip(hosts, await asyncio.gather(*(host.condition() for host in hosts)), strict=True))


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # A signal must drain the services, not merely stop this server.


def _bound(address: str) -> socket.socket:
    try:
        place = urlsplit(f"//{address}")
        if not place.hostname or not place.port:
            raise ValueError("it is not HOST:PORT")
        family = socket.AF_INET6 if ":" in place.hostname else socket.AF_INET
        return socket.create_server((place.hostname, place.port), family=family)
    except (OSError, ValueError) as error:
        cause = f"Cannot listen on {address[:128]!r}: {error}."
        raise Refusal("serve.listen", cause, "Give a free address, such as 127.0.0.1:9464.") from None
