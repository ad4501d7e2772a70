import asyncio
import re

import pytest
from playwright.async_api import expect

from handfast import api
from handfast.services.runtime.worker import background
from tests.support.looks import screenshot
from tests.support.people import add_person, assert_replays, key_id, logged, saves_late, stored

pytestmark = pytest.mark.no_settling

MARKUP = "<img src=x onerror=alert(1)>\u202e"


async def test_a_coordinator_signs_in_approves_reconciles_and_resumes(clinic, open_console, page):
    clinic.configure(approval="each_item")
    own, land = add_person(clinic, "coordinator"), saves_late(clinic.emr)
    fetched, complaints = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        await page.goto(str(visitor.base_url))
        await page.get_by_label("Your key file").set_input_files(own)
        await page.get_by_role("button", name="Sign in").click()
        await expect(page.get_by_text("Nothing needs you")).to_be_visible()

        await api.submit(session, clinic.parent, clinic.params(reason=MARKUP))
        await expect(page.get_by_text("<img src=x onerror=alert(1)>\\u202e")).to_be_visible()
        await page.get_by_role("checkbox").check()
        await page.get_by_role("button", name="Approve the ticked saves").click()

        await page.get_by_role("link", name="Check the record").click()
        await expect(page.locator(".panel .difference")).to_contain_text("Not there in referrals")
        await page.get_by_label("It is saved").check()
        await page.locator(".panel").get_by_label("Note").fill("On the chart")
        await page.get_by_role("button", name="Record my answer").click()
        await expect(page.get_by_role("alert")).to_contain_text("cannot confirm the save")
        await expect(page.locator(".panel").get_by_label("Note")).to_have_value("On the chart")

        land()
        await page.get_by_label("It is saved").check()
        await page.get_by_role("button", name="Record my answer").click()
        await page.get_by_role("button", name="Carry on").click()
        await expect(page.locator(".panel")).to_contain_text("P-7001 confirmed by intake")
        await page.get_by_role("button", name="Approve", exact=True).click()
        await expect(page.locator("h1")).to_contain_text("Done and checked")

        signers = {signer for slot in ("answer", "resolution") for signer, _ in await logged(session, slot)}
        assert signers == {key_id(own)}
        await assert_replays(session, clinic)
        assert complaints == []
    assert stored(clinic) == (["R-1"], ["R-1"])
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 1
    assert all(url.startswith(str(visitor.base_url)) for url in fetched)


@pytest.mark.slow
async def test_by_keyboard_several_are_approved_and_live_changes_move_no_tick(clinic, open_console, page):
    clinic.configure(approval="each_item")

    async def tab_to(element):
        for _ in range(30):
            await page.keyboard.press("Tab")
            if await element.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError("the keyboard does not reach it")

    async with clinic.connect() as session, open_console(session) as visitor:

        async def ask(number):
            params = clinic.params(mrn=f"0012{number}", referral_no=f"R-{number}")
            return (await api.run(session, clinic.parent, params)).run_id

        def box(number):
            return page.get_by_role("listitem").filter(has_text=f"R-{number}").get_by_role("checkbox")

        overtaken, *_ = [await ask(number) for number in (3, 4, 5)]
        await page.goto(visitor.link)
        for number in (3, 5):
            await tab_to(box(number))
            await page.keyboard.press("Space")
        await api.decline(session, overtaken, "intake")
        await ask(6)
        await expect(box(6)).to_be_visible()
        await expect(box(3)).to_have_count(0)
        await expect(box(5)).to_be_focused()
        assert [await box(number).is_checked() for number in (4, 5, 6)] == [False, True, False]

        await tab_to(box(6))
        await page.keyboard.press("Space")
        await tab_to(page.get_by_role("button", name="Approve the ticked saves"))
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_have_text("You approved 2 saves.")
        await expect(page.get_by_text("confirmed by intake")).to_have_count(2)
    await expect(page.get_by_text("The console does not answer")).to_be_visible()
    assert stored(clinic) == (["R-5", "R-6"], [])


@pytest.mark.slow
async def test_the_demo_opens_on_a_batch_under_way(deployment, page):
    demo = deployment.until_ready(deployment.start("demo", "--console"))
    await page.set_viewport_size({"width": 1100, "height": 900})
    await page.goto(re.search(r"sign in at (\S+)", demo.output.read_text())[1])
    await expect(page.locator("h1")).to_have_text("morning.csv Under way")
    totals = ["All 20", "Done and checked 10", "Check the record 2", "Stopped before saving 2", "Mistake in the row 1"]
    await expect(page.locator("#totals nav a")).to_have_text([*totals, "Waiting for a person 5"])
    await screenshot(page, "demo", full_page=False)

    await page.get_by_role("link", name="Answer in the inbox").click()
    await page.get_by_role("button", name="Tick all").click()
    await page.get_by_role("button", name="Approve the ticked saves").click()
    await expect(page.get_by_role("status")).to_have_text("You approved 5 saves.")
    demo.terminate()
    assert await asyncio.to_thread(demo.wait, 60) == 0
