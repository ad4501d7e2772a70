"""A program's or a command's hold on one deployment. It connects only when something needs the log."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from handfast.contracts.refusal import Refusal
from handfast.events.log.slots import RUN_ID
from handfast.events.log.store import Unavailable
from handfast.events.run.ledger import Applied
from handfast.events.run.state import Run, Step
from handfast.services.nats.embedded import EmbeddedServer
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.runtime.worker import background
from handfast.services.site import locks
from handfast.services.site.config import SERVICES, Config, Login, ServiceName
from handfast.services.site.keyring import Keyring

if TYPE_CHECKING:
    from handfast.services.host import Host

StrPath: TypeAlias = str | PathLike[str]

DEFAULT_CONFIG = "deploy.yaml"


@asynccontextmanager
async def connect(
    config: StrPath = DEFAULT_CONFIG, *, code: Mapping[str, object] | None = None
) -> AsyncIterator["Session"]:
    """Open a session. Leaving it lets actions in flight finish, and stops whatever it started.

    `code` overrides settings under `code:` in deploy.yaml, for the services that this session starts.
    """
    session = Session(Config.load(Path(config)).with_code(code or {}))
    interrupted = False
    try:
        yield session
    except (asyncio.CancelledError, KeyboardInterrupt):
        interrupted = True
        raise
    finally:
        await session._close(wait_for_others=not interrupted)


class Session:
    """Pass it to the functions of `handfast.api`. It has no public members of its own."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._settings = config.settings
        self._own_runs: set[str] = set()
        self._upgrades: bool | None = None  # Whether opening the log upgrades it. By default, if `_is_alone`.
        self._server: EmbeddedServer | None = None
        self._hosts: dict[Login | None, Host] = {}
        self._changed: dict[str, set[asyncio.Event]] = {}
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    @cached_property
    def _keys(self) -> Keyring:
        return Keyring(self._settings)

    @asynccontextmanager
    async def _using(self, *needed: ServiceName, fresh: bool = True) -> AsyncIterator["Host"]:
        """The log, for the length of one operation, with the services that it needs running."""
        self._keys.trust()  # Refuse a missing trust file before starting any server.
        async with AsyncExitStack() as stack:
            if self._settings.embedded:
                self._server = self._server or EmbeddedServer(self._settings)
                await stack.enter_async_context(self._server.in_use())
            host = await self._host(self._settings.credentials)
            if fresh:
                await retry_until_timeout(host.node.follower.catch_up)
            await self._provide(host, needed)
            try:
                yield host
            except Unavailable as outage:
                remedy = "Try again when the server is back. Repeating a command with its --key is safe."
                raise Refusal("nats.unavailable", f"The log does not answer: {outage}.", remedy) from None

    async def _host(self, login: Login | None) -> "Host":
        from handfast.services.host import Host  # FastStream is slow to import, and auditors never need it.

        async with self._opening:
            if login not in self._hosts:
                urls, used = self._settings.nats, login
                if self._server is not None:
                    endpoint = await self._server.attach()
                    urls, used = (endpoint.url,), endpoint.login
                    await self._stack.enter_async_context(background(self._server.keep_alive()))
                upgrade = self._is_alone() if self._upgrades is None else self._upgrades
                opening = Host.open(self._config, self._keys, urls, used, upgrade=upgrade)
                host = await self._stack.enter_async_context(opening)
                host.node.follower.listeners.append(self._on_applied)
                self._hosts[login] = host
            return self._hosts[login]

    def _is_alone(self) -> bool:
        """An older `serve` would stop at an upgrade, and a command would then wait for it in vain."""
        return self._settings.embedded and not any(locks.is_held(self._serving_lock(name)) for name in SERVICES)

    def _to_start(self, needed: Iterable[ServiceName]) -> list[ServiceName]:
        """Those of the needed services that are ours to start. Where `serve` runs, saves are left to it."""
        names = list(needed)
        if not names or not self._settings.embedded:
            return []
        served = [name for name in SERVICES if locks.is_held(self._serving_lock(name))]
        return [] if served and "executor" in names else [name for name in names if name not in served]

    async def _provide(self, host: "Host", needed: Iterable[ServiceName]) -> None:
        if names := self._to_start(name for name in needed if name not in host.workers):
            async with self._opening:
                await host.start(names, self._own_runs)

    def _serving_lock(self, name: ServiceName) -> Path:
        return self._settings.data_dir / f"{name}.lock"

    async def _until(
        self, host: "Host", run_id: str, done: Callable[[Run], bool], needed: Iterable[ServiceName] = ()
    ) -> Run:
        """Wait until a run is as `done` wants it. `done` is asked at each change, and every second."""
        changed = asyncio.Event()
        self._changed.setdefault(run_id, set()).add(changed)
        self._own_runs.add(run_id)
        try:
            while not done(run := await self._find(host, run_id)):
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await changed.wait()
                if not changed.is_set():
                    host.bus.check_connected()
                    if bar := host.node.follower.bar:
                        raise Refusal.of(bar)
                    await self._provide(host, needed)  # The `serve` that we relied on may have gone.
                changed.clear()
            return run
        finally:
            self._changed[run_id].discard(changed)
            if not self._changed[run_id]:
                del self._changed[run_id]
                self._own_runs.discard(run_id)

    def _on_applied(self, applied: Applied) -> None:
        for run in applied.runs:
            for changed in self._changed.get(run.id, ()):
                changed.set()

    async def _find(self, host: "Host", run_id: str) -> Run:
        follower = host.node.follower
        run = await retry_until_timeout(lambda: follower.run(run_id)) if RUN_ID.fullmatch(run_id) else None
        follower.ledger.check_judged()
        if run is None:
            raise Refusal("run.unknown", f"There is no run {run_id[:64]!r}.", "`handfast status` lists the runs.")
        return run

    async def _find_step(self, host: "Host", run_id: str, name: str) -> tuple[Run, Step]:
        run = await self._find(host, run_id)
        if name not in run.steps:
            cause = f"Run {run_id} has no step {name[:128]!r}."
            raise Refusal("run.unknown_step", cause, f"Its steps are: {', '.join(run.steps)}.")
        return run, run.steps[name]

    async def _close(self, *, wait_for_others: bool) -> None:
        try:
            await self._stack.aclose()
        finally:
            if self._server is not None:
                await self._server.release(wait=wait_for_others)
