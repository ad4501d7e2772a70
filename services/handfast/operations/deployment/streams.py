"""Setting up or upgrading a server's streams, which services have no right to do."""

from functools import partial

from handfast.contracts.trust import Role
from handfast.operations.session import Client, Session
from handfast.services.runtime.retry import retry_until_timeout


async def create_streams(session: Session) -> None:
    """Make whichever streams the server lacks, with `replicas` copies, and upgrade the log's in place.

    Hosts of an older version then write nothing more. On a hub it needs the operator's login.
    """
    client = Client.of(session)
    client.upgrade_log = True
    async with client.open_log() as host:  # Opening the log makes its own streams.
        await retry_until_timeout(host.store.upgrade)  # The session may have been open already.
        if host.node.has_keys_to_announce:
            await host.node.announce(Role.OPERATOR)
        await retry_until_timeout(partial(host.store.create_notices, client.settings.replicas))
