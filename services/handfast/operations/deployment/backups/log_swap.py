"""Puts a private server's streams in the place of an outside server's.

NATS has no way to do that at once. So the log is closed first, by taking its subjects away, and gets them back
last. In between, a guard stream overlaps those subjects, so that no command can make an empty log in its place.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

from handfast.contracts.refusal import Refusal
from handfast.events.log.store import Unavailable
from handfast.services.nats.jetstream import BLOBS_STREAM, GUARD_STREAM, KEYS_STREAM, KEYS_SUBJECTS, LOG_STREAM
from handfast.services.nats.stream_admin import StreamAdmin, StreamConfig
from handfast.services.nats.stream_settings import CLOSED_FOR_RESTORE, LOG_SUBJECTS
from handfast.services.runtime.follower import WATCH_INTERVAL_S
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.files import explained

_GUARD_SUBJECT = "hf.restoring.restore.restoring.restoring"
# From 2.15 a stream can be read while it is being restored. No host follows a log that has a limit, however high.
_ARRIVING = {"subjects": CLOSED_FOR_RESTORE, "max_msgs_per_subject": 2**53}
_KEYS_CLOSED = ["handfast.keys-closed"]
_NOTICED_AFTER_S = 2.5 * WATCH_INTERVAL_S
_HEARD_WITHIN_S = 10
_COPIED_WITHIN_S = 3600
_POLL_S = 0.1


def is_closed(config: StreamConfig) -> bool:
    return config.get("subjects") in (CLOSED_FOR_RESTORE, _KEYS_CLOSED)


async def is_unfinished(admin: StreamAdmin) -> bool:
    log = await admin.describe(LOG_STREAM)
    return bool((log and is_closed(log["config"])) or await admin.describe(GUARD_STREAM))


async def purpose_of(admin: StreamAdmin) -> str | None:
    """Of the swap that is under way, if it has got so far that streams may be missing."""
    guard = await admin.describe(GUARD_STREAM)
    return str(guard["config"].get("description", "")) if guard else None


def closed(config: StreamConfig) -> StreamConfig:
    return config | {"subjects": CLOSED_FOR_RESTORE if config["name"] == LOG_STREAM else _KEYS_CLOSED}


def opened(config: StreamConfig) -> StreamConfig:
    """The config of a stream that may have been copied while it was closed."""
    subjects = list(LOG_SUBJECTS) if config["name"] == LOG_STREAM else [KEYS_SUBJECTS]
    return config | {"subjects": subjects, "max_msgs_per_subject": -1} if is_closed(config) else config


class Snapshots(Protocol):
    async def snapshot(self, stream: str, out: IO[bytes]) -> dict[str, Any]: ...


class LogSwap:
    def __init__(self, admin: StreamAdmin, replicas: int, scratch: Path, purpose: str = "restore") -> None:
        self.replicas = replicas
        self._purpose = purpose
        self._admin = admin
        self._scratch = scratch

    @asynccontextmanager
    async def closing(self) -> AsyncIterator[None]:
        """Close the log. If what follows fails, it is opened again, unless an earlier attempt had closed it."""
        admin = self._admin
        resumed = await is_unfinished(admin)
        log, guard = await admin.describe(LOG_STREAM), await admin.describe(GUARD_STREAM)
        self.replicas = max([self.replicas, *(info["config"]["num_replicas"] for info in (log, guard) if info)])
        if log:
            await self._check_every_node_is_up(LOG_STREAM)
        try:
            if log:
                await retry_until_timeout(partial(admin.update, closed(log["config"])))
            config = {"name": GUARD_STREAM, "subjects": [_GUARD_SUBJECT], "num_replicas": self.replicas}
            change = partial(admin.update if guard else admin.create, config | {"description": self._purpose})
            await retry_until_timeout(change)
            if not log:
                await self._check_every_node_is_up(GUARD_STREAM)
            yield
        except BaseException:
            if not resumed:
                with suppress(Refusal):  # The first failure is the one to report.
                    await self._open(log["config"] if log else None)
            raise

    async def replace(
        self, source: Snapshots, others: Sequence[str] = (KEYS_STREAM, BLOBS_STREAM), *, is_same: bool = False
    ) -> None:
        """After `closing`. If this fails the log stays closed, and only another attempt opens it."""
        await retry_until_timeout(partial(self._admin.delete, LOG_STREAM))
        # Every follower must see it gone. One that missed that could take a log of the same length for its own.
        await asyncio.sleep(0 if is_same else _NOTICED_AFTER_S)
        for name in others:
            await self._copy(source, name)
        await self._open(await self._copy(source, LOG_STREAM, **_ARRIVING))

    async def _open(self, config: StreamConfig | None) -> None:
        await retry_until_timeout(partial(self._admin.delete, GUARD_STREAM))
        if config:
            await retry_until_timeout(partial(self._admin.update, config))

    async def _copy(self, source: Snapshots, name: str, **changes: object) -> StreamConfig:
        """Returns the stream's config, without those changes."""
        with explained(self._scratch, "write"), tempfile.TemporaryFile(dir=self._scratch) as snapshot:
            described = await source.snapshot(name, snapshot)
            config: StreamConfig = described["config"] | {"num_replicas": self.replicas}
            await retry_until_timeout(partial(self._put, config | changes, described["state"], snapshot))
        await self._until_on_every_node(name, described["state"]["last_seq"])
        return config

    async def _put(self, config: StreamConfig, state: dict[str, Any], snapshot: IO[bytes]) -> None:
        snapshot.seek(0)
        await self._admin.delete(config["name"])
        await self._admin.restore(config, state, snapshot)

    async def _check_every_node_is_up(self, stream: str) -> None:
        """A cluster is slow to call a node offline. So each must be heard from, after this has begun."""
        clock = asyncio.get_running_loop().time
        began = clock()
        while True:
            waited = clock() - began
            peers = _peers(await self._admin.describe(stream))
            if not (silent := [peer["name"] for peer in peers if not 0 < peer["active"] / 1e9 < waited]):
                return
            if waited > _HEARD_WITHIN_S:
                cause = f"The node {silent[0]} is down, and would come back with the log that is being replaced."
                raise Refusal("restore.node_down", cause, "Start it first, with an empty store if its own is lost.")
            await asyncio.sleep(_POLL_S)

    async def _until_on_every_node(self, stream: str, last_seq: int) -> None:
        """A cluster restores on one node, and the others copy from it. Until then, losing that one loses it all."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_COPIED_WITHIN_S):
                while True:
                    await self._check_every_node_is_up(stream)  # Until it has answered, a copy may pass for current.
                    if (info := await self._admin.describe(stream)) is None:
                        break
                    copies = 1 + sum(peer["current"] and not peer.get("lag") for peer in _peers(info))
                    if copies == self.replicas and info["state"]["last_seq"] == last_seq:
                        return
                    await asyncio.sleep(_POLL_S)
        raise Unavailable(f"{stream} did not reach every node")


def _peers(info: dict[str, Any] | None) -> list[dict[str, Any]]:
    return list((info or {}).get("cluster", {}).get("replicas", []))
