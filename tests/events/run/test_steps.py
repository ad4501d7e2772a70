"""Skips, found records, further attempts and corrections that are correctly signed, and dishonest."""

from functools import cache

import pytest

from handfast.contracts.policy import Terms
from handfast.events.log.bodies import Claimed, Waited
from handfast.events.run import decisions
from handfast.events.run.inheritance import inherited_facts
from tests.support.history import HANDOFF, History, pause, steps_plan

FINDS, LOOKS = {"finds": True}, {"finds": True, "saves": False}
MEANINGS = {"meanings": ["refused", "busy", "accepted"]}
ON_INPUT = {"when": {"intake": {"mrn": "1"}}}
ON_FACT = {"when": {"posting": {"intake.patient_id": "1"}}}
LIST = {"for_each": {"intake": "rows"}, "inputs": {"rows": [{"mrn": "text"}], "urgent": "boolean"}, "handoffs": []}
TESTED_LIST = LIST | {"when": {"intake": {"urgent": True}}}


@pytest.fixture
def log():
    return History(version=2)


@cache
def saves():
    return steps_plan(MEANINGS)


def busy_once(log, plan=None):
    log.request(plan or saves())
    log.save("intake", "busy", "refuted", unchanged=True, pause=pause())


# Skips


def test_a_skip_carries_over_to_a_step_that_needs_its_fact(log):
    log.request(steps_plan(**ON_INPUT))
    log.skip("intake")
    log.skip("posting")
    assert (log.broken_rules, log.outcome, log.run.statement.predicate.seal) == ([], "VERIFIED", False)


def test_a_step_with_no_when_cannot_be_skipped(log):
    log.request(steps_plan())
    log.skip("intake")
    assert (log.broken_rules, log.outcome) == (["rule.when"], "RECONCILIATION_REQUIRED")


@pytest.mark.parametrize("tested", [{}, {"mrn": "0" * 64}])
def test_a_skip_must_name_the_values_that_were_tested(log, tested):
    log.request(steps_plan(**ON_INPUT))
    log.record("intake", Claimed(skipped=tested), "admission")
    assert log.broken_rules == ["rule.when"]


@pytest.mark.parametrize("by", ["executor", "verifier", "person", "submitter"])
def test_only_the_admission_service_skips(log, by):
    log.request(steps_plan(**ON_INPUT))
    log.skip("intake", by)
    assert log.broken_rules == ["rule.role"]


@pytest.mark.parametrize("begin", [History.permit, History.ask])
def test_a_step_that_has_begun_cannot_be_skipped(log, begin):
    log.request(steps_plan(**ON_INPUT), *[Terms()] * (begin is History.ask))
    begin(log, "intake")
    log.skip("intake")
    assert log.broken_rules == ["rule.when"]


def test_a_step_cannot_be_skipped_before_the_fact_that_it_tests_is_known(log):
    log.request(steps_plan(**ON_FACT))
    log.skip("posting")
    assert log.broken_rules == ["rule.order"]


@pytest.mark.parametrize("move", [History.skip, History.permit])
def test_a_when_over_a_step_that_stopped_is_neither_false_nor_true(log, move):
    log.request(steps_plan(**ON_FACT, handoffs=[], allow_halt={"intake": ["identity.not_found"]}))
    log.withhold("intake")
    move(log, "posting")
    assert log.broken_rules == ["rule.when"]


@pytest.mark.parametrize(("test", "move"), [({"present": False}, History.skip), ("1", History.permit)])
def test_the_log_alone_decides_a_test_of_an_absent_value(log, test, move):
    log.request(steps_plan(when={"posting": {"intake.patient_id": test}}, handoffs=[]))
    log.save("intake", facts={})
    move(log, "posting")
    assert log.broken_rules == ["rule.when"]


def test_a_step_that_needs_a_skipped_one_cannot_be_permitted(log):
    log.request(steps_plan(**ON_INPUT, handoffs=[HANDOFF]))
    log.skip("intake")
    log.permit("posting")
    assert log.broken_rules == ["rule.when"]


def test_an_empty_list_cannot_be_permitted(log):
    log.request(steps_plan(**LIST), items=0)
    log.permit("intake")
    assert log.broken_rules == ["rule.when"]


def test_one_skip_ends_every_item(log):
    log.request(steps_plan(**TESTED_LIST), items=2)
    log.skip("intake:1")
    assert (log.broken_rules, log.outcomes) == ([], ["SKIPPED", "SKIPPED", None])


def test_the_rest_of_a_list_cannot_be_skipped_once_an_item_has_run(log):
    log.request(steps_plan(**TESTED_LIST), items=2)
    log.save("intake:1")
    log.skip("intake:2")
    assert log.broken_rules == ["rule.when"]


def test_an_item_that_a_correction_adds_to_a_skipped_list_cannot_be_permitted(log):
    log.request(steps_plan(**TESTED_LIST), items=1)
    log.skip("intake:1")
    log.withhold("posting")
    log.correct("intake:2")
    log.permit("intake:2")
    assert log.broken_rules == ["rule.when"]


def test_an_item_cannot_start_before_the_one_ahead_of_it_has_ended(log):
    log.request(steps_plan(**LIST), items=2)
    log.permit("intake:2")
    assert log.broken_rules == ["rule.order"]


# Found records


@pytest.mark.parametrize(("found", "result"), [(True, "found"), (False, "saved")])
def test_a_receipt_cannot_swap_found_and_saved(log, found, result):
    log.request(steps_plan(FINDS))
    if found:
        log.permit("intake")
        log.find("intake")
    else:
        log.save("intake")
    log.save("posting")
    predicate = log.run.statement.predicate
    first, second = predicate.children
    assert (log.broken_rules, first.result) == ([], result)
    swapped = first.model_copy(update={"result": "saved" if found else "found"})
    forged = predicate.model_copy(update={"children": (swapped, second)})
    log.receipt(log.run.statement.model_copy(update={"predicate": forged}))
    assert (log.broken_rules, log.rejections[0].reason.cause) == (
        ["rule.receipt"],
        "The receipt is not the one that the events give.",
    )


@pytest.mark.parametrize(
    ("kind", "changes", "rule"),
    [
        ({}, {}, "rule.found"),
        (FINDS, {"by": "executor"}, "rule.role"),
        (FINDS, {"by": "admission"}, "rule.role"),
        (FINDS, {"rank": 2}, "rule.rank"),
        (FINDS, {"fact": "undeclared"}, "rule.facts"),
    ],
)
def test_only_the_verifier_finds_and_only_what_the_capability_declares(log, kind, changes, rule):
    log.request(steps_plan(kind))
    log.permit("intake")
    log.find("intake", **changes)
    assert (log.broken_rules, log.run.steps["intake"].found) == ([rule], False)


def test_a_found_record_cannot_be_reported_as_sent(log):
    log.request(steps_plan(FINDS))
    log.permit("intake")
    log.find("intake")
    log.act("intake")
    assert (log.broken_rules, log.run.steps["intake"].action) == (["rule.order"], None)


def test_a_step_that_was_sent_cannot_pass_its_own_record_off_as_found(log):
    busy_once(log, steps_plan(FINDS | MEANINGS))
    log.permit("intake")
    log.find("intake")
    assert (log.broken_rules, log.outcome) == (["rule.found"], "RECONCILIATION_REQUIRED")


def test_a_claim_cannot_both_start_and_find(log):
    log.request(steps_plan(FINDS))
    log.permit("intake")
    log.baseline("intake")
    log.record("intake", Claimed(nonce="first", traced=True), "executor")
    assert log.broken_rules == ["rule.shape"]


def test_a_look_up_cannot_be_claimed(log):
    log.request(steps_plan(LOOKS))
    log.permit("intake")
    log.claim("intake", by="executor")
    assert (log.broken_rules, log.run.steps["intake"].claim) == (["rule.role"], None)


# A permit that is only for a look


def forced(log, step, body, by, after):
    """An event whose causes are not in the log, so that it has to name others."""
    return log.record(step, body.model_copy(update={"causes": tuple(event.digest for event in after)}), by)


def test_a_look_only_permit_takes_no_baseline_and_no_claim(log):
    log.request(steps_plan(FINDS), Terms())
    permit = log.permit("intake")
    log.baseline("intake")
    forced(log, "intake", Claimed(nonce="first"), "executor", [permit])
    assert (log.broken_rules, log.run.steps["intake"].claim) == (["rule.approval", "rule.order"], None)


@pytest.mark.parametrize(("approved", "rules"), [(True, []), (False, ["rule.approval"]), (None, ["rule.order"])])
def test_an_absent_record_is_created_only_on_approval(log, approved, rules):
    log.request(steps_plan(FINDS), Terms())
    looked = log.permit("intake")
    absent = log.record("intake", Claimed(absent=True), "verifier")
    log.ask("intake")
    if approved is None:
        forced(log, "intake", looked.body, "admission", [log.run.request, absent])
    else:
        log.answer("intake", approved)
        log.permit("intake")
    assert (log.broken_rules, bool(log.run.steps["intake"].permit)) == (rules, bool(approved))


def test_absent_is_said_only_after_a_look_only_permit(log):
    log.request(steps_plan(FINDS))
    log.permit("intake")
    log.record("intake", Claimed(absent=True), "verifier")
    assert log.broken_rules == ["rule.attempt"]


# Further attempts


@pytest.mark.parametrize("status", ["busy", "unreachable"])
def test_another_attempt_follows_a_save_that_left_no_trace_and_was_not_taken(log, status):
    log.request(saves())
    log.save("intake", status, "refuted", unchanged=True, pause=pause())
    log.save("intake")
    assert (log.broken_rules, log.outcomes[0], len(log.run.steps["intake"].attempts)) == ([], "VERIFIED", 2)


@pytest.mark.parametrize(
    ("status", "changes"),
    [
        *((status, {}) for status in ["replied", "failed", "unanswered", "unfinished", "lost", "refused", "accepted"]),
        ("busy", {"unchanged": False}),
        ("busy", {"verdict": "confirmed"}),
        ("busy", {"pause": pause("scope.unreconciled")}),
    ],
)
def test_no_attempt_follows_a_save_that_may_have_landed(log, status, changes):
    log.request(saves())
    log.save("intake", status, **{"verdict": "refuted", "unchanged": True, "pause": pause()} | changes)
    assert (log.broken_rules, log.outcome) == (["rule.attempt"], "RECONCILIATION_REQUIRED")


def test_no_attempt_follows_an_action_of_several_requests(log):
    log.request(steps_plan({"one_request": False}))
    log.save("intake", "unreachable", "refuted", unchanged=True, pause=pause())
    assert log.broken_rules == ["rule.attempt"]


@pytest.mark.parametrize("status", ["busy", "refused", "accepted"])
def test_an_executor_cannot_give_a_reply_a_meaning_of_its_own(log, status):
    log.request(steps_plan())
    log.start("intake")
    log.act("intake", status)
    assert log.broken_rules == ["rule.shape"]


def test_a_second_attempt_cannot_be_permitted_beside_the_first(log):
    log.request(saves())
    first = log.permit("intake")
    log.record("intake", first.body, mark="2")
    assert (log.broken_rules, len(log.run.steps["intake"].attempts)) == (["rule.order"], 1)


def test_busy_is_not_believed_of_a_step_that_has_been_in_doubt(log):
    log.request(saves())
    log.save("intake", "unanswered", "refuted", unchanged=True)
    log.reconcile("intake", "not_saved", "refuted", traces=False)
    log.continue_run()
    log.save("intake", "busy", "refuted", unchanged=True, pause=pause())
    assert log.broken_rules == ["rule.attempt"]


def test_a_step_that_was_sent_cannot_give_up_its_scope(log):
    busy_once(log)
    log.permit("intake")
    log.record("intake", Claimed(pause=pause("scope.unreconciled")), "verifier")
    assert log.broken_rules == ["rule.attempt"]


def test_no_trace_can_be_reported_of_a_step_that_sent_nothing(log):
    log.request(saves())
    log.permit("intake")
    log.record("intake", Claimed(traced=True), "verifier")
    assert log.broken_rules == ["rule.attempt"]


def test_only_the_verifier_can_say_that_the_read_back_is_down(log):
    log.request(saves())
    log.start("intake")
    log.act("intake")
    log.record("intake", Waited(attempt=1, after_action=True, pause=pause()), "executor", mark="0a")
    assert (log.broken_rules, log.run.steps["intake"].attempt.outages) == (["rule.role"], [])


def test_an_attempt_that_nobody_has_claimed_is_not_declared_lost(log):
    busy_once(log)
    step, much_later = log.run.steps["intake"], log.now.replace(year=2030)
    assert decisions.once_claimed(step, now=much_later) is None
    log.permit("intake")
    log.record("intake", Claimed(traced=True), "verifier")
    assert decisions.once_claimed(step, now=much_later) is None


def test_a_trace_that_is_logged_after_a_restore_keeps_the_step_in_doubt(log):
    log.enrol()
    busy_once(log)
    log.permit("intake")
    log.restore()
    log.record("intake", Claimed(traced=True), "verifier")
    log.attest()
    assert (log.broken_rules, log.run.steps["intake"].unresolved) == ([], True)


def test_a_doubt_after_a_refusal_keeps_the_key_that_the_lost_continuation_used():
    def keys(doubted):
        log = History(version=2)
        first = log.request(saves(), run_id="0" * 32)
        log.save("intake", "refused", "refuted", unchanged=True)
        if doubted:
            log.doubt("intake")
            log.reconcile("intake", "not_saved", "refuted", traces=False)
        return [run.step_key(run.steps["intake"]) for run in (first, log.continue_run())]

    refused, renewed = keys(doubted=False)
    assert refused != renewed
    assert keys(doubted=True) == [refused, renewed]


# Corrections


def test_an_input_that_no_step_has_used_can_be_corrected(log):
    log.request(steps_plan(handoffs=[]))
    log.save("intake")
    log.withhold("posting")
    assert (log.correct("patient_id").corrected, log.broken_rules) == ({"patient_id"}, [])


@pytest.mark.parametrize("how", ["saved", "reconciled", "found", "looked up", "skipped"])
def test_an_input_that_was_used_cannot_be_corrected(log, how):
    kind = {"found": FINDS, "looked up": LOOKS}.get(how, {})
    parent = ON_INPUT | {"handoffs": []} if how == "skipped" else {}
    log.request(steps_plan(kind, after_posting=True, **parent))
    if how == "skipped":
        log.skip("intake")
    elif kind:
        log.permit("intake")
        log.find("intake")
    else:
        log.save("intake", verdict="confirmed" if how == "saved" else "refuted")
    if how == "reconciled":
        log.reconcile("intake", "saved")
    else:
        log.save("posting")
        log.withhold("letter")
    assert log.correct("mrn") is None
    assert [rejection.reason.cause[:31] for rejection in log.rejections] == ["The input mrn cannot be changed"]


def test_a_look_up_whose_facts_nothing_used_is_taken_again_with_the_correction(log):
    log.request(steps_plan(LOOKS))
    log.permit("intake")
    log.find("intake")
    log.withhold("posting")
    assert (log.correct("mrn").steps["intake"].ending, log.broken_rules) == (None, [])


@pytest.mark.parametrize("said", [(), ("patient_id",)])
def test_a_correction_cannot_go_unnamed(log, said):
    log.request(steps_plan(handoffs=[]))
    log.withhold("intake")
    assert (log.correct("mrn", corrected=said), log.broken_rules) == (None, ["rule.continuation"])


def test_a_used_input_cannot_be_freed_by_leaving_its_step_out_of_the_inheritance(log):
    log.request(steps_plan())
    log.save("intake")
    log.withhold("posting")
    assert (log.correct("mrn", inherited={}), log.broken_rules) == (None, ["rule.continuation"])


@pytest.mark.parametrize(("item", "rules"), [("intake:1", ["rule.continuation"]), ("intake:2", [])])
def test_only_an_item_that_is_not_done_can_be_corrected(log, item, rules):
    log.request(steps_plan(**LIST), items=2)
    log.save("intake:1")
    log.withhold("intake:2")
    log.correct(item)
    assert log.broken_rules == rules


def test_an_item_that_is_done_cannot_be_dropped(log):
    earlier = log.request(steps_plan(**LIST), items=2)
    log.save("intake:1")
    log.save("intake:2")
    log.withhold("posting")
    inputs = {name: value for name, value in earlier.request.body.inputs.items() if name != "intake:2"}
    log.continue_run(inputs=inputs, corrected=("intake:2",), inherited=inherited_facts(earlier))
    assert log.broken_rules == ["rule.continuation"]
