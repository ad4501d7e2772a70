"""A command that is about one run reads that run, however many others are open."""

import asyncio
import threading

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.people import add_patients

pytestmark = pytest.mark.no_settling


def ledger_of(session):
    (host,) = session.hosts.values()
    return host.node.ledger


async def leave_open(clinic, count):
    async with clinic.connect() as session:
        given = [clinic.params(mrn=mrn, referral_no=mrn) for mrn in add_patients(clinic, count)]
        runs = (api.run(session, clinic.parent, params, approval_mode="each_item") for params in given)
        return [status.run_id for status in await asyncio.gather(*runs)]


@pytest.mark.slow
async def test_beside_a_server_no_operation_on_one_run_loads_another(clinic):
    clinic.serve()
    seen, approved, declined, cancelled, *others = await leave_open(clinic, 20)
    async with clinic.connect() as session:
        assert (await api.status(session, seen[:12])).waiting_for_person
        await api.evidence(session, approved, "intake")
        await api.approve(session, approved, "intake")
        assert (await api.resume(session, approved)).steps[0].outcome == "VERIFIED"
        assert (await api.decline(session, declined, "intake")).outcome == "HALTED"
        assert (await api.cancel(session, cancelled)).outcome == "HALTED"
        later = await api.resume(session, cancelled)
        done = await api.run(session, clinic.parent, clinic.params(), key="K-1")
        assert done.outcome == "VERIFIED"
        ledger = ledger_of(session)
        assert set(ledger.live_ids) == {seen, approved, later.run_id}

        listed = {status.run_id: status for status in await api.statuses(session)}
        assert listed[done.run_id] == done
        assert set(ledger.live_ids) == {seen, approved, later.run_id, *others}


async def test_a_run_under_way_outlasts_an_operation_that_needs_every_run(clinic):
    clinic.serve()
    await leave_open(clinic, 3)
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        done, waiting = await asyncio.gather(api.wait(session, run_id), api.inbox(session))
    assert (done.outcome, len(waiting), len(clinic.emr.records())) == ("VERIFIED", 3, 1)


async def test_a_status_still_names_the_run_that_a_step_is_in_line_behind(clinic):
    arrived, released = threading.Event(), threading.Event()

    def holds(commit):
        arrived.set()
        released.wait(60)
        return apps.behaves(commit)

    clinic.serve()
    clinic.emr.behaviour = holds
    async with clinic.connect() as session:
        first = await api.submit(session, clinic.parent, clinic.params())
    await asyncio.to_thread(arrived.wait, 60)
    words = f"its turn, after run {first}"

    def hear(status):
        if status.steps[0].waiting_for == words:
            named.set()

    named = asyncio.Event()
    async with clinic.connect() as submitter, clinic.connect() as onlooker, asyncio.timeout(60):
        second = await api.submit(submitter, clinic.parent, clinic.params(referral_no="R-2"))
        waiting = asyncio.create_task(api.wait(submitter, second, on_progress=hear))
        await named.wait()
        assert (await api.status(onlooker, second)).steps[0].waiting_for == words
        released.set()
        assert (await waiting).outcome == "VERIFIED"
