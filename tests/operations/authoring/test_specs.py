import json

import pytest

from handfast import api
from tests.support import v1

pytestmark = pytest.mark.no_settling


def codes(parent, policy="standard", **options):
    return [problem.code for problem in api.certify(parent, policy, **options).problems]


def test_certify_checks_code_admissions_and_tasks(deployment):
    parent = v1.reviewed_claim(deployment)
    assert codes(parent) == codes(parent, config=deployment.config) == []
    admission = parent / "check/admission.json"
    admission.write_text(admission.read_text().replace("test-only", "test-edit"))
    assert codes(parent, config=deployment.config) == ["admission.bad_signature"]
    (parent / "build/source.zip").write_bytes(b"other")
    assert codes(parent, "permissive", config=deployment.config) == ["admission.digest_mismatch"]

    contract = v1.process(deployment, "task", human_children=[v1.task("review")]) / "process-contract.json"
    contract.write_text(contract.read_text().replace("local_session", "webauthn"))
    assert codes(contract) == ["policy.authn_unprovable"]


def test_a_picture_shows_code_people_and_files(deployment):
    parent = v1.reviewed_claim(deployment)
    picture = json.loads(api.visualize(parent, "json"))
    assert [node["role"] for node in picture["nodes"]] == ["transform", "checker", "human", None]
    files = [(edge["source"], edge["target"], edge["label"]) for edge in picture["edges"] if edge["kind"] == "file"]
    assert files == [("build", "check", "file claim"), ("build", "review", "file claim")]
    admission_id = json.loads((parent / "build/admission.json").read_text())["payload"]["admission_id"]
    assert all(words in api.visualize(parent) for words in (admission_id, "file claim", "code: checker"))


async def test_a_renewed_admission_is_copied_into_the_process(clinic):
    child = {"name": "intake", "bundle": "intake", "envelope": "admissions/intake.json"}
    parent = v1.process(clinic, children=[child], inputs=["mrn", "referral_no", "reason"])
    async with clinic.connect() as session:
        files = [clinic.folder / name for name in ("intake", "cases/intake.yaml", "new.json")]
        renewed = await api.qualify(session, *files, update=[parent])
        (clinic.folder / "new.json").unlink()
        status = await api.run(session, parent, {"mrn": "00123", "referral_no": "R-1", "reason": "knee"})
    assert (status.outcome, status.steps[0].admission_id) == ("VERIFIED", renewed.admission_id)
    assert codes(parent, "clinical-write", config=clinic.config) == []


@pytest.mark.slow
def test_the_process_command_takes_a_spec_and_nothing_else(deployment):
    child = v1.code(deployment, "build", v1.BUILD)
    (deployment.folder / "build/source.zip").unlink()
    spec = {"schema_version": "openadapt.process-contract/v1", "name": "claims", "code_children": [child]}
    arguments = ["process", "--spec", deployment.write("spec.json", json.dumps(spec)), "--out", "out"]
    deployment.cli(*arguments, "--input", "patient", expect=2)
    assert "Add out/build/source.zip" in deployment.cli(*arguments).stderr
