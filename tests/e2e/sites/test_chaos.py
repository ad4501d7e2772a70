import pytest

from tests.support.chaos import Chaos, broken_promise


@pytest.mark.slow
async def test_no_promise_breaks_while_services_and_the_leader_are_killed_and_paused(tmp_path, nats_server):
    chaos = Chaos(tmp_path, runs=24, seed=1, at_once=6, apart=False, runs_a_fault=3, faults_a_leader_kill=5)
    report = await chaos.run()
    assert report.violations == []
    assert report.outcomes.total() == 24
    assert report.outcomes["VERIFIED"] > 0
    assert report.faults["leaders killed"] == 1
    assert report.faults["services killed"] + report.faults["services paused"] > 0


@pytest.mark.parametrize(
    ("outcome", "sent", "stored"),
    [
        ("RECONCILIATION_REQUIRED", 2, []),
        ("VERIFIED", 1, []),
        ("VERIFIED", 1, ["record", "record"]),
        ("VERIFIED", 1, ["another"]),
        ("HALTED_BEFORE_EFFECT", 1, []),
        ("NOT_STARTED", 1, ["record"]),
    ],
)
def test_the_chaos_runs_judge_can_fail(outcome, sent, stored):
    assert broken_promise(outcome, sent, stored, "record")
