import json
import re
import subprocess
import sys
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from handfast import api
from handfast.contracts.admission import signer_id
from handfast.contracts.code.manifest import CodeAdmission, Manifest, dig
from handfast.contracts.qualification.code_campaign import unmet_pins
from handfast.operations.authoring.code import seal
from handfast.services.sandbox import environment_digest
from handfast.services.site.code_settings import CodeSettings
from handfast.services.site.keyring import read_key
from tests.support.outside import cached, call
from tests.support.sealed import PRELUDE

pytestmark = pytest.mark.usefixtures("temporary")

CONFIRM = """
def confirm(**digests):
    (out / "verification.json").write_text(json.dumps({"outcome": "verified", "oracle_tier": 2, **digests}))
"""
GIVEN = 'given["verify_build_claim"]["artifact_ref"]["content_digest"]'


async def qualify(example, name, out="admission.json", **options):
    here = example.folder
    seal(here / name, here / "sealed")
    async with example.connect() as session:
        return await api.qualify(session, here / "sealed", here / f"cases/{name}.yaml", here / out, **options)


def public_key(example):
    return read_key(example.data_dir / "keys/qualifier.pem").public_key


def test_the_commands_admit_a_transform_and_a_checker(example):
    for name, role, trials in (("build", "transform", 3), ("check", "checker", 6)):
        sealed = f"sealed/{name}"
        example.cli("seal", name, "--out", sealed)
        example.cli("qualify", sealed, "--cases", f"cases/{name}.yaml", "--out", f"{sealed}/admission.json")
        evidence = json.loads((example.folder / f"sealed/{name}/admission.evidence.json").read_text())
        assert (evidence["role"], len(evidence["trials"])) == (role, trials)


async def test_an_admission_is_signed_for_this_code_this_runtime_and_its_evidence(example):
    result = await qualify(example, "check", valid_for=timedelta(hours=1))
    here = example.folder
    admission = CodeAdmission.model_validate_json((here / "admission.json").read_bytes())
    manifest = Manifest.model_validate_json((here / "sealed/manifest.json").read_bytes())
    admission.check(manifest, public_key=public_key(example), now=datetime.now(UTC), withdrawn=())
    payload, saved = admission.payload, (here / "admission.evidence.json").read_bytes()
    evidence = json.loads(saved)
    assert (payload.admission_id, payload.issuer_key_id) == (result.admission_id, signer_id(public_key(example)))
    assert result.expires_at - datetime.fromisoformat(payload.issued_at) == timedelta(hours=1)
    assert payload.runtime_environment_digest == environment_digest(CodeSettings()) == dig(evidence["environment"])
    assert payload.operator_contract_digest == dig(evidence["operator_contract"])
    assert payload.issuer_ref == f"evidence:{dig(saved)}"
    assert evidence["cases_digest"] == dig((here / "cases/check.yaml").read_bytes())
    assert [trial["ok"] for trial in evidence["trials"]] == [True] * 3 + [False] * 3
    assert b"80.00" not in saved and b"not for this patient" not in saved


async def test_every_trial_really_runs_with_inputs_shaped_as_in_a_run(example):
    example.configure(code={"mounts": {"seen": "seen"}})
    seen = example.write("seen/inputs", "")
    example.write("app/code.yaml", "name: app\npermissions: {writable_mounts: [seen]}")
    script = """
print(json.dumps(given), file=open(os.environ["HANDFAST_MOUNT_seen"] + "/inputs", "a"))
assert given["found"] == "yes" and json.load(open(given["verify_post_receipt"]["local_path"]))["child"] == "post"
confirm(child_receipt_digests=[given["verify_post_receipt"]["receipt_digest"]])
"""
    example.write("app/main.py", PRELUDE + CONFIRM + script)
    shared = "actuations: [post], files: {table: right.csv}"
    example.write(
        "cases/app.yaml",
        f"""
        trials: 4
        cases:
          - {{name: done, expect: success, params: {{found: yes, id: "{{trial}}"}}, {shared}}}
          - {{name: not-done, expect: failure, params: {{found: no, id: "{{trial}}"}}, {shared}}}
        """,
    )
    assert (await qualify(example, "app")).admission_id
    inputs = [json.loads(line) for line in seen.read_text().splitlines()]
    assert len({given["id"] for given in inputs}) == 8
    wanted = {"content_digest": dig(b"00123,80.00\n"), "media_type": "text/csv", "verification_state": "verified"}
    assert inputs[0]["table"]["artifact_ref"].items() >= wanted.items()


@pytest.mark.parametrize(
    ("name", "script", "reason"),
    [
        ("build", "(out / 'claim.csv').write_text('123,80')", "claim is not the same as right.csv"),
        ("build", "given['absent']", "KeyError: 'absent'"),
        ("build", "(out / 'claim.csv').write_text('00123,80.00\\n'); confirm()", "needs a checker's cases"),
        ("check", "", "no valid verification.json"),
        ("check", "confirm()", "names other digests"),
        ("check", f"confirm(artifact_digests=[{GIVEN}, 'sha256:' + '0' * 64])", "names other digests"),
        ("check", f"confirm(artifact_digests=[{GIVEN}])", "should have rejected it"),
    ],
)
async def test_code_that_fails_a_trial_is_not_admitted(example, name, script, reason):
    example.write(f"{name}/main.py", PRELUDE + CONFIRM + script)
    earlier = example.write("admission.json", "earlier")
    result = await qualify(example, name)
    assert result.admission_id is None and reason in result.refused_because[0]
    assert earlier.read_text() == "earlier" and not (example.folder / "admission.evidence.json").exists()


async def test_a_transform_that_should_fail_and_does_not_is_not_admitted(example):
    cases = example.folder / "cases/build.yaml"
    cases.write_text(cases.read_text() + "  - {name: negative, expect: failure, params: {mrn: 1, amount: -5}}")
    assert (await qualify(example, "build")).refused_because == ("negative: It should have failed.",)


NORMAL = "{name: a, expect: success, files: {verify_x: right.csv}}"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("cases/build.yaml", "trials: 2\ncases: [{name: a, expect: success}]", "line 1, at trials"),
        ("cases/build.yaml", "cases: [{name: a, expect: failure}]", "needs a case with `expect: success`"),
        ("cases/build.yaml", f"cases: [{NORMAL}]", "needs a case with `expect: failure`"),
        ("cases/build.yaml", f"cases: [{NORMAL}, {{name: b, expect: failure}}]", "same input names"),
        ("cases/build.yaml", "cases: [{name: a, expect: success, files: {x: absent}}]", "there is no such file"),
        ("cases/build.yaml", "cases: [{name: a, expect: success, outputs: {x: right.csv}}]", "declares no output x"),
        ("cases/build.yaml", "cases: [{name: a, expect: success, params: {x: 1}, files: {x: f}}]", "same name"),
        ("build/requirements.lock", "PyYAML==0.1", f"PyYAML==0.1 (found {version('pyyaml')})"),
        ("build/code.yaml", "name: a\npermissions: {isolation_profile: trusted_local}", "site.trusted_code"),
    ],
)
async def test_what_cannot_be_qualified_is_refused_before_any_trial(example, file, text, message):
    example.write("cases/build.yaml", "cases: [{name: a, expect: success}]")
    example.write(file, text)
    trials = []
    with pytest.raises(api.Refusal, match=re.escape(message)):
        await qualify(example, "build", on_trial=trials.append)
    assert not trials


@pytest.mark.parametrize("out", ["sealed/manifest.json", "cases/build.yaml", "cases/right.csv", "cases"])
async def test_an_admission_never_overwrites_what_it_is_made_from(example, out):
    with pytest.raises(api.Refusal, match="qualify\\.bad_output"):
        await qualify(example, "build", out)


async def test_code_that_is_not_sealed_is_told_to_be(example):
    async with example.connect() as session:
        with pytest.raises(api.Refusal, match="handfast seal"):
            await api.qualify(session, *(example.folder / name for name in ("build", "cases/build.yaml", "a.json")))


def test_only_unconditional_pins_are_held_against_the_interpreter():
    lockfile = (
        "A_b[x] == 1.0 \\\r\n  --hash=sha256:0\r\nc==2 # why\nd==3; os_name == 'nt'\n# e==4\nf>=5\ng==6\r\nh==7.*"
    )
    assert unmet_pins(lockfile, {"a-b": "1.0", "c": "2.1"}) == ["c==2 (found 2.1)", "g==6 (found none)"]
    assert unmet_pins(lockfile, {"c": "2", "g": "6"}) == ["A_b==1.0 (found none)"]


THEIR_READING = """
import base64
from openadapt_types import CodeCapabilityAdmissionEnvelopeV1, CodeCapabilityManifestV1
manifest = CodeCapabilityManifestV1.model_validate_json(open("sealed/manifest.json").read())
admission = CodeCapabilityAdmissionEnvelopeV1.model_validate_json(open("admission.json").read())
print(manifest.digest, manifest.permissions.digest, base64.b64encode(admission.payload.canonical_bytes()).decode())
"""


@pytest.mark.slow
async def test_openadapt_types_reads_our_manifest_and_admission_as_we_do(example):
    def install(folder):
        call(sys.executable, "-m", "venv", folder)
        call(folder / "bin/pip", "install", "--quiet", "openadapt-types==0.24.0")

    python = cached("code-openadapt-types-0.24.0", install) / "bin/python"
    await qualify(example, "build")
    read = subprocess.check_output([python, "-I", "-c", THEIR_READING], cwd=example.folder, text=True)
    manifest, permissions, signed = read.split()
    ours = json.loads((example.folder / "admission.json").read_text())
    assert (ours["payload"]["manifest_digest"], ours["payload"]["permission_contract_digest"]) == (
        manifest,
        permissions,
    )
    key = Ed25519PublicKey.from_public_bytes(b64decode(public_key(example)))
    key.verify(b64decode(ours["signature"]), b64decode(signed))
