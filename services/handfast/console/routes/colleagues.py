"""Sharing earlier work with someone who was added later."""

from collections import Counter
from datetime import date
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from handfast.console import words
from handfast.console.signin import Notice, Visit
from handfast.console.web import AContext, AVisit, Decision, Text, refused, render_page
from handfast.contracts.refusal import Refusal
from handfast.operations import sharing

routes = APIRouter()
decided = APIRouter(route_class=Decision)


@routes.get("/colleagues")
async def colleagues(request: Request, visit: AVisit) -> Response:
    return await render_page(request, "colleagues.html", _others(visit))


@decided.post("/colleagues/share")
async def share(
    context: AContext, visit: AVisit, name: Text, since: Annotated[date | Literal[""], Form()] = ""
) -> Response:
    try:
        done = await sharing.share(context.client, name, since=since or None, person=visit.key)
        said = f"Shared with {name}. Runs: {len(done.runs)}. Files: {len(done.batches)}."
        visit.notices.append(
            Notice(said if done.runs or done.batches else f"There was nothing new to share with {name}.")
        )
        for cause, count in Counter(map(words.cause, done.left_out.values())).most_common(3):
            visit.notices.append(Notice(f"Left out: {count}. {cause}", refused=True))
    except Refusal as refusal:
        visit.notices.append(refused(refusal))
    return RedirectResponse("/colleagues", 303)


async def _others(visit: Visit) -> dict[str, Any]:
    return {"others": [name for name in sharing.colleagues(visit.person.ledger) if name != visit.name]}
