"""Serving the console, and the decisions that it may make for a signed-in person."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from handfast.console.context import ConsoleContext, Filled
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Finding
from handfast.events.run.state import continuation_id
from handfast.operations.people import decisions
from handfast.operations.runs import running as runs
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.revisions import carried_on, check_unmoved, told
from handfast.operations.runs.statuses import open_index
from handfast.operations.session import Client, Session, StrPath, find_run
from handfast.services.runtime.worker import background
from handfast.services.site.config import SERVICES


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
        context = ConsoleContext(node, client.settings, index, indexer, _Decisions(client))
        ticket = _ticket(client, context, person)
        link = ticket and f"{listener.url}/sign-in?ticket={ticket}"
        async with background(indexer.follow()), background(context.search.keep_up()):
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


@dataclass(frozen=True)
class _Decisions:
    client: Client

    async def approve(self, key: PrivateKey, run_id: str, step: str, question: str, form: Filled) -> None:
        await decisions.approve(
            self.client, run_id, step, question=question, note=form.note, revision=form.revision, person=key
        )

    async def decline(self, key: PrivateKey, run_id: str, step: str, question: str, form: Filled) -> None:
        await decisions.decline(
            self.client, run_id, step, question=question, note=form.note, revision=form.revision, person=key
        )

    async def reconcile(
        self, key: PrivateKey, run_id: str, step: str, finding: Finding, executor_stopped: bool, form: Filled
    ) -> None:
        await decisions.reconcile(
            self.client,
            run_id,
            step,
            finding,
            note=form.note,
            executor_stopped=executor_stopped,
            revision=form.revision,
            person=key,
        )

    async def cancel(self, key: PrivateKey, run_id: str, form: Filled) -> None:
        await decisions.cancel(self.client, run_id, note=form.note, revision=form.revision, person=key)

    async def resume(self, key: PrivateKey, run_id: str, form: Filled) -> str:
        async with self.client.open_log() as host:
            later = await host.node.follower.run(continuation_id(run_id))
            check_unmoved(await find_run(host.node, run_id), form.revision, whole_run=True)
            if later is None or form.revision is None:
                if await runs.continue_run(self.client, run_id, person=key) == run_id:
                    return run_id
                later = await find_run(host.node, continuation_id(run_id))
                if later.closure:
                    raise Refusal("resume.closed", told(later, [later.closure]), "Start a new run.")
                if later.request.key_id == key.id or form.revision is None:
                    return later.id
            raise Refusal("run.changed", carried_on(later), "See how it went on.")

    def unserved(self) -> bool:
        return bool(self.client.services_to_start(SERVICES))
