"""What each role should do next about a step. Nothing here reads a clock, a key or a socket."""

from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime, timedelta

from handfast.contracts.admission import Signers
from handfast.contracts.refusal import Reason, Refusal
from handfast.events.log.bodies import Acted
from handfast.events.log.slots import Slot
from handfast.events.run import skips, waits
from handfast.events.run.attempts import Attempt
from handfast.events.run.scopes import Scopes
from handfast.events.run.state import Run
from handfast.events.run.steps import Step

# How long past its deadline an executor has to report, before the verifier gives it up as lost.
REPORT_GRACE = timedelta(seconds=2)
# The older a baseline, the likelier that someone has entered the same record by hand since.
MAX_BASELINE_AGE = timedelta(minutes=15)
_WHILE_WAITING = timedelta(seconds=30)

DECLINED = Reason(code="approval.declined", cause="A person declined the step.", remedy="Resume to ask again.")
UNANSWERED = Reason(
    code="approval.expired",
    cause="The approval expired before the step began.",
    remedy="Resume to ask again.",
)
STALE_BASELINE = Reason(
    code="baseline.stale",
    cause="No executor took the step within 15 minutes of its baseline.",
    remedy="Check the executor, then resume the run.",
)
SILENT = Reason(
    code="action.lost", cause="The service that claimed the step did not report in time.", remedy="Check that it is up."
)
TOO_LATE = Reason(
    code="action.too_late",
    cause="The step's time ran out between its claim and its action, so the action was not sent.",
    remedy="Check the executor's link to the log, then resume the run.",
)


@dataclass(frozen=True)
class Ask:
    pass


@dataclass(frozen=True)
class Permit:
    pass


@dataclass(frozen=True)
class Hold:
    pass


@dataclass(frozen=True)
class TakeBaseline:
    pass


@dataclass(frozen=True)
class DeclareLost:
    pass


@dataclass(frozen=True)
class Check:
    pass


@dataclass(frozen=True)
class Recheck:
    mark: str


@dataclass(frozen=True)
class Withhold:
    reason: Reason


@dataclass(frozen=True)
class Wait:
    until: datetime


@dataclass(frozen=True)
class Skip:
    pass


@dataclass(frozen=True)
class Decide:
    """Open the values that the step's `when` tests. Skip it, or go on."""

    if_it_runs: Ask | Permit | Withhold


def for_admission(
    run: Run, step: Step, *, signers: Signers, withdrawn: Container[str], scopes: Scopes, now: datetime
) -> Ask | Permit | Skip | Decide | Hold | Withhold | Wait | None:
    if step.awaits_hold:
        return Hold()
    if step.ending is not None or step.claim is not None or step.unattested:
        return None
    if run.stopping is not None:
        return Withhold(run.stopping) if step.in_progress else None
    if not run.is_ready(step):
        return None
    refused = inadmissible(run, step, signers=signers, withdrawn=withdrawn, now=now)
    if step.in_progress:
        return Withhold(refused) if refused else _once_begun(run, step, scopes, now)
    if undecidable := skips.undecidable(run, step):
        return Withhold(undecidable)
    if (should_run := skips.should_run(run, step)) is False:
        return Skip()
    first: Ask | Permit | Withhold = Ask() if run.asks(step) and not step.lifecycle.finds else Permit()
    if refused:
        first = Withhold(refused)
    elif origin := skips.lacking(run, step):
        cause = f"Nothing was confirmed for {origin}, which this step needs."
        first = Withhold(Reason(code="handoff.missing", cause=cause, remedy="Check that step's result."))
    return first if should_run else Decide(first)


def _once_begun(run: Run, step: Step, scopes: Scopes, now: datetime) -> Ask | Permit | Withhold | Wait | None:
    if step.permit is not None and step.first_pause is None:
        return None
    look_again = now + _WHILE_WAITING  # An admission expires with no event to say so.
    if run.asks(step) and not run.only_looks(step, step.attempt):
        if step.ask is None:
            return Ask()
        if step.answer is not None and not step.answer.body.approved:
            return Withhold(DECLINED)
        if now >= (expires := run.question_expires(step)):
            return Withhold(UNANSWERED)
        if step.answer is None:
            return Wait(expires)
        look_again = min(look_again, expires)
    if step.permit is not None:
        return Wait(look_again)
    due = waits.next_attempt_due(step.attempt)
    if step.is_out_of_line and (unsettled := _unsettled(scopes.ahead_of(step), now)):
        due = waits.patience_ends(step)
        if due is None or now >= due:
            return Withhold(unsettled)
    return Wait(min(due, look_again)) if due and now < due else Permit()


def for_verifier(
    run: Run, step: Step, *, scopes: Scopes, now: datetime
) -> TakeBaseline | DeclareLost | Check | Recheck | Withhold | Wait | None:
    if not step.lifecycle.reads_back:
        return None
    if step.ending is not None:
        asked = (mark for mark in step.inquiries if step.address(Slot.RECHECK, mark) not in run.taken)
        mark = next(asked, None)
        return Recheck(mark) if mark and step.unresolved and step.judged_from.baseline else None
    if step.unattested:
        return None
    if step.attempt.to_check is not None:
        return Check()
    if step.claim is not None:
        return once_claimed(step, now=now)
    if step.permit is None or step.baseline is not None or run.stopping is not None:
        return None
    ahead = scopes.ahead_of(step)
    if ahead is None:
        return TakeBaseline()
    if unsettled := _unsettled(ahead, now):
        return Withhold(unsettled)
    return Wait(_usually_appears_by(ahead)) if ahead.is_yet_to_appear else None


def _unsettled(ahead: Step | None, now: datetime) -> Reason | None:
    """Why the step ahead may hold the scope for far longer than a turn takes."""
    if ahead and ahead.unresolved and not ahead.awaits_hold:
        return _unreconciled(ahead)
    if ahead and ahead.is_yet_to_appear and now >= _usually_appears_by(ahead):
        cause = f"Run {ahead.run_id} has a save to the same records that was accepted, and is yet to appear."
        return Reason(code="scope.yet_to_appear", cause=cause, remedy="Once that run has ended, resume this one.")
    return None


def _usually_appears_by(step: Step) -> datetime:
    assert step.action is not None
    return step.action.seen + timedelta(milliseconds=step.interface.settle_ms)


def overtaken_by_a_doubt(step: Step, scopes: Scopes) -> Reason | None:
    """After a restore, a step can take its baseline before the executors have reported what else holds its scope."""
    ahead = scopes.ahead_of(step) if step.baseline else None
    return _unreconciled(ahead) if ahead and ahead.doubts and ahead.unresolved else None


def _unreconciled(ahead: Step) -> Reason:
    return Reason(
        code="scope.unreconciled",
        cause=f"Run {ahead.run_id} may have saved to the same records, and had not been reconciled.",
        remedy=f"Once that is settled (`handfast reconcile {ahead.run_id} {ahead.name}`), resume this run.",
    )


def once_claimed(step: Step, *, now: datetime) -> DeclareLost | Wait | None:
    if not step.attempt.started or step.action is not None or step.ending is not None or step.unattested:
        return None
    due = step.report_due + REPORT_GRACE
    return DeclareLost() if now >= due else Wait(due)


def lost(step: Step) -> Acted:
    return Acted(status="lost", model_calls=None if step.interface.may_call_models else 0, reason=SILENT)


def claimable(run: Run, step: Step) -> bool:
    if step.claim is not None or step.ending is not None or run.stopping is not None or step.lifecycle.actor is None:
        return False
    return all(getattr(step.attempt, slot) for slot in step.lifecycle.slots[Slot.CLAIM].after)


def before_claim(run: Run, step: Step, *, signers: Signers, withdrawn: Container[str], now: datetime) -> Reason | None:
    """Why the executor must withhold a claimable step, if it must."""
    stale = STALE_BASELINE if baseline_lasts(step.attempt, now) < timedelta(0) else None
    expired = UNANSWERED if step.first_pause and step.ask and now >= run.question_expires(step) else None
    return inadmissible(run, step, signers=signers, withdrawn=withdrawn, now=now) or expired or stale


def baseline_lasts(attempt: Attempt, now: datetime) -> timedelta:
    return MAX_BASELINE_AGE - (now - attempt.baseline.seen if attempt.baseline else timedelta(0))


def won(step: Step, nonce: str) -> bool:
    """An append can be stored without its ack, so only the nonce tells whose claim the slot holds."""
    return step.claim is not None and step.claim.body.nonce == nonce


def before_action(run: Run, step: Step, *, signers: Signers, withdrawn: Container[str], now: datetime) -> Reason | None:
    """Why an executor that has won its claim must not act after all. The ledger has reached that claim."""
    late = step.action is not None or step.ending is not None or now >= step.deadline
    refused = step.barred or inadmissible(run, step, signers=signers, withdrawn=withdrawn, now=now)
    return refused or (TOO_LATE if late else None)


def inadmissible(run: Run, step: Step, *, signers: Signers, withdrawn: Container[str], now: datetime) -> Reason | None:
    try:
        run.plan.admit(step.child, signers=signers, now=now, withdrawn=withdrawn)
    except Refusal as refusal:
        return refusal.reason
    return None


def awaited(run: Run, scopes: Scopes) -> dict[str, str]:
    """For each step that is under way, in words, what it waits for."""
    words = {}
    for step in run.watched.values():
        if step.awaits_attestation:
            words[step.name] = f"the executors of {step.interface.system} to say what the restore lost"
        elif step.ending is not None or not (step.in_progress or (run.is_ready(step) and not run.stopping)):
            continue
        elif pause := waits.current(step):
            subject = "its scope to be settled" if pause.is_for_scope else f"{step.interface.system} to recover"
            words[step.name] = f"{subject}. {pause.reason.cause.rstrip('.')}"
        elif step.is_yet_to_appear:
            words[step.name] = f"the save that {step.interface.system} accepted to appear"
        elif step.lifecycle.runs_code and step.permit and (step.claim or not run.stopping):
            words[step.name] = f"the {step.lifecycle.actor} of {step.interface.system}"
        elif step.claim is not None:
            words[step.name] = f"the {'verifier' if step.attempt.to_check else 'executor'} of {step.interface.system}"
        elif step.awaits_answer and not run.stopping:
            words[step.name] = "a person" if step.lifecycle.is_task else "a person's approval"
        elif step.permit is None or run.stopping:
            words[step.name] = "the admission service"
        elif step.baseline is None and (ahead := scopes.ahead_of(step)):
            words[step.name] = f"its turn, after run {ahead.run_id}"
        else:
            words[step.name] = f"the {'executor' if step.baseline else 'verifier'} of {step.interface.system}"
    return words


def waits_for_a_person(run: Run, now: datetime) -> bool:
    """Whether only an answer can move the run on."""
    active = [step for step in run.watched.values() if step.ending is None and (step.in_progress or run.is_ready(step))]
    return (
        run.stopping is None
        and bool(active)
        and all(step.awaits_answer and now < run.question_expires(step) for step in active)
    )
