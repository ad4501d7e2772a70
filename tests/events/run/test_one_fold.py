"""A live fold, a fold from any checkpoint with any runs evicted, and a replay agree on every history."""

import random
import secrets
from contextlib import closing, suppress
from functools import cache, partial

import pytest

from handfast.contracts.policy import Terms
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.audit.archive import Archive
from handfast.events.log import bodies
from handfast.events.log.slots import LASTING, Address, Slot
from handfast.events.run import continuations
from handfast.events.run.ledger import Ledger
from handfast.events.run.state import Rejection, continuation_id
from tests.support.history import UNGATED, History, key, loading, referral, trust

TRUST = trust(colleague=TrustedKey.of(key("colleague"), Role.PERSON, "colleague"))
plan = cache(referral)


def next_event(log, rng, name):
    """What would come next for a step, whether or not the run still allows it."""
    step = log.run.steps[name]
    if step.action:
        return log.check(name, rng.choice(["confirmed", "confirmed", "refuted"]))
    if step.claim:
        return log.act(name, rng.choice(["replied", "unanswered", "unreachable"]))
    if step.permit:
        return log.claim(name) if step.baseline else log.baseline(name)
    if log.run.asks(step) and not step.answer:
        return log.answer(name, by=rng.choice(["person", "colleague"])) if step.ask else log.ask(name)
    return log.permit(name, rng.choice("ab"))


def generate(seed):
    """Sound, late, early and forged events, in any order."""
    rng = random.Random(seed)
    log = History(TRUST, version=rng.choice([1, 2, 2]))
    log.latest_restore, run_ids = "0" * 64, []
    log.enrol()
    for _ in range(45):
        if not run_ids or rng.random() < 0.04:
            run_id = f"{len(run_ids):032x}"
            run_ids += [run_id, continuation_id(run_id)]
            log.request(plan(), rng.choice([UNGATED, UNGATED, Terms()]), run_id)
        runs = [loading(log.ledger, log.entries, partial(log.ledger.run, run_id)) for run_id in run_ids]
        log.run = run = rng.choice([run for run in runs if run])
        name = next((name for name, step in run.steps.items() if step.ending is None), "intake")
        name = rng.choice([name] * 5 + list(run.steps))
        with suppress(Refusal):  # Its cause is not in the log.
            rng.choice(moves(log, rng, name))()
        run_ids += {continuation_id(run.id)} - set(run_ids)
    return log, run_ids


def moves(log, rng, name):
    slot, earlier = rng.choice([Slot.PERMIT, Slot.CLAIM, Slot.CHECK]), rng.randrange(len(log.entries))
    closure = bodies.Resolved(finding="handled_outside")
    return [
        *[lambda: next_event(log, rng, name)] * 14,
        *[lambda: log.withhold(name), log.checkpoint, log.continue_run] * 2,
        *[lambda: log.run.statement and log.receipt()] * 3,
        *[lambda: log.reconcile(name, "saved"), lambda: log.doubt(name), log.attest, log.restore, log.cut_off],
        lambda: log.reconcile(name, "not_saved", "refuted", executor_stopped=True, traces=False),
        lambda: log.record(name, closure, mark=secrets.token_hex(4)),
        lambda: rng.choice([log.junk(name, slot), None]) if rng.random() < 0.5 else log.store(log.entries[earlier]),
        lambda: rng.choice([partial(log.record, None, bodies.Stopped()), partial(log.revoke, name)])(),
        lambda: log.announce(bodies.Restored()) if rng.random() < 0.3 else announce(log, rng),
    ]


def announce(log, rng):
    if body := log.ledger.announced.lacking(rng.choice([trust(), TRUST]), len(log.entries) + 1):
        log.announce(body)


def view(run):
    def refusal():
        with pytest.raises(Refusal) as refused:
            continuations._check_continuable(run)
            raise Refusal("none", "", "")
        return refused.value.code

    return run and (
        (run.statement, run.stopping, run.closure, run.live, run.rejections, run.events, refusal()),
        [(s.ending, s.reason, s.unresolved, s.holds_scope, s.scope, s.ruled_out, s.facts) for s in run.steps.values()],
    )


def holders(ledger):
    waiting = (step for run in ledger.live_runs for step in run.steps.values() if step.permit and not step.ending)
    ahead = {(step.run_id, step.name): ledger.scopes.ahead_of(step) for step in waiting}
    return set(ledger.live_ids), {
        place: rival and (rival.unresolved and not rival.awaits_hold) for place, rival in ahead.items()
    }


def from_checkpoint(log, checkpoint, rng):
    ledger, entries = Ledger(TRUST), log.entries
    lasting = [entry for entry in entries if Address.parse(entry.subject).slot in LASTING]
    for run_id in (checkpoint and ledger.start_from(checkpoint, lasting)) or ():
        own = log.entries_of(run_id)
        loading(ledger, entries, partial(ledger.load_run, run_id, own))
    for entry in entries[ledger.position :]:
        for run_id in [run_id for run_id in ledger._closed if rng.random() < 0.5]:
            del ledger._closed[run_id]
        loading(ledger, entries, partial(ledger.apply, entry))
    ledger._closed.clear()
    return ledger


@pytest.mark.parametrize("part", range(4))
def test_every_reader_folds_the_same_log_to_the_same_state(part):
    seen = set()
    for seed in range(part, 100, 4):
        log, run_ids = generate(seed)
        live = [view(loading(log.ledger, log.entries, partial(log.ledger.run, run_id))) for run_id in run_ids]
        for checkpoint in [None, *(entry for entry in log.entries if ".checkpoint." in entry.subject)]:
            ledger = from_checkpoint(log, checkpoint, random.Random(seed))
            assert (ledger.chain, holders(ledger)) == (log.ledger.chain, holders(log.ledger)), seed
            later_first = [view(loading(ledger, log.entries, partial(ledger.run, run_id))) for run_id in run_ids[::-1]]
            assert later_first[::-1] == live, seed
        with closing(Archive(TRUST)) as archive:
            results = [archive.apply(entry).result for entry in log.entries]
            assert [result for result in results if isinstance(result, Rejection)] == log.rejections, seed
            assert [view(archive.run(run_id)) for run_id in run_ids] == live, seed
        seen |= set(log.broken_rules)
    assert seen >= {"rule.continuation", "rule.repeat", "rule.order", "rule.signer"}


def test_a_continuation_that_came_before_its_predecessor_ended_is_rejected_whenever_it_is_loaded():
    log = History()
    earlier = log.request()
    assert log.continue_run() is None
    log.run = earlier
    log.withhold("intake")
    log.receipt()
    assert (log.broken_rules, log.reload(continuation_id(earlier.id))) == (["rule.continuation"], None)
