"""Every page, with a day's volume, in both themes and at two widths. HANDFAST_SCREENSHOTS=FOLDER keeps pictures."""

import asyncio
import itertools

import pytest
from playwright.async_api import expect

from handfast import api
from handfast.services.runtime.worker import background
from tests.support.looks import screenshot, violations
from tests.support.people import add_person
from tests.support.web import HANG_UP, Reply

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NAMES = [
    "Zoë Müller",
    "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627 \u0645\u062d\u0645\u062f\u06cc",
    "क्\u200dषमा",
    "王小明",
    "Northern Lights Agricultural Machinery 👩\u200d🌾",
]
WORDS = {
    "title": "Order {order_no} for {name}",
    "step_labels": {
        "account": "Look up the account",
        "customer": "Find or add the customer",
        "reserve": "Reserve a part",
        "invoice": "Send the invoice",
    },
    "labels": {
        "order_no": "Order",
        "account_no": "Account",
        "name": "Name",
        "email": "Email",
        "amount": "Amount",
        "billable": "Billable",
        "sku": "Part",
        "count": "How many",
        "customer_id": "Customer",
        "customer_no": "Customer number",
        "invoice_no": "Invoice number",
        "line_id": "Line",
    },
}


def orders(first, count):
    lines = ["Order No,Name,SKU,Count,Amount,Billable,Email,Account No,Notes"]
    for number, part in itertools.product(range(first, first + count), ("bolt", "nut")):
        amount, name = "n/a" if number == first + 7 else f"{number}.50", NAMES[number % 5]
        sku = "wsaher" if number % 11 == 0 and part == "nut" else part
        lines.append(f"SO-{number},{name},{sku},2,{amount},{'yes' if number % 3 else 'no'},c{number}@example.org,A-1,")
    return "\n".join(lines).encode()


def a_hard_day(app):
    def meddle(request):
        fields = request.fields if request.method == "POST" else {}
        if fields.get("sku") == "wsaher":
            return Reply({"sku": ["No such part: wsaher."]}, 422)
        if request.path == "/invoices" and fields.get("order") == "SO-103":
            return HANG_UP
        if request.path == "/invoices" and fields.get("order") == "SO-104":
            app.save("invoices", fields | {"order": "SO-9"})
        return Reply({}, 503) if request.query.get("number") == "A-2" else None

    return meddle


async def test_every_page_fits_and_axe_finds_nothing(shop, open_console, chromium):
    shop.define(**WORDS)
    shop.configure(patience=3600, offers={"Orders": {"parent": "job", "group_by": "Order No"}})
    shop.app.meddle, key, pages = a_hard_day(shop.app), add_person(shop, "coordinator"), {}
    page = await chromium.new_page()
    page.set_default_timeout(120_000)
    problems = []

    async def look(name):
        await page.wait_for_load_state()
        for theme, width in [("light", 1280), ("dark", 1280), ("light", 375), ("dark", 375)]:
            await page.emulate_media(color_scheme=theme)
            await page.set_viewport_size({"width": width, "height": 800})
            await screenshot(page, f"{name}-{theme}-{width}")
            if await page.evaluate("document.documentElement.scrollWidth") > width:
                problems.append((name, width, "scrolls sideways"))
            if (theme, width) in [("light", 1280), ("dark", 375)]:
                await page.evaluate("window.shut = document.querySelectorAll('details:not([open])')")
                await page.evaluate("shut.forEach(one => one.open = true)")
                problems.extend((name, theme, *found) for found in await violations(page))
                await page.evaluate("shut.forEach(one => one.open = false)")

    async def give(data):
        await page.goto(f"{address}/batches")
        await page.get_by_label("Worklist").set_input_files(
            {"name": "Orders, 3 March.csv", "mimeType": "text/csv", "buffer": data}
        )
        await page.get_by_role("button", name="Look at the rows").click()

    async with shop.connect() as session, background(api.serve(session)), open_console(session) as visitor:
        address = str(visitor.base_url).rstrip("/")
        await page.goto(address)
        await look("sign-in")
        await page.get_by_label("Your key file").set_input_files(key)
        await page.get_by_role("button", name="Sign in").click()
        await expect(page.get_by_text("Nothing needs you")).to_be_visible()

        await give(orders(100, 3).replace(b"100.50", b'"1,200"').replace(b".50", b""))
        await look("upload-question")
        await give(orders(100, 40))
        await expect(page.locator("#rows")).to_be_visible()
        for name in NAMES:
            await expect(page.locator("#rows")).to_contain_text(name)
        await look("upload")
        await page.get_by_role("button", name="Start 78 rows").click()
        await expect(page.locator("h1")).to_contain_text("Some rows are not done", timeout=300_000)
        pages["batch"] = page.url.removeprefix(address)

        async def run_page(words, **filters):
            return f"/runs/{(await api.search(session, words, **filters))[0].run_id}"

        parts = [{"sku": "wsaher" if number == 45 else f"part-{number}", "count": 1} for number in range(1, 501)]
        long = await api.run(session, shop.parent, shop.params(parts=parts))
        await asyncio.gather(
            *(
                api.run(
                    session,
                    shop.parent,
                    shop.params(order_no=f"SO-{number}", name=NAMES[number]),
                    approval_mode="each_item",
                )
                for number in range(2, 5)
            )
        )
        corrected = (await run_page("SO-110")).rpartition("/")[2]
        await api.resume(
            session, corrected, params={"parts": [{"sku": "bolt", "count": 2}, {"sku": "washer", "count": 2}]}
        )
        pages |= {
            "run-approval": await run_page("", state="approval"),
            "run-corrected": f"/runs/{corrected}",
            "run-skipped": await run_page("SO-102"),
            "run-check": await run_page("SO-104"),
            "run-500-items": f"/runs/{long.run_id}",
            "item": f"/runs/{long.run_id}/steps/reserve:45",
            "run-waiting": f"/runs/{await api.submit(session, shop.parent, shop.params(account_no='A-2'))}",
            "inbox": "/",
            "runs": "/runs",
            "batches": "/batches",
            "one-row": "/one-row?process=Orders",
            "colleagues": "/colleagues",
            "problem": "/runs/nothing",
        }
        for name, path in pages.items():
            await page.goto(address + path)
            if name == "run-waiting":
                await expect(page.locator("#awaited-shop")).to_be_visible()
            if name == "run-skipped":
                await page.get_by_text("The steps as a picture").click()
            await look(name)
    assert problems == []
