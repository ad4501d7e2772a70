"""Starting work from a file or a form, following it, and dealing with its stops together."""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser

from handfast.console.context import ConsoleContext
from handfast.console.guard import MAX_UPLOAD_BYTES, UPLOAD_PATH
from handfast.console.pages import batches, starting
from handfast.console.reach import while_in_reach
from handfast.console.signin import Notice, Visit
from handfast.console.uploads import Draft
from handfast.console.web import AContext, AVisit, Decision, Text, refused, render_page
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Finding
from handfast.operations.people import decisions
from handfast.operations.runs.resuming import AT_ONCE
from handfast.operations.worklist.batches import batch_results
from handfast.operations.worklist.intake import Upload
from handfast.operations.worklist.records import plan_of

# Otherwise a large upload would pass through a temporary file, in the clear.
MultiPartParser.spool_max_size = MAX_UPLOAD_BYTES

_DRAFTS_KEPT = 5
_MEDIA_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}
_DONE = {"resume": "Carried on", "saved": "Confirmed", "not_saved": "Found not saved", "handled_outside": "Closed"}

routes = APIRouter()
decided = APIRouter(route_class=Decision)

Page = Annotated[int, Query(ge=1)]


@routes.get("/batches")
async def listing(
    request: Request,
    context: AContext,
    visit: AVisit,
    last: Annotated[int, Query(ge=1, le=1000)] = batches.BATCHES_SHOWN,
) -> Response:
    return await render_page(request, "batches.html", batches.listing(context, visit, last))


@routes.get("/batches/{batch_id}")
async def batch(
    request: Request, context: AContext, visit: AVisit, batch_id: str, status: str = "", page: Page = 1
) -> Response:
    return await render_page(request, "batch.html", batches.batch(context, visit, batch_id, status, page))


@routes.get("/batches/{batch_id}/since")
async def since(_: AVisit) -> Response:
    return Response("These rows have been dealt with.", media_type="text/plain")


@routes.get("/batches/{batch_id}/results.{kind}")
async def results(context: AContext, visit: AVisit, batch_id: str, kind: Literal["csv", "xlsx"]) -> Response:
    data = await while_in_reach(context, batch_results(context.client, batch_id, kind=kind, person=visit.key))
    headers = {"Content-Disposition": f'attachment; filename="results-{batch_id[:8]}.{kind}"'}
    return Response(data, 200, headers, _MEDIA_TYPES[kind])


@routes.get("/one-row")
async def typing(request: Request, context: AContext, visit: AVisit, process: str) -> Response:
    return await render_page(request, "one-row.html", starting.typing(context, visit, process))


@routes.get("/uploads/{draft_id}")
async def preview(request: Request, context: AContext, visit: AVisit, draft_id: str, page: Page = 1) -> Response:
    return await render_page(request, "upload.html", starting.upload(context, visit, draft_id, page))


@decided.post(UPLOAD_PATH)
async def upload(request: Request, context: AContext, visit: AVisit) -> Response:
    # Not declared as parameters, which would be read before it is known that anybody is signed in.
    form = await request.form()
    if not isinstance(file := form.get("file"), UploadFile) or not file.filename:
        raise HTTPException(400, "Choose a file first.")
    process = starting.offered(context, visit, str(form.get("process")))
    given = Upload(file.filename, await file.read())
    return await _show(context, visit, Draft(process.name, process.offer, given, process.reading))


@decided.post("/one-row")
async def typed_row(request: Request, context: AContext, visit: AVisit, process: Text, more: Text = "") -> Response:
    offered = starting.offered(context, visit, process)
    visit.typed[process] = typed = {
        name: text for name, text in (await request.form()).items() if isinstance(text, str)
    }
    back = RedirectResponse(f"/one-row?{urlencode({'process': process})}", 303)
    if more:
        typed["lines"] = str(starting.line_count(typed) + starting.FIRST_LINES)
        return back
    if not any(text.strip() for name, text in typed.items() if name.startswith("input.")):
        visit.notices.append(Notice("Fill the form in first.", refused=True))
        return back
    title = f"Typed by {visit.name}, {context.node.now().astimezone():%-d %b %Y, %H:%M:%S}"
    return await _show(context, visit, starting.typed_draft(offered, typed, title))


@decided.post("/uploads/{draft_id}/answers")
async def answers(request: Request, context: AContext, visit: AVisit, draft_id: str) -> Response:
    draft, form = starting.find_draft(visit, draft_id), await request.form()
    reading = draft.reading
    for number, question in enumerate(draft.preview.questions):
        if answer := str(form.get(f"answer.{number}", "")).strip():
            reading = reading.answered(question.option, answer)
    for option, heading in form.items():
        if option.startswith("columns.") and heading in draft.preview.ignored_columns:
            reading = reading.answered(option, str(heading))
    if "key_column" in form:
        reading = reading.model_copy(update={"key_column": str(form["key_column"]).strip() or None})
        draft = replace(draft, as_new_work="as_new_work" in form)
    if "retry" in form:
        draft = replace(draft, retry=form["retry"] == "yes")
    return await _show(context, visit, replace(draft, reading=reading))


@decided.post("/uploads/{draft_id}/start")
async def start(context: AContext, visit: AVisit, draft_id: str) -> Response:
    draft = starting.find_draft(visit, draft_id)
    if draft.refusal or draft.preview.questions:
        raise HTTPException(409, "Something about this file is still open. Nothing was started.")
    try:
        batch_id = await draft.start(context.client, visit.key, skip_bad_rows=bool(draft.preview.bad_rows))
    except Refusal as refusal:
        visit.notices.append(refused(refusal))
        return await _show(context, visit, draft)
    context.batches.carry_on(batch_id)
    visit.uploads.clear()
    visit.typed.clear()
    visit.notices.append(Notice("Started. It goes on if you close this page."))
    return RedirectResponse(f"/batches/{batch_id}", 303)


@decided.post("/batches/{batch_id}/carry-on")
async def carry_on(context: AContext, visit: AVisit, batch_id: str) -> Response:
    if batch_id not in context.batches.known:
        raise HTTPException(404, "There is no such batch.")
    for step in (await plan_of(context.node, context.batches.known[batch_id])).steps.values():
        visit.person.signer(Role.PERSON, step.interface.system)
    context.batches.carry_on(batch_id)
    return RedirectResponse(f"/batches/{batch_id}", 303)


@decided.post("/batches/{batch_id}/together")
async def together(
    context: AContext,
    visit: AVisit,
    batch_id: str,
    decision: Annotated[Literal["resume"] | Finding, Form()],
    chosen: Annotated[list[str], Form(max_length=batches.DECIDED_AT_ONCE)],
    note: Text = "",
) -> Response:
    """Each run is decided, and checked, as it would be alone."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def decide(choice: str) -> Notice | None:
        run_id, step, revision = [*choice.split(" "), "", ""][:3]
        try:
            async with turns:
                if decision == "resume":
                    await decisions.carry_on(context.client, run_id, revision, visit.key)
                else:
                    await decisions.reconcile(
                        context.client, run_id, step, decision, note=note, revision=revision, person=visit.key
                    )
        except Refusal as refusal:
            return refused(refusal)
        return None

    outcomes = Counter(await asyncio.gather(*map(decide, chosen)))
    if done := outcomes.pop(None, 0):
        visit.notices.append(Notice(f"{_DONE[decision]}: {done} of {len(chosen)}."))
    if left := len(chosen) - done:
        [(commonest, _)] = outcomes.most_common(1)
        assert commonest is not None
        why = commonest.text.replace(" What it found is below.", "")
        visit.notices.append(Notice(f"Left as they were: {left}. Open each to see why. For one: {why}", True, note))
    return RedirectResponse(f"/batches/{quote(batch_id, '')}", 303)


async def _show(context: ConsoleContext, visit: Visit, draft: Draft) -> Response:
    draft = await draft.examined(context.client, visit.key)
    earlier = [one for one in visit.uploads.values() if one.file is draft.file][-_DRAFTS_KEPT:]
    visit.uploads = {one.id: one for one in (*earlier, draft)}
    return RedirectResponse(f"/uploads/{draft.id}", 303)
