"""Histories that are correctly signed and closed, by someone who breaks a rule with a key of their own."""

from datetime import timedelta

import pytest

from handfast.contracts.policy import Terms
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.audit import export
from handfast.events.log import bodies
from handfast.events.log.signing import Entry
from handfast.events.log.slots import Address, Slot
from tests.support.exports import closing_line, export_of, found
from tests.support.history import History, key, trust


def submitter_skips_a_step(log):
    log.request(log.run.plan, run_id="d" * 32, inherited={"intake": {"patient_id": log.value("patient_id")}})


def admission_hands_on_another_value(log):
    log.save("intake")
    log.permit("posting", inputs={"patient_id": log.value("patient_id", "someone else")})


def admission_permits_after_expiry(log):
    log.now += timedelta(days=2)
    log.permit("intake")


def admission_skips_the_approval(log):
    log.request(log.run.plan, Terms())
    log.record("intake", bodies.Permitted(inputs=log.inputs("intake"), scope=None, causes=(log.run.request.digest,)))


def executor_claims_after_expiry(log):
    log.permit("intake")
    log.baseline("intake")
    log.now += timedelta(days=2)
    log.claim("intake")


def executor_acts_after_a_revocation(log):
    log.permit("intake")
    log.baseline("intake")
    log.revoke("intake")
    log.claim("intake")
    log.act("intake")


def executor_confirms_its_own_save(log):
    log.start("intake")
    log.act("intake")
    log.check("intake", by="executor")


def verifier_claims_another_rank(log):
    log.save("intake", rank=2)


def verifier_ignores_a_held_scope(log):
    log.start("intake")
    log.request(log.run.plan)
    log.permit("intake")
    log.baseline("intake")


def verifier_jumps_the_queue(log):
    log.permit("intake")
    log.request(log.run.plan)
    log.permit("intake")
    log.baseline("intake")


def receipt_calls_a_doubt_verified(log):
    log.save("intake", verdict="refuted")
    statement = log.run.statement
    verified = type(statement.predicate.outcome).VERIFIED
    log.receipt(
        statement.model_copy(update={"predicate": statement.predicate.model_copy(update={"outcome": verified})})
    )


def receipt_wraps_one_signed_by_a_retired_key(log):
    log.announce(bodies.Retired(key_id=key("old receipt").id))
    log.withhold("intake")
    log.record(None, bodies.ReceiptSigned(receipt=Receipt.sign(log.run.statement, key("old receipt"))))


def receipt_signs_after_its_retirement(log):
    log.announce(bodies.Retired(key_id=key("old receipt").id))
    log.withhold("intake")
    log.receipt(by="old receipt")


def receipt_leaves_an_open_run_out_of_a_checkpoint(log):
    through, chain = log.ledger.position, log.ledger.chain
    log.withhold("intake")
    log.receipt()
    log.announce(bodies.Checkpoint(through=through, chain=chain, live=()))


def person_says_saved_against_the_read(log):
    log.save("intake", verdict="refuted")
    log.reconcile("intake", "saved", "refuted")


def person_answers_too_late(log):
    log.request(log.run.plan, Terms())
    log.ask("intake")
    log.now += timedelta(hours=2)
    log.answer("intake")


def operator_erases_a_run_in_doubt(log):
    log.save("intake", verdict="refuted")
    log.record(None, bodies.Erased(), mark="1")


BREACHES = {
    submitter_skips_a_step: "continuation",
    admission_hands_on_another_value: "handoff",
    admission_permits_after_expiry: "admission",
    admission_skips_the_approval: "order",
    executor_claims_after_expiry: "admission",
    executor_acts_after_a_revocation: "barred",
    executor_confirms_its_own_save: "role",
    verifier_claims_another_rank: "rank",
    verifier_ignores_a_held_scope: "scope",
    verifier_jumps_the_queue: "scope",
    receipt_calls_a_doubt_verified: "receipt",
    receipt_wraps_one_signed_by_a_retired_key: "receipt",
    receipt_signs_after_its_retirement: "retired",
    receipt_leaves_an_open_run_out_of_a_checkpoint: "checkpoint",
    person_says_saved_against_the_read: "resolution",
    person_answers_too_late: "approval",
    operator_erases_a_run_in_doubt: "erasure",
}


@pytest.fixture
def log():
    history = History(trust(**{"old receipt": TrustedKey.of(key("old receipt"), Role.RECEIPT, "receipt")}))
    history.request()
    return history


def test_every_role_has_a_dishonest_holder_here():
    assert {breach.__name__.partition("_")[0] for breach in BREACHES} == set(Role)


@pytest.mark.parametrize("breach", BREACHES)
async def test_a_signed_breach_is_named_by_line_run_and_rule(log, desk, breach):
    breach(log)
    audit = await desk.replay(log)
    run_id = log.run.id if log.run else "d" * 32
    assert found(audit) == [(len(log.entries) + 1, run_id, f"rule.{BREACHES[breach]}")]
    assert audit.closed_at is not None


async def test_a_late_checkpoint_is_judged_by_the_runs_that_were_open_when_it_was_made(log, desk):
    log.store(Entry(0, Address(Slot.STOP, "e" * 32).subject, "", "", b"junk"))
    made = bodies.Checkpoint(through=log.ledger.position, chain=log.ledger.chain, live=log.ledger.live_ids)
    log.withhold("intake")
    log.receipt()
    log.request(log.run.plan)
    log.announce(made)
    assert found(await desk.replay(log)) == [(4, "e" * 32, "rule.signer")]


async def test_a_retired_key_still_vouches_for_the_past_and_for_nothing_new(log, desk):
    log.withhold("intake")
    logged = log.receipt(by="old receipt").body.receipt
    log.announce(bodies.Retired(key_id=key("old receipt").id))
    log.now += timedelta(days=60)
    later = log.run.statement.predicate.model_copy(update={"run_id": "f" * 32})
    forged = Receipt.sign(log.run.statement.model_copy(update={"predicate": later}), key("old receipt"))
    old, new = (desk.write(f"{id(held)}.json", [held.model_dump_json().encode()]) for held in (logged, forged))

    assert (await desk.replay(log, receipts=[old])).holds
    last = len(log.entries) + 2
    assert found(await desk.replay(log, receipts=[new])) == [(last, "f" * 32, "receipt.not_logged")]
    assert found(await desk.replay(log, export_of(log, by="old receipt"))) == [(last, None, "rule.retired")]
    assert found(await desk.replay(log, export_of(log, by="operator"))) == [(last, None, "rule.role")]


async def test_only_a_kept_checkpoint_shows_a_log_that_was_rewritten_with_every_key(log, desk):
    shorter = export_of(log)
    fork = History(log.trust)
    for entry in log.entries:
        fork.store(entry)
    log.save("intake", verdict="refuted")
    kept = desk.write("kept.jsonl", [closing_line(log)])
    log.receipt()
    fork.run = fork.ledger.run(log.run.id)
    fork.save("intake")
    fork.save("posting")

    assert (await desk.replay(log, checkpoint=kept)).holds
    for lines in (export_of(fork), shorter):
        assert (await desk.replay(log, lines)).holds
        assert found(await desk.replay(log, lines, checkpoint=kept)) == [(len(lines), None, "checkpoint.not_extended")]


async def test_findings_are_capped_and_the_rest_counted(log, desk):
    for number in range(130):
        log.store(Entry(0, Address(Slot.ALERT, mark=str(number)).subject, "", "", b"\xff"))
    lines = export_of(log)
    assert export.parse_line(lines[-2]) == log.entries[-1]
    audit = await desk.replay(log, lines)
    assert (len(audit.findings), audit.more_findings) == (100, 30)
