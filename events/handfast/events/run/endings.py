"""How a step ends, and when its run does."""

from handfast.contracts.capability.judge import CHECK_THE_RECORD
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.process.items import item_name
from handfast.contracts.refusal import Reason
from handfast.events.run.attempts import Attempt
from handfast.events.run.projection import project
from handfast.events.run.state import Run
from handfast.events.run.steps import SENT_BEFORE_RESTORE, UNCONFIRMED, Ending, Step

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


def needs_watching(run: Run, step: Step) -> bool:
    if step.position is None or step.unresolved:
        return True
    is_next = step.position == 1 or run.steps[item_name(step.child, step.position - 1)].ending is not None
    return step.ending is None and (is_next or step.in_progress or bool(step.unattested))


def checked_outcome(step: Step, attempt: Attempt) -> tuple[StepOutcome, Reason | None]:
    assert attempt.check is not None
    check, status = attempt.check.body, attempt.status
    said = attempt.action.body.reason if attempt.action else None
    never_sent = status == "unreachable" and step.interface.one_request
    sent_before = step.sent_before(attempt) is not None
    if status == "lost" and not step.interface.one_request:
        return StepOutcome.RECONCILIATION_REQUIRED, EXECUTOR_VANISHED
    if status == "unfinished":
        return StepOutcome.RECONCILIATION_REQUIRED, STILL_RUNNING
    if check.verdict == "confirmed":
        if (never_sent and not sent_before) or attempt.barred:
            return StepOutcome.RECONCILIATION_REQUIRED, SOMEONE_ELSES_RECORD
        return StepOutcome.VERIFIED, None
    stayed_down = check.verdict == "indeterminate" and bool(attempt.outages) and not sent_before
    if never_sent and (check.unchanged or stayed_down):
        return StepOutcome.HALTED_BEFORE_EFFECT, said or check.reason
    if check.unchanged and step.was_not_taken(attempt):
        return StepOutcome.HALTED_BEFORE_EFFECT, not_taken(attempt)
    if said and said.code == SENT_BEFORE_RESTORE.code:  # The read may be misled by its baseline.
        return StepOutcome.RECONCILIATION_REQUIRED, said
    # An empty read proves nothing about a request that was sent: it may yet land.
    return StepOutcome.RECONCILIATION_REQUIRED, check.reason


def not_taken(attempt: Attempt) -> Reason:
    """Why a save that was `refused` or `busy`, and left no trace, did not happen."""
    said = attempt.action.body.reason.cause if attempt.action and attempt.action.body.reason else ""
    if attempt.status == "busy":
        return Reason(
            code="action.busy", cause=f"{said} It is busy, and saved nothing.", remedy="Resume the run later."
        )
    assert attempt.action is not None
    run_id = attempt.action.address.run
    remedy = f"See its reason with `handfast status {run_id} --show-values`, "
    remedy += f"then `handfast resume {run_id} --param NAME=VALUE`."
    return Reason(code="action.refused", cause=f"{said} It refused the save, and saved nothing.", remedy=remedy)


def success_of(step: Step) -> StepOutcome:
    return StepOutcome.COMPLETED_UNVERIFIED if step.lifecycle.needs_checker else StepOutcome.VERIFIED


def code_outcome(step: Step) -> tuple[StepOutcome, Reason | None]:
    assert step.action is not None
    if step.action.body.status == "replied":
        return success_of(step), None
    outcome = StepOutcome.RECONCILIATION_REQUIRED if step.can_have_effect else StepOutcome.HALTED_BEFORE_EFFECT
    return outcome, step.action.body.reason


def end(run: Run, step: Step, ending: Ending) -> bool:
    """Returns whether this is how the step ended."""
    # Whoever withholds a step on the restored log cannot speak for the stretch that was lost.
    if step.ending is not None or (step.unattested and ending.outcome != StepOutcome.RECONCILIATION_REQUIRED):
        return False
    step.ending = ending
    run.watched[step.name] = step
    if step.position and (following := run.steps.get(item_name(step.child, step.position + 1))):
        run.watched[following.name] = following
    if not (step.work_stands or ending.outcome == StepOutcome.SKIPPED or run.halt_is_allowed(step) or run.stopping):
        run.stopping = Reason(
            code="run.stopped",
            cause=f"Step {step.name} stopped, so nothing more starts.",
            remedy=f"Deal with {step.name}, then resume the run.",
        )
    return True


def end_run_if_idle(run: Run) -> None:
    """Fix the outcome once no step is in progress and none can start. Later events leave it as it is."""
    if run.statement is not None:
        return
    unchecked = [step for step in run.watched.values() if step.outcome == StepOutcome.COMPLETED_UNVERIFIED]
    for step in unchecked:
        checkers = [run.steps[name] for name in run.plan.checkers_of(step.name)]
        if step.ending and checkers and all(checker.outcome == StepOutcome.VERIFIED for checker in checkers):
            step.ending = step.ending._replace(outcome=StepOutcome.VERIFIED)
    for step in run.watched.values():
        if step.ending is None and (step.in_progress or step.unattested or (not run.stopping and run.is_ready(step))):
            return
    for step in run.steps.values():
        step.ending = step.ending or Ending(StepOutcome.NOT_STARTED)
    for step in unchecked:
        if step.lifecycle.is_work_by_hand and step.ending and step.outcome != StepOutcome.VERIFIED:
            step.ending = step.ending._replace(outcome=StepOutcome.RECONCILIATION_REQUIRED, reason=UNCONFIRMED)
    run.statement = project(run)
