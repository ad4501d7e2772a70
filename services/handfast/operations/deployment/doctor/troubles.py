"""Checks of the log's disk and of the services, and one for each other trouble that is known."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from handfast.events.views.troubles import Trouble
from handfast.operations.deployment.doctor.checks import Check, failed, ok, unknown, warning
from handfast.operations.runs.outages import is_unserved, live_services, survey
from handfast.operations.session import Client
from handfast.services.lookout.lookout import Lookout
from handfast.services.nats.room import room_on_disk
from handfast.services.site.certificates import certificates_here
from handfast.services.site.config import Settings
from handfast.services.site.roster import read_roster

_NO_LIMIT_SHOWN = "Watch the server's disk yourself, or give its NATS account a `max_file` below what the disk holds."


async def trouble_checks(client: Client) -> list[Check]:
    lookout = await survey(client, hearing=not is_unserved(client))
    checks = list(_checks(client.settings, lookout.troubles))
    if not any(check.name == "disk" for check in checks):
        room, unseen = lookout.gauge.room, "The server shows this login no limit, and its disk is not on this host."
        checks.insert(0, ok("disk", f"{room}.") if room else unknown("disk", unseen, _NO_LIMIT_SHOWN))
    return [*checks, *_services(client, lookout)]


def checks_without_the_log(settings: Settings) -> list[Check]:
    """Whatever on this host may be why it does not open."""
    room, certificates = room_on_disk(settings), [*certificates_here(settings), *read_roster(settings).certificates]
    found = [room and room.trouble, *(certificate.trouble(datetime.now(UTC)) for certificate in certificates)]
    return list(_checks(settings, filter(None, found)))


def _checks(settings: Settings, troubles: Iterable[Trouble]) -> Iterator[Check]:
    for trouble in troubles:
        kind, reason = trouble.kind, trouble.reason
        if not (settings.tls and f"({settings.tls.cert})" in reason.cause):  # That one has a check of its own.
            name = kind.check if trouble.about == "the log" else f"{kind.check} {trouble.about}"
            grade = failed if kind.fails or trouble.waiting_steps else warning
            yield grade(name, f"{reason.cause} [{reason.code}]", reason.remedy)


def _services(client: Client, lookout: Lookout) -> Iterator[Check]:
    if is_unserved(client):
        yield ok("services", "`handfast serve` is not running, so each command starts the services that it needs.")
    elif lookout.presence.is_denied:
        detail = "NATS does not let this login hear which services are running."
        yield unknown("services", detail, "Run this at the hub, or as the operator or a person.")
    elif not lookout.needed:
        yield unknown("services", "Until the log is upgraded, services that say nothing may be running.")
    elif not any(trouble.service for trouble in lookout.troubles):
        hosts = sorted({one.host for one in live_services(lookout.presence)})
        yield ok("services", f"All that are needed are running, on {', '.join(hosts)}.")
