"""Whatever is changed in a signed event or an archive's folder, it is read, or refused with a cause and a remedy."""

import json
from collections import defaultdict
from functools import partial

import orjson
import pytest

from handfast import api
from handfast.contracts.trust import Role
from handfast.events.log.signing import PAYLOAD_TYPE, dsse_message
from handfast.events.log.slots import Address, Slot
from handfast.events.run.ledger import Ledger
from handfast.events.run.state import Rejection
from handfast.events.views import notices
from handfast.events.views.timeline import timeline
from handfast.operations.session import Client
from tests.support.archives import entries_of
from tests.support.history import History, key, loading, steps_plan
from tests.support.mutations import changed_bytes, changed_tree, draws
from tests.support.people import refused
from tests.support.web import Reply


def fold_changed(honest, keys, trust, verdicts):
    """Each time, one event is changed and signed again. The fold may reject it, and must go on."""
    by_slot = defaultdict(list)
    for entry in filter(lambda entry: entry.key_id, honest):
        by_slot[Address.parse(entry.subject).slot].append(entry)
    for draw in draws(40):
        entry = draw.choice(draw.choice(list(by_slot.values())))
        event = orjson.loads(entry.data)
        data = json.dumps(event | {"data": changed_tree(draw, event["data"])}).encode()
        changed = entry._replace(data=data, signature=keys[entry.key_id].sign(dsse_message(PAYLOAD_TYPE, data)))
        entries, ledger = [changed if one is entry else one for one in honest], Ledger(trust)
        with verdicts.of((entry.subject, data)):
            applied = [loading(ledger, entries, partial(ledger.apply, one)) for one in entries]
            for run in {run.id: run for one in applied for run in one.runs}.values():
                timeline(run)
                list(notices.of_run(run, 0))
            if isinstance(result := applied[entry.seq - 1].result, Rejection):
                raise api.Refusal.of(result.reason)
    verdicts.check()


@pytest.mark.slow
async def test_events_of_a_batch_that_was_archived(shop, verdicts, tmp_path):
    shop.configure(patience=60)
    shop.app.answer_saves("lines", Reply(status=429))
    shop.app.save("customers", {"email": "kim@example.org", "name": "Kim", "account": 1})
    rows = "order_no,account_no,email,name,billable,amount,sku,count\nSO-1,A-1,kim@example.org,Kim,no,1,bolt,4\n"
    async with shop.connect() as session:
        await api.run_worklist(
            session, shop.parent, shop.write("day.csv", rows), reading=api.Reading(group_by="order_no")
        )
        file = (await api.archive(session, tmp_path / "archive", older_than=0)).file
        await api.export(session, tmp_path / "rest.jsonl", after=file)
        keyring = Client.of(session).keys
    keys = {one.id: one for one in map(keyring.signing, Role)}
    fold_changed(entries_of(file, tmp_path / "rest.jsonl"), keys, keyring.trust(), verdicts)


def test_events_of_a_restore_and_a_correction(verdicts):
    log = History(version=2)
    log.announce_keys()
    log.enrol()
    log.request(steps_plan())
    log.save("intake", "unanswered", "refuted")
    log.reconcile("intake", "not_saved", "refuted", traces=False)
    log.correct("mrn")
    log.permit("intake")
    log.restore()
    log.doubt("intake")
    log.attest()
    log.cut_off()
    assert log.broken_rules == []
    log.acknowledge(log.junk("posting", Slot.PERMIT).seq)
    log.checkpoint()
    keys = {key(role).id: key(role) for role in Role}
    fold_changed(log.entries, keys, log.trust, verdicts)


@pytest.fixture
async def archived(shop, tmp_path):
    run_id, out = (await shop.run()).run_id, tmp_path / "archive"
    async with api.connect(shop.config, archive=out) as session, Client.of(session).open_log():
        file = (await api.archive(session, out, older_than=0)).file

        async def read():
            return await api.status(session, run_id), await api.evidence(session, run_id, "invoice")

        yield file, read


async def test_an_archives_files(archived, verdicts):
    file, read = archived
    expected = await read()
    for path in (file, file.with_name("values.db")):
        whole = path.read_bytes()
        for seed, draw in enumerate(draws(10)):
            path.write_bytes(changed_bytes(draw, whole))
            with verdicts.of(f"{path.name}, seed {seed}"):
                assert await read() == expected
        path.write_bytes(whole)
    path.write_bytes(whole.replace(b"CREATE TABLE keys", b"CREATE \xb8ABLE keys"))
    with refused("archive.values"):
        await read()
    verdicts.check()


async def test_an_archive_is_read_as_windows_saves_it_and_a_changed_receipt_is_blamed_on_the_file(archived):
    file, read = archived
    whole, expected = file.read_bytes(), await read()
    for data in (whole.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + whole, whole.rstrip(), whole + b"\r\n"):
        file.write_bytes(data)
        assert await read() == expected
    [receipt] = [line for line in whole.splitlines() if b'"hf._.receipt.' in line]
    for data in (whole.decode().encode("utf-16"), whole.replace(receipt, receipt.replace(b'"time":"2', b'"time":"3'))):
        file.write_bytes(data)
        with refused("archive.damaged"):
            await read()
