"""What every request must pass before a page sees it, and what every reply carries."""

from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Scope

from handfast.operations.worklist.sheets import MAX_FILE_BYTES
from handfast.web.guard import BaseGuard

MAX_BODY_BYTES = 64 << 10
UPLOAD_PATH = "/uploads"
MAX_UPLOAD_BYTES = MAX_FILE_BYTES + MAX_BODY_BYTES

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard(BaseGuard):
    name = "console"
    headers = _HEADERS

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        super().__init__(app)
        self._origins = {origin.partition("://")[2]: origin for origin in origins}

    def _failure(self) -> Response:
        return PlainTextResponse("The console failed. See its output.", 500)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        # Another site's name can be made to point at loopback, and its scripts would then count as ours.
        origin = self._origins.get(headers.get("host", "").lower())
        if origin is None:
            return PlainTextResponse("The console does not answer to this name. Start it with --url.", 421)
        scope["origin"] = origin
        if scope["method"] in ("GET", "HEAD"):
            return None
        if headers.get("origin") != origin:
            return PlainTextResponse("This request did not come from the console's own pages.", 403)
        length = headers.get("content-length", "")
        limit, said = MAX_BODY_BYTES, f"A request must state its length: at most {MAX_BODY_BYTES >> 10} KiB."
        if scope["path"] == UPLOAD_PATH:
            limit, said = MAX_UPLOAD_BYTES, f"A worklist has at most {MAX_FILE_BYTES >> 20} MiB. Split the file."
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > limit:
            return PlainTextResponse(said, 413)
        return None
