"""Serving the console, and the decisions that it may make for a signed-in person."""

from collections.abc import Callable
from pathlib import Path

from handfast.console.context import ConsoleContext
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.statuses import open_index
from handfast.operations.session import Client, Session, StrPath
from handfast.services.lookout.lookout import Lookout
from handfast.services.runtime.worker import background


async def console(
    session: Session,
    *,
    host: str = "127.0.0.1",
    port: int = 8470,
    url: str | None = None,
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    rebuild: bool = False,
    person: Person = None,
    on_ready: Callable[[str, str | None], None] | None = None,
) -> None:
    """Serve the console until cancelled. It starts no executor.

    `on_ready` gets its address and, if there is a `person` key here, a link that signs its holder in once.
    """
    from handfast.console.app import build_app  # FastAPI is slow to import.
    from handfast.console.server import Listener

    client = Client.of(session)
    tls = (Path(tls_cert), Path(tls_key or tls_cert)) if tls_cert else None
    with Listener(host, port, url, tls) as listener, open_index(client) as index:
        async with client.open_log() as hosted:
            node = hosted.node
        if rebuild:
            index.clear()
        indexer = Indexer(index, node.follower, hosted.store)
        context = ConsoleContext(client, node, index, indexer, Lookout(client.settings, hosted.bus, node))
        ticket = _ticket(client, context, person)
        link = ticket and f"{listener.url}/sign-in?ticket={ticket}"
        async with (
            background(indexer.follow()),
            background(context.keep_opening()),
            context.lookout.watching(hearing=True),
            background(context.batches.keep_going()),
        ):
            ready = None if on_ready is None else lambda: on_ready(listener.url, link)
            await listener.serve(build_app(context, listener.origins), ready, hosted.bus.check_connected)


def _ticket(client: Client, context: ConsoleContext, person: Person) -> str | None:
    """In production only on request, because whoever reads a service's output could use it."""
    if person is None and client.settings.production:
        return None
    try:
        return context.sign_ins.ticket(acting_as(context.node, person).signer(Role.PERSON))
    except Refusal:
        if person is not None:
            raise
        return None
