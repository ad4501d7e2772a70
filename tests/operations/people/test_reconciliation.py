import asyncio
import json

import pytest

from handfast import api
from handfast.demo import apps
from handfast.operations.runs import requests
from tests.support.deployment import outcomes
from tests.support.faults import Held
from tests.support.people import add_person, assert_replays, key_id, logged, refused, saves_late, stored

pytestmark = pytest.mark.no_settling

DONE, NOT_STARTED = ("VERIFIED", None), ("NOT_STARTED", None)


async def run(session, clinic, **changes):
    return await api.run(session, clinic.parent, clinic.params(**changes))


async def receipt_bytes(session, clinic, run_id):
    await api.status(session, run_id, run_dir=clinic.folder / run_id)
    return (clinic.folder / run_id / "receipt.json").read_bytes()


async def test_saved_counts_only_once_a_new_read_confirms_it_and_then_gives_its_facts(clinic):
    own, land = add_person(clinic, "own"), saves_late(clinic.emr)
    async with clinic.connect() as session:
        before = await run(session, clinic)
        run_id, first_receipt = before.run_id, await receipt_bytes(session, clinic, before.run_id)
        seen = await api.evidence(session, run_id, "intake")
        assert {given.name: given.value for given in seen.inputs} == {
            "mrn": "00123",
            "referral_no": "R-1",
            "reason": "knee",
        }
        assert "Gateway timeout" in seen.reply
        [missing] = seen.differences
        assert (missing.found, json.loads(missing.expected)["patient_id"]) == (None, "P-7001")

        with refused("resume.unresolved"):
            await api.resume(session, run_id)
        with refused("reconcile.not_confirmed"):
            await api.reconcile(session, run_id, "intake", "saved")
        assert await api.status(session, run_id) == before
        assert outcomes(await run(session, clinic, referral_no="R-2"))[0][1] == "scope.unreconciled"

    land()
    async with clinic.connect() as session:
        with refused("reconcile.not_absent"):
            await api.reconcile(session, run_id, "intake", "not_saved")
        await api.reconcile(session, run_id, "intake", "saved", note="It is on her chart", person=own)
        with refused("reconcile.settled"):
            await api.reconcile(session, run_id, "intake", "saved")
        [(signer, body)] = await logged(session, "resolution")
        assert signer == key_id(own) and "chart" not in json.dumps(body)
        seen = await api.evidence(session, run_id, "intake")
        assert (seen.notes, seen.differences, seen.facts["patient_id"]) == (("It is on her chart",), (), "P-7001")

        later, same = await asyncio.gather(api.resume(session, run_id), api.resume(session, run_id, person=own))
        assert (later.run_id, later.continues, later.outcome) == (same.run_id, run_id, "VERIFIED")
        assert [step.inherited for step in later.steps] == [True, False]
        assert (await api.status(session, run_id)).continued_by == later.run_id
        assert await receipt_bytes(session, clinic, run_id) == first_receipt
        assert await receipt_bytes(session, clinic, later.run_id) != first_receipt
        with refused("resume.finished"):
            await api.resume(session, later.run_id)
        await assert_replays(session, clinic)
    assert len(clinic.emr.saves_received) == 1
    assert [(charge["patient_id"], charge["reference"]) for charge in clinic.billing.records()] == [("P-7001", "R-1")]


async def test_the_new_read_is_judged_against_the_original_baseline(clinic):
    land = saves_late(clinic.emr)
    async with clinic.connect() as session:
        run_id = (await run(session, clinic)).run_id
        land()
        clinic.emr.save({"patient_id": "P-7001", "number": "R-1", "reason": "knee"})  # Entered by hand as well.
        for finding, code in [("saved", "reconcile.not_confirmed"), ("not_saved", "reconcile.not_absent")]:
            with refused(code):
                await api.reconcile(session, run_id, "intake", finding)
        assert [item.problem for item in (await api.evidence(session, run_id, "intake")).differences] == ["duplicate"]

        clinic.emr.sql("update referrals set reason = 'hip'")
        clinic.emr.sql("delete from referrals where id = 2")
        with refused("reconcile.not_absent"):
            await api.reconcile(session, run_id, "intake", "not_saved")
        [wrong] = (await api.evidence(session, run_id, "intake")).differences
        assert (wrong.field, wrong.expected, wrong.found) == ("reason", "knee", "hip")

        clinic.emr.sql("update referrals set reason = 'knee'")
        await api.reconcile(session, run_id, "intake", "saved")
        assert (await run(session, clinic, referral_no="R-2")).outcome == "VERIFIED"


async def test_a_line_of_continuations_repeats_no_step_and_takes_a_renewed_admission(clinic):
    async with clinic.connect() as session:
        clinic.billing.behaviour = apps.lies
        first = await run(session, clinic)
        clinic.billing.behaviour = apps.behaves
        clinic.billing.sql("alter table charges rename to away")
        with refused("reconcile.not_absent"):  # A read that fails shows nothing.
            await api.reconcile(session, first.run_id, "posting", "not_saved")
        clinic.billing.sql("alter table away rename to charges")
        await api.reconcile(session, first.run_id, "posting", "not_saved")
        assert [status.run_id for status in await api.inbox(session)] == [first.run_id]

        await api.revoke(session, clinic.admission_id("posting"))
        second = await api.resume(session, first.run_id)
        assert outcomes(second) == [DONE, ("HALTED_BEFORE_EFFECT", "admission.revoked")]
        assert [status.run_id for status in await api.inbox(session)] == [second.run_id]

        clinic.edit("posting", "amount: decimal", "amount: text")
        with refused("resume.other_parent"):
            await api.resume(session, second.run_id, parent=clinic.parent)
        clinic.edit("posting", "amount: text", "amount: decimal")
        third = await api.resume(session, second.run_id)
        assert (third.outcome, third.steps[1].admission_id) == ("VERIFIED", clinic.admission_id("posting"))
        assert (await api.evidence(session, third.run_id, "intake")).facts["patient_id"] == "P-7001"
        assert await api.inbox(session) == []
        await assert_replays(session, clinic)
    assert len(clinic.emr.saves_received) == 1
    assert stored(clinic) == (["R-1"], ["R-1"])


async def test_a_corrected_bundle_finishes_a_run_only_if_its_parent_is_named_and_it_is_admitted(clinic):
    clinic.edit("posting", "from charges", "from charge")
    async with clinic.connect() as session:
        first = await run(session, clinic)
        assert outcomes(first) == [DONE, ("HALTED_BEFORE_EFFECT", "read.failed")]

        clinic.edit("intake", "timeout: 10", "timeout: 11")
        clinic.edit("posting", "from charge", "from charges", readmit=False)
        with refused("resume.bundle_changed"):
            await api.resume(session, first.run_id)
        second = await api.resume(session, first.run_id, parent=clinic.parent)
        assert outcomes(second) == [DONE, ("HALTED_BEFORE_EFFECT", "admission.digest_mismatch")]

        third = await api.resume(session, second.run_id, parent=clinic.readmit("posting"))
        assert third.outcome == "VERIFIED"
        admissions = [first.steps[0].admission_id, clinic.admission_id("posting")]
        assert [step.admission_id for step in third.steps] == admissions
        await assert_replays(session, clinic)
    assert len(clinic.emr.saves_received) == 1
    assert stored(clinic) == (["R-1"], ["R-1"])


async def test_handled_outside_closes_a_doubt_or_a_failed_identity_check_for_good(clinic):
    async with clinic.connect() as session:
        clinic.emr.behaviour = apps.lies
        in_doubt, unknown = await run(session, clinic), await run(session, clinic, mrn="00888")
        clinic.emr.behaviour = apps.behaves
        assert [status.steps[0].code for status in await api.inbox(session)] == ["check.missing", "identity.not_found"]
        assert (await api.evidence(session, unknown.run_id, "intake")).inputs[0].value == "00888"
        with refused("reconcile.settled"):
            await api.reconcile(session, unknown.run_id, "intake", "saved")

        for run_id in (in_doubt.run_id, unknown.run_id):
            assert (await api.reconcile(session, run_id, "intake", "handled_outside", note="By hand")).closed
            assert (await api.evidence(session, run_id, "intake")).notes == ("By hand",)
            with refused("resume.closed"):
                await api.resume(session, run_id)
        assert await api.inbox(session) == []
        done = await run(session, clinic, referral_no="R-2")
        assert done.outcome == "VERIFIED"

        carried_on = await run(session, clinic, mrn="00889")
        await api.resume(session, carried_on.run_id)
        for run_id, code in [(carried_on.run_id, "reconcile.continued"), (done.run_id, "reconcile.settled")]:
            with refused(code):
                await api.reconcile(session, run_id, "intake", "handled_outside")
        await assert_replays(session, clinic)


async def test_a_continuation_that_loses_the_race_to_a_closure_never_starts(clinic, monkeypatch):
    async with clinic.connect() as session:
        run_id = (await run(session, clinic, mrn="00888")).run_id
        clinic.emr.sql("insert into patients values ('P-8', '00888')")
        request = requests.request_continuation

        async def overtaken(*arguments):
            await api.reconcile(session, run_id, "intake", "handled_outside")
            await request(*arguments)

        monkeypatch.setattr(requests, "request_continuation", overtaken)
        later = await api.resume(session, run_id)
        assert (outcomes(later), later.closed) == ([NOT_STARTED, NOT_STARTED], True)
        await assert_replays(session, clinic)
    assert clinic.emr.saves_received == []


async def test_cancel_starts_nothing_more_and_the_save_in_flight_is_checked(clinic):
    held = Held(clinic.emr)
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        running = asyncio.create_task(api.wait(session, run_id))
        await held.reached()
        cancelling = asyncio.create_task(api.cancel(session, run_id))
        while not await logged(session, "stop"):
            await asyncio.sleep(0.02)
        held.release()
        await cancelling
        assert outcomes(await running) == [DONE, NOT_STARTED]
        assert (stored(clinic), await api.inbox(session)) == ((["R-1"], []), [])

        later = await api.resume(session, run_id)
        with refused("run.ended"):
            await api.cancel(session, later.run_id)

        waiting = await api.run(session, clinic.parent, clinic.params(mrn="00124"), approval_mode="each_item")
        cancelled = await api.cancel(session, waiting.run_id)
        assert outcomes(cancelled) == [("HALTED_BEFORE_EFFECT", "run.cancelled"), NOT_STARTED]
        with refused("approval.not_asked"):
            await api.approve(session, waiting.run_id, "intake")
    assert stored(clinic) == (["R-1"], ["R-1"])


@pytest.mark.slow
async def test_after_a_lost_executor_not_saved_needs_the_persons_word(clinic):
    clinic.edit("intake", "timeout: 10", "timeout: 5")
    clinic.serve("admission", "verifier", "receipt")
    executor, held = clinic.serve("executor"), Held(clinic.emr, commit_first=False)
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        await held.reached()
        executor.kill()
        assert (await api.wait(session, run_id)).outcome == "RECONCILIATION_REQUIRED"
    assert "resume.unresolved" in clinic.cli("resume", run_id, expect=2).stderr
    assert "Missing in referrals" in clinic.cli("status", run_id, "--show-values").stdout
    clinic.cli("reconcile", run_id, "intake", expect=2)
    clinic.cli("reconcile", run_id, "intake", "--saved", expect=1)
    assert "--executor-stopped" in clinic.cli("reconcile", run_id, "intake", "--not-saved", expect=2).stderr
    clinic.cli("reconcile", run_id, "intake", "--not-saved", "--executor-stopped", "--note", "Its host is off")
    clinic.serve("executor")
    assert json.loads(clinic.cli("resume", run_id, "--json").stdout)["continues"] == run_id
    assert stored(clinic) == (["R-1"], ["R-1"])
