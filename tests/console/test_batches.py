"""Files and typed rows, through a browser with no scripts. The truth is the apps'."""

import asyncio
import re
import tempfile
from html import unescape

import pytest

from handfast import api
from handfast.services.runtime.worker import background
from tests.operations.worklist.test_running import referrals, work
from tests.support.people import add_patients, add_person, stored

pytestmark = pytest.mark.no_settling

HEADINGS = "MRN,Referral No,Reason,Amount"


@pytest.fixture
def clinic(clinic):
    clinic.configure(offers={"Referrals": {"parent": "referral", "key_column": "Referral No"}})
    return clinic


async def give(visitor, lines, name="day.csv", process="Referrals"):
    token = re.search('name="token" value="(.*?)"', (await visitor.get("/")).text)[1]
    data = lines if isinstance(lines, bytes) else "\n".join([HEADINGS, *lines]).encode()
    return await visitor.post("/uploads", data={"token": token, "process": process}, files={"file": (name, data)})


async def start(visitor, preview):
    return (await visitor.submit(f"{preview.url.path}/start")).url.path


@pytest.mark.slow
async def test_a_batch_waits_for_serve_and_goes_on_after_the_console_restarts(clinic, open_console):
    lines = [f"{mrn},R-{mrn},knee,1" for mrn in add_patients(clinic, 6)]
    async with clinic.connect() as session, open_console(session) as visitor:
        await visitor.get(visitor.link)
        batch = await start(visitor, await give(visitor, lines))
        await visitor.sees(batch, "Running <strong>4")
        await visitor.sees(batch, "Nothing is running to save to billing or emr")
    assert stored(clinic) == ([], [])
    async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        await visitor.get(visitor.link)
        await visitor.sees(batch, "All done and checked")
        again = await give(visitor, lines, "copy.csv")
        assert "See how these rows stand" in again.text and await start(visitor, again) == batch
        assert (await visitor.get(f"/runs?batch={batch[-32:]}&q=R-00503")).text.count('id="run-') == 1
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == len(clinic.emr.records()) == 6


async def test_a_batch_that_keeps_stopping_pauses_until_a_person_carries_it_on(clinic, open_console):
    lines = [f"{500 + number:05},R-{number},knee,1" for number in range(10)]
    async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        await visitor.get(visitor.link)
        batch = await start(visitor, await give(visitor, lines))
        await visitor.sees(batch, "Paused, because 5 rows stopped")
        await visitor.sees(batch, "give a corrected file")
        await asyncio.sleep(0.5)  # For the list of runs to have the last of them.
        chosen = re.findall('name="chosen" value="(.*?)"', (await visitor.get(batch)).text)
        chosen = list(dict.fromkeys(chosen))
        assert 5 <= len(chosen) < 10
        add_patients(clinic, 10)
        await api.reconcile(session, *chosen[0].split()[:2], "handled_outside")
        page = (await visitor.submit(f"{batch}/together", decision="resume", chosen=chosen)).text
        assert f"Carried on: {len(chosen) - 1} of {len(chosen)}." in page and "Left as they were: 1." in page
        await visitor.submit(f"{batch}/carry-on")
        await visitor.sees(batch, "Done and checked <strong>9")
    assert len(clinic.emr.records()) == len(clinic.billing.records()) == 9


async def test_a_console_that_takes_no_files_does_not_ask_for_a_corrected_one(clinic, open_console):
    clinic.configure(offers={})
    async with clinic.connect() as session, open_console(session) as visitor:
        await visitor.get(visitor.link)
        await work(session, clinic, ["0" + referrals(clinic, 1)[0]])
        [done] = await api.batches(session)
        assert "corrected file" not in await visitor.sees(f"/batches/{done.batch_id}", "open each row and correct it")


async def test_a_correction_that_cannot_be_made_says_why_though_other_stopped_rows_are_left(clinic, open_console):
    clinic.billing.sql("delete from accounts where patient_id = 'P-7001'")
    async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        await visitor.get(visitor.link)
        batch = await start(visitor, await give(visitor, ["00123,R-1,knee,1", "00900,R-2,hip,1"]))
        await visitor.sees(batch, "Stopped partway <strong>1")
        await visitor.sees(batch, "Stopped before saving <strong>1")
        page = (await give(visitor, ["00123,R-1,ankle,1", "00900,R-2,hip,1"])).text
    assert "The input reason cannot be changed" in page and "Try stopped rows again too</button>" in page


async def test_a_row_that_was_declined_is_not_said_to_be_partly_saved(clinic, open_console):
    clinic.configure(approval="each_item")
    async with clinic.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        await visitor.get(visitor.link)
        batch = await start(visitor, await give(visitor, ["00123,R-1,knee,1"]))
        run_id = re.search(r"/runs/(\w+)", await visitor.sees(batch, "Waiting for a person"))[1]
        await api.decline(session, run_id, "intake")
        for address in (batch, "/batches"):
            assert "partway" not in await visitor.sees(address, "Stopped on purpose <strong>1")
    assert stored(clinic) == ([], [])


async def test_uploads_past_a_limit_are_refused_and_none_touches_the_disk(clinic, open_console, monkeypatch):
    elsewhere = add_person(clinic, "elsewhere", ["emr"])
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", None)
    async with clinic.connect() as session, open_console(session) as visitor:
        await visitor.get(visitor.link)
        too_large = await give(visitor, b"x" * (21 << 20))
        assert (too_large.status_code, "at most 20 MiB" in too_large.text) == (413, True)
        too_long = await give(visitor, [f"00123,R-{number},a long enough reason,1" for number in range(50_001)])
        assert "50,000 rows" in too_long.text
        assert (await visitor.submit(f"{too_long.url.path}/start")).status_code == 409
        assert "cannot be started" in (await give(visitor, b"PK\x03\x04\xff", "day.xlsx")).text
        assert (await give(visitor, [], process="../referral")).status_code == 404
        assert (await visitor.submit("/uploads", process="Referrals")).status_code == 400

        own = await give(visitor, ["00123,R-1,knee,1"])
        await visitor.sign_in(elsewhere)
        assert "Your key is not for its systems" in (await visitor.get("/batches")).text
        assert (await give(visitor, ["00123,R-1,knee,1"])).status_code == 409
        assert (await visitor.get(own.url.path)).status_code == 404
        assert await api.batches(session) == []


async def test_one_order_is_typed_with_its_lines_and_typing_it_again_repeats_nothing(shop, open_console):
    shop.configure(offers={"Orders": {"parent": "job", "group_by": "Order No"}})
    shop.define(labels={"account_no": "Account number"})
    typed = {f"input.{name}": text for name, text in shop.params(billable="true").items() if name != "parts"}
    typed |= {"input.sku.1": "bolt", "input.count.1": "4", "input.sku.3": 'a "nut", large', "input.count.3": "2"}
    own = add_person(shop, "own")
    async with shop.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        await visitor.sign_in(own)
        assert set(typed) < set(re.findall('name="(.*?)"', (await visitor.get("/one-row?process=Orders")).text))
        longer = unescape((await visitor.submit("/one-row", process="Orders", more="yes", **typed)).text)
        assert "Item 6" in longer and 'a "nut", large' in longer
        assert "Fill the form in first" in (await visitor.submit("/one-row", process="Orders")).text
        other_heading = b"Acct,Order No,Email,Name,Amount,Billable,SKU,Count\nA-1,SO-1,k@example.org,K,1,no,nut,1"
        assert "Which column holds Account number?" in (await give(visitor, other_heading, process="Orders")).text
        wrong = await visitor.submit("/one-row", process="Orders", **typed | {"input.count.3": "two"})
        assert "cannot be started" in wrong.text and "/start" not in wrong.text
        for _ in range(2):
            batch = await start(visitor, await visitor.submit("/one-row", process="Orders", **typed))
            page = await visitor.sees(batch, "All done and checked")
        assert "Account number" in page and "account_no" not in page
        assert re.search("Started .* by own ", (await visitor.get(re.search("/runs/\\w+", page)[0])).text)
    assert [(line["sku"], line["count"]) for line in shop.app.tables["lines"]] == [("bolt", 4), ('a "nut", large', 2)]
    assert len(shop.app.saves("invoices")) == 1


async def test_a_column_that_only_some_rows_need_is_matched_under_another_heading(shop, open_console):
    shop.configure(offers={"Orders": {"parent": "job", "group_by": "Order No"}})
    data = b"Account No,Order No,Email,Name,Fee,Billable,SKU,Count\nA-1,SO-1,k@example.org,K,12.50,yes,nut,1"
    async with shop.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        await visitor.get(visitor.link)
        preview = await give(visitor, data, process="Orders")
        assert "cannot be started" in preview.text
        assert re.findall('<select name="(.*?)"', preview.text) == ["columns.amount"]
        preview = await visitor.submit(f"{preview.url.path}/answers", **{"columns.amount": "Fee"})
        assert "another heading" not in preview.text
        await visitor.sees(await start(visitor, preview), "All done and checked")
    assert [invoice["amount"] for invoice in shop.app.tables["invoices"]] == ["12.50"]
