"""What each page shows, for one signed-in person."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from markupsafe import Markup

from handfast.console import words
from handfast.console.context import ConsoleContext
from handfast.console.signin import Visit
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.slots import RUN_ID
from handfast.events.run import decisions
from handfast.events.run.state import Run, continuation_id
from handfast.events.run.steps import Step
from handfast.events.views import attention
from handfast.operations.authoring.drawing import svg
from handfast.operations.authoring.picture import Box, picture_of
from handfast.operations.people.evidence import Evidence, evidence_of, shown
from handfast.operations.runs import revisions
from handfast.operations.runs.inbox import inbox_of
from handfast.operations.runs.index import state_of
from handfast.operations.runs.persons import recipients

PAGE_ROWS = 50


class Card(NamedTuple):
    run: Run
    step: Step
    evidence: Evidence | None
    unreadable: Refusal | None  # Why there is no evidence. Nothing that cannot be shown can be approved.


class _PlainBox(Box):
    """Without the admission's id and the stop's code, which say nothing to a coordinator."""

    @property
    def lines(self) -> list[str]:
        return [self.state] if self.state else []


async def inbox(context: ConsoleContext, visit: Visit, everyones: bool) -> dict[str, Any]:
    name = None if everyones else visit.name
    sections = await inbox_of(visit.person, context.index, context.client.settings, name, PAGE_ROWS)
    cards = {
        kind: await asyncio.gather(*(_card(visit, *item) for item in section.items))
        for kind, section in sections.items()
    }
    return {
        "sections": sections,
        "cards": cards,
        "everyones": everyones,
        "total": sum(len(section.items) + section.more for section in sections.values()),
        "for_others": sum(section.for_others for section in sections.values()),
    }


async def runs(context: ConsoleContext, visit: Visit, query: str, state: str, before: int) -> dict[str, Any]:
    by_value = context.search.matching(visit, query) if query else []
    rows = context.index.search(query, state, before, PAGE_ROWS + 1, by_value)
    return {
        "rows": rows[:PAGE_ROWS],
        "older": rows[PAGE_ROWS - 1].seq if len(rows) > PAGE_ROWS else None,
        "labels": await context.search.labels(visit, rows[:PAGE_ROWS]),
        "counts": context.index.counts(),
        "covered": context.search.covered(visit) if query else None,
        "query": query,
        "state": state,
    }


async def run(context: ConsoleContext, visit: Visit, run_id: str) -> dict[str, Any]:
    found, node = await find(context, run_id), visit.person
    later = await node.follower.run(continuation_id(run_id)) if found.statement else None
    secret = None
    with suppress(Refusal):
        secret = await node.secret(Role.PERSON, found)
    # With the secret in hand nothing below waits, so the page shows one revision of the run throughout.
    cards = {name: await _card(visit, found, step) for name, step in found.steps.items()}
    needs = [] if later else attention.needs(found)
    stopped_at = attention.stopped_at(found) if found.statement else None
    in_doubt = any(step.unresolved for step in found.steps.values())
    return {
        "run": found,
        "later": later,
        "state": "continued" if later else state_of(found),
        "cards": cards,
        "needs": [need for need in needs if need.kind not in ("stopped", "settled")],
        "resumable": None if later or found.closure or in_doubt or found.plan.parent.kind == "trial" else stopped_at,
        "goes_to": recipients(context.client.settings, node.ledger, found.plan) if needs else [],
        "waits": decisions.awaited(found, node.ledger.scopes),
        "alerts": [alert.body.reason for alert in found.alerts if alert.seq > found.events[-1].seq]
        + [rejection.reason for rejection in found.rejections],
        "inputs": shown(secret, found.request.body.inputs) if secret else {},
        "graph": _graph(found),
        "timeline": list(words.timeline(found, secret)),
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
        return f"{said} {revisions.carried_on(later)}".strip()
    expired = asked and asked.awaits_answer and context.node.now() >= found.question_expires(asked)
    return "This question has expired." if expired else said or "This is no longer asked."


async def find(context: ConsoleContext, run_id: str) -> Run:
    found = await context.node.follower.run(run_id) if RUN_ID.fullmatch(run_id) else None
    if found is None:
        raise Refusal("run.unknown", "There is no such run.", "Look for it under Runs.")
    return found


def _graph(run: Run) -> Markup:
    picture = picture_of(run)
    boxes = [dict(box) | ({"title": "End"} if box.kind == "terminal" else {}) for box in picture.nodes]
    return Markup(svg(picture.model_copy(update={"nodes": tuple(_PlainBox(**box) for box in boxes)})))


async def _card(visit: Visit, run: Run, step: Step) -> Card:
    try:
        return Card(run, step, await evidence_of(visit.person, run, step), None)
    except Refusal as refusal:
        return Card(run, step, None, refusal)
