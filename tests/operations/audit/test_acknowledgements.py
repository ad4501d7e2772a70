"""One junk entry need not fail every replay for ever."""

import json

import pytest

from handfast import api
from handfast.events.log import bodies
from handfast.events.log.signing import Entry
from handfast.events.log.slots import Slot
from tests.support.exports import export_of, found
from tests.support.faults import jetstream
from tests.support.history import History


def with_junk():
    log = History(version=2)
    log.request()
    log.junk("intake", Slot.PERMIT)
    log.receipt()
    return log


async def test_an_acknowledged_entry_is_listed_and_still_counts_for_nothing(desk):
    log = with_junk()
    assert [finding.entry for finding in (await desk.replay(log)).findings] == [3]
    log.acknowledge(3)
    audit = await desk.replay(log, report=desk.folder / "report.html")
    assert (audit.holds, audit.receipts) == (True, {"HALTED": 1})
    assert [(item.finding.entry, item.by, item.note) for item in audit.acknowledged] == [
        (3, "operator", "A <b>test</b>.")
    ]
    assert "A &lt;b&gt;test&lt;/b&gt;." in (desk.folder / "report.html").read_text()


async def test_it_excuses_that_entry_alone(desk):
    log = with_junk()
    log.record(None, bodies.ReceiptSigned(receipt=log.run.receipt.body.receipt))  # Hidden behind the first fault.
    log.store(Entry(0, "hf._.alert._._=1", "", "", b"junk"))
    log.acknowledge(3)
    assert [finding.entry for finding in (await desk.replay(log)).findings] == [5, 6]


async def test_only_an_operator_can_give_it_and_only_for_the_very_bytes(desk):
    log = with_junk()
    log.acknowledge(3, by="receipt")
    log.announce(bodies.Acknowledged(entry=3, fingerprint="0" * 64, note="Another entry."))
    assert [code for _, _, code in found(await desk.replay(log))] == ["rule.signer", "rule.role"]


async def test_it_cannot_cover_an_edit_of_the_export(desk):
    log = with_junk()
    log.acknowledge(3)
    lines = export_of(log)
    lines[3] = lines[3].replace(b"anVuaw==", b"ZWRpdA==")
    assert lines != export_of(log)
    assert {code for _, _, code in found(await desk.replay(log, lines))} == {"rule.signer", "rule.checkpoint"}


async def test_the_operators_command_makes_a_real_log_pass_again(clinic):
    await clinic.run()
    async with clinic.connect() as session:
        await api.statuses(session)
        async with jetstream(clinic) as js:
            junk = await js.publish("hf._.revocation._._=junk", b"junk")
        for sound in (1, 5, junk.seq + 100, -1):
            with pytest.raises(api.Refusal, match="no rejected entry"):
                await api.acknowledge(session, sound, "A mistake.")
        with pytest.raises(api.Refusal, match="needs a note"):
            await api.acknowledge(session, junk.seq, " ")
        await api.export(session, clinic.folder / "log.jsonl")
        assert f"`handfast acknowledge` entry {junk.seq}" in clinic.cli("replay", "log.jsonl", expect=1).stdout
        clinic.cli("acknowledge", junk.seq, "--note", "A probe by our monitoring.")
        await api.export(session, clinic.folder / "log.jsonl")
    [item] = json.loads(clinic.cli("replay", "log.jsonl", "--json").stdout)["acknowledged"]
    assert (item["finding"]["entry"], item["note"]) == (junk.seq, "A probe by our monitoring.")
