"""A decision applies only to the state that the person saw: in the API, the commands and the console's forms."""

import re
from contextlib import contextmanager
from html import unescape

import pytest

from handfast import api
from handfast.demo import apps
from handfast.services.runtime.node import Node
from tests.support.people import add_person, assert_replays, logged, refused, saves_late, stored
from tests.support.terminal import Terminal

pytestmark = pytest.mark.no_settling


@pytest.fixture
def first(clinic):
    return add_person(clinic, "first")


@pytest.fixture
def second(clinic):
    return add_person(clinic, "second")


async def asked(session, clinic, **changes):
    return await api.run(session, clinic.parent, clinic.params(**changes), approval_mode="each_item")


async def in_doubt(session, clinic):
    clinic.emr.behaviour = apps.lies
    status = await api.run(session, clinic.parent, clinic.params())
    clinic.emr.behaviour = apps.behaves
    return status


@contextmanager
def told(code, words):
    with refused(code) as raised:
        yield raised
    assert words in raised.value.cause


@pytest.fixture
def overtaken_by(monkeypatch):
    """Lets a rival into the log after the next decision has passed its checks, and before it is stored."""

    def arrange(rival):
        append = Node.append

        async def late(node, role, *arguments):
            if role == "person":
                monkeypatch.setattr(Node, "append", append)
                await rival()
            return await append(node, role, *arguments)

        monkeypatch.setattr(Node, "append", late)

    return arrange


async def test_a_run_is_not_closed_by_someone_who_has_not_seen_that_it_is_settled(clinic, first, second):
    async with clinic.connect() as session:
        seen = await in_doubt(session, clinic)
        where = session, seen.run_id, "intake"
        assert (await api.evidence(*where)).revision == seen.revision
        await api.reconcile(*where, "not_saved", revision=seen.revision, person=first)

        for code, revision in [("run.changed", seen.revision), ("reconcile.settled", None)]:
            with told(code, "first found that nothing was saved") as raised:
                await api.reconcile(*where, "handled_outside", revision=revision, person=second)
        with told("reconcile.settled", "first found that nothing was saved"):
            await api.reconcile(*where, "saved", revision=seen.revision, person=second)
        now = await api.status(session, seen.run_id)
        assert not now.closed and f"--revision {now.revision}" in raised.value.remedy

        assert (await api.reconcile(*where, "handled_outside", revision=now.revision, person=second)).closed
        with told("reconcile.settled", "second closed the run"):
            await api.reconcile(*where, "handled_outside", person=first)
        await assert_replays(session, clinic)


async def test_a_person_closes_what_they_settled_themselves_with_no_revision(clinic):
    async with clinic.connect() as session:
        where = session, (await in_doubt(session, clinic)).run_id, "intake"
        await api.reconcile(*where, "not_saved")
        assert (await api.reconcile(*where, "handled_outside")).closed


async def test_a_new_read_moves_the_run_only_if_it_finds_something_else(clinic, first, second):
    land = saves_late(clinic.emr)
    async with clinic.connect() as session:
        seen = await api.run(session, clinic.parent, clinic.params())
        where = session, seen.run_id, "intake"
        with refused("reconcile.not_confirmed"):
            await api.reconcile(*where, "saved", revision=seen.revision, person=first)
        assert (await api.status(session, seen.run_id)).revision == seen.revision
        land()
        with refused("reconcile.not_absent"):
            await api.reconcile(*where, "not_saved", revision=seen.revision, person=first)
        with told("run.changed", "first had the record of step intake read again"):
            await api.reconcile(*where, "handled_outside", revision=seen.revision, person=second)
        settled = await api.reconcile(*where, "saved", revision=seen.revision, person=second)
        assert settled.steps[0].resolution == "saved"


async def test_an_answer_or_a_cancel_from_before_someone_elses_approval_is_refused(clinic, first, second):
    async with clinic.connect() as session:
        seen, other = await asked(session, clinic), await asked(session, clinic, mrn="00124")
        run_id = seen.run_id
        for revision in (other.revision, "", "é"):
            with refused("run.unknown_revision"):
                await api.approve(session, run_id, "intake", revision=revision)
        approved = await api.approve(session, run_id, "intake", revision=seen.revision, person=first)
        assert (await api.wait(session, run_id)).steps[1].needs_approval

        for answer in (api.approve, api.decline):
            with told("approval.answered", "first has already approved"):
                await answer(session, run_id, "intake", revision=seen.revision, person=second)
            with told("run.changed", "Step posting began to wait"):
                await answer(session, run_id, "posting", revision=seen.revision, person=second)
            with refused("approval.changed"):
                await answer(session, run_id, "posting", question="0" * 64)
        with told("run.changed", "first approved step intake"):  # Two people may share the deployment's key.
            await api.approve(session, run_id, "intake", revision=seen.revision, person=first)
        with told("run.changed", "first approved step intake"):
            await api.cancel(session, run_id, revision=seen.revision, person=second)
        assert (len(await logged(session, "answer")), await logged(session, "stop")) == (1, [])

        # The run has gone on by itself since this revision, which must not get in the way of stopping it.
        assert (await api.cancel(session, run_id, revision=approved.revision, person=second)).outcome == "HALTED"
        with told("approval.not_asked", "second cancelled the run"):
            await api.approve(session, run_id, "posting", person=first)
    assert stored(clinic) == (["R-1"], [])


@pytest.mark.parametrize("decide", [api.cancel, api.approve, api.decline])
async def test_a_repeat_succeeds_only_if_it_has_nothing_new_to_say(clinic, first, second, decide):
    code = "run.already_cancelled" if decide is api.cancel else "approval.answered"
    async with clinic.connect() as session:
        where = [session, (await asked(session, clinic)).run_id, *([] if decide is api.cancel else ["intake"])]
        for note in ("By phone", "By phone", None):
            await decide(*where, note=note, person=first)
        with told(code, "Your note was not recorded"):
            await decide(*where, note="By letter", person=first)
        for note in ("By phone", None):
            with told(code, "first has already"):
                await decide(*where, note=note, person=second)


async def test_a_decision_that_loses_a_race_in_the_log_says_who_won(clinic, first, second, overtaken_by):
    async with clinic.connect() as session:
        run_id = (await asked(session, clinic)).run_id
        overtaken_by(lambda: api.cancel(session, run_id, person=first))
        with told("run.already_cancelled", "first has already cancelled"):
            await api.cancel(session, run_id, note="Wrong patient", person=second)

        overtaken_by(lambda: api.reconcile(session, run_id, "intake", "handled_outside", person=first))
        with told("reconcile.settled", "first closed the run"):
            await api.reconcile(session, run_id, "intake", "handled_outside", person=second)

        run_id = (await asked(session, clinic)).run_id
        overtaken_by(lambda: api.cancel(session, run_id, person=first))
        with told("approval.not_asked", "first cancelled the run"):
            await api.approve(session, run_id, "intake", person=second)

        run_id = (doubtful := await in_doubt(session, clinic)).run_id
        overtaken_by(lambda: api.reconcile(session, run_id, "intake", "not_saved", person=first))
        with told("reconcile.settled", "first found that nothing was saved"):
            await api.reconcile(session, run_id, "intake", "handled_outside", person=second)
        assert not (await api.status(session, run_id)).closed
        with told("run.changed", "first found that nothing was saved"):
            await api.resume(session, run_id, revision=doubtful.revision, person=second)
        await assert_replays(session, clinic)
    assert stored(clinic) == ([], [])


async def test_without_scripts_every_form_names_what_its_page_showed(clinic, first, second, open_console):
    async with clinic.connect() as session, open_console(session) as visitor:
        await visitor.sign_in(second)

        async def form(run_id, action):
            page = (await visitor.get(f"/runs/{run_id}")).text
            address, inside = re.search(rf'action="([^"]*/{action})">(.*?)</form>', page, re.DOTALL).groups()
            hidden = dict(re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', inside))
            assert hidden["revision"] == (await api.status(session, run_id)).revision

            async def send(**fields):
                return unescape((await visitor.post(address, data=hidden | fields)).text)

            return send

        run_id = (await in_doubt(session, clinic)).run_id
        reconcile = await form(run_id, "reconcile")
        await api.reconcile(session, run_id, "intake", "not_saved", person=first)
        page = await reconcile(finding="handled_outside", note="Entered <b>by hand")
        assert "first found that nothing was saved, at step intake" in page and "<q>Entered <b>by hand</q>" in page

        close, resume = await form(run_id, "reconcile"), await form(run_id, "resume")
        await api.resume(session, run_id, person=first)
        assert "first carried the run on" in await close(note="By hand")
        assert "first carried the run on" in await resume()
        assert not (await api.status(session, run_id)).closed

        run_id = (await asked(session, clinic, mrn="00124", referral_no="R-2")).run_id
        answer, cancel = await form(run_id, "answer"), await form(run_id, "cancel")
        await api.decline(session, run_id, "intake", person=first)
        assert "first has already declined" in await answer(answer="approve")
        assert "first declined step intake" in await cancel()
        assert await logged(session, "stop") == []

        resume = await form(run_id, "resume")
        await api.reconcile(session, run_id, "intake", "handled_outside", person=first)
        assert "since you looked. first closed the run" in await resume()


@pytest.mark.slow
def test_a_prompt_that_waits_while_the_run_moves_answers_nothing_else(clinic, first):
    with Terminal(clinic, *clinic.arguments(), "--approval-mode=each_item") as terminal:
        terminal.until("Save it?")
        hint = re.search(r"handfast approve (\w+) intake --revision (\w+)", clinic.cli("inbox").stdout)
        run_id, revision = hint.groups()
        clinic.cli("approve", run_id, "intake", "--revision", revision, "--person", first)
        assert "first approved" in clinic.cli("cancel", run_id, "--revision", revision, expect=2).stderr
        terminal.type("y")
        assert "first has already approved step intake" in terminal.until("Save it?")
        clinic.cli("cancel", run_id, "--note", "Wrong patient", "--person", first)
        assert "not recorded" in clinic.cli("cancel", run_id, "--note", "Wrong amount", expect=2).stderr
        terminal.type("y")
        terminal.until("first cancelled the run")
        assert terminal.exit_code() == 1
    assert stored(clinic) == (["R-1"], [])
