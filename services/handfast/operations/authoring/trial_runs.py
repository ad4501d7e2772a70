"""One run with no admission, and what frees its scope afterwards."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import cast

from handfast.contracts.policy import Terms
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.contracts.values.typed import ScalarType, Value
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.people import decisions
from handfast.operations.runs.running import submit_plan, wait
from handfast.operations.session import Client, find_run
from handfast.services.site.config import SERVICES

TRIAL_TERMS = Terms(approval_mode="not_gated", gated=False)

_NOTE = "A trial."
_SECONDS_TO_TIDY_UP = 60
# The system has queued the save, or a proxy gave up on it. Neither says that it will not land.
_NOT_AN_END = re.compile(r"\bHTTP (202|502|504)\b")


@asynccontextmanager
async def trial(client: Client, plan: Plan, texts: Mapping[str, str]) -> AsyncIterator[tuple[Run, Step]]:
    """Run it to its end. A save in doubt keeps its scope for the caller's own reads, and is then closed."""
    async with client.open_log(*SERVICES, fresh=False) as host:
        (planned,) = plan.steps.values()
        host.node.signer(Role.PERSON, planned.interface.system)  # Without this key it could not be closed.
        run_id = await submit_plan(client, plan, texts, TRIAL_TERMS)
        try:
            yield await _ended(client, run_id)
        except BaseException:
            with suppress(Refusal):
                await decisions.cancel(client, run_id, note=_NOTE)
            with suppress(Refusal, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_TIDY_UP):
                    await _close_if_over(client, (await _ended(client, run_id))[1])
            raise
        await _close_if_over(client, (await _ended(client, run_id))[1])


async def close_earlier_trials(client: Client, system: str) -> None:
    """Those of a command that was killed, and those whose late save has landed since."""
    async with client.open_log(*SERVICES) as host:
        for run in host.node.ledger.live_runs:
            if run.plan.parent.kind != "trial" or any(step.interface.system != system for step in run.steps.values()):
                continue
            with suppress(Refusal):  # It is someone else's, or they have settled it meanwhile.
                _, step = await _ended(client, run.id)
                if step.unresolved and may_still_land(step):
                    with suppress(Refusal):  # Whether or not this read confirms the save, it may show it.
                        await decisions.reconcile(client, run.id, step.name, "saved", note=_NOTE)
                await _close_if_over(client, step)


def may_still_land(step: Step) -> bool:
    """Such a save could confirm a later run's step, so its scope stays held, as any other run's would."""
    if step.doubts or step.attempt.status == "unfinished":
        return True
    if step.may_still_be_running and not step.interface.one_request:
        return True
    reads = [read.body for read in (step.check, *step.rechecks.values()) if read]
    if any(read.verdict == "refuted" and read.traces and not read.unchanged for read in reads):
        return False
    said = step.action.body.reason if step.action else None
    return step.attempt.status in ("unanswered", "lost", "accepted") or bool(said and _NOT_AN_END.search(said.cause))


def why_held(step: Step, *, is_checked: bool = True) -> str | None:
    """Only a trial that has a check can be seen to have landed."""
    if not step.unresolved:
        return None
    later = "The next `try`, `learn` or `qualify` frees it if the save has landed. " if is_checked else ""
    return (
        f"Its save may still land, and could then pass for another run's, so its scope stays held. {later}"
        f"Once you are sure that no save is on its way: handfast reconcile {step.run_id} {step.name} --handled-outside"
    )


async def close(client: Client, step: Step) -> None:
    """For a caller who knows that no save is on its way."""
    if step.unresolved:
        try:
            await decisions.reconcile(client, step.run_id, step.name, "handled_outside", note=_NOTE)
        except Refusal as refusal:
            if refusal.code != "reconcile.settled":  # Another command got there first.
                raise


async def facts_of(client: Client, run_id: str) -> dict[str, Value]:
    async with client.open_log(fresh=False) as host:
        run = await find_run(host.node, run_id)
        (step,) = run.steps.values()
        secret = (await host.node.secret(Role.PERSON, run)).for_step(step.name)
    opened = {name: secret.open(sealed) for name, sealed in step.facts.items()}
    return {name: Value(cast(ScalarType, fact.type), fact.text) for name, fact in opened.items()}


async def _close_if_over(client: Client, step: Step) -> None:
    if not may_still_land(step):
        await close(client, step)


async def _ended(client: Client, run_id: str) -> tuple[Run, Step]:
    status = await wait(client, run_id)
    if status.outcome is None:
        raise Refusal.of(status.alerts[-1])
    async with client.open_log(fresh=False) as host:
        run = await find_run(host.node, run_id)
    (step,) = run.steps.values()
    return run, step
