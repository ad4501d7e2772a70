"""Which replica of a service goes first on a run.

It only spares work. What it hears is unsigned, and may be late, lost or false: then two replicas try the same job, and
the slot decides, or a job starts late.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from handfast.contracts.trust import Role
from handfast.events.log.slots import NONE
from handfast.events.run.steps import Step

SILENT_AFTER_S = 5.0  # Two beats missed.
STUCK_AFTER_S = 15.0  # For a replica that is heard, and does not do its share.
_MOST_REPLICAS = 64
_FINISHED_KEPT = 1000


def divided_by(role: Role, step: Step | None) -> str | None:
    """The system whose replicas divide a job. None once its step has had to wait: another may reach what one cannot."""
    if step is not None and (step.first_pause or step.attempt.waits):
        return None
    return step.interface.system if step and role in (Role.EXECUTOR, Role.VERIFIER) else NONE


class _Left(NamedTuple):
    replica: str
    since: float


class Division:
    """One replica's view. It reads no clock: each `now` is in seconds, by one that never goes back."""

    def __init__(self, own: str) -> None:
        self.own = own
        self.on_leaving: Callable[[], None] = lambda: None
        self._heard: dict[str, dict[str, float]] = {}  # By system and replica, when it was last heard.
        self._left: dict[str, dict[str, _Left]] = {}  # By run and job.
        self._finished: deque[tuple[_Left, float]] = deque(maxlen=_FINISHED_KEPT)

    def hear(self, system: str, replica: str, now: float) -> None:
        heard = self._heard[system] = self._others(system, now)
        if replica != self.own and (replica in heard or len(heard) < _MOST_REPLICAS):
            heard[replica] = now

    def hear_leaving(self, system: str, replica: str) -> None:
        if self._heard.get(system, {}).pop(replica, None) is not None:
            self.on_leaving()

    def has_left(self, run_id: str) -> bool:
        return run_id in self._left

    def leave(self, run_id: str, jobs: Mapping[str, str | None], now: float) -> dict[str, float]:
        """Those of a run's jobs that are another replica's for now, each with the seconds after which to ask again.

        `jobs` names all that are due and not begun here, each with what `divided_by` gives.
        """
        earlier, waits = self._left.pop(run_id, {}), {}
        self._finished.extend((left, now) for name, left in earlier.items() if name not in jobs)
        for name, system in jobs.items():
            if system is None or not (others := self._others(system, now)):
                continue
            first = max([self.own, *others], key=lambda replica: _rank(replica, run_id))
            if first == self.own:
                continue
            left = _Left(first, earlier[name].since if name in earlier else now)
            if (until := min(others[first] + SILENT_AFTER_S, self._stuck_at(left, now))) > now:
                self._left.setdefault(run_id, {})[name], waits[name] = left, until - now
        return waits

    def _others(self, system: str, now: float) -> dict[str, float]:
        return {replica: at for replica, at in self._heard.get(system, {}).items() if now < at + SILENT_AFTER_S}

    def _stuck_at(self, left: _Left, now: float) -> float:
        """A replica with a backlog is not stuck while it finishes older jobs. There are only so many of those."""
        if now < left.since + STUCK_AFTER_S:
            return left.since + STUCK_AFTER_S
        older = (at for job, at in reversed(self._finished) if job.replica == left.replica and job.since <= left.since)
        return next(older, left.since) + STUCK_AFTER_S


def _rank(replica: str, run_id: str) -> bytes:
    """Rendezvous hashing: when a replica comes or goes, only its own runs change hands."""
    return hashlib.sha256(f"{replica} {run_id}".encode()).digest()
