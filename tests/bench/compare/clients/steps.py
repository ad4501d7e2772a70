"""A step as a careful author would write it for a workflow engine."""

import json
import ssl
from collections import defaultdict

import httpx

_TLS = ssl.create_default_context()  # Unused, but each transport would otherwise load its own.
_idle = defaultdict(list)


async def _call(table, side, request):
    """As in Handfast: httpx's transport without its slower client, and one transport for each connection."""
    idle = _idle[table, side]
    transport = idle.pop() if idle else httpx.AsyncHTTPTransport(verify=_TLS)
    response = await transport.handle_async_request(request)
    body = await response.aread()
    idle.append(transport)
    return json.loads(body)


async def save_and_check(app: str, table: str, owner: str, run: str) -> str:
    """Read, save unless the record is there, and read it back. Returns its id."""

    async def read():
        return (await _call(table, "read", httpx.Request("GET", f"{app}/{table}?owner={owner}")))["items"]

    if not await read():
        await _call(table, "act", httpx.Request("POST", f"{app}/{table}", json={"owner": owner, "run": run}))
    [record] = await read()
    assert record["run"] == run
    return record["id"]
