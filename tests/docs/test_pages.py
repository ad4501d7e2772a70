import re
import sqlite3

import pytest
import yaml

from handfast import api
from tests.support.pages import DOCS, blocks, follow


@pytest.mark.slow
def test_the_tutorial_does_what_it_says(tmp_path, nats_server):
    printed = follow("tutorial.md", tmp_path)
    assert "exit 1" in printed and "The log verifies" in printed
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    typed = [line for block in blocks if block.startswith("# ") for line in block.splitlines()[1:]]
    (shown,) = [yaml.safe_load(block) for block in blocks if not block.startswith("# ")]
    assert len(typed) < 25
    assert api.certify(tmp_path / "fulfil", config=tmp_path / "deploy.yaml").warnings == ()
    assert shown.items() <= yaml.safe_load((tmp_path / "order/capability.yaml").read_text()).items()

    with sqlite3.connect(tmp_path / "sales.db") as sales, sqlite3.connect(tmp_path / "warehouse.db") as warehouse:
        orders = sales.execute("select id, number from orders where customer_id = 42").fetchall()
        shipped = warehouse.execute("select order_id from shipments where customer_id = 42").fetchall()
    assert [number for _, number in orders] == ["SO-1001", "SO-1002", "SO-1003"]
    assert shipped == [(order_id,) for order_id, _ in orders]


@pytest.mark.slow
def test_the_page_on_steps_does_what_it_says(tmp_path, nats_server):
    printed = follow("author/steps.md", tmp_path)
    with sqlite3.connect(tmp_path / "shop.db") as shop:
        ((kim,),) = shop.execute("select id from customers where email = 'kim@example.org'")
        lines = shop.execute("select order_no, sku, count from lines where customer_id = ?", [kim]).fetchall()
        ((order_no, number),) = shop.execute("select order_no, number from invoices where customer_id = ?", [kim])
    assert (order_no, lines) == ("SO-1", [("SO-1", "bolt", 4), ("SO-1", "nut", 2), ("SO-2", "nut", 1)])
    assert number in printed and "gold" in printed


def follow_and_see_what_it_shows(page, folder):
    printed = follow(page, folder)
    assert [text for language, text in blocks(page) if language == "text" and text.strip() not in printed] == []
    return printed


def saved_in_the_clinic(folder):
    with sqlite3.connect(folder / "clinic/emr.db") as emr, sqlite3.connect(folder / "clinic/billing.db") as billing:
        referrals = [
            number for (number,) in emr.execute("select number from referrals where number like 'R-%' order by 1")
        ]
        charges = billing.execute("select reference, amount from charges where reference like 'R-%' order by 1")
        return referrals, charges.fetchall()


@pytest.mark.slow
def test_the_coordinators_example_saves_everything_once(tmp_path, nats_server):
    printed = follow_and_see_what_it_shows("coordinator/README.md", tmp_path)
    assert re.findall(r"^exit (\d)$", printed, re.MULTILINE) == ["1", "3", "3"]
    referrals, charges = saved_in_the_clinic(tmp_path)
    assert referrals == ["R-1001", "R-1002", "R-1003", "R-1004", "R-2001", "R-2002", "R-2003", "R-2004"]
    assert [number for number, _ in charges] == [number for number in referrals if number != "R-1004"]
    assert float(dict(charges)["R-2002"]) == 1200.50


@pytest.mark.slow
def test_the_operators_example_repeats_no_save_after_its_restore(tmp_path, nats_server):
    printed = follow_and_see_what_it_shows("operator/README.md", tmp_path)
    assert "Runs submitted after the backup" in printed and printed.endswith("exit 1\n")
    referrals, charges = saved_in_the_clinic(tmp_path)
    assert referrals == [number for number, _ in charges] == ["R-1001", "R-1003", "R-1004", "R-2001"]


@pytest.mark.slow
def test_the_auditors_example_passes_the_log_and_finds_the_edit(tmp_path, nats_server):
    printed = follow_and_see_what_it_shows("auditor/README.md", tmp_path).partition("The log verifies")[2]
    assert "P-7001" in printed and "[rule.signature]" in printed and "exit 1" in printed
    assert "referral" in (tmp_path / "report.html").read_text()


def test_every_link_between_pages_leads_somewhere():
    pages = [*DOCS.rglob("*.md"), *DOCS.parent.glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_source_path_in_the_contributors_pages_exists():
    root = DOCS.parent
    text = (DOCS / "architecture.md").read_text() + (root / "CONTRIBUTING.md").read_text()
    files = [str(path) for top in ("contracts", "events", "services", "tests") for path in (root / top).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", text)
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
