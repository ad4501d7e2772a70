"""The checkpoint that closes an export: asked for over NATS, signed on the spot, and never stored."""

import asyncio
import logging
import re
import secrets

from nats.aio.msg import Msg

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

_ANSWER_WITHIN_S = 10
_NONCE = re.compile(rb"[0-9a-f]{32}")

logger = logging.getLogger("handfast")


async def answer_closing_requests(bus: Bus, service: ReceiptService) -> None:
    async def answer(request: Msg) -> None:
        # A requester picks the reply's subject, and must not aim us at a slot.
        if not _NONCE.fullmatch(request.data) or not request.reply.startswith(("_INBOX.", "_R_.")):
            return
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                closing = await service.closing_checkpoint(request.data.decode())
        except (Refusal, Unavailable, TimeoutError) as setback:
            logger.warning("No checkpoint was signed for an export. %s", setback)
        else:
            await bus.broker.connection.publish(request.reply, entry_line(closing, closing=True))

    await bus.broker.connection.subscribe(CHECKPOINT_SUBJECT, queue="receipt", cb=answer, pending_msgs_limit=64)


async def request_closing(bus: Bus, node: Node) -> tuple[Entry, Checkpoint]:
    """A checkpoint made for this request, which covers at least what this node has seen."""
    nonce, seen = secrets.token_hex(16), node.ledger.position

    async def ask() -> bytes:
        with outages():
            return (await bus.broker.connection.request(CHECKPOINT_SUBJECT, nonce.encode(), _ANSWER_WITHIN_S)).data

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
