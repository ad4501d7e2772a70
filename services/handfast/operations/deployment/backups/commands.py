"""Backing the log up while work goes on, and putting a backup back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.events.log.store import Unavailable
from handfast.operations.session import Client, Session, StrPath


@dataclass(frozen=True)
class Backup:
    path: Path
    taken_at: datetime
    entries: int


@dataclass(frozen=True)
class Restoration:
    backup: Backup
    stopped_runs: tuple[str, ...]  # Those that were open in the backup.
    lost_runs: tuple[str, ...]  # Submitted after the backup. Their saves stand, but the log has no record of them.
    revoked: tuple[str, ...]  # These three were carried over from the log that was replaced.
    retired: tuple[str, ...]
    erased: tuple[str, ...]
    to_erase: tuple[str, ...]  # Erased after the backup, and now open, or in an archive that is not at hand.
    complete: bool  # False if the replaced log could not be read in full, so that the five lists above may be short.
    replaced: Path | None  # The folder in which that log is kept.


async def backup(session: Session, out: StrPath) -> Backup:
    """Write the log, the run keys and the blobs to one private file. It replaces no file but an older backup."""
    from handfast.operations.deployment.backups.taking import back_up  # FastStream is slow to import.

    client = Client.of(session)
    with _outages("Nothing was written. Try again when the server is well."):
        manifest = await back_up(client.settings, client.keys.trust(), Path(out))
    return Backup(Path(out), manifest.taken_at, manifest.entries)


async def restore(session: Session, file: StrPath, *, confirm: Callable[[Backup], bool] | None = None) -> Restoration:
    """Replace the log with a backup, and sign for that. If it is cut short, call it again.

    `confirm` is asked once the file is known to be sound, and before anything is changed.
    """
    from handfast.operations.deployment.backups.file import open_backup
    from handfast.operations.deployment.backups.restoring import put_back

    client = Client.of(session)
    with open_backup(Path(file)) as opened:
        opened.check_is_ours(client.keys.trust())
        opened.check_digests()
        described = Backup(opened.path, opened.manifest.taken_at, opened.entries)
        if confirm is not None and not confirm(described):
            raise Refusal("restore.unconfirmed", "Nothing was changed.", "Answer yes, or add --yes.")
        with _outages("Run the restore again when the server is well. Until then the log may be closed."):
            return await put_back(client, opened, described)


@contextmanager
def _outages(remedy: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as outage:
        raise Refusal("nats.unavailable", f"The server failed: {outage}.", remedy) from None
