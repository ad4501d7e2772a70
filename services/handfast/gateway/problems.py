"""Every error as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Literal

from starlette.responses import Response

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import NoRoom, Refusal

MEDIA_TYPE = "application/problem+json"
REPEAT = "Send the same request again later, with the same Idempotency-Key. That never starts a second run."

# By a refusal's code, or its first word. Any other is the gateway's own trouble.
_STATUSES = {
    "run.bad_key": 400,
    "run.unknown": 404,
    "run.key_conflict": 409,
    "log.rejected_entry": 409,
    "param.too_large": 413,
    "param": 422,
}
_REMEDIES = {"param.missing": "Give it in the body.", "run.unknown": "Use the `Location` that its request was given."}

logger = logging.getLogger("handfast")


class ProblemDocument(Model):
    """An RFC 9457 problem document. Programs match on `code`."""

    type: Literal["about:blank"]
    title: str
    status: int
    detail: str
    remedy: str
    code: str


class Problem(Exception):
    def __init__(
        self, status: int, code: str, detail: str, remedy: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(code)
        title = HTTPStatus(status).phrase
        self.document = ProblemDocument(
            type="about:blank", title=title, status=status, detail=detail, remedy=remedy, code=code
        )
        self.headers = headers

    def response(self) -> Response:
        return Response(self.document.model_dump_json(), self.document.status, self.headers, MEDIA_TYPE)


def problem_of(refusal: Refusal) -> Problem:
    code = refusal.code
    if status := _STATUSES.get(code) or _STATUSES.get(code.partition(".")[0]):
        return Problem(status, code, refusal.cause, _REMEDIES.get(code, refusal.remedy))
    logger.error("%s", refusal)  # It can name this host's files, which are no business of a caller's.
    if isinstance(refusal, NoRoom):
        return _unavailable(code, "The log has no room for another run now, so none was started.")
    return _unavailable(code, "The gateway cannot do this now. Its output tells its operator why.")


def log_down() -> Problem:
    return _unavailable("nats.unavailable", "The log does not answer, so the request may or may not be in it.")


def _unavailable(code: str, detail: str) -> Problem:
    return Problem(503, code, detail, REPEAT, {"Retry-After": "5"})
