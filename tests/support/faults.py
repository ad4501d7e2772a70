"""Ways for a test to hold an app at a chosen moment, and to reach the embedded store behind the services' backs."""

import asyncio
import json
import os
import signal
import threading
from contextlib import asynccontextmanager

import nats

from handfast import api
from handfast.demo.apps import behaves
from tests.support.deployment import eventually


class Held:
    """An app's behaviour that stops before or after its commit, until the test lets it go on."""

    def __init__(self, app, *, commit_first=True):
        self._app, self._commit_first = app, commit_first
        self._reached, self._released = threading.Event(), threading.Event()
        app.behaviour = self._behave

    def _behave(self, commit):
        self._app.behaviour = behaves
        if self._commit_first:
            commit()
        self._reached.set()
        self._released.wait(120)
        if not self._commit_first:
            commit()
        return 200, "Saved"

    async def reached(self):
        await until(self._reached.is_set)

    def release(self):
        self._released.set()


async def until(condition):
    """`eventually`, without blocking services that run in the test's own loop."""
    return await asyncio.to_thread(eventually, condition)


async def status_when(session, run_id, condition):
    async with asyncio.timeout(60):
        while not condition(status := await api.status(session, run_id)):
            await asyncio.sleep(0.02)
    return status


@asynccontextmanager
async def jetstream(deployment):
    endpoint = json.loads((deployment.data_dir / "nats/endpoint.json").read_text())
    connection = await nats.connect(f"nats://127.0.0.1:{endpoint['port']}", user="handfast", password=endpoint["token"])
    try:
        yield connection.jetstream()
    finally:
        await connection.close()


def freeze(child) -> None:
    """Return once it has stopped. On a busy machine, its other threads work on for a while after the signal."""
    child.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, child.pid, os.WSTOPPED)
