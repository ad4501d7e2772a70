"""An archived run's values are in the folder alone, and erasure reaches them there."""

import sqlite3
from contextlib import closing

import pytest

from handfast import api
from handfast.events.audit.survey import Holding
from handfast.operations.archives import values
from handfast.operations.session import Client
from tests.operations.deployment.test_erasure import on_disk, sealed_keys
from tests.operations.worklist.test_running import referrals as rows
from tests.operations.worklist.test_running import work
from tests.support import v1
from tests.support.archives import referrals, whole_audit
from tests.support.faults import jetstream
from tests.support.people import refused

pytestmark = pytest.mark.no_settling


def in_folder(out, boxes) -> bool:
    stored = b"".join(path.read_bytes() for path in out.iterdir())
    return any(box[:32] in stored for box in boxes)


def count(out, rows) -> int:
    with closing(sqlite3.connect(out / "values.db")) as db:
        return db.execute(f"select count(*) from {rows}").fetchone()[0]


@pytest.mark.parametrize("is_busy", [False, True], ids=["with no other keys", "with later keys"])
async def test_keys_move_to_the_folder_and_erasure_leaves_no_copy(clinic, out, is_busy):
    async with clinic.connect() as session:
        erased, kept = await referrals(session, clinic.parent, "erased", "kept")
        boxes = {run_id: await sealed_keys(clinic, run_id) for run_id in (erased, kept)}
        if is_busy:
            await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")
        await api.archive(session, out, older_than=0)
        assert not on_disk(clinic, boxes[erased]) and in_folder(out, boxes[erased])
        assert (out / "values.db").stat().st_mode & 0o777 == 0o600
    clinic.configure(archive={"dir": str(out)})
    async with clinic.connect() as session:
        for _ in range(2):
            assert await api.erase(session, erased) == []
        assert not in_folder(out, boxes[erased])
        with refused("values.erased"):
            await api.evidence(session, erased, "intake")
        await api.disclose(session, kept, "mrn", out.parent / "mrn.json")
        audit = await whole_audit(session, out, clinic.trust, explain=erased, disclosures=[out.parent / "mrn.json"])
        assert audit.disclosed
        assert sum("erased the run's values" in moment.words for moment in audit.timeline) == 1


async def test_files_move_with_their_run(deployment, out):
    async with api.connect(deployment.config, archive=out) as session:
        run_id = (await api.run(session, v1.reviewed_claim(deployment), {"patient": "P-7001"})).run_id
        await api.approve(session, run_id, "review")
        await api.wait(session, run_id)
        await api.archive(session, out, older_than=0)
        async with Client.of(session).open_log() as host, jetstream(deployment) as js:
            left = {blob.name for blob in await (await js.object_store("HANDFAST_BLOBS")).list()}
            assert left == set(host.node.ledger.archive.body.parts)
        [file] = await api.files(session, run_id, "review", out.parent / "files")
        assert file.read_text() == "claim for P-7001"
        await api.erase(session, run_id)
    assert count(out, "blob") == 0


async def test_the_retention_period_holds_in_the_folder(clinic, out):
    async with clinic.connect() as session:
        [row] = (await work(session, clinic, rows(clinic, 1))).rows
        await api.archive(session, out, older_than=0)
    assert count(out, "keys where data not null") == 2
    for days, left in ((1, 2), (1e-9, 0)):
        clinic.configure(erase_after_days=days)
        async with clinic.connect() as session:
            await api.archive(session, out, older_than=0)
        assert count(out, "keys where data not null") == left
    async with api.connect(clinic.config, archive=out) as session:
        with refused("values.erased"):
            await api.evidence(session, row.run_id, "intake")
        await whole_audit(session, out, clinic.trust)


async def test_an_erasure_that_was_cut_short_is_finished_by_the_next_archive(clinic, out, monkeypatch):
    async with api.connect(clinic.config, archive=out) as session:
        [run_id] = await referrals(session, clinic.parent, "K")
        await api.archive(session, out, older_than=0)
        with monkeypatch.context() as patched, pytest.raises(TypeError):
            patched.setattr(values.Values, "erase", None)
            await api.erase(session, run_id)
        assert count(out, "keys where data not null") == 1
        await api.archive(session, out, older_than=0)
    assert count(out, "keys where data not null") == 0


async def test_a_worklist_that_is_given_again_repeats_no_archived_row(clinic, out):
    lines, by_number = rows(clinic, 3), api.Reading(key_column="Referral No")
    async with clinic.connect() as session:
        first = await work(session, clinic, lines[:2], reading=by_number)
        await api.archive(session, out, older_than=0)
    async with clinic.connect() as session:
        shown = await api.batch(session, first.batch)
        assert (shown.verified, shown.is_under_way, shown.hidden_because.code) == (True, False, "values.archived")
        with refused("batch.archived"):
            await api.run_batch(session, first.batch)
        with refused("worklist.key_changed"):
            await work(session, clinic, lines)
        with refused("run.key_conflict"):
            await work(session, clinic, [lines[0].replace("knee", "hip")], reading=by_number)
        again = await work(session, clinic, lines, reading=by_number)
        assert (again.verified, again.started) == (True, 1)
        assert [row.run_id for row in again.rows[:2]] == [row.run_id for row in first.rows]
        assert [batch.verified for batch in await api.batches(session)] == [True, True]
        with refused("batch.archived"):
            await api.erase(session, first.batch)
    assert len(clinic.billing.saves_received) == 3
    async with api.connect(clinic.config, archive=out) as session:
        await api.erase(session, first.rows[0].run_id)
    assert (count(out, "keys where data not null"), count(out, "blob")) == (1, 0)  # The other row's are left.


async def test_an_archived_row_names_the_command_that_gives_its_outputs(shop, out):
    params = shop.params(parts=[])
    orders = shop.write("orders.csv", f"{','.join(params)}\n{','.join(map(str, params.values()))}\n")
    async with shop.connect() as session:
        [first] = (await api.run_worklist(session, shop.parent, orders)).rows
        await api.archive(session, out, older_than=0)
        [again] = (await api.run_worklist(session, shop.parent, orders)).rows
    command = again.next.partition("handfast ")[2].replace("DIR", str(out)).split()
    assert shop.app.tables["invoices"][0]["number"] in shop.cli(*command).stdout
    assert again.run_id == first.run_id


async def test_a_row_that_was_corrected_is_found_under_its_corrected_values(clinic, out):
    [line], by_number = rows(clinic, 1), api.Reading(key_column="Referral No")
    async with clinic.connect() as session:
        await work(session, clinic, ["0" + line], reading=by_number)
        [row] = (await work(session, clinic, [line], reading=by_number, retry_halted=True)).rows
        assert (await api.archive(session, out, older_than=0)).runs == 2
        again = await work(session, clinic, [line], reading=by_number, retry_halted=True)
    assert (again.verified, again.started, again.rows[0].run_id) == (True, 0, row.run_id)


def test_an_archive_takes_no_keys_for_an_earlier_one_that_ended_at_the_same_entry(tmp_path):
    with values.open_values(tmp_path / "values.db", write=True) as stored:
        stored.expect(40, [Holding("lost by a restore", 0, 1, []), Holding("lost too", 0, 2, [])])
        stored.expect(40, [Holding("new", 0, 1, [])])
        assert stored.first_gap(40, 1) == 2  # Which may now be an open run's.
        assert not stored.has("lost by a restore")


async def test_keys_that_name_no_run_do_not_stop_it(clinic, out):
    async with clinic.connect() as session:
        async with Client.of(session).open_log() as host:
            await host.store.put_keys("stray", b"junk")
        [run_id] = await referrals(session, clinic.parent, "first")
        assert (await api.archive(session, out, older_than=0)).runs == 1
    async with api.connect(clinic.config, archive=out) as session:
        assert (await api.evidence(session, run_id, "posting")).inputs
