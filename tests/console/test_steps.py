"""Look-ups, skips, lists, waits and corrections on a run's page. The truth is the app's."""

import re
from contextlib import asynccontextmanager
from html import unescape

import pytest

from handfast import api
from handfast.services.runtime.worker import background
from tests.support.web import HANG_UP, Reply


@pytest.fixture
def at_work(shop, open_console):
    @asynccontextmanager
    async def opened():
        async with shop.connect() as session, background(api.serve(session)), open_console(session) as visitor:
            await visitor.get(visitor.link)
            yield session, visitor

    return opened


def text_of(page):
    return " ".join(unescape(re.sub("<[^>]*>", "", page)).split())


def form_in(page, action):
    """The address of a form, and its fields as a browser would send them untouched."""
    address, form = re.search(rf'action="(\S+/{action})"(.*?)</form>', page, re.DOTALL).groups()
    fields = re.findall(r'type="(?:hidden|text)" name="(.*?)" value="(.*?)"', form)
    fields += re.findall(r'<select name="(.*?)">.*?value="(\w*)" selected', form)
    return address, {name: unescape(value) for name, value in fields}


async def test_a_page_says_what_was_found_skipped_tried_again_and_handed_back(shop, at_work):
    shop.configure(patience=60)
    shop.define(title="Order {order_no} for {name}", labels={"customer_no": "Customer number", "billable": "To bill"})
    shop.app.save("customers", {"email": "kim@example.org", "name": "K.", "account": 1})
    shop.app.answer_saves("lines", Reply({}, 429))
    async with at_work() as (session, visitor):
        run_id = (await api.run(session, shop.parent, shop.params(billable=False))).run_id
        page = text_of(await visitor.sees(f"/runs/{run_id}", "Download the receipt"))
        item = text_of((await visitor.get(f"/runs/{run_id}/steps/reserve:1")).text)
        assert (await visitor.get(f"/runs/{run_id}/steps/reserve:3")).status_code == 404
    for said in (
        "Order SO-1 for Kim Done and checked",
        "Results Customer numberC-0001",
        "account in shop Looked up",
        "tiergold",
        "customer in shop Found, nothing saved",
        "Skipped It is done only when To bill is true.",
        "Item 2 nut22 Done and checked",
        "Item 2 was done and checked.",
    ):
        assert said in page
    assert "It was tried 2 times" in item and "Attempt 2: The save to shop began." in item


async def test_a_waiting_step_says_for_what_and_until_when_and_is_not_in_the_inbox(shop, at_work):
    shop.configure(patience=600)
    shop.app.meddle = lambda request: Reply({}, 503)
    async with at_work() as (session, visitor):
        run_id = await api.submit(session, shop.parent, shop.params())
        page = text_of(await visitor.sees(f"/runs/{run_id}", "It goes on by itself"))
        until = (await api.status(session, run_id)).steps[0].waiting_until.astimezone()
        assert "Waiting for shop" in page and "HTTP 503" in page and f"until {until:%-d %b, %H:%M:%S}" in page
        assert "Nothing needs you" in (await visitor.get("/")).text
        await visitor.sees("/runs?state=waiting", run_id)
        shop.app.meddle = lambda request: None
        assert "by itself" not in await visitor.sees(f"/runs/{run_id}", "Download the receipt")


async def test_a_refusal_is_shown_as_text_and_an_item_and_an_input_are_corrected(shop, at_work):
    shop.define(labels={"amount": "Fee"})
    refusal = Reply({"sku": ["<b>no such part</b>\u202e"]}, 422)
    shop.app.meddle = lambda request: request.method == "POST" and request.fields.get("sku") == "nut" and refusal
    async with at_work() as (session, visitor):
        run_id = (await api.run(session, shop.parent, shop.params())).run_id
        await visitor.sees("/", "no such part")
        page = (await visitor.get(f"/runs/{run_id}")).text
        assert "&lt;b&gt;no such part&lt;/b&gt;\\u202e" in page
        address, form = form_in(page, "correct")
        assert form.keys() - {"token", "revision"} == {"item.sku", "item.count", "input.amount", "input.billable"}

        assert "You changed nothing" in (await visitor.post(address, data=form)).text
        assert "You changed nothing" in (await visitor.post(address, data=form | {"input.order_no": "SO-9"})).text
        assert "You changed nothing" in (await visitor.post(address, data=form | {"item.sku": "nut "})).text
        page = (await visitor.post(address, data=form | {"item.sku": "washer", "input.amount": "a lot"})).text
        assert '"alert">Fee must be' in page and form_in(page, "correct")[1]["item.sku"] == "washer"
        assert '"alert">count must be' in (await visitor.post(address, data=form | {"item.count": "two"})).text
        await visitor.post(address, data=form | {"item.sku": "washer\xa0", "input.amount": " 13.00\t"})
        assert "carried the run on" in (await visitor.post(address, data=form | {"item.sku": "pin"})).text

        page = await visitor.sees(f"/runs/{run_id}", "Download the receipt")
        assert "corrected Fee, item 2 of parts" in page and "Download the earlier receipt" in page
    assert [line["sku"] for line in shop.app.tables["lines"]] == ["bolt", "washer"]
    assert [invoice["amount"] for invoice in shop.app.tables["invoices"]] == ["13.00"]


async def test_an_item_is_approved_and_reconciled(shop, at_work):
    shop.app.save("customers", {"email": "kim@example.org", "name": "Kim", "account": 1})
    async with at_work() as (session, visitor):
        run_id = await api.submit(session, shop.parent, shop.params(billable=False), approval_mode="each_item")
        chosen = re.search('name="chosen" value="(.*?)"', await visitor.sees("/", "reserve, item 1"))[1]
        await visitor.submit("/approve", chosen=chosen)
        address, form = form_in(await visitor.sees(f"/runs/{run_id}", "reserve:2/answer"), "answer")
        shop.app.answer_saves("lines", HANG_UP)
        assert "You approved reserve, item 2." in (await visitor.post(address, data=form | {"answer": "approve"})).text
        address, form = form_in(await visitor.sees(f"/runs/{run_id}", "Record my answer"), "reconcile")
        assert "Ready to carry on" in (await visitor.post(address, data=form | {"finding": "not_saved"})).text
    assert [line["sku"] for line in shop.app.tables["lines"]] == ["bolt"]


async def test_other_changes_are_accepted_only_with_each_possible_duplicate_ticked(shop, at_work):
    def with_a_colleagues(request):
        shop.app.save("invoices", request.fields | {"order": "SO-7"})
        return shop.app.serve(request)

    shop.app.answer_saves("invoices", with_a_colleagues)
    async with at_work() as (session, visitor):
        run_id = (await api.run(session, shop.parent, shop.params())).run_id
        page = (await visitor.get(f"/runs/{run_id}")).text
        address, form = form_in(page, "reconcile")
        form |= {"finding": "saved", "accept_other_changes": "on"}
        assert "tick it only if it is no copy" in (await visitor.post(address, data=form)).text
        ticks = re.findall('name="not_duplicates" value="(.*?)"', page)
        assert ticks == ["invoices:1"]
        assert "accepted the other changes" in (await visitor.post(address, data=form | {"not_duplicates": ticks})).text
    assert len(shop.app.saves("invoices")) == 1


@pytest.mark.slow
async def test_a_run_of_500_items_is_a_short_page_that_opens_where_it_stopped(shop, at_work):
    shop.app.meddle = lambda request: (
        request.method == "POST" and request.fields.get("sku") == "p-250" and Reply({}, 422)
    )
    parts = [{"sku": f"p-{number}", "count": 1} for number in range(1, 501)]
    async with at_work() as (session, visitor):
        run_id = (await api.run(session, shop.parent, shop.params(parts=parts))).run_id
        page = (await visitor.get(f"/runs/{run_id}")).text
        last = (await visitor.get(f"/runs/{run_id}?items=reserve&page=99")).text
    assert re.findall(r'id="item-reserve:(\d+)"', page) == [str(number) for number in range(241, 261)]
    assert len(page) < 40_000 and page.count('id="entry-') < 20
    assert "Items 1 to 249 were done and checked" in page and "Not started: 250" in page and "p-500" in last
