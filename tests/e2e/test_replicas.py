"""Two verifiers and two executors, as processes. Reads are counted by the app."""

import asyncio
import re

import pytest

from handfast import api
from handfast.services.nats.presence import Presence, presence_subject
from handfast.services.nats.replicas import hearing_replicas
from tests.support.faults import until

RUNS = 16  # So that each replica has some, but once in 30,000 times.


async def run_many(clinic, session, label, count=RUNS):
    params = [clinic.params(referral_no=f"{label}-{number}") for number in range(count)]
    statuses = await asyncio.gather(*(api.run(session, clinic.parent, each) for each in params))
    assert [status.outcome for status in statuses] == ["VERIFIED"] * count
    return {status.run_id for status in statuses}


def checked_by(replica):
    return set(re.findall(r"verifier, run (\w+), check intake", replica.output.read_text()))


async def start_replica(clinic, session, number):
    """Returns once it has heard those that were there."""
    replica = clinic.serve("executor", "verifier", "--log-level", "info")
    async with session.open_log() as host, (presence := Presence(host.bus)).listening():
        await presence.call_roll([("verifier", "emr")], and_others=False)
        await until(lambda: [heard[:2] for heard in presence.live()].count(("verifier", "emr")) == number)
    return replica


@pytest.mark.slow
async def test_replicas_divide_the_runs_and_one_takes_over_when_the_other_is_killed(clinic, monkeypatch):
    reads, records = [], clinic.emr.records
    monkeypatch.setattr(clinic.emr, "records", lambda **where: reads.append(where) or records(**where))
    clinic.serve("admission", "receipt")
    async with clinic.connect() as session:
        first = await start_replica(clinic, session, 1)
        await run_many(clinic, session, "alone", 1)
        reads_in_a_run, alone = len(reads), checked_by(first)
        assert reads_in_a_run

        second = await start_replica(clinic, session, 2)
        shared = await run_many(clinic, session, "shared")
        assert len(reads) == reads_in_a_run * (1 + RUNS)
        assert shared > checked_by(first) - alone == shared - checked_by(second) != set()

        second.kill()
        assert await run_many(clinic, session, "left") < checked_by(first)
    assert [len(app.saves_received) for app in (clinic.emr, clinic.billing)] == [1 + 2 * RUNS] * 2


async def test_a_replica_that_is_stopped_says_that_it_takes_no_more_runs(clinic):
    clinic.serve("admission")
    subjects, departures = [presence_subject("verifier", "emr")], []
    async with (
        clinic.connect() as session,
        session.open_log() as host,
        hearing_replicas(host.bus, subjects) as division,
    ):
        division.on_leaving = lambda: departures.append(1)
        replica = clinic.serve("verifier")
        await until(lambda: division._heard)
        replica.terminate()
        await until(lambda: departures)
