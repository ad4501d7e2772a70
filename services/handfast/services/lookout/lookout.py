"""Finds troubles: first those that this process can see, and then those that other services say they see."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property

from handfast.contracts.refusal import NoRoom
from handfast.events.log.slots import NONE
from handfast.events.views.troubles import KINDS, Trouble
from handfast.services.lookout import open_work
from handfast.services.nats.bus import Bus
from handfast.services.nats.presence import Presence
from handfast.services.nats.room import RoomGauge
from handfast.services.runtime.calls import Calls
from handfast.services.runtime.node import Node
from handfast.services.runtime.open_runs import OpenRunLimit
from handfast.services.runtime.worker import background, stop_if_cancelled, without_values
from handfast.services.site.certificates import Certificate, certificates_here
from handfast.services.site.config import Settings
from handfast.services.site.roster import Roster, read_roster

LOOK_EVERY_S = 2.0

logger = logging.getLogger("handfast")


class Lookout:
    """One that is `hearing` other services sees the whole deployment. Otherwise it sees only this process."""

    def __init__(self, settings: Settings, bus: Bus, node: Node) -> None:
        self.gauge = RoomGauge(bus, settings)
        self.presence = Presence(bus)
        self.writes = [node.writes]
        self.calls: list[Calls] = []
        self.hearing = False
        self.seen: list[Trouble] = []  # At first hand. Only these are passed on, so that none echoes for ever.
        self.troubles: list[Trouble] = []
        self.needed: dict[tuple[str, str], int] = {}  # Services, with the steps that wait for each.
        self._is_watching = False
        self._settings = settings
        self._bus = bus
        self._node = node

    @cached_property
    def certificates(self) -> list[Certificate]:
        """They are read once, as the connections read them: a new file counts only after a restart."""
        return certificates_here(self._settings)

    @cached_property
    def roster(self) -> Roster:
        return read_roster(self._settings)

    @cached_property
    def open_runs(self) -> OpenRunLimit:
        return OpenRunLimit(self._bus.connection.max_payload)

    async def check_for_a_run(self) -> None:
        """Refuse a new run for which there is no room."""
        await self.gauge.check_for_a_run()
        if (trouble := self.open_runs.trouble(self._node.ledger)) and trouble.kind.fails:
            raise NoRoom.of(trouble.reason)

    @asynccontextmanager
    async def watching(self, *, hearing: bool) -> AsyncIterator[None]:
        """Meanwhile `troubles` is kept up to date, and each is logged as it begins."""
        async with AsyncExitStack() as stack:
            if hearing and not self.hearing:
                await stack.enter_async_context(self.presence.listening())
                self.hearing = True
            if not self._is_watching:
                self._look()
                await stack.enter_async_context(background(self._keep_looking()))
                self._is_watching = True
            yield

    async def survey(self, *, hearing: bool = True) -> list[Trouble]:
        """Look once, for a command. It takes a few seconds only if a service is missing."""
        self.hearing = hearing
        if hearing:
            async with self.presence.listening():
                await self.presence.call_roll(self._needed(), and_others=not self.roster.at_a_site)
        await self.gauge.measure()
        self._look()
        return self.troubles

    def every_certificate(self) -> list[Certificate]:
        return [*self.certificates, *self._bus.server_certificates(), *self.roster.certificates]

    def _of_this_process(self) -> Iterator[Trouble | None]:
        yield self.gauge.room.trouble if self.gauge.room else None
        yield self.open_runs.trouble(self._node.ledger)
        yield from (writes.trouble for writes in self.writes)
        yield from (certificate.trouble(self._node.now()) for certificate in self.every_certificate())
        yield self._bus.certificate_trouble
        for calls in self.calls:
            yield from calls.troubles()

    def _of_the_deployment(self) -> Iterator[Trouble | None]:
        yield from self._absences()
        yield from open_work.systems_awaited(self._node)

    def _absences(self) -> Iterator[Trouble]:
        for (service, system), waiting in self.needed.items():
            if self.presence.is_absent(service, system):
                yield _absence(service, system, waiting, self.presence.last_word(service, system))

    def _needed(self) -> dict[tuple[str, str], int]:
        if self._node.store.version == 1:  # Services of the first release may be running, and they say nothing.
            return {}
        awaited, systems = open_work.services_awaited(self._node), self._settings.systems
        needed = {*(() if self.roster.at_a_site else awaited), *self.roster.services, *self.presence.served_lately()}
        needed |= {("executor", name) for name, system in systems.items() if system.act is not None}
        needed |= {("verifier", name) for name, system in systems.items() if system.read is not None}
        return {one: awaited[one] for one in [("admission", NONE), ("receipt", NONE), *sorted(needed)]}

    def _look(self) -> None:
        if not self._node.follower.in_touch:  # Silence and failed writes then say nothing of their own.
            self.presence.start_again()
            for writes in self.writes:
                writes.forget()
        self.needed = self._needed() if self.hearing else {}
        found = [*(self._of_the_deployment() if self.hearing else ()), *self._of_this_process()]
        self.seen = _distinct([trouble for trouble in found if trouble])
        self.troubles = _distinct([*self.seen, *self.presence.troubles()])

    async def _keep_looking(self) -> None:
        logged: set[tuple[str, str]] = set()
        while True:
            stop_if_cancelled()
            try:
                await self.gauge.measure()
                self._look()
            except Exception as error:  # Of all loops, this one must not end in silence.
                logger.error("Looking for trouble failed: %s", without_values(error))
            for trouble in self.seen:
                if trouble.name not in logged:
                    logger.warning("%s", trouble.reason)
            logged = {trouble.name for trouble in self.seen}
            await asyncio.sleep(LOOK_EVERY_S)


def _absence(service: str, system: str, waiting: int, last_word: str) -> Trouble:
    cause = f"No {service} service is running." if system == NONE else f"No {service} is running for {system}."
    return Trouble(
        code="service.absent",
        about=service if system == NONE else f"{service} of {system}",
        cause=f"{cause} {last_word}".rstrip(),
        service=service,
        system=None if system == NONE else system,
        waiting_steps=waiting,
    )


def _distinct(troubles: list[Trouble]) -> list[Trouble]:
    """Of each thing, the first word on the worst that is wrong with it."""
    worst: dict[tuple[str, str], Trouble] = {}
    for trouble in sorted(troubles, key=lambda one: (not one.kind.fails, list(KINDS).index(one.code))):
        worst.setdefault((trouble.kind.check, trouble.about), trouble)
    return [trouble for trouble in troubles if worst[trouble.kind.check, trouble.about] is trouble]
