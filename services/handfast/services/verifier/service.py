import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from handfast.contracts.capability.baseline import check_baseline, find, identify
from handfast.contracts.capability.judge import CHECK_THE_RECORD, Judgement, is_unchanged, judge
from handfast.contracts.process.plan import Trial
from handfast.contracts.refusal import Reason, Refusal, Transient
from handfast.contracts.trust import Role
from handfast.contracts.values.records import Snapshot
from handfast.events.log.bodies import BaselineTaken, Checked, Claimed, Found, Rechecked
from handfast.events.run import decisions, waits
from handfast.events.run.attempts import Attempt
from handfast.events.run.decisions import Check, DeclareLost, Recheck, TakeBaseline, Wait, Withhold
from handfast.events.run.endings import not_taken
from handfast.events.run.rules import may_try_again
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.runtime.acting import declare_lost
from handfast.services.runtime.gate import Gate, Waiting
from handfast.services.runtime.node import Node
from handfast.services.runtime.patience import Patience
from handfast.services.runtime.retry import backoff
from handfast.services.runtime.worker import Job, Service
from handfast.services.site.acceptance import Site
from handfast.services.verifier.case import Case, computed, sealed_facts
from handfast.services.verifier.reads import Reads

_STEPS_AT_ONCE = 16  # That read one system, where they have patience, unless its `read` sets its own.
_LONGEST_BETWEEN_LOOKS_S = 60


class Verifier(Service):
    role = Role.VERIFIER

    def __init__(self, node: Node, site: Site, reads: Reads) -> None:
        super().__init__(node)
        self._site = site
        self._reads = reads
        self._patience = Patience(node, self.role, site)
        self._gates: dict[str, Gate] = {}

    def due(self, run: Run) -> Iterator[Job | Wait]:
        node = self.node
        for step in run.watched.values():
            if step.interface.system not in self._reads.systems:
                continue
            match move := decisions.for_verifier(run, step, scopes=node.ledger.scopes, now=node.now()):
                case Wait():
                    yield move
                case Withhold(reason):
                    work = partial(self._patience.put_off_or_stop, run, step, step.attempt, reason)
                    yield Job.on("withhold", step, work)
                case TakeBaseline():
                    yield Job.on("baseline", step, partial(self._read_before, run, step, step.attempt))
                case DeclareLost():
                    yield Job.on("lost", step, partial(declare_lost, node, run, step))
                case Check():
                    yield Job.on("check", step, partial(self._check, run, step, step.attempt))
                case Recheck(mark):
                    yield Job(f"recheck {step.name} {mark}", partial(self._recheck, run, step, mark))

    async def _read_before(self, run: Run, step: Step, attempt: Attempt) -> None:
        case = None
        try:
            capability = self._site.bundle_to_start(run, step).capability
            case = Case.of(capability, await self.node.secret(self.role, run, step), run, step, attempt)
            if first := step.sent_before(attempt):
                body = await self._look_for_a_trace(run, step, attempt, first, case)
            else:
                async with self._turn_at_system(run, step, partial(self._patience.wait, run, step, attempt)):
                    await self._take_baseline(case)
                body = await self._what_it_shows(run, step, attempt, case)
            await self.node.record(self.role, run, step, body, mark=attempt.mark)
        except Refusal as refusal:
            await self._patience.wait_or_stop(run, step, attempt, refusal, await self._second_look(run, case))

    async def _second_look(self, run: Run, case: Case | None) -> bool | None:
        """Whether the reads are as they were. A trial that sends nothing must show that nothing landed."""
        if run.plan.parent.kind == "trial" and case and case.before:
            with suppress(Refusal):
                return is_unchanged(case.before, await self._reads.take(case.capability, case.before, case.bindings))
        return None

    async def _take_baseline(self, case: Case) -> None:
        capability, before = case.capability, case.before
        for name, match in capability.identity.items():
            before |= await self._reads.take(capability, [name], case.bindings)
            case.bindings = await computed(before, partial(identify, name, match, before[name], case.bindings))
        before |= await self._reads.take(capability, [n for n in capability.reads if n not in before], case.bindings)

    async def _what_it_shows(self, run: Run, step: Step, attempt: Attempt, case: Case) -> BaselineTaken | Claimed:
        arguments = case.capability, case.bindings, case.before
        if (facts := await computed(case.before, partial(find, *arguments))) is not None:
            found = Found(rank=step.interface.rank, facts=sealed_facts(case.secret, facts))
            return Claimed(found=found, unchanged=await self._second_look(run, case))
        await computed(case.before, partial(check_baseline, *arguments))
        return Claimed(absent=True) if run.only_looks(step, attempt) else await case.baseline(self.node.store)

    async def _look_for_a_trace(
        self, run: Run, step: Step, attempt: Attempt, first: Attempt, case: Case
    ) -> BaselineTaken | Claimed:
        """The system said `busy`. If it saved all the same, a fresh baseline would hide that."""
        assert first.baseline is not None
        await case.load_baseline(self.node.store, first)
        async with self._turn_at_system(run, step, partial(self._patience.wait, run, step, attempt)):
            after = await self._take_after(case)
        return first.baseline.body if is_unchanged(case.before, after) else Claimed(traced=True)

    async def _check(self, run: Run, step: Step, attempt: Attempt) -> None:
        """Read the record back, whatever the action reported."""
        try:
            case = await self._case_to_check(run, step)
        except Refusal as refusal:
            checked = Checked(verdict="indeterminate", rank=None, reason=_in_doubt(refusal))
        else:
            checked = case.report(Checked, await self._read_until_settled(run, step, attempt, case))
        if (
            checked.unchanged
            and may_try_again(run, step, attempt)
            and attempt.action
            and not attempt.action.body.lasting
        ):
            reason = (attempt.status == "unreachable" and attempt.action.body.reason) or not_taken(attempt)
            pause = self._patience.before_next_attempt(run, step, attempt, reason)
            checked = checked.model_copy(update={"pause": pause})
        await self.node.record(self.role, run, step, checked, mark=attempt.mark)

    async def _recheck(self, run: Run, step: Step, mark: str) -> None:
        """One read, for a person who is waiting."""
        try:
            case = await self._case_to_check(run, step)
            checked = case.report(Rechecked, await self._judge(case, await self._take_after(case)))
        except Refusal as refusal:
            checked = Rechecked(verdict="indeterminate", rank=None, reason=_in_doubt(refusal))
        await self.node.record(self.role, run, step, checked, mark=mark)

    async def _read_until_settled(self, run: Run, step: Step, attempt: Attempt, case: Case) -> Judgement:
        def seconds_left() -> float:
            now = self.node.now()
            return (waits.settles_at(step, attempt, now, window_ms) - now).total_seconds()

        trial = run.plan.parent if isinstance(run.plan.parent, Trial) else None
        window_ms = trial.window_ms(attempt.status) if trial else None
        # A busy system is asking for fewer requests. A doubled save that appears in turn looks right at first.
        looks_once = step.was_not_taken(attempt) or bool(trial and trial.injection and attempt.status == "accepted")
        began, pauses = self.node.now(), backoff(longest_s=1)
        waiting = partial(self._patience.wait_to_check, run, step, attempt)
        while looks_once and not attempt.outages and (left_s := seconds_left()) > 0:
            await asyncio.sleep(left_s + 0.001)
        while True:
            is_last, may_wait = seconds_left() <= 0 or attempt.check is not None, False
            try:
                async with self._turn_at_system(run, step, waiting):
                    after = await self._take_after(case)
                found = await self._judge(case, after)
                del after  # Or two large reads would be in memory at once.
            except Refusal as refusal:
                found = Judgement("indeterminate", _in_doubt(refusal))
                may_wait = isinstance(refusal, Transient) and await waiting(refusal) > 0
                # Each look would send a rejected password again, until the account was locked.
                is_last |= _is_turned_away(refusal) and self._patience.applies(run, step)
            never_sent = attempt.status == "unreachable" and found.unchanged
            if found.verdict == "confirmed" or never_sent or (is_last and not may_wait):
                return found
            if not may_wait:
                await self._patience.recovered(run, step, attempt)
            pause_s = max(next(pauses), min((self.node.now() - began).total_seconds() / 10, _LONGEST_BETWEEN_LOOKS_S))
            await asyncio.sleep(pause_s if may_wait else min(pause_s, seconds_left() + 0.001))

    async def _case_to_check(self, run: Run, step: Step) -> Case:
        first, capability = step.judged_from, self._site.bundle_to_check(run, step).capability
        case = Case.of(capability, await self.node.secret(self.role, run, step), run, step, first)
        await case.load_baseline(self.node.store, first)
        return case

    async def _take_after(self, case: Case) -> Snapshot:
        return await self._reads.take_after(case.capability, case.bindings, case.before)

    @staticmethod
    async def _judge(case: Case, after: Snapshot) -> Judgement:
        return await computed(after, partial(judge, case.capability, case.bindings, case.before, after))

    @asynccontextmanager
    async def _turn_at_system(self, run: Run, step: Step, waiting: Waiting) -> AsyncIterator[None]:
        if not self._patience.applies(run, step):
            yield
            return
        if (system := step.interface.system) not in self._gates:
            self._gates[system] = Gate(self._reads.systems[system].concurrency or _STEPS_AT_ONCE)
        async with self._gates[system].trying(waiting):
            yield

    async def aclose(self) -> None:
        await self._reads.aclose()


def _is_turned_away(refusal: Refusal) -> bool:
    return refusal.code.startswith("auth.") and not isinstance(refusal, Transient)


def _in_doubt(refusal: Refusal) -> Reason:
    return Reason(code=refusal.code, cause=refusal.cause, remedy=CHECK_THE_RECORD)
