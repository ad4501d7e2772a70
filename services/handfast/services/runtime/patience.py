"""A site's `patience` at work: whether a step that meets trouble waits, tries again or stops."""

import random
from collections.abc import Callable
from datetime import timedelta

from handfast.contracts.refusal import Reason, Refusal, Transient
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Claimed, Pause, Waited
from handfast.events.log.slots import MAX_ATTEMPTS
from handfast.events.run import waits
from handfast.events.run.attempts import Attempt
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.runtime.node import Node, new_mark
from handfast.services.site.acceptance import Site

_LONGEST_PAUSE_S = 60
_MOST_ATTEMPTS_IN_A_RUN = 10_000  # Its receipt lists each.
_MOST_OUTAGES = 100  # After one action. Beyond them, the time between outages counts as one too.


class Patience:
    def __init__(self, node: Node, role: Role, site: Site) -> None:
        self._node = node
        self._role = role
        self._site = site

    def applies(self, run: Run, step: Step) -> bool:
        return self._site.patience(run, step) > 0

    async def wait(self, run: Run, step: Step, attempt: Attempt, failure: Transient) -> float:
        """The seconds for which the attempt may still wait to start. If there are any, the log then says so."""
        return await self._wait(run, step, attempt, failure, self._left_to_start)

    async def wait_to_check(self, run: Run, step: Step, attempt: Attempt, failure: Transient) -> float:
        """Likewise, for the read after its action. A replica that is still trying to start it must not count here."""
        return await self._wait(run, step, attempt, failure, self._left_to_check)

    async def _wait(
        self, run: Run, step: Step, attempt: Attempt, failure: Transient, left: Callable[[Run, Step, Attempt], float]
    ) -> float:
        def left_s() -> float:
            is_open = attempt is step.attempt and step.ending is None
            return left(run, step, attempt) if is_open and self.applies(run, step) else 0

        if left_s() > 0 and waits.current(step) is None:
            await self._say(run, step, attempt, Pause(reason=failure.reason, patience=self._site.patience(run, step)))
        return left_s()

    async def recovered(self, run: Run, step: Step, attempt: Attempt) -> None:
        """The read after the action works again, so `settle` runs again."""
        if attempt is step.attempt and waits.current(step) and len(attempt.outages) < 2 * _MOST_OUTAGES:
            await self._say(run, step, attempt, None)

    async def wait_or_stop(
        self, run: Run, step: Step, attempt: Attempt, refusal: Refusal, unchanged: bool | None = None
    ) -> None:
        """For trouble before the claim. If the step waits, its job stays due, and so is tried again."""
        if not (isinstance(refusal, Transient) and await self.wait(run, step, attempt, refusal) > 0):
            reason = (run.stopping if attempt.waits else None) or refusal.reason
            stop = Claimed(withheld=reason, unchanged=unchanged)
            await self._node.record(self._role, run, step, stop, mark=attempt.mark)

    async def put_off_or_stop(self, run: Run, step: Step, attempt: Attempt, reason: Reason) -> None:
        """End an attempt unsent, to be followed by another if there is time."""
        pause = self._pause(run, step, attempt, reason, 0)
        is_allowed = pause is not None and not (pause.is_for_scope and step.sent_before(attempt))
        body = Claimed(pause=pause) if is_allowed else Claimed(withheld=reason)
        await self._node.record(self._role, run, step, body, mark=attempt.mark)

    def before_next_attempt(self, run: Run, step: Step, attempt: Attempt, reason: Reason) -> Pause | None:
        """After an action that saved nothing. None if there is no time for another."""
        assert attempt.action is not None
        # Long enough that the attempts do not run out before the patience does.
        longest_s = max(_LONGEST_PAUSE_S, self._site.patience(run, step) * 2 / MAX_ATTEMPTS)
        backoff_s = min(2.0 ** (attempt.number - 1), longest_s) * random.uniform(0.5, 1)
        asked_s = attempt.action.body.retry_after - (self._node.now() - attempt.action.seen).total_seconds()
        left_s = self._left_before_save(run, step)
        return self._pause(run, step, attempt, reason, max(min(backoff_s, left_s), asked_s, 0))

    def _pause(self, run: Run, step: Step, attempt: Attempt, reason: Reason, seconds: float) -> Pause | None:
        left_s = self._left_before_save(run, step)
        made = sum(len(other.attempts) for other in run.steps.values())
        if left_s <= 0 or seconds > left_s + 0.01 or attempt.number >= MAX_ATTEMPTS or made >= _MOST_ATTEMPTS_IN_A_RUN:
            return None
        return Pause(reason=reason, patience=self._site.patience(run, step), seconds=round(seconds, 3))

    def _left_to_start(self, run: Run, step: Step, attempt: Attempt) -> float:
        return 0 if attempt.claim or run.stopping else self._left_before_save(run, step)

    def _left_to_check(self, run: Run, step: Step, attempt: Attempt) -> float:
        budget = waits.patience_after_action(attempt) or timedelta(seconds=self._site.patience(run, step))
        return (budget - waits.downtime(attempt, self._node.now())).total_seconds()

    def _left_before_save(self, run: Run, step: Step) -> float:
        ends, granted_s = waits.patience_ends(step), self._site.patience(run, step)
        return min((ends - self._node.now()).total_seconds(), granted_s) if ends else granted_s

    async def _say(self, run: Run, step: Step, attempt: Attempt, pause: Pause | None) -> None:
        waited = Waited(attempt=attempt.number, after_action=attempt.to_check is not None, pause=pause)
        await self._node.record(self._role, run, step, waited, mark=new_mark())
