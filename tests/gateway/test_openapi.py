"""The OpenAPI document, judged by Schemathesis."""

import asyncio
import os
import subprocess

import pytest

from tests.support.outside import python_with

EVERY_TYPE = """
    schema_version: handfast.capability/v2
    name: visit
    system: shop
    params:
      reference: text
      note: optional text
      count: integer
      fee: optional decimal
      urgent: boolean
      day: date
      seen_at: optional datetime
      ward: text
      tags: [text]
      lines: [{code: text, units: optional integer}]
      scan: optional file
    codes: {ward: {north: N, south: S}}
    reads: {visits: {kind: rest, key: id, path: /visits}}
    action: {kind: http, path: /visits, json: {reference: "{reference}"}}
    effects: {visit: {read: visits, change: created, match: {reference: "{reference}"}}}
"""
# Whether `job` needs an amount depends on `billable`, which its schema says only in words.
SETTINGS = """
    [[operations]]
    include-path = "/v1/processes/job/runs"
    checks.positive_data_acceptance.expected-statuses = [202, 409, 422]
"""


async def test_it_describes_each_parents_inputs(shop, open_gateway):
    async with open_gateway(shop, services=False) as crm:
        start = (await crm.get("/openapi.json")).json()["paths"]["/v1/processes/job/runs"]["post"]
    schema = start["requestBody"]["content"]["application/json"]["schema"]
    assert schema["properties"].keys() == shop.params().keys()
    assert set(schema["required"]) == shop.params().keys() - {"amount"}
    assert schema["properties"]["parts"]["items"]["required"] == ["sku", "count"]
    assert "invoice.invoice_no" in start["description"]


@pytest.mark.slow
async def test_schemathesis_finds_no_fault(shop, open_gateway):
    program = python_with(["schemathesis==4.32.5"]).with_name("schemathesis")
    shop.write("visit/capability.yaml", EVERY_TYPE)
    shop.admit("visit")
    plain = dict.fromkeys(["inputs", "handoffs", "when", "for_each", "outputs"])
    visit = shop.define(["visit"], name="a visit", **plain).rename(shop.folder / "a-visit")
    shop.write("schemathesis.toml", SETTINGS)
    async with open_gateway(shop, shop.define(), visit, services=False, limits={"requests_per_minute": 10**6}) as crm:
        options = ["--checks=all", "--max-examples=10", "--seed=1", "--workers=1", "--generation-database=none"]
        header = f"Authorization: {crm.headers['Authorization']}"
        done = await asyncio.to_thread(
            subprocess.run,
            [program, "run", str(crm.base_url.join("/openapi.json")), "--header", header, *options],
            cwd=shop.folder,
            env=os.environ | {"NO_PROXY": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=280,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 4" in done.stdout
