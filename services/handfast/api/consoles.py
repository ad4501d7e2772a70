"""Serving the console, and the decisions that it may make for a signed-in person."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from handfast.api import people, runs
from handfast.api.requests import Person, acting_as
from handfast.api.session import Session, StrPath
from handfast.api.statuses import open_index
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.bodies import Finding
from handfast.services.console.office import Office
from handfast.services.runtime.config import SERVICES
from handfast.services.runtime.indexer import Indexer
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
    from handfast.services.console.app import build_app  # FastAPI is slow to import.
    from handfast.services.console.server import Listener

    tls = (Path(tls_cert), Path(tls_key or tls_cert)) if tls_cert else None
    with Listener(host, port, url, tls) as listener, open_index(session) as index:
        async with session._using() as hosted:
            node = hosted.node
        if rebuild:
            index.clear()
        indexer = Indexer(index, node.follower, hosted.store)
        office = Office(node, session._settings, index, indexer, _Decisions(session))
        ticket = _ticket(session, office, person)
        link = ticket and f"{listener.url}/sign-in?ticket={ticket}"
        async with background(indexer.follow()), background(office.search.keep_up()):
            ready = None if on_ready is None else lambda: on_ready(listener.url, link)
            await listener.serve(build_app(office, listener.origins), ready, hosted.bus.check_connected)


def _ticket(session: Session, office: Office, person: Person) -> str | None:
    """In production only on request, because whoever reads a service's output could use it."""
    if person is None and session._settings.production:
        return None
    try:
        return office.sign_ins.ticket(acting_as(office.node, person).signer(Role.PERSON))
    except Refusal:
        if person is not None:
            raise
        return None


@dataclass(frozen=True)
class _Decisions:
    session: Session

    async def approve(self, key: PrivateKey, run_id: str, step: str, question: str, note: str) -> None:
        await people.approve(self.session, run_id, step, question=question, note=note, person=key)

    async def decline(self, key: PrivateKey, run_id: str, step: str, note: str) -> None:
        await people.decline(self.session, run_id, step, note=note, person=key)

    async def reconcile(
        self, key: PrivateKey, run_id: str, step: str, finding: Finding, note: str, executor_stopped: bool
    ) -> None:
        await people.reconcile(
            self.session, run_id, step, finding, note=note, executor_stopped=executor_stopped, person=key
        )

    async def cancel(self, key: PrivateKey, run_id: str, note: str) -> None:
        await people.cancel(self.session, run_id, note=note, person=key)

    async def resume(self, key: PrivateKey, run_id: str) -> str:
        return await runs.carry_on(self.session, run_id, person=key)

    def unserved(self) -> bool:
        return bool(self.session._to_start(SERVICES))
