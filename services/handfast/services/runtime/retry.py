"""Trying again what is safe to repeat, while the log does not answer."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from handfast.contracts.refusal import NoRoom, Refusal
from handfast.events.log.store import Closed, Unavailable
from handfast.services.runtime.writes import fullness

_TIMEOUT_S = 15
_WHILE_DOWN = "Check the NATS server, the link to it, and its disk. Work goes on once it is back."

T = TypeVar("T")
logger = logging.getLogger("handfast")


def backoff(first_s: float = 0.05, longest_s: float = 2.0) -> Iterator[float]:
    pause = first_s
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest_s)


async def retry_forever(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try something that is safe to repeat until the store answers."""
    for count, pause in enumerate(backoff()):
        try:
            return await attempt()
        except Unavailable as outage:
            if count % 30 == 4 and (full := fullness(outage)):
                logger.warning("%s", full.reason)
            elif count % 30 == 4:
                logger.warning("The log is not answering (%s). %s", outage, _WHILE_DOWN)
            await asyncio.sleep(pause)
    raise AssertionError("backoff never ends")


async def retry_until_there_is_room(attempt: Callable[[], Awaitable[T]]) -> T:
    """For work that nobody is waiting to be told of, such as the next row of a worklist."""
    for count, pause in enumerate(backoff(0.5, 5)):
        try:
            return await attempt()
        except NoRoom as refusal:
            if count % 100 == 0:
                logger.warning("Waiting for room. %s", refusal)
            await asyncio.sleep(pause)
    raise AssertionError("backoff never ends")


async def retry_until_timeout(attempt: Callable[[], Awaitable[T]]) -> T:
    """Ride out an election or a restart, but refuse a server that stays down."""
    give_up_at = asyncio.get_running_loop().time() + _TIMEOUT_S

    async def once() -> T:
        try:
            return await attempt()
        except Unavailable as outage:
            if asyncio.get_running_loop().time() < give_up_at:
                raise
            if isinstance(outage, Closed):
                raise Refusal.of(outage.reason) from None
            remedy = "Check that the server is up with JetStream on, and that this user may use it."
            raise Refusal("nats.unavailable", f"The log does not answer: {outage}.", remedy) from None

    return await retry_forever(once)
