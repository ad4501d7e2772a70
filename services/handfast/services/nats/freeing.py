"""JetStream's calls that free what an archive holds. Each names what goes, so a late or repeated one does no harm."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import orjson
from nats.js.errors import NotFoundError

from handfast.contracts.encoding import b64
from handfast.services.nats.jetstream import (
    BLOBS_BUCKET,
    BLOBS_STREAM,
    KEYS_STREAM,
    KEYS_SUBJECTS,
    JetStreamStore,
    outages,
)

_WITHIN_S = 10
_MAY_NOT = "Use the operator's deploy.yaml. For the receipt service, set `archive` in topology.yaml."


class StoredKeys(NamedTuple):
    seq: int
    owner: str  # A run or a batch.
    stored_at: datetime


async def next_keys(store: JetStreamStore, start: int) -> StoredKeys | None:
    """The first that are stored at or after this place."""
    with outages(), suppress(NotFoundError):
        found = await store.connection.jetstream(timeout=3).get_msg(KEYS_STREAM, start, KEYS_SUBJECTS, next=True)
        assert found.seq and found.subject and found.time
        return StoredKeys(found.seq, found.subject.split(".")[1], found.time)
    return None


async def delete_keys(store: JetStreamStore, seq: int) -> None:
    """The server overwrites their bytes."""
    if (stored := await next_keys(store, seq)) and stored.seq == seq:
        await store.request(f"$JS.API.STREAM.MSG.DELETE.{KEYS_STREAM}", orjson.dumps({"seq": seq}), _WITHIN_S)


async def purge_before(store: JetStreamStore, stream: str, seq: int) -> None:
    if seq > 1:  # To the server, 0 means everything.
        await _purge(store, stream, {"seq": seq})


async def purge_blob(store: JetStreamStore, digest: str) -> None:
    """With the marker of its deletion, which would stay for ever."""
    await store.delete_blob(digest)
    name = b64(digest.encode()).replace("+", "-").replace("/", "_")
    await _purge(store, BLOBS_STREAM, {"filter": f"$O.{BLOBS_BUCKET}.M.{name}"})


async def _purge(store: JetStreamStore, stream: str, what: dict[str, object]) -> None:
    await store.request(f"$JS.API.STREAM.PURGE.{stream}", orjson.dumps(what), _WITHIN_S, remedy=_MAY_NOT)
