"""One piece of work, as it stands now, whichever of its runs the address names."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from handfast.console import words
from handfast.console.context import ConsoleContext
from handfast.console.pages.cards import card_of, find, plain_inputs, secret_of, title_of
from handfast.console.pages.correcting import correctable
from handfast.console.pages.items import item_list
from handfast.console.pages.timeline import timeline
from handfast.console.signin import Visit
from handfast.contracts.process.labels import step_label
from handfast.contracts.refusal import Refusal
from handfast.events.run import waits
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run, continuation_id
from handfast.events.run.steps import Step
from handfast.events.views import attention
from handfast.operations.authoring.drawing import svg
from handfast.operations.authoring.picture import Box, picture_of
from handfast.operations.people.evidence import shown
from handfast.operations.runs import revisions
from handfast.operations.runs.chains import chain_of
from handfast.operations.runs.index import state_of
from handfast.operations.runs.persons import recipients


class _PlainBox(Box):
    """Without the admission's id and the stop's code, which say nothing to a coordinator."""

    @property
    def lines(self) -> list[str]:
        return [self.state] if self.state else []


async def run(context: ConsoleContext, visit: Visit, run_id: str, turned: Mapping[str, int]) -> dict[str, Any]:
    """`turned` has the page to show of each list."""
    node = visit.person
    chain = await chain_of(node, await find(context, run_id))
    secrets = {link.id: await secret_of(visit, link) for link in chain}
    # With the secrets in hand nothing below waits, so the page shows one revision of the run throughout.
    found, homes = chain[-1], _homes(chain)
    secret, needs, stopped = secrets[found.id], attention.needs(found), _resumable(found)
    latest = {name: home.steps[name] for name, home in homes.items()}
    lists = {step.child for step in found.steps.values() if step.position}
    carded = [name for name, step in found.steps.items() if not step.position]
    carded += [step.name for step in (*(need.step for need in needs), stopped) if step]
    return {
        "run": found,
        "chain": chain,
        "title": title_of(found, secret),
        "state": state_of(found),
        "cards": {name: await card_of(visit, homes[name], latest[name]) for name in dict.fromkeys(carded)},
        "lists": {child: item_list(found, child, latest, secret, turned.get(child)) for child in lists},
        "needs": [need for need in needs if need.kind not in ("stopped", "settled")],
        "resumable": stopped,
        "fields": correctable(found, secret, stopped) if stopped and secret else [],
        "goes_to": recipients(context.client.settings, node.ledger, found.plan) if needs else [],
        "waiting": [
            (step, until, node.ledger.scopes.ahead_of(step) if step.is_out_of_line else None)
            for step in found.watched.values()
            if (until := waits.expected_until(step, node.now())) and words.waits_for(step)
        ],
        "alerts": [alert.body.reason for alert in found.alerts if alert.seq > found.events[-1].seq]
        + [rejection.reason for rejection in found.rejections],
        "hidden": None if secret else (await card_of(visit, found, next(iter(found.steps.values())))).unreadable,
        "inputs": plain_inputs(found, secret),
        "outputs": _outputs(found, secret) if secret else {},
        "graph": _graph(found, latest),
        "timeline": list(timeline(chain, secrets)),
    }


async def step(context: ConsoleContext, visit: Visit, run_id: str, name: str) -> dict[str, Any]:
    """An item has a page of its own, since its run's page cannot show hundreds in full."""
    chain = await chain_of(visit.person, await find(context, run_id))
    secrets = {link.id: await secret_of(visit, link) for link in chain}
    found, secret = chain[-1], secrets[chain[-1].id]
    if name not in found.steps:
        raise Refusal("run.unknown", "The run has no such step.", "Look for it on the run's page.")
    home, own = _homes(chain)[name], found.steps[name]
    return {
        "run": found,
        "title": title_of(found, secret),
        "card": await card_of(visit, home, home.steps[name]),
        "asks": any(need.step is own for need in attention.needs(found)),
        "fields": correctable(found, secret, own) if secret and _resumable(found) and not own.work_stands else [],
        "timeline": list(timeline(chain, secrets, name)),
    }


async def since(context: ConsoleContext, run_id: str, revision: str, step: str) -> str:
    """Why a question that a page still shows is no longer asked."""
    found, later = await find(context, run_id), await context.node.follower.run(continuation_id(run_id))
    asked = found.steps.get(step)
    try:
        said = revisions.describe_moves(found, revisions.moves_since(found, revision, step=asked, whole_run=True))
    except Refusal as refusal:
        return refusal.cause
    if later:
        return f"{said} {later.request.signer.holder} carried the run on.".strip()
    expired = asked and asked.awaits_answer and context.node.now() >= found.question_expires(asked)
    return "This question has expired." if expired else said or "This is no longer asked."


def _homes(chain: list[Run]) -> dict[str, Run]:
    """For each step, the run that last worked on it. That is where its evidence is."""
    homes = {name: link for link in chain for name, step in link.steps.items() if not step.inherited}
    return {name: homes.get(name, chain[-1]) for name in chain[-1].steps}


def _resumable(run: Run) -> Step | None:
    in_doubt = any(step.unresolved for step in run.steps.values())
    over = run.statement is None or run.closure or in_doubt or run.plan.parent.kind == "trial"
    return None if over else attention.stopped_at(run)


def _outputs(run: Run, secret: Secret) -> dict[str, str]:
    """Those confirmed so far. A list's are shown with its items."""
    outputs: dict[str, str] = {}
    for output in run.plan.graph.outputs:
        name, _, fact = output.partition(".")
        if name in run.steps and fact in (facts := run.steps[name].confirmed_facts):
            with suppress(Refusal):
                outputs |= shown(secret.for_step(name), {output: facts[fact]})
    return outputs


def _graph(run: Run, latest: Mapping[str, Step]) -> Markup:
    picture, plan = picture_of(run), run.plan

    def plain(box: Box) -> Box:
        if box.kind == "terminal":
            return _PlainBox(**dict(box) | {"title": "End"})
        steps = [latest[step.name] for step in run.steps_of(box.id)]
        reached = next((step for step in steps if not step.work_stands), steps[-1])
        state = words.standing(reached).text
        if reached.position:
            state = f"{sum(step.work_stands for step in steps)} of {len(steps)} done"
        outcome = "VERIFIED" if reached.confirmation else reached.outcome
        return _PlainBox(**dict(box) | {"title": step_label(plan, box.id), "state": state, "outcome": outcome})

    return Markup(svg(picture.model_copy(update={"nodes": tuple(map(plain, picture.nodes))})))
