from collections import Counter

from handfast.services.runtime.division import SILENT_AFTER_S, STUCK_AFTER_S, Division

RUNS = [f"{number:032x}" for number in range(300)]
JOB = {"check": "emr"}


def hearing(own, *others, now=0):
    division = Division(own)
    for other in others:
        division.hear("emr", other, now)
    return division


def taken(division, now=0, jobs=JOB):
    return {run for run in RUNS if not division.leave(run, jobs, now)}


def test_each_run_has_one_replica_and_the_shares_are_about_even():
    shares = [taken(hearing(own, *"abc")) for own in "abc"]
    assert Counter(run for share in shares for run in share) == Counter(RUNS)
    assert all(80 < len(share) < 120 for share in shares)


def test_only_the_runs_of_a_replica_that_leaves_change_hands():
    division, told = hearing("a", *"bc"), []
    division.on_leaving, before = lambda: told.append("c"), taken(division)
    division.hear_leaving("emr", "c")
    assert before < taken(division) < before | taken(hearing("c", *"ab"))
    assert told == ["c"]


def test_nothing_is_left_to_a_replica_of_another_system_or_of_a_job_for_all():
    assert taken(hearing("a", "b"), jobs={"check": "billing", "permit": None}) == set(RUNS)


def test_a_silent_replicas_runs_are_taken_over():
    division = hearing("a", "b")
    theirs = min(set(RUNS) - taken(division))
    assert division.leave(theirs, JOB, 1) == {"check": SILENT_AFTER_S - 1}
    assert taken(division, SILENT_AFTER_S) == set(RUNS)


def test_a_replica_keeps_a_job_while_it_finishes_older_ones_but_not_for_newer_ones():
    older, ours, newer, *_ = sorted(set(RUNS) - taken(hearing("a", "b")))
    division = Division("a")

    def is_left(run, now, jobs=JOB):
        division.hear("emr", "b", now)
        return bool(division.leave(run, jobs, now))

    assert [is_left(older, 0), is_left(ours, 1), is_left(newer, 2)] == [True] * 3
    is_left(older, 10, {})
    is_left(newer, 14, {})
    assert is_left(ours, 9.9 + STUCK_AFTER_S)
    assert not is_left(ours, 10 + STUCK_AFTER_S)
