"""The stream that monitors read. It is a copy of what the log implies, and can be made again from it."""

from nats.aio.client import Client
from nats.js import api
from nats.js.errors import NotFoundError
from pydantic import ValidationError

from handfast.contracts.keys import PrivateKey, dsse_message, is_signed
from handfast.contracts.trust import Role, Trust
from handfast.events.log.signing import PAYLOAD_TYPE
from handfast.events.views.notices import Notice, notice_subject
from handfast.services.nats.jetstream import KEY_HEADER, SIGNATURE_HEADER, outages
from handfast.services.nats.monitor_rights import NOTICE_SUBJECTS, NOTICES_STREAM

_REPEATS_DROPPED_FOR_S = 600


class NoticeStream:
    def __init__(self, connection: Client) -> None:
        self._js = connection.jetstream(timeout=3)

    async def create(self, replicas: int = 1) -> None:
        """Make the stream if it is missing."""
        with outages():
            try:
                await self._js.stream_info(NOTICES_STREAM)
            except NotFoundError:
                config = api.StreamConfig(
                    name=NOTICES_STREAM,
                    subjects=[NOTICE_SUBJECTS],
                    storage=api.StorageType.FILE,
                    num_replicas=replicas,
                    duplicate_window=_REPEATS_DROPPED_FOR_S,
                    allow_rollup_hdrs=True,
                )
                await self._js.add_stream(config)

    async def post(self, notice: Notice, key: PrivateKey) -> None:
        data = notice.model_dump_json().encode()
        headers = {
            "Content-Type": PAYLOAD_TYPE,
            "Nats-Msg-Id": notice.id,
            KEY_HEADER: key.id,
            SIGNATURE_HEADER: key.sign(dsse_message(PAYLOAD_TYPE, data)),
        }
        if notice.data.kind == "heartbeat":
            headers["Nats-Rollup"] = "sub"  # Each replaces the last.
        with outages():
            await self._js.publish(notice.subject, data, headers=headers)

    async def last_heartbeat(self, trust: Trust) -> Notice | None:
        """Only one that a receipt key signed, since it says which notices need not be posted again."""
        with outages():
            try:
                message = await self._js.get_last_msg(NOTICES_STREAM, notice_subject("heartbeat"))
            except NotFoundError:
                return None
        headers, data = message.headers or {}, message.data or b""
        key = trust.keys.get(headers.get(KEY_HEADER, ""))
        signature = headers.get(SIGNATURE_HEADER, "")
        if key is None or key.role != Role.RECEIPT:
            return None
        try:
            notice = Notice.model_validate_json(data)
        except ValidationError:
            return None
        sound = notice.data.kind == "heartbeat" and is_signed(
            key.public_key, dsse_message(PAYLOAD_TYPE, data), signature
        )
        return notice if sound else None
