"""OAuth2's client credentials grant (RFC 6749), with a secret or a signed assertion (RFC 7523)."""

import json
import math
import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote_plus

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.failures import NO_REPLY, classified, passing
from handfast.services.connectors.messages import Exchange, Reply, Request, as_answered, basic, retry_after
from handfast.services.connectors.urls import parse_url
from handfast.services.site.access import OAuth2, PrivateKeyJwt
from handfast.services.site.files import read_bytes

_MAX_REPLY_BYTES = 64 << 10
_RENEW_EARLY_S = 60
_ASSUMED_LIFE_S = 300
_ASSERTION_LIFE_S = 240  # SMART allows 300, by the server's clock.
_JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
# Servers have many names for a bearer token, so it is the other registered kinds that are listed.
_NOT_BEARER = ("dpop", "mac", "n_a", "pop")
# Only these are repeated in a message. Any other text of the server's could hold a value.
_ERRORS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
)


@dataclass
class Token:
    header: str = field(repr=False)
    renew_at: float  # By the wall clock, which also runs while a machine is suspended.
    rejected: bool = False

    @property
    def usable(self) -> bool:
        return not self.rejected and time.time() < self.renew_at


async def new_token(oauth2: OAuth2, exchange: Exchange) -> Token:
    asked_at = time.time()
    try:
        reply = await exchange(_token_request(oauth2, int(asked_at)), _MAX_REPLY_BYTES)
    except NO_REPLY as error:
        raise classified(no_token(f"gave no reply ({type(error).__name__})"), error) from None
    grant = _members(reply)
    why = f" ({grant['error']})" if grant.get("error") in _ERRORS else ""
    if grant.get("error") == "temporarily_unavailable":
        raise passing(no_token("is unavailable for now"), retry_after(reply))
    if not reply.is_success:
        refusal = no_token(f"answered HTTP {reply.status}{why}")
        raise refusal if why else as_answered(refusal, reply)  # A rejection is final under any status.
    token, kind = grant.get("access_token"), str(grant.get("token_type")).lower()
    if not (isinstance(token, str) and re.fullmatch("[ -~]*[!-~]", token)) or kind in _NOT_BEARER:
        raise no_token(f"gave no bearer token{why}")
    life = _lifetime(grant.get("expires_in"))
    return Token(f"Bearer {token}", asked_at + max(life - _RENEW_EARLY_S, life / 2))


def no_token(problem: str) -> Refusal:
    return Refusal("auth.no_token", f"The token endpoint {problem}.", "Check `oauth2` in deploy.yaml.")


def _token_request(oauth2: OAuth2, now: int) -> Request:
    form = {**oauth2.params, "grant_type": "client_credentials"}
    headers = {"Accept": "application/json"}
    if scope := " ".join(oauth2.scope):
        form["scope"] = scope
    if signing := oauth2.private_key_jwt:
        assertion = _assertion(signing, oauth2.client_id, signing.audience or oauth2.token_url, now)
        form |= {"client_id": oauth2.client_id, "client_assertion_type": _JWT_BEARER, "client_assertion": assertion}
    elif oauth2.secret_in == "body":
        form |= {"client_id": oauth2.client_id, "client_secret": oauth2.client_secret or ""}
    else:  # RFC 6749, section 2.3.1: both are form-encoded first.
        headers["Authorization"] = basic(quote_plus(oauth2.client_id), quote_plus(oauth2.client_secret or ""))
    return Request("POST", parse_url(oauth2.token_url), headers, data=form)


def _assertion(signing: PrivateKeyJwt, client_id: str, audience: str, now: int) -> str:
    """The key is read each time, so that it can be replaced without a restart."""
    import jwt  # It is slow to import, and most sites never need it.

    claims: dict[str, Any] = {"iss": client_id, "sub": client_id, "aud": audience, "jti": str(uuid.uuid4())}
    claims |= {"iat": now, "exp": now + _ASSERTION_LIFE_S}
    headers = {"kid": signing.key_id} | ({"jku": signing.jwks_url} if signing.jwks_url else {})
    try:
        key: Any = load_pem_private_key(read_bytes(signing.key), None)
        usual = _BY_CURVE.get(key.curve.name, "ES384") if isinstance(key, EllipticCurvePrivateKey) else "RS384"
        return jwt.encode(claims, key, signing.algorithm or usual, headers)
    except Refusal:
        problem = "cannot be read"  # Without its path, which would be the key itself if that was pasted there.
    except (ValueError, TypeError, UnsupportedAlgorithm, jwt.PyJWTError):
        problem = "is not an unencrypted RSA or EC private key in PEM form, or does not suit `algorithm`"
    cause = f"The file named by `oauth2.private_key_jwt.key` {problem}."
    raise Refusal("site.not_configured", cause, "Correct deploy.yaml, or the file.")


def _members(reply: Reply) -> dict[str, Any]:
    try:
        document = json.loads(reply.body)
    except (ValueError, RecursionError):  # Servers that follow a draft of the RFC answer with a form.
        document = dict(parse_qsl(reply.body.decode("latin-1").strip()))
    return document if reply.whole and isinstance(document, dict) else {}


def _lifetime(expires_in: Any) -> float:
    """It is only advice, since a 401 also renews a token. So one that makes no sense is no reason to stop."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (seconds := float(expires_in)) < math.inf:
            return seconds
    return _ASSUMED_LIFE_S
