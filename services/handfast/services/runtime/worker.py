"""Runs a service: whenever the ledger changes, start whatever it shows to be due.

There is no queue to acknowledge. Work stays due until its slot is filled, so a crash, a repeat or a
rival replica needs no handling of its own.
"""

import asyncio
import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Coroutine, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.slots import NONE
from handfast.events.log.store import Unavailable
from handfast.events.run.decisions import Wait
from handfast.events.run.ledger import Applied
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.runtime.division import Division, divided_by
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import backoff

# How long a command's own services leave another command's run to that command.
TAKEOVER_DELAY_S = 2.0
_LONGEST_TIMER_S = 60.0  # Timers do not follow the wall clock through a suspend or a step.
_CANCEL_AGAIN_S = 2.0

logger = logging.getLogger("handfast")


@dataclass(frozen=True)
class Job:
    name: str  # Unique within its run.
    work: Callable[[], Awaitable[object]]
    step: Step | None = None

    @classmethod
    def on(cls, verb: str, step: Step, work: Callable[[], Awaitable[object]]) -> "Job":
        return cls(f"{verb} {step.name} {step.attempt.mark}".rstrip(), work, step)


class Service(ABC):
    role: ClassVar[Role]
    counts_entries: ClassVar[bool] = False  # Whether an entry of a run can make a job of no run due.

    def __init__(self, node: Node) -> None:
        self.node = node

    @abstractmethod
    def due(self, run: Run) -> Iterable[Job | Wait]:
        """The work that this run needs now, and when to look again if nothing else happens."""

    def log_wide_jobs(self) -> Iterable[Job | Wait]:
        """Work that belongs to no run."""
        return ()

    async def aclose(self) -> None:  # noqa: B027
        """Let go of connections to systems."""


class JobId(NamedTuple):
    role: Role
    run_id: str | None
    name: str


@dataclass
class _Pursuit:
    job: JobId
    task: asyncio.Task[None] | None = None
    finish_within_s: float | None = None


_attempt: ContextVar[_Pursuit] = ContextVar("attempt")


def must_finish(within_s: float) -> None:
    """From here on, a drain waits for the current job instead of cancelling it."""
    _attempt.get().finish_within_s = within_s


def current_job() -> JobId | None:
    attempt = _attempt.get(None)
    return attempt.job if attempt else None


class Worker:
    def __init__(
        self,
        service: Service,
        own_runs: Container[str] | None = None,
        around: Callable[[JobId], AbstractContextManager[object]] = nullcontext,
        unreachable: Container[str] = (),
        division: Division | None = None,
    ) -> None:
        """`around` wraps each attempt at a job, to trace it. A command leaves others' runs on `unreachable` systems."""
        self._unreachable = unreachable
        self._division = division
        self.service = service
        self.results = {"done": 0, "retried": 0, "failed": 0}
        self._around = around
        self._node = service.node
        self._own_runs = own_runs
        self._attempts: dict[tuple[str, str], _Pursuit] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._draining = False

    @property
    def in_flight(self) -> int:
        return len(self._attempts)

    def start(self) -> None:
        self._node.follower.listeners.append(self._on_applied)
        self._node.follower.on_rebuild.append(self._on_rebuild)
        self._node.follower.on_change.append(self._consider_all)
        if self._division:
            self._division.on_leaving = self._consider_all
        self._consider_all()

    async def drain(self) -> None:
        """Start nothing more, and let actions in flight finish and be reported."""
        self._draining = True
        for timer in self._timers.values():
            timer.cancel()
        tasks, longest_s = [], 0.0
        for attempt in self._attempts.values():
            assert attempt.task is not None
            tasks.append(attempt.task)
            if attempt.finish_within_s is None:
                attempt.task.cancel()
            longest_s = max(longest_s, attempt.finish_within_s or 0)
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=longest_s + 1)
        finally:
            for task in tasks:
                task.cancel()
            await self.service.aclose()

    def _on_applied(self, applied: Applied) -> None:
        for run in applied.runs:
            self._consider(run.id)
        address = applied.result.address
        if self.service.counts_entries or address is None or address.run == NONE:
            self._consider(NONE)

    def _on_rebuild(self) -> None:
        for attempt in self._attempts.values():  # They were decided on a history that is gone.
            assert attempt.task is not None
            attempt.task.cancel()
        self._consider_all()

    def _consider_all(self) -> None:
        for run_id in [NONE, *self._node.ledger.live_ids]:
            self._consider(run_id)

    def _due(self, run_id: str) -> list[Job | Wait]:
        if self._draining or self._node.follower.bar:
            return []
        if run_id == NONE and self._own_runs is None and self._node.has_keys_to_announce:  # A command, only to write.
            return [Job("announce", partial(self._node.announce, self.service.role))]
        if run_id == NONE:
            return list(self.service.log_wide_jobs())
        run = self._node.ledger.live_run(run_id)
        return list(self.service.due(run)) if run and not self._leaves(run) else []

    def _leaves(self, run: Run) -> bool:
        """A command that lacks a system's secret could only halt a run that another could finish."""
        if not self._unreachable or self._own_runs is None or run.id in self._own_runs:
            return False
        return any(step.interface.system in self._unreachable for step in run.plan.steps.values())

    def _consider(self, run_id: str) -> None:
        if timer := self._timers.pop(run_id, None):
            timer.cancel()
        if not (due := self._due(run_id)) and not (self._division and self._division.has_left(run_id)):
            return
        jobs = [job for job in due if isinstance(job, Job) and (run_id, job.name) not in self._attempts]
        left = self._leave_to_others(run_id, jobs)
        for name in dict.fromkeys(job.name for job in jobs if job.name not in left):
            self._launch(run_id, name)
        waits = [(item.until - self._node.now()).total_seconds() for item in due if isinstance(item, Wait)]
        if waits or left:
            delay = min([*waits, *left.values(), _LONGEST_TIMER_S]) + 0.001
            self._timers[run_id] = asyncio.get_running_loop().call_later(delay, self._consider, run_id)

    def _leave_to_others(self, run_id: str, jobs: list[Job]) -> dict[str, float]:
        if self._division is None or run_id == NONE:
            return {}
        systems = {job.name: divided_by(self.service.role, job.step) for job in jobs}
        return self._division.leave(run_id, systems, asyncio.get_running_loop().time())

    def _launch(self, run_id: str, name: str) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            del self._attempts[run_id, name]
            self._consider(run_id)

        job = JobId(self.service.role, None if run_id == NONE else run_id, name)
        attempt = self._attempts[run_id, name] = _Pursuit(job)
        attempt.task = asyncio.create_task(self._run_while_due(run_id, name, attempt))
        attempt.task.add_done_callback(finished)

    async def _run_while_due(self, run_id: str, name: str, attempt: _Pursuit) -> None:
        """Do a job until it is no longer due."""
        _attempt.set(attempt)
        if self._own_runs is not None and run_id != NONE and run_id not in self._own_runs:
            await asyncio.sleep(TAKEOVER_DELAY_S)
        pauses = backoff(longest_s=10)
        job = self._job(run_id, name)
        while job is not None:
            try:
                with self._around(attempt.job):
                    await job.work()
            except (Unavailable, Refusal) as setback:
                self.results["retried"] += 1
                logger.warning("%s, run %s, %s: %s", self.service.role, run_id, name, setback)
            except Exception as error:
                self.results["failed"] += 1
                logger.error("%s, run %s, %s failed: %s", self.service.role, run_id, name, without_values(error))
            else:
                self.results["done"] += 1
                logger.info("%s, run %s, %s: done", self.service.role, run_id, name)
            attempt.finish_within_s = None
            if job := self._job(run_id, name):
                await asyncio.sleep(next(pauses))
                job = self._job(run_id, name)

    def _job(self, run_id: str, name: str) -> Job | None:
        return next((job for job in self._due(run_id) if isinstance(job, Job) and job.name == name), None)


def without_values(error: BaseException) -> str:
    """An exception's type and origin. Its message is left out, because it may quote a record."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " > ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"


@asynccontextmanager
async def background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        while not task.done():  # A cancellation can be lost: see `stop_if_cancelled`.
            task.cancel()
            await asyncio.wait([task], timeout=_CANCEL_AGAIN_S)


def stop_if_cancelled() -> None:
    """For an endless loop around nats-py, which can swallow a cancellation as it flushes or gets a reply."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
