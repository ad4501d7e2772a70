"""A step as a careful author would write it for a workflow engine, on the HTTP client that Handfast uses."""

from functools import cache

import aiohttp


@cache
def _session():
    return aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())


async def _call(method, url, **content):
    async with _session().request(method, url, **content) as reply:
        return await reply.json()


async def save_and_check(app: str, table: str, owner: str, run: str) -> str:
    """Read, save unless the record is there, and read it back. Returns its id."""

    async def read():
        return (await _call("GET", f"{app}/{table}?owner={owner}"))["items"]

    if not await read():
        await _call("POST", f"{app}/{table}", json={"owner": owner, "run": run})
    [record] = await read()
    assert record["run"] == run
    return record["id"]
