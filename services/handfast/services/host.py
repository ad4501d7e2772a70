"""Puts a process together: its connection, its view of the log, and the services that it runs."""

from collections.abc import AsyncIterator, Container, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.follower import Follower
from handfast.events.jetstream import JetStreamStore
from handfast.services.admission.service import AdmissionService
from handfast.services.executor.journal import FileJournal
from handfast.services.executor.service import REWOUND, Executor
from handfast.services.receipt.service import ReceiptService
from handfast.services.runtime.bus import Bus
from handfast.services.runtime.config import Config, Login, ServiceName
from handfast.services.runtime.keyring import Keyring
from handfast.services.runtime.node import Node, patiently
from handfast.services.runtime.site import Site
from handfast.services.runtime.worker import Service, Worker, background
from handfast.services.verifier.reads import Reads
from handfast.services.verifier.service import Verifier


class Host:
    """Services in one process share its connection and its ledger, and nothing else."""

    def __init__(self, config: Config, bus: Bus, store: JetStreamStore, node: Node) -> None:
        self.config = config
        self.bus = bus
        self.store = store
        self.node = node
        self.workers: dict[ServiceName, Worker] = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: Config, keys: Keyring, urls: tuple[str, ...], login: Login | None
    ) -> AsyncIterator["Host"]:
        bus = Bus(urls, login, config.settings.tls)
        async with AsyncExitStack() as stack:
            store = await stack.enter_async_context(bus.running())
            follower = Follower(store, bus, keys.trust)
            bus.on_interruption = follower.interrupted
            await patiently(lambda: store.create(config.settings.replicas))
            await patiently(follower.start)
            await stack.enter_async_context(background(follower.keep_up()))
            await patiently(follower.catch_up)
            host = cls(config, bus, store, Node(follower, keys))
            stack.push_async_callback(host.drain)
            yield host

    async def start(self, names: Iterable[ServiceName], own_runs: Container[str] | None = None) -> None:
        """Start the named services, unless they run here already. A command names its `own_runs`."""
        services = {name: self._build(name) for name in names if name not in self.workers}
        for name, service in services.items():
            self.workers[name] = Worker(service, own_runs)
        try:
            for service in services.values():
                # A command would wait for ever. A server stays up, and tells the operator.
                if own_runs is not None and isinstance(service, Executor) and await service.log_is_rewound():
                    raise Refusal.of(REWOUND)
                if isinstance(service, ReceiptService):
                    await self.bus.answer_checkpoint_requests(service.fresh_checkpoint)
        except BaseException:
            for name in services:
                await self.workers.pop(name).drain()
            raise
        for name in services:
            self.workers[name].start()

    def check_connected(self) -> None:
        """Lost links are retried without limit. This is for a server that has turned us away."""
        if self.bus.closed.is_set():
            cause = "The NATS server closed the connection, and refuses a new one."
            raise Refusal("nats.closed", cause, "Check its log, and `credentials` in deploy.yaml.")

    async def drain(self) -> None:
        # The executor first, so that the others can still check and close what it finishes.
        for name in sorted(self.workers, key=lambda name: name != "executor"):
            await self.workers.pop(name).drain()

    def _build(self, name: ServiceName) -> Service:
        node, settings = self.node, self.config.settings
        node.signer(Role(name))
        if name == "admission":
            return AdmissionService(node, settings)
        if name == "receipt":
            return ReceiptService(node, settings)
        systems = self.config.access("act" if name == "executor" else "read")
        for system in systems:
            node.signer(Role(name), system)
        if name == "verifier":
            return Verifier(node, Site(settings), Reads(systems))
        return Executor(node, Site(settings), systems, FileJournal(settings.data_dir / "claims.db"))
