"""Checks learned from apps that we did not write pass `qualify --inject`, with no line edited."""

import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml

from handfast import api
from tests.support import outside
from tests.support.outside.gitea import ADMIN, gitea

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

TRYTON_EXAMPLE = Path(__file__).parents[2] / "docs/examples/fhir-to-tryton"
TICKET = """\
params: {repo: text, title: text, body: text}
settle: 1
action: {kind: http, path: "/repos/clerk/{repo}/issues", json: {title: "{title}", body: "{body}"}}
"""
TICKET_CASES = """\
cases:
  - {name: normal, expect: verified, params: {repo: pumps, title: "Trial {trial}", body: It leaks}}
  - {name: other, expect: verified, params: {repo: valves, title: "Trial {trial}", body: It sticks}}
  - {name: unknown, expect: halted, params: {repo: nothing, title: "Trial {trial}", body: It leaks}}
"""


async def learned_and_qualified(deployment, name, params, cases):
    """Returns the capability as it was learned, and the faults that were injected."""
    bundle = deployment.folder / name
    async with deployment.connect() as session:
        learned = await api.learn(session, bundle, params)
        print((bundle / "capability.yaml").read_text())
        assert learned.confirmed, learned
        result = await api.qualify(session, bundle, cases, deployment.folder / "admission.json", inject=True)
        assert result.refused_because == ()
        assert await api.inbox(session) == []
    return yaml.safe_load((bundle / "capability.yaml").read_text()), {trial.injected for trial in result.trials}


async def test_an_issue_in_gitea(deployment):
    with outside.postgresql() as database, gitea(database) as url:
        with httpx.Client(base_url=f"{url}/api/v1", auth=ADMIN, trust_env=False, timeout=120) as client:
            for name in ("pumps", "valves"):
                client.post("/user/repos", json={"name": name}).raise_for_status()
            token = client.post("/users/clerk/tokens", json={"name": "act", "scopes": ["write:issue"]}).json()["sha1"]
        act = {"url": f"{url}/api/v1", "headers": {"Authorization": f"token {token}"}}
        deployment.configure(systems={"tracker": {"act": act, "read": {"database": database, "timeout": 120}}})
        deployment.write("ticket/capability.yaml", TICKET)
        sample = {"repo": "pumps", "title": "Replace the seal", "body": "Second floor"}
        cases = deployment.write("cases.yaml", TICKET_CASES)
        written, faults = await learned_and_qualified(deployment, "ticket", sample, cases)
        with psycopg.connect(database) as link:
            assert link.execute("select content from issue where name = 'Replace the seal'").fetchall() == [
                ("Second floor",)
            ]
    assert faults >= {"skipped", "doubled", "stray", "misplaced", "altered.repo", "altered.title", "altered.body"}
    assert written["scope"] == "{repo}" and {"issue", "comment", "label", "milestone"} <= written["reads"].keys()
    assert written["effects"]["repository_updated"]["add"] == {"num_issues": 1}


async def test_an_invoice_in_tryton(deployment):
    example = yaml.safe_load((TRYTON_EXAMPLE / "invoice/capability.yaml").read_text())
    start = {part: example[part] for part in ("params", "identity", "action")} | {"settle": 1}
    start["reads"] = {name: example["reads"][name] for name in example["identity"]}  # What the action itself needs.
    deployment.write("invoice/capability.yaml", yaml.safe_dump(start, sort_keys=False))
    database = deployment.folder / "billing.sqlite"
    with outside.tryton(deployment.folder) as url:
        act = {"url": url, "basic": {"user": "admin", "password": outside.TRYTON_PASSWORD}}
        deployment.configure(systems={"billing": {"act": act, "read": {"database": f"sqlite:///{database}"}}})
        lines = [
            {"description": "Consultation", "quantity": 3, "price": "125.10"},
            {"description": "X-ray", "quantity": 2, "price": "40.05"},
        ]
        sample = {"patient": "Patient/7001", "order_no": "SR-1", "lines": lines}
        written, faults = await learned_and_qualified(
            deployment, "invoice", sample, TRYTON_EXAMPLE / "cases/invoice.yaml"
        )
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("select count(*) from account_invoice where reference = 'SR-1'").fetchall() == [(1,)]
    assert faults >= {"skipped", "doubled", "stray", "altered.order_no", "altered.lines.price", "altered.party.id"}
    assert written["scope"] == "{patient}" and written["effects"]["account_invoice_line"]["for_each"] == "lines"
