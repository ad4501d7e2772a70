"""A process's FastStream application, which carries notices and requests for a checkpoint."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import nats.errors
from faststream import FastStream
from faststream.nats import NatsBroker
from nats.aio.client import Client


class _Broker(NatsBroker):
    """Uses the connection that the process has already, where FastStream would open a second."""

    def __init__(self, connection: Client) -> None:
        super().__init__(graceful_timeout=1, logger=None, apply_types=False)
        self._shared = connection

    async def _connect(self) -> Client:
        self.config.connect(self._shared)
        return self._shared

    async def stop(self, *arguments: Any, **named: Any) -> None:
        self._connection = None  # Or it would be drained, which nats-py cannot do while the server goes away.
        await super().stop(*arguments, **named)


@asynccontextmanager
async def running_application(connection: Client) -> AsyncIterator[NatsBroker]:
    broker = _Broker(connection)
    app = FastStream(broker, logger=None)
    await app.start()
    try:
        yield broker
    finally:
        with suppress(nats.errors.Error, OSError, TimeoutError, ExceptionGroup):  # The last is of subscribers.
            async with asyncio.timeout(3):
                await app.stop()
