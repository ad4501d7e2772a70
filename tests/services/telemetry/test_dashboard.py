"""The Grafana dashboard and the alert rules ask only for what real services export."""

import json
import re
import subprocess
from collections import defaultdict

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from handfast import api
from handfast.events.views.troubles import KINDS
from tests.support.pages import DOCS
from tests.support.troubles import ALERTS, serving, when

PANELS = json.loads(ALERTS.with_name("grafana-dashboard.json").read_text())["panels"]
TARGETS = [target for panel in PANELS for target in panel.get("targets", ())]
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
GROUPING = r"\b(?:by|without) \((.*?)\)"
FROM_PROMETHEUS = {"job", "instance"}


def unexported(query, exported, legend=""):
    """The metrics and labels that a query names, and no service gives."""
    bare = re.sub(rf"\{{.*?\}}|\[.*?\]|{GROUPING}", " ", query)
    metrics = set(re.findall(r"\b[a-z_]\w*\b(?!\s*\()", bare)) - {"and", "or"}
    assert metrics
    labels = {name for names in re.findall(GROUPING, query) for name in names.split(", ")}
    labels.update(re.findall(r'(\w+)[=!]~?=?"', query), re.findall(r"\{\{(\w+)\}\}", legend))
    return (metrics - exported.keys()) | labels.difference(FROM_PROMETHEUS, *(exported.get(one, ()) for one in metrics))


async def test_every_query_names_metrics_and_labels_that_are_exported(shop):
    async with serving(shop) as services, shop.connect() as session:
        await api.run(session, shop.parent, shop.params())
        await when(lambda: services.value("handfast_runs_total", outcome="VERIFIED"))
        await when(lambda: services.value("handfast_system_up", system="shop"))
        scraped = (await services.get("/metrics")).text
    exported = defaultdict(set, up=set())
    for family in text_string_to_metric_families(scraped):
        for sample in family.samples:
            exported[sample.name].update(sample.labels)
    assert "# TYPE handfast_certificate_expiry_timestamp_seconds gauge" in scraped
    exported["handfast_certificate_expiry_timestamp_seconds"] = {"certificate"}  # This host has none to show.

    asked = [(target["expr"], target["legendFormat"]) for target in TARGETS] + [(rule["expr"], "") for rule in RULES]
    assert {query: wrong for query, legend in asked if (wrong := unexported(query, exported, legend))} == {}
    assert unexported("max by (site) (handfast_open_runs) / handfast_runs", exported) == {"site", "handfast_runs"}


def test_every_query_is_promql(tmp_path):
    queries = (re.sub(r"\$__\w+", "5m", target["expr"]) for target in TARGETS)
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)


@pytest.mark.parametrize("code", KINDS)
def test_each_trouble_has_a_rule_with_a_remedy_and_a_row_in_the_manual(code):
    (rule,) = [rule for rule in RULES if f'code="{code}"' in rule["expr"]]
    assert rule["annotations"].keys() == {"summary", "remedy"}
    assert re.search(rf"^\| `{code}` .* {rule['alert']} \|$", (DOCS / "operator/trouble.md").read_text(), re.MULTILINE)
