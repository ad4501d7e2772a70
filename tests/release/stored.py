"""Where the release's fixtures are, and how a stored deployment is brought back to life."""

import base64
import json
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import nats

from handfast.services.nats.embedded import EmbeddedServer
from handfast.services.site.config import Config

FIXTURES = Path(__file__).with_name("fixtures") / "0.1.0"
HISTORY, UNFINISHED = FIXTURES / "history", FIXTURES / "unfinished"
EXPORTS = {
    "first": ["first.jsonl"],
    "continued": ["first.jsonl", "second.jsonl"],
    "one run": ["one-run.jsonl"],
    "with junk": ["first.jsonl", "second.jsonl", "junk/third.jsonl"],
}


def read(path: Path):
    return json.loads(path.read_text())


def clock_at(timestamp: float) -> dict[str, str]:
    """Variables under which a command's clock starts from that time, and runs on.

    Such a command must attach to an `embedded_server`. Stopping its own takes `time.sleep`, which libfaketime
    0.9.10 breaks in Python 3.11.
    """
    library = subprocess.check_output(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True).strip()
    return {"LD_PRELOAD": library, "FAKETIME": f"{round(timestamp - time.time()):+}", "DONT_FAKE_MONOTONIC": "1"}


def referral(number: str, mrn: str) -> list[str]:
    """The arguments that run the demo's process under the key `number`."""
    params = {"mrn": mrn, "referral_no": number, "reason": "knee", "amount": "125.10"}
    return ["run", "referral", f"--key={number}", *(f"--param={name}={value}" for name, value in params.items())]


@asynccontextmanager
async def embedded_server(config: Path):
    """A deployment's embedded server, with no service on it. Commands attach to it."""
    server = EmbeddedServer(Config.load(config).settings)
    try:
        yield await server.attach()
    finally:
        await server.release(wait=False)


async def _connect(server):
    return await nats.connect(server.url, user="handfast", password=server.token)


async def _ask(connection, subject, **request):
    reply = json.loads((await connection.request(f"$JS.API.{subject}", json.dumps(request).encode(), 30)).data)
    assert "error" not in reply, reply
    return reply


async def dump_streams(server) -> list[dict]:
    """Each stream's config and messages. Unlike a copy of the store, they suit any version of the server."""
    streams = []
    async with await _connect(server) as connection:
        for info in (await _ask(connection, "STREAM.LIST"))["streams"]:
            messages = []
            for seq in range(1, info["state"]["last_seq"] + 1):
                try:
                    message = await connection.jetstream().get_msg(info["config"]["name"], seq)
                except nats.js.errors.NotFoundError:  # A heartbeat that a later one replaced.
                    continue
                data = base64.b64encode(message.data or b"").decode()
                messages.append({"subject": message.subject, "headers": message.headers, "data": data})
            streams.append({"config": info["config"], "messages": messages})
    return streams


async def load_streams(server, streams: list[dict]) -> None:
    """The server dates each message now, so by its clock nothing has waited long."""
    async with await _connect(server) as connection:
        for stream in streams:
            await _ask(connection, f"STREAM.CREATE.{stream['config']['name']}", **stream["config"])
            for message in stream["messages"]:
                data = base64.b64decode(message["data"])
                await connection.jetstream().publish(message["subject"], data, 30, headers=message["headers"])
