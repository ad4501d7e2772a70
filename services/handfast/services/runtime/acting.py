"""At most once. Everything that could have an effect goes through here: claim, check again, act, report."""

import asyncio
import secrets
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TypeAlias

from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Acted, ActionStatus, Alert, Claimed
from handfast.events.log.slots import Slot
from handfast.events.log.store import Unavailable
from handfast.events.run import decisions
from handfast.events.run.attempts import Attempt
from handfast.events.run.decisions import DeclareLost, Wait
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import RuledOut, Step
from handfast.services.runtime.follower import REWOUND
from handfast.services.runtime.journal import Claim, Journal
from handfast.services.runtime.lost_claims import is_lost, lost_for
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import Job, Service, must_finish, without_values

_REPORTING_TIME_S = 10
_REDATE_S = 1
_AFTER_AN_OUTAGE_S = 5
_OVERRUN_S = 1  # How long past its time an action has to stop by itself, and say what it knows.


_NOT_REPEATED = Reason(
    code="log.restored",
    cause="It may have been sent before the log went back, so it was not sent again.",
    remedy="Look in the system for that earlier save. A read cannot rule it out: its baseline may already hold it.",
)

# Called at most once, with the seconds that it has. It may leave work that has no effect until after them.
Act: TypeAlias = Callable[[float], Awaitable[Acted | Awaitable[Acted]]]


class ActingService(Service):
    def __init__(self, node: Node, journal: Journal) -> None:
        super().__init__(node)
        self._journal = journal
        self._log_checked_in: int | None = None

    @abstractmethod
    def _serves(self, step: Step) -> bool: ...

    @abstractmethod
    async def _prepare(self, run: Run, step: Step, secret: Secret, held: AsyncExitStack) -> Act:
        """Do all that can have no effect. `Refusal` halts the step. What `held` holds is let go afterwards."""

    async def _cannot_start(self, run: Run, step: Step, attempt: Attempt, refusal: Refusal) -> None:
        await self.node.withhold(self.role, run, step, attempt, refusal.reason)

    def due(self, run: Run) -> Iterator[Job | Wait]:
        for step in run.watched.values():
            ours = decisions.claimable(run, step) and step.lifecycle.actor == self.role and self._serves(step)
            if ours and self._may_claim_on(step.interface.system):
                yield Job.on("act", step, partial(self._execute, run, step))

    def _may_claim_on(self, system: str) -> bool:
        """An executor claims nothing until the log knows its journal, and what any restore lost."""
        journal, restores = self._journal.id, self.node.ledger.restores
        heard = not restores.unanswered_by(journal) and restores.have_heard(system)
        return self.role != Role.EXECUTOR or (self.node.is_enrolled(journal) and heard)

    async def log_is_rewound(self) -> bool:
        """Whether the log has lost our latest claim, and no operator has signed for that since."""
        session = self.node.follower.session
        if session != self._log_checked_in:
            claim = await self._journal.latest()
            unsigned = claim and claim.restored_at >= self.node.ledger.restores.latest_time
            if claim and unsigned and await is_lost(self.node.follower, claim):
                return True
            self._log_checked_in = session
        return False

    async def _execute(self, run: Run, step: Step) -> None:
        attempt = step.attempt
        if await self.log_is_rewound():
            await self.node.record(self.role, run, None, Alert(reason=REWOUND), mark="rewound")
            raise Refusal.of(REWOUND)
        async with AsyncExitStack() as held:
            try:
                repeats = await self._would_repeat(run, step)
                act = await self._prepare(run, step, await self.node.secret(self.role, run, step), held)
            except Unavailable:
                raise
            except Exception as error:
                await self._cannot_start(run, step, attempt, _unprepared(error))
                return
            if await self._claim(run, step, attempt):
                acted = _not_repeated(step) if repeats else await self._act(run, step, act)
                await self.node.record(self.role, run, step, acted, mark=attempt.mark)

    async def _would_repeat(self, run: Run, step: Step) -> bool:
        """Whether a journal holds a claim for the same work that the log has lost, and no person has ruled out."""
        reported_lost = step.can_have_effect and (run.origin, step.name) in self.node.ledger.restores.lost_work
        if reported_lost and step.past.ruled_out == RuledOut():
            return True
        lost = await lost_for(self.node.follower, self._journal, run, step)
        if not all(step.past.ruled_out.covers(claim.generation, claim.digest) for claim in lost):
            return True
        for claim in lost:
            if claim.subject.partition("=")[0] == step.address(Slot.CLAIM).subject:
                await self._journal.remove(claim)
        return False

    async def _claim(self, run: Run, step: Step, attempt: Attempt) -> bool:
        if attempt is not step.attempt or not decisions.claimable(run, step):
            return False
        # Claim first. A crash after this costs one read of the record. Acting first would leave no
        # trace of the save, and the next executor would make it again.
        must_finish(step.interface.timeout_ms / 1000 + _REPORTING_TIME_S)
        nonce = secrets.token_hex(16)
        while attempt.claim is None:
            ledger, now = self.node.ledger, self.node.now()
            signers = ledger.trust.qualification
            reason = decisions.before_claim(run, step, signers=signers, withdrawn=ledger.withdrawn, now=now)
            if reason := reason or decisions.overtaken_by_a_doubt(step, ledger.scopes):
                await self._cannot_start(run, step, attempt, Refusal.of(reason))
                break
            # The deadline counts from the claim's date, so one that sat out an outage would arrive expired.
            with suppress(TimeoutError):
                async with asyncio.timeout(_REDATE_S):
                    await self.node.record(self.role, run, step, Claimed(nonce=nonce), mark=attempt.mark, at=now)
                break
        return decisions.won(step, nonce)

    async def _act(self, run: Run, step: Step, act: Act) -> Acted:
        assert step.claim is not None
        place = (step.claim.address.subject, step.claim.seq, step.claim.digest)
        scope = step.scope.model_dump_json() if step.scope else None
        claim = Claim(*place, self.node.ledger.restores.latest_time, run.origin, run.generation, scope)
        try:
            first_time = await self._journal.add(claim)
        except Refusal as refusal:
            return Acted(status="withheld", model_calls=0, reason=refusal.reason)
        if not first_time:
            return _not_repeated(step)
        ledger, now = self.node.ledger, self.node.now()
        signers = ledger.trust.qualification
        reason = decisions.before_action(run, step, signers=signers, withdrawn=ledger.withdrawn, now=now)
        if reason := reason or self.node.follower.bar:
            return Acted(status="withheld", model_calls=0, reason=reason)
        seconds = (step.deadline - now).total_seconds()
        try:
            async with asyncio.timeout(seconds + _OVERRUN_S):
                acted = await act(seconds)
            return acted if isinstance(acted, Acted) else await acted
        except Exception as error:
            return reported(step, "unanswered", f"The action ended without a reply ({without_values(error)}).")

    async def aclose(self) -> None:
        self._journal.close()


async def declare_lost(node: Node, run: Run, step: Step) -> None:
    # An outage that cut us off cut the executor off too. Its report is on its way, and says more.
    await node.follower.steady_for(_AFTER_AN_OUTAGE_S)
    if isinstance(decisions.once_claimed(step, now=node.now()), DeclareLost):
        await node.record(Role.VERIFIER, run, step, decisions.lost(step), mark=step.attempt.mark)


def reported(step: Step, status: ActionStatus, summary: str, model_calls: int | None = None) -> Acted:
    checked = step.lifecycle.reads_back and status != "unreachable"
    remedy = "The check decides." if checked else "Deal with the cause, then resume the run."
    return Acted(
        status=status,
        model_calls=model_calls if step.interface.may_call_models else 0,
        reason=Reason(code=f"action.{status}", cause=summary, remedy=remedy),
    )


def _not_repeated(step: Step) -> Acted:
    if step.barred:  # The rules accept no other report. A continuation meets the lost claim again.
        return Acted(status="withheld", model_calls=0, reason=step.barred)
    return reported(step, "unanswered", "").model_copy(update={"reason": _NOT_REPEATED})


def _unprepared(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    cause = f"The action could not be prepared ({without_values(error)})."
    return Refusal("action.unprepared", cause, "Check the action and its values.")
