"""A live fold, a fold from any checkpoint with any runs evicted, and a replay agree on every history."""

import random
import secrets
from contextlib import closing, suppress
from functools import cache, partial

import pytest

from handfast.contracts.policy import Terms
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.log import bodies
from handfast.events.log.slots import LASTING, Address, Slot
from handfast.events.run import continuations
from handfast.events.run.ledger import Ledger
from handfast.events.run.state import Rejection, continuation_id
from tests.support.history import UNGATED, History, key, loading, pause, referral, steps_plan, trust

TRUST = trust(colleague=TrustedKey.of(key("colleague"), Role.PERSON, "colleague"))
MEANINGS = {"meanings": ["refused", "busy", "accepted"]}
LIST = {"for_each": {"intake": "rows"}, "inputs": {"rows": [{"mrn": "text"}], "urgent": "boolean"}, "handoffs": []}


@cache
def plans():
    """Only the first can be run on a log of version 1."""
    return [
        referral(),
        steps_plan(MEANINGS | {"finds": True}, outputs=["intake.patient_id"]),
        steps_plan({"finds": True, "saves": False}, when={"posting": {"intake.patient_id": "1"}}),
        steps_plan(MEANINGS, **LIST, allow_halt={"intake": ["identity.not_found"]}, outputs=["intake.patient_id"]),
        steps_plan(MEANINGS, **LIST, when={"intake": {"urgent": True}}),
    ]


def next_event(log, rng, name):
    """What would come next for a step, whether or not the run still allows it."""
    step = log.run.steps[name]
    if step.attempt.status in ("busy", "refused", "unreachable") and log.version > 1:
        again = step.attempt.status != "refused" and rng.random() < 0.8
        return log.check(name, "refuted", unchanged=True, pause=pause() if again else None)
    if step.attempt.to_check:
        return log.check(name, rng.choice(["confirmed", "confirmed", "refuted"]))
    if step.claim:
        busy = ["busy"] * 4 * bool(step.interface.meanings)
        return log.act(name, rng.choice(["replied", "unanswered", "unreachable", *step.interface.meanings, *busy]))
    if step.permit and (said := rng.choice(unsent_claims(log, step))):
        return log.find(name) if said == "found" else log.record(name, said, "verifier")
    if not step.in_progress and step.child in log.run.plan.graph.when and rng.random() < 0.4:
        return log.skip(name)
    if step.permit:
        return log.claim(name) if step.baseline else log.baseline(name)
    if log.run.asks(step) and not step.answer and not log.run.only_looks(step, step.attempt):
        return log.answer(name, by=rng.choice(["person", "colleague"])) if step.ask else log.ask(name)
    return log.permit(name, rng.choice("ab"))


def unsent_claims(log, step):
    """What the verifier could say in place of a baseline. None stands for the baseline."""
    if step.sent_before(step.attempt):
        return [None, bodies.Claimed(traced=True)]
    if log.run.only_looks(step, step.attempt):
        return ["found", bodies.Claimed(absent=True)]
    put_off = [bodies.Claimed(pause=pause("scope.unreconciled"))] * (log.version > 1)
    return [*[None] * 4 * step.interface.saves, *["found"] * 2 * step.interface.finds, *put_off]


def generate(seed):
    """Sound, late, early and forged events, in any order."""
    rng = random.Random(seed)
    log = History(TRUST, version=rng.choice([1, 2, 2, 2, 2]))
    log.latest_restore, run_ids = "0" * 64, []
    log.enrol()
    for _ in range(45):
        if not run_ids or rng.random() < 0.04:
            run_id = f"{len(run_ids):032x}"
            run_ids += [run_id, continuation_id(run_id)]
            plan = rng.choice(plans()) if log.version > 1 else plans()[0]
            log.request(plan, rng.choice([UNGATED, UNGATED, Terms()]), run_id, items=rng.choice([0, 2, 3]))
            get_under_way(log, rng)
        runs = [loading(log.ledger, log.entries, partial(log.ledger.run, run_id)) for run_id in run_ids]
        log.run = run = rng.choice([run for run in runs if run])
        name = next((name for name, step in run.steps.items() if step.ending is None), next(iter(run.steps)))
        name = rng.choice([name] * 5 + list(run.steps))
        with suppress(Refusal):  # Its cause is not in the log.
            rng.choice(moves(log, rng, name))()
        run_ids += {continuation_id(run.id)} - set(run_ids)
    return log, run_ids


def get_under_way(log, rng):
    """Among the other moves, few runs would live to see a second item or attempt."""
    for _ in range(rng.choice([0, 7, 14])):
        if name := next((name for name, step in log.run.steps.items() if step.ending is None), None):
            next_event(log, rng, name)


def moves(log, rng, name):
    slot, earlier = rng.choice([Slot.PERMIT, Slot.CLAIM, Slot.CHECK]), rng.randrange(len(log.entries))
    attempt = log.run.steps[name].attempt
    waited = bodies.Waited(attempt=attempt.number, after_action=bool(attempt.to_check), pause=pause())
    closure = bodies.Resolved(finding="handled_outside")
    return [
        *[lambda: next_event(log, rng, name)] * 18,
        lambda: log.correct(rng.choice([*log.run.request.body.inputs, "intake:3"])),
        lambda: log.record(name, waited, "verifier", mark=secrets.token_hex(4)),
        lambda: log.record(None, bodies.Delivered(outputs="")),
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
        [(s.ending, s.reason, s.unresolved, s.holds_scope, s.scope, s.past, s.facts) for s in run.steps.values()],
        [(s.found, s.first_pause, list(map(vars, s.attempts))) for s in run.steps.values()],
        (run.corrected, run.delivery, sorted(run.watched)),
    )


def holders(ledger):
    waiting = (
        step for run in ledger.live_runs for step in run.steps.values() if step.was_permitted and not step.ending
    )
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
        for run_id in [run_id for run_id in ledger._memory.closed if rng.random() < 0.5]:
            del ledger._memory.closed[run_id]
        loading(ledger, entries, partial(ledger.apply, entry))
    ledger._memory.closed.clear()
    return ledger


def features(log, run_id):
    run = loading(log.ledger, log.entries, partial(log.ledger.run, run_id))
    for step in run.steps.values() if run else ():
        yield from (said for attempt in step.attempts if attempt.claim for said in attempt.claim.body.variants)
        held = {
            "item done": step.position and step.work_stands,
            "tried again": step.sent_before(step.attempt),
            "waited": step.attempt.waits,
        }
        yield from filter(held.get, held)


@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in (1, 2, 3))])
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
        with closing(FoldedLog(TRUST)) as folded:
            results = [folded.apply(entry).result for entry in log.entries]
            assert [result for result in results if isinstance(result, Rejection)] == log.rejections, seed
            assert [view(folded.run(run_id)) for run_id in run_ids] == live, seed
        seen |= set(log.broken_rules)
        seen |= {what for run_id in run_ids for what in features(log, run_id)}
    assert seen >= {"rule.continuation", "rule.repeat", "rule.order", "rule.signer"}
    assert not {"found", "skipped", "pause", "item done", "tried again", "waited"} - seen


def test_a_continuation_that_came_before_its_predecessor_ended_is_rejected_whenever_it_is_loaded():
    log = History()
    earlier = log.request()
    assert log.continue_run() is None
    log.run = earlier
    log.withhold("intake")
    log.receipt()
    assert (log.broken_rules, log.reload(continuation_id(earlier.id))) == (["rule.continuation"], None)
