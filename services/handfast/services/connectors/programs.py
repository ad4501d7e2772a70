"""Runs a program in a process group of its own, and leaves nothing of that group running."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

MAX_OUTPUT_BYTES = 1 << 20

_INHERITED = ("HOME", "LANG", "LC_ALL", "PATH", "TMPDIR", "TZ")
_FINAL_OUTPUT_S = 0.5


@dataclass(frozen=True)
class Finished:
    exit_code: int | None  # None if its time ran out. Negative for a signal.
    stdout: bytes = field(repr=False)  # Of each stream, the last MAX_OUTPUT_BYTES.
    stderr: bytes = field(repr=False)


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """What a program needs to start. The rest of ours may hold other systems' credentials."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(extra)


async def run_program(
    argv: Sequence[str], *, seconds: float, cwd: Path, env: Mapping[str, str], stdin: bytes = b""
) -> Finished:
    """Run it with no shell. Raises `OSError` only if it could not be started.

    Its whole group is killed when it exits, when its time is up, or when the caller is cancelled:
    a child that lived on could save after the record was checked.
    """
    loop = asyncio.get_running_loop()
    starting = loop.create_task(loop.subprocess_exec(_Output, *argv, cwd=cwd, env=env, start_new_session=True))
    try:
        transport, output = await asyncio.shield(starting)
    except asyncio.CancelledError:  # It may be running already, and asyncio would kill only the leader.
        with suppress(OSError):
            transport, _ = await starting
            _kill_group(transport)
            transport.close()
        raise
    try:
        try:
            feed = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            feed.write(stdin)
            feed.write_eof()
            in_time, _ = await asyncio.wait([output.exited], timeout=seconds)
        finally:
            _kill_group(transport)
        # Not without limit: a daemon that left the group may hold the pipes open.
        await asyncio.wait([output.closed], timeout=_FINAL_OUTPUT_S)
        return Finished(transport.get_returncode() if in_time else None, *map(bytes, output.streams.values()))
    finally:
        transport.close()


def _kill_group(transport: asyncio.SubprocessTransport) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(transport.get_pid(), signal.SIGKILL)


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.closed: asyncio.Future[None] = loop.create_future()
        self.streams = {1: bytearray(), 2: bytearray()}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd] += data
        del self.streams[fd][:-MAX_OUTPUT_BYTES]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
