import asyncio
from contextlib import suppress

from handfast.services.runtime.worker import background


async def test_background_work_is_stopped_even_if_it_misses_a_cancel():
    async def misses_one():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    before = asyncio.all_tasks()
    async with asyncio.timeout(60), background(misses_one()):
        await asyncio.sleep(0)
    assert asyncio.all_tasks() == before
