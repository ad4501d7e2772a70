import asyncio
import csv
import json
import threading

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.deployment import eventually
from tests.support.people import add_patients, assert_replays, refused, stored
from tests.support.terminal import Terminal

pytestmark = pytest.mark.no_settling


def referrals(clinic, count):
    return [f"{mrn},R-{mrn},knee,125.10" for mrn in add_patients(clinic, count)]


def numbers(lines):
    return sorted(line.split(",")[1] for line in lines)


def write(clinic, lines):
    return clinic.write("list.csv", "\n".join(["MRN,Referral No,Reason,Amount", *lines]))


def results(clinic):
    with (clinic.folder / "list-results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


async def work(session, clinic, lines, **options):
    out = clinic.folder / "list-results.csv"
    return await api.run_worklist(session, clinic.parent, write(clinic, lines), results=out, **options)


async def test_rows_run_a_few_at_a_time_and_again_repeats_nothing(clinic):
    lines, most = referrals(clinic, 7), []
    together = threading.Barrier(3, timeout=60)

    def saves_in_threes(commit):
        together.wait()
        return apps.behaves(commit)

    under_way = set()

    def count(row):
        (under_way.add if row.status == "Running" else under_way.discard)(row.row)
        most.append(len(under_way))

    async with clinic.connect() as session:
        clinic.emr.behaviour = saves_in_threes
        done = await work(session, clinic, lines[:6], pace=api.Pace(concurrency=3), on_row=count)
        assert (done.verified, done.started, max(most)) == (True, 6, 3)
        clinic.emr.behaviour = apps.behaves
        saved_again = [line.replace("125.10", "125.1") for line in reversed(lines)]
        again = await work(session, clinic, saved_again, run_dir=clinic.folder / "runs")
    assert (again.verified, again.started) == (True, 1)
    assert stored(clinic) == (numbers(lines), numbers(lines))
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 7
    last = results(clinic)[-1]
    assert (last["row"], last["outcome"], last["MRN"], last["run_id"]) == (
        "8",
        "VERIFIED",
        "00500",
        done.rows[0].run_id,
    )
    assert api.verify(clinic.folder / "runs" / last["run_id"] / "receipt.json", clinic.trust).predicate.seal


async def test_nothing_is_sent_unless_every_row_is_sound_and_the_results_can_be_written(clinic):
    lines = referrals(clinic, 2)
    async with clinic.connect() as session:
        with refused("worklist.ambiguous"):
            await work(session, clinic, [*lines, '00123,R-9,knee,"1,200"'])
        path = write(clinic, lines)
        for out, code in [(path, "usage"), (path / "results.csv", "file.unwritable")]:
            with refused(code):
                await api.run_worklist(session, clinic.parent, path, results=out)
        assert [row.status for row in (await work(session, clinic, lines, dry_run=True)).rows] == ["Not started"] * 2
        assert await api.statuses(session) == []
    assert not (clinic.folder / "list-results.csv").exists()


async def test_an_outage_pauses_it_and_only_settled_rows_are_tried_again(clinic):
    lines, pace = referrals(clinic, 6), api.Pace(concurrency=1, pause_after=2)
    async with clinic.connect() as session:
        clinic.billing.behaviour = lambda commit: (503, "Down")
        done = await work(session, clinic, lines, pace=pace)
        assert (done.paused, len(clinic.billing.saves_received)) == (True, 2)
        assert [row["status"] for row in results(clinic)] == ["Check the record"] * 2 + ["Not started"] * 4
        assert f"handfast reconcile {done.rows[0].run_id} posting" in results(clinic)[0]["next"]

        clinic.billing.behaviour = apps.behaves
        await api.reconcile(session, done.rows[0].run_id, "posting", "not_saved")
        await work(session, clinic, lines, pace=pace)
        assert stored(clinic)[1] == numbers(lines[2:])
        again = await work(session, clinic, lines, pace=pace, retry_halted=True)
    assert [row.outcome for row in again.rows] == ["VERIFIED", "RECONCILIATION_REQUIRED", *["VERIFIED"] * 4]
    assert stored(clinic) == (numbers(lines), numbers([lines[0], *lines[2:]]))
    assert len(clinic.emr.saves_received) == 6


async def test_halted_rows_are_tried_again_on_request_and_may_be_corrected_if_they_saved_nothing(clinic):
    good, reading = referrals(clinic, 1)[0], api.Reading(key_column="referral no")
    lines = ["00777,R-late,knee,1", good, "00l23,R-typo,knee,2", "00778,R-by-hand,knee,3"]
    async with clinic.connect() as session:
        first = await work(session, clinic, lines, reading=reading, pace=api.Pace(concurrency=1, pause_after=3))
        assert not first.paused
        assert [row.code for row in first.rows] == ["identity.not_found", None, *["identity.not_found"] * 2]
        single = {"mrn": "00500", "referral_no": "R-00500", "reason": "knee", "amount": "125.10"}
        assert await api.submit(session, clinic.parent, single, key="R-00500") == first.rows[1].run_id

        clinic.emr.sql("insert into patients values ('P-late', '00777'), ('P-by-hand', '00778')")
        clinic.billing.sql("insert into accounts (patient_id) values ('P-late')")
        await api.reconcile(session, first.rows[3].run_id, "intake", "handled_outside")
        assert (await work(session, clinic, lines, reading=reading)).started == 0

        lines[2] = "00123,R-typo,knee,2"
        with refused("run.key_conflict") as raised:
            await work(session, clinic, lines, reading=reading)
        assert "row 4" in raised.value.cause and "--retry-halted" in raised.value.remedy
        for changed in (good.replace("125.10", "99"), lines[3].replace("00778", "00124")):
            with refused("run.key_conflict"):
                await work(session, clinic, [lines[0], changed], reading=reading, retry_halted=True)
        assert len(clinic.emr.saves_received) == 1

        for started in (2, 0):
            done = await work(session, clinic, lines, reading=reading, retry_halted=True)
            assert (done.started, [row.outcome for row in done.rows]) == (started, [*["VERIFIED"] * 3, "HALTED"])
        with refused("resume.closed"):
            await api.resume(session, first.rows[2].run_id)
        assert await api.inbox(session) == []
        await assert_replays(session, clinic)
    assert stored(clinic) == (["R-00500", "R-late", "R-typo"],) * 2


async def test_half_done_rows_are_finished_with_a_corrected_bundle(clinic):
    lines = referrals(clinic, 2)
    clinic.edit("posting", "from charges", "from charge")
    async with clinic.connect() as session:
        assert [row.code for row in (await work(session, clinic, lines)).rows] == ["read.failed"] * 2
        clinic.edit("posting", "from charge", "from charges")
        done = await work(session, clinic, lines, retry_halted=True)
        assert done.verified and done.batch
        assert [status.batch for status in await api.statuses(session)] == [done.batch] * 4
    assert len(clinic.emr.saves_received) == 2
    assert stored(clinic) == (numbers(lines),) * 2


@pytest.mark.slow
async def test_only_so_many_rows_wait_for_approval_and_it_can_stay_for_the_answers(clinic):
    clinic.configure(approval="each_item")
    lines = referrals(clinic, 4)
    async with clinic.connect() as session:
        first = await work(session, clinic, lines, pace=api.Pace(concurrency=1, max_waiting=3))
        assert [row.status for row in first.rows] == ["Waiting for a person"] * 3 + ["Not started"]
        await api.decline(session, first.rows[0].run_id, "intake")

        pace = api.Pace(max_waiting=1, pause_after=1, wait=True)
        staying = asyncio.create_task(work(session, clinic, lines, pace=pace, retry_halted=True))
        while not staying.done():
            for status in await api.inbox(session):
                await api.approve(session, status.run_id, next(s.name for s in status.steps if s.needs_approval))
            await asyncio.sleep(0.02)
        assert [row.code for row in staying.result().rows] == ["approval.declined", None, None, None]
    assert stored(clinic) == (numbers(lines[1:]),) * 2


@pytest.mark.slow
def test_at_a_terminal_it_shows_progress_and_asks_about_each_row(clinic):
    lines = referrals(clinic, 2)
    write(clinic, lines)
    command = ["run", "referral", "--worklist=list.csv", "--approval-mode=each_item", "--concurrency=1"]
    with Terminal(clinic, *command) as terminal:
        shown = ""
        for answer in ("y", "y", ""):
            shown += terminal.until("decide later: ")
            terminal.type(answer)
        assert terminal.exit_code() == 3
    assert "Row 3: intake is about to save to emr" in shown and "1/2" in shown
    assert stored(clinic) == (numbers(lines[:1]),) * 2


def test_the_command_exits_0_only_if_every_row_is_verified(clinic):
    lines = referrals(clinic, 1)
    write(clinic, [*lines, "nobody,R-9,knee,1"])
    printed = clinic.cli("run", "referral", "--worklist", "list.csv", expect=1).stdout
    assert "2 rows: 1 done and checked, 1 stopped before saving." in printed
    assert "--retry-halted" in results(clinic)[1]["next"]
    write(clinic, lines)
    assert json.loads(clinic.cli("run", "referral", "--worklist", "list.csv", "--json").stdout)["started"] == 0


@pytest.mark.slow
def test_300_rows_killed_twice_are_each_saved_at_most_once(clinic):
    lines, command = referrals(clinic, 300), ["run", "referral", "--worklist=list.csv", "--pause-after=50"]
    for step in ("intake", "posting"):
        clinic.edit(step, "timeout: 10", "timeout: 5")
    for saves in (40, 150):
        write(clinic, lines := lines[::-1])
        running = clinic.start(*command)
        eventually(lambda: len(clinic.billing.saves_received) >= saves, 200)  # noqa: B023
        running.kill()
        running.wait()
    clinic.cli(*command, expect=None)
    sent = [save["number"] for save in clinic.emr.saves_received]
    assert len(sent) == len(set(sent))

    async def settle():  # A kill between a claim and its save leaves a doubt that only a person can settle.
        async with clinic.connect() as session:
            for row in results(clinic):
                if row["outcome"] == "RECONCILIATION_REQUIRED":
                    await api.reconcile(session, row["run_id"], row["step"], "not_saved", executor_stopped=True)

    asyncio.run(settle())
    clinic.cli(*command, "--retry-halted")
    assert stored(clinic) == (numbers(lines), numbers(lines))
