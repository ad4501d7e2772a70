import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest

from handfast import api
from handfast.services.runtime.worker import background
from handfast.services.site.config import SERVICES

TOKENS = {"crm": "token-of-the-crm", "portal": "token-of-the-portal"}


class Caller(httpx.AsyncClient):
    """It has the token of `crm`. `.session` is the gateway's own."""

    async def start(self, body, key="K-1", *, process="job", wait=0, token=None):
        headers = {"Idempotency-Key": key, "Prefer": f"wait={wait}"} | (self.bearing(token) if token else {})
        content = {"json": body} if isinstance(body, dict) else {"content": body}
        return await self.post(f"/v1/processes/{process}/runs", headers=headers, **content)

    @staticmethod
    def bearing(name):
        return {"Authorization": f"Bearer {TOKENS[name]}"}

    @staticmethod
    def problem(reply):
        """Its status and code, once it is seen to be a problem document."""
        assert reply.headers["Content-Type"] == "application/problem+json"
        document = reply.json()
        assert document["status"] == reply.status_code and document["title"] and document["detail"]
        return reply.status_code, document["code"]


@pytest.fixture
def open_gateway():
    """Serves a gateway in this process and, in a session of their own, the services."""

    @asynccontextmanager
    async def opened(deployment, *parents, services=True, limits=None, **options):
        deployment.configure(gateway={"tokens": TOKENS, **(limits or {})})
        async with AsyncExitStack() as stack:
            if services:
                serving, is_up = await stack.enter_async_context(deployment.connect()), asyncio.Event()
                await stack.enter_async_context(background(api.serve(serving, SERVICES, on_ready=is_up.set)))
                await asyncio.wait_for(is_up.wait(), 60)
            session, ready = await stack.enter_async_context(deployment.connect()), asyncio.Future()
            gateway = api.gateway(session, parents or [deployment.parent], port=0, on_ready=ready.set_result, **options)
            await stack.enter_async_context(background(gateway))
            url = await asyncio.wait_for(ready, 60)
            async with Caller(base_url=url, headers=Caller.bearing("crm"), timeout=100, trust_env=False) as caller:
                caller.session = session
                yield caller

    return opened
