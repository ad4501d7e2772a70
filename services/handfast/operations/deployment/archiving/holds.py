"""Says what holds an archive back, and what to do about it."""

from functools import partial

from handfast.contracts.refusal import Reason
from handfast.events.audit.survey import Hold
from handfast.events.run.archiving import why_unfinished
from handfast.events.run.state import Run, continuation_id
from handfast.events.run.steps import Step
from handfast.events.views.attention import stopped_at
from handfast.operations.deployment.archiving.commands import HeldBack
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.retry import retry_until_timeout

MOST_NAMED = 1000


async def explained_hold(follower: Follower, hold: Hold) -> HeldBack:
    """By how its run's line stands now, which may be later than the survey read."""
    if hold.rejected is not None:
        remedy = f"Look into it, then: handfast acknowledge {hold.rejected} --note TEXT"
        reason = Reason(code="archive.rejected", cause=f"Entry {hold.rejected} is rejected.", remedy=remedy)
        return HeldBack(hold.run_id, hold.seq, reason)
    assert hold.run_id is not None
    run = await retry_until_timeout(partial(follower.run, hold.run_id))
    assert run is not None
    while why_unfinished(run) == "resumable" and (
        later := await retry_until_timeout(partial(follower.run, continuation_id(run.id)))
    ):
        run = later
    return HeldBack(run.id, hold.seq, _reason(run))


def _is_beyond_a_read(step: Step) -> bool:
    """A restore can lose the baseline that `--saved` and `--not-saved` are checked against."""
    return step.lifecycle.is_reconciled_by_a_read and step.judged_from.baseline is None


def _reason(run: Run) -> Reason:
    why, stopped = why_unfinished(run), stopped_at(run)
    reconcile = f"handfast reconcile {run.id} {stopped.name if stopped else 'STEP'}"
    match why:
        case "open":
            state, remedy = "is still open", f"Let it end, or: handfast cancel {run.id}"
        case "in_doubt" if stopped and _is_beyond_a_read(stopped):
            state, remedy = "has a save in doubt", f"Look at the system, then: {reconcile} --handled-outside"
        case "in_doubt":
            state, remedy = "has a save in doubt", f"Look at the record, then: {reconcile} --saved (or --not-saved)"
        case "resumable":
            reasons = [*(step.reason for step in (stopped, *run.steps.values()) if step), run.stopping]
            how = next((f"stopped as {reason.code}, and " for reason in reasons if reason), "")
            state, remedy = f"{how}can still be resumed", f"Resume it, or close it: {reconcile} --handled-outside"
        case None:
            state, remedy = "was finished with too recently", "A later archive will take it."
    return Reason(code=f"archive.{why or 'recent'}", cause=f"Run {run.id} {state}.", remedy=remedy)
