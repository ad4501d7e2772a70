"""Reading and writing users' files: bounded, atomic, and with errors that a person can act on."""

import os
import secrets
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from handfast.contracts.documents import MAX_DOCUMENT_BYTES, M, parse_json, too_large
from handfast.contracts.refusal import Refusal


@contextmanager
def explained(path: Path, verb: str = "read", remedy: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"Cannot {verb} {path}: {error.strerror or error}."
        code = "file.unreadable" if verb == "read" else "file.unwritable"
        raise Refusal(code, cause, remedy or "Check the path and its permissions.") from None


def read_bytes(path: Path, limit: int = MAX_DOCUMENT_BYTES, remedy: str = "") -> bytes:
    with explained(path, remedy=remedy), path.open("rb") as file:
        data = file.read(min(limit, 1 << 16) + 1)  # `read` allocates all that it is asked for.
        if len(data) > 1 << 16:
            data += file.read(limit + 1 - len(data))
    if len(data) > limit:
        raise too_large(str(path), limit)
    return data


def read_lines(path: Path, limit: int) -> Iterator[bytes]:
    """A file's lines, whatever ends them. A line past the limit comes in pieces."""
    with explained(path), path.open(encoding="latin-1") as file:  # It maps each byte to itself.
        for line in iter(partial(file.readline, limit), ""):
            yield line.encode("latin-1").removeprefix(BOM_UTF8)


def read_json(model: type[M], path: Path, remedy: str = "") -> M:
    return parse_json(model, read_bytes(path, remedy=remedy), str(path))


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    with explained(path, "write"):
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
            with path.open("wb") as device:
                yield device
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(data)


def check_writable(folder: Path) -> None:
    """Refuse before the work, not after it, a folder that its result could not be written to."""
    with explained(folder, "write"):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise OSError(f"{nearest} is not a folder that you may write to")


def sync(*paths: Path) -> None:
    """Make files, or the names in folders, outlast a loss of power."""
    for path in paths:
        with explained(path, "write"):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
