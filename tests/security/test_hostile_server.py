"""What SECURITY.md says of a NATS server that edits what it stores, or shows an older log."""

import base64
import shutil

import pytest

from handfast import api
from handfast.services.nats.jetstream import KEYS_STREAM, LOG_STREAM
from tests.release.stored import dump_streams, embedded_server, load_streams
from tests.support.deployment import outcomes
from tests.support.faults import status_when
from tests.support.restores import approved, back_up, charge_by_balance, forget, owed, restore, waiting_to_charge

pytestmark = pytest.mark.no_settling


async def rewrite(clinic, name, edit):
    """`edit` changes one stream's list of messages. No host remembers what they were."""
    async with embedded_server(clinic.config) as server:
        streams = await dump_streams(server)
    edit(next(stream["messages"] for stream in streams if stream["config"]["name"] == name))
    shutil.rmtree(clinic.data_dir / "nats/jetstream")
    forget(clinic, "seen")
    async with embedded_server(clinic.config) as server:
        await load_streams(server, streams)


async def test_it_cannot_turn_a_no_into_a_yes(clinic):
    run_id = (await clinic.run(approval_mode="each_item")).run_id
    async with clinic.connect() as session:
        await api.decline(session, run_id, "intake")

    def approve(messages):
        del messages[1 + next(place for place, message in enumerate(messages) if ".answer." in message["subject"]) :]
        answer = base64.b64decode(messages[-1]["data"])
        assert b'"approved":false' in answer
        messages[-1]["data"] = base64.b64encode(answer.replace(b'"approved":false', b'"approved":true'))

    await rewrite(clinic, LOG_STREAM, approve)
    async with clinic.connect() as session:
        status = await api.wait(session, run_id)
    assert (status.outcome, status.alerts[0].code, clinic.emr.saves_received) == ("HALTED", "log.rejected_entry", [])


async def test_it_cannot_give_a_run_another_runs_keys(clinic):
    async with clinic.connect() as session:
        run_id, _ = [await api.submit(session, clinic.parent, clinic.params(mrn=mrn)) for mrn in ("00123", "00124")]
    await rewrite(clinic, KEYS_STREAM, list.reverse)
    async with clinic.connect() as session:
        assert outcomes(await api.wait(session, run_id))[0] == ("HALTED_BEFORE_EFFECT", "values.erased")
    assert clinic.emr.saves_received == []


async def test_it_can_hide_a_revocation_from_hosts_that_never_saw_it_but_not_from_an_auditor_who_did(clinic):
    async with clinic.connect() as session:
        await api.revoke(session, clinic.admission_id("intake"))
    await clinic.export()
    kept = clinic.write("kept.jsonl", (clinic.folder / "log.jsonl").read_text().splitlines()[-1])

    def hide(messages):
        messages[:] = [message for message in messages if ".revocation." not in message["subject"]]

    await rewrite(clinic, LOG_STREAM, hide)
    assert (await clinic.run()).outcome == "VERIFIED"
    await clinic.export()
    audit = await api.replay(clinic.folder / "log.jsonl", clinic.trust, checkpoint=kept)
    assert [finding.reason.code for finding in audit.findings] == ["checkpoint.not_extended"]


@pytest.mark.parametrize(("same_journal", "charged"), [(True, 70), (False, 140)])
async def test_it_can_have_a_save_repeated_only_by_an_executor_with_another_journal(clinic, same_journal, charged):
    charge_by_balance(clinic)
    run_id = await waiting_to_charge(clinic)
    back_up(clinic)
    await approved(clinic, run_id, "posting")

    restore(clinic)
    for memory in ("seen",) if same_journal else ("seen", "claims"):
        forget(clinic, memory)
    clinic.serve()
    async with clinic.connect() as session:
        await api.approve(session, run_id, "posting")
        await status_when(session, run_id, lambda status: status.outcome or status.alerts)
    assert owed(clinic) == charged
