"""Flow's bundles as children, with a script in Flow's place. test_real_flow.py runs Flow itself."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from handfast import api
from handfast.demo import apps
from handfast.services.runtime.follower import Follower
from tests.support.deployment import outcomes
from tests.support.flow import REFERRALS, flow_intake

pytestmark = pytest.mark.no_settling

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


async def test_a_flow_bundle_can_be_tried(clinic):
    async with clinic.connect() as session:
        tried = await api.try_save(session, clinic.folder / "intake", {"patient_id": "P-7001", "number": "T-1"})
    assert tried.confirmed and len(clinic.emr.saves_received) == 1 and '"T-1"' in tried.request[-1]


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


async def test_a_parents_own_trust_file_is_not_believed(clinic, openadapt):
    parent = openadapt / "process-v0"
    trust = json.loads(clinic.trust.read_text())
    trust["qualification"] |= json.loads((parent / "qualification-trust.json").read_text())
    configure(clinic, sides={"bundles": [str(parent / "bundles/intake"), str(parent / "bundles/posting")]})
    params = dict.fromkeys(["patient_id", "amount", "comment", "line", "req_key", "memo"], "x")
    for code in ("admission.untrusted", "admission.expired"):
        async with clinic.connect() as session:
            assert outcomes(await api.run(session, parent, params)) == [("HALTED_BEFORE_EFFECT", code), NOT_STARTED]
        clinic.trust.write_text(json.dumps(trust))


# Saves what OpenAdapt's two sample bundles declare, in a file.
SAVES_SAMPLES = """
import json, pathlib, sys
option = lambda name: pathlib.Path(sys.argv[sys.argv.index(name) + 1])
if "--dry-run" not in sys.argv:
    given, store = json.loads(option("--params-file").read_text()), option("--config").with_suffix(".json")
    patient = given.pop("patient_id")
    record = {"id": patient, "key": given["req_key"]} if "req_key" in given else {"id": 1, "ref": patient}
    store.write_text(json.dumps([record | given]))
    option("--run-dir").mkdir()
    (option("--run-dir") / "report.json").write_text('{"model_calls": 0}')
"""


@pytest.mark.parametrize(
    ("parent", "report"),
    [("composition", "run/composition-report.json"), ("process-v0", "runs/verified/process-report.json")],
)
async def test_openadapts_own_parents_run_unchanged_and_give_its_report(
    deployment, openadapt, monkeypatch, parent, report
):
    shift = datetime(2026, 9, 2, 12, tzinfo=UTC) - datetime.now(UTC)  # To when its admissions held.
    monkeypatch.setattr(
        Follower.__init__,
        "__defaults__",
        (
            None,
            lambda: datetime.now(UTC) + shift,
        ),
    )
    trust = json.loads(deployment.trust.read_text())
    trust["qualification"] |= json.loads((openadapt / "process-v0/qualification-trust.json").read_text())
    deployment.trust.write_text(json.dumps(trust))
    deployment.write("bin/flow", f"#!{sys.executable}{SAVES_SAMPLES}").chmod(0o755)
    systems = {}
    for name in ("intake", "posting"):
        deployment.write(f"{name}.json", "[]")
        records = {"kind": "file", "format": "json", "key": "id", "path": f"{name}.json", "quiet": 0.01}
        systems[name] = {
            "act": {"flow": {"program": "bin/flow", "config": f"{name}.yaml"}},
            "read": {"folder": ".", "records": records},
        }
    deployment.configure(systems=systems)
    params = dict.fromkeys(["amount", "comment", "line", "req_key", "memo"], "x") | {"patient_id": "PT-1001 Zoë"}
    async with deployment.connect() as session:
        await api.run(session, openadapt / parent, params, run_dir=deployment.folder / "out")
    assert json.loads((deployment.folder / "posting.json").read_text())[0]["ref"] == "PT-1001 Zoë"
    theirs = json.loads((openadapt / parent / report).read_text())
    theirs["children"][0]["effect_fact_names"] = ["amount", "line", "patient_id", "req_key"]  # Its run gave only one.
    assert json.loads((deployment.folder / "out" / Path(report).name).read_text()) == theirs
