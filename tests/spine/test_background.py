import asyncio
from contextlib import suppress

import pytest

from handfast.events.jetstream import outages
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


async def test_a_timeout_still_fires_if_the_client_library_swallows_it():
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            with outages(), suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
