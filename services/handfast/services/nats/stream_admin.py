"""JetStream's calls on whole streams, with the snapshots and restores that nats-py lacks."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import IO, Any, TypeAlias

import nats.errors
import orjson

from handfast.events.log.store import Unavailable
from handfast.services.nats.bus import Bus
from handfast.services.nats.embedded import EmbeddedServer
from handfast.services.nats.jetstream import STREAM_NOT_FOUND, JetStreamStore, outages
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.config import Settings

# As the server spells it. nats-py's class would drop the settings that it does not know.
StreamConfig: TypeAlias = dict[str, Any]

_CHUNK_BYTES = 128 << 10
_ANSWER_WITHIN_S = 10
_CHUNK_WITHIN_S = 30
_UNPACK_WITHIN_S = 3600


class StreamAdmin:
    def __init__(self, store: JetStreamStore) -> None:
        self.connection = store.connection
        self.store = store
        self._request = partial(store.request, remedy="Use the operator's deploy.yaml.")

    @property
    def version(self) -> tuple[int, int]:
        version = self.connection.connected_server_version
        return version.major, version.minor

    async def describe(self, stream: str) -> dict[str, Any] | None:
        return await retry_until_timeout(partial(self.store.describe, stream))

    async def create(self, config: StreamConfig) -> None:
        await self._call("CREATE", config["name"], config)

    async def update(self, config: StreamConfig) -> None:
        await self._call("UPDATE", config["name"], config)

    async def delete(self, stream: str) -> None:
        """It may be gone already."""
        await self._call("DELETE", stream, None, harmless=STREAM_NOT_FOUND)

    async def snapshot(self, stream: str, out: IO[bytes], *, consumers: bool = False) -> dict[str, Any]:
        """Write a stream to `out`, while it goes on taking messages. Returns its `config` and `state`."""
        with outages():
            chunks = await self.connection.subscribe(self.connection.new_inbox())
        try:
            wanted = {"deliver_subject": chunks.subject, "no_consumers": not consumers, "chunk_size": _CHUNK_BYTES}
            described = await self._call("SNAPSHOT", stream, wanted)
            reconnects = self.connection.stats["reconnects"]
            with outages():
                while (chunk := await chunks.next_msg(_CHUNK_WITHIN_S)).data:
                    out.write(chunk.data)
                    if chunk.reply:  # The server sends more only as these come.
                        await self.connection.publish(chunk.reply)
            status = (chunk.headers or {}).get("Status", "204")
            if status != "204" or self.connection.stats["reconnects"] != reconnects:
                raise Unavailable(f"the copy of {stream} broke off")
            return {"config": described["config"], "state": described["state"]}
        finally:
            with suppress(nats.errors.Error):
                await chunks.unsubscribe()

    async def restore(self, config: StreamConfig, state: dict[str, Any], snapshot: IO[bytes]) -> None:
        """Make a stream that does not exist."""
        answer = await self._call("RESTORE", config["name"], {"config": config, "state": state})
        if not (subject := answer.get("deliver_subject")):
            raise Unavailable(f"no node takes the restore of {config['name']}")
        while chunk := snapshot.read(_CHUNK_BYTES):
            await self._request(subject, chunk, _CHUNK_WITHIN_S)
        await self._request(subject, b"", _UNPACK_WITHIN_S)

    async def _call(self, verb: str, stream: str, body: object, harmless: int | None = None) -> dict[str, Any]:
        data = b"" if body is None else orjson.dumps(body)
        return await self._request(f"$JS.API.STREAM.{verb}.{stream}", data, _ANSWER_WITHIN_S, harmless)


@asynccontextmanager
async def administering(settings: Settings) -> AsyncIterator[StreamAdmin]:
    """A bare connection. Unlike a session's, it follows nothing, and neither makes nor upgrades a stream."""
    async with AsyncExitStack() as stack:
        urls, login = settings.nats, settings.credentials
        if settings.embedded:
            server = EmbeddedServer(settings)
            stack.push_async_callback(server.release, wait=True)
            await stack.enter_async_context(server.in_use())
            endpoint = await server.attach()
            urls, login = (endpoint.url,), endpoint.login
        yield StreamAdmin(await stack.enter_async_context(Bus(urls, login, settings.tls).running()))
