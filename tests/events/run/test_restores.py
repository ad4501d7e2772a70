"""What a restore puts in doubt, and what clears it."""

import pytest

from handfast.contracts.encoding import sha256
from handfast.contracts.policy import Terms
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.log import bodies
from handfast.events.log.bodies import Resolved
from handfast.events.run import decisions
from handfast.events.run.continuations import check_resumable
from handfast.events.run.decisions import Hold, TakeBaseline, Withhold
from handfast.events.views import attention, notices
from tests.support.history import History, key, trust

DOUBT, HALTED, NOT_STARTED = "RECONCILIATION_REQUIRED", "HALTED_BEFORE_EFFECT", "NOT_STARTED"


def waiting_for_approval(keys=None):
    log = History(keys, version=2)
    log.enrol()
    log.request(terms=Terms())
    log.ask("intake")
    return log


def refusal_to_resume(log, run=None):
    try:
        return check_resumable(run or log.run, log.ledger.restores)
    except Refusal as refusal:
        return refusal.code


def turn_of_another_run(log, scope):
    other = log.request(log.run.plan)
    log.permit("intake", scope)
    return lambda: decisions.for_verifier(other, other.steps["intake"], scopes=log.ledger.scopes, now=log.now)


def test_a_run_that_only_waited_halts_once_every_journal_has_attested_and_can_be_resumed():
    log = waiting_for_approval()
    log.restore()
    assert log.outcomes == [None, None]
    log.attest()
    assert (log.outcome, log.outcomes) == ("HALTED", [HALTED, NOT_STARTED])
    assert log.run.steps["intake"].reason.code == "log.restored_unsent"
    assert refusal_to_resume(log) is None


def test_withholding_a_step_after_a_restore_does_not_make_it_unsent():
    log = waiting_for_approval()
    log.restore()
    log.withhold("intake", "approval.expired")
    log.doubt("intake")
    log.attest()
    assert log.outcomes == [DOUBT, NOT_STARTED]


def test_a_step_that_was_claimed_before_the_backup_is_in_doubt_whatever_is_attested():
    log = History(version=2)
    log.enrol()
    log.request()
    log.start("intake")
    log.restore()
    log.attest()
    assert log.outcomes == [DOUBT, NOT_STARTED]


@pytest.mark.parametrize("late", ["second journal", "journal that only a peer saw", "key with no journal"])
def test_one_executor_cannot_speak_for_another(late):
    spare = {"spare": TrustedKey.of(key("spare"), Role.EXECUTOR, "spare")} if late == "key with no journal" else {}
    log = waiting_for_approval(trust(**spare))
    if late == "second journal":
        log.enrol("second")
    log.restore()
    log.attest(peers={"second": None} if "peer" in late else {})
    assert log.outcomes == [None, None]
    log.attest(key("spare").id if spare else "second", by="operator")
    assert log.outcome == "HALTED"


def test_a_journal_that_is_younger_than_the_backup_clears_nothing():
    log = waiting_for_approval()
    log.restore()
    log.enrol("new")
    log.attest("new")
    log.cut_off()
    assert log.outcomes == [DOUBT, DOUBT]
    assert refusal_to_resume(log) == "resume.unresolved"


def test_an_executor_of_another_system_is_not_waited_for_and_not_believed():
    log = waiting_for_approval(trust(office=TrustedKey.of(key("office"), Role.EXECUTOR, "office", systems=["billing"])))
    log.enrol("theirs", by="office")
    log.restore()
    log.attest("first", by="office")
    assert log.outcomes == [None, None]
    log.attest("first")
    assert log.outcomes == [HALTED, None]


def test_the_journals_of_a_retired_key_are_not_waited_for():
    log = waiting_for_approval(trust(old=TrustedKey.of(key("old"), Role.EXECUTOR, "old")))
    log.enrol("gone", by="old")
    log.announce(bodies.Retired(key_id=key("old").id))
    log.restore()
    log.attest()
    assert log.outcome == "HALTED"


def test_a_late_attestation_settles_the_doubt_and_leaves_the_receipt_as_it_was():
    log = waiting_for_approval()
    log.restore()
    log.cut_off()
    log.receipt()
    seq = log.attest().seq
    assert (log.outcome, log.run.live, refusal_to_resume(log)) == (DOUBT, False, None)
    assert [notice.data.code for notice in notices.of_run(log.run, seq - 1)] == ["resolution.unsent"] * 2
    assert attention.saved_nothing(log.run)
    assert log.continue_run() is not None


def test_a_step_that_halted_after_the_log_went_back_is_put_in_doubt_and_holds_its_scope():
    log = waiting_for_approval()
    log.withhold("intake", "approval.expired")
    log.receipt()
    run = log.run
    log.restore()
    assert refusal_to_resume(log) == "resume.unattested"
    seq = log.doubt("intake").seq
    log.attest()
    assert (log.outcome, run.live, refusal_to_resume(log)) == ("HALTED", True, "resume.unresolved")
    assert [need.kind for need in attention.needs(run)] == ["check"]
    assert [notice.data.kind for notice in notices.of_run(run, seq - 1)] == ["reconciliation"]
    assert not attention.saved_nothing(run)
    assert turn_of_another_run(log, "a patient")().reason.code == "scope.unreconciled"
    assert turn_of_another_run(log, "another patient")() == TakeBaseline()


def test_a_step_that_a_lost_continuation_sent_to_another_scope_holds_its_system_until_it_is_settled():
    log = History(version=2)
    log.enrol()
    stopped = log.request()
    log.permit("intake", "a mistyped patient")
    log.withhold("intake")
    log.restore()
    log.doubt("intake", "the right patient")
    log.attest()
    turn = turn_of_another_run(log, "the right patient")
    assert turn().reason.code == "scope.unreconciled"
    log.run = stopped
    log.record("intake", Resolved(finding="handled_outside"), mark="closed")
    assert turn() == TakeBaseline()


def test_a_step_in_doubt_with_no_permit_holds_its_system_until_its_scope_is_known():
    log = waiting_for_approval()
    run, step = log.run, log.run.steps["intake"]
    log.restore()
    same, other = turn_of_another_run(log, "a patient"), turn_of_another_run(log, "another patient")
    assert (same(), other()) == (None, None)
    log.cut_off()
    assert (same(), other()) == (None, None)
    assert (
        decisions.for_admission(
            run, step, signers=log.trust.qualification, withdrawn=(), scopes=log.ledger.scopes, now=log.now
        )
        == Hold()
    )
    log.run = run
    log.record("intake", bodies.Held(scope=bodies.ScopeTag(key_id="admission", tag=sha256(b"a patient"))), mark="1")
    assert (type(same()), other()) == (Withhold, TakeBaseline())


def test_a_lost_continuations_claim_reopens_a_step_that_was_found_not_saved():
    log = History(version=2)
    log.enrol()
    log.request()
    log.save("intake", "unanswered", "refuted")
    log.reconcile("intake", "not_saved", "refuted", traces=False)
    log.restore()
    log.doubt("intake")
    log.attest()
    step = log.run.steps["intake"]
    assert step.unresolved and not step.past.ruled_out.covers(1, "1" * 64)
    log.reconcile("intake", "not_saved", "refuted", executor_stopped=True, traces=False)
    ruled_out = log.continue_run().steps["intake"].past.ruled_out
    assert (ruled_out.covers(1, "1" * 64), ruled_out.covers(1, "2" * 64)) == (True, False)


def test_a_continuation_that_a_doubt_overtakes_is_no_forgery_and_starts_nothing():
    log = waiting_for_approval()
    log.withhold("intake")
    log.restore()
    log.doubt("intake")
    log.continue_run()
    assert (log.broken_rules, log.outcomes) == ([], [NOT_STARTED] * 2)
    assert refusal_to_resume(log) == "log.overtaken"


def test_a_copy_of_a_restore_stops_nothing():
    log = waiting_for_approval()
    log.restore()
    copy = log.entries[-1]
    log.attest()
    log.request()
    log.store(copy)
    assert (log.broken_rules, log.run.stopping) == (["rule.repeat"], None)


def test_a_key_that_was_rotated_in_after_the_backup_is_heard_through_its_older_journal():
    log = waiting_for_approval(trust(next=TrustedKey.of(key("next"), Role.EXECUTOR, "next")))
    log.restore()
    log.attest(by="next")
    assert log.outcome == "HALTED"


def test_a_step_that_took_its_baseline_before_a_doubt_on_its_scope_is_not_sent():
    log = waiting_for_approval()
    log.withhold("intake")
    log.restore()
    halted, later = log.run, log.request(log.run.plan)
    log.permit("intake")
    log.baseline("intake")
    assert decisions.overtaken_by_a_doubt(later.steps["intake"], log.ledger.scopes) is None
    log.run = halted
    log.doubt("intake")
    assert decisions.overtaken_by_a_doubt(later.steps["intake"], log.ledger.scopes).code == "scope.unreconciled"


def test_a_host_that_knows_an_attester_for_fewer_systems_waits_for_the_trust_file():
    def serving(*systems):
        return trust(site=TrustedKey.of(key("site"), Role.EXECUTOR, "site", systems=systems))

    log, late = waiting_for_approval(serving("emr", "billing")), History(serving("emr"))
    log.announce_keys()
    log.restore()
    log.attest(by="site")
    for entry in log.entries:
        late.store(entry)
    assert [reason.code for reason in late.ledger.unjudged.values()] == ["log.trust_behind"]
