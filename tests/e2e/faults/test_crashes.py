"""Real executors that are killed, paused and drained in the middle of a save."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.deployment import outcomes
from tests.support.faults import Held, status_when, until

DONE = ("VERIFIED", None)

# An executor that dies, or stops until it is woken, at a chosen moment of its first action.
INTERRUPTED_EXECUTOR = """
import os, signal, sys
from handfast.cli import main
from handfast.services.executor.service import Executor

moment, signal_name = sys.argv[1:]
act = Executor._act

async def interrupted(self, run, step, send, *rest):
    def stop_if(now):
        if now == moment:
            print("interrupted", flush=True)
            os.kill(os.getpid(), getattr(signal, signal_name))

    async def sending(seconds):
        stop_if("sending")
        report = await send(seconds)
        stop_if("sent")
        return report

    Executor._act = act
    stop_if("claimed")
    return await act(self, run, step, sending, *rest)

Executor._act = interrupted
sys.argv[1:] = ["serve", "executor"]
main()
"""


@pytest.fixture
def hub(clinic):
    """Every service but the executor, and short timeouts."""
    clinic.edit("intake", "timeout: 10", "timeout: 2")
    clinic.serve("admission", "verifier", "receipt")
    return clinic


@pytest.fixture
def interrupted_executor(hub):
    started = []

    def start(moment, signal_name):
        output = hub.folder / "interrupted.txt"
        with output.open("wb") as file:
            command = [sys.executable, "-c", INTERRUPTED_EXECUTOR, moment, signal_name]
            started.append(subprocess.Popen(command, cwd=hub.folder, stdout=file, stderr=file))
        started[0].output = output
        return hub.until_ready(started[0])

    yield start
    for process in started:
        process.kill()
        process.wait()


async def test_killed_between_an_http_commit_and_its_reply_the_run_ends_verified_with_one_record(hub):
    executor, intake = hub.serve("executor"), Held(hub.emr)
    running = asyncio.create_task(hub.run())
    await intake.reached()
    executor.kill()
    intake.release()
    await asyncio.to_thread(hub.serve, "executor")

    assert outcomes(await running) == [DONE, DONE]
    assert len(hub.emr.records()) == len(hub.emr.saves_received) == len(hub.billing.records()) == 1
    assert [line["event"]["data"]["status"] for line in await hub.export() if ".action." in line["subject"]] == [
        "lost",
        "replied",
    ]


@pytest.mark.slow
async def test_killed_after_a_sql_commit_the_run_ends_verified_with_one_record(clinic, request):
    text = (clinic.folder / "intake/capability.yaml").read_text()
    insert = "insert into referrals (patient_id, number, reason) values ({patient.id}, :referral_no, :reason)"
    clinic.edit(
        "intake", text[text.index("action:") : text.index("effects:")], f'action: {{kind: sql, query: "{insert}"}}\n'
    )
    clinic.config.write_text(clinic.config.read_text().replace("act:  {", 'act:  {database: "sqlite:///emr.db", ', 1))
    executor = request.getfixturevalue("interrupted_executor")("sent", "SIGKILL")
    running = asyncio.create_task(clinic.run())
    await until(lambda: executor.poll() is not None)
    await asyncio.to_thread(clinic.serve, "executor")

    assert outcomes(await running) == [DONE, DONE]
    with sqlite3.connect(clinic.folder / "emr.db") as db:
        assert db.execute("select patient_id, number from referrals").fetchall() == [("P-7001", "R-1")]


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "most"), [("claimed", 0), ("sending", 1)])
async def test_paused_after_its_claim_and_woken_late_it_saves_at_most_once(hub, interrupted_executor, moment, most):
    paused = interrupted_executor(moment, "SIGSTOP")
    running = asyncio.create_task(hub.run())
    await until(lambda: "interrupted" in paused.output.read_text())
    await asyncio.to_thread(hub.serve, "executor")
    assert (await running).outcome == "RECONCILIATION_REQUIRED"

    # The same referral again: a late save from the first must not be able to confirm it.
    assert outcomes(await hub.run())[0] == ("HALTED_BEFORE_EFFECT", "scope.unreconciled")
    os.kill(paused.pid, signal.SIGCONT)
    paused.terminate()
    assert await asyncio.to_thread(paused.wait, 60) == 0
    assert len(hub.emr.saves_received) <= most
    assert hub.billing.saves_received == []
    await hub.export()


async def test_a_late_commit_with_its_read_down_is_one_request_in_all_even_after_a_restart(clinic):
    clinic.edit("posting", "timeout: 10", "timeout: 1")
    posting = Held(clinic.billing)
    running = asyncio.create_task(clinic.run(key="once"))
    await posting.reached()
    clinic.billing.sql("alter table accounts rename to hidden")
    first = await running
    posting.release()
    again = await clinic.run(key="once")

    assert outcomes(first) == outcomes(again) == [DONE, ("RECONCILIATION_REQUIRED", "read.failed")]
    assert len(clinic.billing.saves_received) == len(clinic.billing.records()) == 1


async def test_a_save_that_lands_late_never_confirms_the_run_that_waited_behind_it(clinic):
    clinic.edit("intake", "timeout: 10", "timeout: 1")
    late = Held(clinic.emr, commit_first=False)
    async with clinic.connect() as session:
        first = asyncio.create_task(api.run(session, clinic.parent, clinic.params()))
        await late.reached()
        clinic.emr.behaviour = apps.lies
        second = asyncio.create_task(api.run(session, clinic.parent, clinic.params()))
        assert (await first).outcome == "RECONCILIATION_REQUIRED"
        late.release()
        assert outcomes(await second)[0] == ("HALTED_BEFORE_EFFECT", "scope.unreconciled")
    assert (len(clinic.emr.saves_received), clinic.billing.saves_received) == (1, [])


async def test_two_executors_and_slow_actions_make_each_save_once(clinic):
    def slow(commit):
        time.sleep(0.9)
        return apps.behaves(commit)

    clinic.emr.behaviour = clinic.billing.behaviour = slow
    clinic.serve()
    clinic.serve("executor")
    results = await asyncio.gather(*(clinic.run(mrn=mrn) for mrn, _ in apps.PATIENTS))
    assert {result.outcome for result in results} == {"VERIFIED"}
    assert len(clinic.emr.saves_received) + len(clinic.billing.saves_received) == 10


async def test_sigterm_finishes_the_save_in_flight_and_claims_no_other(clinic):
    clinic.edit("intake", "timeout: 10", "timeout: 100")
    clinic.serve("admission", "verifier", "receipt")
    executor, intake = clinic.serve("executor"), Held(clinic.emr, commit_first=False)
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        await intake.reached()
        executor.terminate()
        await asyncio.sleep(0.5)
        assert executor.poll() is None
        intake.release()
        assert await asyncio.to_thread(executor.wait, 60) == 0
        status = await status_when(session, run_id, lambda status: "executor" in (status.steps[1].waiting_for or ""))
    assert (status.steps[0].outcome, status.steps[0].action) == ("VERIFIED", "The system answered HTTP 200.")
    assert clinic.billing.saves_received == []


async def test_a_refused_connection_halts_and_the_run_can_be_resumed(clinic):
    sound = clinic.config.read_text()
    with apps.billing(clinic.folder) as stopped:
        clinic.config.write_text(sound.replace(clinic.billing.url, stopped.url))
    halted = await clinic.run()
    assert outcomes(halted) == [DONE, ("HALTED_BEFORE_EFFECT", "action.unreachable")]
    clinic.config.write_text(sound)
    async with clinic.connect() as session:
        assert (await api.resume(session, halted.run_id)).outcome == "VERIFIED"
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 1


async def test_a_run_that_no_service_takes_is_reported_overdue_and_ends_once_one_does(clinic):
    clinic.configure(overdue_after=0.3)
    clinic.serve("admission", "verifier", "receipt")
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        await status_when(session, run_id, lambda status: any("executor of emr" in a.cause for a in status.alerts))
        clinic.serve("executor")
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"
