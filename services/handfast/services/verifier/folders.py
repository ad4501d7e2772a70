"""Finds the files of a drop, and reads them only once nobody is writing them."""

import asyncio
import fcntl
import fnmatch
import signal
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import TypeAlias

from handfast.contracts.refusal import Transient
from handfast.contracts.values.records import MAX_RECORDS, read_too_large, unreadable
from handfast.services.connectors.failures import classified

_DRAFTS = (".crdownload", ".filepart", ".part", ".partial", ".tmp")

Stamp: TypeAlias = tuple[int, int, int, int]


class StillWriting(Exception):
    pass


def listed(folder: Path, pattern: str) -> dict[str, Stamp]:
    """The files that a pattern matches. `glob` would take a folder that it may not open for an empty one."""
    head, _, rest = pattern.partition("/")
    found: dict[str, Stamp] = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") and not head.startswith("."):
            continue
        if not rest and path.suffix in _DRAFTS and not head.endswith(path.suffix):
            if fnmatch.fnmatchcase(path.stem, head):
                raise StillWriting
        elif fnmatch.fnmatchcase(path.name, head):
            try:
                status = path.lstat()
            except FileNotFoundError:
                raise StillWriting from None
            if stat.S_ISDIR(status.st_mode):
                found |= {f"{path.name}/{name}": stamp for name, stamp in listed(path, rest).items()} if rest else {}
            elif not stat.S_ISREG(status.st_mode):
                raise unreadable("read.malformed", "it matches a link or a special file")
            elif not rest:
                found[path.name] = _stamp(path)
            if len(found) > MAX_RECORDS:
                raise read_too_large()
    return found


async def read_settled(
    folder: Path,
    find: Callable[[], dict[str, Stamp]],
    take: Callable[[dict[str, Stamp]], None],
    *,
    quiet_s: float,
    timeout_s: float,
) -> None:
    """Call `take` with the files that `find` gives, until they were the same from `quiet_s` before it to its end.

    The wait is watched, not worked out from their times, which may be another machine's.
    """
    give_up_at = asyncio.get_running_loop().time() + timeout_s - 2 * quiet_s - 0.1
    while True:
        try:
            files = await asyncio.to_thread(find)
            await asyncio.sleep(quiet_s if files else 0)
            try:
                await asyncio.to_thread(take, files)
            finally:  # Half a file that does not parse is one being written, not a malformed one.
                await asyncio.to_thread(_check_unchanged, folder, files)
            return
        except StillWriting:
            if asyncio.get_running_loop().time() >= give_up_at:
                remedy = "Wait for its writer, or give the system's `read` a longer `timeout`."
                raise Transient("read.still_writing", "a file is still being written.", remedy) from None
            await asyncio.sleep(min(quiet_s, 0.1))
        except OSError as error:
            problem = f"its folder or a file cannot be read ({error.strerror})"
            raise classified(unreadable("read.failed", problem), error) from None


def open_finished(path: Path) -> BufferedReader:
    file = path.open("rb")
    if sys.platform == "linux":
        # A writer may stall for longer than any quiet time. Linux refuses a read lease while one has the
        # file open. The signal for a broken lease is changed to one that is ignored, as the default kills.
        with suppress(OSError):  # Only a file's owner may ask, and not on every file system.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                file.close()
                raise StillWriting from None
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return file


def _check_unchanged(folder: Path, files: dict[str, Stamp]) -> None:
    if any(_stamp(folder / name) != stamp for name, stamp in files.items()):
        raise StillWriting


def _stamp(path: Path) -> Stamp:
    try:
        status = path.lstat()
    except FileNotFoundError:
        raise StillWriting from None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
