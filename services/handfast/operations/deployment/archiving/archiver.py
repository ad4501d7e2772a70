"""One archive: replay the old stretch, write its file, sign for it in the log, and only then free it.

Each step can be repeated. Until the event is in the log nothing has changed, and after it only freeing is left.
"""

import asyncio
import hashlib
import logging
import os
import sqlite3
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.audit.export import CLOSING_MARK, MAX_LINE_BYTES, entry_line, header_line, parse_line
from handfast.events.audit.survey import Earlier, Hold, Survey
from handfast.events.log.bodies import Archived, Checkpoint
from handfast.events.log.signing import EMPTY_CHAIN, DatedEntry, Entry, sign
from handfast.events.log.slots import Address, Slot
from handfast.events.log.store import Unavailable
from handfast.events.log.versions import not_upgraded
from handfast.events.run.archiving import why_unfinished
from handfast.operations.archives.erasing import erase_overdue
from handfast.operations.archives.folder import Folder, Stretch
from handfast.operations.archives.values import Values, open_values
from handfast.operations.deployment.archiving.commands import Archival
from handfast.operations.deployment.archiving.freeing import free
from handfast.operations.deployment.archiving.holds import MOST_NAMED, explained_hold
from handfast.operations.deployment.archiving.unlocking import unlock
from handfast.services.nats.stream_admin import StreamAdmin
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.files import explained

if TYPE_CHECKING:
    from handfast.services.host import Host

_ENTRIES_BETWEEN_PAUSES = 16  # Services in the same process must go on.
_ELSEWHERE = (
    "%s does not hold the last archive, which went to %s. "
    "Keep that folder too: a replay needs its files, and `erase_after_days` does not reach it from here."
)

logger = logging.getLogger("handfast")


class Archiver:
    def __init__(self, host: "Host", role: Role, folder: Folder) -> None:
        """The folder is locked."""
        self._host, self._node, self._store, self._follower = host, host.node, host.store, host.node.follower
        self._role, self._folder = role, folder

    async def run(self, age: timedelta) -> Archival:
        await retry_until_timeout(self._follower.catch_up)
        self._check_may_archive()
        await self._check_folder_is_ours()
        # Now, since hosts come back at different moments if the log is closed next.
        is_old = partial(_is_old, age, self._node.now(), self._node.ledger.position)
        await unlock(StreamAdmin(self._store), self._node.ledger.trust, self._folder)
        with open_values(self._folder.values, write=True) as values:
            await free(self._host, self._folder, values)
            if (latest := self._node.ledger.archive) and not values.expects(latest.body.through):
                logger.warning(_ELSEWHERE, self._folder.path, latest.body.file)
            if (days := self._host.config.settings.erase_after_days) is not None:
                await erase_overdue(self._node, self._role, values, timedelta(days=days))
            try:
                done = await self._archive(values, is_old)
            except sqlite3.OperationalError as error:
                cause = f"Cannot keep the stretch in the temporary folder, or its values in the archive's: {error}."
                raise Refusal(
                    "archive.no_space", cause, "Each needs room for the stretch. TMPDIR names the first."
                ) from None
            await free(self._host, self._folder, values)
        return done

    def _check_may_archive(self) -> None:
        ledger = self._node.ledger
        self._node.signer(self._role)
        if self._store.version < 2:
            raise not_upgraded("An archive")
        if bar := self._follower.bar:
            raise Refusal.of(bar)
        if missing := sorted({name for call in ledger.restores.roll_calls.values() for name in call.missing()}):
            cause = f"A restore may yet put a finished run in doubt. These have not attested: {', '.join(missing)}."
            remedy = "Start their executors. For one that sent nothing and is gone: `handfast restored --vouch ID`."
            raise Refusal("archive.unattested", cause, remedy)

    async def _check_folder_is_ours(self) -> None:
        """Every archive takes a run, so the catalogue names every file."""
        latest, ours = self._node.ledger.archive, set[str]()
        for digest in latest.body.shards if latest else ():
            shard = await retry_until_timeout(partial(self._follower.archives.part, digest))
            ours.update(Path(file).name for file in shard.files())
        if foreign := [stretch.name for stretch in self._folder.stretches() if stretch.name not in ours]:
            cause = f"{self._folder.path / foreign[0]} is of another log, or of this one before a restore."
            remedy = (
                "For another log, name another folder. After a restore, copy this one aside, "
                "and delete that file and the later ones from it."
            )
            raise Refusal("archive.foreign", cause, remedy)

    async def _archive(self, values: Values, is_old: Callable[[Entry], bool]) -> Archival:
        ledger, archives = self._node.ledger, self._follower.archives
        latest, earlier = ledger.archive, None
        if latest is not None:
            lasting = await retry_until_timeout(partial(archives.lasting, latest))
            earlier = Earlier(latest, lasting, await retry_until_timeout(partial(archives.kept, latest)))
        with closing(Survey(ledger.trust, earlier, ledger.acknowledged)) as survey:
            for digest in latest.body.shards if latest else ():
                survey.know((await retry_until_timeout(partial(archives.part, digest))).lines)
            restores = len(ledger.restores.events)
            await self._replay(survey, is_old)
            holds = sorted(self._holds(survey), key=lambda hold: hold.seq)[:MOST_NAMED]
            held_back = tuple([await explained_hold(self._follower, hold) for hold in holds])
            through = holds[0].seq - 1 if holds else survey.old_through
            while through > survey.after and await self._is_taken(_slot(through)):  # By junk.
                through -= 1
            if not (runs := survey.count(through)):
                return Archival(None, 0, 0, survey.after, held_back)
            body = await self._prepare(survey, values, through, runs)
        is_moved = self._node.ledger is not ledger or len(ledger.restores.events) != restores
        if is_moved or any(run.began_at <= through for run in ledger.live_runs):
            raise Unavailable("the log was restored, or an old run went on, while it was being archived")
        await self._node.append(self._role, _slot(through), body)
        if (logged := self._node.ledger.archive) is None or logged.body != body:
            raise Refusal("archive.overtaken", "Another archive, or junk, got into the log first.", "Archive again.")
        return Archival(self._folder.path / Stretch.of(body).name, through - body.after, runs, through, held_back)

    async def _is_taken(self, slot: Address) -> bool:
        entry = await retry_until_timeout(partial(self._store.first, slot.subject))
        return entry is not None

    async def _replay(self, survey: Survey, is_old: Callable[[Entry], bool]) -> None:
        """Write the old entries to the draft and fold them, and go on to something that vouches for them."""
        ledger, count = self._node.ledger, 0
        end, chain = ledger.position, ledger.chain
        # What follows a restore can make a run unfinished again.
        at_least = max((event.seq for event in ledger.restores.events), default=0)
        with explained(self._folder.draft, "write"), self._folder.draft.open("wb") as draft:
            draft.write(header_line(after=survey.after or None))
            scan = cast(AsyncGenerator[Entry, None], self._store.scan(end, start=survey.after + 1))
            async with aclosing(scan) as entries:
                async for entry in entries:
                    survey.take(entry, is_old=is_old(entry))
                    if entry.seq == survey.old_through:
                        draft.write(entry_line(entry))
                    elif entry.seq >= at_least and survey.auditor.vouched >= survey.old_through:
                        break
                    if (count := count + 1) % _ENTRIES_BETWEEN_PAUSES == 0:
                        await asyncio.sleep(0)
        findings = [finding for finding in survey.finish().findings if finding.entry is None]
        if survey.auditor.chain_broken or (survey.ledger.position == end and survey.ledger.chain != chain):
            cause = "The entries that the server returned are not those that hosts have read and signed for."
            raise Refusal("archive.not_as_signed", cause, "Export the log and replay it, to see what was changed.")
        for finding in findings:
            if finding.reason.code != "rule.admission":  # Whose sealed code to trust is for the auditor to say.
                logger.warning("A replay of the archive will find this. %s", finding.reason)

    def _holds(self, survey: Survey) -> list[Hold]:
        """With the runs that are live now, which the survey may have seen only as they were earlier."""
        holds = {hold.rejected or hold.run_id: hold for hold in survey.holds(MOST_NAMED)}
        for run in self._node.ledger.live_runs:
            if survey.after < run.began_at <= survey.old_through:
                holds.setdefault(run.id, Hold(run.began_at, run.id, why_unfinished(run) or "open"))
        return list(holds.values())

    async def _prepare(self, survey: Survey, values: Values, through: int, runs: int) -> Archived:
        """Put everything that the event names in its place."""
        stretch, latest = Stretch(survey.after + 1, through), self._node.ledger.archive
        file = str(self._folder.path.absolute() / stretch.name).encode(errors="replace").decode()
        chain = survey.chain_at(through)
        assert chain is not None
        closing_line = self._closing_line(through, chain)
        first_chain = latest.body.chain if latest else EMPTY_CHAIN
        digest = await asyncio.to_thread(self._cut_draft, stretch, first_chain, chain, closing_line)
        self._folder.offer(stretch)
        values.expect(through, survey.holdings(through))
        values.note_parts(survey.after, latest.body.parts if latest else ())

        async def put(part: bytes) -> str:
            values.note_parts(survey.after, [name := sha256(part)])
            await retry_until_timeout(partial(self._store.put_blob, name, part))
            return name

        return Archived(
            after=survey.after,
            through=through,
            chain=chain,
            fingerprint=survey.fingerprint_at(through),
            file=file,
            digest=digest,
            runs=runs,
            shards=tuple([await put(shard) for shard in survey.shards(through, file)]),
            lasting=await put(survey.lasting(through)),
            kept=await put(survey.kept(through)),
        )

    def _closing_line(self, through: int, chain: str) -> bytes:
        body = Checkpoint(through=through, chain=chain, live=None, closes_archive=True, version=self._store.version)
        address = Address(Slot.CHECKPOINT, mark=f"{CLOSING_MARK}archive-{through}")
        return entry_line(sign(body, address, self._node.signer(self._role), self._node.now()), closing=True)

    def _cut_draft(self, stretch: Stretch, chain: str, replayed: str, closing_line: bytes) -> str:
        """Read the stretch back from the disk, to see that it is what was replayed, and close it. Gives its digest."""
        digest = hashlib.sha256()
        with explained(self._folder.draft, "write"), self._folder.draft.open("r+b") as draft:
            for line in islice(iter(partial(draft.readline, MAX_LINE_BYTES), b""), stretch.last - stretch.first + 2):
                digest.update(line)
                chain = entry.chained(chain) if isinstance(entry := parse_line(line), Entry) else chain
            if chain != replayed:
                raise OSError("it does not hold what was written to it")
            draft.truncate(draft.seek(draft.tell()))
            draft.write(closing_line)
            draft.flush()
            os.fsync(draft.fileno())
        return digest.hexdigest()


def _is_old(age: timedelta, now: datetime, read_through: int, entry: Entry) -> bool:
    """A slow reply makes entries look younger, but none that was read by `now` can be later than that."""
    assert isinstance(entry, DatedEntry)
    return entry.seq <= read_through and min(entry.seen, now) <= now - age


def _slot(through: int) -> Address:
    return Address(Slot.ARCHIVE, mark=str(through))
