"""A step as a careful author would write it for a workflow engine."""

import json
from functools import cache

import httpx


@cache
def _pool(table, side):
    """As in Handfast: httpx's transport without its slower client, and a pool for each side of each system."""
    return httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=32))


async def _call(table, side, request):
    response = await _pool(table, side).handle_async_request(request)
    return json.loads(await response.aread())


async def save_and_check(app: str, table: str, owner: str, run: str) -> str:
    """Read, save unless the record is there, and read it back. Returns its id."""

    async def read():
        return (await _call(table, "read", httpx.Request("GET", f"{app}/{table}?owner={owner}")))["items"]

    if not await read():
        await _call(table, "act", httpx.Request("POST", f"{app}/{table}", json={"owner": owner, "run": run}))
    [record] = await read()
    assert record["run"] == run
    return record["id"]
