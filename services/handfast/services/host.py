"""Puts a process together: its connection, its view of the log, and the services that it runs."""

import asyncio
from collections.abc import AsyncIterator, Container, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from handfast.contracts.refusal import Refusal
from handfast.events.log.slots import NONE
from handfast.events.log.store import Unavailable
from handfast.events.views.troubles import NOTHING_IS_STORED, Trouble
from handfast.services.lookout.lookout import Lookout
from handfast.services.nats.bus import Bus
from handfast.services.nats.feed import LogFeed
from handfast.services.nats.jetstream import JetStreamStore
from handfast.services.nats.presence import MOST_TROUBLES, Beat, keep_beating, our_beat, presence_subject, send_beat
from handfast.services.nats.replicas import hearing_replicas
from handfast.services.runtime.acting import ActingService
from handfast.services.runtime.division import Division
from handfast.services.runtime.follower import REWOUND, Follower
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.runtime.watermark import FILE, FileWatermark
from handfast.services.runtime.worker import Service, Worker, background
from handfast.services.site.config import Config, Login, ServiceName, Side
from handfast.services.site.keyring import Keyring

if TYPE_CHECKING:
    from handfast.services.receipt.notifier import Notifier
    from handfast.services.receipt.service import ReceiptService

_READY_WITHIN_ENTRIES = 1000
_PROBE_S = 2
_SIDES: dict[ServiceName, Side] = {"executor": "act", "verifier": "read"}


class Condition(NamedTuple):
    lag: int | None  # Entries stored and not yet read. None if the log does not answer.
    problems: dict[ServiceName, str | None]  # For each service, the code of what keeps it from working.
    troubles: list[Trouble]


class Host:
    """Services in one process share its connection and its ledger, and nothing else."""

    def __init__(self, config: Config, bus: Bus, store: JetStreamStore, node: Node) -> None:
        self.config = config
        self.bus = bus
        self.store = store
        self.node = node
        self.workers: dict[ServiceName, list[Worker]] = {}
        self.notifier: Notifier | None = None
        self.lookout = Lookout(config.settings, bus, node)
        self._beside_workers = AsyncExitStack()
        self._sharing: set[ServiceName] = set()  # The services that take a share of the runs.

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        config: Config,
        keys: Keyring,
        urls: tuple[str, ...],
        login: Login | None,
        *,
        upgrade: bool = False,
        whole: bool = True,
    ) -> AsyncIterator["Host"]:
        bus = Bus(urls, login, config.settings.tls)
        async with AsyncExitStack() as stack:
            store = await stack.enter_async_context(bus.running())
            watermark = stack.enter_context(closing(FileWatermark(config.settings.data_dir / FILE)))
            feed = LogFeed(store)
            follower = Follower(store, feed, keys.trust, watermark, whole=whole)
            stack.callback(follower.remember)
            bus.on_interruption = feed.on_loss = follower.interrupted
            await retry_until_timeout(lambda: store.create(config.settings.replicas))
            if upgrade:
                await retry_until_timeout(store.upgrade)
            await retry_until_timeout(follower.start)
            await stack.enter_async_context(background(follower.keep_up()))
            await retry_until_timeout(follower.catch_up)
            host = cls(config, bus, store, Node(follower, keys))
            stack.push_async_callback(host.drain)
            yield host

    async def start(self, names: Iterable[ServiceName], own_runs: Container[str] | None = None) -> None:
        """Start the named services, unless they run here already. A command names its `own_runs`."""
        from handfast.services.building import build
        from handfast.services.receipt.service import ReceiptService
        from handfast.services.telemetry.tracing import tracing_of

        services = {
            name: build(name, self.config, self.node, self.lookout) for name in names if name not in self.workers
        }
        built = [service for parts in services.values() for service in parts]
        try:
            # A command would wait for ever. A server stays up, and tells the operator.
            if own_runs is not None and "executor" in services:
                if bar := self.node.follower.bar:
                    raise Refusal.of(bar)
                if any([await retry_until_timeout(partial(_is_rewound, service)) for service in built]):
                    raise Refusal.of(REWOUND)
            for service in built:
                if isinstance(service, ReceiptService):
                    await self._start_reporting(service, serves=own_runs is None)
            if services and own_runs is None:
                await self._beside_workers.enter_async_context(self.lookout.watching(hearing="receipt" in services))
        except BaseException:
            for service in built:
                await service.aclose()
            raise
        for name, parts in services.items():
            if tracing := tracing_of(name):
                self._beside_workers.push_async_callback(asyncio.to_thread, tracing.shutdown)
                if name == "receipt":
                    self.node.follower.listeners.append(tracing.close_runs)
            around, side = tracing.around if tracing else nullcontext, _SIDES.get(name)
            unreachable = [
                str(place[1]) for place in self.config.unset if place[0] == "systems" and place[2:] == (side,)
            ]
            division = await self._join_replicas(name, parts[0]) if own_runs is None else None
            # Not the parts that run code, since a beat does not say which code its host will run.
            self.workers[name] = [
                Worker(part, own_runs, around, unreachable, division if part is parts[0] else None) for part in parts
            ]
            for worker in self.workers[name]:
                worker.start()
            await self._start_beating(name, serves=own_runs is None)

    async def condition(self) -> Condition:
        lag, problems = None, dict[ServiceName, str | None]()
        troubles, seen = self.lookout.troubles, self.lookout.seen  # Of one moment, so that each problem has its cause.
        stopping = next((trouble.code for trouble in troubles if trouble.code in NOTHING_IS_STORED), None)
        try:
            async with asyncio.timeout(_PROBE_S):
                lag = max(await self.store.end() - self.node.ledger.position, 0)
                for name, workers in list(self.workers.items()):
                    behind = lag > _READY_WITHIN_ENTRIES
                    problems[name] = "log.behind" if behind else await _problem(workers) or stopping
        except Refusal as refusal:
            problems = dict.fromkeys(self.workers, refusal.code)
        except (Unavailable, TimeoutError):
            expired = (trouble.code for trouble in seen if trouble.code == "certificate.expired")
            problems = dict.fromkeys(self.workers, stopping or next(expired, "nats.unavailable"))
        return Condition(lag, problems, troubles)

    async def drain(self) -> None:
        # The executor first, so that the others can still check and close what it finishes.
        async with self._beside_workers:
            for name in sorted(self.workers, key=lambda name: name != "executor"):
                if name in self._sharing:  # So that the other replicas need not wait for our silence.
                    self._sharing.remove(name)
                    await send_beat(self.bus, self._subjects(name), self._beat(name, serves=True))
                await asyncio.gather(*(worker.drain() for worker in self.workers.pop(name)))

    async def _join_replicas(self, name: ServiceName, service: Service) -> Division:
        if name in _SIDES or self.node.systems_of(service.role) is None:  # Else its beat would promise too much.
            self._sharing.add(name)
        subjects = self._subjects(name) if name in self._sharing else ()
        return await self._beside_workers.enter_async_context(hearing_replicas(self.bus, subjects))

    def _subjects(self, name: ServiceName) -> list[str]:
        side = _SIDES.get(name)
        systems = [system for system, sides in self.config.settings.systems.items() if side and getattr(sides, side)]
        return [presence_subject(name, system) for system in (systems if side else [NONE])]

    async def _start_beating(self, name: ServiceName, *, serves: bool) -> None:
        beating = keep_beating(self.bus, self._subjects(name), partial(self._beat, name, serves=serves))
        await self._beside_workers.enter_async_context(background(beating))

    def _beat(self, name: ServiceName, *, serves: bool) -> Beat | None:
        settings, follower = self.config.settings, self.node.follower
        if not follower.in_touch:
            return None
        login = settings.service_credentials.get(name, settings.credentials)
        return our_beat(
            login=login.user if login else None,
            serves=serves,
            takes_share=name in self._sharing,
            problem=follower.bar.code if follower.bar else None,
            troubles=self.lookout.seen[:MOST_TROUBLES],
            hears=sorted({heard[:2] for heard in self.lookout.presence.live()}) if name == "receipt" else (),
        )

    async def _start_reporting(self, service: "ReceiptService", *, serves: bool) -> None:
        """The receipt service's work that needs more of NATS than the log."""
        from handfast.services.lookout.herald import keep_telling
        from handfast.services.nats.notice_stream import NoticeStream
        from handfast.services.receipt.closing import answer_closing_requests
        from handfast.services.receipt.notifier import Notifier
        from handfast.services.receipt.retention import keep_erasing

        settings, stack = self.config.settings, self._beside_workers
        await answer_closing_requests(self.bus, service)
        stream = NoticeStream(await self.bus.application())
        self.notifier = Notifier(self.node, self.store, stream, settings)
        if serves:
            self.lookout.writes.append(stream.writes)
            await stack.enter_async_context(background(keep_telling(self.lookout, self.node, stream)))
        stack.push_async_callback(self.notifier.flush)
        await stack.enter_async_context(background(self.notifier.keep_posting()))
        if settings.erase_after_days is not None:
            period = timedelta(days=settings.erase_after_days)
            await stack.enter_async_context(background(keep_erasing(self.node, self.store, period)))


async def _problem(workers: list[Worker]) -> str | None:
    for service in (worker.service for worker in workers):
        try:
            service.node.signer(service.role)
        except Refusal as refusal:
            return refusal.code
        if bar := service.node.follower.bar:
            return bar.code
        if await _is_rewound(service):
            return REWOUND.code
    return None


async def _is_rewound(service: Service) -> bool:
    return isinstance(service, ActingService) and await service.log_is_rewound()
