"""Given these events, what does each role do next?"""

from datetime import timedelta
from functools import partial
from itertools import pairwise

import pytest

from handfast.contracts.policy import Terms
from handfast.events.log.bodies import Retired, Stopped
from handfast.events.run import decisions
from handfast.events.run.decisions import Ask, Check, DeclareLost, Permit, TakeBaseline, Wait
from tests.support.history import referral


def asked(rule, log, step):
    signers = log.trust.qualification
    return rule(log.run, log.run.steps[step], signers=signers, withdrawn=log.ledger.withdrawn, now=log.now)


def admission(log, step):
    return asked(partial(decisions.for_admission, scopes=log.ledger.scopes), log, step)


def verifier(log, step):
    return decisions.for_verifier(log.run, log.run.steps[step], scopes=log.ledger.scopes, now=log.now)


def test_a_step_is_permitted_only_once_its_predecessor_is_confirmed(log):
    log.request()
    log.start("intake")
    log.act("intake")
    assert admission(log, "posting") is None
    log.check("intake")
    assert admission(log, "posting") == Permit()


def test_a_fact_that_was_not_confirmed_never_starts_its_target(log):
    log.request()
    log.save("intake", facts={})
    assert admission(log, "posting").reason.code == "handoff.missing"


def test_an_admission_that_expires_between_two_steps_halts_the_second(log):
    log.request(referral(lasts=timedelta(minutes=1)))
    log.save("intake")
    log.now += timedelta(minutes=1)
    assert admission(log, "posting").reason.code == "admission.expired"


def test_an_admission_from_ahead_of_our_clock_is_refused_naming_the_clock(log):
    log.request()
    log.now -= timedelta(minutes=10)
    assert "clock" in admission(log, "intake").reason.cause


def test_retiring_the_signer_withdraws_its_admissions(log):
    run = log.request()
    log.announce(Retired(key_id=run.plan.steps["intake"].admission.payload.issuer.key_id))
    assert admission(log, "intake").reason.code == "admission.signer_retired"


def test_a_gated_step_asks_waits_and_checks_its_admission_again(log):
    log.request(terms=Terms())
    assert admission(log, "intake") == Ask()
    question = log.ask("intake")
    assert admission(log, "intake") == Wait(question.body.expires_at)
    log.answer("intake")
    assert admission(log, "intake") == Permit()
    log.revoke("intake")
    assert admission(log, "intake").reason.code == "admission.revoked"


def test_an_approval_expires(log):
    log.request(terms=Terms())
    question = log.ask("intake")
    log.answer("intake")
    log.now = question.body.expires_at
    assert admission(log, "intake").reason.code == "approval.expired"


def test_a_step_that_may_have_saved_is_never_claimed_again(log):
    run = log.request()
    log.start("intake")
    log.act("intake", "lost")
    assert not decisions.claimable(run, run.steps["intake"])


def test_only_the_attempt_whose_nonce_is_in_the_slot_has_won(log):
    step = log.request().steps["intake"]
    log.start("intake")
    assert (decisions.won(step, "first"), decisions.won(step, "second")) == (True, False)


@pytest.mark.parametrize(
    ("forbid", "code"),
    [
        (lambda log: log.revoke("intake"), "admission.revoked"),
        (lambda log: log.record(None, Stopped()), "run.cancelled"),
    ],
)
def test_a_claim_stored_after_a_revocation_or_a_stop_leads_to_no_action(log, forbid, code):
    log.request()
    log.permit("intake")
    log.baseline("intake")
    forbid(log)
    log.claim("intake")
    assert asked(decisions.before_action, log, "intake").code == code


def test_a_cancel_lets_a_claimed_save_finish(log):
    log.request()
    log.start("intake")
    log.record(None, Stopped())
    assert asked(decisions.before_action, log, "intake") is None


def test_an_executor_that_wakes_past_its_deadline_sends_nothing(log):
    log.request()
    log.start("intake")
    log.now += timedelta(seconds=30)
    assert asked(decisions.before_action, log, "intake").code == "action.too_late"


def test_an_old_baseline_is_not_acted_on(log):
    log.request()
    log.permit("intake")
    log.baseline("intake")
    log.now += timedelta(minutes=16)
    assert asked(decisions.before_claim, log, "intake").code == "baseline.stale"


def test_a_silent_executor_is_given_up_after_its_deadline_and_the_record_is_read(log):
    log.request()
    log.start("intake")
    log.now = verifier(log, "intake").until
    assert verifier(log, "intake") == DeclareLost()
    log.act("intake", "lost")
    assert verifier(log, "intake") == Check()


@pytest.mark.parametrize(
    ("first", "second", "move"),
    [
        ({"scope": "one"}, {"scope": "two"}, TakeBaseline()),
        ({"scope": "one"}, {"scope": "one"}, None),
        ({"scope": "one"}, {"scope": "two", "maker": "a rotated key"}, None),
        (None, {"scope": "two"}, None),
        ({"scope": "one"}, None, None),
    ],
)
def test_steps_run_side_by_side_only_in_scopes_known_to_differ(log, first, second, move):
    for permit in (first, second):
        log.request(referral(intake={} if permit else {"scope": None}))
        log.permit("intake", **permit or {})
    assert verifier(log, "intake") == move


def test_a_scope_in_doubt_is_held_until_a_person_settles_it_however_long_that_takes(log):
    doubtful = log.request()
    log.save("intake", "unanswered", "refuted")
    waiting = log.request()
    log.permit("intake")
    log.now += timedelta(hours=23)
    assert doubtful.id in verifier(log, "intake").reason.cause
    log.run = doubtful
    log.reconcile("intake", "not_saved", "refuted", traces=False)
    log.run = waiting
    assert verifier(log, "intake") == TakeBaseline()


def test_a_step_that_leaves_its_scope_wakes_only_the_next_in_line(log):
    line = []
    for _ in range(5):
        log.request()
        log.permit("intake")
        line.append(log.run)
    for log.run, following in pairwise(line):
        log.withhold("intake")
        assert [run.id for run in log.applied.runs] == [log.run.id, following.id]
        assert log.ledger.scopes.ahead_of(following.steps["intake"]) is None
