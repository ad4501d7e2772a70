"""A store that is edited, full or written to by a stranger."""

import asyncio
import sqlite3
import subprocess
from datetime import UTC, datetime

import pytest

from handfast import api
from handfast.events.log import bodies
from handfast.events.log.signing import sign
from handfast.events.log.slots import MARKED, STEP_SLOTS, Address, Slot
from handfast.operations.plans.loading import load_plan
from handfast.services.nats.jetstream import KEY_HEADER, LOG_STREAM, SIGNATURE_HEADER
from handfast.services.site.keyring import read_key
from tests.support.deployment import outcomes
from tests.support.faults import Held, jetstream, until
from tests.support.history import key

FIRST_IN_SLOT = {"Nats-Expected-Last-Subject-Sequence": "0"}
WRITE_ONCE_SLOTS = [slot for slot in Slot if slot not in MARKED and slot != Slot.REQUEST]


async def test_while_the_streams_limits_are_unsafe_nothing_is_sent_and_work_goes_on_after(clinic):
    services, intake = clinic.serve(), Held(clinic.emr)
    running = asyncio.create_task(clinic.run())
    await intake.reached()
    async with jetstream(clinic) as js:
        config = (await js.stream_info(LOG_STREAM)).config
        await js.update_stream(config.evolve(max_msgs=1000))
        await until(lambda: "max_msgs" in services.output.read_text())
        intake.release()
        with pytest.raises(api.Refusal, match=r"max_msgs.*no limits"):
            await clinic.run(mrn="00124")
        assert clinic.billing.saves_received == []
        await js.update_stream(config)
    assert (await running).outcome == "VERIFIED"


async def test_a_stream_that_has_lost_entries_is_never_acted_on(clinic):
    await clinic.run(key="once")
    async with clinic.connect() as session:
        await api.statuses(session)
        async with jetstream(clinic) as js:
            config = (await js.stream_info(LOG_STREAM)).config
            await js.update_stream(config.evolve(max_msgs=1, discard="old"))
            await js.update_stream(config)
    with pytest.raises(api.Refusal, match=r"has lost .* backup"):
        await clinic.run(key="once")
    assert len(clinic.emr.saves_received) == 1


@pytest.mark.parametrize("forged", [False, True], ids=["junk", "forged"])
async def test_a_bad_entry_in_any_slot_stops_its_own_run_and_no_other(clinic, forged):
    """The forgeries are signed by a trusted key of another role, or for a claim by an unknown key."""
    wrong_role = read_key(clinic.data_dir / "keys/submitter.pem")
    for number in range(len(WRITE_ONCE_SLOTS)):
        clinic.emr.sql("insert into patients values (?, ?)", f"P-{number}", f"M-{number}")

    async with clinic.connect() as session:
        params = [clinic.params(mrn=f"M-{number}") for number in range(len(WRITE_ONCE_SLOTS))]
        run_ids = [await api.submit(session, clinic.parent, each) for each in params]
        async with jetstream(clinic) as js:
            for slot, run_id in zip(WRITE_ONCE_SLOTS, run_ids, strict=True):
                address = Address(slot, run_id, *(("emr", "intake") if slot in STEP_SLOTS else ()))
                body = bodies.Claimed(nonce="x") if slot == Slot.CLAIM else bodies.Checked(verdict="confirmed", rank=1)
                entry = sign(body, address, key("stranger") if slot == Slot.CLAIM else wrong_role, datetime.now(UTC))
                headers = FIRST_IN_SLOT | {KEY_HEADER: entry.key_id, SIGNATURE_HEADER: entry.signature}
                await js.publish(
                    entry.subject, entry.data if forged else b"\xff junk", headers=headers if forged else None
                )
        results = await asyncio.gather(*(api.wait(session, run_id) for run_id in run_ids))

        in_doubt = {slot for slot, result in zip(WRITE_ONCE_SLOTS, results, strict=True) if result.outcome != "HALTED"}
        assert in_doubt == {Slot.CLAIM, Slot.ACTION, Slot.CHECK}
        assert {result.outcome for result in results} == {"HALTED", "RECONCILIATION_REQUIRED"}
        assert all("Find out who wrote it" in result.alerts[0].remedy for result in results)
        assert clinic.emr.saves_received == []
        assert (await api.run(session, clinic.parent, clinic.params())).outcome == "VERIFIED"
        await api.export(session, clinic.folder / "log.jsonl")

    audit = await api.replay(clinic.folder / "log.jsonl", clinic.trust)
    assert [finding.run_id for finding in audit.findings] == run_ids
    alerts = (clinic.folder / "log.jsonl").read_text().count('"code":"log.rejected_entry","cause":"Entry')
    assert alerts >= len(run_ids)


async def test_junk_in_the_check_slot_of_a_sent_save_holds_its_scope_only_until_a_person_settles_it(clinic):
    intake = Held(clinic.emr)
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        waiting = asyncio.create_task(api.wait(session, run_id))
        await intake.reached()
        async with jetstream(clinic) as js:
            await js.publish(Address(Slot.CHECK, run_id, "emr", "intake").subject, b"{}")
            await js.publish(Address(Slot.RESOLUTION, run_id, "emr", "intake", "x").subject, b"{}")
        assert (await waiting).outcome == "RECONCILIATION_REQUIRED"
        intake.release()
        await api.reconcile(session, run_id, "intake", "saved")
        assert (await api.resume(session, run_id)).outcome == "VERIFIED"
        assert (await api.run(session, clinic.parent, clinic.params(referral_no="R-2"))).outcome == "VERIFIED"
    assert [record["number"] for record in clinic.emr.records()] == ["R-1", "R-2"]


async def test_junk_in_the_slots_of_the_whole_log_blocks_nothing(clinic):
    async with clinic.connect() as session:
        digest = load_plan(clinic.parent, with_paths=True).digest
        await api.statuses(session)
        async with jetstream(clinic) as js:
            await js.publish(Address(Slot.PLAN, mark=f"{digest}-0").subject, b"")
            for slot in (Slot.REVOCATION, Slot.RETIREMENT, Slot.RESTORE, Slot.ALERT, Slot.CHECKPOINT):
                await js.publish(Address(slot, mark="x").subject, b"null")
            await js.publish("hf.é.claim.no-run.x", b"[", headers={KEY_HEADER: "é", "reply_to": "hf.x.claim.y.z"})
    assert (await clinic.run()).outcome == "VERIFIED"


async def test_a_copy_of_a_closed_runs_events_does_not_run_it_again(clinic):
    await clinic.run()
    await clinic.export()  # A process that starts from this checkpoint has never heard of the run.
    clinic.serve()
    async with jetstream(clinic) as js:
        for seq in range(2, 6):
            message = await js.get_msg(LOG_STREAM, seq)
            headers = {name: message.headers[name] for name in (KEY_HEADER, SIGNATURE_HEADER)}
            await js.publish(message.subject, message.data, headers=headers)
    assert (await clinic.run(referral_no="R-2")).outcome == "VERIFIED"
    assert len(clinic.emr.saves_received) == 2


async def test_an_executor_that_cannot_write_its_journal_sends_nothing(clinic):
    await clinic.run(mrn="00124")
    with sqlite3.connect(clinic.data_dir / "claims.db") as db:
        db.execute("create trigger full before insert on claim begin select raise(fail, 'disk is full'); end")
    status = await clinic.run()
    assert outcomes(status)[0] == ("HALTED_BEFORE_EFFECT", "site.journal")
    assert len(clinic.emr.saves_received) == 1


@pytest.fixture
def small_disk(clinic):
    disk = clinic.data_dir / "nats/jetstream"
    disk.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("filling a disk needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


async def test_a_full_disk_makes_no_second_save_and_the_run_ends_once_there_is_room(clinic, small_disk):
    services, intake = clinic.serve(), Held(clinic.emr)
    running = asyncio.create_task(clinic.run())
    await intake.reached()
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(8 << 20))
    intake.release()
    await until(lambda: "disk" in services.output.read_text())
    assert not running.done()
    (small_disk / "filler").unlink()
    services.terminate()
    await asyncio.to_thread(services.wait, 60)

    assert (await running).outcome == "VERIFIED"
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 1
    await clinic.export()


@pytest.mark.parametrize("status", ["100", "409", "503"])
async def test_junk_that_looks_like_the_servers_own_signal_holds_up_no_run_and_no_export(clinic, status):
    """nats-py takes such an entry for a heartbeat or an error, and never delivers it."""
    async with clinic.connect() as session:
        await api.statuses(session)
        async with jetstream(clinic) as js:
            junk = await js.publish("hf._.alert._._=junk", b"", headers={"Status": status, "Description": "Idle"})
        assert (await api.run(session, clinic.parent, clinic.params())).outcome == "VERIFIED"
        await api.export(session, clinic.folder / "log.jsonl")
    audit = await api.replay(clinic.folder / "log.jsonl", clinic.trust)
    assert [finding.line for finding in audit.findings] == [junk.seq + 1]
    assert audit.receipts == {"VERIFIED": 1}
