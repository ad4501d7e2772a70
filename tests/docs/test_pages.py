import re
import sqlite3

import pytest
import yaml

from handfast import api
from tests.docs import lifecycles
from tests.support.pages import DOCS, follow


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


def test_every_link_between_pages_leads_somewhere():
    pages = [*DOCS.rglob("*.md"), *DOCS.parent.glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#\s]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_lifecycles_are_drawn_as_the_code_has_them():
    assert lifecycles.PAGE.read_text() == lifecycles.page(), "Run `python -m tests.docs.lifecycles`."


def test_every_source_path_in_the_contributors_pages_exists():
    root = DOCS.parent
    text = (DOCS / "architecture.md").read_text() + (root / "CONTRIBUTING.md").read_text()
    files = [str(path) for top in ("contracts", "events", "services", "tests") for path in (root / top).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", text)
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
