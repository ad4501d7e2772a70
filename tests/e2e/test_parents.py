"""Compositions, branches and allowed stops, through the real services."""

import json
import shutil
import threading

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.deployment import eventually, outcomes

pytestmark = pytest.mark.no_settling

VERIFIED, NOT_STARTED = ("VERIFIED", None), ("NOT_STARTED", None)
UNKNOWN_PATIENT = ("HALTED_BEFORE_EFFECT", "identity.not_found")
HANDOFF = "intake.patient_id=posting.patient_id"


def parent_of(kind, clinic, steps=("intake", "posting"), **options):
    if kind == "process":
        return clinic.join("parent", steps, **options)
    return api.compose(clinic.folder / "parent", {step: clinic.folder / step for step in steps}, **options).parent


def add_step(clinic, name, like, old, new):
    shutil.copytree(clinic.folder / like, clinic.folder / name)
    clinic.edit(name, old, new, readmit=False)
    clinic.admit(name)


async def run(clinic, parent, **changes):
    async with clinic.connect() as session:
        return await api.run(session, parent, clinic.params(**changes), run_dir=clinic.folder / "out")


async def test_a_composition_runs_without_admissions_and_its_receipt_is_no_process_receipt(clinic):
    parent = parent_of("composition", clinic, handoffs=[HANDOFF])
    for name in ("admissions", "intake", "posting"):
        shutil.rmtree(clinic.folder / name)
    status = await run(clinic, parent)
    assert (status.outcome, [step.admission_id for step in status.steps]) == ("VERIFIED", [None, None])
    assert [charge["patient_id"] for charge in clinic.billing.records()] == ["P-7001"]
    assert sorted(path.name for path in (clinic.folder / "out").iterdir()) == [
        "composition-report.json",
        "receipt.json",
    ]
    statement = api.verify(clinic.folder / "out/receipt.json", clinic.trust)
    assert statement.predicate_type == "urn:handfast:composition-receipt:v1"
    assert (statement.predicate.parent_schema, statement.predicate.seal) == ("openadapt.composition/v1", False)
    await clinic.export()


@pytest.mark.parametrize(
    ("kind", "theirs"), [("process", "process-v0/runs/verified"), ("composition", "composition/run")]
)
async def test_a_report_has_the_shape_of_openadapts(clinic, openadapt, kind, theirs):
    await run(clinic, parent_of(kind, clinic, handoffs=[HANDOFF]))
    ours, expected = (
        json.loads((folder / f"{kind}-report.json").read_text())
        for folder in (clinic.folder / "out", openadapt / theirs)
    )
    assert list(ours) == list(expected)
    assert [list(child) for child in ours["children"]] == [list(child) for child in expected["children"]]
    for field in ("outcome", "success", "halted_at", "reason", "model_calls", "handoffs"):
        assert ours[field] == expected[field]


async def test_a_production_site_refuses_a_composition(clinic):
    parent = parent_of("composition", clinic, handoffs=[HANDOFF])
    clinic.configure(production=True)
    with pytest.raises(api.Refusal) as caught:
        await run(clinic, parent)
    assert (caught.value.code, clinic.emr.saves_received) == ("site.not_admitted", [])


@pytest.mark.parametrize(
    ("kind", "named", "posting"),
    [
        ("process", "intake", VERIFIED),
        ("process", "posting", NOT_STARTED),
        ("composition", "posting", VERIFIED),
        ("composition", "intake", NOT_STARTED),
    ],
)
async def test_allow_halt_names_the_stopped_child_or_the_successor(clinic, kind, named, posting):
    status = await run(
        clinic, parent_of(kind, clinic, allow_halt={named: ["HALTED"]}), mrn="nobody", patient_id="P-7002"
    )
    assert (status.outcome, outcomes(status)) == ("HALTED", [UNKNOWN_PATIENT, posting])
    assert len(clinic.billing.records()) == (posting == VERIFIED)
    report = json.loads((clinic.folder / f"out/{kind}-report.json").read_text())
    assert (report["halted_at"], report["success"]) == ("intake", False)
    await clinic.export()


@pytest.mark.parametrize(("kind", "named"), [("process", "intake"), ("composition", "posting")])
async def test_an_allowed_stop_gives_no_fact_and_never_covers_a_save_in_doubt(clinic, kind, named):
    parent = parent_of(
        kind, clinic, handoffs=[HANDOFF], allow_halt={named: ["HALTED", "FAILED", "COMPLETED_UNVERIFIED"]}
    )
    status = await run(clinic, parent, mrn="nobody", patient_id="P-7002")
    assert outcomes(status) == [UNKNOWN_PATIENT, ("HALTED_BEFORE_EFFECT", "handoff.missing")]
    clinic.emr.behaviour = apps.lies
    status = await run(clinic, parent)
    assert outcomes(status) == [("RECONCILIATION_REQUIRED", "check.missing"), NOT_STARTED]
    assert clinic.billing.saves_received == []


async def test_in_a_composition_only_the_successor_that_tolerates_a_stop_starts(clinic):
    add_step(clinic, "strict", "posting", '"{referral_no}"', '"S-{referral_no}"')
    after = {"posting": ["intake"], "strict": ["intake"]}
    parent = parent_of(
        "composition", clinic, ["intake", "posting", "strict"], after=after, allow_halt={"posting": ["HALTED"]}
    )
    status = await run(clinic, parent, mrn="nobody", patient_id="P-7002")
    assert outcomes(status) == [UNKNOWN_PATIENT, VERIFIED, NOT_STARTED]
    assert [charge["reference"] for charge in clinic.billing.records()] == ["R-1"]


def branches(kind, clinic, last_after):
    add_step(clinic, "last", "posting", '"{referral_no}"', '"L-{referral_no}"')
    return parent_of(kind, clinic, ["intake", "posting", "last"], after={"last": last_after})


@pytest.mark.parametrize("kind", ["process", "composition"])
async def test_independent_branches_run_side_by_side(clinic, kind):
    both_in_flight = threading.Barrier(2)

    def meets_the_other(commit):
        if len(clinic.billing.saves_received) < 2:
            both_in_flight.wait(timeout=60)
        return apps.behaves(commit)

    clinic.emr.behaviour = clinic.billing.behaviour = meets_the_other
    status = await run(clinic, branches(kind, clinic, ["intake", "posting"]), patient_id="P-7001")
    assert outcomes(status) == [VERIFIED] * 3
    assert not both_in_flight.broken
    assert [charge["reference"] for charge in clinic.billing.records()] == ["R-1", "L-R-1"]


async def test_when_a_branch_stops_a_step_in_flight_is_checked_and_nothing_new_starts(clinic):
    intake_stopped = threading.Event()
    clinic.emr.behaviour = lambda commit: eventually(lambda: clinic.billing.saves_received) and apps.lies(commit)
    clinic.billing.behaviour = lambda commit: intake_stopped.wait(60) and apps.behaves(commit)
    parent = branches("process", clinic, ["posting"])

    def watch(status):
        if status.steps[0].outcome is not None:
            intake_stopped.set()

    async with clinic.connect() as session:
        status = await api.run(session, parent, clinic.params(patient_id="P-7001"), on_progress=watch)
    assert outcomes(status) == [("RECONCILIATION_REQUIRED", "check.missing"), VERIFIED, NOT_STARTED]
    assert (status.outcome, len(clinic.billing.saves_received)) == ("RECONCILIATION_REQUIRED", 1)
    await clinic.export()


async def test_openadapts_revocation_variable_is_heeded(clinic, monkeypatch):
    monkeypatch.setenv("OPENADAPT_REVOKED_ADMISSION_IDS", f"other, {clinic.admission_id('posting')}")
    with pytest.raises(api.Refusal) as caught:
        await clinic.run()
    assert (caught.value.code, clinic.emr.saves_received) == ("admission.revoked", [])
