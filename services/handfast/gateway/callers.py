"""Who may call, and how much."""

import hashlib
import hmac
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from handfast.contracts.refusal import Refusal
from handfast.gateway.problems import REPEAT, Problem
from handfast.services.site.gateway_settings import GatewaySettings

_SHORTEST_IN_PRODUCTION = 24
_NEW_TOKEN = "Give each caller a random one of its own, as from `openssl rand -hex 24`."


class Allowance:
    """A minute's requests may come at once, and are earned back evenly."""

    def __init__(self, settings: GatewaySettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._clock = settings, clock
        self._left, self._counted_at = float(settings.requests_per_minute), clock()
        self._open = 0

    @contextmanager
    def spent(self) -> Iterator[None]:
        rate, at_once, now = self._settings.requests_per_minute, self._settings.requests_at_once, self._clock()
        self._left, self._counted_at = min(rate, self._left + (now - self._counted_at) * rate / 60), now
        if self._left < 1:
            raise _too_many(f"{rate:,} requests a minute", (1 - self._left) * 60 / rate)
        if self._open >= at_once:
            raise _too_many(f"{at_once:,} requests at once", 1)
        self._left -= 1
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1


class Callers:
    def __init__(self, settings: GatewaySettings, *, production: bool) -> None:
        _check_tokens(settings.tokens, _SHORTEST_IN_PRODUCTION if production else 1)
        self._digests = {name: _digest(token) for name, token in settings.tokens.items()}
        self.allowances = {name: Allowance(settings) for name in settings.tokens}
        self.strangers = Allowance(settings)

    def named_by(self, authorization: str) -> str:
        scheme, _, token = authorization.partition(" ")
        given = _digest(token.strip(" "))
        # Every one is compared, and as a digest, so the time tells nothing of a token or of its length.
        names = [name for name, digest in self._digests.items() if hmac.compare_digest(digest, given)]
        if scheme.lower() != "bearer" or not names:
            remedy, challenge = "Send yours as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
            raise Problem(401, "gateway.unknown_token", "The request has no known token.", remedy, challenge)
        return names[0]


def _check_tokens(tokens: dict[str, str], shortest: int) -> None:
    if not tokens:
        remedy = 'Add one for each caller, as in `gateway: {tokens: {crm: "${CRM_TOKEN}"}}`.'
        raise Refusal("gateway.no_tokens", "deploy.yaml lists no token, so nobody could call.", remedy)
    owners: dict[str, str] = {}
    for name, token in tokens.items():
        if not re.fullmatch(r"[!-~]+", token) or "${" in token:
            cause = f"The token of {name} is empty, or holds a space, `${{` or a character that is not ASCII."
        elif len(token) < shortest:
            cause = f"The token of {name} has under {shortest} characters, which is too few for production."
        elif owners.setdefault(token, name) != name:
            cause = f"{owners[token]} and {name} have the same token."
        else:
            continue
        raise Refusal("gateway.bad_token", cause, _NEW_TOKEN)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _too_many(limit: str, wait_s: float) -> Problem:
    headers = {"Retry-After": str(math.ceil(wait_s))}
    return Problem(429, "gateway.too_many_requests", f"The limit is {limit}.", REPEAT, headers)
