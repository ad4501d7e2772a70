"""Flow's bundles as children, with a script in Flow's place. test_real_flow.py runs Flow itself."""

import json
import sys

import pytest
import yaml

from handfast import api
from handfast.demo import apps
from tests.support.deployment import outcomes
from tests.support.flow import REFERRALS, flow_intake

VERIFIED, NOT_STARTED = ("VERIFIED", None), ("NOT_STARTED", None)

# It posts its parameters to the app, and always reports success.
STAND_IN = """
import json, os, pathlib, sys, urllib.request
option = lambda name: pathlib.Path(sys.argv[sys.argv.index(name) + 1])
config = json.loads(option("--config").read_text())
with open("calls.jsonl", "a") as calls:
    print(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)}), file=calls)
if "--dry-run" in sys.argv:
    sys.exit(config.get("gate", 0))
params = json.loads(option("--params-file").read_text())
urllib.request.urlopen(config["url"], urllib.parse.urlencode(params).encode())
option("--run-dir").mkdir()
report = {"success": True} | config.get("report", {"model_calls": 0})
(option("--run-dir") / "report.json").write_text(json.dumps(report))
"""


def configure(clinic, system="emr", sides=(), **flow_config):
    clinic.write("flow.yaml", json.dumps({"url": f"{clinic.emr.url}/referrals"} | flow_config))
    clinic.write("bin/flow", f"#!{sys.executable}{STAND_IN}").chmod(0o755)
    settings = {
        "act": {"flow": {"program": "bin/flow", "config": "flow.yaml"}, "env": {"OPENADAPT_FLOW_SECRET_PIN": "7"}},
        "read": {"url": clinic.emr.url, "records": REFERRALS},
        "bundles": ["intake"],
    }
    billing = yaml.safe_load(clinic.config.read_text())["systems"]["billing"]
    clinic.configure(systems={system: settings | dict(sides), "billing": billing})


@pytest.fixture
def clinic(clinic):
    flow_intake(clinic)
    configure(clinic)
    return clinic


async def run(clinic, **changes):
    params = {"patient_id": "P-7001", "number": "R-1", "referral_no": "R-1", "amount": "5"} | changes
    async with clinic.connect() as session:
        return await api.run(session, clinic.parent, {name: value for name, value in params.items() if value})


async def test_a_flow_child_hands_a_confirmed_parameter_to_a_capability(clinic, monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", "not for Flow")
    status = await run(clinic)
    assert (status.outcome, status.model_calls, status.steps[0].system) == ("VERIFIED", 0, "emr")
    assert [charge["patient_id"] for charge in clinic.billing.records()] == ["P-7001"]
    gate, call = map(json.loads, (clinic.folder / "calls.jsonl").read_text().splitlines())
    assert (call["argv"][0], gate["argv"]) == ("run", [*call["argv"], "--dry-run"])
    assert "P-7001" not in json.dumps(call)
    assert call["env"]["OPENADAPT_FLOW_SECRET_PIN"] == "7" and "BILLING_TOKEN" not in call["env"]
    assert not (clinic.folder / call["env"]["HOME"]).exists()
    assert "P-7001" not in json.dumps(await clinic.export())


@pytest.mark.parametrize(("report", "calls"), [({"model_calls": 2}, 2), ({}, None), ({"model_calls": "0"}, None)])
async def test_a_model_call_or_an_unknown_count_leaves_the_run_unverified(clinic, report, calls):
    configure(clinic, report=report)
    status = await run(clinic)
    assert (status.outcome, status.model_calls, outcomes(status)) == ("COMPLETED_UNVERIFIED", calls, [VERIFIED] * 2)


async def test_a_report_of_success_with_nothing_saved_starts_no_successor(clinic):
    clinic.emr.behaviour = apps.lies
    halted = await run(clinic)
    assert outcomes(halted) == [("RECONCILIATION_REQUIRED", "check.missing"), NOT_STARTED]
    assert clinic.billing.saves_received == []
    clinic.emr.behaviour = apps.behaves
    async with clinic.connect() as session:
        await api.reconcile(session, halted.run_id, "intake", "not_saved")
        assert (await api.resume(session, halted.run_id)).outcome == "VERIFIED"


async def test_a_bundle_that_flow_refuses_or_a_missing_flow_halts_before_effect(clinic):
    configure(clinic, gate=2)
    assert outcomes(await run(clinic))[0] == ("HALTED_BEFORE_EFFECT", "site.flow_refused")
    (clinic.folder / "bin/flow").unlink()
    assert outcomes(await run(clinic))[0] == ("HALTED_BEFORE_EFFECT", "site.not_installed")
    assert clinic.emr.saves_received == []


async def test_a_child_that_no_system_lists_runs_on_the_system_of_its_name(clinic):
    configure(clinic, system="intake", sides={"bundles": []})
    status = await run(clinic)
    assert (status.outcome, status.steps[0].system) == ("VERIFIED", "intake")


@pytest.mark.parametrize(
    ("sides", "changes", "words"),
    [
        ({"bundles": []}, {}, "does not say which system"),
        ({"read": {"url": "http://127.0.0.1:9"}}, {}, "systems.emr.read.records"),
        ({"read": {"records": {"kind": "rest"}}}, {}, "systems.emr.read.records"),
        ({"act": {"url": "http://127.0.0.1:9"}}, {}, "needs `flow`"),
        ({}, {"number": None}, "number is missing"),  # Flow would type the recorded example.
    ],
)
async def test_what_is_missing_is_named_before_anything_runs(clinic, sides, changes, words):
    configure(clinic, sides=sides)
    with pytest.raises(api.Refusal) as caught:
        await run(clinic, **changes)
    assert words in caught.value.cause
    assert not (clinic.folder / "calls.jsonl").exists()


async def test_a_flow_bundle_is_qualified_and_its_check_is_tested(clinic):
    clinic.emr.save({"patient_id": "P-7999", "number": "old"})
    cases = clinic.write(
        "cases.yaml",
        """
        cases:
          - {name: normal, expect: verified, params: {patient_id: P-7999, number: "Q-{trial}"}}
          - {name: repeat, expect: halted, params: {patient_id: P-7999, number: old}}
        """,
    )
    async with clinic.connect() as session:
        result = await api.qualify(
            session, clinic.folder / "intake", cases, clinic.folder / "new.json", inject=True, update=[clinic.parent]
        )
    injected = [trial.injected for trial in result.trials if trial.injected]
    assert injected == ["skipped", "reply_lost", "altered.number", "altered.patient_id", "doubled", "stray"]
    assert (await run(clinic)).steps[0].admission_id == result.admission_id


async def test_openadapts_own_process_runs_unchanged_up_to_its_expired_admission(clinic, openadapt):
    parent = openadapt / "process-v0"
    trust = json.loads(clinic.trust.read_text())
    trust["qualification"] |= json.loads((parent / "qualification-trust.json").read_text())
    configure(clinic, sides={"bundles": [str(parent / "bundles/intake"), str(parent / "bundles/posting")]})
    params = dict.fromkeys(["patient_id", "amount", "comment", "line", "req_key", "memo"], "x")
    for code in ("admission.untrusted", "admission.expired"):  # Its own trust file is not believed.
        async with clinic.connect() as session:
            assert outcomes(await api.run(session, parent, params)) == [("HALTED_BEFORE_EFFECT", code), NOT_STARTED]
        clinic.trust.write_text(json.dumps(trust))
