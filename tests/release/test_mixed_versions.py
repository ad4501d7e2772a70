"""The release and today's code on one log."""

import asyncio
import json
from pathlib import Path

import pytest

from handfast import api
from handfast.contracts.keys import dsse_message
from handfast.events.log.signing import PAYLOAD_TYPE
from handfast.services.nats.jetstream import KEY_HEADER, LOG_STREAM, SIGNATURE_HEADER
from handfast.services.receipt import service as receipts
from handfast.services.site.keyring import read_key
from tests.release.stored import embedded_server
from tests.support.faults import jetstream, status_when, until
from tests.support.restores import back_up, charge_by_balance, entries, owed, restore


@pytest.fixture
def clinic(clinic):
    """Its bundles are of the version that the release can read."""
    for path in Path(clinic.folder).glob("*/capability.yaml"):
        path.write_text(path.read_text().replace("capability/v2", "capability/v1"))
    clinic.readmit("intake", "posting")
    return clinic


@pytest.fixture
async def hub(clinic):
    """A server that is outside every host, so that nothing upgrades its streams by itself."""
    async with embedded_server(clinic.config) as server:
        clinic.configure(nats=server.url, credentials={"user": "handfast", "password": server.token})
        yield server


def run_id_of(done):
    return json.loads(done.stdout)["run_id"]


async def test_a_released_host_refuses_a_newer_log(clinic, released):
    waiting = await clinic.run(approval_mode="each_item")
    async with clinic.connect() as session:
        await api.approve(session, waiting.run_id, "intake")
        before = await entries(clinic)
        for command in (["serve"], ["resume", waiting.run_id], clinic.arguments(mrn="00124")):
            assert "log.unsafe_config" in released.on(clinic).cli(*command, expect=2).stderr
        assert await entries(clinic) == before
    assert clinic.emr.saves_received == []


async def test_a_command_leaves_the_log_as_it_is_while_a_released_serve_runs(clinic, released):
    released.on(clinic).serve()
    assert (await clinic.run()).outcome == "VERIFIED"


async def test_on_a_log_of_version_1_a_bundle_runs_alone_with_no_outputs(clinic, released):
    released.on(clinic).serve()
    params, admission = (
        {"mrn": "00123", "referral_no": "R-1", "reason": "knee"},
        clinic.folder / "admissions/intake.json",
    )
    async with clinic.connect() as session:
        status = await api.run(session, clinic.folder / "intake", params, admission=admission)
    assert (status.outcome, bool(status.outputs), len(clinic.emr.records())) == ("VERIFIED", False, 1)


async def test_hosts_are_upgraded_one_by_one_and_one_that_is_left_behind_writes_nothing(clinic, released, hub):
    old = released.on(clinic)
    left_behind = old.serve()
    of_version_1 = await clinic.run(approval_mode="each_item")  # The release's services ask, so they can read it.
    assert (await clinic.run(mrn="00124")).outcome == "VERIFIED"
    assert "log.old_version" in clinic.cli("keys", "announce", expect=2).stderr

    clinic.cli("streams")
    await until(lambda: "max_msgs" in left_behind.output.read_text())
    async with clinic.connect() as session:
        await api.approve(session, of_version_1.run_id, "intake")
        of_version_2 = await api.submit(session, clinic.parent, clinic.params(mrn="00125"))
        before = await entries(clinic)
        await asyncio.sleep(3)
        assert (await entries(clinic), len(clinic.emr.saves_received)) == (before, 1)

        clinic.serve()
        assert (await api.wait(session, of_version_2)).outcome == "VERIFIED"
        await status_when(session, of_version_1.run_id, lambda status: status.steps[1].needs_approval)
        await api.approve(session, of_version_1.run_id, "posting")
        assert (await api.wait(session, of_version_1.run_id)).outcome == "VERIFIED"
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 3
    left_behind.kill()
    requests = [line["event"]["data"] for line in await clinic.export() if ".request." in line["subject"]]
    assert [request.get("version") for request in requests] == [None, None, 2]


async def test_a_released_journal_keeps_a_lost_continuations_save_from_being_sent_again(clinic, released, monkeypatch):
    monkeypatch.setattr(receipts, "ROLL_CALL_S", 1)
    charge_by_balance(clinic)
    old = released.on(clinic)
    clinic.billing.sql("update accounts set patient_id = 'x' || patient_id")
    halted = run_id_of(old.cli(*clinic.arguments(amount="70"), "--json", expect=1))
    back_up(clinic)
    halted_again = run_id_of(old.cli("resume", halted, "--json", expect=1))
    clinic.billing.sql("update accounts set patient_id = substr(patient_id, 2)")
    old.cli("resume", halted_again)
    restore(clinic)
    async with clinic.connect() as session:
        await api.restored(session)
        await api.vouch(session, read_key(clinic.data_dir / "keys/executor.pem").id)  # Wrongly.
        assert (await api.resume(session, halted)).outcome == "RECONCILIATION_REQUIRED"
    assert owed(clinic) == 70


@pytest.mark.parametrize("newer", ["stream", "event"])
async def test_todays_host_stops_at_a_newer_version_and_says_so(clinic, newer):
    services = clinic.serve()
    waiting = await clinic.run(approval_mode="each_item")
    async with jetstream(clinic) as js:
        if newer == "stream":
            config = (await js.stream_info(LOG_STREAM)).config
            await js.update_stream(config.evolve(metadata={"handfast.version": "3"}))
        else:
            key, data = read_key(clinic.data_dir / "keys/submitter.pem"), b'{"type":"handfast.plan.v3","data":{}}'
            signed = {KEY_HEADER: key.id, SIGNATURE_HEADER: key.sign(dsse_message(PAYLOAD_TYPE, data))}
            await js.publish("hf._.plan._._=new", data, headers=signed | {"Nats-Expected-Last-Subject-Sequence": "0"})
    before = await entries(clinic)
    await until(lambda: "log.newer_version" in services.output.read_text())
    assert "Upgrade Handfast" in clinic.cli("approve", waiting.run_id, "intake", expect=2).stderr
    assert await entries(clinic) == before
