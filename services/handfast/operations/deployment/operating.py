"""What an operator does: set up, serve, revoke, acknowledge junk, erase."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from importlib.resources import files
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from handfast.contracts.code.manifest import Oid
from handfast.contracts.encoding import Uuid
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import MAX_NOTE_CHARACTERS, Acknowledged, Revoked
from handfast.operations.archives.erasing import check_reaches_copies, destroy, erase_anywhere
from handfast.operations.archives.reading import folder_of, reach_run
from handfast.operations.deployment.archiving.commands import keep_archiving, recover
from handfast.operations.runs.statuses import forget_here
from handfast.operations.session import DEFAULT_CONFIG, Client, Session, StrPath
from handfast.services.nats.batches import batch_events
from handfast.services.receipt.erasure import copies_of, erase_batch
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.runtime.worker import background
from handfast.services.site import locks
from handfast.services.site.config import SERVICES, Config
from handfast.services.site.files import write_bytes
from handfast.services.site.keyring import make_development_keys


def init(config: StrPath = DEFAULT_CONFIG) -> list[Path]:
    """Write a starter `deploy.yaml`, development keys and `trust.json`, where there are none.

    Returns what it wrote. It never replaces a file.
    """
    path, written = Path(config), []
    if not path.exists():
        write_bytes(path, files(__package__).joinpath("deploy.yaml").read_bytes())
        written.append(path)
    settings = Config.load(path).settings
    if make_development_keys(settings):
        written += [settings.data_dir / "keys", settings.trust_path]
    return written


async def serve(
    session: Session,
    services: Iterable[str] = (),
    *,
    listen: str | None = None,
    on_ready: Callable[[], None] | None = None,
) -> None:
    """Run the named services, or all four, until cancelled. `listen` is HOST:PORT for health and metrics."""
    client = Client.of(session)
    wanted = set(services) or set(SERVICES)
    if unknown := wanted.difference(SERVICES):
        raise Refusal("serve.unknown", f"There is no service {min(unknown)!r}.", f"Use {', '.join(SERVICES)}.")
    settings = client.settings
    names = [name for name in SERVICES if name in wanted]
    client.keys.trust()
    archive = settings.archive
    schedule = archive if archive and archive.older_than_days is not None and "receipt" in names else None
    if schedule:
        await recover(client, schedule)
    async with AsyncExitStack() as serving:
        endpoints = None
        if listen is not None:
            from handfast.services.telemetry.health import Endpoints  # A web server is slow to import.

            endpoints = Endpoints(names)
            await serving.enter_async_context(endpoints.listening(listen))
        for name in names:
            client.keys.signing(Role(name))
            if settings.embedded:  # Tells other commands not to start their own.
                serving.enter_context(await locks.lock(client.serving_lock(name), shared=True))
        if settings.embedded:
            client.upgrade_log = True
            async with client.open_log() as host:
                hosts = dict.fromkeys(names, host)
        else:
            logins = {name: settings.service_credentials.get(name, settings.credentials) for name in names}
            hosts = {name: await client.host_for(login) for name, login in logins.items()}
        for host in dict.fromkeys(hosts.values()):
            if endpoints is not None:
                endpoints.cover(host)
            await host.start(name for name in names if hosts[name] is host)
        if schedule:
            await serving.enter_async_context(background(keep_archiving(client, hosts["receipt"], schedule)))
        if on_ready is not None:
            on_ready()
        while True:
            await asyncio.sleep(1)
            for host in client.hosts.values():
                host.bus.check_connected()


async def revoke(session: Session, admission_id: str, *, code: bool = False) -> None:
    """Withdraw an admission everywhere. No claim that the log orders after this leads to an action.

    `code` says that it admits sealed code. Such an id may be almost any word, so a typo cannot be noticed.
    """
    admission_id = admission_id.strip() if code else admission_id.strip().lower()
    try:
        TypeAdapter(Oid if code else Uuid).validate_python(admission_id)
    except ValidationError:
        cause = f"{admission_id[:64]!r} is not an admission id."
        remedy = "Give the id at payload.admission_id in the admission file. For sealed code, add --code."
        raise Refusal("revoke.bad_id", cause, remedy) from None
    async with Client.of(session).open_log() as host:
        if admission_id not in host.node.ledger.withdrawn:
            await host.node.publish(Role.OPERATOR, Revoked(admission_id=admission_id))


async def acknowledge(session: Session, entry: int, note: str) -> None:
    """Sign that a rejected entry has been looked into. It still counts for nothing, and `replay` can pass again.

    The note is for auditors, so it is stored in the clear.
    """
    if not 0 < len(note := note.strip().encode(errors="replace").decode()) <= MAX_NOTE_CHARACTERS:
        cause = f"An acknowledgement needs a note of 1 to {MAX_NOTE_CHARACTERS} characters."
        raise Refusal("acknowledge.bad_note", cause, "Say what the entry is, and who wrote it.")
    async with Client.of(session).open_log() as host:
        ledger = host.node.ledger
        stored = await retry_until_timeout(lambda: host.store.at(entry)) if 0 < entry <= ledger.position else None
        if stored is None or not await retry_until_timeout(lambda: host.node.follower.is_rejected(stored)):
            cause = f"The log has no rejected entry {entry}."
            raise Refusal("acknowledge.not_rejected", cause, "Give the entry's number from `replay`, not its line.")
        await host.node.publish(Role.OPERATOR, Acknowledged(entry=entry, fingerprint=stored.fingerprint, note=note))


async def erase(session: Session, run_id: str) -> list[str]:
    """Destroy a closed run's keys, and with them its values. Its events and receipt still verify.

    Returns the runs before and after it in a line of continuations that still hold copies of its inputs.
    The log's copy of each worklist that it was a row of goes too. Given a batch's id, it destroys only that copy.
    For what has been archived, the session needs the archive's folder.
    """
    client = Client.of(session)
    async with client.open_log() as host:
        node, store, folder = host.node, host.store, folder_of(client)
        events = [event for event in await batch_events(node, store) if event.body.batch == run_id]
        run = None if events else await reach_run(node, run_id, folder)
        copies, kept = await copies_of(node, store, run) if run else [events], []
        await check_reaches_copies(node, store, [event for batch in copies for event in batch], folder)
        if run:
            kept = await erase_anywhere(node, store, run, folder)
            forget_here(client, run)
        for batch in copies:
            await erase_batch(node, store, Role.OPERATOR, batch)
            destroy(folder, batch[0].body.batch)
        return kept
