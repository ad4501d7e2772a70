"""Setting up or upgrading a server's streams, which services have no right to do."""

from functools import partial

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.slots import Address, Slot
from handfast.events.log.versions import LATEST
from handfast.operations.deployment.rights_probe import AFTER_AN_UPGRADE, probe
from handfast.operations.session import Client, Session
from handfast.services.nats.jetstream import LOG_STREAM
from handfast.services.nats.stream_admin import administering
from handfast.services.nats.stream_settings import version_of
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.config import Settings


async def create_streams(session: Session) -> None:
    """Make whichever streams the server lacks, with `replicas` copies, and upgrade the log's in place.

    Hosts of an older version then write nothing more. On a hub it needs the operator's login.
    """
    client = Client.of(session)
    if not client.settings.embedded:
        await _check_rights_are_upgraded(client.settings)
    client.upgrade_log = True
    async with client.open_log() as host:  # Opening the log makes its own streams.
        await retry_until_timeout(host.store.upgrade)  # The session may have been open already.
        if host.node.has_keys_to_announce:
            await host.node.announce(Role.OPERATOR)
        await retry_until_timeout(partial(host.store.create_notices, client.settings.replicas))


async def _check_rights_are_upgraded(settings: Settings) -> None:
    """Under the old rights, an upgraded log would stop the old hosts and the new ones alike."""
    async with administering(settings) as admin:
        log = await retry_until_timeout(partial(admin.store.describe, LOG_STREAM))
        if log is None or version_of(log["config"]) >= LATEST:
            return
        if await retry_until_timeout(partial(probe, admin.connection, Address(Slot.ANNOUNCEMENT).subject)) == "denied":
            cause = f"NATS does not let this login write the slots of version {LATEST}, so the log is left as it is."
            raise Refusal(
                "nats.old_rights", cause, f"Use the operator's deploy.yaml. If this is it: {AFTER_AN_UPGRADE}"
            )
