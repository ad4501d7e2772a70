"""Reads what the archives have left in the store, in place of the entries that they freed."""

from collections import OrderedDict
from contextlib import suppress
from typing import Any

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events.log import catalogue
from handfast.events.log.bodies import Archived
from handfast.events.log.catalogue import ArchivedRun, Part, is_in_place
from handfast.events.log.signing import Entry, Event, verify
from handfast.events.log.slots import Address, Slot, of_slot
from handfast.events.log.store import Store, Unavailable, entries_lost

_PARTS_KEPT = 4
_ID_BYTES_KEPT = 6


class Archives:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._parts: OrderedDict[str, Part] = OrderedDict()
        # Every request must be looked up, and nearly none is there. A few bytes of each id show that.
        self._id_starts: dict[int, tuple[str, bytes]] = {}

    async def base(self, trust: Trust, freed: int) -> Event[Archived]:
        """The archive that freed the entries through this one.

        Only an archive that has won the slot of its last entry frees anything. So a retired key, whose retirement may
        be among what is freed, cannot put another in its place.
        """
        events: list[Event[Any]] = []
        for entry in await self._store.find(of_slot(Slot.ARCHIVE)):
            with suppress(Refusal):
                events.append(verify(entry, trust))
        # A server that crashes can bring back some of what it had freed.
        covering = [event for event in events if event.body.through >= freed and is_in_place(event)]
        if not covering:
            raise entries_lost(freed, "No archive that a key in trust.json signed holds them.")
        return min(covering, key=lambda event: event.body.through)

    async def run(self, archive: Event[Archived] | None, run_id: str) -> ArchivedRun | None:
        if archive is None:
            return None
        number = catalogue.shard_of(run_id, len(archive.body.shards))
        digest = archive.body.shards[number]
        if (known := self._id_starts.get(number)) is None or known[0] != digest:
            starts = "".join(listed[: 2 * _ID_BYTES_KEPT] for listed in (await self.part(digest)).run_ids())
            known = self._id_starts[number] = digest, bytes.fromhex(starts)
        may_be_there = bytes.fromhex(run_id)[:_ID_BYTES_KEPT] in known[1]
        return (await self.part(digest)).run(run_id) if may_be_there else None

    async def runs_beginning(self, archive: Event[Archived] | None, prefix: str) -> list[str]:
        shards = archive.body.shards if archive else ()
        found: list[str] = []
        for number in catalogue.shards_of_prefix(prefix, len(shards)) if shards else ():
            found += [run_id for run_id in (await self.part(shards[number])).run_ids() if run_id.startswith(prefix)]
        return found

    async def lasting(self, archive: Event[Archived] | None, slot: Slot | None = None) -> list[Entry]:
        """The freed entries that bear on every later one, or those of one slot."""
        return await self._entries(archive.body.lasting, slot) if archive else []

    async def kept(self, archive: Event[Archived] | None, slot: Slot | None = None) -> list[Entry]:
        """The freed plans, batches and discards, or those of one slot."""
        return await self._entries(archive.body.kept, slot) if archive else []

    async def entry_at(self, archive: Event[Archived] | None, seq: int) -> Entry | None:
        for read in (self.lasting, self.kept):
            if entry := next((entry for entry in await read(archive) if entry.seq == seq), None):
                return entry
        return None

    async def _entries(self, digest: str, slot: Slot | None) -> list[Entry]:
        entries = (await self.part(digest)).entries()
        return [entry for entry in entries if slot is None or entry.subject.split(".")[2] == slot]

    async def part(self, digest: str) -> Part:
        if digest not in self._parts:
            packed = await self._store.get_blob(digest)
            if packed is None or sha256(packed) != digest:
                raise await self._why_missing(digest)
            self._parts[digest] = Part(packed)
            if len(self._parts) > _PARTS_KEPT:
                self._parts.popitem(last=False)
        self._parts.move_to_end(digest)
        return self._parts[digest]

    async def _why_missing(self, digest: str) -> Exception:
        """A part is deleted only once a later archive has freed its stretch, and we then learn of that one."""
        await self._store.end()
        for entry in await self._store.find(of_slot(Slot.ARCHIVE)):
            through = address.mark if (address := Address.parse(entry.subject)) else ""
            if through.isdigit() and int(through) >= self._store.freed and digest.encode() in entry.data:
                return entries_lost(self._store.freed, "They are archived, and the object store lacks their catalogue.")
        return Unavailable("the catalogue of archived runs cannot be read")
