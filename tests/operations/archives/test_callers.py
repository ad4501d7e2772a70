"""Whoever is submitting work while the log is archived notices no more than a pause."""

import asyncio
import itertools

import pytest

from handfast import api
from handfast.operations.session import Client
from handfast.services.nats.stream_admin import StreamAdmin
from handfast.services.runtime import retry
from tests.operations.worklist.test_running import referrals as rows
from tests.operations.worklist.test_running import work
from tests.support.archives import referrals, whole_audit

pytestmark = pytest.mark.no_settling


@pytest.mark.slow
@pytest.mark.parametrize("missed", [0, 1], ids=["having read it all", "having missed a run"])
async def test_a_session_that_was_idle_submits_at_once_after_each_archive(clinic, out, missed):
    clinic.serve()
    async with clinic.connect() as session, clinic.connect() as other:
        for month in "AB":
            await referrals(session, clinic.parent, month)
            async with Client.of(session).open_log(whole=False) as host:
                await host.node.follower._feed.stop()  # As when its process is busy, or its consumer is gone.
                async with host.node.follower._turn:
                    await referrals(other, clinic.parent, *[f"{month} missed"] * missed)
                    await api.archive(other, out, older_than=0)
            assert (
                await api.run(session, clinic.parent, clinic.params(referral_no=f"{month} next"), key=month * 2)
            ).steps
        assert (await whole_audit(other, out, clinic.trust)).receipts == {"VERIFIED": 4 + 2 * missed}


@pytest.mark.slow
async def test_runs_and_rows_that_come_at_each_step_of_the_first_archive_wait_for_it(clinic, out, monkeypatch):
    monkeypatch.setattr(retry, "_TIMEOUT_S", 300)  # A busy machine may keep the log closed for longer than they wait.
    clinic.serve()
    change, numbers, started, lines = StreamAdmin._call, itertools.count(), [], rows(clinic, 1)
    async with clinic.connect() as session, clinic.connect() as operator:
        await referrals(session, clinic.parent, "first")

        async def anew(number):
            async with clinic.connect() as fresh:
                return await referrals(fresh, clinic.parent, number)

        async def and_then_submit(admin, verb, stream, *arguments, **options):
            answer = await change(admin, verb, stream, *arguments, **options)
            if stream == "HANDFAST" and verb in ("UPDATE", "DELETE"):
                callers = [referrals(session, clinic.parent, f"R-{next(numbers)}"), anew(f"R-{next(numbers)}")]
                started.extend(map(asyncio.create_task, [*callers, work(session, clinic, lines)]))
                await asyncio.sleep(0.3)
            return answer

        monkeypatch.setattr(StreamAdmin, "_call", and_then_submit)
        assert (await api.archive(operator, out, older_than=0)).runs == 1
        await asyncio.gather(*started)
        assert len(started) >= 9  # As the log is closed, gone, and open again.
        assert (await whole_audit(operator, out, clinic.trust)).receipts == {"VERIFIED": next(numbers) + 2}
