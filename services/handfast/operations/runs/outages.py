"""The state of the deployment itself: which services are running, and what keeps work from moving."""

from datetime import datetime
from typing import Literal

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.events.log.slots import NONE
from handfast.events.views.troubles import Trouble
from handfast.operations.session import Client, Session
from handfast.services.lookout.lookout import Lookout
from handfast.services.nats.presence import Presence
from handfast.services.site import locks
from handfast.services.site.config import SERVICES


class LiveService(Model):
    """One replica of a service, as it describes itself."""

    service: str
    systems: tuple[str, ...]
    host: str
    login: str | None  # For NATS. One from `topology` starts with the name of its site or hub node.
    version: str
    log_version: int  # The latest that it can read.
    problem: str | None  # The code of what keeps it from working.


class Health(Model):
    services: tuple[LiveService, ...] | None  # None if NATS does not let this login hear them.
    troubles: tuple[Trouble, ...]


class Outage(Model):
    missing: Literal["admission", "receipt", "executor", "verifier", "system"]
    system: str | None
    cause: str
    waiting_steps: int = 0
    first_gives_up_at: datetime | None = None


async def health(session: Session) -> Health:
    """The live services, and every trouble that is known. It listens for a few seconds if a service is missing."""
    client = Client.of(session)
    lookout = await survey(client, hearing=not is_unserved(client))
    services = None if lookout.presence.is_denied else live_services(lookout.presence)
    return Health(services=services, troubles=tuple(lookout.troubles))


async def outages(session: Session) -> list[Outage]:
    """The services that are not running, and the systems that are down. It listens for a few seconds."""
    lookout = await survey(Client.of(session), hearing=True)
    if lookout.presence.is_denied:
        cause = "NATS does not let this login hear which services are running."
        raise Refusal("nats.denied", cause, "Use a person's or an operator's, from a current `topology`.")
    return [
        Outage(missing=one.service or "system", **one.model_dump(include=set(Outage.model_fields)))
        for one in lookout.troubles
        if one.service in SERVICES or one.code == "system.down"
    ]


def is_unserved(client: Client) -> bool:
    """Whether commands start their own services here, so that none is missed between commands."""
    return client.settings.embedded and not any(locks.is_held(client.serving_lock(name)) for name in SERVICES)


async def survey(client: Client, *, hearing: bool) -> Lookout:
    async with client.open_log() as host:
        lookout = Lookout(client.settings, host.bus, host.node)
        await lookout.survey(hearing=hearing)
        return lookout


def live_services(presence: Presence) -> tuple[LiveService, ...]:
    replicas: dict[tuple[str, str], LiveService] = {}
    for service, system, beat, _ in presence.live():
        known = replicas.get((service, beat.instance))
        systems = (*(known.systems if known else ()), *([] if system == NONE else [system]))
        told = beat.model_dump(include=set(LiveService.model_fields))
        replicas[service, beat.instance] = LiveService(service=service, systems=systems, **told)
    return tuple(sorted(replicas.values(), key=lambda one: (SERVICES.index(one.service), one.systems, one.host)))
