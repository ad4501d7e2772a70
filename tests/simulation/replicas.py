"""Replicas that divide the runs, by beats that can be lost, and that a stranger can send too."""

import asyncio
import random
from contextlib import nullcontext

from handfast.events.log.slots import NONE
from handfast.services.runtime.division import Division
from tests.simulation.systems import SYSTEMS

BEAT_S, SILENT_AFTER_S, STUCK_AFTER_S = 0.6, 1.5, 4  # Shorter than the product's, as all times here are.


class Replicas:
    def __init__(self, world, seed):
        self._world, self._rng = world, random.Random(seed)
        self._has_idler = self._rng.random() < 0.3  # It beats for every service, and does nothing.
        self._members = []
        self._beat_at = {}  # By role and replica.
        self._began = {}  # By job: where it last began, and when.

    def join(self, process, role):
        """The options of a worker that takes part."""
        division = _Watched(self, process, role, f"replica-{len(self._members)}")
        self._members.append(division)
        self._world.spawn(self._keep_beating(division))
        return {"division": division, "around": lambda job: self._note_start(division, job)}

    async def _keep_beating(self, sender):
        while True:
            self._beat(sender.role, sender.own)
            if self._has_idler:
                self._beat(sender.role, "idler")
            await sender.process.awake(BEAT_S)

    def _beat(self, role, replica):
        self._beat_at[role, replica] = _now()
        for member in self._members:
            if member.role == role and self._rng.random() >= 3 * self._world.weather.bad_delivery:
                for system in SYSTEMS if role in ("executor", "verifier") else [NONE]:
                    member.hear(system, replica, _now())

    def check_waiting(self, member):
        beats = (at for (role, replica), at in self._beat_at.items() if role == member.role and replica != member.own)
        heard = any(_now() <= at + SILENT_AFTER_S for at in beats)
        self._world.promises.require(heard, "replicas: a job was left to one that is silent")

    def _note_start(self, member, job):
        other, began = self._began.get(job, (member, 0))
        self._began[job] = member, _now()
        run = self._world.promises.runs.get(job.run_id)
        is_smooth = run and not any(map(_is_for_all, run.steps.values()))
        if is_smooth and self._world.calm and not self._has_idler and other is not member and began > 2 * BEAT_S:
            self._world.promises.require(_now() - began > STUCK_AFTER_S - 0.1, "replicas: two did the same job")
        return nullcontext()


class _Watched(Division):
    def __init__(self, replicas, process, role, own):
        super().__init__(own)
        self._replicas, self.process, self.role = replicas, process, role

    def leave(self, *arguments):
        if left := super().leave(*arguments):
            self._replicas.check_waiting(self)
        return left


def _is_for_all(step):
    return step.first_pause or step.inquiries or any(attempt.waits for attempt in step.attempts)


def _now():
    return asyncio.get_running_loop().time()
