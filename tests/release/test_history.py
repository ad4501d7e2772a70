"""What the release signed still verifies, and what it wrote still has the digests that it signed for."""

import base64
import json

import pytest

from handfast import api
from handfast.contracts.admission import Admission
from handfast.operations.plans.loading import load_plan
from handfast.services.site.bundles import Bundle
from handfast.services.site.files import read_json
from tests.release.stored import EXPORTS, HISTORY, read

TRUST = HISTORY / "trust.json"
ENDINGS = {
    "erased": "VERIFIED",
    "halted": "HALTED",
    "composed": "VERIFIED",
    "claims": "VERIFIED",
    "mixed": "VERIFIED",
    "task-declined": "HALTED",
    "task-declined-continued": "VERIFIED",
    "approved-then-declined": "HALTED",
    "cancelled": "HALTED",
    "saved": "RECONCILIATION_REQUIRED",
    "saved-continued": "VERIFIED",
    "not-saved": "RECONCILIATION_REQUIRED",
    "not-saved-continued": "VERIFIED",
    "handled-outside": "RECONCILIATION_REQUIRED",
    "restored": "RECONCILIATION_REQUIRED",
    "revoked": "HALTED",
}


def logs(export):
    return [HISTORY / name for name in EXPORTS[export]]


def signed(receipt):
    return json.loads(base64.b64decode(read(receipt)["payload"]))


def events():
    lines = [json.loads(line) for log in logs("continued") for line in log.read_text().splitlines()[1:]]
    return [line for line in lines if "event" in line]


@pytest.mark.parametrize("export", EXPORTS)
async def test_an_export_replays_to_what_the_release_found(export):
    then, now = read(HISTORY / "replays.json")[export], await api.replay(logs(export), TRUST)
    for field in ("holds", "entries", "receipts", "trials", "open_runs", "unresolved_runs", "one_run"):
        assert getattr(now, field) == then[field], field
    found = [(finding.line, finding.run_id, finding.reason.code) for finding in now.findings]
    assert found == [(finding["line"], finding["run_id"], finding["reason"]["code"]) for finding in then["findings"]]


async def test_the_log_holds_every_receipt_extends_its_checkpoint_and_commits_to_an_erased_value():
    audit = await api.replay(
        logs("continued"),
        TRUST,
        checkpoint=HISTORY / "first.jsonl",
        receipts=[HISTORY / "runs" / run / "receipt.json" for run in ENDINGS],
        disclosures=[HISTORY / "disclosure.json"],
    )
    assert audit.findings == []
    assert '"P-7001"' in audit.disclosed[0]


async def test_an_edited_export_does_not_replay(tmp_path):
    edited = tmp_path / "edited.jsonl"
    edited.write_bytes((HISTORY / "first.jsonl").read_bytes().replace(b'"confirmed"', b'"refuted"', 1))
    assert not (await api.replay(edited, TRUST)).holds


@pytest.mark.parametrize(("run", "outcome"), ENDINGS.items())
def test_a_receipt_verifies(run, outcome):
    assert api.verify(HISTORY / "runs" / run / "receipt.json", TRUST).predicate.outcome == outcome


def test_the_receipt_of_the_run_that_junk_stopped_verifies():
    receipt = api.verify(HISTORY / "junk/receipt.json", TRUST).predicate
    assert receipt.children[-1].code == "log.rejected_entry"


@pytest.mark.parametrize(("run", "outcome"), [("mixed", "verified"), ("task-declined", "rejected_policy")])
def test_an_evidence_receipt_verifies(run, outcome):
    assert api.verify_evidence(HISTORY / "runs" / run / "process-evidence-receipt.json", TRUST).outcome == outcome


@pytest.mark.parametrize(("bundle", "digest"), read(HISTORY / "bundles.json").items())
def test_a_bundle_keeps_its_digest(bundle, digest):
    assert Bundle.read(HISTORY / bundle).digest == digest


@pytest.mark.parametrize("step", ["intake", "posting"])
def test_an_admission_reads_as_it_was_signed(step):
    path = HISTORY / f"admissions/{step}.json"
    assert read_json(Admission, path).model_dump(mode="json") == read(path)


@pytest.mark.parametrize(
    ("parent", "run"), [("referral", "erased"), ("composed", "composed"), ("claims", "claims"), ("mixed", "mixed")]
)
def test_a_parent_keeps_its_digest_and_describes_its_steps_as_the_log_does(parent, run):
    plan = load_plan(HISTORY / parent, with_paths=False)
    (subject,) = signed(HISTORY / "runs" / run / "receipt.json")["subject"]
    assert plan.parent_digest == subject["digest"]["sha256"]

    plans = [line["event"]["data"]["plan"] for line in events() if line["subject"].startswith("hf._.plan.")]
    logged = next(one for one in plans if one["parent"]["name"] == subject["name"])
    for name, step in type(plan).model_validate_json(json.dumps(logged)).steps.items():
        if name != "recorded":  # Its interface comes from deploy.yaml too.
            assert plan.steps[name].interface == step.interface
        assert plan.steps[name].bundle_digest == step.bundle_digest
