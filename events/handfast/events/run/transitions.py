"""Every way in which a run's state changes. Nothing here says no: the event has already happened."""

from collections.abc import Container
from typing import Any

from handfast.contracts.capability.judge import CHECK_THE_RECORD
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.process.plan import Plan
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
    Doubted,
    Erased,
    Extended,
    Held,
    Inquired,
    Permitted,
    ReceiptSigned,
    Rechecked,
    Requested,
    Resolved,
    Restored,
    Stopped,
)
from handfast.events.log.restores import Restores
from handfast.events.log.signing import Event
from handfast.events.log.slots import FROM_CLAIM, MARKED, NONE
from handfast.events.run.decisions import DECLINED
from handfast.events.run.projection import project
from handfast.events.run.rules import is_overtaken, is_slot_of
from handfast.events.run.state import (
    OVERTAKEN_BY_DOUBT,
    SENT_BEFORE_RESTORE,
    UNCONFIRMED,
    UNSENT,
    Ending,
    Rejection,
    RuledOut,
    Run,
    Step,
)

CANCELLED = Reason(code="run.cancelled", cause="A person cancelled the run.", remedy="Resume it to go on.")
CLOSED = Reason(code="run.closed", cause="The run was dealt with outside Handfast.", remedy="Start a new run.")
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
EXECUTOR_VANISHED = Reason(
    code="action.executor_lost",
    cause="The executor vanished during an action of several requests, which may still be running.",
    remedy=f"Make sure that it has stopped. {CHECK_THE_RECORD}",
)
STILL_RUNNING = Reason(
    code="action.unfinished",
    cause="The machine that took the action on had not ended it in time, so it may still be running.",
    remedy=f"Make sure that it has stopped. {CHECK_THE_RECORD}",
)
SOMEONE_ELSES_RECORD = Reason(
    code="check.not_ours",
    cause="The record is there, although this step's action was not sent.",
    remedy=CHECK_THE_RECORD,
)


def begin(request: Event[Requested], plan: Plan, earlier: Run | None) -> Run:
    run_id = request.address.run
    steps = {name: Step(run_id, name, plan.steps[name]) for name in plan.graph.order}
    origin, submitter = (earlier.origin, earlier.submitter) if earlier else (run_id, request.signer.holder)
    run = Run(request, plan, steps, origin, submitter, [request], {request.address})
    run.changed_at = request.seq
    if earlier:
        run.generation = earlier.generation + 1
        for name, step in steps.items():
            step.ruled_out = earlier.steps[name].ruled_out
        if earlier.closure:  # Two people raced, and this one lost.
            run.closure, run.stopping = earlier.closure, CLOSED
        elif any(step.unresolved for step in earlier.steps.values()):
            run.stopping = OVERTAKEN_BY_DOUBT
    for name, facts in request.body.inherited.items():
        assert earlier is not None
        steps[name].planned = earlier.steps[name].planned  # A renewed admission admitted nothing here.
        step, before = steps[name], earlier.steps[name]
        step.inherited, step.facts = True, facts
        step.answer, step.action, step.check = before.answer, before.action, before.confirmation
        decided = step.check or step.action or step.answer
        step.ending = Ending(_success_of(step), digest=decided.digest if decided else None)
    _end_run_if_idle(run)
    return run


def evolve(run: Run, event: Event[Any], trust: Trust, withdrawn: Container[str]) -> None:
    """Apply an event that the rules accepted. `withdrawn` is what was revoked or retired before it."""
    run.taken.add(event.address)
    run.changed_at = event.seq
    if isinstance(event.body, Alert):
        run.alerts.append(event)
        return
    overtaken = is_overtaken(run, event)
    run.events.append(event)
    if event.address.step != NONE and not overtaken:
        _evolve_step(run, run.steps[event.address.step], event, trust, withdrawn)
    match event.body:
        case Stopped():
            run.stopping = CANCELLED if run.stopping in (None, STOPPED_BY_RESTORE) else run.stopping
        case ReceiptSigned():
            run.receipt = event
        case Erased():
            run.erased = True
    _end_run_if_idle(run)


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
        _end(run, run.steps[address.step], Ending(StepOutcome.RECONCILIATION_REQUIRED, reason))
    _end_run_if_idle(run)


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
            _end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, UNATTESTED, event.digest))
    if affected:
        run.events.append(event)
        run.changed_at = event.seq
        _end_run_if_idle(run)
    return bool(affected)


def _lose_track_of(run: Run, step: Step, event: Event[Any], restores: Restores) -> None:
    """The log lost its tail, so a step that had not ended may have acted since."""
    if event.body.version > 1 and not step.can_have_effect:
        _halt_unsent(run, step, event)
    elif event.body.version > 1 and step.is_journaled and step.claim is None:
        step.unattested |= {event.digest}
        _attest(run, step, event.digest, event, restores)
    else:
        _end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, RESTORED, event.digest))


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
        _end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, reason, event.digest))


def _evolve_step(run: Run, step: Step, event: Event[Any], trust: Trust, withdrawn: Container[str]) -> None:
    match event.body:
        case Asked():
            step.ask = event
        case Answered():
            step.answer = event
            if step.lifecycle.is_task and event.body.approved:
                _end(run, step, Ending(_success_of(step), digest=event.digest))
            elif step.lifecycle.is_task:
                _end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, DECLINED, event.digest))
        case Permitted(scope=scope):
            step.permit, step.scope = event, step.scope or scope
        case BaselineTaken():
            step.baseline = event
        case Claimed(withheld=None):
            step.claim = event
            step.barred = _bar(run, step, event, trust, withdrawn)
        case Claimed(withheld=reason):
            step.claim = event
            # Nothing can withhold a person who has been asked to act.
            asked_to_act = step.lifecycle.is_work_by_hand and step.ask is not None
            outcome = StepOutcome.RECONCILIATION_REQUIRED if asked_to_act else StepOutcome.HALTED_BEFORE_EFFECT
            _end(run, step, Ending(outcome, reason, event.digest))
        case Acted(status=status, reason=reason):
            step.action = event
            if status == "withheld":
                _end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, reason, event.digest))
            elif step.lifecycle.runs_code:
                _end(run, step, Ending(*_code_outcome(step), event.digest))
                step.facts = event.body.outputs if step.ending and step.ending.digest == event.digest else {}
        case Extended():
            step.extension = event
        case Doubted(scope=scope) if not step.work_stands and run.closure is None:
            step.doubts += (event,)
            step.scope = step.scope if step.permit else step.scope or scope
            step.resolution = step.attested_unsent = None  # They were reached without knowing of this claim.
            _end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, SENT_BEFORE_RESTORE, event.digest))
        case Held(scope=scope) if step.permit is None:
            step.hold, step.scope = event, step.scope or scope
        case Rechecked():
            step.rechecks[event.address.mark] = event
        case Checked(facts=facts):
            step.check = event
            _end(run, step, Ending(*_checked_outcome(step), event.digest))
            if step.outcome == StepOutcome.VERIFIED:
                step.facts = facts
        case Inquired():
            step.inquiries[event.address.mark] = event
        case Resolved(finding=finding):
            if step.unresolved:
                step.resolution = event
                claims = step.ruled_out.claims.union(doubt.body.claim for doubt in step.doubts)
                step.ruled_out = RuledOut(run.generation, claims)
            if finding == "handled_outside":
                run.closure = run.closure or event


def _bar(run: Run, step: Step, claim: Event[Claimed], trust: Trust, withdrawn: Container[str]) -> Reason | None:
    try:
        run.plan.admit(step.name, signers=trust.qualification, now=claim.time, withdrawn=withdrawn)
    except Refusal as refusal:
        return refusal.reason
    return run.stopping


def _checked_outcome(step: Step) -> tuple[StepOutcome, Reason | None]:
    assert step.action is not None and step.check is not None
    action, check = step.action.body, step.check.body
    never_sent = action.status == "unreachable" and step.interface.one_request
    if action.status == "lost" and not step.interface.one_request:
        return StepOutcome.RECONCILIATION_REQUIRED, EXECUTOR_VANISHED
    if action.status == "unfinished":
        return StepOutcome.RECONCILIATION_REQUIRED, STILL_RUNNING
    if check.verdict == "confirmed":
        if never_sent or step.barred:
            return StepOutcome.RECONCILIATION_REQUIRED, SOMEONE_ELSES_RECORD
        return StepOutcome.VERIFIED, None
    if never_sent and check.unchanged:
        return StepOutcome.HALTED_BEFORE_EFFECT, action.reason or check.reason
    if action.reason and action.reason.code == SENT_BEFORE_RESTORE.code:  # The read may be misled by its baseline.
        return StepOutcome.RECONCILIATION_REQUIRED, action.reason
    # An empty read proves nothing about a request that was sent: it may yet land.
    return StepOutcome.RECONCILIATION_REQUIRED, check.reason


def _success_of(step: Step) -> StepOutcome:
    return StepOutcome.COMPLETED_UNVERIFIED if step.lifecycle.needs_checker else StepOutcome.VERIFIED


def _code_outcome(step: Step) -> tuple[StepOutcome, Reason | None]:
    assert step.action is not None
    if step.action.body.status == "replied":
        return _success_of(step), None
    outcome = StepOutcome.RECONCILIATION_REQUIRED if step.can_have_effect else StepOutcome.HALTED_BEFORE_EFFECT
    return outcome, step.action.body.reason


def _end(run: Run, step: Step, ending: Ending) -> None:
    # Whoever withholds a step on the restored log cannot speak for the stretch that was lost.
    if step.ending is not None or (step.unattested and ending.outcome != StepOutcome.RECONCILIATION_REQUIRED):
        return
    step.ending = ending
    allowed = step.halt_can_be_allowed and step.name in run.plan.graph.may_halt
    if not step.work_stands and not allowed and run.stopping is None:
        run.stopping = Reason(
            code="run.stopped",
            cause=f"Step {step.name} stopped, so nothing more starts.",
            remedy=f"Deal with {step.name}, then resume the run.",
        )


def _end_run_if_idle(run: Run) -> None:
    """Fix the outcome once no step is in progress and none can start. Later events leave it as it is."""
    if run.statement is not None:
        return
    unchecked = [step for step in run.steps.values() if step.outcome == StepOutcome.COMPLETED_UNVERIFIED]
    for step in unchecked:
        checkers = [run.steps[name] for name in run.plan.checkers_of(step.name)]
        if step.ending and checkers and all(checker.outcome == StepOutcome.VERIFIED for checker in checkers):
            step.ending = step.ending._replace(outcome=StepOutcome.VERIFIED)
    waiting = [step for step in run.steps.values() if step.ending is None]
    for step in waiting:
        if step.in_progress or step.unattested or (run.stopping is None and run.is_ready(step)):
            return
    for step in waiting:
        step.ending = Ending(StepOutcome.NOT_STARTED)
    for step in unchecked:
        if step.lifecycle.is_work_by_hand and step.ending and step.outcome != StepOutcome.VERIFIED:
            step.ending = step.ending._replace(outcome=StepOutcome.RECONCILIATION_REQUIRED, reason=UNCONFIRMED)
    run.statement = project(run)
