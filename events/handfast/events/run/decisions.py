"""What each role should do next about a step. Nothing here reads a clock, a key or a socket."""

from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime, timedelta

from handfast.contracts.admission import Signers
from handfast.contracts.refusal import Reason, Refusal
from handfast.events.log.bodies import Acted
from handfast.events.log.slots import Slot
from handfast.events.run.scopes import Scopes
from handfast.events.run.state import Run, Step

# How long past its deadline an executor has to report, before the verifier gives it up as lost.
REPORT_GRACE = timedelta(seconds=2)
# The older a baseline, the likelier that someone has entered the same record by hand since.
MAX_BASELINE_AGE = timedelta(minutes=15)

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


def for_admission(
    run: Run, step: Step, *, signers: Signers, withdrawn: Container[str], now: datetime
) -> Ask | Permit | Hold | Withhold | Wait | None:
    if step.awaits_hold:
        return Hold()
    if step.ending is not None or step.claim is not None or step.unattested:
        return None
    if run.stopping is not None:
        return Withhold(run.stopping) if step.in_progress else None
    if not run.is_ready(step):
        return None
    if reason := inadmissible(run, step, signers=signers, withdrawn=withdrawn, now=now):
        return Withhold(reason)
    if step.permit is not None:
        return None
    sources = run.sources(step)
    for name, origin in run.plan.handed(step.name).items():
        if name not in sources:
            cause = f"Nothing was confirmed for {origin}, which this step needs."
            return Withhold(Reason(code="handoff.missing", cause=cause, remedy="Check that step's result."))
    if not run.asks(step):
        return Permit()
    if step.ask is None:
        return Ask()
    if step.answer is not None and not step.answer.body.approved:
        return Withhold(DECLINED)
    if now >= (expires := run.question_expires(step)):
        return Withhold(UNANSWERED)
    return Permit() if step.answer is not None else Wait(expires)


def for_verifier(
    run: Run, step: Step, *, scopes: Scopes, now: datetime
) -> TakeBaseline | DeclareLost | Check | Recheck | Withhold | Wait | None:
    if not step.lifecycle.reads_back:
        return None
    if step.ending is not None:
        asked = (mark for mark in step.inquiries if step.address(Slot.RECHECK, mark) not in run.taken)
        mark = next(asked, None)
        return Recheck(mark) if mark and step.unresolved and step.baseline else None
    if step.unattested:
        return None
    if step.action is not None:
        return Check()
    if step.claim is not None:
        return once_claimed(step, now=now)
    if step.permit is None or step.baseline is not None or run.stopping is not None:
        return None
    ahead = scopes.ahead_of(step)
    if ahead is None:
        return TakeBaseline()
    if not ahead.unresolved or ahead.awaits_hold:
        return None
    return Withhold(_unreconciled(ahead))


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
    if step.action is not None or step.ending is not None or step.unattested:
        return None
    due = step.report_due + REPORT_GRACE
    return DeclareLost() if now >= due else Wait(due)


def lost(step: Step) -> Acted:
    return Acted(status="lost", model_calls=None if step.interface.may_call_models else 0, reason=SILENT)


def claimable(run: Run, step: Step) -> bool:
    if step.claim is not None or step.ending is not None or run.stopping is not None or step.lifecycle.actor is None:
        return False
    return all(map(step.event, step.lifecycle.slots[Slot.CLAIM].after))


def before_claim(run: Run, step: Step, *, signers: Signers, withdrawn: Container[str], now: datetime) -> Reason | None:
    """Why the executor must withhold a claimable step, if it must."""
    stale = STALE_BASELINE if step.baseline and now - step.baseline.seen > MAX_BASELINE_AGE else None
    return inadmissible(run, step, signers=signers, withdrawn=withdrawn, now=now) or stale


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
        run.plan.admit(step.name, signers=signers, now=now, withdrawn=withdrawn)
    except Refusal as refusal:
        return refusal.reason
    return None


def awaited(run: Run, scopes: Scopes) -> dict[str, str]:
    """For each step that is under way, in words, what it waits for."""
    waits = {}
    for step in run.steps.values():
        if step.awaits_attestation:
            waits[step.name] = f"the executors of {step.interface.system} to say what the restore lost"
        elif step.ending is not None or not (step.in_progress or (run.is_ready(step) and not run.stopping)):
            continue
        elif step.lifecycle.runs_code and step.permit and (step.claim or not run.stopping):
            waits[step.name] = f"the {step.lifecycle.actor} of {step.interface.system}"
        elif step.claim is not None:
            waits[step.name] = f"the {'verifier' if step.action else 'executor'} of {step.interface.system}"
        elif step.awaits_answer and not run.stopping:
            waits[step.name] = "a person" if step.lifecycle.is_task else "a person's approval"
        elif step.permit is None or run.stopping:
            waits[step.name] = "the admission service"
        elif step.baseline is None and (ahead := scopes.ahead_of(step)):
            waits[step.name] = f"its turn, after run {ahead.run_id}"
        else:
            waits[step.name] = f"the {'executor' if step.baseline else 'verifier'} of {step.interface.system}"
    return waits


def waits_for_a_person(run: Run, now: datetime) -> bool:
    """Whether only an answer can move the run on."""
    active = [step for step in run.steps.values() if step.ending is None and (step.in_progress or run.is_ready(step))]
    return (
        run.stopping is None
        and bool(active)
        and all(step.awaits_answer and now < run.question_expires(step) for step in active)
    )
