"""File locks between the commands that share a `data_dir`. The kernel frees them when a process dies."""

import asyncio
import fcntl
from pathlib import Path
from typing import BinaryIO

from handfast.services.site.files import explained

POLL_S = 0.05


def try_lock(path: Path, *, shared: bool = False) -> BinaryIO | None:
    """An open file that holds the lock until it is closed, or None if someone else has it."""
    with explained(path, "write"):
        file = path.open("ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


async def lock(path: Path, *, shared: bool = False) -> BinaryIO:
    while (file := try_lock(path, shared=shared)) is None:
        await asyncio.sleep(POLL_S)
    return file


def is_held(path: Path) -> bool:
    file = try_lock(path)
    if file is not None:
        file.close()
    return file is None
