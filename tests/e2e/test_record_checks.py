"""Record checks through the real services. Ground truth is the app's database."""

import asyncio
import sqlite3
import sys
import threading
import tracemalloc
from collections import Counter
from functools import partial

import pytest

from handfast import api
from handfast.contracts.values.records import MAX_RECORDS
from tests.bench import record_checks
from tests.bench.read_cost import fill
from tests.support import referrals
from tests.support.deployment import outcomes
from tests.support.hospital import SCENARIOS, Hospital
from tests.support.referrals import install, params
from tests.support.web import HANG_UP

FAULTS = [name for name in SCENARIOS if name not in ("clean", "reply_lost")]


@pytest.mark.parametrize("runs", [1, pytest.param(9, marks=pytest.mark.slow)])
async def test_the_benchmark_passes_no_wrong_record_and_stops_no_right_one(tmp_path, nats_server, runs):
    trials = await record_checks.measure(tmp_path, runs)
    assert [record_checks.score(trials, check) for check in record_checks.CHECKS] == [
        (f"{passed * runs} of {8 * runs}", f"{stopped * runs} of {2 * runs}")
        for passed, stopped in [(6, 1), (1, 0), (0, 0), (0, 0)]
    ]


async def test_a_person_sees_which_record_and_field_differed(deployment, hospital):
    process = install(deployment, hospital)
    hospital.faults["R-1"] = "overwrite"
    async with deployment.connect() as session:
        status = await api.run(session, process, params())
        (difference,) = (await api.evidence(session, status.run_id, "refer")).differences
    (victim,) = hospital.rows("select * from referrals where number = 'OLD-1'")
    assert difference.model_dump() == {
        "problem": "changed",
        "read": "referrals",
        "record": str(victim["id"]),
        "field": "reason",
        "expected": "earlier",
        "found": victim["reason"],
    }
    assert "earlier" not in status.model_dump_json()


async def test_a_search_served_again_from_a_cache_is_read_again_and_the_save_is_not_repeated(deployment, hospital):
    process, behave, searches = install(deployment, hospital, reads=referrals.REST, settle=200), hospital.answer, []

    def cached_twice(request):
        if request.method == "POST":
            return behave(request)
        assert request.headers["Cache-Control"] == "no-cache"
        searches.append(searches[0] if len(searches) in (1, 2) else behave(request))
        return searches[-1]

    hospital.answer = cached_twice
    async with deployment.connect() as session:
        assert (await api.run(session, process, params())).outcome == "VERIFIED"
    assert (len(searches), len(hospital.saves_received)) == (4, 1)


async def test_a_read_that_is_down_halts_before_the_save_and_confirms_nothing_after_it(deployment, hospital):
    process, behave = install(deployment, hospital, reads=referrals.REST), hospital.answer
    async with deployment.connect() as session:
        hospital.answer = lambda request: HANG_UP
        assert outcomes(await api.run(session, process, params()))[0] == ("HALTED_BEFORE_EFFECT", "read.failed")
        assert hospital.saves_received == []
        hospital.answer = lambda request: (
            HANG_UP if request.method == "GET" and hospital.saves_received else behave(request)
        )
        assert outcomes(await api.run(session, process, params()))[0] == ("RECONCILIATION_REQUIRED", "read.failed")


async def test_no_fact_crosses_from_a_save_that_is_there_twice(clinic):
    def twice(commit):
        commit()
        commit()
        return 200, "Saved"

    clinic.emr.behaviour = twice
    status = await clinic.run()
    assert outcomes(status) == [("RECONCILIATION_REQUIRED", "check.duplicate"), ("NOT_STARTED", None)]
    assert (status.steps[0].facts, clinic.billing.saves_received) == ((), [])


async def test_the_exact_text_of_an_id_crosses(clinic):
    for patient_id, mrn in [("9007199254740993", "0777"), ("9007199254740992", "777")]:
        clinic.emr.sql("insert into patients values (?, ?)", patient_id, mrn)
        clinic.billing.sql("insert into accounts (patient_id) values (?)", patient_id)
    assert (await clinic.run(mrn="0777")).outcome == "VERIFIED"
    assert [charge["patient_id"] for charge in clinic.billing.records()] == ["9007199254740993"]


SAVE = """
import json, sqlite3, sys
inputs = json.load(sys.stdin)
if inputs["reason"] != "nothing":
    with sqlite3.connect(sys.argv[1]) as db:
        row = sys.argv[2], inputs["number"], inputs["reason"]
        db.execute("insert into referrals values (null, ?, ?, ?, null)", row)
print(json.dumps({"model_calls": 2 if inputs["reason"] == "guessed" else 0}))
"""


async def test_a_command_is_believed_about_its_model_calls_and_not_about_its_save(deployment, hospital):
    deployment.write("refer/save.py", SAVE)
    action = {"kind": "command", "argv": [sys.executable, "save.py", str(hospital.database), "{patient.id}"]}
    process = install(deployment, hospital, action=action)
    async with deployment.connect() as session:
        ended = [
            await api.run(session, process, params(1, reason, reason)) for reason in ("knee", "guessed", "nothing")
        ]
    assert [(status.outcome, status.model_calls) for status in ended] == [
        ("VERIFIED", 0),
        ("COMPLETED_UNVERIFIED", 2),
        ("RECONCILIATION_REQUIRED", 0),
    ]


async def test_a_late_save_does_not_confirm_the_next_run_of_the_same_record(deployment, hospital):
    process, behave, land, landed = install(deployment, hospital), hospital.answer, threading.Event(), threading.Event()

    def late(request):
        threading.Thread(target=lambda: (land.wait(), behave(request), landed.set()), daemon=True).start()
        return HANG_UP

    hospital.answer = late
    async with deployment.connect() as session:
        both = await asyncio.gather(*(api.run(session, process, params()) for _ in range(2)))
        land.set()
        await asyncio.to_thread(landed.wait)
        third = await api.run(session, process, params())
    assert Counter(outcomes(status)[0] for status in (*both, third)) == {
        ("RECONCILIATION_REQUIRED", "check.missing"): 1,
        ("HALTED_BEFORE_EFFECT", "scope.unreconciled"): 2,
    }
    assert len(hospital.saves_received) == 1


@pytest.mark.parametrize("faulty", [False, True], ids=["clean", "a tenth faulty"])
@pytest.mark.parametrize(("apart", "together"), [(20, 10), pytest.param(200, 50, marks=pytest.mark.slow)])
async def test_runs_at_once_do_not_confuse_each_other(deployment, tmp_path, apart, together, faulty):
    work = {f"R-{at}": min(at + 1, apart + 1) for at in range(apart + together)}
    with Hospital(tmp_path, patients=apart + 1) as hospital:
        process = install(deployment, hospital)
        if faulty:
            hospital.faults = {number: FAULTS[at % len(FAULTS)] for at, number in enumerate(list(work)[5::10])}

        async def to_its_end(session, number):
            """As an operator would: settle a run in doubt, and resume those that it held up."""
            status = await api.run(session, process, params(work[number], number))
            while status.steps[0].code == "scope.unreconciled":
                status = await api.resume(session, status.run_id)
            if status.outcome == "RECONCILIATION_REQUIRED":
                await api.reconcile(session, status.run_id, "refer", "handled_outside")
            return status.outcome

        async with deployment.connect() as session:
            ended = await asyncio.gather(*(to_its_end(session, number) for number in work))
        assert ended == ["RECONCILIATION_REQUIRED" if number in hospital.faults else "VERIFIED" for number in work]
        assert Counter(save["number"] for save in hospital.saves_received) == dict.fromkeys(work, 1)
        for number in work.keys() - hospital.faults.keys():
            stored = hospital.rows("select patient_id, reason from referrals where number = ?", number)
            assert stored == [{"patient_id": work[number], "reason": "knee"}]


@pytest.mark.slow
async def test_a_scoped_check_takes_the_database_no_more_steps_at_a_million_rows(deployment, hospital, monkeypatch):
    process, counted, costs = install(deployment, hospital), [], []

    class Counting(sqlite3.Connection):
        def set_progress_handler(self, handler, _):
            super().set_progress_handler(handler and (lambda: counted.append(1)), 1)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Counting))
    for patient_id, rows in [(1, 1_000), (2, 999_000)]:
        fill(hospital, rows)
        counted.clear()
        async with deployment.connect() as session:
            assert (await api.run(session, process, params(patient_id, f"R-{patient_id}"))).outcome == "VERIFIED"
        costs.append(len(counted))
    assert 0 < costs[1] < 2 * costs[0] < 5_000


@pytest.mark.slow
async def test_an_unscoped_read_works_in_bounded_memory_and_past_the_limit_says_how_to_scope_it(deployment, hospital):
    process = install(deployment, hospital, reads=referrals.EVERY_TABLE)
    fill(hospital, 100_000)
    async with deployment.connect() as session:
        tracemalloc.start()
        try:
            assert (await api.run(session, process, params())).outcome == "VERIFIED"
            assert tracemalloc.get_traced_memory()[1] < 128 << 20
        finally:
            tracemalloc.stop()
        fill(hospital, MAX_RECORDS - 100_000)
        step = (await api.run(session, process, params(number="R-2"))).steps[0]
    assert (step.outcome, step.code, len(hospital.saves_received)) == ("HALTED_BEFORE_EFFECT", "read.too_large", 1)
    assert "`scope`" in step.remedy
