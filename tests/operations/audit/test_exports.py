"""Exports of a real log."""

import asyncio
import json

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.exports import found
from tests.support.faults import jetstream
from tests.support.restores import forget


async def test_a_log_is_exported_whole_and_then_continued_with_no_executor(clinic):
    first, second, third, whole = (clinic.folder / f"{name}.jsonl" for name in ("1", "2", "3", "whole"))
    await clinic.run()
    async with clinic.connect() as session:
        count = await api.export(session, first)
        assert [list(host.workers) for host in session.hosts.values()] == [["receipt"]]
        await api.run(session, clinic.parent, clinic.params(mrn="nobody"))
        more = await api.export(session, second, after=first)
        kept = clinic.write("kept.jsonl", second.read_text().splitlines()[-1])
        assert await api.export(session, third, after=kept) == 0
        assert await api.export(session, whole) == count + more
        with pytest.raises(api.Refusal, match=r"export\.overwrites"):
            await api.export(session, first, after=first)

    audit = await api.replay([first, second, third], clinic.trust)
    assert (audit.findings, audit.entries, audit.receipts) == ([], count + more, {"VERIFIED": 1, "HALTED": 1})
    assert (await api.replay(clinic.write("joined.jsonl", first.read_text() + second.read_text()), clinic.trust)).holds
    assert (await api.replay(whole, clinic.trust, checkpoint=first)).holds
    assert not (await api.replay(first, clinic.trust, checkpoint=kept)).holds
    for files in ([second], [first, third], [first, first]):
        assert found(await api.replay(files, clinic.trust)) == [(1, None, "export.continuation")]


async def test_a_replaced_log_does_not_continue_an_earlier_export(clinic):
    earlier, later = clinic.folder / "earlier.jsonl", clinic.folder / "later.jsonl"
    async with clinic.connect() as session:
        await api.revoke(session, clinic.admission_id("intake"))
        await api.export(session, earlier)
    (clinic.data_dir / "nats").rename(clinic.folder / "lost")
    forget(clinic, "seen")
    async with clinic.connect() as session:
        for step in (None, "posting", "intake"):  # Shorter, as long, and longer.
            if step:
                await api.revoke(session, clinic.admission_id(step))
            with pytest.raises(api.Refusal, match=r"export\.not_continued"):
                await api.export(session, later, after=earlier)
    assert not later.exists()


async def test_an_export_is_refused_without_a_fresh_checkpoint(deployment, monkeypatch):
    out = deployment.folder / "log.jsonl"
    async with deployment.connect() as session:
        await api.export(session, out)
        stale = out.read_bytes()
        (worker,) = next(iter(session.hosts.values())).workers["receipt"]
        sign = worker.service.closing_checkpoint
        monkeypatch.setattr(worker.service, "closing_checkpoint", lambda nonce: sign("0" * 32))
        with pytest.raises(api.Refusal, match=r"export\.no_checkpoint"):
            await api.export(session, out)
    assert out.read_bytes() == stale


async def test_a_checkpoint_is_sent_only_to_an_inbox_and_for_a_sound_nonce(deployment):
    async with deployment.connect() as session, session.open_log("receipt") as host:
        connection, digits = host.bus.connection, b"1" * 32  # A nonce that also reads as JSON.
        inbox = await connection.subscribe(connection.new_inbox())
        elsewhere = await connection.subscribe("elsewhere")
        await connection.publish("handfast.checkpoint", digits, reply="elsewhere")
        await connection.publish("handfast.checkpoint", b"not a nonce", reply=inbox.subject)
        await connection.publish("handfast.checkpoint", digits, reply=inbox.subject)
        first = json.loads((await inbox.next_msg(timeout=60)).data)
        assert first["subject"].endswith("=export-" + digits.decode())
        assert elsewhere.pending_msgs == 0


async def test_one_run_is_exported_with_its_line_and_says_what_it_cannot_prove(clinic):
    out = clinic.folder / "run.jsonl"
    async with clinic.connect() as session:
        other = await api.run(session, clinic.parent, clinic.params(mrn="00124"))
        clinic.billing.behaviour = apps.lies
        clinic.edit("posting", "settle: ", "settle: 0 # ")
        doubted = await api.run(session, clinic.parent, clinic.params(referral_no="R-2"))
        clinic.billing.behaviour = apps.behaves
        await api.reconcile(session, doubted.run_id, "posting", "not_saved")
        resumed = await api.resume(session, doubted.run_id)
        await api.revoke(session, clinic.admission_id("intake"))
        await api.export(session, out, run_id=resumed.run_id)

    assert other.run_id not in out.read_text()
    assert clinic.admission_id("intake") in out.read_text().splitlines()[-1]
    printed = (await asyncio.to_thread(clinic.cli, "replay", out, "--explain", resumed.run_id, "--json")).stdout
    audit = json.loads(printed)
    assert audit["receipts"] == {"RECONCILIATION_REQUIRED": 1, "VERIFIED": 1}
    assert (audit["holds"], audit["one_run"], audit["closed_at"]) == (True, resumed.run_id, None)
    assert any("revocation" in limit for limit in audit["cannot_prove"])
    assert f"to continue run {doubted.run_id}" in audit["timeline"][0]["words"]

    lines = out.read_text().splitlines(keepends=True)
    for index in range(1, len(lines)):
        out.write_text("".join(lines[:index] + lines[index + 1 :]))
        assert not (await api.replay(out, clinic.trust)).holds


async def test_junk_in_the_store_is_exported_exactly_and_told_apart_from_an_edit(deployment):
    out = deployment.folder / "log.jsonl"
    async with deployment.connect() as session:
        await api.export(session, out)
        async with jetstream(deployment) as js:
            await js.publish("hf._.revocation._._=junk", b"\xff\x00")
        await api.export(session, out)
    audit = await api.replay(out, deployment.trust)
    assert found(audit) == [(2, None, "rule.signer")]
    assert audit.closed_at is not None


async def test_one_value_is_disclosed_and_checked_against_the_log(clinic):
    log, fact, given = (clinic.folder / name for name in ("log.jsonl", "fact.json", "input.json"))
    async with clinic.connect() as session:
        run_id = (await api.run(session, clinic.parent, clinic.params())).run_id
        await api.disclose(session, run_id, "intake.patient_id", fact)
        await api.disclose(session, run_id, "reason", given)
        with pytest.raises(api.Refusal, match=r"It has: .*intake\.patient_id"):
            await api.disclose(session, run_id, "patient_id", fact)
        await api.erase(session, run_id)
        await api.export(session, log)

    audit = await api.replay(log, clinic.trust, disclosures=[fact, given])
    patient_id = clinic.billing.records()[0]["patient_id"]
    assert audit.disclosed == [
        f'In run {run_id}, patient_id = "{patient_id}" was confirmed by step intake, '
        "and was delivered to posting as patient_id.",
        f'In run {run_id}, reason = "knee" was given with the request, and was delivered to intake as reason.',
    ]
    assert fact.stat().st_mode & 0o077 == 0
    shown = json.loads(fact.read_text())
    for change in ({"text": "P-7002"}, {"step": None}, {"type": "integer"}, {"run_id": "0" * 32}):
        fact.write_text(json.dumps(shown | change))
        audit = await api.replay(log, clinic.trust, disclosures=[fact])
        assert [finding.reason.code for finding in audit.findings] == ["disclosure.mismatch"]
