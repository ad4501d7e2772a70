"""Keeps aside the log that a restore replaces, with what happened in it after the backup."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from handfast.contracts.encoding import Model
from handfast.contracts.trust import Trust
from handfast.events.log.bodies import Systems
from handfast.events.log.signing import Entry
from handfast.events.log.slots import Slot, of_slot
from handfast.operations.deployment.backups.file import write_backup
from handfast.operations.deployment.backups.withdrawals import Freed, Withdrawals, signed_events, withdrawals_in
from handfast.services.nats.jetstream import LOG_STREAM
from handfast.services.nats.stream_admin import StreamAdmin
from handfast.services.site.files import explained, read_bytes, write_bytes

_MAX_SUMMARY_BYTES = 1 << 30


class Summary(Model):
    schema_version: Literal["handfast.replaced-log/v1"] = "handfast.replaced-log/v1"
    continues_backup: bool  # It held the backup's last entry, and had no gaps.
    withdrawn: Withdrawals
    later_runs: tuple[str, ...]
    later_journals: dict[str, Systems] = {}


async def is_whole(admin: StreamAdmin, log: dict[str, Any]) -> bool:
    """Whether it lacks no entry but those at its start, where it has been archived."""
    state = log["state"]
    freed = max(state["first_seq"] - 1, 0) if await admin.store.last(of_slot(Slot.ARCHIVE)) else 0
    return bool(state["messages"] == state["last_seq"] - freed)


class ReplacedLog:
    """Until a restore ends, each attempt adds to one folder. So a second knows what the first has deleted."""

    def __init__(self, data_dir: Path, trust: Trust, last_backed_up: Entry | None) -> None:
        self._trust = trust
        self._last = last_backed_up
        self._attempt = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
        self._folder = data_dir / "replaced" / "unfinished"

    def place_for(self, kind: str) -> Path:
        with explained(self._folder, "write"):
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, exist_ok=True)
        return self._folder / f"{self._attempt}.{kind}"

    async def keep(self, admin: StreamAdmin) -> None:
        """Nothing may be writing to the log."""
        if (log := await admin.describe(LOG_STREAM)) is None:
            self.note_unreadable()
            return
        await write_backup(admin, self._trust, self.place_for("backup"))
        freed = await Freed.of(admin.store, self._trust)
        continues = self._last is None or await admin.store.at(self._last.seq) == self._last
        shared = self._last.seq if self._last and (continues or self._last.seq <= freed.through) else 0
        archived = [run.id async for run in freed.runs() if run.summary and run.last > shared and run.first > shared]
        requests = await signed_events(admin.store, self._trust, Slot.REQUEST, after=shared)
        enrolments = await signed_events(admin.store, self._trust, Slot.ENROLMENT, after=shared)
        summary = Summary(
            continues_backup=continues and await is_whole(admin, log),
            withdrawn=await withdrawals_in(admin.store, self._trust),
            later_runs=(*archived, *(event.address.run for event in requests)),
            later_journals={event.body.journal: event.body.systems for event in enrolments},
        )
        self._note(summary)

    def note_unreadable(self) -> None:
        self._note(Summary(continues_backup=False, withdrawn=Withdrawals(), later_runs=()))

    def summaries(self) -> list[Summary]:
        """Oldest first."""
        paths = sorted(self._folder.glob("*.json"))
        return [Summary.model_validate_json(read_bytes(path, _MAX_SUMMARY_BYTES)) for path in paths]

    def finish(self) -> Path | None:
        """Returns where it is kept, if there was anything to keep."""
        with explained(self._folder, "write"):
            for summary in self._folder.glob("*.json"):
                summary.unlink()
            if any(self._folder.iterdir()):
                return self._folder.rename(self._folder.with_name(self._attempt))
            self._folder.rmdir()
            return None

    def _note(self, summary: Summary) -> None:
        write_bytes(self.place_for("json"), summary.model_dump_json().encode(), private=True)
