import json

import pytest

from handfast import api
from handfast.contracts.receipts.evidence import Evidence, EvidenceReceipt
from tests.support.history import key, trust


@pytest.fixture
def receipt(story, desk):
    desk.trust.write_text(story.trust.model_dump_json())
    signed = story.ledger.run(story.ids["verified"]).receipt.body.receipt
    return desk.write("receipt.json", [signed.model_dump_json().encode()])


@pytest.fixture
def upstream(vectors):
    folder = vectors / "openadapt/process-v1"
    return folder / "runs/verified/process-evidence-receipt.json", json.loads((folder / "keys.json").read_text())


def test_verify_says_what_a_receipt_attests_with_both_admission_ids(story, receipt, deployment):
    printed = deployment.cli("verify", receipt, "--trust", "trust.json").stdout
    assert "Done and checked (VERIFIED)" in printed
    assert [f"admission {step.admission_id}" in printed for step in story.run.plan.steps.values()] == [True, True]
    assert "intake.patient_id -> posting.patient_id: confirmed and handed off" in printed


def test_a_changed_receipt_does_not_verify(receipt, desk):
    envelope = json.loads(receipt.read_text())
    receipt.write_text(json.dumps(envelope | {"payload": "e30="}))
    with pytest.raises(api.Refusal, match=r"receipt\.unproven"):
        api.verify(receipt, desk.trust)


def test_openadapts_evidence_receipt_verifies_by_its_key_or_a_code_trust_file(upstream, deployment):
    path, keys = upstream
    printed = deployment.cli("verify", path, "--public-key", keys["receipt_public_key"]).stdout
    assert "ended as verified" in printed
    issuers = {"keys": {keys["receipt_issuer_key_id"]: keys["receipt_public_key"]}}
    assert api.verify_evidence(path, deployment.write("issuers.json", json.dumps(issuers))).outcome == "verified"

    changed = deployment.write("changed.json", json.dumps(json.loads(path.read_text()) | {"oracle_tier": 3}))
    with pytest.raises(api.Refusal, match="does not match its signature"):
        api.verify_evidence(changed, public_key=keys["receipt_public_key"])


@pytest.mark.parametrize("signer", ["receipt", "executor"])
def test_our_evidence_receipt_verifies_only_under_a_receipt_key(desk, signer):
    digests = {name: f"sha256:{'0' * 64}" for name in Evidence.model_fields if name.endswith("_digest")}
    names = {name: "some-name" for name in Evidence.model_fields if name.endswith("_id")}
    evidence = Evidence(
        **digests | names | {"issuer_key_id": key(signer).id},
        outcome="halted_before_effect",
        oracle_tier=0,
        delivery_uncertain=False,
        model_used=False,
        external_network_used=False,
        child_receipt_digests=[digests["process_digest"]],
        issued_at="2026-09-01T12:00:00Z",
    )
    path = desk.write("evidence.json", [EvidenceReceipt.sign(evidence, key(signer)).model_dump_json().encode()])
    desk.trust.write_text(trust().model_dump_json())
    if signer == "receipt":
        assert api.verify_evidence(path, desk.trust).outcome == "halted_before_effect"
    else:
        with pytest.raises(api.Refusal, match="unknown key"):
            api.verify_evidence(path, desk.trust)
