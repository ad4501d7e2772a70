import asyncio
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from handfast.contracts.encoding import sha256
from handfast.contracts.plan import Trial
from handfast.contracts.records import load_exact
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates import Bindings
from handfast.contracts.trust import Role
from handfast.events import decisions
from handfast.events.bodies import Acted, Alert, Claimed
from handfast.events.sealing import Secret
from handfast.events.signing import spell_time
from handfast.events.slots import Slot
from handfast.events.state import Run, Step
from handfast.services.executor.injection import injected
from handfast.services.executor.journal import Claim, Journal
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS, Report, Send, Sender, sender_for
from handfast.services.runtime.access import Access
from handfast.services.runtime.node import Node
from handfast.services.runtime.site import Site
from handfast.services.runtime.worker import Job, Service, must_finish, without_values

_REPORTING_TIME_S = 10
_OVERRUN_S = 1  # How long past its time a sender has to stop by itself, and say what it knows.

REWOUND = Reason(
    code="log.rewound",
    cause="The log lacks a claim that this executor has acted on, so it was restored or replaced.",
    remedy="Nothing is sent until an operator runs `handfast restored`, which sends open runs to reconciliation.",
)


class Executor(Service):
    role = Role.EXECUTOR

    def __init__(
        self,
        node: Node,
        site: Site,
        systems: Mapping[str, Access],
        journal: Journal,
        sender_for: Callable[[str], type[Sender[Any]]] = sender_for,
    ) -> None:
        super().__init__(node)
        self._site = site
        self._systems = systems
        self._journal = journal
        self._sender_for = sender_for
        self._senders: dict[tuple[str, str], tuple[Sender[Any], asyncio.Semaphore]] = {}
        self._log_checked_in: int | None = None

    def due(self, run: Run) -> Iterator[Job]:
        for step in run.steps.values():
            if step.interface.system in self._systems and decisions.claimable(run, step):
                yield Job(f"act {step.name}", partial(self._execute, run, step))

    async def log_is_rewound(self) -> bool:
        """Whether the log has lost our latest claim, and no operator has signed for that since."""
        session = self.node.follower.session
        if session != self._log_checked_in:
            claim = await self._journal.latest()
            if claim and claim.restored_at >= self._restored_at():
                entry = await self.node.store.at(claim.seq)
                if entry is None or sha256(entry.data) != claim.digest:
                    return True
            self._log_checked_in = session
        return False

    async def _execute(self, run: Run, step: Step) -> None:
        if await self.log_is_rewound():
            await self.node.record(self.role, run, None, Alert(reason=REWOUND), mark="rewound")
            raise Refusal.of(REWOUND)
        async with AsyncExitStack() as held:
            try:
                secret = await self.node.secret(self.role, run, step)
                send = await self._prepare(run, step, secret, held)
            except Refusal as refusal:
                await self.node.withhold(self.role, run, step, refusal.reason)
                return
            if await self._claim(run, step):
                await self.node.record(self.role, run, step, await self._act(run, step, send, secret))

    async def _prepare(self, run: Run, step: Step, secret: Secret, held: AsyncExitStack) -> Send:
        assert step.permit is not None and step.baseline is not None
        bundle = self._site.bundle_to_start(run, step)
        capability = bundle.capability
        inputs = capability.bindings(secret.texts(step.permit.body.inputs), run.step_key(step)).inputs
        identified: Any = load_exact(secret.unbox(step.baseline.body.identified))
        self._systems[capability.system].require(capability.action.needs, f"systems.{capability.system}.act")
        try:
            sender, room = self._sender(capability.system, capability.action.kind)
            await held.enter_async_context(room)  # Before the claim, whose deadline waiting would use up.
            prepare = partial(sender.prepare, capability.action, bundle=bundle)
            bindings = Bindings(inputs, identified)
            if isinstance(run.plan.parent, Trial) and (fault := run.plan.parent.injection):
                return await held.enter_async_context(injected(self.node, run, fault, capability, bindings, prepare))
            return await held.enter_async_context(prepare(bindings))
        except Refusal:
            raise
        except Exception as error:
            cause = f"The action could not be prepared ({without_values(error)})."
            raise Refusal("action.unprepared", cause, "Check the action and its values.") from None

    async def _claim(self, run: Run, step: Step) -> bool:
        if not decisions.claimable(run, step):
            return False
        ledger, now = self.node.ledger, self.node.now()
        signers = ledger.trust.qualification
        if reason := decisions.before_claim(run, step, signers=signers, withdrawn=ledger.withdrawn, now=now):
            await self.node.withhold(self.role, run, step, reason)
            return False
        # Claim first. A crash after this costs one read of the record. Acting first would leave no
        # trace of the save, and the next executor would make it again.
        must_finish(step.interface.timeout_ms / 1000 + _REPORTING_TIME_S)
        nonce = secrets.token_hex(16)
        await self.node.record(self.role, run, step, Claimed(nonce=nonce), at=now)
        return decisions.won(step, nonce)

    async def _act(self, run: Run, step: Step, send: Send, secret: Secret) -> Acted:
        assert step.claim is not None
        claim = Claim(step.address(Slot.CLAIM).subject, step.claim.seq, step.claim.digest, self._restored_at())
        try:
            first_time = await self._journal.add(claim)
        except Refusal as refusal:
            return Acted(status="withheld", model_calls=0, reason=refusal.reason)
        if not first_time:
            summary = "This executor sent the action before the log was restored, and did not send it again."
            return _acted(step, Report("unanswered", summary), secret)
        ledger, now = self.node.ledger, self.node.now()
        signers = ledger.trust.qualification
        if reason := decisions.before_action(run, step, signers=signers, withdrawn=ledger.withdrawn, now=now):
            return Acted(status="withheld", model_calls=0, reason=reason)
        seconds = (step.deadline - now).total_seconds()
        try:
            async with asyncio.timeout(seconds + _OVERRUN_S):
                report = await send(seconds)
        except Exception as error:
            report = Report("unanswered", f"The action ended without a reply ({without_values(error)}).")
        return _acted(step, report, secret)

    def _sender(self, system: str, kind: str) -> tuple[Sender[Any], asyncio.Semaphore]:
        if (system, kind) not in self._senders:
            access = self._systems[system]
            sender = self._sender_for(kind)(access)
            self._senders[system, kind] = sender, asyncio.Semaphore(access.concurrency or sender.concurrency)
        return self._senders[system, kind]

    def _restored_at(self) -> str:
        return max((spell_time(event.time) for event in self.node.ledger.restores), default="")

    async def aclose(self) -> None:
        for sender, _ in self._senders.values():
            await sender.aclose()
        self._journal.close()


def _acted(step: Step, report: Report, secret: Secret) -> Acted:
    remedy = "Check the system, then resume the run." if report.status == "unreachable" else "The check decides."
    return Acted(
        status=report.status,
        model_calls=report.model_calls if step.interface.may_call_models else 0,
        reason=Reason(code=f"action.{report.status}", cause=report.summary, remedy=remedy),
        screen_rank=report.screen_rank,
        detail=secret.box_text(report.detail[:MAX_DETAIL_CHARACTERS].encode(errors="replace").decode()),
    )
