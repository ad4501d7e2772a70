"""A step or a run with its values opened, as several pages show it."""

from contextlib import suppress
from typing import NamedTuple

from handfast.console.context import ConsoleContext
from handfast.console.signin import Visit
from handfast.contracts.process.items import position_of
from handfast.contracts.process.labels import fill_title, title_template
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.slots import RUN_ID
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.people.evidence import Evidence, evidence_of, shown

PAGE_ROWS = 50


class Card(NamedTuple):
    run: Run
    step: Step
    title: str | None
    evidence: Evidence | None
    unreadable: Refusal | None  # Why there is no evidence. Nothing that cannot be shown can be approved.


async def card_of(visit: Visit, run: Run, step: Step) -> Card:
    try:
        title = title_of(run, await visit.person.secret(Role.PERSON, run))
        evidence, declared = await evidence_of(visit.person, run, step), list(step.interface.params)
        inputs = sorted(evidence.inputs, key=lambda given: [*declared, given.name].index(given.name))
        return Card(run, step, title, evidence.model_copy(update={"inputs": tuple(inputs)}), None)
    except Refusal as refusal:
        return Card(run, step, None, None, refusal)


async def secret_of(visit: Visit, run: Run) -> Secret | None:
    with suppress(Refusal):
        return await visit.person.secret(Role.PERSON, run)
    return None


def plain_inputs(run: Run, secret: Secret | None) -> dict[str, str]:
    """All but the items of lists, in the plan's order, which a correction does not keep."""
    given = run.request.body.inputs
    sealed = {name: given[name] for name in (*run.plan.plain_inputs, *given) if name in given and not position_of(name)}
    return shown(secret, sealed) if secret else {}


def title_of(run: Run, secret: Secret | None) -> str | None:
    template = title_template(run.plan)
    return fill_title(template, plain_inputs(run, secret)) if template and secret else None


async def find(context: ConsoleContext, run_id: str) -> Run:
    found = await context.node.follower.run(run_id) if RUN_ID.fullmatch(run_id) else None
    if found is None:
        raise Refusal("run.unknown", "There is no such run.", "Look for it under Runs.")
    return found
