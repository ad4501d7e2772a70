import asyncio
from contextlib import suppress

import pytest

from handfast import api
from handfast.services.nats.jetstream import outages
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


async def test_an_error_while_following_the_log_is_reported_without_its_message(clinic, caplog):
    def broken_once(_):
        listeners.remove(broken_once)
        raise KeyError("a patient's name")

    async with clinic.connect() as session, session.open_log() as host:
        listeners = host.node.follower.listeners
        listeners.append(broken_once)
        assert (await api.run(session, clinic.parent, clinic.params())).outcome == "VERIFIED"
    assert "could not be handled: KeyError" in caplog.text
    assert "patient" not in caplog.text
