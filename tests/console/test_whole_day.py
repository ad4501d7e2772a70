"""A coordinator and a new colleague, each at a browser and never at a terminal. The truth is the apps' databases."""

import csv
from urllib.parse import urljoin

import pytest
from playwright.async_api import expect

from handfast import api
from handfast.services.runtime.worker import background
from tests.support.people import add_patients, add_person, assert_replays, key_id, logged, stored

pytestmark = [pytest.mark.slow, pytest.mark.no_settling]

FILE_NAME = "<img src=x onerror=alert(1)> day.csv"
PERSIAN = "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def by_keyboard(page, element, key="Enter"):
    await expect(element).to_be_visible()
    for _ in range(80):
        await page.keyboard.press("Tab")
        if await element.evaluate("element => element === document.activeElement"):
            return await page.keyboard.press(key)
    raise AssertionError("the keyboard does not reach it")


async def give(page, lines):
    await link(page, "Batches").click()
    data = "\n".join(["MRN;Referral No;Reason;Amount", *lines]).encode()
    await page.get_by_label("Worklist").set_input_files({"name": FILE_NAME, "mimeType": "text/csv", "buffer": data})
    await by_keyboard(page, button(page, "Look at the rows"))
    await expect(page.get_by_text("more than one way")).to_be_visible()
    await page.locator("input[value=comma]").check()
    await by_keyboard(page, button(page, "Read it like that"))
    await expect(page.get_by_text("What will happen")).to_be_visible()


async def totals(page, *expected):
    await expect(page.locator("#totals nav a")).to_have_text(list(expected))


async def test_a_whole_day(clinic, open_console, chromium):
    clinic.configure(offers={"Referrals": {"parent": "referral", "key_column": "Referral No"}})
    mrns, complaints = add_patients(clinic, 4), []
    lines = [
        f"{mrns[0]};R-1;Zoë's knee;1,200",
        f"{mrns[1]};R-2;{PERSIAN} <b>hip</b>;20",
        f"{mrns[2]};R-3;=1+1;30",
        "00901;R-4;typo;40",
        "00902;R-5;typo too;50",
        "00903;R-6;not yet registered;60",
        f"{mrns[3]};R-7;bad amount;lots",
    ]

    async def signed_in(key):
        page = await chromium.new_page(base_url=str(visitor.base_url))
        page.set_default_timeout(60_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        await page.goto("/")
        await page.get_by_label("Your key file").set_input_files(key)
        await button(page, "Sign in").click()
        await expect(page.locator(".who")).to_have_text(key.stem)
        return page

    first_key = add_person(clinic, "first")
    clinic.billing.sql(
        "create trigger lose after insert on charges when new.reference = 'R-3' "
        "begin delete from charges where id = new.id; end"
    )
    async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        first = await signed_in(first_key)
        await give(first, lines)
        await expect(first.locator("h1")).to_contain_text(FILE_NAME)
        await expect(first.locator("#bad-rows")).to_contain_text("Row 8")
        await expect(first.locator("#row-2")).to_contain_text("1.200")
        await expect(first.locator("#row-3")).to_contain_text(f"{PERSIAN} <b>hip</b>")
        assert stored(clinic) == ([], [])
        await by_keyboard(first, button(first, "Start 6 rows"))
        await totals(
            first,
            "All 7",
            "Done and checked 2",
            "Check the record 1",
            "Stopped before saving 3",
            "Mistake in the row 1",
        )
        morning = first.url
        clinic.billing.sql("drop trigger lose")

        second = await signed_in(second_key := add_person(clinic, "second"))
        await expect(second.locator("#check")).to_contain_text(
            "Ask developer or first to share it with you, under Colleagues."
        )
        await second.goto(urljoin(morning, "/runs?q=00123"))
        await expect(second.locator("#unsearched")).to_contain_text("Some work is hidden from you")
        await by_keyboard(first, link(first, "Colleagues"))
        await first.get_by_label("Share with").select_option("second")
        await by_keyboard(first, button(first, "Share"))
        await expect(first.get_by_role("status")).to_have_text("Shared with second. Runs: 4. Files: 1.")

        await second.goto(morning)
        await by_keyboard(second, second.get_by_text("I have looked at the records"))
        await second.get_by_label("Nothing was saved").check()
        await by_keyboard(second, button(second, "Record my answer for it"))
        await by_keyboard(second, button(second, "Carry it on"))
        await expect(second.get_by_role("status")).to_have_text("Carried on: 1 of 1.")
        await link(second, "Row 5").click()
        await second.get_by_label("mrn").fill("00123")
        await by_keyboard(second, button(second, "Correct and carry on"))
        await expect(second.locator("h1")).to_contain_text("Done and checked")
        await expect(second.locator("#timeline")).to_contain_text("second corrected mrn")

        lines[3:5], lines[6] = ["00123;R-4;typo;40", "00124;R-5;typo too;50"], f"{mrns[3]};R-7;bad amount;70"
        await give(first, lines)
        await expect(first.locator("#summary")).to_contain_text("Given before, and not repeated: 4 rows")
        await button(first, "Start 3 rows").click()
        await totals(first, "All 7", "Done and checked 6", "Stopped before saving 1")
        clinic.emr.sql("insert into patients values ('P-903', '00903')")
        clinic.billing.sql("insert into accounts (patient_id) values ('P-903')")
        await first.reload()
        await button(first, "Try it again").click()
        await expect(first.locator("h1")).to_contain_text("All done and checked")
        async with first.expect_download() as download:
            await link(first, "as CSV").click()
        with (await (await download.value).path()).open(encoding="utf-8-sig") as file:
            results = list(csv.DictReader(file))
        assert ([row["outcome"] for row in results], results[2]["Reason"]) == (["VERIFIED"] * 7, "'=1+1")

        await link(second, "Batches").click()
        await link(second, "Referrals").click()
        for label, text in {"mrn": "00125", "referral no": "R-8", "reason": "rang in", "amount": "80.00"}.items():
            await second.get_by_label(label).fill(text)
        await second.keyboard.press("Enter")
        await by_keyboard(second, button(second, "Start 1 row"))
        await expect(second.locator("h1")).to_contain_text("All done and checked")

        await link(first, "Runs").click()
        await expect(first.locator("#rows tbody tr")).to_have_count(8)
        await first.get_by_role("searchbox").fill(f"p-{mrns[0]} ZOE")
        await first.keyboard.press("Enter")
        await expect(first.locator("#rows tbody tr")).to_have_count(1)

        assert key_id(second_key) in {signer for signer, _ in await logged(session, "resolution")}
        await assert_replays(session, clinic)
        assert complaints == []
    numbers = [f"R-{number}" for number in range(1, 9)]
    assert stored(clinic) == (numbers, numbers)
    assert (len(clinic.emr.saves_received), len(clinic.billing.saves_received)) == (8, 9)
    assert f"{PERSIAN} <b>hip</b>" in [record["reason"] for record in clinic.emr.records()]
