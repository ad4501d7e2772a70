"""Limits on totals, which the kernel holds only for one process or one file at a time."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from handfast.contracts.code.manifest import Manifest
from handfast.services.sandbox.folders import Folders

MAX_SCRATCH_BYTES = 256 << 20
MAX_FILES = 20_000
MAX_PROCESSES = 64

_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s*([0-9]+) kB", re.MULTILINE)
_GONE = (FileNotFoundError, ProcessLookupError, NotADirectoryError)


def disk_allowance(manifest: Manifest) -> int:
    return manifest.permissions.output_limit_bytes * len(manifest.outputs) + MAX_SCRATCH_BYTES


def excess(manifest: Manifest, folders: Folders, *, running: bool) -> str | None:
    """How the code is past its limits now, in words for the log; None if it is within them."""
    processes = list(islice(_processes(folders.pid_file), MAX_PROCESSES + 1)) if running else []
    if len(processes) > MAX_PROCESSES:
        return f"ran over {MAX_PROCESSES} processes"
    if sum(map(_memory_bytes, processes)) > manifest.permissions.memory_limit_mb << 20:
        return f"used over {manifest.permissions.memory_limit_mb} MB of memory"
    try:
        files = list(islice(_files(folders.outputs, folders.scratch), MAX_FILES + 1))
    except OSError:
        return "made a folder that cannot be read"
    if len(files) > MAX_FILES:
        return f"made over {MAX_FILES} files"
    files += [file for process in processes for file in _deleted_but_open(process)]
    sizes = {(file.st_dev, file.st_ino): max(file.st_size, file.st_blocks * 512) for file in files}
    if sum(sizes.values()) > disk_allowance(manifest):
        return f"wrote over {disk_allowance(manifest)} bytes in all"
    return None


def _processes(pid_file: Path) -> Iterator[Path]:
    pending = pid_file.read_text().split() if pid_file.exists() else []
    while pending:
        process = Path("/proc", pending.pop())
        yield process
        with suppress(*_GONE):
            for thread in (process / "task").iterdir():
                with suppress(*_GONE):
                    pending += (thread / "children").read_text().split()


def _memory_bytes(process: Path) -> int:
    with suppress(*_GONE):
        return sum(map(int, _MEMORY.findall((process / "status").read_bytes()))) << 10
    return 0


def _files(*folders: Path) -> Iterator[os.stat_result]:
    pending = list(map(str, folders))
    while pending:
        with suppress(*_GONE), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(*_GONE):
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)


def _deleted_but_open(process: Path) -> Iterator[os.stat_result]:
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                if stat.S_ISREG((file := descriptor.stat()).st_mode) and not file.st_nlink:
                    yield file
