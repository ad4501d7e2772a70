"""The stream that monitors read. It is a copy of what the log implies, and can be made again from it."""

from contextlib import suppress
from typing import TYPE_CHECKING

from nats.js.errors import NotFoundError
from pydantic import ValidationError

from handfast.contracts.keys import PrivateKey, dsse_message, is_signed
from handfast.contracts.trust import Role, Trust
from handfast.events.log.signing import PAYLOAD_TYPE
from handfast.events.views.notices import Notice, notice_subject
from handfast.services.nats.jetstream import KEY_HEADER, SIGNATURE_HEADER, outages
from handfast.services.nats.monitor_rights import NOTICE_SUBJECTS, NOTICES_STREAM
from handfast.services.runtime.writes import Writes

if TYPE_CHECKING:  # FastStream is slow to import, and only the receipt service needs it here.
    from faststream.nats import NatsBroker


class NoticeStream:
    def __init__(self, broker: "NatsBroker") -> None:
        self.writes = Writes()  # Heartbeats try the disk even while no run does.
        self._js = broker.connection.jetstream(timeout=3)
        self._publisher = broker.publisher(NOTICE_SUBJECTS, stream=NOTICES_STREAM, schema=Notice, timeout=3)

    async def post(self, notice: Notice, key: PrivateKey) -> None:
        data = notice.model_dump_json().encode()  # Not left to FastStream: the signature is over the exact bytes.
        headers = {
            "Content-Type": PAYLOAD_TYPE,
            "Nats-Msg-Id": notice.id,
            KEY_HEADER: key.id,
            SIGNATURE_HEADER: key.sign(dsse_message(PAYLOAD_TYPE, data)),
        }
        if notice.data.kind == "heartbeat":
            headers["Nats-Rollup"] = "sub"  # Each replaces the last.
        with self.writes.trying(), outages():
            await self._publisher.publish(data, notice.subject, headers=headers, correlation_id=notice.id)

    async def last_heartbeat(self, trust: Trust) -> Notice | None:
        """Only one that a receipt key signed, since it says which notices need not be posted again."""
        with outages(), suppress(NotFoundError, ValidationError):
            message = await self._js.get_last_msg(NOTICES_STREAM, notice_subject("heartbeat"))
            headers, data = message.headers or {}, message.data or b""
            key, signature = trust.keys.get(headers.get(KEY_HEADER, "")), headers.get(SIGNATURE_HEADER, "")
            signed = key and is_signed(key.public_key, dsse_message(PAYLOAD_TYPE, data), signature)
            if key and signed and key.role == Role.RECEIPT:
                notice = Notice.model_validate_json(data)
                return notice if notice.data.kind == "heartbeat" else None
        return None
