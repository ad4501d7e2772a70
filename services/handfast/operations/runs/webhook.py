"""Forwards notices over HTTP, signed as the Standard Webhooks specification describes."""

import asyncio
import base64
import hmac
import logging
import time
from http import HTTPStatus
from typing import Self
from urllib.request import getproxies_environment, proxy_bypass

from yarl import URL

from handfast.contracts.encoding import b64
from handfast.contracts.refusal import Refusal
from handfast.events.log.signing import PAYLOAD_TYPE
from handfast.events.views.notices import Notice
from handfast.services.connectors.failures import NO_REPLY
from handfast.services.connectors.messages import Request, login_in
from handfast.services.connectors.tls import default_trust
from handfast.services.connectors.urls import parse_url
from handfast.services.connectors.wire import Wire
from handfast.services.runtime.retry import backoff
from handfast.services.site.variables import variable

SECRET_VARIABLE = "HANDFAST_WEBHOOK_SECRET"

_ATTEMPT_S = 15
_LONGEST_PAUSE_S = 60

logger = logging.getLogger("handfast")


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        self._url = _checked_url(url)
        self._key = _key(secret.strip())
        self._login = {"Authorization": login} if (login := login_in(url)) else {}
        self._wire = Wire(default_trust(), _proxy_for(self._url))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._wire.aclose()

    async def send(self, notice: Notice) -> None:
        """Returns once the receiver has answered 2xx. It never gives up, because the next notice would be a gap."""
        body = notice.model_dump_json().encode()
        for pause in backoff(0.25, _LONGEST_PAUSE_S):
            if (problem := await self._attempt(notice.id, body)) is None:
                return
            # The URL stays out of it: for many receivers it is the password.
            logger.warning("The webhook did not take notice %s (%s). Trying again.", notice.id, problem)
            await asyncio.sleep(pause)

    async def _attempt(self, notice_id: str, body: bytes) -> str | None:
        sent_at = str(int(time.time()))
        signature = hmac.digest(self._key, f"{notice_id}.{sent_at}.".encode() + body, "sha256")
        headers = {
            "Content-Type": PAYLOAD_TYPE,
            "Webhook-Id": notice_id,
            "Webhook-Timestamp": sent_at,
            "Webhook-Signature": f"v1,{b64(signature)}",
        }
        try:
            async with asyncio.timeout(_ATTEMPT_S):
                status = await self._wire.status_of(Request("POST", self._url, headers | self._login, content=body))
        except NO_REPLY as error:
            return type(error).__name__
        if status == HTTPStatus.GONE:
            cause = "The webhook answered 410 Gone, which asks for no more."
            raise Refusal("webhook.gone", cause, "Correct its URL. A named monitor goes on from this notice.")
        return None if 200 <= status < 300 else f"status {status}"


def secret_of_host() -> str:
    try:
        return variable(SECRET_VARIABLE)
    except Refusal as refusal:
        if refusal.code == "config.unset_variable":
            return ""  # `Webhook` says what it must hold.
        raise


def _checked_url(url: str) -> URL:
    try:
        parsed = parse_url(url)
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    except ValueError:
        pass
    raise Refusal("webhook.bad_url", "The webhook's address is not an HTTP URL.", "Start it with https://.")


def _proxy_for(url: URL) -> str | None:
    """As the usual variables say."""
    proxies = getproxies_environment()
    if not (proxy := proxies.get(url.scheme) or proxies.get("all")) or proxy_bypass(url.raw_authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < 24:
        cause = f"{SECRET_VARIABLE} must hold the base64 of at least 24 bytes, with or without `whsec_` before it."
        raise Refusal(
            "webhook.bad_secret", cause, "Make one with `openssl rand -base64 32`, and give it to the receiver."
        )
    return key
