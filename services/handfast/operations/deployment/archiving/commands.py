"""Moving the oldest finished stretch of the log into a folder, once or on a schedule."""

import asyncio
import logging
import math
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role
from handfast.events.log.store import Unavailable
from handfast.operations.archives.folder import Folder
from handfast.operations.session import Client, Session, StrPath
from handfast.services.runtime.worker import without_values
from handfast.services.site.archive_settings import MAX_DAYS, ArchiveSettings

if TYPE_CHECKING:
    from handfast.services.host import Host

_RETRY_S = 600

logger = logging.getLogger("handfast")


@dataclass(frozen=True)
class HeldBack:
    """Why entries that are old enough stay in the log."""

    run_id: str | None  # None for a rejected entry of no run.
    entry: int  # No archive reaches this far until it is dealt with.
    reason: Reason


@dataclass(frozen=True)
class Archival:
    file: Path | None  # None if no run could be archived.
    entries: int
    runs: int
    through: int  # The last entry in any archive, or 0.
    held_back: tuple[HeldBack, ...]  # The oldest first, and at most 1,000.


async def archive(session: Session, out: StrPath, *, older_than: float) -> Archival:
    """Move runs that were finished with over `older_than` days ago into the folder `out`, and free them from NATS.

    It needs the operator's key, and no service. Work goes on meanwhile. If it is cut short, call it again.
    """
    from handfast.operations.deployment.archiving.archiver import Archiver
    from handfast.operations.deployment.archiving.unlocking import finish_unlocking

    if not (math.isfinite(older_than) and 0 <= older_than <= MAX_DAYS):
        raise Refusal("usage", f"The age must be from 0 to {MAX_DAYS:,} days.", "Correct --older-than.")
    client, folder = Client.of(session), Folder(Path(out))
    client.keys.signing(Role.OPERATOR)
    try:
        with folder.locked():
            await finish_unlocking(client, folder)
            async with client.open_log() as host:
                return await Archiver(host, Role.OPERATOR, folder).run(timedelta(days=older_than))
    except Unavailable as outage:
        raise Refusal("nats.unavailable", f"The server failed: {outage}.", "Archive again when it is well.") from None


async def recover(client: Client, settings: ArchiveSettings) -> None:
    """Before the receipt service opens the log, which it may have left closed."""
    from handfast.operations.deployment.archiving.unlocking import finish_unlocking

    if (folder := Folder(settings.dir)).unlocking.exists():
        with folder.locked():
            await finish_unlocking(client, folder)


async def keep_archiving(client: Client, host: "Host", settings: ArchiveSettings) -> None:
    """The receipt service's schedule."""
    from handfast.operations.deployment.archiving.archiver import Archiver

    assert settings.older_than_days is not None
    folder = Folder(settings.dir)
    while True:
        pause_s = settings.every_hours * 3600
        try:
            await recover(client, settings)
            with folder.locked():
                done = await Archiver(host, Role.RECEIPT, folder).run(timedelta(days=settings.older_than_days))
        except Exception as error:
            told = error if isinstance(error, Refusal | Unavailable) else without_values(error)
            logger.error("The log could not be archived. %s", told)
            pause_s = min(pause_s, _RETRY_S)
        else:
            if done.file:
                logger.info("Archived %d runs to %s.", done.runs, done.file)
            if held := next((held for held in done.held_back if held.reason.code != "archive.recent"), None):
                logger.warning("The archive is held back. %s", held.reason, extra={"run_id": held.run_id})
        await asyncio.sleep(pause_s)
