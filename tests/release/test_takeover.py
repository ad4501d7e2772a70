"""Today's code takes over a `data_dir` that the release left half finished, and repeats nothing."""

import json
import shutil
from itertools import takewhile

import pytest

from handfast.demo import apps
from tests.release import stored, surface
from tests.release.stored import FIXTURES, UNFINISHED, read, referral
from tests.support.deployment import Deployment

STOPPED = read(UNFINISHED / "runs.json")
RUNS = STOPPED["runs"]
STREAMS = read(UNFINISHED / "streams.json")


@pytest.fixture
def streams():
    return STREAMS


@pytest.fixture
async def site(tmp_path, nats_server, streams):
    """The stored deployment, a minute after it stopped. `saves_received` counts only from then."""
    shutil.copytree(UNFINISHED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "data_dir").rename(tmp_path / ".handfast")
    for key in (tmp_path / ".handfast/keys").iterdir():
        key.chmod(0o600)  # Git does not keep that.
    with apps.emr(tmp_path) as emr, apps.billing(tmp_path) as billing, Deployment(tmp_path) as made:
        made.emr, made.billing = emr, billing
        made.env |= {"EMR_URL": emr.url, "BILLING_URL": billing.url} | stored.clock_at(STOPPED["stopped_at"] + 60)
        async with stored.embedded_server(made.config) as made.server:
            await stored.load_streams(made.server, streams)
            yield made


def outcome(site, *arguments, expect=0):
    status = json.loads(site.cli(*arguments, "--json", expect=expect).stdout)
    return status["run_id"], status["outcome"]


def resume(site, run):
    return outcome(site, "resume", RUNS[run], "--parent=referral")[1]


def test_each_run_is_finished_and_no_save_is_repeated(site):
    assert outcome(site, *referral("done", "00123")) == (RUNS["done"], "VERIFIED")
    assert outcome(site, *referral("halted", "00127"), expect=1) == (RUNS["halted"], "HALTED")
    assert "resume.unresolved" in site.cli("resume", RUNS["doubt"], "--parent=referral", expect=2).stderr
    assert site.emr.saves_received == site.billing.saves_received == []

    site.cli("approve", RUNS["waiting"], "intake")
    assert outcome(site, "resume", RUNS["waiting"], expect=3) == (RUNS["waiting"], None)
    site.cli("approve", RUNS["waiting"], "posting")
    assert outcome(site, "resume", RUNS["waiting"]) == (RUNS["waiting"], "VERIFIED")

    site.cli("reconcile", RUNS["doubt"], "posting", "--not-saved")
    assert resume(site, "doubt") == "VERIFIED"

    site.cli("reconcile", RUNS["late"], "posting", "--not-saved", expect=2)  # Its save landed after the check.
    site.cli("reconcile", RUNS["late"], "posting", "--saved")
    assert resume(site, "late") == "VERIFIED"

    site.emr.sql("insert into patients values ('P-7005', '00127')")
    site.billing.sql("insert into accounts (patient_id) values ('P-7005')")
    assert resume(site, "halted") == "VERIFIED"

    assert [save["number"] for save in site.emr.saves_received] == ["waiting", "halted"]
    assert [save["reference"] for save in site.billing.saves_received] == ["waiting", "doubt", "halted"]
    for run in RUNS:
        assert len(site.emr.records(number=run)) == len(site.billing.records(reference=run)) == 1
    site.cli("export", "--out=log.jsonl")
    audit = json.loads(site.cli("replay", "log.jsonl", "--json").stdout)
    assert (audit["open_runs"], audit["unresolved_runs"]) == (0, 0)


@pytest.mark.slow
def test_a_run_of_the_release_can_be_shared_with_someone_added_since(site):
    site.cli("keys", "add-person", "noor", "--out=noor.pem")
    assert (
        "keys share noor"
        in site.cli("resume", RUNS["halted"], "--parent=referral", "--person=noor.pem", expect=2).stderr
    )
    shared = json.loads(site.cli("keys", "share", "noor", "--json").stdout)["runs"]
    assert set(shared) == {run_id for name, run_id in RUNS.items() if name != "done"}
    site.cli("reconcile", RUNS["doubt"], "posting", "--not-saved", "--note=Looked", "--person=noor.pem")
    assert outcome(site, "resume", RUNS["doubt"], "--parent=referral", "--person=noor.pem")[1] == "VERIFIED"
    assert len(site.billing.records(reference="doubt")) == 1
    site.cli("export", "--out=log.jsonl")
    site.cli("replay", "log.jsonl")


def before(subject):
    """The streams as a backup would hold them that was taken just before this entry."""
    return [
        stream | {"messages": list(takewhile(lambda message: message["subject"] != subject, stream["messages"]))}
        for stream in STREAMS
        if stream["config"]["name"] != "HANDFAST_NOTICES"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("streams", [before(f"hf.billing.claim.{RUNS['late']}.posting")], ids=["restored"])
def test_a_save_that_only_the_released_journal_remembers_is_not_sent_again(site):
    site.cli("restored")
    for _ in range(2):  # The first may only end the run, and the second would carry it on.
        assert site.cli("resume", RUNS["late"], "--parent=referral", expect=None).returncode in (1, 2)
    assert outcome(site, "status", RUNS["late"], expect=None)[1] == "RECONCILIATION_REQUIRED"
    assert site.billing.saves_received == []


async def test_commands_keep_their_exit_codes_and_json_fields_and_streams_their_subjects(site):
    assert surface.breaks(read(FIXTURES / "printed.json"), surface.printed(site, RUNS)) == []
    assert surface.breaks(surface.of_streams(STREAMS), surface.of_streams(await stored.dump_streams(site.server))) == []


@pytest.mark.slow
def test_its_streams_are_archived_though_they_deny_purges(site):
    assert all(stream["config"]["deny_purge"] for stream in STREAMS[:2])
    held = json.loads(site.cli("archive", "--older-than=0", "--out=archive", "--json").stdout)["held_back"]
    assert {one["run_id"] for one in held} == {RUNS[run] for run in ("waiting", "doubt", "late", "halted")}
    site.cli("cancel", RUNS["waiting"])
    for run, step in (("waiting", "intake"), ("doubt", "posting"), ("late", "posting"), ("halted", "intake")):
        site.cli("reconcile", RUNS[run], step, "--handled-outside")
    assert json.loads(site.cli("archive", "--older-than=0", "--out=archive", "--json").stdout)["held_back"] == []

    assert outcome(site, *referral("done", "00123")) == (RUNS["done"], "VERIFIED")
    assert site.emr.saves_received == site.billing.saves_received == []
    assert outcome(site, *referral("new", "00123"))[1] == "VERIFIED"
    assert "00123" in site.cli("status", RUNS["done"], "--archive=archive", "--show-values").stdout
    site.cli("export", "--out=log.jsonl")
    site.cli("replay", *sorted((site.folder / "archive").glob("*.jsonl")), "log.jsonl")
