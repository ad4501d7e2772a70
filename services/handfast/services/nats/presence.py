"""Which services are running, by plain messages. They are unsigned and never stored, so they only inform people."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import nats.errors
from nats.aio.msg import Msg

from handfast.services.nats.bus import Bus
from handfast.services.runtime.worker import stop_if_cancelled

PRESENCE_SUBJECTS = "handfast.presence.*.*"
BEAT_S = 2.0
GONE_AFTER_S = 3.5 * BEAT_S
_WHEN_DENIED_S = 600  # The server logs each message that a login from an older `topology` may not send.
_MOST_REMEMBERED = 10_000


def presence_subject(service: str, system: str) -> str:
    return f"handfast.presence.{service}.{system}"


async def keep_beating(bus: Bus, subjects: Iterable[str], is_able: Callable[[], bool]) -> None:
    while True:
        stop_if_cancelled()
        with suppress(nats.errors.Error, OSError):
            for subject in subjects if is_able() else ():
                await bus.connection.publish(subject)
        await asyncio.sleep(BEAT_S)
        if bus.take_denial("publish"):
            await asyncio.sleep(_WHEN_DENIED_S)


class Presence:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._heard: dict[tuple[str, str], float] = {}
        self._denied = False
        self.start_again()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        async def note(beat: Msg) -> None:
            service, system = beat.subject.split(".")[2:]
            if len(self._heard) < _MOST_REMEMBERED or (service, system) in self._heard:
                self._heard[service, system] = time.monotonic()

        beats = await self._bus.connection.subscribe(PRESENCE_SUBJECTS, cb=note)
        try:
            yield
        finally:
            with suppress(nats.errors.Error, OSError, TimeoutError):
                await beats.unsubscribe()

    def start_again(self) -> None:
        """Silence counts only while we could have heard."""
        self._listening_since = time.monotonic()

    @property
    def is_denied(self) -> bool:
        self._denied |= self._bus.take_denial("subscription")
        return self._denied

    def is_heard(self, service: str, system: str) -> bool:
        return time.monotonic() - self._heard.get((service, system), -GONE_AFTER_S) < GONE_AFTER_S

    def is_absent(self, service: str, system: str) -> bool:
        """False while that is not known."""
        listened_s = time.monotonic() - self._listening_since
        return listened_s > 1.5 * BEAT_S and not self.is_heard(service, system) and not self.is_denied
