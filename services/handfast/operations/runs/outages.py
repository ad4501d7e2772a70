"""What keeps work from moving, where no single run would say so."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.events.log.slots import NONE
from handfast.events.run import waits
from handfast.operations.session import Client, Session
from handfast.services.nats.presence import Presence
from handfast.services.runtime.node import Node
from handfast.services.site.config import Settings


class Outage(Model):
    missing: Literal["admission", "receipt", "executor", "verifier", "system"]  # `system`: steps are waiting for it.
    system: str | None
    cause: str
    waiting_steps: int = 0
    first_gives_up_at: datetime | None = None


async def outages(session: Session) -> list[Outage]:
    """The services that are not running, and the systems that steps are waiting for. It listens for a few seconds."""
    client = Client.of(session)
    async with client.open_log() as host:
        presence = Presence(host.bus)
        async with presence.listening():
            while not all(
                presence.is_heard(*one) or presence.is_absent(*one) for one in _needed(client.settings, host.node)
            ):
                if presence.is_denied:
                    cause = "NATS does not let this login hear which services are running."
                    raise Refusal("nats.denied", cause, "Use a person's or an operator's, from a current `topology`.")
                await asyncio.sleep(0.1)
        return outages_now(client.settings, host.node, presence)


def outages_now(settings: Settings, node: Node, presence: Presence) -> list[Outage]:
    absent = [
        Outage(missing=service, system=None, cause=f"No {service} service is running.")
        if system == NONE
        else Outage(missing=service, system=system, cause=f"No {service} is running for {system}.")
        for service, system in _needed(settings, node)
        if presence.is_absent(service, system)
    ]
    return [*absent, *_awaited(node)]


def _needed(settings: Settings, node: Node) -> list[tuple[str, str]]:
    """For the systems in deploy.yaml, and those on which open runs have steps left."""
    if node.store.version == 1:  # Services of the first release may be running, and they say nothing.
        return []
    needed = {("executor", name) for name, system in settings.systems.items() if system.act is not None}
    needed |= {("verifier", name) for name, system in settings.systems.items() if system.read is not None}
    for run in node.ledger.live_runs:
        for step in run.watched.values():
            if step.planned.is_capability and (step.ending is None or step.unresolved):
                services = ("executor", "verifier") if step.interface.saves and not step.ending else ("verifier",)
                needed.update((service, step.interface.system) for service in services)
    return [("admission", NONE), ("receipt", NONE), *sorted(needed)]


def _awaited(node: Node) -> Iterator[Outage]:
    by_system: dict[str, list[tuple[datetime, str]]] = {}
    for run in node.ledger.live_runs:
        for step in run.watched.values():
            pause = waits.current(step)
            if pause and not pause.is_for_scope and (until := waits.expected_until(step, node.now())):
                by_system.setdefault(step.interface.system, []).append((until, pause.reason.cause))
    for system, waiting in sorted(by_system.items()):
        until, cause = min(waiting)
        yield Outage(missing="system", system=system, cause=cause, waiting_steps=len(waiting), first_gives_up_at=until)
