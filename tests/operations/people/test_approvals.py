import asyncio
import gc
import json
from datetime import UTC, datetime

import pytest

from handfast import api
from handfast.demo import apps
from handfast.services.runtime.node import Node
from tests.support.deployment import outcomes
from tests.support.faults import until
from tests.support.people import add_person, assert_replays, key_id, logged, refused, stored
from tests.support.terminal import Terminal

pytestmark = pytest.mark.no_settling


async def asked(session, clinic, **changes):
    status = await api.run(session, clinic.parent, clinic.params(**changes), approval_mode="each_item")
    assert status.waiting_for_person
    return status.run_id


async def receipt(session, clinic, run_id):
    await api.status(session, run_id, run_dir=clinic.folder / run_id)
    return api.verify(clinic.folder / run_id / "receipt.json", clinic.trust).predicate


async def test_by_default_each_save_waits_for_its_own_approval_across_restarts(clinic):
    clinic.configure(approval=None)
    first, second = add_person(clinic, "first"), add_person(clinic, "second")
    run_id = (await clinic.run()).run_id
    assert clinic.emr.saves_received == []

    async with clinic.connect() as session:
        with refused("approval.not_asked"):
            await api.approve(session, run_id, "posting")
        with refused("approval.changed"):
            await api.approve(session, run_id, "intake", question="0" * 64)
        await api.approve(session, run_id, "intake", person=first, note="Seen the letter")
    assert clinic.emr.saves_received == []

    async with clinic.connect() as session:
        assert (await api.resume(session, run_id)).waiting_for_person
        assert stored(clinic) == (["R-1"], [])
        form = await api.evidence(session, run_id, "posting")
        assert {(given.name, given.value, given.confirmed_by) for given in form.inputs} == {
            ("patient_id", "P-7001", "intake"),
            ("referral_no", "R-1", None),
            ("amount", "125.10", None),
        }
        await api.approve(session, run_id, "posting", person=second, question=form.question)
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"

        signed = await receipt(session, clinic, run_id)
        assert signed.approval_mode == "each_item"
        assert [child.approved_by for child in signed.children] == [key_id(first), key_id(second)]
        answers = await logged(session, "answer")
        assert answers[1][1]["causes"] == [form.question]
        assert "letter" not in json.dumps(answers)
        assert (await api.evidence(session, run_id, "intake")).notes == ("Seen the letter",)
        await assert_replays(session, clinic)
    assert stored(clinic) == (["R-1"], ["R-1"])


async def test_an_approval_replaces_neither_the_record_check_nor_the_admission(clinic):
    async with clinic.connect() as session:
        lied_to, revoked = await asked(session, clinic), await asked(session, clinic, mrn="00124")
        clinic.emr.behaviour = apps.lies
        await api.approve(session, lied_to, "intake")
        assert outcomes(await api.wait(session, lied_to))[0] == ("RECONCILIATION_REQUIRED", "check.missing")
    async with clinic.connect() as session:  # With no service running, so that the answer comes first.
        await api.approve(session, revoked, "intake")
        await api.revoke(session, clinic.admission_id("intake"))
        assert outcomes(await api.wait(session, revoked))[0] == ("HALTED_BEFORE_EFFECT", "admission.revoked")
    assert len(clinic.emr.saves_received) == 1


async def test_of_two_answers_at_once_one_wins_and_decides(clinic):
    first, second = add_person(clinic, "first"), add_person(clinic, "second")
    async with clinic.connect() as session, clinic.connect() as other:
        run_id = await asked(session, clinic)
        await api.status(other, run_id)
        yes, no = await asyncio.gather(
            api.approve(session, run_id, "intake", person=first),
            api.decline(other, run_id, "intake", person=second),
            return_exceptions=True,
        )
        [lost] = [answer for answer in (yes, no) if isinstance(answer, api.Refusal)]
        assert lost.code == "approval.answered"
        assert [signer for signer, _ in await logged(session, "answer")] == [key_id(first if lost is no else second)]
        await api.wait(session, run_id)
        assert len(clinic.emr.saves_received) == (lost is no)
        await assert_replays(session, clinic)


@pytest.mark.parametrize("approved_in_time", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_a_question_expires_and_one_resume_asks_again(clinic, approved_in_time):
    clinic.configure(approval_expires=15 if approved_in_time else 1)
    async with clinic.connect() as session:
        run_id = (await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")).run_id
        expires_at = (await api.evidence(session, run_id, "intake")).approval_expires_at
    clinic.configure(approval_expires=None)
    async with clinic.connect() as session:
        if approved_in_time:
            await api.approve(session, run_id, "intake")
        await until(lambda: datetime.now(UTC) > expires_at)
        if not approved_in_time:
            with pytest.raises(api.Refusal, match=r"approval\.(expired|not_asked)"):
                await api.approve(session, run_id, "intake")
        again = await api.resume(session, run_id)
        assert (again.continues, again.waiting_for_person) == (run_id, True)
        assert outcomes(await api.status(session, run_id))[0] == ("HALTED_BEFORE_EFFECT", "approval.expired")
    assert clinic.emr.saves_received == []


async def test_the_submitter_cannot_approve_even_after_someone_else_resumes(clinic):
    clinic.configure(separate_approver=True)
    colleague = add_person(clinic, "colleague")
    async with clinic.connect() as session:
        run_id = await asked(session, clinic)
        with refused("approval.own_run"):
            await api.approve(session, run_id, "intake")
        declined = await api.decline(session, run_id, "intake", person=colleague)
        assert outcomes(declined) == [("HALTED_BEFORE_EFFECT", "approval.declined"), ("NOT_STARTED", None)]
        assert await api.inbox(session) == []

        later = (await api.resume(session, run_id, person=colleague)).run_id
        assert not (await api.evidence(session, later, "intake")).may_answer
        with refused("approval.own_run"):
            await api.approve(session, later, "intake")
        assert clinic.emr.saves_received == []
        await api.approve(session, later, "intake", person=colleague)
        await api.wait(session, later)
        await assert_replays(session, clinic)
    assert stored(clinic) == (["R-1"], [])


async def test_only_a_trusted_persons_key_sees_or_answers(clinic):
    gone, elsewhere = add_person(clinic, "gone"), add_person(clinic, "elsewhere", systems=["billing"])
    async with clinic.connect() as session:
        run_id = await asked(session, clinic)
        await api.retire_key(session, key_id(gone))
        for key, code in [(gone, "key.retired"), (clinic.data_dir / "keys/executor.pem", "key.untrusted")]:
            for operation in (api.evidence, api.approve):
                with refused(code):
                    await operation(session, run_id, "intake", person=key)
        with refused("key.untrusted"):
            await api.approve(session, run_id, "intake", person=elsewhere)
        with refused("key.untrusted"):
            await api.cancel(session, run_id, person=elsewhere)
        assert await logged(session, "answer") == await logged(session, "stop") == []


async def test_problems_only_asks_until_someone_who_holds_a_key_is_named(clinic):
    named, other = add_person(clinic, "coordinator"), add_person(clinic, "other")
    for problems_to in (None, "cordinator"):
        clinic.configure(approval="problems_only", problems_to=problems_to)
        assert (await clinic.run()).waiting_for_person
    assert clinic.emr.saves_received == []

    clinic.configure(problems_to="coordinator")
    async with clinic.connect() as session:
        done = await api.run(session, clinic.parent, clinic.params())
        assert (await receipt(session, clinic, done.run_id)).approval_mode == "problems_only"
        unknown = await api.run(session, clinic.parent, clinic.params(mrn="nobody"))
        clinic.emr.behaviour = apps.lies
        in_doubt = await api.run(session, clinic.parent, clinic.params(referral_no="R-2"))

        async def problems(**whose):
            return [status.run_id for status in await api.inbox(session, **whose) if status.outcome]

        assert await problems(person=named) == await problems(everyones=True) == [unknown.run_id, in_doubt.run_id]
        assert await problems(person=other) == []

        await api.retire_key(session, key_id(named))
        assert await problems(person=other) == [unknown.run_id, in_doubt.run_id]
        assert (await api.run(session, clinic.parent, clinic.params(mrn="00124"))).waiting_for_person
    assert stored(clinic) == (["R-1"], ["R-1"])


@pytest.mark.slow
def test_at_a_terminal_run_asks_inline(clinic):
    with Terminal(clinic, *clinic.arguments(reason="knee\x1b[2J"), "--approval-mode=each_item") as terminal:
        terminal.type("y")  # Before the form is shown, so it must not count.
        assert "reason = knee\\x1b[2J" in terminal.until("Save it?")
        assert clinic.emr.saves_received == []
        terminal.type("y")
        assert "patient_id = P-7001  (confirmed by intake)" in terminal.until("Save it?")
        terminal.type("yse")
        assert "not one of the answers" in terminal.until("Save it?")
        terminal.type("n")
        assert terminal.exit_code() == 1
    assert stored(clinic) == (["R-1"], [])


@pytest.mark.slow
def test_with_no_terminal_the_commands_take_a_run_through_its_approvals(clinic):
    own = add_person(clinic, "own")
    command = [*clinic.arguments(), "--approval-mode=each_item", "--key=R-1", "--json"]
    run_id = json.loads(clinic.cli(*command, expect=3).stdout)["run_id"]
    assert f"handfast approve {run_id} intake" in clinic.cli("inbox").stdout
    assert "mrn = 00123" in clinic.cli("status", run_id, "--show-values").stdout
    assert "00123" not in clinic.cli("status", run_id).stdout.replace(run_id, "")
    clinic.cli("approve", run_id, "intake", "--person", own)
    assert "own has already approved" in clinic.cli("decline", run_id, "intake", expect=2).stderr
    clinic.cli(*command, expect=3)
    clinic.env["HANDFAST_PERSON"] = str(own)
    clinic.cli("approve", run_id, "posting")
    clinic.cli(*command)
    signed = api.verify(clinic.folder / "runs" / run_id / "receipt.json", clinic.trust).predicate
    assert {child.approved_by for child in signed.children} == {key_id(own)}
    assert stored(clinic) == (["R-1"], ["R-1"])


async def test_a_session_keeps_no_persons_key_once_their_call_has_ended(clinic):
    person = add_person(clinic, "first")
    async with clinic.connect() as session:
        await api.approve(session, await asked(session, clinic), "intake", person=person)
        [host] = session.hosts.values()
        gc.collect()
        nodes = [item for item in gc.get_objects() if type(item) is Node and item.follower is host.node.follower]
        assert nodes == [host.node]
