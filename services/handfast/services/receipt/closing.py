"""The checkpoint that closes an export: asked for over NATS, signed on the spot, and never stored."""

import asyncio
import logging
import re
import secrets
from typing import TYPE_CHECKING, Any

from handfast.contracts.refusal import Refusal
from handfast.events.audit.export import CLOSING_MARK, entry_line, parse_line
from handfast.events.log.bodies import Checkpoint
from handfast.events.log.signing import Entry, verify
from handfast.events.log.store import Unavailable
from handfast.services.nats.bus import CHECKPOINT_SUBJECT, Bus
from handfast.services.nats.jetstream import outages
from handfast.services.receipt.service import ReceiptService
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from faststream.message import StreamMessage

_ANSWER_WITHIN_S = 10
_NONCE = re.compile(rb"[0-9a-f]{32}")

logger = logging.getLogger("handfast")


async def answer_closing_requests(bus: Bus, service: ReceiptService) -> None:
    # Core NATS, so nothing is acknowledged: whoever gets no answer asks again.
    requests = (await bus.application()).subscriber(CHECKPOINT_SUBJECT, queue="receipt", pending_msgs_limit=64)

    @requests(filter=_is_sound, decoder=lambda request: request.body.decode())
    async def answer(nonce: str) -> bytes:
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                return entry_line(await service.closing_checkpoint(nonce), closing=True)
        except (Refusal, Unavailable, TimeoutError) as setback:
            logger.warning("No checkpoint was signed for an export. %s", setback)
            raise  # Or FastStream would send an empty answer.

    await requests.start()


def _is_sound(request: "StreamMessage[Any]") -> bool:
    """A requester picks the reply's subject, and must not aim us at a slot."""
    return bool(_NONCE.fullmatch(request.body)) and request.reply_to.startswith(("_INBOX.", "_R_."))


async def request_closing(bus: Bus, node: Node) -> tuple[Entry, Checkpoint]:
    """A checkpoint made for this request, which covers at least what this node has seen."""
    nonce, seen = secrets.token_hex(16), node.ledger.position

    async def ask() -> bytes:
        with outages():
            return (await bus.connection.request(CHECKPOINT_SUBJECT, nonce.encode(), _ANSWER_WITHIN_S)).data

    try:
        entry = parse_line(await retry_until_timeout(ask))
        if isinstance(entry, Entry) and entry.key_id not in node.ledger.withdrawn:
            event = verify(entry, node.ledger.trust)
            fresh = event.address.mark == CLOSING_MARK + nonce
            if isinstance(event.body, Checkpoint) and fresh and event.body.through >= seen:
                return entry, event.body
    except Refusal:
        pass
    cause = "The receipt service did not sign a fresh checkpoint, and an export is incomplete without one."
    raise Refusal(
        "export.no_checkpoint", cause, "Start it with `handfast serve receipt`, under a key that is not retired."
    )
