"""Keeps the steps that wait for one system from hammering it. While it is down, one tries now and then for all."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

from handfast.contracts.refusal import Refusal, Transient

_FAILURES_TO_CLOSE = 3  # In a row. One record whose read always fails must not hold up the others.
_BETWEEN_PROBES_S = (1.0, 1.5)
_LONGEST_CLOSED_S = 3600

# Told why the gate is closed. Gives the seconds for which its step may still wait.
Waiting: TypeAlias = Callable[[Transient], Awaitable[float]]


class Gate:
    def __init__(self, concurrency: int) -> None:
        self._slots = asyncio.Semaphore(concurrency)
        self._queue = asyncio.Lock()
        self._opened = asyncio.Event()
        self._closed_by: Transient | None = None
        self._next_probe = 0.0
        self._in_a_row = 0
        self.failures = 0  # Read it before a try, and give it to `worked`.

    @asynccontextmanager
    async def passage(self, waiting: Waiting | None) -> AsyncIterator[None]:
        """Hold one of the system's slots. With no `waiting`, a closed gate is passed. Raises why it is closed."""
        is_probe = False
        while True:
            # Asked only with a slot in hand, or all who queued for one as the system went down would still try.
            async with self._slots:
                if waiting is None or is_probe or self._closed_by is None or self._take_probe():
                    yield
                    return
                failure = self._closed_by
            await self._await_turn(waiting, failure)
            is_probe = self._take_probe()

    @asynccontextmanager
    async def trying(self, waiting: Waiting) -> AsyncIterator[None]:
        """A passage for work that fails by raising. Any other refusal shows that the system answers."""
        async with self.passage(waiting):
            failures = self.failures
            try:
                yield
            except Transient as failure:
                self.failed(failure)
                raise
            except Refusal:
                self.worked(failures)
                raise
            self.worked(failures)

    def failed(self, failure: Transient) -> None:
        self.failures += 1
        self._in_a_row += 1
        if self._in_a_row >= _FAILURES_TO_CLOSE or failure.retry_after:
            self._closed_by = failure
            self._opened.clear()
            self._put_off(min(failure.retry_after, _LONGEST_CLOSED_S) or random.uniform(*_BETWEEN_PROBES_S))

    def worked(self, failures: int) -> None:
        """A try that began before the latest failure says nothing of the system as it is now."""
        if failures == self.failures:
            self._closed_by, self._in_a_row, self._next_probe = None, 0, 0.0
            self._opened.set()

    async def _await_turn(self, waiting: Waiting, failure: Transient) -> None:
        if (seconds := await waiting(failure)) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds), self._queue:
                    while await waiting(failure) > 0:  # A step that has ended meanwhile takes no turn.
                        if self._closed_by is None or _now() >= self._next_probe:
                            return
                        with suppress(TimeoutError):
                            async with asyncio.timeout_at(self._next_probe + 0.001):
                                await self._opened.wait()
        raise Transient(failure.code, failure.cause, failure.remedy)

    def _take_probe(self) -> bool:
        if is_due := self._closed_by is not None and _now() >= self._next_probe:
            self._put_off(random.uniform(*_BETWEEN_PROBES_S))
        return is_due

    def _put_off(self, seconds: float) -> None:
        self._next_probe = max(self._next_probe, _now() + seconds)


def _now() -> float:
    return asyncio.get_running_loop().time()
