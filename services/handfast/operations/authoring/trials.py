"""Runs a campaign's trials through the real services, one at a time."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from handfast.contracts.capability.definition import Capability
from handfast.contracts.process.plan import Plan, Trial
from handfast.contracts.qualification import coverage, late_saves, read_trials
from handfast.contracts.qualification.campaign import TrialResult
from handfast.contracts.qualification.cases import NEVER_SAVED, Case, Cases, Observed, why_it_fails
from handfast.contracts.qualification.coverage import NormalSave
from handfast.contracts.qualification.injection import Injection, neighbour
from handfast.contracts.qualification.leftovers import LeftBehind, saves_left
from handfast.contracts.templates.text import Bindings
from handfast.contracts.trust import Role
from handfast.contracts.values.records import load_exact
from handfast.contracts.values.typed import Value
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.authoring import trial_runs
from handfast.operations.authoring.case_records import CaseRecords, NotSetUp, Staged
from handfast.operations.session import Client, find_step
from handfast.services.verifier import snapshots

_NOTHING_SENT = Injection(fault="skipped")


class Trials:
    def __init__(
        self, client: Client, plan: Plan, capability: Capability, declared: Cases, records: CaseRecords, *, inject: bool
    ) -> None:
        self._client = client
        self._plan = plan
        self._capability = capability
        self._declared = declared
        self._records = records
        self._inject = inject
        self._repeatable: list[NormalSave] = []  # The cases that do their work anew in each trial.
        self._last_texts: dict[str, dict[str, str]] = {}
        self._not_set_up: list[str] = []
        self._slowest_to_appear_ms: int | None = None
        self.facts_seen: set[str] = set()
        self.results: list[TrialResult] = []

    async def run(self) -> AsyncGenerator[TrialResult, None]:
        await trial_runs.close_earlier_trials(self._client, self._capability.system)
        try:
            if read_trials.posted(self._capability):  # First, so that a read that writes does so as seldom as can be.
                case = next(case for case in self._declared.cases if case.is_normal)
                yield (trial := await self._staged_trial(case, injection=_NOTHING_SENT))
                if trial.failure:
                    return
            for case in self._declared.cases:
                for number in range(1, self._declared.trials + 1):
                    yield (trial := await self._staged_trial(case, number))
                    if trial.failure:
                        return
                if self._did_its_work(trial):
                    texts = self._last_texts[case.name]
                    self._repeatable.append(NormalSave(case, texts, self._capability.bindings(texts, ""), trial.run_id))
            # These go on past a failure, so that one campaign names every gap in the check.
            for normal, injection in coverage.injections(self._capability, self._repeatable) if self._inject else ():
                if str(injection) not in self._declared.harmless:
                    yield await self._injected(normal, injection)
        except NotSetUp as failure:
            self._not_set_up.append(str(failure))

    async def refusals(self) -> list[str]:
        """Why the trials earn no admission: one failed, or together they leave something unshown."""
        if failures := [trial.failure for trial in self.results if trial.failure] + self._not_set_up:
            return failures
        worked = {trial.case for trial in self.results if self._did_its_work(trial)}
        if not worked:
            return [NEVER_SAVED]
        if self._inject and not self._repeatable:
            return [coverage.NOTHING_TO_INJECT_INTO]
        unproven = read_trials.may_be_empty(self._capability)
        for case in self._declared.cases:
            if case.name in worked:
                bindings = self._capability.bindings(self._last_texts[case.name], "")
                unproven -= read_trials.shown_by_success(self._capability, bindings)
        for trial in self.results:
            if unproven:
                unproven -= await self._reads_with_records(trial.run_id)
        return read_trials.never_returned_a_record(unproven)

    def _did_its_work(self, trial: TrialResult) -> bool:
        """A look-up's work is to find, and any other's is to save."""
        return trial.outcome == "VERIFIED" and not trial.injected and trial.found != self._capability.saves

    async def _injected(self, normal: NormalSave, injection: Injection) -> TrialResult:
        if not self._capability.saves:
            async with self._standing(normal) as (texts, run_id):
                (name,) = injection.names
                altered = texts | {name: neighbour(self._capability, self._capability.bindings(texts, ""), name)}
                return await self._trial(normal.case, altered, injection=injection, unlike=run_id)
        if other := next((each for each in self._repeatable if each.run_id == injection.other_run), None):
            async with self._standing(other) as (_, run_id):
                return await self._staged_trial(
                    normal.case, injection=injection.model_copy(update={"other_run": run_id})
                )
        return await self._staged_trial(normal.case, injection=injection)

    @asynccontextmanager
    async def _standing(self, normal: NormalSave) -> AsyncIterator[tuple[dict[str, str], str]]:
        """The inputs and the run of a trial whose record is there now. One that is gone could show nothing."""
        if not (normal.case.setup or normal.case.cleanup):
            yield normal.texts, normal.run_id
            return
        async with self._records.staged(normal.case) as staged:
            injection = _NOTHING_SENT if self._capability.saves else None
            plan = Plan(parent=Trial(name=self._capability.name, injection=injection), steps=self._plan.steps)
            yield staged.texts, (await self._ended(plan, staged.texts, injection))[0].id

    async def _staged_trial(self, case: Case, number: int = 1, injection: Injection | None = None) -> TrialResult:
        async with self._records.staged(case) as staged:
            self._last_texts[case.name] = staged.texts
            trial = await self._trial(case, staged.texts, number, injection)
            if case.cleanup:
                staged.values |= await trial_runs.facts_of(self._client, trial.run_id)
        if injection is not None and self._capability.saves:
            self._records.left_behind += await self._left_by(trial, injection, staged)
        return trial

    async def _left_by(self, trial: TrialResult, injection: Injection, staged: Staged) -> list[LeftBehind]:
        step, right = await self._as_sent(trial.run_id)
        other = (await self._as_sent(injection.other_run))[1] if injection.other_run else None
        left = saves_left(
            injection, self._capability, right, other, reply=step.attempt.status, is_cleaned_up=staged.is_cleaned_up
        )
        return [
            LeftBehind(case=trial.case, injected=trial.injected, run_id=trial.run_id, values=values, note=note)
            for values, note in left
        ]

    async def _as_sent(self, run_id: str) -> tuple[Step, Bindings]:
        step, secret = await self._opened(run_id)
        if step.permit is None or step.baseline is None:
            return step, Bindings({})
        found: Any = load_exact(secret.unbox(step.baseline.body.identified))
        return step, Bindings(self._capability.bindings(secret.texts(step.permit.body.inputs), "").inputs, found)

    async def _trial(
        self,
        case: Case,
        texts: dict[str, str],
        number: int = 1,
        injection: Injection | None = None,
        unlike: str | None = None,  # The look-up whose answer this one must not repeat.
    ) -> TrialResult:
        capability = self._capability
        parent = Trial(name=capability.name, injection=injection, appears_within_ms=self._time_to_appear(injection))
        run, step = await self._ended(Plan(parent=parent, steps=self._plan.steps), texts, injection)
        seen = _observed(step)
        if injection is None:
            self.facts_seen.update(step.facts)
            failure = why_it_fails(case.expect, seen)
            if failure and step.action and step.action.body.reason and seen.code != f"action.{seen.reply}":
                failure += f" {step.action.body.reason.cause}"
            if failure and seen.reply == "accepted" and parent.appears_within_ms:
                failure += f" A trial gives an accepted save {parent.appears_within_ms / 1000:g} seconds to appear."
        elif injection.fault == "skipped" and read_trials.posted(capability):
            failure = read_trials.why_not_repeatable(capability, unchanged=seen.unchanged)
        elif unlike is not None:
            same = seen.found and await self._facts(run.id) == await self._facts(unlike)
            failure = coverage.gap_in_look_up(injection, seen, same_answer=same)
        else:
            failure = coverage.gap_shown(injection, capability, seen)
        if failure and step.ending and (reason := step.ending.reason):
            failure += f" {reason.cause} [{reason.code}]"
        if held := trial_runs.why_held(step):
            failure = f"{failure or 'It is in doubt.'} {held}"
        self.results.append(
            result := TrialResult(
                case=case.name,
                trial=number,
                expect=case.expect,
                injected=str(injection) if injection else None,
                run_id=run.id,
                outcome=seen.outcome,
                found=seen.found,
                code=seen.code,
                rank=step.interface.rank,
                failure=failure,
                receipt=run.receipt.body.receipt if run.receipt else None,
            )
        )
        if not injection and seen.reply == "accepted" and step.action and step.check:
            took_ms = (step.check.seen - step.action.seen) // timedelta(milliseconds=1)
            self._slowest_to_appear_ms = max(self._slowest_to_appear_ms or 0, took_ms)
        return result

    def _time_to_appear(self, injection: Injection | None) -> int | None:
        if injection is None or self._slowest_to_appear_ms is None:
            return late_saves.for_a_case(self._capability.interface)
        return late_saves.for_a_fault(self._capability.interface, self._slowest_to_appear_ms)

    async def _ended(self, plan: Plan, texts: dict[str, str], injection: Injection | None) -> tuple[Run, Step]:
        async with trial_runs.trial(self._client, plan, texts) as (run, step):
            # The reply that seems lost did come, and a fault's save has had twice as long as any right one took.
            answered = ["replied", "accepted", *["unanswered"] * (str(injection) == "reply_lost")]
            if injection is not None and step.attempt.status in answered:
                await trial_runs.close(self._client, step)
        return run, step

    async def _facts(self, run_id: str) -> dict[str, Value]:
        return await trial_runs.facts_of(self._client, run_id)

    async def _opened(self, run_id: str) -> tuple[Step, Secret]:
        async with self._client.open_log(fresh=False) as host:
            run, step = await find_step(host.node, run_id, self._capability.name)
            return step, (await host.node.secret(Role.PERSON, run)).for_step(step.name)

    async def _reads_with_records(self, run_id: str) -> set[str]:
        """By the trial's baseline, since this machine may have no way into the system."""
        step, secret = await self._opened(run_id)
        if step.baseline is None:
            return set()
        taken = step.baseline.body
        if taken.snapshot is not None:
            packed = secret.unbox(taken.snapshot)
        else:
            async with self._client.open_log(fresh=False) as host:
                packed = secret.decrypt(await host.node.store.get_blob(str(taken.snapshot_digest)) or b"")
        return {name for name, table in snapshots.unpack(packed, self._capability).items() if table.rows}


def _observed(step: Step) -> Observed:
    assert step.ending is not None
    unchanged = step.claim.body.unchanged if step.claim else None
    if step.check and step.check.body.verdict != "indeterminate":
        unchanged = step.check.body.unchanged
    code = step.ending.reason.code if step.ending.reason else None
    return Observed(step.ending.outcome, code, step.attempt.status, step.found, unchanged)
