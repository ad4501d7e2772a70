"""A bundle that runs with no parent written, and what a dry run foresees. Ground truth is the shop's own tables."""

import csv
import json
import shutil

import pytest

from handfast import api
from tests.support.web import Reply

KIM = {"email": "kim@example.org", "name": "Kim", "account_id": "1"}
INVOICE = {"order_no": "SO-1", "customer_id": "1", "amount": "5"}


def alone(shop, step):
    return {"parent": shop.folder / step, "admission": shop.folder / f"admissions/{step}.json"}


async def test_a_bundle_runs_alone_and_its_facts_come_back(shop):
    async with shop.connect() as session:
        foreseen = await api.dry_run(session, params=KIM, **alone(shop, "customer"))
        assert shop.app.requests == []
        status = await api.run(session, params=KIM, key="kim", **alone(shop, "customer"))
        shutil.copytree(shop.folder / "customer", shop.folder / "moved")
        moved = alone(shop, "customer") | {"parent": shop.folder / "moved"}
        assert await api.submit(session, params=KIM, key="kim", **moved) == status.run_id
        assert (await api.dry_run(session, params=KIM, **moved)).parent_digest == foreseen.parent_digest
    (row,) = shop.app.tables["customers"]
    facts = KIM | {"customer_id": str(row["id"]), "customer_no": row["number"]}
    assert status.outputs == {f"customer.{name}": text for name, text in facts.items()}
    receipt = await shop.receipt(status.run_id)
    assert (receipt.seal, receipt.parent_digest) == (True, foreseen.parent_digest)
    await shop.export()


async def test_a_run_alone_is_resumed_under_its_renewed_admission_or_another(shop):
    async with shop.connect() as session:
        await api.revoke(session, shop.admission_id("invoice"))
        halted = await api.run(session, params=INVOICE, **alone(shop, "invoice"))
        assert halted.steps[0].code == "admission.revoked"
        shop.admit("invoice")
        shop.app.answer_saves("invoices", Reply({}, 422))
        refused = await api.resume(session, halted.run_id)
        assert (refused.steps[0].code, refused.steps[0].admission_id) == (
            "action.refused",
            shop.admission_id("invoice"),
        )

        shop.edit("invoice", "appears_within: 60", "appears_within: 90")
        with pytest.raises(api.Refusal, match="has changed since"):
            await api.resume(session, refused.run_id)
        other = shutil.move(shop.folder / "admissions/invoice.json", shop.folder / "other.json")
        done = await api.resume(session, refused.run_id, admission=other)
    assert done.outputs["invoice.invoice_no"] == shop.app.tables["invoices"][0]["number"]
    await shop.export()


async def test_a_wrong_pair_is_refused_with_its_remedy(shop):
    async with shop.connect() as session:
        for changes, words in [
            ({"admission": shop.folder / "admissions/invoice.json"}, "qualify the bundle again"),
            ({"admission": None}, "run one alone with `--admission FILE`"),
            ({"parent": shop.parent}, "Leave out --admission"),
        ]:
            with pytest.raises(api.Refusal) as caught:
                await api.run(session, params=KIM, **alone(shop, "customer") | changes)
            assert words in caught.value.remedy
    assert shop.app.requests == []


@pytest.mark.slow
def test_the_command_runs_a_bundle_alone_once_or_for_each_row(shop):
    command = ["run", "customer", "--admission", "admissions/customer.json"]
    params = [word for name, text in KIM.items() for word in ("--param", f"{name}={text}")]
    assert "C-0001" in shop.cli(*command, *params, "--show-values").stdout
    shop.write("rows.csv", "email,name,account_id\nkim@example.org,Kim,1\nlee@example.org,Lee,1\n")
    shop.cli(*command, "--worklist", "rows.csv")
    with (shop.folder / "rows-results.csv").open(encoding="utf-8-sig") as results:
        assert len(list(csv.DictReader(results))) == len(shop.app.tables["customers"]) == 2


async def test_a_dry_run_says_which_steps_would_be_skipped_or_repeated(shop):
    shop.define(when={"customer": {"account.tier": "gold"}, "invoice": {"billable": True}})
    async with shop.connect() as session:
        full = await api.dry_run(session, shop.parent, shop.params())
        bare = await api.dry_run(session, shop.parent, shop.params(billable=False, parts=[]))
    gold = {"customer": "account.tier is gold"}
    assert (full.skipped, full.repeated) == ((), {"reserve": 2})
    assert full.conditional == gold | {"reserve": "customer runs", "invoice": "customer runs"}
    assert (bare.skipped, bare.repeated, bare.conditional) == (("reserve", "invoice"), {}, gold)

    shop.write("params.json", json.dumps(shop.params(billable=False)))
    assert shop.cli("run", "job", "--params-file", "params.json", "--dry-run").stdout.splitlines()[:5] == [
        "job would run account, then customer, then reserve. Nothing was sent or logged.",
        "  customer would be skipped unless account.tier is gold.",
        "  reserve would run 2 times, for each item of its list.",
        "  reserve would be skipped unless customer runs.",
        "  invoice would be skipped.",
    ]
