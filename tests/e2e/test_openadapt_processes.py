"""OpenAdapt's own version 1 process and authoring cases."""

import hashlib
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from handfast import api
from handfast.contracts.admission import timestamp
from handfast.contracts.code.manifest import CodeAdmission
from handfast.contracts.keys import PrivateKey, is_signed
from handfast.operations.plans.loading import load_plan


@pytest.fixture
def theirs(vectors, deployment):
    """The parent as upstream wrote it, with its admissions signed again for today by the same test key."""
    folder = shutil.copytree(
        vectors / "openadapt/process-v1", deployment.folder / "theirs", copy_function=shutil.copyfile
    )
    key, now = PrivateKey(hashlib.sha256(b"TEST-ONLY vectors code").digest()), datetime.now(UTC)
    dates = {
        "issued_at": timestamp(now),
        "not_before": timestamp(now),
        "expires_at": timestamp(now + timedelta(days=1)),
    }
    for path in folder.glob("*/admission.json"):
        payload = CodeAdmission.model_validate_json(path.read_bytes()).payload.model_copy(update=dates)
        path.write_text(CodeAdmission.sign(payload, key).model_dump_json())
    return folder


def arguments(folder):
    runtime = json.loads((folder / "keys.json").read_text())["runtime_environment_digest"]
    code = ["--code-trust", folder / "code-trust.json", "--code-runtime-environment-digest", runtime]
    return ["run", folder, "--param", "patient_id=PT-1001 Zoë", "--key=once", "--run-dir=out", "--json", *code]


@pytest.mark.parametrize(
    ("answer", "exit_code", "ours", "evidence"),
    [("approve", 0, "VERIFIED", "verified"), ("decline", 1, "HALTED", "rejected_policy")],
)
async def test_it_runs_with_no_config_beyond_init(deployment, theirs, answer, exit_code, ours, evidence):
    deployment.config.unlink()
    deployment.cli("init")
    command = [*arguments(theirs), "--allow-trusted-code"]
    waiting = json.loads(deployment.cli(*command, expect=3).stdout)
    assert [step["outcome"] for step in waiting["steps"]] == ["VERIFIED", "VERIFIED", None]
    deployment.cli(answer, waiting["run_id"], "review")
    assert json.loads(deployment.cli(*command, expect=exit_code).stdout)["outcome"] == ours

    receipt = json.loads((deployment.folder / "out/process-evidence-receipt.json").read_text())
    assert (receipt["outcome"], len(receipt["child_receipt_digests"])) == (evidence, 3)
    signature, _ = receipt.pop("signature"), receipt.pop("signature_algorithm")
    public_key = json.loads(deployment.trust.read_text())["keys"][receipt["issuer_key_id"]]["public_key"]
    assert is_signed(public_key, json.dumps(receipt, sort_keys=True, separators=(",", ":")).encode(), signature)
    deployment.cli("verify", "out/process-evidence-receipt.json")
    await deployment.export(code_trust=theirs / "code-trust.json")
    assert "--code-trust" in deployment.cli("replay", "log.jsonl", expect=1).stdout


def test_trusted_code_needs_its_flag(deployment, theirs):
    assert "--allow-trusted-code" in deployment.cli(*arguments(theirs), expect=2).stderr


def test_our_process_digest_is_upstreams(vectors):
    folder = vectors / "openadapt/process-v1"
    receipt = json.loads((folder / "runs/verified/process-evidence-receipt.json").read_text())
    assert load_plan(folder, with_paths=False).package_digest == receipt["process_digest"]


def test_their_spec_gives_their_contract_byte_for_byte_with_its_files(vectors, tmp_path):
    folder = vectors / "openadapt/process-v1"
    written = api.process_from_spec(folder / "spec.json", tmp_path / "out")
    assert (written.path.read_bytes(), written.missing) == ((folder / "process-contract.json").read_bytes(), ())
    assert (tmp_path / "out/parse/source.zip").read_bytes() == (folder / "parse/source.zip").read_bytes()


def test_we_agree_with_every_authoring_verdict_except_that_we_refuse_a_cycle(vectors, tmp_path):
    cases = [case for case in json.loads((vectors / "openadapt/authoring/cases.json").read_text()) if "spec" in case]
    ours = {}
    for case in cases:
        (tmp_path / "spec.json").write_text(json.dumps(case["spec"]))
        try:
            written = api.process_from_spec(tmp_path / "spec.json", tmp_path / case["name"])
            ours[case["name"]] = json.loads(written.path.read_text())
        except api.Refusal:
            ours[case["name"]] = None
    assert len(ours) == 9
    assert ours == {case["name"]: case.get("written") for case in cases} | {"v1_cycle_not_checked_at_authoring": None}
