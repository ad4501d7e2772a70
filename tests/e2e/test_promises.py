"""The two-step run on a real server, with the four services as four processes.

Ground truth is always the apps' own databases and their count of requests.
"""

import asyncio
import base64
import itertools
import json
from datetime import timedelta
from types import SimpleNamespace

import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from handfast import api
from handfast.demo import apps, workspace
from tests.support.deployment import Clinic, outcomes
from tests.support.faults import Held

DONE, NOT_STARTED = ("VERIFIED", None), ("NOT_STARTED", None)
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def served(tmp_path_factory, nats_server):
    folder = tmp_path_factory.mktemp("served")
    with apps.emr(folder) as emr, apps.billing(folder) as billing, Clinic(folder, emr, billing) as clinic:
        clinic.services = clinic.serve_apart()
        yield clinic


@pytest.fixture
def clinic(served):
    """The shared services, with sound apps and fresh admissions."""
    for app in (served.emr, served.billing):
        app.behaviour = apps.behaves
        app.saves_received.clear()
    served.readmit(*workspace.STEPS)
    return served


@pytest.fixture
def patient(clinic):
    number = next(_numbers)
    made = SimpleNamespace(mrn=f"0088{number:04}", id=f"PATIENT-{number:04}")
    clinic.emr.sql("insert into patients values (?, ?)", made.id, made.mrn)
    clinic.billing.sql("insert into accounts (patient_id) values (?)", made.id)
    made.referrals = lambda: clinic.emr.records(patient_id=made.id)
    made.charges = lambda: clinic.billing.records(patient_id=made.id)
    return made


def test_the_charge_goes_to_the_patient_that_the_read_confirmed(clinic, patient):
    arguments = [*clinic.arguments(mrn=patient.mrn, patient_id="P-7002"), "--run-dir=out", "--json"]
    printed = json.loads(clinic.cli(*arguments).stdout)

    assert (printed["outcome"], printed["model_calls"]) == ("VERIFIED", 0)
    assert [(charge["reference"], charge["amount"]) for charge in patient.charges()] == [("R-1", "125.10")]
    assert len(patient.referrals()) == len(clinic.billing.saves_received) == 1
    admitted = [clinic.admission_id(step) for step in workspace.STEPS]
    assert [step["admission_id"] for step in printed["steps"]] == admitted
    in_words = clinic.cli("verify", "out/receipt.json", "--trust", clinic.trust).stdout
    assert all(admission_id in in_words for admission_id in admitted)
    report = json.loads((clinic.folder / "out/process-report.json").read_text())
    assert report["handoffs"] == {"intake.patient_id->posting.patient_id": "<bound>"}


async def test_p1_one_key_is_one_run_however_many_submit_it(clinic, patient):
    results = await asyncio.gather(*(clinic.run(mrn=patient.mrn, key="once") for _ in range(4)))
    assert {(result.run_id, result.outcome) for result in results} == {(results[0].run_id, "VERIFIED")}
    with pytest.raises(api.Refusal, match="key_conflict"):
        await clinic.run(mrn="00124", key="once")
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 1


async def test_p1_a_save_whose_reply_is_lost_is_read_and_not_sent_again(clinic, patient):
    clinic.emr.behaviour = clinic.billing.behaviour = apps.loses_its_reply
    assert outcomes(await clinic.run(mrn=patient.mrn)) == [DONE, DONE]
    assert len(patient.charges()) == len(clinic.billing.saves_received) == len(clinic.emr.saves_received) == 1


async def test_p2_a_banner_verifies_nothing_and_billing_is_never_touched(clinic, patient):
    clinic.emr.behaviour = apps.lies
    assert outcomes(await clinic.run(mrn=patient.mrn)) == [("RECONCILIATION_REQUIRED", "check.missing"), NOT_STARTED]
    assert (patient.referrals(), clinic.billing.saves_received) == ([], [])


async def test_p2_an_error_reply_does_not_unsave_a_right_record(clinic, patient):
    clinic.billing.behaviour = lambda commit: (commit(), (500, "Oops"))[1]
    assert outcomes(await clinic.run(mrn=patient.mrn)) == [DONE, DONE]
    assert len(patient.charges()) == 1


async def test_p3_no_fact_crosses_from_a_record_saved_twice(clinic, patient):
    clinic.emr.behaviour = lambda commit: (commit(), apps.behaves(commit))[1]
    assert outcomes(await clinic.run(mrn=patient.mrn)) == [("RECONCILIATION_REQUIRED", "check.duplicate"), NOT_STARTED]
    assert (len(patient.referrals()), clinic.billing.saves_received) == (2, [])


async def test_p3_an_empty_value_is_no_fact(clinic, patient):
    parent = clinic.join("other", workspace.STEPS, handoffs=["intake.reason=posting.patient_id"])
    async with clinic.connect() as session:
        status = await api.run(session, parent, clinic.params(mrn=patient.mrn, reason=""))
    assert outcomes(status) == [DONE, ("HALTED_BEFORE_EFFECT", "handoff.missing")]
    assert clinic.billing.saves_received == []


@pytest.mark.parametrize("code", ["revoked", "expired", "digest_mismatch"])
async def test_p4_an_admission_that_lapses_between_the_steps_halts_the_second(clinic, patient, code):
    if code == "expired":
        clinic.readmit("posting", lasts=timedelta(seconds=3))
    intake = Held(clinic.emr)
    running = asyncio.create_task(clinic.run(mrn=patient.mrn))
    await intake.reached()
    if code == "revoked":
        await asyncio.to_thread(clinic.cli, "revoke", clinic.admission_id("posting"))
    elif code == "expired":
        await asyncio.sleep(3)
    else:
        clinic.edit("posting", "# Post", "# Changed. Post", readmit=False)
    intake.release()

    assert outcomes(await running) == [DONE, ("HALTED_BEFORE_EFFECT", f"admission.{code}")]
    assert (len(patient.referrals()), clinic.billing.saves_received) == (1, [])


async def test_p4_a_bundle_changed_since_its_admission_never_runs(clinic, patient):
    clinic.edit("intake", "# Save", "# Changed. Save", readmit=False)
    status = await clinic.run(mrn=patient.mrn)
    assert outcomes(status) == [("HALTED_BEFORE_EFFECT", "admission.digest_mismatch"), NOT_STARTED]
    assert clinic.emr.saves_received == []


async def test_p5_a_halt_means_that_nothing_was_sent(clinic, patient):
    await clinic.run(mrn=patient.mrn)
    unknown, entered_before = await clinic.run(mrn="nobody"), await clinic.run(mrn=patient.mrn)
    assert outcomes(unknown) == [("HALTED_BEFORE_EFFECT", "identity.not_found"), NOT_STARTED]
    assert outcomes(entered_before) == [("HALTED_BEFORE_EFFECT", "baseline.already_there"), NOT_STARTED]
    assert len(clinic.emr.saves_received) == 1


async def test_p5_a_rejected_save_is_in_doubt_and_no_allowed_halt_absorbs_it(clinic, patient):
    clinic.emr.behaviour = lambda commit: (409, "Conflict")
    parent = clinic.join("other", workspace.STEPS, allow_halt={"intake": ["HALTED", "FAILED"]})
    async with clinic.connect() as session:
        status = await api.run(session, parent, clinic.params(mrn=patient.mrn, patient_id=patient.id))
    assert (status.outcome, clinic.billing.saves_received) == ("RECONCILIATION_REQUIRED", [])


async def test_p8_no_value_is_readable_anywhere_that_handfast_writes(clinic, patient):
    clinic.billing.behaviour = lambda commit: (422, "ERROR-BODY-MARKER")
    params = clinic.params(mrn=patient.mrn, referral_no="NUMBER-MARKER", reason="REASON-MARKER", amount="4321.98")
    async with clinic.connect() as session:
        status = await api.run(session, clinic.parent, params, key="KEY-MARKER", run_dir=clinic.folder / "p8")
        assert "ERROR-BODY-MARKER" in (await api.evidence(session, status.run_id, "posting")).reply
    await clinic.export()

    folders = (clinic.data_dir, clinic.folder / "p8")
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    files += [clinic.folder / "log.jsonl", *(process.output for process in clinic.services.values())]
    assert any(path.suffix == ".blk" for path in files)
    written = b"".join(path.read_bytes() for path in files) + status.model_dump_json().encode()
    for value in [*params.values(), patient.id, "KEY-MARKER", "ERROR-BODY-MARKER"]:
        assert not any(spelling in written for spelling in spellings(value.encode())), value


def spellings(value):
    """As it is, in hex, and in base64 at each of its three alignments."""
    shifts = (1, 2, 3) if len(value) > 9 else ()  # A shorter one would turn up by chance.
    return [value, value.hex().encode(), *(base64.b64encode(b"x" * shift + value)[4:-4] for shift in shifts)]


async def test_outside_libraries_accept_the_receipt_and_every_event(clinic, patient):
    name = "referral \x1b[2J\n🩺"
    parent = clinic.join("other", workspace.STEPS, handoffs=["intake.patient_id=posting.patient_id"], name=name)
    async with clinic.connect() as session:
        await api.run(session, parent, clinic.params(mrn=patient.mrn), run_dir=clinic.folder / "outside")
    receipt = (clinic.folder / "outside/receipt.json").read_text()
    keys = [
        SSlibKey(key_id, "ed25519", "ed25519", {"public": base64.b64decode(key["public_key"]).hex()})
        for key_id, key in json.loads(clinic.trust.read_text())["keys"].items()
        if key["role"] == "receipt"
    ]

    envelope = Envelope.from_dict(json.loads(receipt))
    assert list(envelope.verify(keys, 1)) == [keys[0].keyid]
    assert json.loads(envelope.payload)["subject"][0]["name"] == name
    envelope.payload = envelope.payload.replace(b"VERIFIED", b"HALTED")
    with pytest.raises(VerificationError):
        envelope.verify(keys, 1)
    assert "\x1b" not in clinic.cli("verify", "outside/receipt.json").stdout

    lines = await clinic.export()
    events = [JSONFormat().read(CloudEvent, json.dumps(line["event"])) for line in lines]
    assert [event.get_subject() for event in events] == [line["subject"] for line in lines]
    assert len(events) > 12
