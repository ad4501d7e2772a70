"""The store on NATS JetStream."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress

import nats.errors
import orjson
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from handfast.contracts.refusal import Refusal
from handfast.events.signing import Entry
from handfast.events.slots import Slot
from handfast.events.store import Unavailable

LOG_STREAM = "HANDFAST"
KEYS_STREAM = "HANDFAST_KEYS"
BLOBS_BUCKET = "HANDFAST_BLOBS"
KEY_HEADER = "Handfast-Key-Id"
SIGNATURE_HEADER = "Handfast-Signature"
OLDEST_SERVER = (2, 10)

_ONLY_IF_EMPTY = "Nats-Expected-Last-Subject-Sequence"
_SLOT_TAKEN = 10071
_STREAM_NOT_FOUND = 10059
_REQUEST_TIMEOUT_S = 3.0
_RESTORE = "Restore the store from a backup, then sign for that with `handfast restored`."


def entry_of(seq: int, subject: str, headers: Mapping[str, str] | None, data: bytes | None) -> Entry:
    headers = headers or {}
    # The server keeps this header, which proves that the entry was the first in its slot. Without it,
    # a copy of a closed run's request would look like a new run to a follower that has forgotten it.
    signature = headers.get(SIGNATURE_HEADER, "") if headers.get(_ONLY_IF_EMPTY) == "0" else ""
    return Entry(seq, _plain(subject), _plain(headers.get(KEY_HEADER, "")), _plain(signature), data or b"")


def delivered(message: Msg) -> Entry:
    return entry_of(message.metadata.sequence.stream, message.subject, message.headers, message.data)


def _plain(text: object) -> str:
    """Junk can hold anything, and a get and a delivery decode odd bytes differently. Both must agree."""
    return text if isinstance(text, str) and text.isascii() and text.isprintable() and " " not in text else ""


@contextmanager
def outages() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise Unavailable(error.description or "JetStream does not answer") from None
    except (nats.errors.Error, TimeoutError) as error:
        raise Unavailable(str(error) or "NATS does not answer") from None


class JetStreamStore:
    def __init__(self, connection: Client) -> None:
        self._connection = connection
        self._js = connection.jetstream(timeout=_REQUEST_TIMEOUT_S)

    async def create(self, replicas: int = 1) -> None:
        """Make whichever streams are missing. Existing ones are never changed."""
        log = api.StreamConfig(
            name=LOG_STREAM,
            # One subject for each slot: a leaf whose user may publish only some slots finds no other.
            subjects=[f"hf.*.{slot}.*.*" for slot in Slot],
            deny_delete=True,
            deny_purge=True,
        )
        # Not a key-value bucket, where a secure delete would leave the bytes on disk.
        keys = api.StreamConfig(name=KEYS_STREAM, subjects=["hfkeys.*.*"], deny_purge=True)
        with outages():
            for config in (log, keys):
                try:
                    await self._js.stream_info(str(config.name))
                except NotFoundError:
                    await self._js.add_stream(config.evolve(storage=api.StorageType.FILE, num_replicas=replicas))
            try:
                await self._js.object_store(BLOBS_BUCKET)
            except NotFoundError:
                await self._js.create_object_store(BLOBS_BUCKET, replicas=replicas)

    async def append(self, entry: Entry) -> int:
        # Never Nats-Msg-Id: a rival with the same id would be told that it had won.
        headers = {_ONLY_IF_EMPTY: "0", KEY_HEADER: entry.key_id, SIGNATURE_HEADER: entry.signature}
        with outages():
            try:
                return (await self._js.publish(entry.subject, entry.data, headers=headers)).seq
            except APIError as error:
                if error.err_code != _SLOT_TAKEN:
                    raise
        if winner := await self.first(entry.subject):
            return winner.seq
        raise Unavailable("the slot's winner is not stored yet")

    async def at(self, seq: int) -> Entry | None:
        return await self._get(LOG_STREAM, seq=seq)

    async def first(self, subject: str, start: int = 1) -> Entry | None:
        return await self._get(LOG_STREAM, seq=start, subject=subject, next=True)

    async def last(self, pattern: str) -> Entry | None:
        return await self._get(LOG_STREAM, subject=pattern)

    async def find(self, pattern: str) -> list[Entry]:
        async def all_at(subject: str, count: int) -> list[Entry]:
            found: list[Entry] = []
            while len(found) < count:
                if not (entry := await self.first(subject, found[-1].seq + 1 if found else 1)):
                    raise Unavailable("a listed entry cannot be read")
                found.append(entry)
            return found

        counts = await self._subjects(LOG_STREAM, pattern)
        groups = await asyncio.gather(*(all_at(subject, count) for subject, count in counts.items()))
        return sorted(entry for group in groups for entry in group)

    async def scan(self, through: int, *, start: int = 1, pattern: str | None = None) -> AsyncIterator[Entry]:
        """Stream a stretch of the log, however long."""
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=api.AckPolicy.NONE,
            filter_subject=pattern,
            inactive_threshold=30,
            mem_storage=True,
            num_replicas=1,
        )
        with outages():
            consumer = await self._js.add_consumer(LOG_STREAM, config)
            pull = await self._js.pull_subscribe_bind(consumer.name, LOG_STREAM)
            try:
                pending, count = consumer.num_pending or 0, 0
                while count < pending:
                    for message in await pull.fetch(min(pending - count, 256), timeout=10):
                        count += 1
                        if message.metadata.sequence.consumer != count:
                            raise Unavailable("a delivery was lost")
                        if (entry := delivered(message)).seq > through:
                            return
                        yield entry
            finally:
                with suppress(nats.errors.Error):
                    await pull.unsubscribe()

    async def end(self) -> int:
        with outages():
            try:
                info = await self._js.stream_info(LOG_STREAM)
            except NotFoundError:
                remedy = f"On a new server, run `handfast init`. Otherwise: {_RESTORE}"
                raise Refusal("log.missing", f"The server has no stream {LOG_STREAM}.", remedy) from None
        if unsafe := _unsafe_settings(info.config):
            raise Refusal(
                "log.unsafe_config",
                f"The stream {LOG_STREAM} could lose entries, because of its {', '.join(unsafe)}.",
                "Give it file storage, no limits, and deny_delete and deny_purge.",
            )
        if missing := info.state.last_seq - info.state.messages:
            raise Refusal("log.entries_lost", f"The stream {LOG_STREAM} has lost {missing} entries.", _RESTORE)
        return info.state.last_seq

    async def put_keys(self, run_id: str, keys: bytes) -> int:
        with outages():
            return (await self._js.publish(f"hfkeys.{run_id}.{secrets.token_hex(4)}", keys)).seq

    async def get_keys(self, seq: int) -> bytes | None:
        entry = await self._get(KEYS_STREAM, seq=seq)
        return entry.data if entry else None

    async def erase_keys(self, run_id: str) -> None:
        while entry := await self._get(KEYS_STREAM, subject=f"hfkeys.{run_id}.*"):
            with outages():  # Unless told `no_erase`, the server overwrites the bytes.
                await self._js.delete_msg(KEYS_STREAM, entry.seq)

    async def put_blob(self, digest: str, data: bytes) -> None:
        with outages():
            await (await self._js.object_store(BLOBS_BUCKET)).put(digest, data)

    async def get_blob(self, digest: str) -> bytes | None:
        with outages():
            bucket = await self._js.object_store(BLOBS_BUCKET)
            try:
                async with asyncio.timeout(120):  # The client waits for a missing chunk without end.
                    return (await bucket.get(digest)).data
            except NotFoundError:
                return None

    async def _subjects(self, stream: str, pattern: str) -> dict[str, int]:
        # One page holds 100,000 subjects, and nats-py does not say whether more follow.
        counts: dict[str, int] = {}
        with outages():
            while True:
                query = orjson.dumps({"subjects_filter": pattern, "offset": len(counts)})
                reply = await self._connection.request(f"$JS.API.STREAM.INFO.{stream}", query, _REQUEST_TIMEOUT_S)
                page = orjson.loads(reply.data)
                if "error" in page:
                    raise Unavailable(page["error"].get("description"))
                counts |= page["state"].get("subjects") or {}
                if len(counts) >= page.get("total", 0):
                    return counts

    async def _get(
        self, stream: str, seq: int | None = None, subject: str | None = None, next: bool = False
    ) -> Entry | None:
        with outages():
            try:
                message = await self._js.get_msg(stream, seq=seq, subject=subject, next=next)
            except NotFoundError as error:
                if error.err_code == _STREAM_NOT_FOUND:
                    raise
                return None
        return entry_of(message.seq or 0, message.subject or "", message.headers, message.data)


def _unsafe_settings(config: api.StreamConfig) -> list[str]:
    limits = ("max_msgs", "max_bytes", "max_age", "max_msgs_per_subject")
    safe = {name: (getattr(config, name) or 0) <= 0 for name in limits} | {
        "storage": config.storage == api.StorageType.FILE,
        "retention": config.retention == api.RetentionPolicy.LIMITS,
        "deny_delete": config.deny_delete,
        "deny_purge": config.deny_purge,
        "allow_rollup_hdrs": not config.allow_rollup_hdrs,
        "allow_msg_ttl": not config.allow_msg_ttl,
    }
    return [name for name, holds in safe.items() if not holds]
