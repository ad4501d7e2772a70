"""`try`: one save with no admission, and all that was read, sent and judged."""

from collections.abc import Iterable, Mapping
from contextlib import aclosing
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handfast.contracts.capability.baseline import identify
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.judge import Difference, Judgement
from handfast.contracts.encoding import Model
from handfast.contracts.learning.advice import Adviser
from handfast.contracts.learning.recording import Recording, Seen, judged, unfiltered
from handfast.contracts.learning.request import request_lines
from handfast.contracts.learning.sample import Period, differing
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.qualification.read_trials import facts_not_given
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.trust import Role
from handfast.contracts.values.records import Snapshot, Table, load_exact
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.authoring.notebook import Notebook
from handfast.operations.authoring.trial_runs import TRIAL_TERMS, close_earlier_trials, trial, why_held
from handfast.operations.people import decisions
from handfast.operations.plans.loading import trial_of
from handfast.operations.runs.inputs import fingerprint
from handfast.operations.runs.running import check_runnable
from handfast.operations.session import Client, Session, StrPath
from handfast.services.site.config import SERVICES

if TYPE_CHECKING:  # It imports aiohttp, and every command imports this module.
    from handfast.services.verifier.reads import Reads

_RECORDS_SHOWN = 5
_CHARACTERS_SHOWN = 1000


class ReadShown(Model):
    name: str
    before: int
    after: int | None  # None if nothing was sent.
    records: tuple[str, ...]  # As JSON: the first few that were added (+), lost (-) or identified (=).


class Advice(Model):
    difference: Difference
    place: str | None  # Where in capability.yaml the line goes, such as `effects.order`.
    line: str | None  # None if no line would explain the difference.


class Tried(Model):
    """It holds values. Show it to the author, and log none of it."""

    run_id: str
    confirmed: bool
    found: bool = False  # The record was there to be used, so nothing was sent.
    reason: Reason | None
    reads: tuple[ReadShown, ...] = ()
    request: tuple[str, ...] = ()
    reply: tuple[str, ...] = ()
    differences: tuple[Advice, ...] = ()
    facts: dict[str, str] = {}
    notes: tuple[str, ...] = ()


async def try_save(session: Session, bundle: StrPath, params: Mapping[str, object]) -> Tried:
    """Make one real save through the services, with no admission. A production site refuses it."""
    client = Client.of(session)
    check_not_production(client, "try")
    plan, loaded = trial_of(Path(bundle), client.settings)
    capability, texts = loaded.capability, checked_inputs(plan, params)
    if capability.interface.rank is None:
        cause = "The capability declares no effect, so nothing could confirm its save."
        raise Refusal("policy.unchecked", cause, "Add `reads` and `effects`, or have `handfast learn` write them.")
    check_runnable(client, plan, TRIAL_TERMS)
    digested = texts | fingerprint(plan, texts).files  # A check knows a file by its digest.
    async with client.open_log(*SERVICES), aclosing(_Onlooker(client, capability, digested)) as onlooker:
        await close_earlier_trials(client, capability.system)
        if not loaded.flow:  # Its read is the site's, and its effects are not ours to advise on.
            await onlooker.look_before()
        async with trial(client, plan, texts) as (run, step):
            bindings = await bindings_of(client, capability, digested, run, step)
            seen = await onlooker.look_after(bindings) if step.attempt.started else None
        evidence = await decisions.evidence(client, run.id, step.name)
        reply, adviser = reply_lines(step, evidence.reply), None
        if seen:
            period = Period(onlooker.began, datetime.now(UTC))
            recording = Recording.of(capability, digested, seen, period, reply)
            await Notebook(client, Path(bundle), Recording).write(run.id, recording)
            adviser = Adviser(capability, seen, period) if evidence.differences else None
    lacking = facts_not_given(capability, step.facts) if step.found else None
    return Tried(
        run_id=run.id,
        confirmed=step.outcome == "VERIFIED",
        found=step.found,
        reason=step.reason,
        reads=_shown(capability, onlooker.before, seen.after if seen else None),
        request=tuple(request_lines(capability, bindings)) if step.attempt.started else (),
        reply=reply,
        differences=_advised(evidence.differences, adviser),
        facts=evidence.facts,
        notes=tuple(filter(None, [onlooker.problem_beside(step.reason), why_held(step), lacking])),
    )


async def try_again(session: Session, bundle: StrPath) -> Tried:
    """Judge an edited check against the reads of the bundle's last try that sent its save. It touches no system."""
    client = Client.of(session)
    check_not_production(client, "try")
    capability = trial_of(Path(bundle), client.settings)[1].capability
    if (kept := await Notebook(client, Path(bundle), Recording).read()) is None:
        cause = f"This machine holds no reads of an earlier try of {bundle}."
        raise Refusal("try.no_reads", cause, "Try it once without --no-save.")
    run_id, recording = kept
    seen = None
    try:
        seen = recording.as_read_by(capability)
        judgement = judged(capability, seen)
    except Refusal as refusal:
        if refusal.code == "try.differs":
            raise
        judgement = Judgement("indeterminate", refusal.reason)
    return Tried(
        run_id=run_id,
        confirmed=judgement.verdict == "confirmed",
        reason=judgement.reason,
        reads=_shown(capability, seen.before, seen.after) if seen else (),
        request=recording.request,
        reply=recording.reply,
        differences=_advised(judgement.differences, Adviser(capability, seen, recording.period) if seen else None),
        facts={name: value.text for name, value in judgement.facts.items()},
        notes=(f"Nothing was sent now: these are the reads of run {run_id}.",),
    )


def check_not_production(session: Session, command: str) -> None:
    if (client := Client.of(session)).settings.production:
        cause = f"`{command}` makes a real save with no admission, and {client.config.path} says `production: true`."
        raise Refusal("site.not_admitted", cause, "Run it against a staging site.")


async def bindings_of(
    client: Client, capability: Capability, texts: Mapping[str, str], run: Run, step: Step
) -> Bindings:
    """As the executor had them."""
    bindings = capability.bindings(texts, run.step_key(step))
    if step.baseline is None:
        return bindings
    async with client.open_log(fresh=False) as host:
        secret = (await host.node.secret(Role.PERSON, run)).for_step(step.name)
    identified: Any = load_exact(secret.unbox(step.baseline.body.identified))
    return Bindings(bindings.inputs, identified)


def reply_lines(step: Step, body: str | None) -> tuple[str, ...]:
    said = step.action.body.reason if step.action else None
    return tuple(filter(None, [said.cause if said else None, body]))


class _Onlooker:
    """Takes the reads once more for the author, with every field. The verdict is the verifier's alone."""

    def __init__(self, client: Client, capability: Capability, texts: Mapping[str, str]) -> None:
        self._config = client.config
        self._capability = unfiltered(capability)
        self._reads: Reads | None = None
        self._problem: Refusal | None = None
        self.began = datetime.now(UTC)
        self._bindings = capability.bindings(texts, "not-yet-known")
        self.before: Snapshot = {}

    async def look_before(self) -> None:
        capability = self._capability
        try:
            # A look-up's system may have no `act`.
            self._config.check_reaches(capability.system, None if capability.saves else capability)
            from handfast.services.verifier.reads import Reads

            self._reads = Reads(self._config.access("read"))
            for name in dict.fromkeys([*capability.identity, *capability.reads]):
                self.before |= await self._reads.take(capability, [name], self._bindings)
                if match := capability.identity.get(name):
                    self._bindings = identify(name, match, self.before[name], self._bindings)
        except Refusal as refusal:
            self._problem = refusal

    async def look_after(self, bindings: Bindings) -> Seen | None:
        if self._reads is None or self._problem:
            return None
        try:
            after = await self._reads.take(self._capability, self._capability.reads, bindings)
        except Refusal as refusal:
            self._problem = refusal
            return None
        return Seen(bindings, self.before, after)

    def problem_beside(self, reason: Reason | None) -> str | None:
        if self._problem is None or (reason and reason.code == self._problem.code):
            return None
        return f"This machine could not take the reads for itself, to show or keep them. {self._problem.cause}"

    async def aclose(self) -> None:
        if self._reads:
            await self._reads.aclose()


def _shown(capability: Capability, before: Snapshot, after: Snapshot | None) -> tuple[ReadShown, ...]:
    def records(name: str, was: Table, now: Table) -> Iterable[str]:
        changed = differing(was, now)
        for key in changed[:_RECORDS_SHOWN]:
            yield from (_line(sign, table.rows[key]) for sign, table in (("-", was), ("+", now)) if key in table.rows)
        if not changed and (name in capability.identity or after is None):
            yield from (_line("=", row) for row in islice(was.rows.values(), _RECORDS_SHOWN))

    return tuple(
        ReadShown(
            name=name,
            before=len(table),
            after=len(after[name]) if after else None,
            records=tuple(records(name, table, after[name] if after else table)),
        )
        for name, table in before.items()
    )


def _line(sign: str, row: bytes) -> str:
    text = row.decode()
    return f"{sign} {text[:_CHARACTERS_SHOWN]}{'...' * (len(text) > _CHARACTERS_SHOWN)}"


def _advised(differences: Iterable[Difference], adviser: Adviser | None) -> tuple[Advice, ...]:
    advice = []
    for difference in differences:
        place, line = (adviser and adviser.line_for(difference)) or (None, None)
        advice.append(Advice(difference=difference, place=place, line=line))
    return tuple(advice)
