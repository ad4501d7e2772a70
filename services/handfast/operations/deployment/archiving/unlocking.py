"""Makes the streams of the log and of the keys again without `deny_purge`, which NATS never takes off a stream.

It is a restore of the very same entries, from a backup that stays in the archive's folder until they are back.
"""

import logging
from contextlib import suppress
from functools import partial
from typing import IO, Any

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.operations.archives.folder import Folder
from handfast.operations.deployment.backups.file import BackupFile, open_backup, write_backup
from handfast.operations.deployment.backups.log_swap import (
    LogSwap,
    closed,
    is_closed,
    is_unfinished,
    opened,
    purpose_of,
)
from handfast.operations.session import Client
from handfast.services.nats.jetstream import KEYS_STREAM, LOG_STREAM
from handfast.services.nats.stream_admin import StreamAdmin, administering
from handfast.services.nats.stream_settings import unfinished_restore
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.files import sync, write_bytes

_PURPOSE = "archive"

logger = logging.getLogger("handfast")


async def unlock(admin: StreamAdmin, trust: Trust, folder: Folder) -> None:
    streams = [await admin.describe(name) for name in (LOG_STREAM, KEYS_STREAM)]
    if not any(info and info["config"].get("deny_purge") for info in streams):
        return
    logger.warning("The log's streams are being made again, so that they can be freed. Work waits until that is done.")
    write_bytes(folder.unlocking, b"", private=True)
    sync(folder.path)
    try:
        await _swap(admin, trust, folder)
    except Refusal as refusal:
        if refusal.code != "nats.denied":
            raise
        folder.unlocking.unlink()
        remedy = "Run `handfast archive` once with the operator's deploy.yaml."
        raise Refusal("archive.locked", "This login may not make the log's streams again.", remedy) from None


async def finish_unlocking(client: Client, folder: Folder) -> None:
    """If it was cut short. No session can open the log until then."""
    if not folder.unlocking.exists():
        return
    async with administering(client.settings) as admin:
        if await purpose_of(admin) not in (None, _PURPOSE):
            raise unfinished_restore()
        if await purpose_of(admin) is None:  # No stream is deleted without a guard, so what is there is whole.
            for name in (KEYS_STREAM, LOG_STREAM):
                await _reopen(admin, name)
            folder.unlocking.unlink()
        else:
            await _swap(admin, client.keys.trust(), folder)


async def _swap(admin: StreamAdmin, trust: Trust, folder: Folder) -> None:
    swap = LogSwap(admin, 1, folder.path, _PURPOSE)
    try:
        async with swap.closing():
            if not folder.unlocking.stat().st_size:
                if keys := await admin.describe(KEYS_STREAM):
                    await retry_until_timeout(partial(admin.update, closed(keys["config"])))
                await retry_until_timeout(partial(write_backup, admin, trust, folder.unlocking))
                sync(folder.path)
            with open_backup(folder.unlocking) as backup:
                backup.check_digests()
    except BaseException:
        with suppress(Refusal):  # The first failure is the one to report.
            if not await is_unfinished(admin):
                await _reopen(admin, KEYS_STREAM)
        raise
    with open_backup(folder.unlocking) as backup:
        await swap.replace(_Unlocked(backup), [KEYS_STREAM], is_same=True)
    folder.unlocking.unlink()


async def _reopen(admin: StreamAdmin, name: str) -> None:
    if (info := await admin.describe(name)) and is_closed(info["config"]):
        await retry_until_timeout(partial(admin.update, opened(info["config"])))


class _Unlocked:
    def __init__(self, backup: BackupFile) -> None:
        self._backup = backup

    async def snapshot(self, stream: str, out: IO[bytes]) -> dict[str, Any]:
        snapshot = self._backup.copy(stream, out)
        return {"config": opened(snapshot.config) | {"deny_purge": False}, "state": snapshot.state}
