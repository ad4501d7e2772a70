"""A step waits for as long as its site's patience, and no restart gives it longer."""

import asyncio

from handfast.events.log.bodies import Checked, Claimed, Waited
from tests.simulation.truth import SETTLE_S

DOWN = "read.unavailable"
_ROUNDING_S = 0.02


class Budgets:
    def __init__(self, world, require):
        self._world, self._require = world, require
        self._began = {}  # By run, step, and the mark of the action that it follows, or None before the save.
        self._recovered = set()

    def note(self, event):
        address, body = event.address, event.body
        if isinstance(body, Waited | Claimed | Checked):
            after = str(body.attempt) if isinstance(body, Waited) and body.after_action else None
            if body.pause:
                self._began.setdefault((address.run, address.step, after), event)
            elif after:
                self._recovered.add((address.run, address.step, after))

    def check(self, run, event):
        world, body, address = self._world, event.body, event.address
        first = self._began.get((address.run, address.step, None))
        if isinstance(body, Claimed | Checked) and body.pause and _attempt_of(first) < _attempt_of(event):
            next_at = (event.time - world.epochs[event.digest]).total_seconds() + body.pause.seconds
            self._require(
                next_at <= self._ends_for_all(first) + _ROUNDING_S, "patience: an attempt was put off beyond it"
            )
        if isinstance(body, Claimed) and body.withheld and body.withheld.code == DOWN and world.settings.patience:
            is_spent = first and _now() >= self._ends(first) - _ROUNDING_S
            stopped = run.stopping and run.stopping.code != "run.stopped"
            in_time = run.steps[address.step].ending and run.steps[address.step].ending.digest == event.digest
            self._require(is_spent or stopped or not in_time, "patience: a step gave up before its time")
        if isinstance(body, Waited) and body.after_action and body.pause:
            self._require(world.jobs[event.digest] == "check", "patience: an outage that no read back met")

    def is_spent(self, job):
        """Whether a verifier's job should by now have given up on a system that is down."""
        verb, step, *mark = job.name.split()
        place = job.run_id, step, None if verb == "baseline" else "".join(mark) or "1"
        first = self._began.get(place)
        return (
            bool(first) and place not in self._recovered and _now() > self._ends_for_all(first) + SETTLE_S + _ROUNDING_S
        )

    def _ends(self, first):
        return self._world.log.stored_at[first.seq - 1] + self._world.settings.patience

    def _ends_for_all(self, first):
        return max(self._ends(first), self._world.heard_at.get(first.digest, 0) + self._world.settings.patience)


def _attempt_of(event):
    return event.body.attempt if isinstance(event.body, Waited) else int(event.address.mark or 1)


def _now():
    return asyncio.get_running_loop().time()
