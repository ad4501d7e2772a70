"""What every route needs: who is asking, and how a page is rendered."""

import hmac
import re
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlsplit
from zlib import crc32

from fastapi import Depends, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from handfast.console import row_words, words
from handfast.console.context import ConsoleContext
from handfast.console.reach import decide, while_in_reach
from handfast.console.signin import Notice, Visit
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.process.labels import plain, step_label, value_label
from handfast.contracts.refusal import Refusal
from handfast.events.views import attention
from handfast.events.views.wording import FINDINGS
from handfast.operations.runs import revisions
from handfast.operations.worklist.sheets import MAX_FILE_BYTES

REFRESH = "Handfast-Refresh"  # The header of a page that fetches itself again.
_CLICK = "Handfast-Click"  # The header of a form that a script sends, so that a failure leaves the page as it is.
_REDRAW_EVERY_S = 15  # Even if the log is still: a question may have expired.
OWN_PAGE = re.compile(r"/(?:runs|batches)(/[0-9a-f]{32}(/steps/[\w:-]+)?)?", re.ASCII)


def _as_text(value: object) -> object:
    return words.legible(value) if type(value) is str else value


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
_templates.globals.update(
    words=words, row_words=row_words, attention=attention, revisions=revisions, IN_WORDS=IN_WORDS, FINDINGS=FINDINGS
)
_templates.filters |= {"when": _when, "plain": plain, "unmarked": words.unmarked}
_templates.globals.update(step_label=step_label, value_label=value_label, MAX_FILE_BYTES=MAX_FILE_BYTES)


class SignedOut(Exception):
    pass


# These are all `async`, or FastAPI would run them in threads, away from the ledger's loop.
async def _context(request: Request) -> ConsoleContext:
    context: ConsoleContext = request.app.state.context
    return context


AContext = Annotated[ConsoleContext, Depends(_context)]


async def _visit(request: Request, context: AContext) -> Visit:
    visit = context.sign_ins.find(request.cookies.get(cookie_name(request), ""), active=REFRESH not in request.headers)
    if visit is None:
        raise SignedOut
    if request.method == "POST":
        token = str((await request.form()).get("token"))
        if not hmac.compare_digest(token.encode(errors="replace"), visit.form_token.encode()):
            raise HTTPException(403, "That page was from an earlier sign-in. Nothing was done; open it again.")
    request.state.visit = visit
    return visit


AVisit = Annotated[Visit, Depends(_visit)]
Text = Annotated[str, Form()]


class Decision(APIRoute):
    """A POST that writes to the log."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            context = await _context(request)
            response = await decide(context, await _visit(request, context), lambda: handle(request))
            if _CLICK in request.headers and isinstance(response, RedirectResponse):
                return Response(status_code=204, headers={"Handfast-Next": response.headers["location"]})
            return response

        return guarded


def refused(refusal: Refusal) -> Notice:
    return Notice(f"{words.cause(refusal)} {words.remedy(refusal)}".strip(), refused=True)


async def render_page(request: Request, template: str, shown: Awaitable[dict[str, Any]]) -> Response:
    # Taken first: a change while the page is being built then leads to one more refresh, not to none.
    version = version_of(request.app.state.context, request.state.visit)
    return render(request, template, version=version, **await while_in_reach(request.app.state.context, shown))


def render(request: Request, template: str, status: int = 200, version: str = "", **shown: Any) -> Response:
    context: ConsoleContext = request.app.state.context
    visit: Visit | None = getattr(request.state, "visit", None)
    notices: list[Notice] = []
    if visit and REFRESH not in request.headers:
        notices, visit.notices = visit.notices, []
    shown |= {"visit": visit, "notices": notices, "version": version, "now": context.node.now()}
    shown |= {
        "behind": context.indexer.behind,
        "troubles": context.lookout.troubles,
        "log_is_down": context.log_is_down,
    }
    return HTMLResponse(_templates.get_template(template).render(shown), status)


def version_of(context: ConsoleContext, visit: Visit) -> str:
    """It changes whenever a page might."""
    tick = int(context.node.now().timestamp()) // _REDRAW_EVERY_S
    opened, places = context.opened_for(visit), (context.node.ledger.position, context.index.place.position)
    troubles = crc32(repr([trouble.name for trouble in context.lookout.troubles]).encode())
    return "-".join(map(str, (*places, opened.count, opened.complete, troubles, len(context.batches.held), tick)))


def cookie_name(request: Request) -> str:
    """Cookies take no notice of ports, and two consoles may share a machine."""
    return f"handfast-{urlsplit(request.scope['origin']).port or 0}"
