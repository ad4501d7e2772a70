"""Given these events, how does the run stand?"""

import pytest

from handfast.events.log.bodies import Restored, Stopped
from handfast.events.log.signing import Entry
from handfast.events.log.slots import Address, Slot
from handfast.events.run.ledger import Ledger
from tests.support.history import interface, plan_of, referral

VERIFIED, HALTED, IN_DOUBT = "VERIFIED", "HALTED_BEFORE_EFFECT", "RECONCILIATION_REQUIRED"


def test_two_confirmed_saves_give_a_seal_that_names_both_admissions(log):
    run = log.request()
    checks = [log.save("intake"), log.save("posting")]
    receipt = run.statement.predicate
    assert (receipt.outcome, receipt.seal) == (VERIFIED, True)
    admitted = [child.admission_id for child in run.plan.parent.children]
    assert [child.admission_id for child in receipt.children] == admitted
    assert [child.check_digest for child in receipt.children] == [check.digest for check in checks]


@pytest.mark.parametrize(
    ("status", "verdict", "unchanged", "outcome"),
    [
        ("replied", "confirmed", False, VERIFIED),
        ("failed", "confirmed", False, VERIFIED),
        ("unanswered", "confirmed", False, VERIFIED),
        ("lost", "confirmed", False, VERIFIED),
        ("replied", "refuted", True, IN_DOUBT),
        ("failed", "refuted", True, IN_DOUBT),
        ("unanswered", "refuted", True, IN_DOUBT),
        ("lost", "refuted", True, IN_DOUBT),
        ("replied", "indeterminate", False, IN_DOUBT),
        ("unreachable", "refuted", True, HALTED),
        ("unreachable", "refuted", False, IN_DOUBT),
        ("unreachable", "indeterminate", False, IN_DOUBT),
        ("unreachable", "confirmed", False, IN_DOUBT),
    ],
)
def test_the_read_decides_and_only_an_unsent_request_halts(log, status, verdict, unchanged, outcome):
    log.request()
    log.save("intake", status, verdict, unchanged=unchanged)
    assert log.outcomes[0] == outcome
    assert bool(log.run.steps["intake"].facts) == (outcome == VERIFIED)


def test_a_reply_alone_ends_nothing(log):
    log.request()
    log.start("intake")
    log.act("intake", "replied")
    assert log.outcomes == [None, None]


@pytest.mark.parametrize(("status", "verdict"), [("lost", "confirmed"), ("unreachable", "refuted")])
def test_an_action_of_several_requests_may_have_done_more_than_it_says(log, status, verdict):
    log.request(referral(intake={"one_request": False}))
    log.save("intake", status, verdict, unchanged=verdict == "refuted")
    assert log.outcomes == [IN_DOUBT, "NOT_STARTED"]


@pytest.mark.parametrize("calls", [1, None])
def test_a_model_call_or_an_unknown_count_is_not_verified(log, calls):
    log.request(referral(intake={"may_call_models": True}))
    log.start("intake")
    log.act("intake", model_calls=calls)
    log.check("intake")
    log.save("posting")
    assert (log.outcome, log.run.statement.predicate.seal) == ("COMPLETED_UNVERIFIED", False)


def test_a_screen_read_back_verifies_but_is_no_seal(log):
    log.request(referral(intake={"rank": 2}))
    log.save("intake")
    log.save("posting")
    assert (log.outcome, log.run.statement.predicate.seal) == (VERIFIED, False)


def test_an_allowed_halt_lets_the_successor_run_and_the_parent_still_halts(log):
    log.request(referral(handoffs=[], allow_halt={"intake": ["HALTED"]}))
    log.withhold("intake")
    log.save("posting")
    assert (log.outcomes, log.outcome) == ([HALTED, VERIFIED], "HALTED")


@pytest.mark.parametrize("code", ["admission.revoked", "approval.declined", "run.cancelled"])
def test_an_allowed_halt_never_covers_a_refusal(log, code):
    log.request(referral(handoffs=[], allow_halt={"intake": ["HALTED"]}))
    log.withhold("intake", code)
    assert log.outcomes == [HALTED, "NOT_STARTED"]


def test_an_allowed_halt_never_absorbs_doubt(log):
    log.request(referral(handoffs=[], allow_halt={"intake": ["HALTED", "FAILED", "COMPLETED_UNVERIFIED"]}))
    log.save("intake", "failed", "refuted", unchanged=True)
    assert (log.outcomes, log.outcome) == ([IN_DOUBT, "NOT_STARTED"], IN_DOUBT)


def test_a_stop_in_one_branch_lets_the_save_in_flight_in_another_be_checked(log):
    log.request(plan_of({name: interface(name, "mrn") for name in "abc"}, after={"c": ["a"]}))
    log.start("a")
    log.withhold("b")
    assert log.outcome is None
    log.act("a")
    log.check("a")
    assert log.outcomes == [VERIFIED, HALTED, "NOT_STARTED"]


def test_an_event_that_lost_its_race_with_the_end_changes_nothing(log):
    log.request()
    log.record(None, Stopped())
    statement = log.run.statement
    log.permit("intake")
    log.receipt(statement)
    assert (log.broken_rules, log.run.live, log.outcomes) == ([], False, ["NOT_STARTED"] * 2)


@pytest.mark.parametrize("slot", [Slot.CLAIM, Slot.ACTION, Slot.CHECK])
def test_junk_from_the_claim_onward_is_doubt(log, slot):
    log.request()
    log.permit("intake")
    log.junk("intake", slot)
    assert log.outcomes == [IN_DOUBT, "NOT_STARTED"]


def test_junk_that_came_before_its_run_still_stops_it(log):
    run_id = "ab" * 16
    log.store(Entry(0, Address(Slot.CLAIM, run_id, "emr", "intake").subject, "", "", b""))
    log.request(run_id=run_id)
    assert log.outcome == IN_DOUBT


def test_junk_behind_a_sound_event_stops_nothing(log):
    log.request()
    log.save("intake")
    log.junk("intake", Slot.CHECK)
    log.save("posting")
    assert (log.outcome, log.broken_rules) == (VERIFIED, ["rule.signer"])


def test_a_restore_puts_every_step_that_had_not_ended_in_doubt(log):
    log.request()
    log.save("intake")
    log.announce(Restored())
    assert log.outcomes == [VERIFIED, IN_DOUBT]


def test_a_step_that_a_restore_overtook_can_be_reconciled_though_its_executor_withheld(log):
    log.request()
    log.start("intake")
    log.announce(Restored())
    log.act("intake", "withheld")
    log.reconcile("intake", "not_saved", "refuted", traces=False)
    assert (log.broken_rules, log.run.steps["intake"].unresolved) == ([], False)


def test_a_ledger_that_starts_from_a_checkpoint_agrees_with_one_that_read_everything(log):
    log.request()
    log.save("intake"), log.save("posting"), log.receipt()
    doubtful = log.request()
    log.save("intake", verdict="refuted"), log.receipt()
    barred = log.request()
    log.permit("intake", scope="another"), log.baseline("intake")
    revocation = log.revoke("intake")
    log.claim("intake")
    checkpoint = log.entries[log.checkpoint().seq - 1]

    restarted = Ledger(log.trust)
    live = restarted.start_from(checkpoint, [log.entries[revocation.seq - 1]])
    for run_id in live:
        plan_at = log.ledger.run(run_id).request.body.plan_at
        restarted.load_plan(plan_at, log.entries[plan_at - 1])
        restarted.load_run(run_id, log.entries_of(run_id))
    restarted.apply(checkpoint)

    assert live == (doubtful.id, barred.id)
    assert restarted.chain == log.ledger.chain
    assert restarted.run(doubtful.id).statement == doubtful.statement
    assert restarted.run(barred.id).steps["intake"].barred.code == "admission.revoked"
