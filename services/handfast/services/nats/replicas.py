"""How the replicas of a service learn of each other: by the beats that each sends anyway."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from nats.aio.msg import Msg

from handfast.services.nats.bus import Bus, subscribed
from handfast.services.nats.presence import beat_in, our_instance
from handfast.services.runtime.division import Division


@asynccontextmanager
async def hearing_replicas(bus: Bus, subjects: Iterable[str]) -> AsyncIterator[Division]:
    """A login that may not listen hears nobody, and so tries every job."""
    division = Division(our_instance())

    async def note(message: Msg) -> None:
        system, beat = message.subject.rpartition(".")[2], beat_in(message)
        if beat and beat.takes_share and not beat.problem:
            division.hear(system, beat.instance, asyncio.get_running_loop().time())
        elif beat:
            division.hear_leaving(system, beat.instance)

    async with AsyncExitStack() as stack:
        for subject in subjects:
            await stack.enter_async_context(subscribed(bus.connection, subject, note))
        yield division
