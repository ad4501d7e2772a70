"""Sets up a case's records before each of its trials, and cleans them up afterwards."""

import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.plan import Plan
from handfast.contracts.qualification.cases import TRIAL, Case, Cases, filled
from handfast.contracts.qualification.chores import BundleChore, Chore, HttpChore, SqlChore
from handfast.contracts.qualification.leftovers import LeftBehind
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import STEP_KEY, Bindings, root
from handfast.contracts.values.params import Bound, as_texts
from handfast.contracts.values.typed import Value
from handfast.operations.authoring import trial_runs
from handfast.operations.plans.loading import trial_of
from handfast.operations.runs.running import check_runnable
from handfast.operations.session import Client
from handfast.services.site.access import Access
from handfast.services.site.bundles import Bundle

_REPLY_CHARACTERS_SHOWN = 200


class NotSetUp(Exception):
    """It ends the campaign. Its text says why."""


@dataclass
class Staged:
    """What one trial is given. Its own facts are added, for the cleanup."""

    values: dict[str, Value]  # `trial`, and the facts so far.
    texts: dict[str, str] = field(default_factory=dict)
    is_cleaned_up: bool = False


class CaseRecords:
    def __init__(self, client: Client, plan: Plan, bundle: Bundle, declared: Cases, source: Path) -> None:
        """Refuses now whatever can be known to be wrong with a case."""
        self._client, self._plan, self._bundle, self._folder = client, plan, bundle, source.parent
        self._interface = bundle.capability.interface
        self._plans: dict[str, Plan] = {}
        self.left_behind: list[LeftBehind] = []
        for case in declared.cases:
            try:
                self._check(case)
            except Refusal as refusal:
                remedy = "Correct its `params`." if refusal.code.startswith("param.") else refusal.remedy
                raise Refusal(refusal.code, f"{source}, case {case.name}: {refusal.cause}", remedy) from None

    @asynccontextmanager
    async def staged(self, case: Case) -> AsyncIterator[Staged]:
        """The cleanup runs however the trial ends, and after a setup that got only part of the way."""
        staged = Staged({TRIAL: _new_trial()})
        try:
            try:
                for chore in case.setup:
                    await self._do(chore, case, staged, is_cleanup=False)
                staged.texts = checked_inputs(self._plan, filled(case.params, staged.values))
            except Refusal as refusal:
                raise NotSetUp(f"The case {case.name} could not be set up. {refusal.cause}") from None
            yield staged
        finally:
            await self._clean_up(case, staged)

    async def _clean_up(self, case: Case, staged: Staged) -> None:
        staged.is_cleaned_up = bool(case.cleanup)
        for chore in case.cleanup:
            if self._uses(chore, case) & self._facts(case) - staged.values.keys() - case.params.keys():
                staged.is_cleaned_up = False  # Nothing confirmed the record that it would name.
                continue
            try:
                await self._do(chore, case, staged, is_cleanup=True)
            except Refusal as refusal:
                staged.is_cleaned_up, note = False, f"Its cleanup failed. {refusal.cause}"
                self.left_behind.append(LeftBehind(case=case.name, values=staged.texts, note=note))

    async def _do(self, chore: Chore, case: Case, staged: Staged, *, is_cleanup: bool) -> None:
        texts = as_texts(filled(case.params, staged.values))
        inputs: dict[str, Bound] = {**staged.values, STEP_KEY: Value("text", secrets.token_hex(16))}
        for name in self._uses(chore, case) & case.params.keys() & self._interface.params.keys():
            inputs[name] = self._interface.params[name].bind(name, texts.get(name))
        if isinstance(chore, BundleChore):
            known = {name: value for name, value in inputs.items() if isinstance(value, Value)}
            staged.values |= await self._run(chore, known, is_cleanup=is_cleanup)
        else:
            await self._send(chore, Bindings(inputs))

    async def _run(self, chore: BundleChore, known: Mapping[str, Value], *, is_cleanup: bool) -> dict[str, Value]:
        plan = self._plans[chore.path]
        async with trial_runs.trial(self._client, plan, checked_inputs(plan, filled(chore.params, known))) as (
            run,
            step,
        ):
            reason = step.ending.reason if step.ending else None
        if reason and not (is_cleanup and reason.code == "identity.not_found"):
            raise Refusal.of(reason).at(f"{chore.path}, in run {run.id}")
        return await trial_runs.facts_of(self._client, run.id)

    async def _send(self, chore: HttpChore | SqlChore, bindings: Bindings) -> None:
        from handfast.services.executor.sender import sender_for

        async with (
            aclosing(sender_for(chore.kind)(self._access(chore))) as sender,
            sender.prepare(chore, bindings, self._bundle) as send,
        ):
            report = await send(self._interface.timeout_ms / 1000)
        if report.status not in ("replied", "accepted", "refused"):
            said = " ".join(report.detail.split())[:_REPLY_CHARACTERS_SHOWN]
            raise Refusal(f"action.{report.status}", f"{report.summary} {said}".strip(), "")

    def _access(self, chore: HttpChore | SqlChore) -> Access:
        name = self._interface.system
        access = getattr(self._client.settings.systems.get(name), "act", None) or Access()
        access.require(chore.needs, f"systems.{name}.act")
        return access

    def _check(self, case: Case) -> None:
        for chore in (*case.setup, *case.cleanup):
            if not isinstance(chore, BundleChore):
                self._access(chore)
            elif chore.path not in self._plans:
                self._plans[chore.path], _ = trial_of(self._folder / chore.path, self._client.settings)
                check_runnable(self._client, self._plans[chore.path], trial_runs.TRIAL_TERMS)
        known = {TRIAL, STEP_KEY}
        for chores, more in ((case.setup, ()), (case.cleanup, self._interface.facts)):
            known.update(more)
            for chore in chores:
                if unknown := self._uses(chore, case) - known - set(self._ready_params(case, known)):
                    cause = f"its setup or cleanup uses {{{min(unknown)}}}, which has no value by then."
                    remedy = "Use `trial`, one of the case's `params`, or a fact that is confirmed earlier."
                    raise Refusal("file.invalid", cause, remedy)
                known.update(self._facts_of(chore))
        if set(self._ready_params(case, set())) == case.params.keys():  # Otherwise they are checked once it is set up.
            checked_inputs(self._plan, filled(case.params, {TRIAL: _new_trial()}))

    def _ready_params(self, case: Case, known: set[str]) -> Iterator[str]:
        awaited = {fact for chore in case.setup for fact in self._facts_of(chore)} - known
        return (name for name, given in case.params.items() if not any(f"{{{fact}}}" in str(given) for fact in awaited))

    def _uses(self, chore: Chore, case: Case) -> set[str]:
        if isinstance(chore, BundleChore):  # As in a case's own parameters, other braces are only text.
            return {name for name in (*case.params, *self._facts(case)) if f"{{{name}}}" in str(chore.params)}
        return set(map(root, chore.references()))

    def _facts(self, case: Case) -> set[str]:
        return {*self._interface.facts, *(fact for chore in case.setup for fact in self._facts_of(chore))}

    def _facts_of(self, chore: Chore) -> tuple[str, ...]:
        if not isinstance(chore, BundleChore):
            return ()
        (step,) = self._plans[chore.path].steps.values()
        return step.interface.facts


def _new_trial() -> Value:
    """Digits only, so that `{trial}` also serves in an integer parameter."""
    return Value("integer", str(10**8 + secrets.randbelow(9 * 10**8)))
