"""The embedded NATS server: one for each `data_dir`, shared by every command that needs it."""

import asyncio
import json
import logging
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from handfast.contracts.encoding import Model, sha256
from handfast.contracts.refusal import Refusal
from handfast.services.nats import monitor_rights
from handfast.services.nats.room import room_on_disk
from handfast.services.nats.server_binary import find_server
from handfast.services.nats.stream_settings import unfinished_restore
from handfast.services.site import locks
from handfast.services.site.config import Login, Settings
from handfast.services.site.files import explained, read_json, sync, write_bytes

_START_WITHIN_S = 60
_STOP_WITHIN_S = 5
_RESTARTS_APART_S = 10
# The server's own limit is a share of what was free as it started, and would outlast any clearing of the disk.
_NO_LIMIT = 1 << 60

# The shell becomes the server, and leaves behind a watcher of our end of a pipe. However we die,
# the pipe closes and the watcher stops the server. The watcher may outlive the server, so it lets go of the
# store's lock. That comes as standard output, since a shell can name no descriptor above 9.
_TETHERED = 'exec 3<&0 4>&1 >&2; (read _ <&3; kill $$) 4>&- & exec "$@" 3<&- </dev/null'

logger = logging.getLogger("handfast")


class Endpoint(Model):
    schema_version: Literal["handfast.embedded/v1"] = "handfast.embedded/v1"
    port: int
    token: str

    @property
    def url(self) -> str:
        return f"nats://127.0.0.1:{self.port}"

    @property
    def login(self) -> Login:
        return Login(user="handfast", password=self.token)

    @property
    def server_name(self) -> str:
        """It tells our server from another that took the port between our choosing it and our server's start."""
        return "handfast-" + sha256(f"name\0{self.token}".encode())[:16]

    @property
    def monitor(self) -> dict[str, str]:
        """A login that reads notices and nothing else."""
        return {"user": "monitor", "password": "m" + sha256(f"monitor\0{self.token}".encode())[:48]}


class EmbeddedServer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._binary = settings.nats_server
        self._folder = settings.data_dir / "nats"
        self.store = self._folder / "jetstream"
        self._swapping = self._folder / "restore-unfinished"
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = 0.0
        self._locking = asyncio.Lock()
        self._use: BinaryIO | None = None
        self._users = 0
        with explained(self._folder, "write"):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Meanwhile the server's owner will not stop it. One lock serves all of a process's operations."""
        async with self._locking:
            self._use = self._use or await locks.lock(self._folder / "in-use.lock", shared=True)
            self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and self._use:
                self._use.close()
                self._use = None

    async def attach(self) -> Endpoint:
        """The running server, which is ours if there was none."""
        deadline = asyncio.get_running_loop().time() + _START_WITHIN_S
        started, endpoint = False, None
        while asyncio.get_running_loop().time() < deadline:
            has_ended = started and self._process and self._process.poll() is not None
            if has_ended and endpoint and _free_port(endpoint.port) == endpoint.port:  # Or it only lost its port.
                break
            started = await self._start_if_absent() or started
            if (endpoint := self._endpoint()) and await _answers(endpoint, may_be_unnamed=not started):
                return endpoint
            await asyncio.sleep(0.02)
        raise Refusal(
            "nats.embedded_failed",
            "The embedded NATS server did not start.",
            f"See {self._folder / 'server.log'} for its reason.",
        )

    async def keep_alive(self) -> None:
        """Take over, on the same port, if the owner goes. Connections then come back by themselves."""
        while True:
            await asyncio.sleep(0.5)
            if self._needs_a_restart():
                self._stop()
            try:
                await self._start_if_absent()
            except Refusal as refusal:
                logger.error("%s", refusal)
                await asyncio.sleep(10)

    async def release(self, *, wait: bool) -> None:
        if self._process is None:
            return
        idle = None
        try:
            if wait:
                idle = await locks.lock(self._folder / "in-use.lock")
        finally:
            self._stop()
            if idle:
                idle.close()

    @asynccontextmanager
    async def kept_down(self) -> AsyncIterator[None]:
        """Meanwhile no command can start the server. One that runs is refused, unless it is about to stop."""
        try:
            async with asyncio.timeout(_STOP_WITHIN_S):
                ownership = await locks.lock(self._folder / "server.lock")
        except TimeoutError:
            cause = "The embedded server is running, so its store cannot be replaced."
            remedy = "Stop `handfast serve`, the console and any other command that uses this data_dir, and try again."
            raise Refusal("restore.in_use", cause, remedy) from None
        with ownership:
            yield

    def swap_store(self, new: Path, aside: Path) -> None:
        """While `kept_down`. If this is cut short the server will not start, since it would begin an empty log."""
        write_bytes(self._swapping, b"")
        with explained(self.store, "write"):
            sync(self._folder)
            if os.path.lexists(self.store):
                shutil.move(self.store, aside)
            shutil.move(new, self.store)
            sync(*self.store.rglob("*"), self.store, aside.parent, self._folder)
            self._swapping.unlink()

    def _needs_a_restart(self) -> bool:
        """Once a write has found the disk full, newer servers fail every other, and say why only in their log."""
        if self._process is None or time.monotonic() < self._started_at + _RESTARTS_APART_S:
            return False
        with suppress(OSError), (self._folder / "server.log").open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - 4096, 0))
            room = room_on_disk(self._settings) if b"no space left on device" in log.read() else None
            return room is not None and room.for_new_runs > 0
        return False

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None and process.stdin is not None:
            process.stdin.close()
            try:
                process.wait(timeout=15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    async def _start_if_absent(self) -> bool:
        if self._process is not None and self._process.poll() is not None:
            self._stop()
        # The server inherits this lock, so a store never has two, even while one is shutting down.
        ownership = None if self._process else locks.try_lock(self._folder / "server.lock")
        if ownership is None:
            return False
        with ownership:
            if self._swapping.exists():
                raise unfinished_restore()
            binary = await asyncio.to_thread(find_server, self._binary)
            config, self._started_at = self._write_config(), time.monotonic()
            with (self._folder / "server.log").open("wb") as log:
                self._process = subprocess.Popen(
                    ["/bin/sh", "-c", _TETHERED, "sh", str(binary), "--config", str(config)],
                    stdin=subprocess.PIPE,
                    stdout=ownership,
                    stderr=log,
                    cwd=self._folder,
                    start_new_session=True,  # Ctrl-C must leave it up until actions in flight are logged.
                )
        return True

    def _write_config(self) -> Path:
        last = self._endpoint()
        endpoint = Endpoint(port=_free_port(last.port if last else 0), token=last.token if last else _token())
        config = {
            "listen": f"127.0.0.1:{endpoint.port}",
            "server_name": endpoint.server_name,
            "accounts": {
                "HANDFAST": {
                    "jetstream": "enabled",
                    "users": [endpoint.login.model_dump(exclude_none=True)],
                    "exports": monitor_rights.exports_to_monitors("MONITORS"),
                },
                "MONITORS": {
                    "users": [endpoint.monitor | {"permissions": monitor_rights.monitor_permissions()}],
                    "imports": monitor_rights.monitor_imports("HANDFAST"),
                },
            },
            "jetstream": {"store_dir": ".", "sync_interval": "always", "max_file_store": _NO_LIMIT},
        }
        write_bytes(self._folder / "server.conf", json.dumps(config, indent=2).encode(), private=True)
        if endpoint != last:
            monitor = {"schema_version": "handfast.monitor-login/v1", "url": endpoint.url, **endpoint.monitor}
            write_bytes(self._folder / "monitor.json", json.dumps(monitor, indent=2).encode(), private=True)
            write_bytes(self._folder / "endpoint.json", endpoint.model_dump_json().encode(), private=True)
        return self._folder / "server.conf"

    def _endpoint(self) -> Endpoint | None:
        try:
            return read_json(Endpoint, self._folder / "endpoint.json")
        except Refusal:
            return None


def _token() -> str:
    return "t" + secrets.token_hex(24)


def _free_port(wanted: int) -> int:
    for port in (wanted, 0):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise Refusal("nats.embedded_failed", "No port on 127.0.0.1 is free.", "Check this machine's network.")


async def _answers(endpoint: Endpoint, *, may_be_unnamed: bool) -> bool:
    """Release 0.1.0 gives its server no name, and it then goes by its id."""
    try:
        async with asyncio.timeout(2):
            reader, writer = await asyncio.open_connection("127.0.0.1", endpoint.port)
            try:
                info = json.loads((await reader.readline()).removeprefix(b"INFO"))
                name = info["server_name"]
                return bool(name == endpoint.server_name or (may_be_unnamed and name == info["server_id"]))
            finally:
                writer.close()
    except (OSError, ValueError, LookupError, TypeError):
        return False
