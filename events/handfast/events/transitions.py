"""Every way in which a run's state changes. Nothing here says no: the event has already happened."""

from collections.abc import Container
from typing import Any

from handfast.contracts.judge import CHECK_THE_RECORD
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.plan import Plan
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Trust
from handfast.events.bodies import (
    Acted,
    Alert,
    Answered,
    Asked,
    BaselineTaken,
    Checked,
    Claimed,
    Erased,
    Inquired,
    Permitted,
    ReceiptSigned,
    Rechecked,
    Requested,
    Resolved,
    Restored,
    Stopped,
)
from handfast.events.decisions import DECLINED
from handfast.events.projection import project
from handfast.events.rules import is_slot_of
from handfast.events.signing import Event
from handfast.events.slots import FROM_CLAIM, MARKED, NONE
from handfast.events.state import UNCONFIRMED, Ending, Rejection, Run, Step

CANCELLED = Reason(code="run.cancelled", cause="A person cancelled the run.", remedy="Resume it to go on.")
CLOSED = Reason(code="run.closed", cause="The run was dealt with outside Handfast.", remedy="Start a new run.")
RESTORED = Reason(
    code="log.restored",
    cause="The log was restored from an older copy, which may lack what this step did.",
    remedy=CHECK_THE_RECORD,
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
    if earlier and earlier.closure and earlier.closure.seq < request.seq:  # Two people raced, and this one lost.
        run.closure, run.stopping = earlier.closure, CLOSED
    for name, facts in request.body.inherited.items():
        assert earlier is not None
        steps[name].planned = earlier.steps[name].planned  # A renewed admission admitted nothing here.
        step, done = steps[name], earlier.steps[name]
        step.inherited, step.facts = True, facts
        step.answer, step.check = done.answer, done.confirmation
        # A report that came after this request must not count, or a restarted reader would fold another receipt.
        step.action = done.action if done.action and done.action.seq < request.seq else None
        decided = step.check or step.action or step.answer
        step.ending = Ending(_finished(step), digest=decided.digest if decided else None)
    _settle(run)
    return run


def evolve(run: Run, event: Event[Any], trust: Trust, withdrawn: Container[str]) -> None:
    """Apply an event that the rules accepted. `withdrawn` is what was revoked or retired before it."""
    run.taken.add(event.address)
    if isinstance(event.body, Alert):
        run.alerts.append(event)
        return
    run.events.append(event)
    if event.address.step != NONE:
        _evolve_step(run, run.steps[event.address.step], event, trust, withdrawn)
    match event.body:
        case Stopped():
            run.stopping = run.stopping or CANCELLED
        case ReceiptSigned():
            run.receipt = event
        case Erased():
            run.erased = True
    _settle(run)


def reject(run: Run, rejection: Rejection) -> None:
    """An entry that broke a rule. If it took one of the run's slots, the run cannot go on."""
    run.rejections.append(rejection)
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
    _settle(run)


def restore(run: Run, event: Event[Restored]) -> None:
    """The log lost its tail, so any step that had not ended may have acted since."""
    if run.statement is None:
        run.events.append(event)
        for step in run.steps.values():
            _end(run, step, Ending(StepOutcome.RECONCILIATION_REQUIRED, RESTORED, event.digest))
        _settle(run)


def _evolve_step(run: Run, step: Step, event: Event[Any], trust: Trust, withdrawn: Container[str]) -> None:
    match event.body:
        case Asked():
            step.ask = event
        case Answered():
            step.answer = event
            if step.kind == "human" and event.body.approved:
                _end(run, step, Ending(_finished(step), digest=event.digest))
            elif step.kind == "human":
                _end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, DECLINED, event.digest))
        case Permitted():
            step.permit = event
        case BaselineTaken():
            step.baseline = event
        case Claimed(withheld=None):
            step.claim = event
            step.barred = _bar(run, step, event, trust, withdrawn)
        case Claimed(withheld=reason):
            step.claim = event
            # Nothing can withhold a person who has been asked to act.
            asked_to_act = step.is_actuation and step.ask is not None
            outcome = StepOutcome.RECONCILIATION_REQUIRED if asked_to_act else StepOutcome.HALTED_BEFORE_EFFECT
            _end(run, step, Ending(outcome, reason, event.digest))
        case Acted(status=status, reason=reason):
            step.action = event
            if status == "withheld":
                _end(run, step, Ending(StepOutcome.HALTED_BEFORE_EFFECT, reason, event.digest))
            elif step.planned.code:
                _end(run, step, Ending(*_code_outcome(step), event.digest))
                step.facts = event.body.outputs if step.ending and step.ending.digest == event.digest else {}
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
    # An empty read proves nothing about a request that was sent: it may yet land.
    return StepOutcome.RECONCILIATION_REQUIRED, check.reason


def _finished(step: Step) -> StepOutcome:
    """A transform's files, and what a person says that they did, count only once a checker confirms them."""
    awaits_checker = step.kind == "transform" or step.is_actuation
    return StepOutcome.COMPLETED_UNVERIFIED if awaits_checker else StepOutcome.VERIFIED


def _code_outcome(step: Step) -> tuple[StepOutcome, Reason | None]:
    assert step.action is not None and step.planned.code is not None
    if step.action.body.status == "replied":
        return _finished(step), None
    contained = step.planned.code.manifest.permissions.contained
    return (
        StepOutcome.HALTED_BEFORE_EFFECT if contained else StepOutcome.RECONCILIATION_REQUIRED,
        step.action.body.reason,
    )


def _end(run: Run, step: Step, ending: Ending) -> None:
    if step.ending is not None:
        return
    step.ending = ending
    allowed = step.halt_can_be_allowed and step.name in run.plan.graph.may_halt
    if not step.done and not allowed and run.stopping is None:
        run.stopping = Reason(
            code="run.stopped",
            cause=f"Step {step.name} stopped, so nothing more starts.",
            remedy=f"Deal with {step.name}, then resume the run.",
        )


def _settle(run: Run) -> None:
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
        if step.in_progress or (run.stopping is None and run.cleared(step)):
            return
    for step in waiting:
        step.ending = Ending(StepOutcome.NOT_STARTED)
    for step in unchecked:
        if step.is_actuation and step.ending and step.outcome != StepOutcome.VERIFIED:
            step.ending = step.ending._replace(outcome=StepOutcome.RECONCILIATION_REQUIRED, reason=UNCONFIRMED)
    run.statement = project(run)
