import hashlib
import json
import shutil
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import rfc8785
import yaml

from handfast import api
from handfast.contracts.qualification import campaign
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.trust import Trust
from handfast.demo import apps

pytestmark = pytest.mark.no_settling

REST_READ = '{kind: rest, key: id, path: /referrals, params: {patient_id: "{patient.id}"}, records: items}'
NORMAL = {"name": "normal", "expect": "verified", "params": {"mrn": "00999", "referral_no": "Q-{trial}", "reason": "a"}}
OTHER = NORMAL | {"name": "other", "params": NORMAL["params"] | {"mrn": "00126"}}
FAULT = {"name": "unknown", "expect": "halted", "params": NORMAL["params"] | {"mrn": "nobody"}}


async def qualify(clinic, *cases, step="intake", out="new/intake.json", file=None, **options):
    path = clinic.write("cases.yaml", yaml.safe_dump({"cases": list(cases or [NORMAL, FAULT])} | (file or {})))
    async with clinic.connect() as session:
        return await api.qualify(session, clinic.folder / step, path, clinic.folder / out, **options)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def assert_refused(clinic, result, *words):
    assert result.admission_id is None
    assert not (clinic.folder / "new").exists()
    assert len(result.refused_because) == len(words), result.refused_because
    for reason, expected in zip(result.refused_because, words, strict=True):
        assert expected in reason


async def test_every_digest_and_id_in_an_admission_can_be_recomputed(clinic):
    clinic.write("intake/notes/readme.txt", "covered too")
    result = await qualify(clinic, valid_for=timedelta(days=7))
    assert len(clinic.emr.records()) == len(clinic.emr.saves_received) == 3
    payload = json.loads((clinic.folder / "new/intake.json").read_text())["payload"]
    evidence_bytes = (clinic.folder / "new/intake.evidence.json").read_bytes()
    evidence, bundle = json.loads(evidence_bytes), clinic.folder / "intake"
    files = {str(path.relative_to(bundle)): sha256(path.read_bytes()) for path in bundle.rglob("*") if path.is_file()}

    digests = {f"{name}_sha256": sha256(rfc8785.dumps(document)) for name, document in evidence["contracts"].items()}
    digests |= {
        "bundle_artifact_sha256": files["capability.yaml"],
        "bundle_content_digest": (content := sha256(rfc8785.dumps(files))),
        "artifact_sha256": sha256(evidence_bytes),
        "contract_sha256": sha256((clinic.folder / "cases.yaml").read_bytes()),
        "outcomes_sha256": sha256(rfc8785.dumps(evidence["trials"])),
    }
    signed = payload | payload["campaign"]
    assert {name: value for name, value in signed.items() if name.endswith(("_sha256", "_digest"))} == digests
    assert len(set(digests.values())) == len(digests) == 18
    written = yaml.load((bundle / "capability.yaml").read_text(), yaml.BaseLoader)
    assert evidence["contracts"]["effect_contract"] == {"effects": written["effects"]}

    trust = Trust.model_validate_json(clinic.trust.read_text())
    ours = uuid.uuid5(uuid.NAMESPACE_URL, "urn:handfast")
    tenant = uuid.uuid5(ours, trust.qualification.root[payload["issuer"]["key_id"]].public_key)
    workflow = uuid.uuid5(tenant, "emr/intake")
    assert {name: uuid.UUID(value) for name, value in payload.items() if name.endswith("_id")} == {
        "runtime_validation_id": (campaign_id := uuid.UUID(evidence["campaign_id"])),
        "admission_id": uuid.uuid5(campaign_id, "admission"),
        "tenant_id": tenant,
        "workflow_id": workflow,
        "workflow_version_id": uuid.uuid5(workflow, content),
        "bundle_version_id": uuid.uuid5(ours, content),
    }
    assert result.expires_at - datetime.fromisoformat(payload["issued_at"]) == timedelta(days=7)
    assert [(task["condition"], task["observed_trials"]) for task in signed["tasks"]] == [("normal", 3), ("unknown", 3)]

    for trial in evidence["trials"]:
        statement = Receipt.model_validate(trial["receipt"]).verify(trust)
        assert statement.predicate_type == "urn:handfast:trial-receipt:v1"
        (child,) = statement.predicate.children
        assert (child.outcome, child.bundle_content_digest) == (trial["outcome"], content)
    assert not any(record["number"].encode() in evidence_bytes for record in clinic.emr.records())


@pytest.mark.parametrize(
    ("cases", "file", "options", "words"),
    [
        ([NORMAL], {}, {}, "a fault case"),
        ([FAULT], {}, {}, "`expect: verified`"),
        ([NORMAL, FAULT], {"trials": 2}, {}, "at trials"),
        ([NORMAL, FAULT, FAULT], {}, {}, "same name"),
        ([NORMAL, FAULT | {"params": {"mrn": "x"}}], {}, {}, "case unknown"),
        ([NORMAL, FAULT], {"harmless": ["skipped"]}, {}, "at harmless"),
        ([NORMAL, FAULT], {}, {"valid_for": timedelta(days=31)}, "30 days"),
        ([NORMAL, FAULT], {}, {"out": "intake/admission.json"}, "inside the bundle"),
        ([NORMAL, FAULT], {}, {"out": "cases.yaml"}, "overwrite the cases"),
        ([NORMAL, FAULT], {}, {"update": ["nowhere"]}, "not a process"),
    ],
)
async def test_a_campaign_that_could_not_admit_is_refused_before_any_save(clinic, cases, file, options, words):
    with pytest.raises(api.Refusal) as caught:
        await qualify(clinic, *cases, file=file, **options)
    assert words in caught.value.cause
    assert clinic.emr.saves_received == []


async def test_one_unconfirmed_trial_refuses_admission_and_leaves_the_scope_free(clinic):
    clinic.emr.behaviour = lambda commit: (apps.lies if len(clinic.emr.saves_received) == 3 else apps.behaves)(commit)
    assert_refused(clinic, await qualify(clinic), "It should have been confirmed")
    assert (await qualify(clinic)).admission_id


async def test_a_fault_case_that_saves_refuses_admission(clinic):
    assert_refused(clinic, await qualify(clinic, OTHER | {"expect": "halted"}, NORMAL), "should have stopped")


async def test_a_fault_case_that_the_system_turns_down_is_told_to_declare_that_reply(clinic):
    clinic.emr.behaviour = lambda commit: (400, "No such reason")
    assert_refused(clinic, await qualify(clinic, OTHER | {"expect": "halted"}, NORMAL), "the action's `refused`")


async def test_a_fault_case_that_stops_on_a_broken_read_proves_nothing(clinic):
    clinic.emr.sql("drop table patients")
    assert_refused(clinic, await qualify(clinic, FAULT, NORMAL), "not on reads that show the fault")


@pytest.mark.slow
async def test_a_screen_read_back_runs_its_cases_and_is_told_why_it_is_not_admitted(clinic):
    cells = {name: f"td:nth-child({at})" for at, name in enumerate(["id", "patient_id", "number", "reason"], 1)}
    screen = {"kind": "ui_readback", "key": "id", "path": "/", "ready": "h1", "rows": "tr", "fields": cells}
    clinic.edit("intake", REST_READ, json.dumps(screen))
    systems = yaml.safe_load(clinic.config.read_text())["systems"]
    systems["emr"]["read"] |= {"timeout": 120, "browser": {"program": shutil.which("chromium"), "sandbox": False}}
    clinic.configure(systems=systems)
    assert [api.certify(clinic.parent, policy).certified for policy in ("standard", "regulated")] == [True, False]
    result = await qualify(clinic)
    assert [trial.outcome for trial in result.trials] == ["VERIFIED"] * 3 + ["HALTED_BEFORE_EFFECT"] * 3
    assert_refused(clinic, result, campaign.SCREEN_ONLY)


async def test_injection_makes_each_bad_save_for_real_and_a_sound_check_is_admitted(clinic):
    result = await qualify(clinic, NORMAL, OTHER, FAULT, inject=True)
    assert result.admission_id
    assert {trial.injected: trial.code for trial in result.trials if trial.injected} == {
        "skipped": "check.missing",
        "reply_lost": None,
        "altered.patient.id": "check.missing",
        "altered.referral_no": "check.missing",
        "altered.reason": "check.wrong",
        "misplaced": "check.missing",
        "doubled": "check.duplicate",
        "stray": "check.added",
    }
    lost, patient, _, reason, misplaced, first, second, right, stray = clinic.emr.saves_received[6:]
    assert (lost["patient_id"], patient["patient_id"], misplaced["patient_id"]) == ("P-7999", "P-7990", "P-7004")
    assert (lost["reason"], reason["reason"], first) == ("a", "x", second)
    assert right["number"] != stray["number"] and right["patient_id"] == stray["patient_id"]
    evidence = json.loads((clinic.folder / "new/intake.evidence.json").read_text())
    assert (len(evidence["trials"]), len(evidence["injections"])) == (9, 8)
    assert "injected_doubled" in (clinic.folder / "new/intake.json").read_text()
    await clinic.export()


async def test_injection_names_every_field_and_read_that_the_check_does_not_cover(clinic):
    clinic.edit("intake", 'expect: {patient_id: "{patient.id}", reason: "{reason}"}', "", readmit=False)
    clinic.edit("intake", "facts: {patient_id: patient_id, referral_id: id}", "", readmit=False)
    narrow = '{kind: sql, key: id, query: "select * from referrals where number = :referral_no limit 1"}'
    clinic.edit("intake", REST_READ, narrow, readmit=False)
    assert_refused(
        clinic,
        await qualify(clinic, NORMAL, OTHER, FAULT, inject=True),
        "does not cover `patient.id`",
        "does not cover `reason`",
        "The read `referrals` passed a save made to another record",
        "The read `referrals` does not show a duplicate",
        "The read `referrals` is too narrow",
    )


async def test_a_system_that_refuses_a_bad_save_hides_no_gap_and_a_gap_can_be_waived(clinic):
    def strict(commit):
        *earlier, save = clinic.emr.saves_received
        return (409, "No") if save in earlier or save["reason"] != "a" else apps.behaves(commit)

    clinic.emr.behaviour = strict
    clinic.edit("intake", ', reason: "{reason}"}\n    facts', "}\n    facts")
    assert_refused(clinic, await qualify(clinic, inject=True), "refused an altered `reason`")
    assert (await qualify(clinic, inject=True, file={"harmless": ["altered.reason"]})).admission_id


async def test_a_production_site_runs_no_trial(clinic):
    clinic.configure(production=True)
    with pytest.raises(api.Refusal) as caught:
        await qualify(clinic, inject=True)
    assert (caught.value.code, clinic.emr.saves_received) == ("site.not_admitted", [])


@pytest.mark.slow
def test_inject_warns_and_needs_a_yes(clinic):
    arguments = ["qualify", "posting", "--cases", "cases/posting.yaml", "--out", "new.json", "--inject"]
    assert "writes wrong" in clinic.cli(*arguments, expect=2).stderr
    assert clinic.billing.saves_received == []
    done = clinic.cli(*arguments, "--yes")
    assert "writes wrong" in done.stderr
    assert "injected altered.amount: Not confirmed, as expected [check.wrong]" in done.stdout


async def test_renewing_is_one_step_and_admissions_are_listed_with_expiry_and_revocation(clinic):
    clinic.readmit("intake", starts=datetime.now(UTC) - timedelta(days=2))
    expired, revoked = clinic.admission_id("intake"), clinic.admission_id("posting")
    halted = await clinic.run()
    assert halted.steps[0].code == "admission.expired"

    renewed = await qualify(clinic, update=[clinic.parent])
    async with clinic.connect() as session:
        resumed = await api.resume(session, halted.run_id)
        assert (resumed.outcome, resumed.steps[0].admission_id) == ("VERIFIED", renewed.admission_id)
        await api.revoke(session, revoked)
        assert [(item.admission_id, item.state, item.evidence) for item in await api.admissions(session)] == [
            (expired, "expired", "absent"),
            (revoked, "revoked", "absent"),
            (renewed.admission_id, "live", "matches"),
        ]
    clinic.write("new/intake.evidence.json", "{}")
    (row,) = clinic.cli("admissions", "new").stdout.splitlines()[1:]
    expiry = f"{renewed.expires_at:%Y-%m-%d %H:%M}".split()
    assert row.split() == [renewed.admission_id, "intake", "live", *expiry, "differs", "new/intake.json"]


async def test_a_renewal_that_would_break_its_process_is_refused_before_any_save(clinic):
    with pytest.raises(api.Refusal, match="runs another bundle"):
        await qualify(clinic, out="admissions/posting.json", update=[clinic.parent])
    clinic.edit("intake", "facts: {patient_id: patient_id, ", "facts: {", readmit=False)
    with pytest.raises(api.Refusal, match="not effect-bound"):
        await qualify(clinic, update=[clinic.parent])
    assert clinic.emr.saves_received == []
