"""Files in the object store: encrypted piece by piece, so that none is ever whole in memory."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.stored_file import MAX_FILE_BYTES, StoredFile
from handfast.events.log.store import Store
from handfast.events.run.sealing import Secret
from handfast.services.runtime.retry import retry_forever
from handfast.services.site.files import explained, replacing

PIECE_BYTES = 4 << 20


async def put_file(store: Store, path: Path, name: str, media_type: str) -> StoredFile:
    secret, digest, pieces, size = Secret.generate(), hashlib.sha256(), [], 0

    def next_piece(file: BinaryIO) -> tuple[int, bytes]:
        data = file.read(PIECE_BYTES)
        digest.update(data)
        return len(data), secret.encrypt(data)

    with explained(path), path.open("rb") as file:
        check_size(path)
        while (piece := await asyncio.to_thread(next_piece, file))[0]:
            size += piece[0]
            pieces.append(sha256(piece[1]))
            await retry_forever(partial(store.put_blob, pieces[-1], piece[1]))
    return StoredFile(
        name=name,
        media_type=media_type,
        sha256=digest.hexdigest(),
        size=size,
        key=secret.key.hex(),
        pieces=tuple(pieces),
    )


def check_size(path: Path) -> None:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        cause = f"A file must be a plain one of at most {MAX_FILE_BYTES >> 30} GiB."
        raise Refusal("artifact.too_large", cause, "Split it.")


async def read_file(store: Store, file: StoredFile) -> AsyncIterator[bytes]:
    """The content, in pieces. The last is held back until the whole is seen to have its digest."""
    secret, digest, data = Secret(bytes.fromhex(file.key)), hashlib.sha256(), b""
    for name in file.pieces:
        yield data
        piece = await retry_forever(partial(store.get_blob, name))
        if piece is None or sha256(piece) != name:
            raise _altered()
        data = await asyncio.to_thread(secret.decrypt, piece)
        digest.update(data)
    if digest.hexdigest() != file.sha256:
        raise _altered()
    yield data


async def get_file(store: Store, file: StoredFile, target: Path) -> Path:
    """Write the file, which appears only if it has its digest."""
    with replacing(target, private=True) as out:
        async for data in read_file(store, file):
            await asyncio.to_thread(out.write, data)
    return target


def _altered() -> Refusal:
    cause = "A file is missing from the object store, or does not have its digest."
    return Refusal("artifact.altered", cause, "Find out who changed the store, and start a new run.")
