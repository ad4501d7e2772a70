import asyncio
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from handfast.contracts.process.plan import Trial
from handfast.contracts.templates.text import Bindings
from handfast.contracts.trust import Role
from handfast.contracts.values.records import load_exact
from handfast.contracts.values.stored_file import FILE, StoredFile
from handfast.contracts.values.typed import Value
from handfast.events.log.bodies import Acted
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run, Step
from handfast.services.executor.attesting import Attester
from handfast.services.executor.injection import injected
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS, Sender, sender_for
from handfast.services.runtime.acting import Act, ActingService, reported
from handfast.services.runtime.journal import Journal
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import Job
from handfast.services.sandbox.artifacts import get_file
from handfast.services.site.acceptance import Site
from handfast.services.site.access import Access


class Executor(ActingService):
    """Sends capabilities' actions."""

    role = Role.EXECUTOR

    def __init__(
        self,
        node: Node,
        site: Site,
        systems: Mapping[str, Access],
        journal: Journal,
        sender_for: Callable[[str], type[Sender[Any]]] = sender_for,
    ) -> None:
        super().__init__(node, journal)
        self._attester = Attester(node, journal)
        self._site = site
        self._systems = systems
        self._sender_for = sender_for
        self._senders: dict[tuple[str, str], tuple[Sender[Any], asyncio.Semaphore]] = {}

    def log_wide_jobs(self) -> Iterator[Job]:
        return self._attester.log_wide_jobs()

    def _serves(self, step: Step) -> bool:
        return step.lifecycle.reads_back and step.interface.system in self._systems

    async def _prepare(self, run: Run, step: Step, secret: Secret, held: AsyncExitStack) -> Act:
        assert step.permit is not None and step.baseline is not None
        bundle = self._site.bundle_to_start(run, step)
        capability, texts = bundle.capability, secret.texts(step.permit.body.inputs)
        self._systems[capability.system].require(capability.action.needs, f"systems.{capability.system}.act")
        sender, semaphore = self._sender(capability.system, capability.action.kind)
        await held.enter_async_context(semaphore)  # Before the claim, whose deadline waiting would use up.
        inputs = {**capability.bindings(texts, run.step_key(step)).inputs, **await self._files(step, texts, held)}
        identified: Any = load_exact(secret.unbox(step.baseline.body.identified))
        prepare, bindings = partial(sender.prepare, capability.action, bundle=bundle), Bindings(inputs, identified)
        if isinstance(run.plan.parent, Trial) and (fault := run.plan.parent.injection):
            send = await held.enter_async_context(injected(self.node, run, fault, capability, bindings, prepare))
        else:
            send = await held.enter_async_context(prepare(bindings))

        async def act(seconds: float) -> Acted:
            report = await send(seconds)
            seen = {"screen_rank": report.screen_rank, "detail": secret.box_text(report.detail[:MAX_DETAIL_CHARACTERS])}
            return reported(step, report.status, report.summary, report.model_calls).model_copy(update=seen)

        return act

    async def _files(self, step: Step, texts: Mapping[str, str], held: AsyncExitStack) -> dict[str, Value]:
        """Each file parameter, fetched and checked against its digest, as `{name.path}`."""
        paths = {}
        for name, param in step.interface.params.items():
            if param.type == FILE and name in texts:
                folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="handfast-")))
                path = await get_file(self.node.store, StoredFile.parse(texts[name]), folder / name)
                paths[f"{name}.path"] = Value("text", str(path))
        return paths

    def _sender(self, system: str, kind: str) -> tuple[Sender[Any], asyncio.Semaphore]:
        if (system, kind) not in self._senders:
            access = self._systems[system]
            sender = self._sender_for(kind)(access)
            self._senders[system, kind] = sender, asyncio.Semaphore(access.concurrency or sender.concurrency)
        return self._senders[system, kind]

    async def aclose(self) -> None:
        for sender, _ in self._senders.values():
            await sender.aclose()
        await super().aclose()
