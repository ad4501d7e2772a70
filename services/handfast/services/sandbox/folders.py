"""The private folder of one run of sealed code. It holds values in the clear, so it must not be left behind."""

import asyncio
import fcntl
import os
import secrets
import stat
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path, PurePosixPath

_PREFIX = "handfast-code-v1-"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Folders:
    def __init__(self, root: Path) -> None:
        self.source = root / "source"
        self.inputs = root / "inputs"
        self.outputs = root / f"outputs-{secrets.token_hex(8)}"
        self.scratch = root / "scratch"
        self.input_json = root / "input.json"
        self.pid_file = root / "pid"
        self._taken = root / "taken"
        for folder in (self.source, self.inputs, self.outputs, self.scratch, self._taken):
            folder.mkdir(mode=0o700)

    def take(self, relative_path: str) -> Path | None:
        """Move an output out of the code's reach. None if it is absent; `OSError` if it is not a plain file.

        It follows no link, and judges the file only after the move, so nothing can be swapped in meanwhile.
        """
        *parents, name = PurePosixPath(relative_path).parts
        taken = self._taken / secrets.token_hex(8)
        with ExitStack() as stack:
            try:
                folder = None
                for part in (str(self.outputs), *parents):
                    folder = os.open(part, _FOLDER, dir_fd=folder)
                    stack.callback(os.close, folder)
                os.rename(name, taken, src_dir_fd=folder)
            except FileNotFoundError:
                return None
        if not stat.S_ISREG(taken.lstat().st_mode) or not os.access(taken, os.R_OK):
            raise OSError("not a plain file")
        return taken


@asynccontextmanager
async def private_folders() -> AsyncIterator[Folders]:
    await asyncio.to_thread(remove_abandoned)
    root = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    lock = os.open(root, _FOLDER)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield Folders(root)
    finally:
        try:
            await asyncio.shield(asyncio.to_thread(_remove, root))
        finally:
            os.close(lock)


def remove_abandoned() -> None:
    """Remove what killed services left. A folder is locked before anything is put in it."""
    for root in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), ExitStack() as stack:
            lock = os.open(root, _FOLDER)
            stack.callback(os.close, lock)
            if os.fstat(lock).st_uid == os.geteuid() and any(root.iterdir()):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(root)


def _remove(root: Path) -> None:
    # Not `shutil.rmtree`, which code could defeat with folders nested deeper than Python recurses.
    for command in (("rm", "-rf"), ("chmod", "-R", "u+rwX"), ("rm", "-rf")):
        if root.exists():
            subprocess.run([*command, root], env={"PATH": os.defpath}, capture_output=True, check=False)
