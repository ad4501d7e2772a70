"""The web application: its routes, and what it says when one fails."""

from collections.abc import Sequence
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from handfast.console.context import ConsoleContext
from handfast.console.guard import UPLOAD_PATH, Guard
from handfast.console.reach import NOT_RECORDED, OutOfReach
from handfast.console.routes import account, batches, colleagues, deciding, reading
from handfast.console.web import OWN_PAGE, REFRESH, SignedOut, refused, render
from handfast.contracts.refusal import Refusal
from handfast.events.log.store import Unavailable


def build_app(context: ConsoleContext, origins: Sequence[str]) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.context = context
    for routes in (
        account.routes,
        reading.routes,
        deciding.routes,
        batches.routes,
        batches.decided,
        colleagues.routes,
        colleagues.decided,
    ):
        app.include_router(routes)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for problem in (SignedOut, OutOfReach, Refusal, Unavailable, HTTPException, RequestValidationError):
        app.add_exception_handler(problem, _explain)
    return Guard(app, origins)


async def _explain(request: Request, problem: Exception) -> Response:
    match problem:
        case SignedOut() if REFRESH in request.headers:
            return Response(status_code=401)
        case SignedOut():
            path = request.url.path
            return RedirectResponse(f"/sign-in?then={path}" if OWN_PAGE.fullmatch(path) else "/sign-in", 303)
        case OutOfReach() if request.url.path == UPLOAD_PATH:
            status, said = 503, f"{NOT_RECORDED} Choose the file again in a moment."
        case OutOfReach():
            filled = [(name, value) for name, value in (await request.form()).multi_items() if isinstance(value, str)]
            return render(request, "retry.html", 503, said=str(problem), action=quote(request.url.path), filled=filled)
        case Refusal():
            status, said = 404 if problem.code.endswith(".unknown") else 409, refused(problem).text
        case Unavailable():
            status, said = 503, "The log is out of reach, so this page cannot be shown. Try again in a moment."
        case HTTPException():
            status, said = problem.status_code, problem.detail
        case _:
            status, said = 400, "The form was not complete, or held too much. Nothing was done."
    return render(request, "problem.html", status, said=said)
