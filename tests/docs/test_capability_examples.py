import re
from pathlib import Path

import pytest
import yaml

from handfast.contracts.capability.actions import ACTIONS
from handfast.contracts.capability.definition import READS, Capability
from handfast.contracts.documents import load_yaml, parse_yaml
from handfast.services.site.access import Access

DOCS = Path(__file__).parents[2] / "docs"


def examples(page):
    return re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def mappings(node):
    if isinstance(node, dict):
        yield node
        for child in node.values():
            yield from mappings(child)


def test_whole_capabilities_are_valid():
    whole = [text for text in examples("reference/capabilities.md") if text.startswith("schema_version")]
    assert [parse_yaml(Capability, text.encode(), "page").name for text in whole] == ["intake", "invoice"]


@pytest.mark.parametrize(
    "page", ["reference/capabilities.md", "author/browser.md", "reference/checks.md", "reference/http-reads.md"]
)
def test_every_read_and_action_shown_is_valid(page):
    shown = [node for text in examples(page) for node in mappings(load_yaml(text.encode(), page)[0]) if "kind" in node]
    assert shown
    for node in shown:
        is_read = node["kind"] not in ACTIONS or "key" in node
        assert (READS if is_read else ACTIONS)[node["kind"]].model_validate(node)


def test_every_setting_shown_is_valid():
    nodes = [node for text in examples("operator/systems.md") for node in mappings(yaml.safe_load(text))]
    sides = [node[side] for node in nodes for side in ("act", "read") if side in node]
    assert [Access.model_validate(side).url[:23] for side in sides] == ["https://emr.example.org"] * 5
