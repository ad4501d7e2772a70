"""Two people, each signed in at a browser of their own, with the same work open."""

from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from handfast import api
from handfast.demo import apps
from handfast.services.runtime.worker import background
from tests.support.people import add_patients, add_person, key_id, logged, stored

pytestmark = pytest.mark.no_settling


@pytest.fixture
def two_people(clinic, open_console, chromium):
    keys = add_person(clinic, "first"), add_person(clinic, "second")

    @asynccontextmanager
    async def signed_in():
        pages, complaints = [], []
        async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
            for key in keys:
                page = await chromium.new_page(base_url=str(visitor.base_url))  # It shares no cookie.
                page.set_default_timeout(60_000)
                page.on("console", lambda message: complaints.append(message.text))
                page.on("pageerror", complaints.append)
                await page.goto("/")
                await page.get_by_label("Your key file").set_input_files(key)
                await button(page, "Sign in").click()
                await expect(page.locator(".who")).to_have_text(key.stem)
                pages.append(page)
            yield session, *pages
            assert complaints == []

    return signed_in


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def middle(element):
    box = await element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def caught_up(page):
    """Returns once the page has dealt with a copy of itself that was fetched after this call."""
    for _ in range(2):
        await page.evaluate("document.body.dataset.version = 'old'")
        await expect(page.locator("body")).not_to_have_attribute("data-version", "old")


async def ask(session, clinic, **changes):
    return (await api.run(session, clinic.parent, clinic.params(**changes), approval_mode="each_item")).run_id


@pytest.mark.slow
async def test_the_next_step_never_takes_the_place_of_the_one_being_read(clinic, two_people):
    async with two_people() as (session, first, second):
        run_id = await ask(session, clinic)
        for page in (first, second):
            await page.goto(f"/runs/{run_id}")
        note = second.locator(".panel").get_by_label("Note")
        await note.fill("Checked with the ward")
        pointer = await middle(button(second, "Approve"))

        await button(first, "Approve").click()
        await expect(first.locator(".panel")).to_contain_text("confirmed by intake")
        await caught_up(second)
        await second.mouse.click(*pointer)
        await caught_up(second)
        assert len(await logged(session, "answer")) == 1
        await expect(second.locator(".panel")).to_contain_text("first approved step intake.")
        await expect(note).to_have_value("Checked with the ward")

        await button(second, "Show the latest").click()
        await expect(second.get_by_text("The note that you typed")).to_contain_text("Checked with the ward")
        await expect(note).to_have_value("")
        # The second half of a double click, whose first half was on the page before.
        await button(second, "Approve").dispatch_event("click", {"detail": 2})
        await caught_up(second)
        assert stored(clinic) == (["R-1"], [])

        await button(second, "Approve").click()
        await expect(second.locator("h1")).to_contain_text("Done and checked")
        signers = [signer for signer, _ in await logged(session, "answer")]
        assert signers == [key_id(clinic.folder / f"{name}.pem") for name in ("first", "second")]
    assert stored(clinic) == (["R-1"], ["R-1"])


@pytest.mark.slow
async def test_an_answer_from_the_page_as_it_was_does_not_close_a_settled_run(clinic, two_people):
    clinic.emr.behaviour = apps.lies
    async with two_people() as (session, first, second):
        run_id = (await api.run(session, clinic.parent, clinic.params())).run_id
        clinic.emr.behaviour = apps.behaves
        await second.route("**/version", lambda route: None)  # No update gets through, as on a slow link.
        for page in (first, second):
            await page.goto(f"/runs/{run_id}")
        await second.get_by_label("I dealt with it outside").check()
        await second.locator(".panel").get_by_label("Note").fill("Rang the desk")

        await first.get_by_label("Nothing was saved").check()
        await button(first, "Record my answer").click()
        await expect(button(first, "Carry on")).to_be_visible()
        await button(second, "Record my answer").click()
        await expect(second.get_by_role("alert")).to_contain_text("first found that nothing was saved")
        await expect(second.get_by_text("The note that you typed")).to_contain_text("Rang the desk")

        await button(second, "Carry on").click()
        await expect(first.locator(".panel")).to_contain_text("second carried the run on")
        await expect(button(first, "Carry on")).to_have_count(0)
        assert (await api.resume(session, run_id)).outcome == "VERIFIED"
    assert stored(clinic) == (["R-1"], ["R-1"])


@pytest.mark.slow
async def test_a_note_for_a_cancel_outlives_someone_elses_cancel(clinic, two_people):
    async with two_people() as (session, first, second):
        run_id = await ask(session, clinic)
        for page, note in [(second, "Wrong amount"), (first, "Wrong patient")]:
            await page.goto(f"/runs/{run_id}")
            await page.get_by_text("Cancel this run").click()
            await page.locator("#cancel").get_by_label("Note").fill(note)
        await button(first, "Cancel the run").click()
        await caught_up(second)
        await expect(second.locator("#cancel").get_by_label("Note")).to_have_value("Wrong amount", timeout=5000)
        await expect(second.locator("#cancel")).to_contain_text("first cancelled the run.")
        await expect(button(second, "Cancel the run")).to_have_count(0)


@pytest.mark.slow
async def test_no_row_of_the_inbox_moves_until_the_person_asks(clinic, two_people):
    patients = add_patients(clinic, 4)

    def row(page, number):
        return page.locator("#approval li").filter(has_text=f"R-{number}").filter(has_text="intake in")

    async def places():
        return [await row(second, number).bounding_box() for number in range(3)]

    async with two_people() as (session, first, second):
        for number in range(3):
            await ask(session, clinic, mrn=patients[number], referral_no=f"R-{number}")
        for page in (first, second):
            await page.goto("/")
        for number in (0, 2):
            await row(second, number).get_by_role("checkbox").check()
        before, submit = await places(), await middle(button(second, "Approve the ticked saves"))

        # The first row goes, and its run's next step belongs exactly where it was.
        await row(first, 0).get_by_role("checkbox").check()
        await button(first, "Approve the ticked saves").click()
        await expect(second.get_by_text("confirmed by intake")).to_be_visible()
        assert (await places(), await middle(button(second, "Approve the ticked saves"))) == (before, submit)
        await expect(row(second, 0)).to_contain_text("first approved step intake.")

        # A record to check belongs above them all.
        clinic.emr.behaviour = apps.lies
        await api.run(session, clinic.parent, clinic.params(mrn=patients[3], referral_no="R-3"))
        clinic.emr.behaviour = apps.behaves
        await caught_up(second)
        assert await places() == before

        await button(second, "Show the latest").click()
        await expect(second.get_by_role("link", name="Check the record")).to_be_visible()
        await expect(row(second, 0)).to_have_count(0)
        await button(second, "Approve the ticked saves").click()
        await expect(second.get_by_role("status")).to_have_text("You approved 1 save.")
        await expect(second.get_by_text("confirmed by intake")).to_have_count(2)
    assert stored(clinic) == (["R-0", "R-2"], [])
