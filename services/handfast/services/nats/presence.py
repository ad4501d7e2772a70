"""Which services are running and what they see, by plain messages. They are unsigned, so nothing rests on them."""

import asyncio
import os
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

import nats.errors
from nats.aio.msg import Msg
from pydantic import ConfigDict, Field, OnErrorOmit, ValidationError

from handfast.contracts.encoding import NAME, Model
from handfast.events.log.slots import NONE
from handfast.events.log.versions import LATEST
from handfast.events.views.troubles import Told, Trouble
from handfast.services.nats.bus import Bus, subscribed
from handfast.services.runtime.worker import stop_if_cancelled
from handfast.services.site.config import SERVICES

PRESENCE_SUBJECTS = "handfast.presence.*.*"
ROLL_CALL_SUBJECT = "handfast.presence.call"
BEAT_S = 2.0
GONE_AFTER_S = 3.5 * BEAT_S
MOST_TROUBLES = 100  # In one beat.
_ANSWERED_WITHIN_S = 0.4
_MISSED_FOR_S = 86_400
_WHEN_DENIED_S = 600  # The server logs each message that a login from an older `topology` may not send.
_MOST_INSTANCES = 100  # Of one service of one system.
_MOST_REMEMBERED = 1000
_LONGEST_BEAT = 1 << 17
_NONCE = secrets.token_hex(8)
_NAME = re.compile(NAME)


class Beat(Model):
    model_config = ConfigDict(extra="ignore")

    schema_version: Literal["handfast.presence/v1"] = "handfast.presence/v1"
    instance: Told
    host: Told
    login: Told | None = None
    version: Told
    log_version: int
    serves: bool  # Otherwise a command started it, and nobody will miss it.
    takes_share: bool = False  # Whether other replicas may leave runs to it.
    problem: Told | None = None  # The code of what keeps it from working.
    troubles: Annotated[tuple[OnErrorOmit[Trouble], ...], Field(max_length=MOST_TROUBLES)] = ()
    hears: tuple[tuple[str, str], ...] = ()  # So that a roll call knows whom to wait for.


class Heard(NamedTuple):
    service: str
    system: str
    beat: Beat
    at: float


def presence_subject(service: str, system: str) -> str:
    return f"handfast.presence.{service}.{system}"


def our_instance() -> str:
    return f"{_NONCE}-{os.getpid()}"  # A forked process has its parent's nonce.


def our_beat(**state: Any) -> Beat:
    return Beat(instance=our_instance(), host=socket.gethostname(), version=_version(), log_version=LATEST, **state)


@cache
def _version() -> str:
    from importlib.metadata import version  # It is slow to import.

    return version("handfast")


async def send_beat(bus: Bus, subjects: Iterable[str], beat: Beat | None) -> None:
    if beat:
        with suppress(nats.errors.Error, OSError):
            for subject in subjects:
                await bus.connection.publish(subject, beat.model_dump_json(exclude_none=True).encode())


def beat_in(message: Msg) -> Beat | None:
    with suppress(ValidationError):
        return Beat.model_validate_json(message.data) if len(message.data) <= _LONGEST_BEAT else None
    return None


async def keep_beating(bus: Bus, subjects: Iterable[str], beat: Callable[[], Beat | None]) -> None:
    called = asyncio.Event()

    async def on_call(_: Msg) -> None:
        called.set()

    async with subscribed(bus.connection, ROLL_CALL_SUBJECT, on_call):
        while True:
            stop_if_cancelled()
            called.clear()
            await send_beat(bus, subjects, beat())
            await asyncio.sleep(BEAT_S / 20)
            if bus.take_denial("publish"):
                await asyncio.sleep(_WHEN_DENIED_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT_S * 19 / 20):
                    await called.wait()


class Presence:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._heard: dict[tuple[str, str], dict[str, Heard]] = {}  # By instance. The last is the latest.
        self._denied = False
        self.start_again()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        self.start_again()
        async with subscribed(self._bus.connection, PRESENCE_SUBJECTS, self._note):
            yield

    async def call_roll(self, needed: Iterable[tuple[str, str]], *, and_others: bool) -> None:
        """Return once it is known of each that it runs or that it does not, or that we may not hear.

        `and_others` also waits for all whom the receipt service hears.
        """
        with suppress(nats.errors.Error, OSError):
            await self._bus.connection.publish(ROLL_CALL_SUBJECT)
        awaited, answered_by = set(needed), time.monotonic() + _ANSWERED_WITHIN_S
        while not self.is_denied and (time.monotonic() < answered_by or not all(map(self._is_known, awaited))):
            await asyncio.sleep(0.05)
            for heard in _fresh(self._heard.get(("receipt", NONE), {})) if and_others else ():
                awaited.update(heard.beat.hears)

    def start_again(self) -> None:
        """Silence counts only while we could have heard."""
        self._listening_since = time.monotonic()

    @property
    def is_denied(self) -> bool:
        self._denied |= self._bus.take_denial("subscription")
        return self._denied

    def live(self) -> list[Heard]:
        return [heard for _, instances in sorted(self._heard.items()) for heard in _fresh(instances)]

    def is_heard(self, service: str, system: str) -> bool:
        """And able to work."""
        return any(not heard.beat.problem for heard in _fresh(self._heard.get((service, system), {})))

    def is_absent(self, service: str, system: str) -> bool:
        """False while that is not known."""
        listened_s = time.monotonic() - self._listening_since
        return listened_s > 1.5 * BEAT_S and not self.is_heard(service, system) and not self.is_denied

    def served_lately(self) -> Iterator[tuple[str, str]]:
        since = time.monotonic() - _MISSED_FOR_S
        for name, instances in self._heard.items():
            if any(heard.beat.serves and heard.at > since for heard in instances.values()):
                yield name

    def last_word(self, service: str, system: str) -> str:
        """What may explain why it is missing."""
        if not (instances := self._heard.get((service, system))):
            return ""
        beat = next(reversed(instances.values())).beat
        if beat.problem:
            return f"The one on {beat.host} cannot work ({beat.problem})."
        warnings = (f" It had warned: {one.cause}" for one in beat.troubles if one.kind.check == "certificate")
        return f"It was last heard on {beat.host}.{next(warnings, '')}"

    def speaks_for(self, service: str) -> bool:
        """Whether this process is the one replica that should."""
        replicas = _fresh(self._heard.get((service, NONE), {}))
        return all(heard.beat.instance >= our_instance() for heard in replicas if heard.beat.serves)

    def troubles(self) -> Iterator[Trouble]:
        """A site is believed only about certificates, and about the system that its rights let it speak for."""
        for service, system, beat, _ in self.live():
            for trouble in beat.troubles:
                is_back = trouble.service and self.is_heard(trouble.service, trouble.system or NONE)
                is_its_own = trouble.kind.check == "certificate" or trouble.name == ("system.down", system)
                if not is_back and (service in ("admission", "receipt") or is_its_own):
                    yield trouble

    def _is_known(self, name: tuple[str, str]) -> bool:
        return self.is_heard(*name) or self.is_absent(*name)

    async def _note(self, message: Msg) -> None:
        service, system = message.subject.split(".")[2:]
        is_name = system == NONE or _NAME.fullmatch(system)
        has_room = len(self._heard) < _MOST_REMEMBERED or (service, system) in self._heard
        if service in SERVICES and is_name and has_room and (beat := beat_in(message)):
            instances = self._heard.setdefault((service, system), {})
            instances.pop(beat.instance, None)
            instances[beat.instance] = Heard(service, system, beat, time.monotonic())
            if len(instances) > _MOST_INSTANCES:
                del instances[next(iter(instances))]


def _fresh(instances: dict[str, Heard]) -> list[Heard]:
    since = time.monotonic() - GONE_AFTER_S
    return [heard for heard in instances.values() if heard.at > since]
