"""Against openadapt-flow 2.4.0 itself, in an environment of its own, with Chromium."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml

from handfast import api
from handfast.contracts.admission import Admission
from handfast.demo import workspace
from tests.support.deployment import eventually, outcomes
from tests.support.flow import REFERRALS, flow_intake
from tests.support.ports import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.no_settling]

VERIFY = """
import json, sys
from openadapt_flow import qualification_admission as q
envelope = q.QualificationAdmissionEnvelope.model_validate_json(open(sys.argv[1]).read())
signers = q.load_qualification_signer_trust(json.dumps(json.load(open(sys.argv[2]))["qualification"]))
expected = q.expected_from_payload(envelope.payload)
print(q.verify_qualification_admission(envelope, trusted_signers=signers, expected=expected))
"""

AS_A_CALL = """
from openadapt_flow.ir import ApiBinding, Workflow
workflow = Workflow.load("recorded")
save = workflow.steps[-1]
save.api_binding = ApiBinding(
    url_template="/api/save",
    body_template={"kind": "intake", "patient_id": "{patient_id}"},
    on_unavailable="halt",
    effects=save.effects,
    identity=[
        dict(key="record_id", param="patient_id", effect_field="patient_id", request_pointers=["/body/patient_id"])
    ],
)
save.effects = []
workflow.save("recorded")
"""


@contextmanager
def serving(url, *command, **options):
    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(url)

    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            eventually(answers, timeout=200)
            yield url
        finally:
            process.kill()


def set_emr(clinic, **sides):
    clinic.configure(systems=yaml.safe_load(clinic.config.read_text())["systems"] | {"emr": sides})


@pytest.fixture
def app(clinic, flow, openadapt, copy_of):
    """The page that the bundle was recorded against, as the clinic's EMR."""
    port = free_port()
    copy_of("real/bundle", "recorded")
    clinic.write("flow.yaml", (openadapt / "real/flow.yaml").read_text().replace("18732", str(port)))
    with serving(f"http://127.0.0.1:{port}", sys.executable, openadapt / "real/app.py", port) as url:
        set_emr(
            clinic,
            act={"flow": {"program": str(flow.program), "config": "flow.yaml"}, "env": flow.env},
            read={"url": url, "records": {"kind": "rest", "key": "id", "path": "/api/db", "records": "records"}},
            bundles=["recorded"],
        )
        clinic.admit("recorded")
        clinic.join("parent", ["recorded", "posting"], handoffs=["recorded.patient_id=posting.patient_id"])
        yield url


@pytest.mark.parametrize(
    ("fault", "records", "expected"),
    [
        ({}, 1, [("VERIFIED", None), ("VERIFIED", None)]),
        ({"lie": "intake"}, 0, [("RECONCILIATION_REQUIRED", "check.missing"), ("NOT_STARTED", None)]),
        ({"dup": "intake"}, 2, [("RECONCILIATION_REQUIRED", "check.duplicate"), ("NOT_STARTED", None)]),
    ],
    ids=["honest", "lies", "saves twice"],
)
def test_the_recorded_bundle_hands_on_its_patient_only_if_it_saved_once(clinic, app, fault, records, expected):
    httpx.post(f"{app}/api/reset", json=fault)
    params = ["--param=patient_id=P-7002", "--param=referral_no=R-1", "--param=amount=5"]
    status = json.loads(clinic.cli("run", "parent", *params, "--json", expect=int(bool(fault))).stdout)
    assert [(step["outcome"], step["code"]) for step in status["steps"]] == expected
    assert status["model_calls"] == 0  # So Flow did run, and wrote its report.
    assert [record["patient_id"] for record in httpx.get(f"{app}/api/db").json()["records"]] == ["P-7002"] * records
    assert [charge["patient_id"] for charge in clinic.billing.saves_received] == ([] if fault else ["P-7002"])


async def test_a_save_that_flow_makes_by_a_call_is_judged_by_that_calls_effects(clinic, flow, app):
    done = flow.run(flow.python, "-c", AS_A_CALL, cwd=clinic.folder)
    assert done.returncode == 0, done.stderr
    config = yaml.safe_load((clinic.folder / "flow.yaml").read_text())
    clinic.write("flow.yaml", yaml.safe_dump(config | {"actuation": {"api": True, "base_url": app}}))
    clinic.admit("recorded")
    parent = clinic.join("parent", ["recorded", "posting"], inputs=["patient_id"])
    async with clinic.connect() as session:
        status = await api.run(session, parent, {"patient_id": "P-7002", "referral_no": "1", "amount": "5"})
    assert outcomes(status)[0] == ("VERIFIED", None)
    assert [record["patient_id"] for record in httpx.get(f"{app}/api/db").json()["records"]] == ["P-7002"]


async def test_flows_own_gate_halts_the_step_before_effect(clinic, app):
    config = yaml.safe_load((clinic.folder / "flow.yaml").read_text())
    clinic.write("flow.yaml", yaml.safe_dump(config | {"effects": {"kind": "none"}}))
    async with clinic.connect() as session:
        status = await api.run(
            session, clinic.folder / "parent", {"patient_id": "P-7002", "referral_no": "1", "amount": "5"}
        )
    assert outcomes(status)[0] == ("HALTED_BEFORE_EFFECT", "site.flow_refused")


async def test_flows_verifier_accepts_an_admission_that_we_signed(clinic, flow):
    async with clinic.connect() as session:
        await workspace.qualify(session, clinic.folder, "intake")
    path = clinic.folder / "admissions/intake.json"
    done = flow.run(flow.python, "-c", VERIFY, path, clinic.trust, cwd=clinic.folder)
    assert done.stdout.strip() == Admission.model_validate_json(path.read_text()).artifact_digest, done.stderr
    path.write_text(path.read_text().replace('"observed_trials": 3', '"observed_trials": 4'))
    assert "signature" in flow.run(flow.python, "-c", VERIFY, path, clinic.trust, cwd=clinic.folder).stderr


@pytest.mark.parametrize("kind", ["process", "compose"])
def test_flow_certifies_and_draws_a_parent_that_we_wrote(deployment, flow, copy_of, kind):
    children = {name: copy_of("real/bundle", name) for name in ("intake", "posting")}
    options = {
        "handoffs": ["intake.patient_id=posting.patient_id"],
        "after": {"posting": ["intake"]},
        "allow_halt": {"intake": ["HALTED"]},
    }
    if kind == "process":
        for name in children:
            deployment.admit(name)
        deployment.join("parent", children, **options)
    else:
        api.compose(deployment.folder / "parent", children, **options)
    certified = flow.run(flow.program, "certify", "parent", "--policy", "clinical-write", cwd=deployment.folder)
    assert certified.returncode == 0, certified.stdout + certified.stderr
    drawn = flow.run(flow.program, "visualize", "parent", "--format", "mermaid", cwd=deployment.folder)
    assert "|patient_id|" in drawn.stdout
    assert api.certify(deployment.folder / "parent").certified  # Flow has rewritten a composition's provenance.


async def test_the_reference_execute_server_takes_our_request_and_is_not_believed(clinic, flow):
    flow_intake(clinic)
    payload = json.loads((clinic.folder / "admissions/intake.json").read_text())["payload"]
    admitted = {
        "qualification_id": payload["admission_id"],
        "workflow_version": payload["workflow_version_id"],
        "workflow_digest": f"sha256:{payload['bundle_content_digest']}",
        "environment_id": "environment_a",
        "minimum_effect_strength": "independent_system_of_record",
        "synthetic": True,  # Its runner then says `verified`, and touches nothing.
    }
    clinic.write("execute/admissions/intake.json", json.dumps(admitted))
    port, env = free_port(), flow.env | {"HOME": str(clinic.folder)}
    command = [
        flow.program,
        "serve-execute",
        "--port",
        port,
        "--data-dir",
        clinic.folder / "execute",
        "--token",
        "t" * 32,
    ]
    with serving(f"http://127.0.0.1:{port}", *command, env=env) as url:
        for environment, said in [("environment_a", "says verified"), ("environment_b", "answered HTTP 422")]:
            act = {
                "url": url,
                "headers": {"Authorization": f"Bearer {'t' * 32}"},
                "execute": {"environment_id": environment},
            }
            set_emr(clinic, act=act, read={"url": clinic.emr.url, "records": REFERRALS}, bundles=["intake"])
            async with clinic.connect() as session:
                status = await api.run(
                    session, clinic.parent, {"patient_id": "P-7001", "number": "1", "referral_no": "1", "amount": "5"}
                )
                await api.reconcile(session, status.run_id, "intake", "not_saved")
            assert outcomes(status) == [("RECONCILIATION_REQUIRED", "check.missing"), ("NOT_STARTED", None)]
            assert said in status.steps[0].action
