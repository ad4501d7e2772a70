import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, get_args

from handfast.contracts.capability.actions import Meaning
from handfast.contracts.process.plan import Trial
from handfast.contracts.refusal import Refusal, Transient
from handfast.contracts.templates.text import Bindings
from handfast.contracts.trust import Role
from handfast.contracts.values.records import load_exact
from handfast.contracts.values.stored_file import FILE, StoredFile
from handfast.contracts.values.typed import Value
from handfast.events.log.bodies import MAX_PATIENCE_S, Acted
from handfast.events.run import decisions
from handfast.events.run.attempts import Attempt
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.executor.attesting import Attester
from handfast.services.executor.injection import injected
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS, Report, Sender, sender_for
from handfast.services.runtime.acting import Act, ActingService, reported
from handfast.services.runtime.calls import Calls
from handfast.services.runtime.gate import Gate
from handfast.services.runtime.journal import Journal
from handfast.services.runtime.node import Node
from handfast.services.runtime.patience import Patience
from handfast.services.runtime.worker import Job
from handfast.services.sandbox.artifacts import get_file
from handfast.services.site.acceptance import Site
from handfast.services.site.access import Access

_LATER = "Check the system, then resume the run."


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
        self.calls = Calls()
        self._attester = Attester(node, journal)
        self._site = site
        self._patience = Patience(node, self.role, site)
        self._systems = systems
        self._sender_for = sender_for
        self._senders: dict[tuple[str, str], tuple[Sender[Any], Gate]] = {}

    def log_wide_jobs(self) -> Iterator[Job]:
        return self._attester.log_wide_jobs()

    def _serves(self, step: Step) -> bool:
        return step.lifecycle.reads_back and step.interface.system in self._systems

    async def _prepare(self, run: Run, step: Step, secret: Secret, held: AsyncExitStack) -> Act:
        attempt = step.attempt
        assert attempt.permit is not None and attempt.baseline is not None
        bundle = self._site.bundle_to_start(run, step)
        capability, texts = bundle.capability, secret.texts(attempt.permit.body.inputs)
        self._systems[capability.system].require(capability.action.needs, f"systems.{capability.system}.act")
        sender, gate = self._sender(capability.system, capability.action.kind)
        waiting = partial(self._wait, run, step, attempt) if self._patience.applies(run, step) else None
        await held.enter_async_context(gate.passage(waiting))  # Before the claim, whose deadline waiting would use up.
        failures = gate.failures
        inputs = {**capability.bindings(texts, run.step_key(step)).inputs, **await self._files(step, texts, held)}
        identified: Any = load_exact(secret.unbox(attempt.baseline.body.identified))
        prepare, bindings = partial(sender.prepare, capability.action, bundle=bundle), Bindings(inputs, identified)
        try:
            if isinstance(run.plan.parent, Trial) and (fault := run.plan.parent.injection):
                send = await held.enter_async_context(injected(self.node, run, fault, capability, bindings, prepare))
            else:
                send = await held.enter_async_context(prepare(bindings))
        except Transient as failure:
            gate.failed(failure)
            self.calls.note(capability.system, failure.cause)
            raise

        async def act(seconds: float) -> Acted:
            report = await send(seconds)
            if isinstance(run.plan.parent, Trial):
                report = replace(report, detail=report.detail or report.reply)
            acted = _acted(step, report, secret)
            self.calls.note(capability.system, report.summary if acted.status == "unreachable" else None)
            if acted.status == "unreachable" and report.lasting:
                # Only where it matters: a host of an earlier release does not know the field.
                return acted.model_copy(update={"lasting": waiting is not None})
            if acted.status in ("unreachable", "busy"):
                gate.failed(Transient(f"action.{report.status}", report.summary, _LATER, report.retry_after))
            else:
                gate.worked(failures)
            return acted

        return act

    async def _wait(self, run: Run, step: Step, attempt: Attempt, failure: Transient) -> float:
        """A step leaves the gate's queue when its baseline goes stale, so that it wastes no turn there."""
        left_s = await self._patience.wait(run, step, attempt, failure)
        return min(left_s, decisions.baseline_lasts(attempt, self.node.now()).total_seconds())

    async def _cannot_start(self, run: Run, step: Step, attempt: Attempt, refusal: Refusal) -> None:
        can_pass = isinstance(refusal, Transient) or refusal.reason == decisions.STALE_BASELINE
        if can_pass and decisions.baseline_lasts(attempt, self.node.now()) <= timedelta(0):
            await self._patience.put_off_or_stop(run, step, attempt, refusal.reason)
        else:
            await self._patience.wait_or_stop(run, step, attempt, refusal)

    async def _files(self, step: Step, texts: Mapping[str, str], held: AsyncExitStack) -> dict[str, Value]:
        """Each file parameter, fetched and checked against its digest, as `{name.path}`."""
        paths = {}
        for name, param in step.interface.params.items():
            if param.type == FILE and name in texts:
                folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="handfast-")))
                path = await get_file(self.node.store, StoredFile.parse(texts[name]), folder / name)
                paths[f"{name}.path"] = Value("text", str(path))
        return paths

    def _sender(self, system: str, kind: str) -> tuple[Sender[Any], Gate]:
        if (system, kind) not in self._senders:
            access = self._systems[system]
            sender = self._sender_for(kind)(access)
            self._senders[system, kind] = sender, Gate(access.concurrency or sender.concurrency)
        return self._senders[system, kind]

    async def aclose(self) -> None:
        for sender, _ in self._senders.values():
            await sender.aclose()
        await super().aclose()


def _acted(step: Step, report: Report, secret: Secret) -> Acted:
    status = report.status
    if status in get_args(Meaning) and status not in step.interface.meanings:  # Only an author can give that word.
        status = "failed"
    seen = {
        "screen_rank": report.screen_rank,
        "detail": secret.box_text(report.detail[:MAX_DETAIL_CHARACTERS]),
        "retry_after": min(max(report.retry_after, 0), MAX_PATIENCE_S) if status == "busy" else 0,
    }
    return reported(step, status, report.summary, report.model_calls).model_copy(update=seen)
