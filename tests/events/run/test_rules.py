"""Events that are correctly signed, and that no honest service would write."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handfast.contracts.policy import Terms
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.log.bodies import Claimed, Erased, Permitted, Restored, Retired
from handfast.events.log.signing import Entry, sign
from handfast.events.log.slots import Slot
from handfast.events.run.inheritance import inherited_facts
from handfast.events.run.state import continuation_id
from tests.support.history import UNGATED, History, key, referral, trust


def test_the_executors_key_cannot_confirm_its_own_save(log):
    log.request()
    log.start("intake")
    log.act("intake")
    log.check("intake", by="executor")
    assert (log.broken_rules, log.outcome) == (["rule.role"], "RECONCILIATION_REQUIRED")


def test_a_sites_key_does_not_speak_for_another_sites_system():
    log = History(trust(elsewhere=TrustedKey.of(key("elsewhere"), Role.VERIFIER, "billing", systems=["billing"])))
    log.request()
    log.permit("intake")
    log.baseline("intake", by="elsewhere")
    assert log.broken_rules == ["rule.system"]


def test_a_handoff_must_carry_the_very_value_that_was_confirmed(log):
    log.request()
    log.save("intake")
    log.permit("posting", inputs={"patient_id": log.value("patient_id", "another patient")})
    assert (log.broken_rules, log.outcomes) == (["rule.handoff"], ["VERIFIED", "NOT_STARTED"])


def test_no_step_is_permitted_ahead_of_its_predecessor(log):
    log.request()
    log.permit("posting", inputs={"patient_id": log.value("patient_id")})
    assert log.broken_rules == ["rule.order"]


def test_no_step_is_permitted_or_claimed_under_an_expired_admission(log):
    log.request(referral(lasts=timedelta(minutes=1)))
    log.permit("intake")
    log.baseline("intake")
    log.now += timedelta(minutes=1)
    log.claim("intake")
    log.request(log.run.plan)
    log.permit("intake")
    assert log.broken_rules == ["rule.admission"] * 2


def test_an_action_after_a_revocation_is_rejected(log):
    log.request()
    log.revoke("intake")
    log.start("intake")
    log.act("intake")
    assert (log.broken_rules, log.outcome) == (["rule.barred"], "RECONCILIATION_REQUIRED")


def test_a_gated_step_needs_a_yes(log):
    run = log.request(terms=Terms())
    log.record("intake", Permitted(causes=(run.request.digest,), inputs=log.inputs("intake"), scope=None))
    log.request(terms=Terms())
    log.ask("intake")
    log.answer("intake", approved=False)
    log.permit("intake")
    assert log.broken_rules == ["rule.order", "rule.approval"]


def test_an_event_must_name_its_true_cause(log):
    log.request()
    permit = log.permit("intake")
    log.baseline("intake")
    log.record("intake", Claimed(nonce="first", causes=(permit.digest,)))
    assert log.broken_rules == ["rule.cause"]


def test_an_event_cannot_be_moved_to_another_runs_slot(log):
    log.request()
    log.permit("intake")
    permit, other = log.entries[-1], log.request()
    log.store(permit._replace(subject=other.steps["intake"].address(Slot.PERMIT).subject))
    assert log.broken_rules == ["rule.subject"]


def test_a_receipt_must_be_the_one_that_the_events_give(log):
    run = log.request()
    log.save("intake", verdict="refuted")
    flattering = run.statement.predicate.model_copy(update={"outcome": "VERIFIED"})
    with pytest.warns(UserWarning, match="serializ"):
        log.receipt(run.statement.model_copy(update={"predicate": flattering}))
    assert (log.broken_rules, run.receipt) == (["rule.receipt"], None)


def test_a_screen_read_confirms_nothing_under_the_regulated_policy(log):
    log.request(referral(intake={"rank": 2}), Terms(policy="regulated", approval_mode="not_gated", gated=False))
    log.save("intake")
    assert log.broken_rules == ["rule.rank"]


def test_a_retired_key_signs_nothing_new_and_its_past_stands(log):
    log.request()
    log.save("intake")
    log.announce(Retired(key_id=key("verifier").id))
    log.permit("posting")
    log.baseline("posting")
    assert (log.broken_rules, log.outcomes[0]) == (["rule.retired"], "VERIFIED")


@pytest.mark.parametrize(
    ("status", "finding", "read"),
    [
        ("replied", "saved", {"verdict": "refuted"}),
        ("replied", "not_saved", {"verdict": "confirmed"}),
        ("replied", "not_saved", {"verdict": "refuted", "traces": True}),
        ("replied", "not_saved", {"verdict": "indeterminate"}),
        ("lost", "not_saved", {"verdict": "refuted", "traces": False}),
    ],
)
def test_a_persons_word_does_not_overrule_the_read(log, status, finding, read):
    run = log.request()
    log.save("intake", status, "indeterminate")
    log.reconcile("intake", finding, **read)
    assert (log.broken_rules, run.steps["intake"].unresolved) == (["rule.resolution"], True)


def test_a_run_in_doubt_cannot_be_erased(log):
    log.request()
    log.save("intake", verdict="refuted")
    log.receipt()
    log.record(None, Erased(), mark="1")
    assert log.broken_rules == ["rule.erasure"]


def continue_run(log, **changes):
    earlier = log.run
    honest = {"inputs": earlier.request.body.inputs, "inherited": inherited_facts(earlier), "continues": earlier.id}
    return log.request(earlier.plan, run_id=continuation_id(earlier.id), **honest | changes)


def test_an_inherited_step_names_the_admission_that_it_ran_under(log):
    first = log.request()
    log.save("intake")
    log.withhold("posting")
    renewed = referral()
    inherits = {"inputs": first.request.body.inputs, "inherited": inherited_facts(first), "continues": first.id}
    second = log.request(renewed, run_id=continuation_id(first.id), **inherits)
    log.revoke("intake")
    log.save("posting")
    named = [child.admission_id for child in second.statement.predicate.children]
    assert named == [first.plan.steps["intake"].admission_id, renewed.steps["posting"].admission_id]


@pytest.mark.parametrize(
    ("intake", "broken"), [({"settle_ms": 5}, []), ({"params": {}}, ["rule.continuation"])], ids=["settle", "params"]
)
def test_a_continuation_may_correct_a_capability_but_not_what_it_takes(log, intake, broken):
    first = log.request()
    log.withhold("intake")
    same = {"inputs": first.request.body.inputs, "continues": first.id}
    log.request(referral(intake=intake), run_id=continuation_id(first.id), **same)
    assert log.broken_rules == broken


def test_a_continuation_inherits_what_was_confirmed(log):
    log.request()
    log.save("intake", verdict="indeterminate")
    log.reconcile("intake", "saved")
    continue_run(log)
    log.save("posting")
    assert (log.broken_rules, log.outcome) == ([], "VERIFIED")


def test_a_continuation_cannot_pass_a_screen_read_off_as_regulated(log):
    log.request(referral(intake={"rank": 2}))
    log.save("intake")
    log.withhold("posting")
    assert continue_run(log, terms=UNGATED.model_copy(update={"policy": "regulated"})) is None
    assert "too weak" in log.rejections[0].reason.cause


def test_an_inherited_save_that_was_never_reported_has_unknown_model_calls_for_every_reader(log):
    first = log.request(referral(intake={"may_call_models": True}, handoffs=[], after={"intake": ["posting"]}))
    log.save("posting")
    log.start("intake")
    log.announce(Restored())
    log.reconcile("intake", "saved")
    second = continue_run(log)
    assert (log.outcome, second.statement.predicate.model_calls) == ("COMPLETED_UNVERIFIED", None)

    log.receipt()
    log.run = first
    log.act("intake", model_calls=2)  # The executor's link is back.
    log.reload(second.id)
    assert log.ledger.run(second.id).receipt is not None


@pytest.mark.parametrize("change", ["unresolved", "inputs", "inherited"])
def test_a_continuation_cannot_repeat_a_save_or_change_its_patient(log, change):
    log.request()
    log.save("intake", verdict="indeterminate")
    if change != "unresolved":
        log.reconcile("intake", "saved")
    changes = {"inputs": {"inputs": {"mrn": log.value("mrn", "another")}}, "inherited": {"inherited": {}}}
    assert continue_run(log, **changes.get(change, {})) is None
    assert log.broken_rules == ["rule.continuation"]


@given(st.sampled_from(Slot), st.binary(max_size=64), st.text(max_size=8))
def test_no_junk_is_applied_or_breaks_the_fold(slot, data, signature):
    log = History()
    step = log.request().steps["intake"]
    for address in (step.address(slot), step.address(slot, "mark"), log.run.address(slot)):
        log.store(Entry(0, address.subject, key("verifier").id, signature, data))
    assert len(log.rejections) == 3


@given(st.data())
def test_any_changed_byte_is_rejected(data):
    log = History()
    step = log.request().steps["intake"]
    entry = sign(Claimed(nonce="first"), step.address(Slot.CLAIM), key("executor"), log.now)
    changed = bytearray(entry.data)
    changed[data.draw(st.integers(0, len(changed) - 1))] ^= data.draw(st.integers(1, 255))
    log.store(entry._replace(data=bytes(changed)))
    assert log.broken_rules == ["rule.signature"]
