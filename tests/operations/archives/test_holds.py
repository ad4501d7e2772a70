"""What holds an archive back can be dealt with as the command says, and for many runs at once."""

import re

import pytest

from handfast import api
from handfast.demo import apps
from tests.support import restores, v1
from tests.support.archives import referrals, whole_audit

pytestmark = pytest.mark.no_settling


async def test_a_run_that_finished_with_no_checker_is_finished_with(deployment, out):
    parent = v1.process(deployment, code_children=[v1.code(deployment, "build", v1.BUILD)], schema="handfast")
    async with deployment.connect() as session:
        first = await api.run(session, parent, {"patient": "P-7001"}, key="K")
        assert [step.outcome for step in first.steps] == ["COMPLETED_UNVERIFIED"]
        done = await api.archive(session, out, older_than=0)
        assert (done.runs, done.held_back) == (1, ())
        again = await api.run(session, parent, {"patient": "P-7001"}, key="K")
        assert (again.run_id, again.outcome) == (first.run_id, "COMPLETED_UNVERIFIED")
        await whole_audit(session, out, deployment.trust)


async def test_stopped_runs_are_closed_by_their_code_and_never_by_default(clinic, out):
    handoffs = ["intake.patient_id=posting.patient_id"]
    allowed = clinic.join("allowed", ["intake", "posting"], handoffs=handoffs, allow_halt={"intake": ["HALTED"]})
    async with clinic.connect() as session:
        for parent in (clinic.parent, clinic.parent, allowed):
            await api.run(session, parent, clinic.params(mrn="nobody"))
        clinic.billing.behaviour = apps.lies
        [settled] = await referrals(session, clinic.parent, "settled")
        await api.reconcile(session, settled, "posting", "not_saved")
    async with clinic.connect() as session:
        await api.cancel(session, await api.submit(session, clinic.parent, clinic.params()))
        close = ["reconcile", "--all", "--handled-outside", "--yes"]
        told = clinic.cli("archive", "--older-than=0", "--out", out).stdout
        assert "handfast reconcile --all --handled-outside --code CODE" in told
        unknown, _, by_handoff, in_doubt, cancelled = re.findall(r"stopped as (\S+),", told)

        for nothing in ([], [f"--code={in_doubt}"], [f"--code={unknown}", "--system=billing"]):
            assert clinic.cli(*close, *nothing).stdout.endswith(": 0.\n")
        assert clinic.cli("reconcile", "--all", "--saved", f"--code={unknown}").stdout.endswith(": 0.\n")
        assert clinic.cli(*close, f"--code={unknown}").stdout.endswith("Settled: 3\n")
        assert clinic.cli(*close, f"--code={by_handoff}").stdout.endswith(": 0.\n")  # It is closed already.
        assert clinic.cli(*close, f"--code={cancelled}").stdout.endswith("Settled: 1\n")
        done = await api.archive(session, out, older_than=0)
        assert (done.runs, [held.run_id for held in done.held_back]) == (3, [settled])
        await whole_audit(session, out, clinic.trust)


async def test_a_doubt_that_no_read_can_settle_is_given_the_answer_that_works(clinic, out):
    run_id = await restores.waiting_to_charge(clinic)
    async with clinic.connect() as session:
        await api.backup(session, clinic.folder / "log.backup")
        await api.approve(session, run_id, "posting")
        await api.wait(session, run_id)
    clinic.cli("restore", "log.backup", "--yes")
    told = clinic.cli("archive", "--older-than=0", "--out", out).stdout
    clinic.cli(*re.search(r"handfast (reconcile \S+ \S+ \S+)", told)[1].split())
    assert "Archived 1 run" in clinic.cli("archive", "--older-than=0", "--out", out).stdout
