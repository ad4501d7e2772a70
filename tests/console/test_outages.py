"""What the console says and does while something is down."""

import asyncio
import re
import signal
import time

import pytest
from playwright.async_api import expect

from handfast import api
from handfast.operations.people import decisions
from handfast.services.lookout import lookout
from handfast.services.nats import presence
from handfast.services.runtime.worker import background
from tests.support.faults import freeze
from tests.support.people import logged, refused
from tests.support.servers import plain_server
from tests.support.web import Reply


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(presence, "BEAT_S", 0.3)
    monkeypatch.setattr(presence, "GONE_AFTER_S", 2)
    monkeypatch.setattr(lookout, "LOOK_EVERY_S", 0.2)


async def until_gone(visitor, text):
    async with asyncio.timeout(60):
        while text in (await visitor.get("/")).text:
            await asyncio.sleep(0.1)


@pytest.mark.slow
async def test_a_banner_names_what_is_not_running_and_what_is_waited_for(shop, open_console, quick_beats):
    shop.configure(patience=600)
    shop.app.meddle = lambda request: Reply({}, 503)
    async with shop.connect() as session, open_console(session) as visitor:
        await visitor.get(visitor.link)
        await visitor.sees("/", "Nothing is running to save to shop, or to check records in shop, or to start steps")
        async with shop.connect() as other, background(api.serve(other, ["admission", "receipt", "verifier"])):
            await api.submit(session, shop.parent, shop.params())
            await visitor.sees("/runs", "Nothing is running to save to shop.")
            page = await visitor.sees("/runs", "Waiting for shop.")
            assert "1 step is waiting" in page and "shop is not available" not in page
            assert "The records could not be read: the system answered HTTP 503" in page
            found = [(one.missing, one.system, one.waiting_steps) for one in await api.outages(session)]
            assert found == [("executor", "shop", 0), ("system", "shop", 1)]

            shop.app.meddle = lambda request: None
            async with shop.connect() as third, background(api.serve(third, ["executor"])):
                await until_gone(visitor, "Nothing is running")
                await until_gone(visitor, "Waiting for shop")
            await visitor.sees("/", "Nothing is running to save to shop.")
    assert "No verifier is running for shop." in shop.cli("outages", expect=1).stdout


@pytest.mark.slow
@pytest.mark.no_settling
async def test_a_banner_is_not_held_back_while_a_question_is_in_sight(clinic, open_console, page, quick_beats):
    async with clinic.connect() as session, open_console(session) as visitor:
        async with clinic.connect() as other, background(api.serve(other)):
            await api.run(other, clinic.parent, clinic.params(), approval_mode="each_item")
            await visitor.get(visitor.link)
            await until_gone(visitor, "Nothing is running")
            await page.goto(str(visitor.base_url))
            await page.get_by_label("Your key file").set_input_files(clinic.data_dir / "keys/person.pem")
            await page.get_by_role("button", name="Sign in").click()
            await page.get_by_role("checkbox").check()
            place = await page.get_by_role("checkbox").bounding_box()
        await expect(page.get_by_text("Nothing is running to save to billing or emr")).to_be_visible()
        assert await page.get_by_role("checkbox").bounding_box() == place


@pytest.mark.slow
async def test_a_person_at_the_hub_hears_each_sites_services(running):
    async with running.desk.connect() as session, session.open_log() as host:
        heard = presence.Presence(host.bus)
        services = [(service, system) for service in ("executor", "verifier") for system in ("emr", "billing")]
        async with heard.listening(), asyncio.timeout(60):
            while not all(heard.is_heard(*one) for one in services):
                await asyncio.sleep(0.1)
        assert await api.outages(session) == []
    async with running.portal.connect() as session:
        with refused("nats.denied"):
            await api.outages(session)


@pytest.mark.slow
@pytest.mark.no_settling
async def test_with_the_log_down_a_click_fails_at_once_and_keeps_the_note_and_the_ticks(
    clinic, open_console, page, monkeypatch
):
    async def fails(button, saying):
        began = time.monotonic()
        await page.get_by_role("button", name=button, exact=True).click()
        await expect(page.get_by_role("alert")).to_contain_text(saying)
        print(f"{button}: failed after {time.monotonic() - began:.1f} s")

    clinic.configure(approval="each_item")
    with plain_server(clinic) as server:
        async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
            first, second = [
                (await api.run(session, clinic.parent, clinic.params(mrn=mrn))).run_id for mrn in ("00123", "00124")
            ]
            await page.goto(visitor.link)
            await visitor.sign_in(clinic.data_dir / "keys/person.pem")
            token = re.search('name="token" value="(.*?)"', (await visitor.get("/")).text)[1]
            await page.get_by_role("checkbox").first.check()
            freeze(server)  # Worse than a crash: the connection stays open.
            await fails("Approve the ticked saves", "nothing was recorded")
            await expect(page.get_by_role("checkbox").first).to_be_checked()
            await expect(page.locator("#log-down")).to_be_visible()
            scriptless = await visitor.post(f"/runs/{first}/cancel", data={"token": token, "note": "<b>Twice"})
            assert scriptless.status_code == 503 and "&lt;b&gt;Twice</textarea>" in scriptless.text
            server.send_signal(signal.SIGCONT)
            await expect(page.locator("#log-down")).to_be_hidden()
            assert await logged(session, "answer") == await logged(session, "stop") == []

            await page.goto(str(visitor.base_url.join(f"/runs/{second}")))
            await page.locator(".panel").get_by_label("Note").fill("Checked with the ward")
            sealed_note = decisions.sealed_note

            async def then_down(*arguments):
                freeze(server)
                return await sealed_note(*arguments)

            monkeypatch.setattr(decisions, "sealed_note", then_down)
            await fails("Approve", "may or may not have been recorded")
            monkeypatch.undo()
            await expect(page.locator(".panel").get_by_label("Note")).to_have_value("Checked with the ward")
            server.send_signal(signal.SIGCONT)
