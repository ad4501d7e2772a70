"""Runs a campaign's trials through the real services, one at a time."""

import secrets
from collections.abc import AsyncGenerator
from datetime import timedelta

from handfast.contracts.capability.definition import Capability
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.plan import Plan, Trial
from handfast.contracts.qualification import coverage, late_saves, read_trials
from handfast.contracts.qualification.campaign import TrialResult
from handfast.contracts.qualification.cases import NEVER_SAVED, Case, Cases, Observed, why_it_fails
from handfast.contracts.qualification.coverage import NormalSave
from handfast.contracts.qualification.injection import Injection, neighbour
from handfast.contracts.trust import Role
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.authoring import trial_runs
from handfast.operations.session import Client, find_step
from handfast.services.verifier import snapshots


def inputs_for(plan: Plan, case: Case) -> dict[str, str]:
    # Digits only, so that `{trial}` also serves in an integer parameter.
    return checked_inputs(plan, case.params_for(str(10**8 + secrets.randbelow(9 * 10**8))))


class Trials:
    def __init__(self, client: Client, plan: Plan, capability: Capability, declared: Cases, *, inject: bool) -> None:
        self._client = client
        self._plan = plan
        self._capability = capability
        self._declared = declared
        self._inject = inject
        self._repeatable: list[NormalSave] = []  # The cases that do their work anew in each trial.
        self._slowest_to_appear_ms: int | None = None
        self.results: list[TrialResult] = []

    async def run(self) -> AsyncGenerator[TrialResult, None]:
        await trial_runs.close_earlier_trials(self._client, self._capability.system)
        if read_trials.posted(self._capability):  # First, so that a read that writes does so as seldom as can be.
            case = next(case for case in self._declared.cases if case.is_normal)
            yield (trial := await self._trial(case, inputs_for(self._plan, case), injection=Injection(fault="skipped")))
            if trial.failure:
                return
        for case in self._declared.cases:
            for number in range(1, self._declared.trials + 1):
                texts = inputs_for(self._plan, case)
                yield (trial := await self._trial(case, texts, number))
                if trial.failure:
                    return
            if self._did_its_work(trial):
                self._repeatable.append(NormalSave(case, texts, self._capability.bindings(texts, ""), trial.run_id))
        # These go on past a failure, so that one campaign names every gap in the check.
        for normal, injection in coverage.injections(self._capability, self._repeatable) if self._inject else ():
            if str(injection) not in self._declared.harmless:
                yield await self._injected(normal, injection)

    async def refusals(self) -> list[str]:
        """Why the trials earn no admission: one failed, or together they leave something unshown."""
        if failures := [trial.failure for trial in self.results if trial.failure]:
            return failures
        worked = {trial.case for trial in self.results if self._did_its_work(trial)}
        if not worked:
            return [NEVER_SAVED]
        if self._inject and not self._repeatable:
            return [coverage.NOTHING_TO_INJECT_INTO]
        unproven = read_trials.may_be_empty(self._capability)
        for case in self._declared.cases:
            if case.name in worked:
                bindings = self._capability.bindings(inputs_for(self._plan, case), "")
                unproven -= read_trials.shown_by_success(self._capability, bindings)
        for trial in self.results:
            if unproven:
                unproven -= await self._reads_with_records(trial.run_id)
        return read_trials.never_returned_a_record(unproven)

    def _did_its_work(self, trial: TrialResult) -> bool:
        """A look-up's work is to find, and any other's is to save."""
        return trial.outcome == "VERIFIED" and not trial.injected and trial.found != self._capability.saves

    async def _injected(self, normal: NormalSave, injection: Injection) -> TrialResult:
        if self._capability.saves:
            return await self._trial(normal.case, inputs_for(self._plan, normal.case), injection=injection)
        (name,) = injection.names
        texts = normal.texts | {name: neighbour(self._capability, normal.bindings, name)}
        return await self._trial(normal.case, texts, injection=injection, unlike=normal.run_id)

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

    async def _facts(self, run_id: str) -> dict[str, str]:
        async with self._client.open_log(fresh=False) as host:
            run, step = await find_step(host.node, run_id, self._capability.name)
            return (await host.node.secret(Role.PERSON, run)).for_step(step.name).texts(step.facts)

    async def _reads_with_records(self, run_id: str) -> set[str]:
        """By the trial's baseline, since this machine may have no way into the system."""
        async with self._client.open_log(fresh=False) as host:
            run, step = await find_step(host.node, run_id, self._capability.name)
            if step.baseline is None:
                return set()
            taken, secret = step.baseline.body, (await host.node.secret(Role.PERSON, run)).for_step(step.name)
            if taken.snapshot is not None:
                packed = secret.unbox(taken.snapshot)
            else:
                packed = secret.decrypt(await host.node.store.get_blob(str(taken.snapshot_digest)) or b"")
        return {name for name, table in snapshots.unpack(packed, self._capability).items() if table.rows}


def _observed(step: Step) -> Observed:
    assert step.ending is not None
    unchanged = step.claim.body.unchanged if step.claim else None
    if step.check and step.check.body.verdict != "indeterminate":
        unchanged = step.check.body.unchanged
    code = step.ending.reason.code if step.ending.reason else None
    return Observed(step.ending.outcome, code, step.attempt.status, step.found, unchanged)
