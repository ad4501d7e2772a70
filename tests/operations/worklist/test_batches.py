"""A worklist as the log knows it: previewed, given, carried on, shown and erased."""

import asyncio
import json
from datetime import timedelta

import pytest

from handfast import api
from handfast.operations.session import Client
from handfast.services.receipt.retention import sweep
from tests.operations.worklist.test_running import numbers, referrals, work
from tests.support.people import assert_replays, refused, stored
from tests.support.workbooks import xlsx

pytestmark = pytest.mark.no_settling

NAME = "<b>Núñez</b>.csv"
BY_NUMBER = api.Reading(key_column="Referral No")


def upload(lines, headings="MRN,Referral No,Reason,Amount"):
    return api.Upload(NAME, "\n".join([headings, *lines]).encode())


async def test_a_preview_asks_until_nothing_is_open_and_logs_nothing(clinic):
    lines = [
        ["Patient", "Referral No", "Reason", "Amount"],
        ["00123", "R-1", "knee", "1,200"],
        ["00123", "R-2", "x", 1],
    ]
    file = api.Upload("day.xlsx", xlsx([*lines, ["00124", "R-3", "hip", "lots"]], rows={3: 'hidden="1"'}))
    reading, answers = api.Reading(), {"columns.mrn": "Patient", "hidden_rows": "skip", "decimal_mark": "point"}
    async with clinic.connect() as session:
        for option, answer in answers.items():
            [question] = (await api.preview_worklist(session, clinic.parent, file, reading=reading)).questions
            assert (question.option, answer in question.choices) == (option, True)
            reading = reading.answered(option, answer)
        preview = await api.preview_worklist(session, clinic.parent, file, reading=reading)
        assert (preview.questions, preview.hidden_rows, [row.row for row in preview.bad_rows]) == ((), (3,), [4])
        assert [(row.action, row.values["amount"]) for row in preview.rows] == [("start", "1200")]
        with refused("file.too_large"):
            await api.preview_worklist(session, clinic.parent, api.Upload("big.csv", b"x" * (21 << 20)))
        assert (await api.batches(session), await api.statuses(session)) == ([], [])
    with refused("usage"):
        reading.answered("date_order", "ymd")


async def test_another_process_carries_it_on_from_the_log_and_its_totals_add_up(clinic):
    good = referrals(clinic, 2)
    lines = [good[0], "00777,R-7,knee,1", "00123,R-bad,knee,lots", good[1], "00778,R-8,knee,1"]
    async with clinic.connect() as session:
        batch_id = await api.submit_batch(session, clinic.parent, upload(lines), reading=BY_NUMBER, skip_bad_rows=True)
        [given] = await api.batches(session)
        assert (given.totals, given.is_under_way, given.unattended) == ({"Not started": 4, "Skipped": 1}, True, True)
    clinic.cli("batches", batch_id[:8], "--carry-on", expect=1)
    async with clinic.connect() as session:
        found = await api.batch(session, batch_id)
        assert found.totals == {"Done and checked": 2, "Stopped before saving": 2, "Skipped": 1}
        assert [(stop.code, stop.rows) for stop in found.stops] == [
            ("identity.not_found", (3, 6)),
            ("param.mistyped", (4,)),
        ]
        assert (found.name, found.cells[4][3], found.is_under_way) == (NAME, "lots", False)
        await api.resume(session, found.rows[1].run_id, params={"mrn": "00123"})
        assert (await api.batches(session))[0].totals["Done and checked"] == 3

        lines[2] = "00123,R-bad,knee,2"
        later = await api.submit_batch(session, clinic.parent, upload(lines), reading=BY_NUMBER, retry_halted=True)
        stopped = await api.resumable(session, batch=later)
        assert [run.run_id for run in stopped] == [found.rows[4].run_id]
        await asyncio.gather(api.run_batch(session, later), api.run_batch(session, later))
        runs = len(await api.statuses(session))
        assert ((await api.run_batch(session, later)).started, runs) == (0, 7)
        with refused("batch.replaced"):
            await api.run_batch(session, batch_id)
        await assert_replays(session, clinic)
    assert stored(clinic) == (numbers(lines[:4]),) * 2
    shown = clinic.cli("batches", later, "--json").stdout
    assert json.loads(shown)["total"] == 5 and "00123" not in shown and "ez<" not in shown


async def test_a_batch_s_results_do_not_replace_its_worklist(clinic):
    worklist = clinic.write("day.csv", text := "mrn,referral_no,reason,amount\n00123,R-1,knee,1\n")
    async with clinic.connect() as session:
        batch_id = await api.submit_batch(session, clinic.parent, worklist)
    assert "would replace the worklist" in clinic.cli("batches", batch_id, "--results=day.csv", expect=2).stderr
    assert worklist.read_text() == text


async def test_the_same_file_is_the_same_batch_and_no_value_is_stored_in_the_clear(clinic):
    lines = [*referrals(clinic, 1), "00123,R-secret,knee,classified"]
    async with clinic.connect() as session:
        done = await work(session, clinic, lines, skip_bad_rows=True)
        assert await api.submit_batch(session, clinic.parent, upload(lines), skip_bad_rows=True) == done.batch
        assert [(one.batch_id, one.name) for one in await api.batches(session, names=True)] == [(done.batch, NAME)]
        data_dir = Client.of(session).settings.data_dir
    kept = b"".join(path.read_bytes() for path in data_dir.rglob("*") if path.is_file())
    assert done.batch.encode() in kept
    assert [text for text in (b"classified", b"R-secret", b"R-00500", b"list.csv") if text in kept] == []


@pytest.mark.parametrize("how", ["run", "batch", "retention"])
async def test_erasure_reaches_the_copy_of_the_file_and_leaves_the_totals(clinic, how):
    lines = referrals(clinic, 2)
    async with clinic.connect() as session:
        first = await work(session, clinic, lines[:1])
        second = await work(session, clinic, lines)
        if how == "retention":
            async with Client.of(session).open_log() as host:
                await sweep(host.node, host.store, timedelta(0))
        elif how == "run":
            await api.erase(session, first.rows[0].run_id)
        else:
            assert "of batch" in (await asyncio.to_thread(clinic.cli, "erase", second.batch)).stdout
        found = await api.batch(session, second.batch)
        assert (found.cells, found.hidden_because.code, found.verified) == ({}, "values.erased", True)
        assert bool((await api.batch(session, first.batch)).cells) == (how == "batch")
        assert b"00500" not in await api.batch_results(session, second.batch)
        await assert_replays(session, clinic)


async def test_whoever_gave_the_file_cannot_approve_its_rows_where_that_must_be_someone_else(clinic):
    clinic.configure(approval="each_item", separate_approver=True)
    key = clinic.folder / "ana.pem"
    async with clinic.connect() as session:
        api.add_person(session, "ana", key)
        batch_id = await api.submit_batch(session, clinic.parent, upload(referrals(clinic, 1)), person=key)
        [row] = (await api.run_batch(session, batch_id)).rows
        assert (await api.batch(session, batch_id)).given_by == "ana"
        with refused("approval.own_run"):
            await api.approve(session, row.run_id, "intake", person=key)
    assert stored(clinic) == ([], [])


@pytest.mark.slow
async def test_after_a_restore_it_does_not_go_on_by_itself(clinic):
    async with clinic.connect() as session:
        batch_id = await api.submit_batch(session, clinic.parent, upload(referrals(clinic, 1)))
        await api.restored(session)
        assert not (await api.batch(session, batch_id)).is_under_way
        with refused("batch.restored"):
            await api.run_batch(session, batch_id)
