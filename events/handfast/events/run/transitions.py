"""Every way in which a run's state changes. Nothing here says no: the event has already happened."""

from collections.abc import Container
from typing import Any

from handfast.contracts.capability.judge import CHECK_THE_RECORD
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Trust
from handfast.events.log.bodies import (
    Acted,
    Alert,
    Answered,
    Asked,
    Attested,
    BaselineTaken,
    Checked,
    Claimed,
    Cutoff,
    Delivered,
    Doubted,
    Erased,
    Extended,
    Found,
    Held,
    Inquired,
    Pause,
    Permitted,
    ReceiptSigned,
    Rechecked,
    Resolved,
    Restored,
    Shared,
    Stopped,
    Waited,
)
from handfast.events.log.restores import Restores
from handfast.events.log.signing import Event
from handfast.events.log.slots import FROM_CLAIM, MARKED, OF_ATTEMPT
from handfast.events.run.attempts import Attempt
from handfast.events.run.decisions import DECLINED
from handfast.events.run.endings import (
    checked_outcome,
    code_outcome,
    end,
    end_run_if_idle,
    needs_watching,
    success_of,
)
from handfast.events.run.rules import is_overtaken, is_slot_of
from handfast.events.run.state import Rejection, Run
from handfast.events.run.steps import SENT_BEFORE_RESTORE, UNSENT, Ending, RuledOut, Step

CANCELLED = Reason(code="run.cancelled", cause="A person cancelled the run.", remedy="Resume it to go on.")
RESTORED = Reason(
    code="log.restored",
    cause="The log was restored from an older copy, which may lack what this step did.",
    remedy=CHECK_THE_RECORD,
)
UNATTESTED = Reason(
    code="log.restored",
    cause="The log was restored, and not every executor of this system has said what the lost stretch sent.",
    remedy=f"Start them, and this may settle itself. Otherwise: {CHECK_THE_RECORD}",
)
STOPPED_BY_RESTORE = Reason(
    code="log.restored",
    cause="The log was restored while the run was open, and may have lost a cancel or a revocation.",
    remedy="Settle any step that is in doubt, then resume the run.",
)


def evolve(run: Run, event: Event[Any], trust: Trust, withdrawn: Container[str]) -> None:
    """Apply an event that the rules accepted. `withdrawn` is what was revoked or retired before it."""
    run.taken.add(event.address)
    if isinstance(event.body, Shared):
        run.shares.append(event)
        return
    run.changed_at = event.seq
    if isinstance(event.body, Alert):
        run.alerts.append(event)
        return
    overtaken = is_overtaken(run, event)
    run.events.append(event)
    # Only now, so that `Scopes` has seen how the last event left them.
    run.watched = {name: step for name, step in run.watched.items() if needs_watching(run, step)}
    if (step := run.steps.get(event.address.step)) and not overtaken:
        run.watched[step.name] = step
        _evolve_step(run, step, event, trust, withdrawn)
    match event.body:
        case Stopped():
            run.stopping = CANCELLED if run.stopping in (None, STOPPED_BY_RESTORE) else run.stopping
        case Delivered():
            run.delivery = event
        case ReceiptSigned():
            run.receipt = event
        case Erased():
            run.erased = True
    end_run_if_idle(run)


def reject(run: Run, rejection: Rejection) -> None:
    """An entry that broke a rule. If it took one of the run's slots, the run cannot go on."""
    run.rejections.append(rejection)
    run.changed_at = max(run.changed_at, rejection.seq)
    address = rejection.address
    if address is None or address in run.taken or not is_slot_of(run, address):
        return
    run.taken.add(address)
    if address.slot in MARKED:
        return
    reason = Reason(
        code="log.rejected_entry",
        cause=f"Entry {rejection.seq}, in this run's {address.slot} slot, is rejected. {rejection.reason.cause}",
        remedy=rejection.reason.remedy,
    )
    run.stopping = run.stopping or reason
    if address.slot in FROM_CLAIM:
        step = run.steps[address.step]
        only_reads = step.planned.kind == "look_up"
        outcome = StepOutcome.HALTED_BEFORE_EFFECT if only_reads else StepOutcome.RECONCILIATION_REQUIRED
        end(run, step, Ending(outcome, reason))
    end_run_if_idle(run)


def restore(run: Run, event: Event[Restored | Attested | Cutoff], restores: Restores) -> bool:
    """Apply a restore, or what follows from one. Returns whether it bore on this run."""
    body, steps = event.body, run.steps.values()
    if isinstance(body, Restored):
        affected = [step for step in steps if step.ending is None]
        if run.statement is not None:
            return False
        if body.version > 1:
            run.stopping = run.stopping or STOPPED_BY_RESTORE
        for step in affected:
            _lose_track_of(run, step, event, restores)
    elif isinstance(body, Attested):
        affected = [step for step in steps if body.restore in step.unattested]
        affected = [step for step in affected if _attest(run, step, body.restore, event, restores)]
    else:
        affected = [step for step in steps if body.restore in step.unattested and step.ending is None]
        for step in affected:
            end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, UNATTESTED, event.digest))
    if affected:
        run.watched |= {step.name: step for step in affected}
        run.events.append(event)
        run.changed_at = event.seq
        end_run_if_idle(run)
    return bool(affected)


def _lose_track_of(run: Run, step: Step, event: Event[Any], restores: Restores) -> None:
    """The log lost its tail, so a step that had not ended may have acted since."""
    if event.body.version > 1 and not step.can_have_effect:
        _halt_unsent(run, step, event)
    elif event.body.version > 1 and step.is_journaled and step.claim is None:
        step.unattested |= {event.digest}
        _attest(run, step, event.digest, event, restores)
    else:
        end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, RESTORED, event.digest))


def _attest(run: Run, step: Step, restore: str, event: Event[Any], restores: Restores) -> bool:
    """Each executor reports its lost claims before it attests. So once all have, the other steps sent nothing."""
    if restores.roll_calls[restore].missing(step.interface.system, event.seq):
        return False
    if step.ending is not None and (step.reason != UNATTESTED or step.resolution):
        return False
    step.unattested -= {restore}
    if not step.unattested and step.ending is not None:
        step.attested_unsent = event
    elif not step.unattested:
        _halt_unsent(run, step, event)
    return True


def _halt_unsent(run: Run, step: Step, event: Event[Any]) -> None:
    if step.in_progress or run.is_ready(step):
        reason = UNSENT if run.stopping == STOPPED_BY_RESTORE else run.stopping
        end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, reason, event.digest))


def _evolve_step(run: Run, step: Step, event: Event[Any], trust: Trust, withdrawn: Container[str]) -> None:
    match event.body:
        case Asked():
            step.ask = event
        case Answered():
            step.answer = event
            if step.lifecycle.is_task and event.body.approved:
                end(run, step, Ending(success_of(step), digest=event.digest))
            elif step.lifecycle.is_task:
                end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, DECLINED, event.digest))
        case Permitted() | BaselineTaken() | Claimed() | Acted() | Checked() if event.address.slot in OF_ATTEMPT:
            attempt = step.attempt_at(event.address.mark)
            assert attempt is not None
            _evolve_attempt(run, step, attempt, event, trust, withdrawn)
        case Waited(attempt=number, after_action=after_action):
            step.attempts[number - 1].waits.append(event)
            step.first_pause = step.first_pause or (None if after_action else event)
        case Extended():
            step.extension = event
        case Doubted(scope=scope) if not step.work_stands and run.closure is None:
            step.doubts += (event,)
            step.scope = step.scope if step.permit else step.scope or scope
            step.resolution = step.attested_unsent = None  # They were reached without knowing of this claim.
            end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, SENT_BEFORE_RESTORE, event.digest))
        case Held(scope=scope) if step.permit is None:
            step.hold, step.scope = event, step.scope or scope
        case Rechecked():
            step.rechecks[event.address.mark] = event
        case Inquired():
            step.inquiries[event.address.mark] = event
        case Resolved(finding=finding):
            if step.unresolved:
                step.resolution = event
                claims = step.past.ruled_out.claims.union(doubt.body.claim for doubt in step.doubts)
                step.past = step.past._replace(ruled_out=RuledOut(run.generation, claims))
            if finding == "handled_outside":
                run.closure = run.closure or event


def _evolve_attempt(
    run: Run, step: Step, attempt: Attempt, event: Event[Any], trust: Trust, withdrawn: Container[str]
) -> None:
    setattr(attempt, event.address.slot, event)
    match event.body:
        case Permitted(scope=scope):
            attempt.in_line_since, step.scope = attempt.in_line_since or event.seq, step.scope or scope
        case Claimed(nonce=str()):
            attempt.barred = _bar(run, step, event, trust, withdrawn)
        case Claimed(withheld=Reason() as reason):
            # Nothing can withhold a person who has been asked to act.
            asked_to_act = step.lifecycle.is_work_by_hand and step.ask is not None
            outcome = StepOutcome.RECONCILIATION_REQUIRED if asked_to_act else StepOutcome.HALTED_BEFORE_EFFECT
            end(run, step, Ending(outcome, reason, event.digest))
        case Claimed(found=Found(facts=facts)):
            if end(run, step, Ending(StepOutcome.VERIFIED, digest=event.digest)):
                step.found, step.facts = True, facts
        case Claimed(skipped=dict()):
            for item in run.steps_of(step.child):  # A `when` is the same for every item.
                if item is step or (item.position or 0) > (step.position or 0):
                    end(run, item, Ending(StepOutcome.SKIPPED, digest=event.digest))
        case Claimed(traced=True) if step.unattested:  # No attestation can now show that it saved nothing.
            end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, RESTORED, event.digest))
        case Claimed(absent=True) | Claimed(pause=Pause()) | Checked(pause=Pause()):
            _try_again(step, event)
        case Acted(status="withheld", reason=reason):
            end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, reason, event.digest))
        case Acted(outputs=outputs) if step.lifecycle.runs_code:
            if end(run, step, Ending(*code_outcome(step), event.digest)):
                step.facts = outputs
        case Checked(facts=facts):
            ending = Ending(*checked_outcome(step, attempt), event.digest)
            if end(run, step, ending) and ending.outcome == StepOutcome.VERIFIED:
                step.facts = facts


def _try_again(step: Step, event: Event[Any]) -> None:
    """No scope is held while a person thinks, or while the step waits for that scope to be settled."""
    if step.ending is None:
        pause, ended = event.body.pause, step.attempt
        keeps_place = pause is not None and not pause.is_for_scope
        step.attempts.append(Attempt(ended.number + 1, event, ended.in_line_since if keeps_place else None))
        step.first_pause = step.first_pause or (event if pause else None)


def _bar(run: Run, step: Step, claim: Event[Claimed], trust: Trust, withdrawn: Container[str]) -> Reason | None:
    try:
        run.plan.admit(step.child, signers=trust.qualification, now=claim.time, withdrawn=withdrawn)
    except Refusal as refusal:
        return refusal.reason
    return run.stopping
