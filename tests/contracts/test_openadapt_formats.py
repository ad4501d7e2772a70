"""Admissions and version 0 parents, against what OpenAdapt's own release made of the same files."""

import hashlib
import json
from datetime import datetime

from handfast.contracts.admission import Admission, LiveAdmission, Signers
from handfast.contracts.documents import parse_json, validate
from handfast.contracts.keys import PrivateKey
from handfast.contracts.process.v0 import ProcessContract
from handfast.contracts.refusal import Refusal

# A word of upstream's message, and the code that we give for the same fault.
CODES = {
    "has expired": "admission.expired",
    "not active": "admission.not_yet_valid",
    "future-issued": "admission.future_issued",
    "revoked": "admission.revoked",
    "signature is invalid": "admission.bad_signature",
    "not trusted": "admission.untrusted",
    "workflow is not allowed": "admission.workflow_not_allowed",
    "ref is not allowed": "admission.ref_not_allowed",
    "local-dev": "admission.local_dev",
    "does not match the live run": "admission.digest_mismatch",
}


def our_verdict(case):
    stage = "trust"
    try:
        signers = validate(Signers, case["trust"], "trust")
        stage = "parse"
        admission = validate(Admission, case["envelope"], "envelope")
        stage = "verify"
        now = datetime.fromisoformat(case["now"])
        LiveAdmission(
            admission, signers=signers, now=now, withdrawn=case["revoked_ids"], expected=case["expected_overrides"]
        )
    except Refusal as refusal:
        return stage, refusal.code if stage == "verify" else None
    return None, admission.artifact_digest


def their_verdict(case):
    if case["stage"] == "verify":
        return "verify", next(code for words, code in CODES.items() if words in case["upstream_message"])
    return case["stage"], case["artifact_sha256"]


def test_every_admission_case_gets_upstreams_verdict_at_the_same_stage(vectors):
    cases = json.loads((vectors / "openadapt/admissions/cases.json").read_bytes())
    assert len(cases) == 41
    assert {case["name"]: our_verdict(case) for case in cases} == {case["name"]: their_verdict(case) for case in cases}


def test_we_sign_the_same_bytes_as_upstream(vectors):
    theirs = parse_json(Admission, (vectors / "openadapt/admissions/intake.json").read_bytes(), "intake.json")
    key = PrivateKey(hashlib.sha256(b"TEST-ONLY vectors signer").digest())
    assert Admission.sign(theirs.payload, key) == theirs


def test_we_write_a_parent_byte_for_byte_as_upstream_does(vectors):
    theirs = (vectors / "openadapt/process-v0/process-contract.json").read_bytes()
    assert parse_json(ProcessContract, theirs, "process-contract.json").to_bytes() == theirs
