"""Finds out whether a login may write a slot, without writing it."""

from typing import Literal

import nats.errors
from nats.aio.client import Client

from handfast.events.log.slots import NONE
from handfast.events.log.store import Unavailable
from handfast.services.nats.jetstream import outages

AFTER_AN_UPGRADE = (
    "Run `handfast topology` again, copy each nats.conf that it lists to its host, and restart those NATS servers."
)

_STORED_NOWHERE = {"Nats-Expected-Stream": "HANDFAST_NO_SUCH_STREAM"}  # The log answers with an error.
_ANSWER_WITHIN_S = 3


async def probe(connection: Client, pattern: str) -> Literal["open", "denied", "unheard"]:
    """`unheard`: our own server lets it pass, but the log lacks the subject, or a hub keeps it from the log."""
    earlier = connection.last_error
    try:
        with outages():
            try:
                await connection.request(pattern.replace("*", NONE), b"", _ANSWER_WITHIN_S, headers=_STORED_NOWHERE)
            except nats.errors.NoRespondersError:
                return "unheard"
    except Unavailable:
        if connection.last_error is not earlier and "permissions violation" in str(connection.last_error):
            return "denied"
        raise
    return "open"
