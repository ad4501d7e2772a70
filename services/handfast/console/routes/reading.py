"""The pages and downloads of runs."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.exceptions import HTTPException

from handfast.console.pages import inbox as inbox_page
from handfast.console.pages import run as run_page
from handfast.console.pages import runs as runs_page
from handfast.console.pages.cards import find
from handfast.console.web import AContext, AVisit, render_page, version_of
from handfast.operations.people.evidence import file_name, files_of
from handfast.operations.runs.index import NEWEST, Wanted
from handfast.operations.runs.searching import MAX_SEARCH_CHARACTERS
from handfast.services.sandbox.artifacts import read_file

routes = APIRouter()


@routes.get("/version")
async def version(context: AContext, visit: AVisit) -> Response:
    return PlainTextResponse("down" if context.log_is_down else version_of(context, visit))


@routes.get("/")
async def inbox(request: Request, context: AContext, visit: AVisit, everyones: bool = False) -> Response:
    return await render_page(request, "inbox.html", inbox_page.inbox(context, visit, everyones))


@routes.get("/runs")
async def runs(
    request: Request,
    context: AContext,
    visit: AVisit,
    q: Annotated[str, Query(max_length=MAX_SEARCH_CHARACTERS)] = "",
    state: str = "",
    process: str = "",
    batch: str = "",
    since: date | Literal[""] = "",
    until: date | Literal[""] = "",
    before: Annotated[int, Query(ge=0, le=NEWEST)] = NEWEST,
) -> Response:
    wanted = Wanted(q.strip(), state, process, None, since or None, until or None, before)
    return await render_page(request, "runs.html", runs_page.runs(context, visit, wanted, batch))


@routes.get("/runs/{run_id}")
async def run(
    request: Request,
    context: AContext,
    visit: AVisit,
    run_id: str,
    items: str = "",
    page: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    return await render_page(request, "run.html", run_page.run(context, visit, run_id, {items: page} if page else {}))


@routes.get("/runs/{run_id}/steps/{step}")
async def step(request: Request, context: AContext, visit: AVisit, run_id: str, step: str) -> Response:
    return await render_page(request, "step.html", run_page.step(context, visit, run_id, step))


@routes.get("/runs/{run_id}/since")
async def since(context: AContext, _: AVisit, run_id: str, revision: str, step: str = "") -> Response:
    return PlainTextResponse(await run_page.since(context, run_id, revision, step))


@routes.get("/runs/{run_id}/receipt.json")
async def receipt(context: AContext, _: AVisit, run_id: str) -> Response:
    signed = (await find(context, run_id)).receipt
    if signed is None:
        raise HTTPException(404, "The run has no receipt yet.")
    headers = {"Content-Disposition": f'attachment; filename="receipt-{run_id}.json"'}
    return Response(signed.body.receipt.model_dump_json(indent=2) + "\n", 200, headers, "application/json")


@routes.get("/runs/{run_id}/steps/{step}/files/{name}")
async def download(context: AContext, visit: AVisit, run_id: str, step: str, name: str) -> Response:
    found = await find(context, run_id)
    file = (await files_of(visit.person, found, found.steps[step])).get(name) if step in found.steps else None
    if file is None:
        raise HTTPException(404, "The step has no such file.")
    # With the length stated, a browser sees a file that fails its digest as a download that broke off.
    headers = {
        "Content-Disposition": f'attachment; filename="{file_name(name, file)}"',
        "Content-Length": str(file.size),
    }
    return StreamingResponse(read_file(visit.person.store, file), 200, headers, "application/octet-stream")
