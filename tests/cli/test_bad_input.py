"""Bad input gives exit 2 and one message with the file, the place and the remedy. Nothing is sent."""

import socket

import pytest
from typer.testing import CliRunner

from handfast.cli import app

CAPABILITY, PARENT = "intake/capability.yaml", "referral/process-contract.json"


@pytest.fixture
def refused(clinic, monkeypatch):
    def run(*arguments):
        monkeypatch.chdir(clinic.folder)
        result = CliRunner().invoke(app, arguments or clinic.arguments(), catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (2, ""), result.output
        assert clinic.emr.saves_received == []
        assert not (clinic.data_dir / "nats").exists(), "a server was started"
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("deploy.yaml", "approval:", "aproval:", ["line 1", "aproval", "is it `approval`"]),
        ("deploy.yaml", "approval:", "url:", ["line 1", "wrong level"]),
        ("deploy.yaml", "not_gated", "never", ["line 1", "each_item"]),
        ("deploy.yaml", 'url: "http:', 'url: "ftp:', ["line 4", "systems.emr.act.url"]),
        ("deploy.yaml", "sqlite:///emr.db", "${UNSET_EMR_DB}", ["line 5", "UNSET_EMR_DB", "not set"]),
        ("deploy.yaml", "  billing:", "  biling:", ["systems.billing.act"]),
        ("deploy.yaml", ', database: "sqlite:///emr.db"', "", ["systems.emr.read", "`database`"]),
        ("deploy.yaml", "systems:", "systems: [", ["line "]),
        (CAPABILITY, "settle:", "setle:", ["line 8", "setle", "is it `settle`"]),
        (CAPABILITY, "mrn: text", "mrn: string", ["line 5", "params.mrn", "decimal"]),
        (CAPABILITY, "kind: http", "kind: soap", ["line 18", "action.kind"]),
        (CAPABILITY, 'number: "{referral_no}", reason', 'number: "{number}", reason', ["action", "{number}"]),
        (CAPABILITY, 'scope: "{mrn}"', "scope: {mrn}", ["line 6", "quotes"]),
        (CAPABILITY, "referral_id: id", "referral_id: created_by", ["facts.referral_id", "does not cover"]),
        (PARENT, '"inputs"', '"input"', ["input", "no such field"]),
        (PARENT, '"source": "patient_id"', '"source": "mrn"', ["intake.mrn", "not effect-bound"]),
        (PARENT, "{", "", ["line 2"]),
        ("admissions/posting.json", '"algorithm"', '"note":"","algorithm"', ["note"]),
        (".handfast/trust.json", '"role": "executor"', '"role": "boss"', ["role", "verifier"]),
    ],
)
def test_a_mistake_in_any_file_is_named_with_its_place(clinic, refused, file, old, new, words):
    path = clinic.folder / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    message = refused()
    assert all(word in message for word in [path.name, *words]), message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"amount": "1,200"}, ["amount", "125.10"]),
        ({"amount": "NaN"}, ["amount"]),
        ({"amonut": "1"}, ["amonut", "amount"]),
        ({"reason": "x" * 65_537}, ["64 KiB"]),
    ],
)
def test_a_bad_parameter_is_named_and_its_value_is_not(clinic, refused, changes, words):
    message = refused(*clinic.arguments(**changes))
    assert all(word in message for word in words), message
    assert "1,200" not in message


def test_missing_things_are_named(clinic, refused):
    assert "--param amount=" in refused(*clinic.arguments()[:-1])
    assert "mrn, referral_no, reason, amount are missing" in refused("run", "referral")
    assert "handfast process" in refused("run", "intake")
    assert all("no folder nowhere" in refused(command, "nowhere") for command in ("run", "certify"))
    assert all("not a receipt" in refused("verify", path) for path in ("referral", PARENT))
    assert "handfast init" in refused(*clinic.arguments(), "--config", "nowhere.yaml")
    assert "nowhere.json" in refused(*clinic.arguments(), "--params-file", "nowhere.json")
    assert "NAME=VALUE" in refused("run", "referral", "--param", "mrn")
    assert "not a folder" in refused(*clinic.arguments(), "--run-dir", "deploy.yaml/out")
    assert "admission id" in refused("revoke", "posting")
    assert "never runs a parent" in refused("replay", "referral")


def test_an_unreachable_server_is_named_without_its_password(clinic, refused):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        clinic.configure(nats=[f"nats://user:hunter2@127.0.0.1:{port}"])
        message = refused()
    assert f"127.0.0.1:{port}" in message and "hunter2" not in message


async def test_parameters_from_a_file_keep_every_digit(clinic):
    clinic.write("params.json", '{"mrn": "00123", "referral_no": 9007199254740993, "reason": "Zoë", "amount": 125.10}')
    clinic.cli("run", "referral", "--params-file", "params.json")
    assert [(row["reference"], row["amount"]) for row in clinic.billing.records()] == [("9007199254740993", "125.10")]


async def test_a_dry_run_refuses_a_key_that_the_run_would_refuse(clinic):
    await clinic.run(key="once")
    assert "run.key_conflict" in clinic.cli(*clinic.arguments(reason="hip"), "--key=once", "--dry-run", expect=2).stderr


async def test_a_dry_run_logs_nothing_and_still_finds_a_revocation(clinic):
    clinic.cli(*clinic.arguments(), "--dry-run")
    assert [line["subject"].split(".")[2] for line in await clinic.export()] == ["checkpoint"]
    clinic.cli("revoke", clinic.admission_id("posting"))
    assert "revoked" in clinic.cli(*clinic.arguments(), "--dry-run", expect=2).stderr
    assert clinic.emr.saves_received == []
