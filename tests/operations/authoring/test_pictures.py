import json
import shutil
from itertools import combinations

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.web import Reply

pytestmark = pytest.mark.no_settling

HOSTILE = '<img src=x onerror="alert(1)"></title>\x1b[31m\n🙂'


def test_the_nodes_and_edges_are_those_that_openadapt_draws(openadapt):
    ours = json.loads(api.visualize(openadapt / "process-v0", "json").replace('"_end"', '"end_declared_steps"'))
    theirs = json.loads((openadapt / "visualize/process-v0.json").read_text())
    assert ours["edges"] == theirs["edges"]
    for field in ("id", "title", "admission_id", "digest"):
        assert [node[field] for node in ours["nodes"]] == [node[field] for node in theirs["nodes"]]


def test_the_command_draws_a_parent_with_no_config(clinic):
    clinic.config.unlink()
    assert clinic.cli("visualize", "referral", "--format", "mermaid").stdout.splitlines() == [
        "flowchart TD",
        f'  n0["intake<br/>on emr<br/>{clinic.admission_id("intake")}"]',
        f'  n1["posting<br/>on billing<br/>{clinic.admission_id("posting")}"]',
        '  n2["End of declared steps"]',
        "  n0 --> n1",
        "  n1 --> n2",
        '  n0 -.->|"patient_id"| n1',
    ]
    assert "not admitted" in api.visualize(clinic.folder / "intake")


def test_the_name_of_the_file_chooses_the_format(clinic):
    clinic.cli("visualize", "referral", "-o", "referral.mmd")
    assert (clinic.folder / "referral.mmd").read_text().startswith("flowchart")
    assert ".html" in clinic.cli("visualize", "referral", "-o", "referral.png", expect=2).stderr
    assert not (clinic.folder / "referral.png").exists()


async def test_a_runs_picture_says_what_happened_and_its_last_box_claims_nothing(clinic):
    verified = await clinic.run()
    clinic.emr.behaviour = apps.lies
    stopped = await clinic.run(referral_no="R-2")
    async with clinic.connect() as session:
        nodes = json.loads(await api.visualize_run(session, verified.run_id, "json"))["nodes"]
    assert [node["state"] for node in nodes] == ["Done and checked", "Done and checked", None]
    clinic.cli("visualize", stopped.run_id, "-o", "run.html")
    page = (clinic.folder / "run.html").read_text()
    assert all(words in page for words in ("Check the record", "check.missing", "Not started"))
    assert not any(value in page for value in ("P-7001", "R-2", "Done and checked"))


@pytest.mark.slow
def test_in_a_browser_names_stay_text_nothing_is_fetched_and_nothing_overlaps(clinic):
    from playwright.sync_api import sync_playwright

    steps = ["intake", "posting", "end", "a-branch-with-a-name-longer-than-any-admission-id", "last"]
    for name in steps[2:]:
        shutil.copytree(clinic.folder / "posting", clinic.folder / name)
        clinic.admit(name)
    handoffs = [f"intake.patient_id={name}.patient_id" for name in steps[1:]] + ["intake.referral_id=last.referral_no"]
    parent = clinic.join("wide", steps, handoffs=handoffs, after={"last": ["posting", "end"]}, name=HOSTILE)
    path = clinic.write("picture.html", api.visualize(parent))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.locator("img, script").count() == 0
        assert page.inner_text("h1") == page.title() == HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n")
        for box, name in zip(page.locator(".child").all(), steps, strict=True):
            assert box.text_content().startswith(name) and clinic.admission_id(name) in box.text_content()
        assert page.locator(".terminal").all_text_contents() == ["End of declared steps"]
        assert sorted(page.locator(".handoff text").all_text_contents()) == ["patient_id"] * 4 + [
            "referral_id as referral_no"
        ]
        for group in page.locator("svg g").all():
            frame = group.locator("rect").bounding_box()
            assert all(text.bounding_box()["width"] < frame["width"] for text in group.locator("text").all())
        for a, b in combinations([rect.bounding_box() for rect in page.locator("rect").all()], 2):
            sides = (("x", "width"), ("y", "height"))
            assert any(a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in sides)
        page.screenshot(path=clinic.folder / "picture.png", full_page=True)


def test_a_parents_picture_shows_look_ups_lists_conditions_and_outputs(shop):
    shop.define(when={"invoice": {"billable": True, "account.tier": ["gold", HOSTILE]}})
    picture = json.loads(api.visualize(shop.parent, "json"))
    assert [node.get("traits") for node in picture["nodes"]] == [
        ["look-up"],
        ["find or create", "output customer_no"],
        ["for each of parts", "output line_id"],
        ["when billable is true", f"when account.tier is gold or {HOSTILE}", "output invoice_no"],
        None,
    ]
    assert {"source": "account", "target": "invoice", "kind": "when", "label": "when tier"} in picture["edges"]
    for drawn in (api.visualize(shop.parent), api.visualize(shop.parent, "mermaid")):
        assert "when billable is true" in drawn and "<img" not in drawn and "\x1b" not in drawn


async def test_a_runs_picture_shows_what_was_found_skipped_repeated_and_sent_again(shop):
    shop.configure(patience=60)
    shop.app.answer_saves("lines", Reply({}, 429))
    done = await shop.run(billable=False)
    shop.app.answer_saves("lines", lambda request: None, Reply({}, 422))
    stopped = await shop.run(order_no="SO-2", parts=[{"sku": f"part-{n}", "count": 1} for n in range(50)])
    async with shop.connect() as session:
        first, second = [json.loads(await api.visualize_run(session, run.run_id, "json")) for run in (done, stopped)]
        assert "Skipped" in await api.visualize_run(session, done.run_id, "mermaid")
    assert [(node["state"], node.get("result")) for node in first["nodes"][:4]] == [
        ("Found", "found"),
        ("Done and checked", "saved"),
        ("2 items: 2 done and checked (3 attempts)", None),
        ("Skipped", None),
    ]
    _, customer, reserve, _, _ = second["nodes"]
    assert (customer["state"], reserve["outcome"], reserve["code"]) == (
        "Found",
        "HALTED_BEFORE_EFFECT",
        "action.refused",
    )
    assert reserve["items"] == {"Done and checked": 1, "Stopped before saving": 1, "Not started": 48}
