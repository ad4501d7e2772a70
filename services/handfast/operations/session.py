"""A connection to one deployment: `Session` is the public handle, and `Client` is what operations use."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from handfast.contracts.refusal import Refusal
from handfast.events.log.slots import RUN_ID, Address, Slot, of_slot
from handfast.events.log.store import Closed, Unavailable
from handfast.events.run.ledger import Applied
from handfast.events.run.prefixes import MAX_CANDIDATES, PREFIX, ambiguous
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.nats.embedded import EmbeddedServer
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.runtime.worker import background
from handfast.services.site import locks
from handfast.services.site.config import SERVICES, Config, Login, ServiceName
from handfast.services.site.keyring import Keyring

if TYPE_CHECKING:
    from handfast.services.host import Host

_IDLE_LOOKS_A_SECOND = 50  # Over all runs, or a thousand that wait would keep a core busy.
_LONG_IN_LINE = timedelta(seconds=3)  # Every step is in line for a moment, which nobody needs explained.

StrPath: TypeAlias = str | PathLike[str]

DEFAULT_CONFIG = "deploy.yaml"


class Session:
    """Pass it to the functions of `handfast.api`. It has no public members of its own."""


@asynccontextmanager
async def connect(
    config: StrPath = DEFAULT_CONFIG, *, code: Mapping[str, object] | None = None, archive: StrPath | None = None
) -> AsyncIterator[Session]:
    """Open a session. Leaving it lets actions in flight finish, and stops whatever it started.

    `code` overrides settings under `code:` in deploy.yaml, for the services that this session starts.
    `archive` is a folder that `handfast archive` wrote. Its runs can then be read, exported and erased.
    """
    client = Client(Config.load(Path(config)).with_code(code or {}))
    client.archive_dir = None if archive is None else Path(archive)
    interrupted = False
    try:
        yield client
    except (asyncio.CancelledError, KeyboardInterrupt):
        interrupted = True
        raise
    finally:
        await client.close(wait_for_others=not interrupted)


class Client(Session):
    """A deployment's settings, keys and log. It connects only when an operation needs the log."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.settings = config.settings
        self.own_runs: set[str] = set()  # Submitted or awaited here. Our services take up other runs after a delay.
        self.upgrade_log: bool | None = None  # Whether opening the log upgrades it. By default, if `_is_alone`.
        self.archive_dir: Path | None = None  # In place of the one that deploy.yaml names.
        self.hosts: dict[Login | None, Host] = {}
        self._server: EmbeddedServer | None = None
        self._changed: dict[str, dict[asyncio.Event, Callable[[Run], bool] | None]] = {}
        self._starts_services = True
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    @staticmethod
    def of(session: Session) -> "Client":
        if not isinstance(session, Client):
            raise TypeError(f"Expected the session from `async with connect() as session`, not {type(session)}.")
        return session

    @cached_property
    def keys(self) -> Keyring:
        return Keyring(self.settings)

    @asynccontextmanager
    async def open_log(self, *needed: ServiceName, fresh: bool = True, whole: bool = True) -> AsyncIterator["Host"]:
        """Use the log for one operation, with the `needed` services running. If `fresh`, read to its end first.

        An operation that looks only at runs which it names need not have the `whole` ledger.
        """
        self.keys.trust()  # Refuse a missing trust file before starting any server.
        async with AsyncExitStack() as stack:
            if self.settings.embedded:
                self._server = self._server or EmbeddedServer(self.settings)
                await stack.enter_async_context(self._server.in_use())
            will_serve = not self.hosts and bool(self.services_to_start(needed))
            host = await self.host_for(self.settings.credentials, whole=whole or will_serve)
            if fresh:
                host.node.follower.refresh_trust()
                await retry_until_timeout(host.node.follower.catch_up)
            await self.start_services(host, needed)
            try:
                yield host
            except Closed:
                raise
            except Unavailable as outage:
                remedy = "Try again when the server is back. Repeating a command with its --key is safe."
                raise Refusal("nats.unavailable", f"The log does not answer: {outage}.", remedy) from None

    async def host_for(self, login: Login | None, *, whole: bool = True) -> "Host":
        """The connection that uses this NATS login, opened on first use."""
        from handfast.services.host import Host  # Auditors never need it.

        async with self._opening:
            if login not in self.hosts:
                urls, used = self.settings.nats, login
                if self._server is not None:
                    endpoint = await self._server.attach()
                    urls, used = (endpoint.url,), endpoint.login
                    await self._stack.enter_async_context(background(self._server.keep_alive()))
                upgrade = self._is_alone() if self.upgrade_log is None else self.upgrade_log
                opening = Host.open(self.config, self.keys, urls, used, upgrade=upgrade, whole=whole)
                host = await self._stack.enter_async_context(opening)
                host.node.follower.listeners.append(self._on_applied)
                self.hosts[login] = host
            host = self.hosts[login]
        if whole:
            await retry_until_timeout(host.node.follower.widen)
        return host

    def _is_alone(self) -> bool:
        """An older `serve` would stop at an upgrade, and a command would then wait for it forever."""
        return self.settings.embedded and not any(locks.is_held(self.serving_lock(name)) for name in SERVICES)

    def starting_no_service(self) -> "Client":
        """The same open log, for a caller that leaves all work to `serve`, even while none is running."""
        other = copy.copy(self)
        other._starts_services = False  # noqa: SLF001
        return other

    def services_to_start(self, needed: Iterable[ServiceName]) -> list[ServiceName]:
        """Those of the needed services that this process must run itself. Where `serve` runs, saves are left to it."""
        names = list(needed)
        if not names or not self.settings.embedded or not self._starts_services:
            return []
        if "executor" in names:
            return names if self._is_alone() else []
        return [name for name in names if not locks.is_held(self.serving_lock(name))]

    async def start_services(self, host: "Host", needed: Iterable[ServiceName]) -> None:
        if names := self.services_to_start(name for name in needed if name not in host.workers):
            await retry_until_timeout(host.node.follower.widen)
            async with self._opening:
                await host.start(names, self.own_runs)

    def serving_lock(self, name: ServiceName) -> Path:
        return self.settings.data_dir / f"{name}.lock"

    async def wait_until(
        self,
        host: "Host",
        run_id: str,
        condition: Callable[[Run], bool],
        needed: Iterable[ServiceName] = (),
        *,
        names_rivals: bool = False,
        may_hold: Callable[[Run], bool] | None = None,
    ) -> Run:
        """Wait until a run meets `condition`, which is tested at each change, and every second or so.

        `may_hold` is a quick test of whether a change is worth waking for.
        """
        changed = asyncio.Event()
        self._changed.setdefault(run_id, {})[changed] = may_hold
        self.own_runs.add(run_id)
        try:
            while not condition(run := await find_run(host.node, run_id)):
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(1, len(self._changed) / _IDLE_LOOKS_A_SECOND)):
                        await changed.wait()
                if not changed.is_set():
                    host.bus.check_connected()
                    with suppress(Unavailable):  # A wait outlasts an outage.
                        await host.node.follower.widen_if_stalled()
                        if names_rivals and _is_in_line(host.node, run, _LONG_IN_LINE):
                            await host.node.follower.widen()
                    if bar := host.node.follower.bar:
                        raise Refusal.of(bar)
                    await self.start_services(host, needed)  # The `serve` that we relied on may have gone.
                changed.clear()
            return run
        finally:
            del self._changed[run_id][changed]
            if not self._changed[run_id]:
                del self._changed[run_id]
                self.own_runs.discard(run_id)

    def _on_applied(self, applied: Applied) -> None:
        for run in applied.runs:
            for changed, may_hold in self._changed.get(run.id, {}).items():
                if may_hold is None or may_hold(run):
                    changed.set()

    async def close(self, *, wait_for_others: bool) -> None:
        try:
            await self._stack.aclose()
        finally:
            if self._server is not None:
                await self._server.release(wait=wait_for_others)


async def find_run(node: Node, run_id: str) -> Run:
    """By its id, or by a prefix that no other run has."""
    if PREFIX.fullmatch(run_id):
        run_id = await retry_until_timeout(partial(_completed, node, run_id))
    run = await retry_until_timeout(lambda: node.follower.run(run_id)) if RUN_ID.fullmatch(run_id) else None
    node.ledger.check_judged()
    if run is None:
        raise Refusal("run.unknown", f"There is no run {run_id[:64]!r}.", "`handfast status` lists the runs.")
    return run


async def follow_rivals(node: Node, run: Run) -> None:
    """Whom a step is in line behind is the one thing about a run that only the whole ledger knows."""
    if _is_in_line(node, run):
        await retry_until_timeout(node.follower.widen)


def _is_in_line(node: Node, run: Run, at_least: timedelta = timedelta.min) -> bool:
    permits = (step.permit for step in run.watched.values() if step.may_be_in_line)
    return any(permit and node.now() - permit.seen >= at_least for permit in permits)


async def _completed(node: Node, prefix: str) -> str:
    requests = map(Address.parse, await node.store.subjects(of_slot(Slot.REQUEST)))
    run_ids = [request.run for request in requests if request and request.run.startswith(prefix)]
    archived = await node.follower.archives.runs_beginning(node.ledger.archive, prefix)
    run_ids = sorted(set(run_ids).difference(archived))
    if len(run_ids) <= MAX_CANDIDATES:  # Junk in a request's slot is no run.
        run_ids = [run_id for run_id in run_ids if await node.follower.run(run_id)]
    run_ids += archived
    if len(run_ids) > 1:
        raise ambiguous(prefix, run_ids)
    return run_ids[0] if run_ids else prefix


async def find_step(node: Node, run_id: str, name: str) -> tuple[Run, Step]:
    run = await find_run(node, run_id)
    return run, step_of(run, name)


def step_of(run: Run, name: str) -> Step:
    if name not in run.steps:
        last = {step.child: step for step in run.steps.values()}.values()
        names = [f"{step.child}:1 to {step.name}" if (step.position or 0) > 1 else step.name for step in last]
        cause = f"Run {run.id} has no step {name[:128]!r}."
        raise Refusal("run.unknown_step", cause, f"Its steps are: {', '.join(names)}.")
    return run.steps[name]
