"""How long a step may wait. All of it counts from when entries were stored, so no restart renews it."""

from datetime import datetime, timedelta
from itertools import groupby

from handfast.events.log.bodies import Pause
from handfast.events.run.attempts import Attempt
from handfast.events.run.steps import Step


def current(step: Step) -> Pause | None:
    """What the log says that the step is waiting for now."""
    attempt = step.attempt
    if step.ending is not None or (attempt.claim and not attempt.to_check):
        return None
    if attempt.permit is None:
        return attempt.pause_before
    progress = attempt.to_check or attempt.baseline or attempt.permit
    return attempt.waits[-1].body.pause if attempt.waits and attempt.waits[-1].seq > progress.seq else None


def patience_ends(step: Step) -> datetime | None:
    """The end of its one budget before the save. None until it has first waited."""
    if (first := step.first_pause) is None or first.body.pause is None:
        return None
    return first.seen + timedelta(seconds=first.body.pause.patience)


def next_attempt_due(attempt: Attempt) -> datetime | None:
    pause = attempt.pause_before
    return attempt.follows.seen + timedelta(seconds=pause.seconds) if attempt.follows and pause else None


def patience_after_action(attempt: Attempt) -> timedelta | None:
    pause = next((outage.body.pause for outage in attempt.outages if outage.body.pause), None)
    return timedelta(seconds=pause.patience) if pause else None


def downtime(attempt: Attempt, now: datetime) -> timedelta:
    """How long the read after its action has been failing in all, as far as its budget goes."""
    total, since = timedelta(0), None
    for is_down, outages in groupby(attempt.outages, key=lambda outage: outage.body.pause is not None):
        moment = next(outages).seen  # Replicas say the same thing twice.
        total += moment - since if since else timedelta(0)
        since = moment if is_down else None
    total += now - since if since else timedelta(0)
    return max(min(total, patience_after_action(attempt) or timedelta(0)), timedelta(0))


def settles_at(step: Step, attempt: Attempt, now: datetime, window_ms: int | None = None) -> datetime:
    """When a read that does not confirm the save is the last. A trial gives a window of its own."""
    assert attempt.to_check is not None
    if window_ms is None:
        appears_within_ms = step.interface.appears_within_ms if attempt.status == "accepted" else None
        window_ms = step.interface.settle_ms if appears_within_ms is None else appears_within_ms
    return attempt.to_check.seen + timedelta(milliseconds=window_ms) + downtime(attempt, now)


def expected_until(step: Step, now: datetime) -> datetime | None:
    """Until when the step may rightly show no progress, because it waits or its save is yet to appear."""
    attempt = step.attempt
    if step.ending is None and attempt.to_check and (attempt.outages or step.is_yet_to_appear):
        unspent = (patience_after_action(attempt) or timedelta(0)) - downtime(attempt, now)
        return settles_at(step, attempt, now) + (unspent if current(step) else timedelta(0))
    return patience_ends(step) if current(step) else None
