"""Starting runs over HTTP. Ground truth is the shop's own tables."""

import asyncio
import base64
import json

from handfast import api
from tests.support.web import Reply


async def test_twenty_deliveries_at_once_make_one_run_whose_outputs_and_receipt_come_back(shop, open_gateway):
    async with open_gateway(shop) as crm:
        replies = await asyncio.gather(*(crm.start(shop.params(), wait=90) for _ in range(20)))
        ((status, location),) = {(reply.status_code, reply.headers["Location"]) for reply in replies}
        run, receipt = (await crm.get(location)).json(), await crm.get(f"{location}/receipt")
    assert (status, run["outcome"], [reply.json() for reply in replies]) == (202, "VERIFIED", [run] * 20)
    assert [len(shop.app.saves(table)) for table in ("customers", "lines", "invoices")] == [1, 2, 1]
    assert run["outputs"] == {
        "invoice.invoice_no": shop.app.tables["invoices"][0]["number"],
        "customer.customer_no": shop.app.tables["customers"][0]["number"],
        "reserve.line_id": ["1", "2"],
    }
    assert api.verify(shop.write("receipt.json", receipt.text), shop.trust).predicate.run_id == run["run_id"]

    by_command = await shop.run(key="K-1")
    assert by_command.model_dump(mode="json") | {"continuation": None} == run
    log = json.dumps(await shop.export())
    assert "caller" in log and "token-of" not in log


async def test_it_starts_no_service_and_a_key_and_its_run_belong_to_one_token(shop, open_gateway):
    async with open_gateway(shop, services=False) as crm:
        started = await crm.start(shop.params(), wait=1)
        location = started.headers["Location"]
        assert (started.json()["outcome"], started.json()["outputs"]) == (None, None)
        assert started.headers["Preference-Applied"] == "wait=1"
        assert crm.problem(await crm.get(f"{location}/receipt")) == (409, "run.open")
        assert (await crm.start(shop.params(amount="12.5"))).headers["Location"] == location
        assert crm.problem(await crm.start(shop.params(amount="13"))) == (409, "run.key_conflict")

        for params in (shop.params(), shop.params(amount="13")):
            of_another = await crm.start(params, token="portal")
            assert crm.problem(of_another) == (409, "run.key_conflict")
            assert started.json()["run_id"] not in of_another.text
        absent = await crm.get(f"/v1/runs/{'0' * 32}")
        assert crm.problem(absent) == (404, "run.unknown")
        by_command = await api.submit(crm.session, shop.parent, shop.params(), key="K-2")
        for path, name in [
            (location, "portal"),
            (f"{location}/receipt", "portal"),
            (location[:-8], "crm"),
            (f"/v1/runs/{by_command}", "crm"),
        ]:
            assert (await crm.get(path, headers=crm.bearing(name))).json() == absent.json()
        assert crm.problem(await crm.start(shop.params(), "K-2")) == (409, "run.key_conflict")

        shop.edit("invoice", "settle: 0.2", "settle: 0.3")
        assert (await crm.start(shop.params())).headers["Location"] == location
        renewed = (await crm.start(shop.params(), "K-3")).json()
        assert renewed["steps"][-1]["admission_id"] == shop.admission_id("invoice")
        (shop.parent / "admissions/invoice.json").write_bytes((shop.folder / "admissions/account.json").read_bytes())
        assert crm.problem(await crm.start(shop.params(), "K-4")) == (503, "admission.mismatch")
    assert shop.app.requests == []


async def test_a_run_that_a_person_corrects_shows_its_continuation_to_its_caller_alone(shop, open_gateway):
    shop.app.answer_saves("invoices", Reply({"error": "too much"}, 422))
    async with open_gateway(shop) as crm:
        halted = (await crm.start(shop.params(), wait=90)).json()
        assert (halted["outcome"], halted["continuation"]) == ("HALTED", None)
        resumed = await api.resume(crm.session, halted["run_id"], params={"amount": "9"})
        later = (await crm.get(f"/v1/runs/{halted['run_id']}")).json()
        assert (later["outcome"], later["continued_by"]) == ("HALTED", resumed.run_id)
        assert later["continuation"] == (await crm.get(f"/v1/runs/{resumed.run_id}")).json()
        assert later["continuation"]["outputs"]["invoice.invoice_no"] == shop.app.tables["invoices"][0]["number"]
        assert (await crm.get(f"/v1/runs/{resumed.run_id}", headers=crm.bearing("portal"))).status_code == 404


async def test_numbers_keep_every_digit(shop, open_gateway):
    body = json.dumps(shop.params(amount="AMOUNT", parts=[{"sku": "bolt", "count": "COUNT"}], order_no="ORDER"))
    async with open_gateway(shop) as crm:
        for key, (amount, count) in enumerate([("12345678901234567890.123456789010", str(2**70 + 1)), ("1e-7", "4.0")]):
            sent = body.replace('"AMOUNT"', amount).replace('"COUNT"', count).replace("ORDER", f"SO-{key}")
            assert (await crm.start(sent.encode(), str(key), wait=90)).json()["outcome"] == "VERIFIED"
    assert [row["amount"] for row in shop.app.tables["invoices"]] == ["12345678901234567890.123456789010", "0.0000001"]
    assert [row["count"] for row in shop.app.tables["lines"]] == [2**70 + 1, 4]


async def test_a_file_is_its_content_and_never_a_path(shop, open_gateway):
    shop.write(
        "scan/capability.yaml",
        """
        schema_version: handfast.capability/v2
        name: scan
        system: shop
        settle: 0
        params: {scan: file}
        reads: {scans: {kind: rest, key: id, path: /scans}}
        action: {kind: http, path: /scans, file: scan}
        effects: {scan: {read: scans, change: created, match: {state: new}}}
        """,
    )
    shop.admit("scan")
    shop.define(["scan"], inputs=None, handoffs=None, when=None, for_each=None, outputs=None)
    shop.app.answer_saves("scans", lambda _: Reply(shop.app.save("scans", {"state": "new"}), 201))
    content, on_the_host = bytes(range(256)) * 5000, str(shop.write("note.txt", "Not for callers."))
    scan = {"name": "scan.pdf", "content": base64.b64encode(content).decode()}
    async with open_gateway(shop) as crm:
        wrong = [{"path": on_the_host}, {"content": "no base64"}, {"content": 1234}, scan | {"name": "../scan.pdf"}]
        for given in (on_the_host, *wrong):
            assert crm.problem(await crm.start({"scan": given})) == (422, "param.mistyped")
        first, again = [(await crm.start({"scan": scan}, wait=90)).json() for _ in range(2)]
        assert (first["outcome"], first["outputs"], again) == ("VERIFIED", {}, first)
        assert crm.problem(await crm.start({"scan": {"content": "QQ=="}})) == (409, "run.key_conflict")
    assert [save.body for save in shop.app.saves("scans")] == [content]


async def test_an_archived_run_answers_its_own_caller_and_saves_nothing(clinic, open_gateway):
    async with open_gateway(clinic) as caller:
        first = (await caller.start(clinic.params(), process="referral", wait=60)).json()
        await api.archive(caller.session, clinic.folder / "archive", older_than=0)
        again = await caller.start(clinic.params(), process="referral", wait=60)
        assert [again.json()[name] for name in ("run_id", "outcome")] == [first["run_id"], "VERIFIED"]
        assert str(clinic.folder) not in again.text
        address, other = f"/v1/runs/{first['run_id']}", caller.bearing("portal")
        assert caller.problem(await caller.get(f"{address}/receipt")) == (410, "run.archived")
        assert caller.problem(await caller.get(address, headers=other)) == (404, "run.unknown")
        for conflict in ({"body": clinic.params(amount="1")}, {"body": clinic.params(), "token": "portal"}):
            assert caller.problem(await caller.start(process="referral", **conflict)) == (409, "run.key_conflict")
    assert len(clinic.billing.saves_received) == 1
