"""Nobody waits for a log that is out of reach. A click then fails at once, and says what became of it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from handfast.console.context import ConsoleContext
from handfast.console.signin import Visit
from handfast.events.log.bodies import Answered, Batched, Requested, Resolved, Shared, Stopped
from handfast.events.log.signing import Event
from handfast.events.log.store import Unavailable
from handfast.events.run.ledger import Applied

# Together they stay under three seconds. Time is counted in ticks, so that our own long pause is not taken for silence.
_LOOK_EVERY_S = 0.3
_TICK_S, _ANSWER_WITHIN_TICKS = 0.1, 16

NOT_RECORDED = "The log is out of reach, so nothing was recorded."
UNKNOWN = "The log went out of reach just as this was sent, so it may or may not have been recorded."

T = TypeVar("T")


class OutOfReach(Exception):
    """Its text says whether the click was recorded."""


async def decide(context: ConsoleContext, visit: Visit, work: Callable[[], Awaitable[T]]) -> T:
    if not await _answers(context):
        raise OutOfReach(NOT_RECORDED)
    recorded = 0

    def count(applied: Applied) -> None:
        nonlocal recorded
        if isinstance(event := applied.result, Event) and event.key_id == visit.key.id:
            recorded += isinstance(event.body, Answered | Batched | Requested | Resolved | Shared | Stopped)

    context.node.follower.listeners.append(count)
    try:
        return await while_in_reach(context, work())
    except Unavailable:
        some = f"The log went out of reach after recording {recorded} of your decisions. Any other may or may not be."
        raise OutOfReach(some if recorded else UNKNOWN) from None
    finally:
        context.node.follower.listeners.remove(count)


async def while_in_reach(context: ConsoleContext, work: Awaitable[T]) -> T:
    """Operations retry for as long as the log is away, which suits a service and not a person."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_LOOK_EVERY_S))[0]:
            if not await _answers(context) and not task.done():
                raise Unavailable("it is out of reach")
        return task.result()
    finally:
        task.cancel()


async def _answers(context: ConsoleContext) -> bool:
    async def ask() -> bool:
        with suppress(Unavailable):
            await context.node.store.end()
            while context.log_is_down:  # The link is back, and the follower is about to be.
                await asyncio.sleep(0.05)
            return True
        return False

    asking = asyncio.create_task(ask())
    try:
        for _ in range(_ANSWER_WITHIN_TICKS):
            if (await asyncio.wait([asking], timeout=_TICK_S))[0]:
                return asking.result()
        return False
    finally:
        asking.cancel()
