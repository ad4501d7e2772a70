"""Whether the logins of this host's services may write their slots. A new version of the log brings new ones."""

from functools import partial

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.versions import LATEST
from handfast.operations.deployment.doctor.checks import Check, failed, ok, unknown
from handfast.operations.deployment.rights_probe import AFTER_AN_UPGRADE, probe
from handfast.operations.deployment.topology.rights import User
from handfast.services.nats.bus import Bus
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.config import Login, ServiceName, Settings


async def rights_check(settings: Settings) -> Check:
    try:
        for service, login in settings.service_credentials.items():
            if subject := await _first_barred(settings, service, login):
                detail = f"NATS does not let {login.user or f'the {service} service'} write {subject}."
                return failed("rights", detail, AFTER_AN_UPGRADE)
    except Refusal as refusal:
        return unknown("rights", f"{refusal.cause} [{refusal.code}]", refusal.remedy)
    return ok("rights", f"Nothing bars a slot of these services: {', '.join(settings.service_credentials)}.")


async def _first_barred(settings: Settings, service: ServiceName, login: Login) -> str | None:
    async with Bus(settings.nats, login, settings.tls).running() as store:
        await retry_until_timeout(store.end)
        for subject in User(service, (Role(service),), tuple(settings.systems)).slots():
            found = await retry_until_timeout(partial(probe, store.connection, subject))
            if found == "denied" or (found == "unheard" and store.version == LATEST):
                return subject
    return None
