"""What an archive takes, and what still holds once it has freed that."""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest

from handfast import api
from handfast.contracts.trust import Role
from handfast.demo import apps
from handfast.events.log import catalogue
from handfast.events.log.signing import Entry, dated
from handfast.operations.session import Client
from handfast.services.nats.jetstream import BLOBS_STREAM, KEYS_STREAM, LOG_STREAM, JetStreamStore
from tests.support.archives import entries_of, printed, referrals, whole_audit
from tests.support.faults import Held, jetstream, until
from tests.support.people import refused

pytestmark = pytest.mark.no_settling


async def stored(deployment, stream):
    async with jetstream(deployment) as js:
        return (await js.stream_info(stream)).state


async def publish(session, entries):
    async with Client.of(session).open_log() as host:
        for entry in entries:
            await host.store.append(entry)
        await host.node.follower.catch_up()


def held(done):
    return [(one.run_id, one.reason.code) for one in done.held_back]


@pytest.mark.slow
def test_the_commands_archive_runs_and_then_say_where_they_went(clinic, out):
    run = [*clinic.arguments(), "--key=K", "--json"]
    run_id = printed(clinic.cli(*run))["run_id"]
    assert "No finished run is old enough" in clinic.cli("archive", "--older-than=0.5", "--out", out).stdout
    assert "Archived 1 run to" in clinic.cli("archive", "--older-than=0", "--out", out).stdout
    [file] = out.glob("*.jsonl")

    again = printed(clinic.cli(*run))
    assert (again["run_id"], again["outcome"], again["archived"]) == (run_id, "VERIFIED", str(file))
    assert again["steps"] == [] and len(printed(clinic.cli(*run, "--archive", out))["steps"]) == 2
    assert "Archived runs are not searched" in clinic.cli("search", "00123").stderr
    assert "Every run is archived" in clinic.cli("status").stdout
    assert "run.key_conflict" in clinic.cli(*clinic.arguments(amount="9"), "--key=K", expect=2).stderr
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 1

    for command in (["status", run_id[:8]], ["export", "--out=one.jsonl", "--run", run_id], ["erase", run_id]):
        assert f"was archived to {file}" in clinic.cli(*command, expect=2).stderr
    shown = clinic.cli("status", run_id[:8], "--archive", out, "--show-values", "--run-dir=kept").stdout
    assert "125.10" in shown and "It is archived" in shown
    clinic.cli("export", "--out=one.jsonl", "--run", run_id, "--archive", out)
    clinic.cli("replay", "one.jsonl", "--receipt=kept/receipt.json")
    clinic.cli("erase", run_id, "--archive", out)
    assert "values.erased" in clinic.cli("status", run_id, "--archive", out, "--show-values", expect=2).stderr

    clinic.cli("export", "--out=rest.jsonl")
    assert "The last file is an archive" in clinic.cli("replay", file).stdout
    assert "every file of the archive" in clinic.cli("replay", "rest.jsonl", expect=1).stdout
    assert "The log verifies" in clinic.cli("replay", file, "rest.jsonl", "--report=report.html").stdout
    assert "are archived" in clinic.cli("doctor", expect=None).stdout


async def test_three_archives_free_the_streams_and_replay_as_one_log(clinic, out, monkeypatch):
    monkeypatch.setattr(catalogue, "_RUNS_IN_A_SHARD", 1)
    run_ids = []
    async with clinic.connect() as session:
        for month in "ABC":
            run_ids += await referrals(session, clinic.parent, f"{month}-1", f"{month}-2")
            done = await api.archive(session, out, older_than=0)
            assert (done.runs, done.held_back) == (2, ())
            assert [(await stored(clinic, name)).messages for name in (LOG_STREAM, KEYS_STREAM)] == [1, 0]
        assert (await api.archive(session, out, older_than=0)).file is None
        parts = set(next(iter(session.hosts.values())).node.ledger.archive.body.parts)
        assert (await stored(clinic, BLOBS_STREAM)).messages == 2 * len(parts)  # Earlier catalogues are gone.
    async with clinic.connect() as session:  # The server has started again, and no process remembers anything.
        assert await referrals(session, clinic.parent, "A-1", "A-2", "B-1", "B-2", "C-1", "C-2") == run_ids
        [new] = await referrals(session, clinic.parent, "D-1")
        assert [run.run_id for run in await api.statuses(session)] == [new]
        assert (await whole_audit(session, out, clinic.trust)).receipts == {"VERIFIED": 7}
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 7


@pytest.mark.slow
async def test_a_run_holds_it_back_until_its_whole_line_is_finished_with(clinic, out):
    async with clinic.connect() as session:
        await referrals(session, clinic.parent, "before")
        clinic.billing.behaviour = apps.lies
        [doubted] = await referrals(session, clinic.parent, "doubted")
        clinic.billing.behaviour = apps.behaves
        halted = (await api.run(session, clinic.parent, clinic.params(mrn="nobody"))).run_id
        params = clinic.params(mrn="00124", referral_no="asked")
        asked = (await api.run(session, clinic.parent, params, approval_mode="each_item")).run_id

        done = await api.archive(session, out, older_than=0)
        assert done.runs == 1
        assert held(done) == [(doubted, "archive.in_doubt"), (halted, "archive.resumable"), (asked, "archive.open")]
        await api.reconcile(session, doubted, "posting", "not_saved")
        done = await api.archive(session, out, older_than=0)
        assert (done.file, held(done)[0]) == (None, (doubted, "archive.resumable"))

        later = (await api.resume(session, doubted)).run_id
        await api.reconcile(session, halted, "intake", "handled_outside")
        done = await api.archive(session, out, older_than=0)  # The continuation lies wholly beyond the open run.
        assert (done.runs, held(done)) == (3, [(asked, "archive.open")])
    async with api.connect(clinic.config, archive=out) as session:
        first, second = [await api.status(session, run_id) for run_id in (doubted, later)]
        assert (first.outcome, first.continued_by, second.outcome) == ("RECONCILIATION_REQUIRED", later, "VERIFIED")
        assert (await api.status(session, halted)).closed
        assert await api.erase(session, later) == [doubted]
        for step in ("intake", "posting"):  # Its plan is freed.
            await api.approve(session, asked, step)
            status = await api.wait(session, asked)
        assert status.outcome == "VERIFIED"
        assert (await api.archive(session, out, older_than=0)).runs == 1
        await api.export(session, out.parent / "one.jsonl", run_id=later)
        assert (await api.replay(out.parent / "one.jsonl", clinic.trust)).receipts.total() == 2
        assert (await whole_audit(session, out, clinic.trust)).receipts.total() == 5


async def test_only_runs_that_ended_long_enough_ago_are_taken(clinic, out, monkeypatch):
    async def aged(*arguments, scan=JetStreamStore.scan, **options):
        async with aclosing(scan(*arguments, **options)) as entries:
            async for entry in entries:
                yield dated(entry, entry.seen - timedelta(days=31 if entry.seq <= old_through else 29))

    async with clinic.connect() as session:
        old, *_ = await referrals(session, clinic.parent, "old")
        slow = (await api.run(session, clinic.parent, clinic.params(mrn="nobody"))).run_id
        old_through = (await stored(clinic, LOG_STREAM)).last_seq
        await api.reconcile(session, slow, "intake", "handled_outside")
        await referrals(session, clinic.parent, "new")
        with monkeypatch.context() as patched:
            patched.setattr(JetStreamStore, "scan", aged)
            done = await api.archive(session, out, older_than=30)
        assert (done.runs, held(done)) == (1, [(slow, "archive.recent")])
        with refused("run.archived"):
            await api.status(session, old)
        assert len(await api.statuses(session)) == 2


async def test_an_age_of_nought_takes_a_run_that_has_just_ended_however_slow_the_server_s_replies(
    clinic, out, monkeypatch
):
    async def slow(*arguments, describe=JetStreamStore.describe, **query):
        reply = await describe(*arguments, **query)
        await asyncio.sleep(0.2)
        return reply

    async with clinic.connect() as session:
        await api.archive(session, out, older_than=0)
        await referrals(session, clinic.parent, "K")
        monkeypatch.setattr(JetStreamStore, "describe", slow)
        now = datetime.now(UTC)
        monkeypatch.setattr(next(iter(session.hosts.values())).node, "now", lambda: now)
        assert (await api.archive(session, out, older_than=0)).runs == 1


async def test_old_entries_that_are_published_again_start_nothing(clinic, out):
    async with clinic.connect() as session:
        [run_id] = await referrals(session, clinic.parent, "K")
        clinic.emr.sql("delete from referrals")  # So that no baseline would stop it.
        entries = entries_of((await api.archive(session, out, older_than=0)).file)
        own = [entry for entry in entries if run_id in entry.subject]
        await publish(session, own[:1])
        await referrals(session, clinic.parent, "next")
    async with clinic.connect() as session:
        await publish(session, entries)
        assert await referrals(session, clinic.parent, "K") == [run_id]
        await referrals(session, clinic.parent, "last")
        assert [save["number"] for save in clinic.emr.saves_received] == ["K", "next", "last"]
        audit = await whole_audit(session, out, clinic.trust)
        assert (audit.late_entries, audit.receipts.total()) == (len(entries) - 1, 3)  # A plan may be logged again.
        assert (await api.archive(session, out, older_than=0)).runs == 2
        await publish(session, own[:1])
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"
        assert (await whole_audit(session, out, clinic.trust)).late_entries == len(entries)


async def test_a_revocation_and_a_retirement_outlive_two_archives(clinic, out):
    async with clinic.connect() as session:
        await referrals(session, clinic.parent, "first")
        await api.revoke(session, clinic.admission_id("posting"))
        await api.archive(session, out, older_than=0)
        [halted] = await referrals(session, clinic.parent, "second")
        await api.reconcile(session, halted, "posting", "handled_outside")
        await api.retire_key(session, Client.of(session).keys.signing(Role.PERSON).id)
        assert (await api.archive(session, out, older_than=0)).runs == 1
    async with clinic.connect() as session:
        status = await api.run(session, clinic.parent, clinic.params(referral_no="third"))
        assert status.steps[1].code == "admission.revoked"
        with refused("key.retired"):
            await api.reconcile(session, status.run_id, "posting", "handled_outside")
    assert len(clinic.billing.saves_received) == 1


async def test_junk_holds_it_back_until_it_is_acknowledged_and_cannot_take_its_slot(clinic, out):
    async with clinic.connect() as session:
        await referrals(session, clinic.parent, "first")
        end = (await stored(clinic, LOG_STREAM)).last_seq
        subjects = [f"hf._.archive._._={end}", f"hf.emr.claim.{'a' * 32}.intake"]
        await publish(session, [Entry(0, subject, "", "", b"junk") for subject in subjects])
        await referrals(session, clinic.parent, "second")
        done = await api.archive(session, out, older_than=0)
        assert (done.runs, done.through) == (1, end - 1)
        assert held(done) == [(None, "archive.rejected"), ("a" * 32, "archive.rejected")]
        for one in done.held_back:
            await api.acknowledge(session, one.entry, "A test wrote it.")
        done = await api.archive(session, out, older_than=0)
        assert (done.runs, done.held_back) == (1, ())
        async with Client.of(session).open_log() as host:
            assert host.node.ledger.live_ids == []
            await next(iter(host.workers["receipt"])).service.checkpoint()
        assert len((await whole_audit(session, out, clinic.trust)).acknowledged) == 2


async def test_a_save_that_is_under_way_is_not_disturbed(clinic, out):
    async with clinic.connect() as session:
        await referrals(session, clinic.parent, "first")
        saving = Held(clinic.billing)
        second = asyncio.create_task(referrals(session, clinic.parent, "second"))
        await saving.reached()
        async with clinic.connect() as operator:
            assert (await api.archive(operator, out, older_than=0)).runs == 1
        saving.release()
        [run_id] = await second
        assert (await api.status(session, run_id)).outcome == "VERIFIED"
        assert (await api.evidence(session, run_id, "posting")).inputs


async def test_a_purge_that_no_archive_covers_still_stops_every_host(clinic, out):
    async with clinic.connect() as session:
        await referrals(session, clinic.parent, "first")
        params = clinic.params(referral_no="open")
        await api.run(session, clinic.parent, params, approval_mode="each_item")
        done = await api.archive(session, out, older_than=0)
        follower = next(iter(session.hosts.values())).node.follower
        async with jetstream(clinic) as js:
            await js.purge_stream(LOG_STREAM, seq=done.through + 2)
        assert (await until(lambda: follower.trouble)).code == "log.entries_lost"
    with refused("log.entries_lost"):
        async with clinic.connect() as session:
            await api.statuses(session)


async def test_a_catalogue_that_is_lost_stops_a_command_and_does_not_hang_it(clinic, out):
    async with clinic.connect() as session:
        await referrals(session, clinic.parent, "first")
        await api.archive(session, out, older_than=0)
        await referrals(session, clinic.parent, "second")
        async with Client.of(session).open_log() as host:
            await host.store.delete_blob(host.node.ledger.archive.body.shards[0])
    for ask in (api.statuses, lambda session: referrals(session, clinic.parent, "first")):
        with refused("log.entries_lost"):
            async with asyncio.timeout(120), clinic.connect() as session:
                await ask(session)
    assert len(clinic.billing.saves_received) == 2


async def test_bad_input_is_refused_and_frees_nothing(clinic, out):
    async with clinic.connect() as session:
        [run_id] = await referrals(session, clinic.parent, "first")
        for days in (-1, float("nan"), float("inf")):
            with refused("usage"):
                await api.archive(session, out, older_than=days)
        with refused("file.unwritable"):
            await api.archive(session, clinic.config, older_than=0)
        out.mkdir()
        foreign = out / f"{1:016d}-{9:016d}.jsonl"
        foreign.write_text("")
        with refused("archive.foreign"):
            await api.archive(session, out, older_than=0)
        assert (await stored(clinic, LOG_STREAM)).first_seq == 1
        foreign.unlink()
        await api.export(session, out.parent / "early.jsonl")
        await referrals(session, clinic.parent, "second")
        file = (await api.archive(session, out, older_than=0)).file
        with refused("export.archived"):
            await api.export(session, out.parent / "more.jsonl", after=out.parent / "early.jsonl")
        await api.export(session, out.parent / "more.jsonl", after=file)
        await whole_audit(session, out, clinic.trust, checkpoint=out.parent / "early.jsonl")
    async with api.connect(clinic.config, archive=clinic.folder) as session:
        with refused("archive.missing"):
            await api.erase(session, run_id)
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(line for line in lines if f"check.{run_id}.posting".encode() not in line))
    async with api.connect(clinic.config, archive=out) as session:
        with refused("archive.damaged"):
            await api.status(session, run_id)
