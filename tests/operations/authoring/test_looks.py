"""A picture and the auditor's report in a real browser: in both themes, on a phone, by keyboard and on paper."""

import json
import re

import pytest

from handfast import api
from tests.support.looks import screenshot, violations
from tests.support.names import DISGUISED, NAMES
from tests.support.people import add_person
from tests.support.web import HANG_UP, Reply

ARABIC, PERSIAN, HINDI, CHINESE, EMOJI = NAMES
LABELS = {
    "step_labels": {"account": ARABIC, "customer": PERSIAN, "reserve": f"{HINDI} {EMOJI}", "invoice": CHINESE * 12},
    "labels": {"customer_id": "Customer number", "billable": "To be billed", "amount": "Kim\u202e001"},
}
INKS = """() => ({
    text: getComputedStyle(document.querySelector("h1")).color,
    drawn: [...document.querySelectorAll("text")].map(text => getComputedStyle(text).fill),
    overflow: document.documentElement.scrollWidth - innerWidth,
})"""


def test_a_picture_has_the_authors_labels_as_typed(shop):
    shop.define(**LABELS, when={"invoice": {"billable": True, "amount": "1"}})
    picture = json.loads(api.visualize(shop.parent, "json"))
    assert {node["id"]: node["title"] for node in picture["nodes"][:-1]} == LABELS["step_labels"]
    for drawn in (api.visualize(shop.parent), api.visualize(shop.parent, "mermaid").replace("#92;", "\\")):
        expected = [*NAMES, "Customer number", "when To be billed is true", DISGUISED["Kim\u202e001"]]
        assert [text for text in expected if text not in drawn] == [] and "\u202e" not in drawn


@pytest.mark.slow
async def test_both_read_well_everywhere(shop, page):
    shop.define(**LABELS)
    shop.app.answer_saves("invoices", Reply({}, 422), HANG_UP)
    stopped, person = await shop.run(), add_person(shop, PERSIAN)
    async with shop.connect() as session:
        await api.share(session, PERSIAN)
        doubted = await api.resume(session, stopped.run_id, params={"amount": "20"}, person=person)
        asking = await api.run(session, shop.parent, shop.params(email="lee@example.org"), approval_mode="each_item")
        await api.decline(session, asking.run_id, "customer", person=person)
        picture = shop.write("picture.html", await api.visualize_run(session, doubted.run_id))
    await shop.export(report=(report := shop.folder / "report.html"))

    for path in (report, picture):
        await page.goto(path.as_uri())
        assert PERSIAN in await page.inner_text("main")
        for media, theme, width in [("screen", "light", 1200), ("screen", "dark", 375), ("print", "dark", 700)]:
            await page.emulate_media(media=media, color_scheme=theme)
            await page.set_viewport_size({"width": width, "height": 800})
            inks = await page.evaluate(INKS)
            is_light = min(map(int, re.findall(r"\d+", inks["text"]))) > 200
            assert (is_light, inks["overflow"]) == ((media, theme) == ("screen", "dark"), 0)
            assert set(inks["drawn"]) <= {inks["text"]}
            await screenshot(page, f"{path.stem}-{width}")
            assert await violations(page) == []
    await page.emulate_media(media="screen")
    for group in await page.locator("svg g").all():
        frame = (await group.locator("rect").bounding_box())["width"]
        assert all([(await text.bounding_box())["width"] < frame < 343 for text in await group.locator("text").all()])
    await page.set_viewport_size({"width": 250, "height": 800})
    await page.keyboard.press("Tab")
    await page.keyboard.press("ArrowRight")
    await page.wait_for_selector("section:focus")
    while not await page.evaluate("document.activeElement.scrollLeft"):
        await page.wait_for_timeout(50)
