"""Takes a backup, unless it could not be restored, or would take the place of something that is needed."""

from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.operations.deployment.backups.file import STREAMS, Manifest, open_backup, write_backup
from handfast.operations.deployment.backups.log_swap import is_unfinished
from handfast.services.nats.jetstream import LOG_STREAM, missing_stream
from handfast.services.nats.stream_admin import administering
from handfast.services.nats.stream_settings import unfinished_restore
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.config import Settings
from handfast.services.site.files import check_writable


async def back_up(settings: Settings, trust: Trust, out: Path) -> Manifest:
    check_writable(out.parent)
    earlier = _entries_in(out)
    async with administering(settings) as admin:
        if await is_unfinished(admin):
            raise unfinished_restore()
        if settings.embedded and not await admin.describe(LOG_STREAM):
            await retry_until_timeout(admin.store.create)
        for name in STREAMS:
            if not await admin.describe(name):
                raise missing_stream(name)
        if (entries := await retry_until_timeout(admin.store.end)) < earlier:
            cause = f"{out} holds {earlier:,} entries and the log only {entries:,}, so the log may have been lost."
            raise Refusal("backup.longer", cause, "Restore that backup, or name another file.")
        return await retry_until_timeout(lambda: write_backup(admin, trust, out))


def _entries_in(path: Path) -> int:
    if not path.is_file() or not path.stat().st_size:
        return 0
    try:
        with open_backup(path) as earlier:
            return earlier.entries
    except Refusal:
        raise Refusal("backup.exists", f"{path} is there already, and is no backup.", "Name another file.") from None
