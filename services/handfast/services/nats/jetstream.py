"""The store on NATS JetStream."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import nats.errors
import orjson
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from handfast.contracts.refusal import Refusal
from handfast.events.log import versions
from handfast.events.log.signing import DatedEntry, Entry, dated
from handfast.events.log.slots import Slot, of_slot
from handfast.events.log.store import Closed, Unavailable, entries_lost
from handfast.services.nats.connection import KEY_HEADER as KEY_HEADER
from handfast.services.nats.connection import ONLY_IF_EMPTY, ExactHeaders, headers_for
from handfast.services.nats.connection import SIGNATURE_HEADER as SIGNATURE_HEADER
from handfast.services.nats.monitor_rights import NOTICE_SUBJECTS, NOTICES_STREAM
from handfast.services.nats.stream_settings import (
    CLOSED_FOR_RESTORE,
    unfinished_restore,
    unsafe_settings,
    upgraded,
    version_of,
)
from handfast.services.nats.stream_settings import LOG_SUBJECTS as LOG_SUBJECTS

LOG_STREAM = "HANDFAST"
KEYS_STREAM = "HANDFAST_KEYS"
KEYS_SUBJECTS = "hfkeys.*.*"
BLOBS_BUCKET = "HANDFAST_BLOBS"
BLOBS_STREAM = f"OBJ_{BLOBS_BUCKET}"
GUARD_STREAM = "HANDFAST_RESTORING"  # It overlaps the log's subjects while the log is being replaced.
OLDEST_SERVER = (2, 10)
STREAM_NOT_FOUND = 10059

_SLOT_TAKEN = 10071
_REQUEST_TIMEOUT_S = 3.0
_REPEATS_DROPPED_FOR_NS = 600 * 10**9
_NEW_LEADER_LAG_S = 1.0
_PLACING_PATIENCE_S = (0.5, 0.5, 1, 1, 1, 2, 3, 3)
_ANY_ROLE = "Use the deploy.yaml of a role that may. After an upgrade, NATS needs the rights from `handfast topology`."
_RESTORE = "Put a backup back with `handfast restore`."
_CREATE = f"On a new server, run `handfast streams` with an operator's login. Otherwise: {_RESTORE}"

T = TypeVar("T")


def entry_of(seq: int, subject: str, headers: Mapping[str, str] | None, data: bytes | None) -> Entry:
    headers = headers or {}
    # The server keeps these headers. Ours asks for an empty slot, and any other could change what that means.
    to_server = {name: value for name, value in headers.items() if name.lower().startswith("nats-")}
    signature = headers.get(SIGNATURE_HEADER, "") if to_server == {ONLY_IF_EMPTY: "0"} else ""
    return Entry(seq, _plain(subject), _plain(headers.get(KEY_HEADER, "")), _plain(signature), data or b"")


def _plain(text: object) -> str:
    """Junk can hold anything, and a get and a delivery decode odd bytes differently. Both must agree."""
    return text if isinstance(text, str) and text.isascii() and text.isprintable() and " " not in text else ""


@contextmanager
def outages() -> Iterator[None]:
    """Around any call of nats-py, which can also swallow a cancellation as it flushes or gets a reply."""
    task = asyncio.current_task()
    cancellations = task.cancelling() if task else 0
    try:
        yield
    except APIError as error:
        raise Unavailable(error.description or "JetStream does not answer") from None
    except (nats.errors.Error, TimeoutError) as error:
        raise Unavailable(str(error) or "NATS does not answer") from None
    if task and task.cancelling() > cancellations:
        raise asyncio.CancelledError


async def on_a_live_node(create_consumer: Callable[[], Awaitable[T]]) -> T:
    """A cluster goes on placing consumers on a node that has died, and then says nothing. Each try draws again."""
    for patience_s in _PLACING_PATIENCE_S:
        with outages(), suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                return await create_consumer()
    raise Unavailable("no node of the server takes a consumer")


class JetStreamStore:
    def __init__(self, connection: Client) -> None:
        self.connection = connection
        self._js = connection.jetstream(timeout=_REQUEST_TIMEOUT_S)
        self.version = 1
        self.freed = 0
        self._was_there = False
        self._replicated = False
        self._server_ahead = timedelta(0)  # Of our clock. The reply's way back only makes entries look younger.

    def delivered(self, message: Msg) -> Entry:
        entry = entry_of(message.metadata.sequence.stream, message.subject, message.headers, message.data)
        entry = self._dated(entry, message.metadata.timestamp)
        entry.is_first = isinstance(message.headers, ExactHeaders)
        return entry

    async def create(self, replicas: int = 1) -> None:
        """Make whichever streams are missing. Existing ones are never changed."""
        both = {"storage": "file", "num_replicas": replicas, "deny_purge": True}
        await self._create_stream(upgraded({"name": LOG_STREAM, "deny_delete": True, **both}))
        # Not a key-value bucket, where a secure delete would leave the bytes on disk.
        await self._create_stream({"name": KEYS_STREAM, "subjects": [KEYS_SUBJECTS], **both})
        if await self.describe(BLOBS_STREAM) is None:
            with self._creating(BLOBS_STREAM):
                await self._js.create_object_store(BLOBS_BUCKET, replicas=replicas)

    async def create_notices(self, replicas: int = 1) -> None:
        """Apart from the others, since only some roles may ask whether this stream exists."""
        config = {"name": NOTICES_STREAM, "subjects": [NOTICE_SUBJECTS], "storage": "file", "num_replicas": replicas}
        await self._create_stream(config | {"duplicate_window": _REPEATS_DROPPED_FOR_NS, "allow_rollup_hdrs": True})

    async def _create_stream(self, config: dict[str, Any]) -> None:
        if await self.describe(name := config["name"]) is None:
            try:
                with self._creating(name):
                    await self._call(f"STREAM.CREATE.{name}", config)
            except Unavailable:
                if name == LOG_STREAM and await self.describe(GUARD_STREAM):
                    raise Closed.of(unfinished_restore().reason) from None
                raise

    async def describe(self, stream: str, **query: object) -> dict[str, Any] | None:
        """The server's own account of a stream, with the fields that nats-py leaves out. None if it is missing."""
        return await self._call(f"STREAM.INFO.{stream}", query)

    async def upgrade(self) -> bool:
        """Set the log's stream up for the latest version, in place. Returns whether it was not yet."""
        config = (await self._log_info())["config"]
        if version_of(config) > versions.LATEST or (wanted := upgraded(config)) == config:
            return False
        limited = config["max_msgs"] > 0 and "max_msgs" in unsafe_settings(config)  # Whoever set it must hear of it.
        if limited or config["subjects"] == CLOSED_FOR_RESTORE:
            return False
        await self._call(f"STREAM.UPDATE.{LOG_STREAM}", wanted)
        await self.end()
        return True

    async def request(
        self, subject: str, data: bytes, timeout: float, harmless: int | None = None, remedy: str = _ANY_ROLE
    ) -> dict[str, Any]:
        """A call of JetStream's API. An answer with any error but the `harmless` one counts as an outage."""
        with self._asking(subject, remedy):
            reply = (await self.connection.request(subject, data, timeout)).data
        if reply.startswith(b"-ERR"):
            raise Unavailable(reply.decode(errors="replace").removeprefix("-ERR").strip(" '"))
        answer: dict[str, Any] = orjson.loads(reply or b"{}")
        if (problem := answer.get("error")) and problem.get("err_code", 0) != harmless:
            raise Unavailable(problem.get("description"))
        return answer

    async def _call(self, subject: str, body: Mapping[str, object]) -> dict[str, Any] | None:
        info = await self.request(f"$JS.API.{subject}", orjson.dumps(body), _REQUEST_TIMEOUT_S, STREAM_NOT_FOUND)
        return None if "error" in info else info

    async def append(self, entry: Entry) -> int:
        with self._asking(entry.subject):
            try:
                return (await self._js.publish(entry.subject, entry.data, headers=headers_for(entry))).seq
            except APIError as error:
                if error.err_code != _SLOT_TAKEN:
                    raise
        if winner := await self.first(entry.subject):
            return winner.seq
        raise Unavailable("the slot's winner is not stored yet")

    async def send(self, entry: Entry) -> None:
        with outages():
            await self.connection.publish(entry.subject, entry.data, headers=headers_for(entry))

    async def at(self, seq: int) -> Entry | None:
        return await self._known_to_exist(LOG_STREAM, seq)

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

    async def subjects(self, pattern: str) -> list[str]:
        return list(await self._subjects(LOG_STREAM, pattern))

    async def scan(self, through: int, *, start: int = 1, pattern: str | None = None) -> AsyncIterator[Entry]:
        """Stream a stretch of the log, however long. It leaves out what an archive has freed."""
        # The leader says where it ends. The consumer's own count may be that of a node which is behind.
        if pattern is None:
            last = min(through, await self.end())
        else:
            last = min(through, entry.seq) if (entry := await self.last(pattern)) else 0
        while start <= last:
            # By itself, since nats-py never delivers junk that looks like one of the server's own signals.
            if not (entry := await self.first(pattern or ">", start)):
                raise Unavailable("a listed entry cannot be read")
            if entry.seq <= last:
                yield entry
            start = entry.seq + 1
            with suppress(Unavailable):
                async for entry in self._pulled(start, last, pattern):
                    yield entry
                    start = entry.seq + 1

    async def _pulled(self, start: int, last: int, pattern: str | None) -> AsyncIterator[Entry]:
        if last < start:
            return
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=api.AckPolicy.NONE,
            filter_subject=pattern,
            inactive_threshold=30,
            mem_storage=True,
            num_replicas=1,
        )
        consumer = await on_a_live_node(lambda: self._js.add_consumer(LOG_STREAM, config))
        with outages():
            pull = await self._js.pull_subscribe_bind(consumer.name, LOG_STREAM)
            try:
                pending, count = consumer.num_pending or 0, 0
                while True:
                    for message in await pull.fetch(max(1, min(pending - count, 256)), timeout=10):
                        count += 1
                        if message.metadata.sequence.consumer != count:
                            raise Unavailable("a delivery was lost")
                        if (entry := self.delivered(message)).seq <= last:
                            yield entry
                        if entry.seq >= last:
                            return
            finally:
                with suppress(nats.errors.Error):
                    await pull.unsubscribe()

    async def end(self) -> int:
        info = await self._log_info()
        config, state = info["config"], info["state"]
        self._replicated = config["num_replicas"] > 1
        if (version := version_of(config)) > versions.LATEST:
            raise versions.too_new("The log", version)
        unsafe = unsafe_settings(config)
        if unsafe and config["subjects"] == CLOSED_FOR_RESTORE:
            raise Closed.of(unfinished_restore().reason)
        if unsafe:
            raise Refusal(
                "log.unsafe_config",
                f"The stream {LOG_STREAM} could lose entries, because of its {', '.join(unsafe)}.",
                "Give it file storage, no limits or other options, and deny_delete and deny_purge. "
                "Then run `handfast streams`.",
            )
        missing, freed = state["last_seq"] - state["messages"], max(state["first_seq"] - 1, 0)
        # Whether the archive is signed, and holds all that is gone, is for a follower to judge.
        if missing != freed or (freed and freed != self.freed and not await self.last(of_slot(Slot.ARCHIVE))):
            raise entries_lost(missing)
        self.version, self.freed = version, freed
        return int(state["last_seq"])

    async def put_keys(self, run_id: str, keys: bytes) -> int:
        with self._asking(f"hfkeys.{run_id}"):
            return (await self._js.publish(f"hfkeys.{run_id}.{secrets.token_hex(4)}", keys)).seq

    async def get_keys(self, seq: int) -> bytes | None:
        entry = await self._known_to_exist(KEYS_STREAM, seq)
        return entry.data if entry else None

    async def erase_keys(self, run_id: str) -> None:
        while entry := await self._get(KEYS_STREAM, subject=f"hfkeys.{run_id}.*"):
            with self._asking("STREAM.MSG.DELETE"):  # Unless told `no_erase`, the server overwrites the bytes.
                await self._js.delete_msg(KEYS_STREAM, entry.seq)

    async def put_blob(self, digest: str, data: bytes) -> None:
        with outages():
            bucket = await self._js.object_store(BLOBS_BUCKET)
            try:  # After a lost ack it may be there. Replacing it takes a purge, to which services have no right.
                await bucket.get_info(digest)
            except NotFoundError:
                await bucket.put(digest, data)

    async def delete_blob(self, digest: str) -> None:
        with self._asking(BLOBS_BUCKET), suppress(NotFoundError):
            await (await self._js.object_store(BLOBS_BUCKET)).delete(digest)

    async def get_blob(self, digest: str) -> bytes | None:
        with outages():
            bucket = await self._js.object_store(BLOBS_BUCKET)
            try:
                info = await bucket.get_info(digest)
            except NotFoundError:
                return None
        # Not the client's own `get`, which stalls on a large object behind a leaf node, and never times out.
        chunks: list[bytes] = []
        seq = 0
        for _ in range(info.chunks or 0):
            if not (chunk := await self._get(BLOBS_STREAM, seq + 1, f"$O.{BLOBS_BUCKET}.C.{info.nuid}", next=True)):
                return None
            chunks.append(chunk.data)
            seq = chunk.seq
        return b"".join(chunks)

    async def _subjects(self, stream: str, pattern: str) -> dict[str, int]:
        # One page holds 100,000 subjects, and nats-py does not say whether more follow.
        counts: dict[str, int] = {}
        while page := await self.describe(stream, subjects_filter=pattern, offset=len(counts)):
            counts |= page["state"].get("subjects") or {}
            if len(counts) >= page.get("total", 0):
                return counts
        raise Unavailable("stream not found")

    async def _known_to_exist(self, stream: str, seq: int) -> Entry | None:
        """Callers take None for a loss, and a leader that is just elected may not have applied the entry yet."""
        entry = await self._get(stream, seq=seq)
        if entry is None and self._replicated:
            await asyncio.sleep(_NEW_LEADER_LAG_S)
            entry = await self._get(stream, seq=seq)
        return entry

    @contextmanager
    def _asking(self, subject: str, remedy: str = _ANY_ROLE) -> Iterator[None]:
        """A request that the login may not make gets no reply, like an outage, but no retry will help it."""
        earlier = self.connection.last_error
        try:
            with outages():
                yield
        except Unavailable:
            error = self.connection.last_error
            complaint = str(error) if error is not earlier else ""
            if "permissions violation" in complaint and (subject.lower() in complaint or "_inbox" in complaint):
                cause = f"NATS does not let this login do that: {complaint.removeprefix('nats: ')}."
                raise Refusal("nats.denied", cause, remedy) from None
            raise

    @contextmanager
    def _creating(self, stream: str) -> Iterator[None]:
        try:
            with self._asking(f"STREAM.CREATE.{stream}"):
                yield
        except Refusal:
            raise missing_stream(stream) from None

    async def _get(
        self, stream: str, seq: int | None = None, subject: str | None = None, next: bool = False
    ) -> Entry | None:
        with self._asking(f"STREAM.MSG.GET.{stream}"):
            try:
                message = await self._js.get_msg(stream, seq=seq, subject=subject, next=next)
            except NotFoundError as error:
                if error.err_code == STREAM_NOT_FOUND:
                    raise
                return None
        entry = entry_of(message.seq or 0, message.subject or "", message.headers, message.data)
        return self._dated(entry, message.time)

    def _dated(self, entry: Entry, stored_at: datetime | None) -> DatedEntry:
        now = datetime.now(UTC)
        return dated(entry, min(stored_at - self._server_ahead, now) if stored_at else now)

    async def _log_info(self) -> dict[str, Any]:
        if (info := await self.describe(LOG_STREAM)) is None:
            if not self._was_there:
                raise missing_stream(LOG_STREAM)
            cause = f"The stream {LOG_STREAM} is gone. A restore or the first archive removes it for a while."
            raise Closed("log.missing", cause, f"If one was cut short, run it again. Otherwise: {_RESTORE}")
        self._was_there = True
        if "ts" in info:
            self._server_ahead = datetime.fromisoformat(info["ts"]) - datetime.now(UTC)
        return info


def missing_stream(name: str) -> Refusal:
    return Refusal("log.missing", f"The server has no stream {name}.", _CREATE)
