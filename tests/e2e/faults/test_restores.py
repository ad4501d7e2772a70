"""A log that goes back. `handfast restore`, the first of the three defences, is tested with the backups."""

import asyncio
import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from handfast import api
from handfast.demo import apps
from handfast.events.run import decisions
from handfast.operations.runs.restores import sign_restore
from handfast.services.receipt import service as receipts
from handfast.services.runtime.acting import ActingService
from tests.support.deployment import outcomes
from tests.support.faults import status_when, until
from tests.support.monitors import stored_notices, watching
from tests.support.restores import (
    approved,
    back_up,
    charge_by_balance,
    entries,
    forget,
    owed,
    restore,
    waiting_to_charge,
)
from tests.support.shop import results as step_results
from tests.support.web import Reply

IN_DOUBT = ("RECONCILIATION_REQUIRED", "log.restored")


@pytest.fixture(autouse=True)
def short_roll_call(monkeypatch):
    monkeypatch.setattr(receipts, "ROLL_CALL_S", 2)


async def charged_and_then_lost(clinic) -> str:
    charge_by_balance(clinic)
    run_id = await waiting_to_charge(clinic)
    back_up(clinic)
    assert (await approved(clinic, run_id, "posting")).outcome == "VERIFIED"
    restore(clinic)
    return run_id


async def refusal_of(call) -> str:
    with pytest.raises(api.Refusal) as refused:
        await call
    return refused.value.code


@pytest.mark.slow
async def test_a_host_that_has_seen_further_writes_nothing_until_the_restore_is_signed(clinic):
    run_id = await charged_and_then_lost(clinic)
    forget(clinic, "claims")
    services = clinic.serve()
    before = await entries(clinic)
    async with clinic.connect() as session:
        assert await refusal_of(api.approve(session, run_id, "posting")) == "log.rewound"
        assert await refusal_of(api.run(session, clinic.parent, clinic.params(mrn="00124"))) == "log.rewound"
        await until(lambda: "handfast restored" in services.output.read_text())
        while not any(b"log.rewound" in notice.data for notice in await stored_notices(clinic)):
            await asyncio.sleep(0.1)
        assert await entries(clinic) == before

        assert await api.restored(session) == [run_id]
        ended = await status_when(session, run_id, lambda status: status.outcome)
        assert outcomes(ended)[1] == IN_DOUBT
        assert await refusal_of(api.resume(session, run_id)) == "resume.unresolved"
        held = await api.run(session, clinic.parent, clinic.params(referral_no="R-2", amount="1"))
        assert outcomes(held)[1] == ("HALTED_BEFORE_EFFECT", "scope.unreconciled")
        assert (await api.run(session, clinic.parent, clinic.params(mrn="00124", amount="1"))).outcome == "VERIFIED"
    assert owed(clinic) == 71
    await clinic.export()


async def test_a_journal_puts_a_step_in_doubt_that_halted_after_the_log_went_back(clinic):
    run_id = await charged_and_then_lost(clinic)
    forget(clinic, "seen")
    async with clinic.connect() as session:
        assert (await api.decline(session, run_id, "posting")).outcome == "HALTED"
        assert await api.restored(session) == [run_id]
        assert await refusal_of(api.resume(session, run_id)) == "resume.unresolved"
        [needed] = await api.inbox(session)
        assert (needed.run_id, needed.steps[1].code, needed.steps[1].in_doubt) == (run_id, "log.restored", True)
        held = await api.run(session, clinic.parent, clinic.params(referral_no="R-2"))
        assert outcomes(held)[1] == ("HALTED_BEFORE_EFFECT", "scope.unreconciled")
        assert f"reconcile {run_id} posting" in clinic.cli("status", run_id).stdout
        await api.reconcile(session, run_id, "posting", "handled_outside")
        assert (await api.resume(session, held.run_id)).outcome == "VERIFIED"
    assert len(clinic.billing.saves_received) == 2
    await clinic.export()


async def test_a_journal_stops_a_continuation_that_was_requested_before_the_restore_was_signed(clinic):
    run_id = await charged_and_then_lost(clinic)
    forget(clinic, "seen")
    async with clinic.connect() as session:
        await api.decline(session, run_id, "posting")
        assert await refusal_of(api.resume(session, run_id)) == "log.rewound"
    async with clinic.connect() as session:
        [later] = await api.restored(session)
        assert outcomes(await api.wait(session, later))[1] == IN_DOUBT
    assert owed(clinic) == 70


async def test_a_save_that_the_restore_lost_is_confirmed_against_its_own_baseline(clinic):
    services = clinic.serve("admission", "verifier", "receipt")
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        await status_when(session, run_id, lambda status: "executor" in status.steps[0].waiting_for)
    services.terminate()
    services.wait(60)
    back_up(clinic)
    clinic.cli("resume", run_id)
    restore(clinic)

    assert "handfast restored" in clinic.cli("resume", run_id, expect=2).stderr
    async with clinic.connect() as session:
        assert await api.restored(session) == [run_id]
        assert outcomes(await api.status(session, run_id)) == [IN_DOUBT] * 2
        await api.reconcile(session, run_id, "intake", "saved")
        assert await refusal_of(api.resume(session, run_id)) == "resume.unresolved"
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 1
    assert (await clinic.run(mrn="00124")).outcome == "VERIFIED"
    await clinic.export()


async def test_a_run_that_was_lost_whole_is_sent_again_under_its_key_only_once_a_person_rules_it_out(clinic):
    await clinic.run(mrn="00124")
    back_up(clinic)
    clinic.emr.behaviour = apps.lies  # So that no baseline can give the first save away.
    lost = await clinic.run(key="lost")
    clinic.emr.behaviour = apps.behaves
    restore(clinic)
    async with clinic.connect() as session, watching(session) as heard:
        await api.restored(session)
        alerts = [await heard.next("alert")]
        while alerts[-1].code != "log.lost_run":
            alerts.append(await heard.next("alert"))
        assert alerts[-1].run_id == lost.run_id
        assert outcomes(await api.run(session, clinic.parent, clinic.params(), key="lost"))[0] == IN_DOUBT
        assert len(clinic.emr.saves_received) == 2
        await api.reconcile(session, lost.run_id, "intake", "not_saved")
        assert (await api.resume(session, lost.run_id)).outcome == "VERIFIED"
    assert len(clinic.emr.saves_received) == 3


@pytest.mark.parametrize("keeps_journal", [True, False])
async def test_an_item_that_a_lost_correction_added_and_sent_is_not_sent_again(shop, keeps_journal):
    shop.app.meddle = lambda request: request.method == "POST" and request.fields.get("sku") == "nut" and Reply({}, 422)
    stopped = await shop.run(parts=[{"sku": "nut", "count": 1}], billable=False)
    back_up(shop)
    corrected = {"parts": [{"sku": "bolt", "count": 1}, {"sku": "pin", "count": 1}]}
    async with shop.connect() as session:
        assert (await api.resume(session, stopped.run_id, params=corrected)).outcome == "VERIFIED"
    shop.app.tables["lines"].clear()  # So that no baseline can give the first saves away.
    restore(shop)
    async with shop.connect() as session:
        assert await api.restored(session) == [stopped.run_id]
        await api.reconcile(session, stopped.run_id, "reserve:1", "not_saved")
    if not keeps_journal:  # As for another executor, which has only the attestation to go by.
        forget(shop, "claims")
    async with shop.connect() as session:
        steps = step_results(await api.resume(session, stopped.run_id, params=corrected))
    assert (steps["reserve:1"], steps["reserve:2"]) == ("saved", "log.restored")
    assert [request.fields["sku"] for request in shop.app.saves("lines")] == ["nut", "bolt", "pin", "bolt"]
    await shop.export()


async def test_a_store_restored_under_running_services_is_noticed(clinic):
    owner = clinic.serve("receipt")
    await clinic.export()
    back_up(clinic)
    services = clinic.serve("admission", "verifier", "executor")
    await clinic.run()
    services.send_signal(signal.SIGSTOP)
    owner.terminate()
    owner.wait(60)
    restore(clinic)
    clinic.serve("receipt")
    before = await entries(clinic)
    services.send_signal(signal.SIGCONT)
    await until(lambda: "log.rewound" in services.output.read_text())
    assert await refusal_of(clinic.run(mrn="00124")) == "log.rewound"
    assert (await entries(clinic), len(clinic.emr.saves_received)) == (before, 1)


@pytest.mark.slow
async def test_one_command_carries_on_every_run_that_provably_sent_nothing(clinic):
    async with clinic.connect() as session:
        waiting = [
            (await api.run(session, clinic.parent, clinic.params(mrn=mrn), approval_mode="each_item")).run_id
            for mrn, _ in apps.PATIENTS
        ]
        await api.cancel(session, waiting.pop())
    back_up(clinic)
    await approved(clinic, sent := waiting.pop(), "intake")
    restore(clinic)
    assert f"in doubt: 1.\n{sent}" in clinic.cli("restored").stdout

    clinic.cli("cancel", waiting.pop())  # As one that the restore lost.
    asked = clinic.cli("resume", "--all", expect=2)
    assert ([line.split()[0] for line in asked.stdout.splitlines()[:-1]], "--yes" in asked.stderr) == (waiting, True)
    for nothing in ("--code=scope.unreconciled", "--system=billing", "--process=other"):
        assert clinic.cli("resume", "--all", nothing).stdout == "Runs to resume: 0.\n"
    results = json.loads(
        clinic.cli("resume", "--all", "--code=log.restored_unsent", "--yes", "--json", expect=3).stdout
    )
    assert {run_id: later["continues"] for run_id, later in results.items()} == {run_id: run_id for run_id in waiting}
    assert len(clinic.emr.saves_received) == 1
    await approved(clinic, results[waiting[0]]["run_id"], "intake")
    assert len(clinic.emr.saves_received) == 2
    async with clinic.connect() as session:
        assert (await api.resumable(session), len(await api.resumable(session, code="run.cancelled"))) == ([], 2)
    await clinic.export()


async def test_journals_that_went_back_with_the_log_attest_to_nothing_until_an_operator_vouches(clinic):
    charge_by_balance(clinic)
    run_id = await waiting_to_charge(clinic)
    unknown = (await clinic.run(mrn="00127")).run_id
    shutil.copytree(clinic.data_dir, clinic.folder / "backup")
    await approved(clinic, run_id, "posting")
    shutil.rmtree(clinic.data_dir)
    shutil.copytree(clinic.folder / "backup", clinic.data_dir)
    async with clinic.connect() as session:
        assert await api.restored(session) == [run_id]
        assert await api.resumable(session, code="log.restored_unsent") == []
        with pytest.raises(api.Refusal, match="have not attested") as refused:
            await api.resume(session, unknown)
        assert await refusal_of(api.vouch(session, "someone")) == "restore.not_awaited"
        await api.reconcile(session, run_id, "posting", "handled_outside")
        clinic.cli("restored", "--vouch", refused.value.cause.rpartition(" ")[2].rstrip("."))
        assert (await api.resume(session, unknown)).continues == unknown
    assert owed(clinic) == 70


async def test_a_corrected_row_does_not_replace_a_run_whose_lost_continuation_saved(clinic):
    def run_rows(amount, *options, expect):
        clinic.write("rows.csv", f"mrn,referral_no,reason,amount\n00127,R-1,knee,{amount}\n")
        return clinic.cli("run", "referral", "--worklist=rows.csv", "--key-column=referral_no", *options, expect=expect)

    run_rows(70, expect=1)
    back_up(clinic)
    clinic.emr.sql("insert into patients values ('P-7005', '00127')")
    clinic.emr.behaviour = apps.lies  # So that no baseline can give the first save away.
    run_rows(70, "--retry-halted", expect=1)
    restore(clinic)
    async with clinic.connect() as session, session.open_log() as host:
        await sign_restore(host.node)  # No executor has attested yet.
    assert run_rows(71, "--retry-halted", expect=None).returncode in (1, 2)
    assert len(clinic.emr.saves_received) == 1


async def test_a_lost_claim_that_meets_a_revocation_is_reported_within_the_rules(clinic, monkeypatch):
    async def lost_just_as_it_is_revoked(service, run, step):
        await api.revoke(session, clinic.admission_id("intake"))
        return True

    monkeypatch.setattr(ActingService, "_would_repeat", lost_just_as_it_is_revoked)
    monkeypatch.setattr(decisions, "inadmissible", lambda *_, **__: None)  # Its own view is a moment behind.
    async with clinic.connect() as session:
        status = await api.run(session, clinic.parent, clinic.params())
    assert (outcomes(status)[0], clinic.emr.saves_received) == (("HALTED_BEFORE_EFFECT", "admission.revoked"), [])
    await clinic.export()


async def test_a_process_that_slept_through_a_restore_cannot_send_once_its_journal_has_attested(clinic):
    await clinic.run(mrn="00124")
    with closing(sqlite3.connect(clinic.data_dir / "claims.db")) as db, db:
        db.execute("update own set attested_to = '2026-01-01T00:00:00.000000Z'")
    assert (await clinic.run()).outcome == "RECONCILIATION_REQUIRED"
    assert len(clinic.emr.saves_received) == 1
