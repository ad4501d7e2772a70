"""The console's routes. A page is a GET; a decision is a POST, which leads back to a page."""

import hmac
import re
from collections.abc import Awaitable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from fastapi import APIRouter, Depends, FastAPI, Form, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from handfast.console import pages, words
from handfast.console.context import ConsoleContext
from handfast.console.guard import Guard
from handfast.console.signin import Notice, Visit
from handfast.contracts.encoding import as_text
from handfast.contracts.keys import PrivateKey
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Finding
from handfast.events.log.store import Unavailable
from handfast.events.views import attention
from handfast.events.views.wording import FINDINGS
from handfast.operations.people import decisions
from handfast.operations.people.evidence import file_name, files_of
from handfast.operations.runs import revisions
from handfast.operations.runs.index import NEWEST
from handfast.services.sandbox.artifacts import read_file
from handfast.services.site.config import SERVICES

_REFRESH = "Handfast-Refresh"  # The header of a page that fetches itself again.
_REDRAW_EVERY_S = 15  # Even if the log is still: a question may have expired.
_OWN_PAGE = re.compile(r"/runs(/[0-9a-f]{32})?")
# After these the same form is shown again. After any other refusal it may be gone, so the notice holds the note.
_STILL_ASKED = (
    "nats.unavailable",
    "note.too_long",
    "reconcile.executor_unaccounted",
    "reconcile.no_baseline",
    "reconcile.no_verifier",
    "reconcile.not_absent",
    "reconcile.not_confirmed",
)


def _as_text(value: object) -> object:
    """Escaping keeps markup out. This shows the characters that would hide or reorder what is approved."""
    return as_text(value, keep="\r\n\xa0") if type(value) is str and not value.isprintable() else value


def _when(moment: datetime, form: str = "%-d %b %Y, %H:%M") -> str:
    return moment.astimezone().strftime(form)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(words=words, attention=attention, revisions=revisions, IN_WORDS=IN_WORDS, FINDINGS=FINDINGS)
_templates.filters |= {"when": _when, "label": words.label}

routes = APIRouter()


class Filled(NamedTuple):
    """What every form of a decision carries."""

    note: str
    revision: str | None  # Of the run, as the form's page showed it.


class _SignedOut(Exception):
    pass


def build_app(context: ConsoleContext, origins: Sequence[str]) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.context = context
    app.include_router(routes)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for problem in (_SignedOut, Refusal, Unavailable, HTTPException, RequestValidationError):
        app.add_exception_handler(problem, _explain)
    return Guard(app, origins)


# These are all `async`, or FastAPI would run them in threads, away from the ledger's loop.
async def _context(request: Request) -> ConsoleContext:
    context: ConsoleContext = request.app.state.context
    return context


AContext = Annotated[ConsoleContext, Depends(_context)]


async def _visit(request: Request, context: AContext) -> Visit:
    visit = context.sign_ins.find(request.cookies.get(_cookie(request), ""), active=_REFRESH not in request.headers)
    if visit is None:
        raise _SignedOut
    if request.method == "POST":
        token = str((await request.form()).get("token"))
        if not hmac.compare_digest(token.encode(errors="replace"), visit.form_token.encode()):
            raise HTTPException(403, "That page was from an earlier sign-in. Nothing was done; open it again.")
    request.state.visit = visit
    return visit


AVisit = Annotated[Visit, Depends(_visit)]
Text = Annotated[str, Form()]


async def _filled(note: Text = "", revision: Annotated[str | None, Form()] = None) -> Filled:
    return Filled(note, revision)


AForm = Annotated[Filled, Depends(_filled)]


@routes.get("/sign-in")
async def sign_in_page(request: Request, context: AContext, ticket: str = "", then: str = "") -> Response:
    try:
        if ticket:
            return _signed_in(request, context.sign_ins.redeem(ticket), then)
    except Refusal as refusal:
        return _render(request, "sign-in.html", 403, then=then, refusal=refusal)
    return _render(request, "sign-in.html", then=then, refusal=None)


@routes.post("/sign-in")
async def sign_in(request: Request, context: AContext, key: UploadFile, then: Text = "") -> Response:
    remedy = "Choose the .pem file that was made for you, or ask whoever runs Handfast here."
    try:
        return _signed_in(request, context.sign_ins.begin(PrivateKey.from_pem(await key.read())), then)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        refusal = Refusal("key.invalid", "That file is not a Handfast key.", remedy)
    except Refusal as untrusted:
        refusal = Refusal(untrusted.code, "That key is not a person's, or is no longer trusted.", remedy)
    return _render(request, "sign-in.html", 403, then=then, refusal=refusal)


@routes.post("/sign-out")
async def sign_out(request: Request, context: AContext, _: AVisit) -> Response:
    context.sign_ins.end(request.cookies[_cookie(request)])
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(_cookie(request))
    return response


@routes.get("/version")
async def version(context: AContext, visit: AVisit) -> Response:
    return PlainTextResponse(_version(context, visit))


@routes.get("/")
async def inbox(request: Request, context: AContext, visit: AVisit, everyones: bool = False) -> Response:
    return await _page(request, "inbox.html", pages.inbox(context, visit, everyones))


@routes.get("/runs")
async def runs(
    request: Request,
    context: AContext,
    visit: AVisit,
    q: Annotated[str, Query(max_length=200)] = "",
    state: str = "",
    before: Annotated[int, Query(ge=0, le=NEWEST)] = NEWEST,
) -> Response:
    return await _page(request, "runs.html", pages.runs(context, visit, q.strip(), state, before))


@routes.get("/runs/{run_id}")
async def run(request: Request, context: AContext, visit: AVisit, run_id: str) -> Response:
    return await _page(request, "run.html", pages.run(context, visit, run_id))


@routes.get("/runs/{run_id}/since")
async def since(context: AContext, _: AVisit, run_id: str, revision: str, step: str = "") -> Response:
    return PlainTextResponse(await pages.since(context, run_id, revision, step))


@routes.get("/runs/{run_id}/receipt.json")
async def receipt(context: AContext, _: AVisit, run_id: str) -> Response:
    signed = (await pages.find(context, run_id)).receipt
    if signed is None:
        raise HTTPException(404, "The run has no receipt yet.")
    headers = {"Content-Disposition": f'attachment; filename="receipt-{run_id}.json"'}
    return Response(signed.body.receipt.model_dump_json(indent=2) + "\n", 200, headers, "application/json")


@routes.get("/runs/{run_id}/steps/{step}/files/{name}")
async def download(context: AContext, visit: AVisit, run_id: str, step: str, name: str) -> Response:
    found = await pages.find(context, run_id)
    file = (await files_of(visit.person, found, found.steps[step])).get(name) if step in found.steps else None
    if file is None:
        raise HTTPException(404, "The step has no such file.")
    # With the length stated, a browser sees a file that fails its digest as a download that broke off.
    headers = {
        "Content-Disposition": f'attachment; filename="{file_name(name, file)}"',
        "Content-Length": str(file.size),
    }
    return StreamingResponse(read_file(visit.person.store, file), 200, headers, "application/octet-stream")


@routes.post("/approve")
async def approve_several(
    context: AContext,
    visit: AVisit,
    chosen: Annotated[list[str], Form(max_length=pages.PAGE_ROWS)] = [],  # noqa: B006
) -> Response:
    approved = 0
    for choice in chosen:
        run_id, step, question, revision = [*choice.split(" "), "", "", ""][:4]
        try:
            await decisions.approve(
                context.client, run_id, step, question=question, revision=revision or None, person=visit.key
            )
            approved += 1
        except Refusal as refusal:
            visit.notices.append(_refused(refusal))
    if approved or not chosen:
        said = f"You approved {approved} save{'s' * (approved != 1)}." if chosen else "Tick the saves to approve first."
        visit.notices.insert(0, Notice(said, refused=not chosen))
    return RedirectResponse("/", 303)


@routes.post("/runs/{run_id}/steps/{step}/answer")
async def answer(
    context: AContext,
    visit: AVisit,
    run_id: str,
    step: str,
    answer: Annotated[Literal["approve", "decline"], Form()],
    question: Text,
    form: AForm,
) -> Response:
    decide = decisions.approve if answer == "approve" else decisions.decline
    decision = decide(context.client, run_id, step, question=question, **form._asdict(), person=visit.key)
    return await _decided(visit, run_id, decision, f"You {answer}d {step}.", step, form.note)


@routes.post("/runs/{run_id}/steps/{step}/reconcile")
async def reconcile(
    context: AContext,
    visit: AVisit,
    run_id: str,
    step: str,
    finding: Annotated[Finding, Form()],
    form: AForm,
    executor_stopped: Annotated[bool, Form()] = False,
) -> Response:
    decision = decisions.reconcile(
        context.client, run_id, step, finding, executor_stopped=executor_stopped, **form._asdict(), person=visit.key
    )
    return await _decided(visit, run_id, decision, f"You {FINDINGS[finding]}.", step, form.note)


@routes.post("/runs/{run_id}/cancel")
async def cancel(context: AContext, visit: AVisit, run_id: str, form: AForm) -> Response:
    decision = decisions.cancel(context.client, run_id, **form._asdict(), person=visit.key)
    return await _decided(visit, run_id, decision, "You cancelled the run. Nothing more starts.", "", form.note)


@routes.post("/runs/{run_id}/resume")
async def resume(context: AContext, visit: AVisit, run_id: str, form: AForm) -> Response:
    try:
        run_id = await decisions.carry_on(context.client, run_id, form.revision, visit.key)
        visit.notices.append(Notice("The work goes on here. Steps that were done are not repeated."))
    except Refusal as refusal:
        visit.notices.append(_refused(refusal))
    return RedirectResponse(f"/runs/{quote(run_id, '')}", 303)


async def _decided(visit: Visit, run_id: str, decision: Awaitable[Any], said: str, step: str, note: str) -> Response:
    visit.drafts.clear()
    try:
        await decision
        visit.notices.append(Notice(said))
    except Refusal as refusal:
        if refusal.code in _STILL_ASKED:
            visit.drafts[run_id, step], note = note, ""
        visit.notices.append(_refused(refusal)._replace(unsent_note=note))
    return RedirectResponse(f"/runs/{quote(run_id, '')}", 303)


def _refused(refusal: Refusal) -> Notice:
    return Notice(f"{words.cause(refusal)} {words.remedy(refusal)}".strip(), refused=True)


async def _page(request: Request, template: str, shown: Awaitable[dict[str, Any]]) -> Response:
    # Taken first: a change while the page is being built then leads to one more refresh, not to none.
    version = _version(request.app.state.context, request.state.visit)
    return _render(request, template, version=version, **await shown)


def _render(request: Request, template: str, status: int = 200, version: str = "", **shown: Any) -> Response:
    context: ConsoleContext = request.app.state.context
    visit: Visit | None = getattr(request.state, "visit", None)
    notices: list[Notice] = []
    if visit and _REFRESH not in request.headers:
        notices, visit.notices = visit.notices, []
    shown |= {"visit": visit, "notices": notices, "version": version, "now": context.node.now()}
    shown |= {"behind": context.indexer.behind, "unserved": bool(visit and context.client.services_to_start(SERVICES))}
    return HTMLResponse(_templates.get_template(template).render(shown), status)


def _version(context: ConsoleContext, visit: Visit) -> str:
    """It changes whenever a page might."""
    tick = int(context.node.now().timestamp()) // _REDRAW_EVERY_S
    return f"{context.node.ledger.position}-{context.index.place.position}-{context.search.covered(visit)}-{tick}"


def _signed_in(request: Request, cookie: str, then: str) -> Response:
    response = RedirectResponse(then if _OWN_PAGE.fullmatch(then) else "/", 303)
    secure = request.scope["origin"].startswith("https:")
    response.set_cookie(_cookie(request), cookie, httponly=True, samesite="lax", secure=secure)
    return response


def _cookie(request: Request) -> str:
    """Cookies take no notice of ports, and two consoles may share a machine."""
    return f"handfast-{urlsplit(request.scope['origin']).port or 0}"


async def _explain(request: Request, problem: Exception) -> Response:
    match problem:
        case _SignedOut() if _REFRESH in request.headers:
            return Response(status_code=401)
        case _SignedOut():
            path = request.url.path
            return RedirectResponse(f"/sign-in?then={path}" if _OWN_PAGE.fullmatch(path) else "/sign-in", 303)
        case Refusal():
            status, said = 404 if problem.code == "run.unknown" else 409, _refused(problem).text
        case Unavailable():
            status, said = 503, "The log does not answer. Nothing is lost; try again in a moment."
        case HTTPException():
            status, said = problem.status_code, problem.detail
        case _:
            status, said = 400, "The form was not complete, or held too much. Nothing was done."
    return _render(request, "problem.html", status, said=said)
