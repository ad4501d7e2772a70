"""What an operator does: set up, serve, revoke, sign for a restore, erase."""

import asyncio
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

from handfast.api.session import DEFAULT_CONFIG, Session, StrPath
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.bodies import Erased, Restored, Revoked
from handfast.events.slots import Address, Slot
from handfast.services.runtime import locks
from handfast.services.runtime.config import SERVICES, Config
from handfast.services.runtime.files import write_bytes
from handfast.services.runtime.keyring import make_development_keys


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


async def serve(session: Session, services: Iterable[str] = (), *, on_ready: Callable[[], None] | None = None) -> None:
    """Run the named services, or all four, until cancelled."""
    wanted = set(services) or set(SERVICES)
    if unknown := wanted.difference(SERVICES):
        raise Refusal("serve.unknown", f"There is no service {min(unknown)!r}.", f"Use {', '.join(SERVICES)}.")
    settings = session._settings
    names = [name for name in SERVICES if name in wanted]
    session._keys.trust()
    with ExitStack() as serving:
        for name in names:
            session._keys.signing(Role(name))
            if settings.embedded:  # Tells other commands not to start their own.
                serving.enter_context(await locks.lock(session._serving_lock(name), shared=True))
        if settings.embedded:
            async with session._using() as host:
                await host.start(names)
        else:
            for name in names:
                login = settings.service_credentials.get(name, settings.credentials)
                await (await session._host(login)).start([name])
        if on_ready is not None:
            on_ready()
        while True:
            await asyncio.sleep(1)
            for host in session._hosts.values():
                host.check_connected()


async def revoke(session: Session, admission_id: str) -> None:
    """Withdraw an admission everywhere. No claim that the log orders after this leads to an action."""
    admission_id = admission_id.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", admission_id):
        cause = f"{admission_id[:64]!r} is not an admission id."
        raise Refusal("revoke.bad_id", cause, "Give the UUID at payload.admission_id in the admission file.")
    async with session._using() as host:
        if admission_id not in host.node.ledger.withdrawn:
            address = Address(Slot.REVOCATION, mark=secrets.token_hex(8))
            await host.node.append(Role.OPERATOR, address, Revoked(admission_id=admission_id))


async def restored(session: Session) -> list[str]:
    """Sign for a log that was restored from an older copy. Returns the runs now in reconciliation."""
    async with session._using() as host:
        node = host.node
        seq = await node.append(Role.OPERATOR, Address(Slot.RESTORE, mark=secrets.token_hex(8)), Restored())
        return [run.id for run in node.ledger.live_runs if any(event.seq == seq for event in run.events)]


async def erase(session: Session, run_id: str) -> None:
    """Destroy a closed run's keys, and with them its values. Its events and receipt still verify."""
    async with session._using() as host:
        run = await session._find(host, run_id)
        if run.live:
            cause = f"Run {run_id} is still open, or awaits reconciliation."
            raise Refusal("erase.open", cause, "Let it end and settle it first.")
        # The event first: a crash in between then leaves keys to erase again, not an unrecorded erasure.
        if not run.erased:
            await host.node.record(Role.OPERATOR, run, None, Erased(), mark=secrets.token_hex(8))
        await host.store.erase_keys(run_id)
