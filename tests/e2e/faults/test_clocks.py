"""Hosts five minutes apart. No host times another out by comparing their clocks."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from handfast import api
from handfast.services.sandbox import steps as code_steps
from tests.release.stored import clock_at
from tests.support import v1
from tests.support.deployment import Deployment, outcomes
from tests.support.faults import Held, status_when
from tests.support.restores import entries


def long_ago():
    return datetime.now(UTC) - timedelta(minutes=10)


def ahead_by(seconds, deployment) -> Deployment:
    twin = Deployment(deployment.folder)
    twin.env, twin._processes = deployment.env | clock_at(time.time() + seconds), deployment._processes
    return twin


@pytest.mark.parametrize("skew_s", [pytest.param(-300, marks=pytest.mark.slow), 300])
@pytest.mark.parametrize(
    "skewed", [pytest.param(("executor", "admission"), marks=pytest.mark.slow), ("verifier", "receipt")], ids="+".join
)
async def test_runs_end_as_they_do_without_skew(clinic, skewed, skew_s):
    clinic.configure(approval_expires=120, overdue_after=120)
    clinic.edit("intake", "timeout: 10", "timeout: 60", readmit=False)
    clinic.cli("qualify", "posting", "--cases=cases/posting.yaml", "--out=admissions/posting.json")
    clinic.readmit("intake", starts=long_ago())
    clinic.serve(*{"admission", "executor", "verifier", "receipt"}.difference(skewed))
    elsewhere = ahead_by(skew_s, clinic)
    elsewhere.serve(*skewed)
    saves = len(clinic.billing.saves_received)
    async with clinic.connect() as session:
        run_id = (await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")).run_id
        intake = Held(clinic.emr, commit_first=False)
        await asyncio.to_thread(ahead_by(-skew_s, clinic).cli, "approve", run_id, "intake")
        await intake.reached()
        before = await entries(clinic)
        await asyncio.sleep(6)  # Longer than a verifier takes to give up on a deadline that it thinks has passed.
        assert await entries(clinic) == before
        intake.release()
        await status_when(session, run_id, lambda status: status.steps[1].needs_approval or status.outcome)
        await api.approve(session, run_id, "posting")
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"
    assert (len(clinic.emr.saves_received), len(clinic.billing.saves_received)) == (1, saves + 1)
    assert not any(".alert." in line["subject"] for line in await clinic.export())


@pytest.mark.slow
async def test_an_executor_whose_clock_is_ahead_is_still_given_up_in_time_by_a_verifier_that_starts_later(clinic):
    clinic.edit("intake", "timeout: 10", "timeout: 3")
    clinic.serve("admission", "receipt")
    verifier, executor = clinic.serve("verifier"), ahead_by(300, clinic).serve("executor")
    intake = Held(clinic.emr)
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        await intake.reached()
        executor.kill(), verifier.kill()
        clinic.serve("verifier")
        await status_when(session, run_id, lambda status: status.steps[0].outcome == "VERIFIED")
    intake.release()


async def test_a_question_expires_by_its_age_on_a_host_that_starts_later_with_a_clock_that_is_behind(clinic):
    clinic.configure(approval_expires=2)
    clinic.readmit("intake", "posting", starts=long_ago())
    run_id = (await clinic.run(approval_mode="each_item")).run_id
    clinic.serve("receipt")
    ahead_by(-300, clinic).serve("admission")
    async with clinic.connect() as session:
        ended = await status_when(session, run_id, lambda status: status.outcome)
    assert outcomes(ended)[0] == ("HALTED_BEFORE_EFFECT", "approval.expired")


async def test_doctor_names_the_skew(deployment):
    deployment.serve("receipt")
    endpoint = json.loads((deployment.data_dir / "nats/endpoint.json").read_text())
    login = {"user": "handfast", "password": endpoint["token"]}
    deployment.configure(nats=f"nats://127.0.0.1:{endpoint['port']}", credentials=login)
    assert "s behind the server's" in ahead_by(-300, deployment).cli("doctor", expect=1).stdout


@pytest.mark.slow
async def test_the_time_to_store_a_code_steps_files_is_not_taken_from_its_time_to_report(deployment, monkeypatch):
    async def over_a_slow_link(*arguments, put_file=code_steps.put_file):
        await asyncio.sleep(12)  # The step has 3 seconds to run, 3 to start and report, and 2 of grace.
        return await put_file(*arguments)

    monkeypatch.setattr(code_steps, "put_file", over_a_slow_link)
    parent = v1.reviewed_claim(deployment, timeout_seconds=3)
    async with deployment.connect() as session:
        waiting = await api.run(session, parent, {"patient": "P"})
    assert outcomes(waiting)[0][1] is None
    assert waiting.steps[1].outcome is not None
    assert any(".extension." in line["subject"] for line in await deployment.export())
