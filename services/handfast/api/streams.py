"""Setting up a new server, which services have no right to do."""

from handfast.api.session import Session


async def create_streams(session: Session) -> None:
    """Make whichever streams the server lacks, with `replicas` copies. On a hub it needs the operator's login."""
    async with session._using():
        pass
