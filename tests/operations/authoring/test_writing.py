import json
import shutil

import pytest
from typer.testing import CliRunner

from handfast import api
from handfast.cli import app
from handfast.services.site.bundles import Bundle

pytestmark = pytest.mark.no_settling


def handfast(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.output


def refusal(call, *arguments, **options):
    with pytest.raises(api.Refusal) as caught:
        call(*arguments, **options)
    return caught.value


def test_verdicts_and_written_files_agree_with_openadapt(copy_of, monkeypatch):
    folder = copy_of("authoring")
    monkeypatch.chdir(folder)
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if "--spec" not in case["argv"]]
    assert len(cases) == 26
    for case in cases:
        shutil.rmtree("out", ignore_errors=True)
        code, output = handfast(*case["argv"])
        assert code == {"accept": 0, "refuse": 2}[case["verdict"]], (case["name"], output)
        if case["verdict"] == "refuse":
            assert not (folder / "out").exists()
            continue
        (written,) = (folder / "out").glob("*.json")
        # Byte for byte, but for the pointers, which OpenAdapt makes absolute.
        expected = json.dumps(case["written"], indent=2).replace("<authoring>", "..")
        assert written.read_text() == expected, case["name"]


def test_every_problem_is_reported_at_once(clinic):
    folder = clinic.folder
    problems = refusal(
        api.process,
        folder / "out",
        {"intake": folder / "intake", "posting": folder / "posting", "a b": folder / "cases", "z": folder / "intake"},
        {"intake": folder / "admissions/posting.json", "nobody": folder / "admissions/intake.json"},
        handoffs=[
            "intake.mrn=posting.nope",
            "intake.patient_id=posting.patient_id",
            "intake.referral_id=posting.patient_id",
            "posting.amount=intake.reason",
            "nonsense",
        ],
        after={"z": ["a b"], "a b": ["z"]},
        allow_halt={"intake": ["RECONCILIATION_REQUIRED", "baseline.already_there"], "ghost": ["HALTED"]},
        name="",
    ).cause
    for expected in [
        "'a b' is not a name",
        "cases is not a bundle",
        "intake.mrn is not effect-bound",
        "posting.nope is not a parameter",
        "two handoffs lead into posting.patient_id",
        "posting.amount->intake.reason points backward",
        "'nonsense' is not a handoff",
        "a cycle, involving a b, z",
        "RECONCILIATION_REQUIRED cannot be allowed",
        "`allow_halt` in a --spec allows by code",
        "no child named ghost",
        "no child named nobody",
        "posting has no admission",
        "their digests differ",
        "1 to 256 characters",
    ]:
        assert expected in problems
    assert not (folder / "out").exists()


def test_a_composition_copies_and_a_process_points(clinic):
    folder = clinic.folder
    children = {name: folder / name for name in ("intake", "posting")}
    composed = api.compose(folder / "composed", children).parent
    assert Bundle.read(composed / "children/intake").digest == Bundle.read(folder / "intake").digest
    assert [path.name for path in clinic.parent.iterdir()] == ["process-contract.json"]
    child = json.loads((clinic.parent / "process-contract.json").read_text())["children"][0]
    assert (child["bundle"], child["envelope"]) == ("../intake", "../admissions/intake.json")

    admissions = {name: folder / f"admissions/{name}.json" for name in children}
    for parent in (composed, clinic.parent):
        assert (
            "is a parent, not a bundle"
            in refusal(api.process, folder / "out", children | {"intake": parent}, admissions).cause
        )
    assert refusal(api.compose, composed, children).code == "parent.exists"
    assert "inside the bundle" in refusal(api.compose, folder / "intake/out", children).cause
    assert "at least two" in refusal(api.compose, folder / "out", {"intake": folder / "intake"}).cause


@pytest.mark.parametrize("pointer", ["../intake", "/intake", "children/../../intake", "."])
def test_a_composition_cannot_point_outside_itself(copy_of, pointer):
    path = copy_of("composition") / "composition.json"
    path.write_text(path.read_text().replace("children/intake", pointer))
    assert "inside the composition" in refusal(api.visualize, path).cause


@pytest.mark.parametrize(("command", "meaning"), [("compose", "the successor"), ("process", "the stopped child")])
def test_the_help_says_whom_allow_halt_names(command, meaning):
    assert f"NAME is {meaning}" in " ".join(handfast(command, "--help")[1].split())


@pytest.mark.parametrize("parent", ["composition", "process-v0"])
def test_replay_refuses_a_parent(openadapt, deployment, parent):
    code, output = handfast("replay", openadapt / parent, "--trust", deployment.trust)
    assert code == 2
    assert "handfast run" in output
