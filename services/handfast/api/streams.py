"""Setting up a new server, which services have no right to do."""

from functools import partial

from handfast.api.session import Session
from handfast.services.runtime.node import patiently


async def create_streams(session: Session) -> None:
    """Make whichever streams the server lacks, with `replicas` copies. On a hub it needs the operator's login."""
    from handfast.services.receipt.board import Board

    async with session._using() as host:  # Opening the log makes its own streams.
        await patiently(partial(Board(host.bus.broker.connection).create, session._settings.replicas))
