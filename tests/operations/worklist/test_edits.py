"""A corrected row whose content is its key. The truth is the apps'."""

import pytest

from handfast import api
from tests.operations.worklist.test_running import numbers, referrals, work, write
from tests.support.people import assert_replays, refused, stored

pytestmark = pytest.mark.no_settling


@pytest.fixture
def half_done(clinic):
    """The last row's patient has no account, so it stops between its two steps. That is then mended."""

    async def half_done(session):
        lines = [*referrals(clinic, 2), "00777,R-7,knee,999"]
        clinic.emr.sql("insert into patients values ('P-7', '00777')")
        stopped = (await work(session, clinic, lines)).rows[2]
        assert (stopped.status, stopped.step) == ("Stopped", "posting")
        clinic.billing.sql("insert into accounts (patient_id) values ('P-7')")
        return lines, stopped.run_id

    return half_done


def amounts(clinic):
    return sorted(str(row["amount"]) for row in clinic.billing.records())


async def test_in_a_copy_of_the_file_it_carries_its_run_on_wherever_it_has_moved(clinic, half_done):
    async with clinic.connect() as session:
        typed, run_id = await half_done(session)
        lines = ["00777,R-7,knee,7", *typed[:2]]
        with refused("run.key_conflict") as raised:
            await work(session, clinic, lines)
        assert run_id in raised.value.cause and "--retry-halted" in raised.value.remedy
        with refused("run.key_conflict") as raised:
            await work(session, clinic, [*typed[:2], "00777,R-8,knee,999"], retry_halted=True)
        assert "referral_no cannot be changed" in raised.value.cause
        for rows, started in [(lines, 1), (lines, 0), (lines[:1], 0), (typed, 0)]:
            done = await work(session, clinic, rows, retry_halted=True)
            assert (done.verified, done.started) == (True, started)
        await assert_replays(session, clinic)
    assert (len(clinic.emr.saves_received), amounts(clinic)) == (3, ["125.10", "125.10", "7"])


async def test_alone_in_a_file_it_is_refused_until_its_run_is_corrected(clinic, half_done):
    async with clinic.connect() as session:
        _, run_id = await half_done(session)
        with refused("worklist.edited") as raised:
            await work(session, clinic, ["00777,R-7,knee,7"], retry_halted=True)
        assert f"handfast resume {run_id} --param" in raised.value.remedy
        await api.resume(session, run_id, params={"amount": "7.00"})
        done = await work(session, clinic, ["00777,R-7,knee,7", "00777,R-8,knee,7"])
    assert (done.verified, done.started, len(clinic.emr.saves_received)) == (True, 1, 4)


async def test_one_that_saved_nothing_takes_the_place_of_its_run_and_one_that_is_done_is_not_entered_unwarned(
    clinic, caplog
):
    good = referrals(clinic, 2)
    async with clinic.connect() as session:
        typed, lines = [*good, "00l23,R-9,hip,9"], [*good, "00123,R-9,hip,9"]
        await work(session, clinic, typed)
        assert (await work(session, clinic, lines, retry_halted=True)).verified
        assert await api.inbox(session) == []
        old = await work(session, clinic, typed, retry_halted=True)
        assert (old.started, old.rows[2].status) == (0, "Replaced by a corrected row")
        reused = [good[0].replace("R-", "S-"), *lines[1:]]
        with refused("worklist.edited"):
            await api.submit_batch(session, clinic.parent, write(clinic, reused))
        assert stored(clinic) == (numbers(lines),) * 2
        assert (await work(session, clinic, reused)).started == 1  # As in the first release, but with a warning.
    assert "It looks like an edit of row 2" in caplog.text
