"""A system of record that is down."""

import pytest

from handfast import api
from tests.support.faults import status_when
from tests.support.monitors import watching
from tests.support.network import Link
from tests.support.troubles import doctor, notice, serving, when

pytestmark = pytest.mark.usefixtures("quickly")


@pytest.fixture
def link(shop):
    """The only way to the shop."""
    made = Link(int(shop.app.url.rpartition(":")[2]))
    url = f"http://127.0.0.1:{made.port}"
    shop.configure(systems={"shop": {"act": {"url": url}, "read": {"url": url}}})
    yield made
    made.close()


async def test_its_state_and_the_steps_that_wait_for_it_are_seen_until_it_is_back(shop, link):
    shop.configure(patience=600)
    link.cut()
    async with serving(shop) as services, shop.connect() as session, watching(session, systems=["shop"]) as heard:
        run_id = await api.submit(session, shop.parent, shop.params())
        told = await notice(heard, "alert", "system.down", "shop")
        assert told.system == "shop"
        await status_when(session, run_id, lambda status: any(step.waiting_code for step in status.steps))
        await services.fires("HandfastSystemDown", "system.down", "shop")
        assert await services.value("handfast_system_up", system="shop") == 0
        check = (await doctor(shop))["system shop"]
        assert check.status == "failed" and "1 step waits for it" in check.detail
        await services.readiness("ready")

        link.restore()
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"
        await notice(heard, "recovery", "system.down", "shop")
        assert await services.value("handfast_system_up", system="shop") == 1


async def test_with_no_patience_and_so_no_step_waiting_the_verifier_tells_the_others(shop, link, open_console):
    link.cut()
    async with (
        serving(shop, "admission", "receipt") as hub,
        serving(shop, "executor", "verifier"),
        shop.connect() as session,
        open_console(session) as visitor,
    ):
        assert (await api.run(session, shop.parent, shop.params())).outcome == "HALTED"
        await when(lambda: hub.value("handfast_trouble", code="system.down", about="shop"))
        await visitor.get(visitor.link)
        await visitor.sees("/", "shop is not answering, so work that needs it may stop before saving.")

        async def only_the_shop_is_out():  # A service that is slow to answer counts as missing.
            return [(one.missing, one.system) for one in await api.outages(session)] == [("system", "shop")]

        await when(only_the_shop_is_out)
