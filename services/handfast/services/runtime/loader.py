"""Fetches the past that a ledger needs: where to start, and any run or plan that is not in its memory."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from typing import TypeVar

from handfast.contracts.trust import Trust
from handfast.events.log import slots
from handfast.events.log.signing import Entry, is_known_first
from handfast.events.log.slots import LASTING, Address, Slot
from handfast.events.log.store import Store, Unavailable
from handfast.events.run.ledger import Ledger
from handfast.events.run.memory import PlanNotLoaded, RunNotLoaded
from handfast.services.runtime.archives import Archives

_LOADS_AT_ONCE = 32
_UNKNOWN_SIGNERS_KEPT = 1000
# Hosts write nothing after an entry of a newer version, so a partial view looks for one near the log's end.
_LOOKS_BACK = 32

T = TypeVar("T")


class Loader:
    def __init__(self, store: Store, archives: Archives, trust: Callable[[], Trust]) -> None:
        self.unknown_signers: set[str] = set()  # Signers of entries that the trust file did not list at the time.
        self._store = store
        self._archives = archives
        self._trust = trust

    async def whole_from(self, checkpoint: Entry | None) -> Ledger:
        """Start from the latest checkpoint and the runs that it lists, not from the start of the log."""
        ledger = await self._after_archive()
        live = (checkpoint and ledger.start_from(checkpoint, await self._lasting(ledger))) or ()
        for start in range(0, len(live), _LOADS_AT_ONCE):
            await asyncio.gather(*(self._load(ledger, run_id) for run_id in live[start : start + _LOADS_AT_ONCE]))
        return ledger

    async def partial_from(self, checkpoint: Entry | None) -> Ledger:
        end, ledger = await self._store.end(), await self._after_archive()
        position = max(end - _LOOKS_BACK, ledger.position)
        earlier = await self._lasting(ledger) if position else []
        ledger.start_partial(position, sorted([*earlier, checkpoint] if checkpoint else earlier))
        return ledger

    async def loading(self, ledger: Ledger, attempt: Callable[[], T], arrived: Entry | None = None) -> T:
        """Call something of the ledger's, and fetch each run and plan that it turns out to need."""
        while True:
            try:
                return attempt()
            except PlanNotLoaded as missing:
                plan = await self.entry_at(ledger, missing.seq)
                if plan is None and missing.seq > ledger.archived_through:
                    raise Unavailable("a plan cannot be read") from None
                ledger.load_plan(missing.seq, plan)
            except RunNotLoaded as missing:
                may_be_new = not ledger.may_have_passed_over(missing.run_id)
                known_new = may_be_new and arrived is not None and await self._opens(arrived, missing.run_id)
                await self._load(ledger, missing.run_id, missing.before, known_new)

    async def account_for_freed(self, ledger: Ledger) -> None:
        """Refuses if no archive covers what the store lacked at its latest `end`."""
        if (freed := self._store.freed) > ledger.archived_through:
            ledger.foresee(await self._archives.base(ledger.trust, freed))

    async def entry_at(self, ledger: Ledger, seq: int) -> Entry | None:
        if seq > self._store.freed and (entry := await self._store.at(seq)):
            return entry
        if seq > self._store.freed:
            await self._store.end()
        await self.account_for_freed(ledger)
        return await self._archives.entry_at(ledger.archive, seq)

    def note_signers(self, ledger: Ledger, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.key_id not in ledger.trust.keys and len(self.unknown_signers) < _UNKNOWN_SIGNERS_KEPT:
                self.unknown_signers.add(entry.key_id[:64])

    async def _opens(self, entry: Entry, run_id: str) -> bool:
        """Whether this is the run's first request, so that it has no past worth fetching."""
        is_request = entry.subject == Address(Slot.REQUEST, run_id).subject
        return is_request and (is_known_first(entry) or await self._store.first(entry.subject) == entry)

    async def _load(self, ledger: Ledger, run_id: str, before: int | None = None, known_new: bool = False) -> None:
        entries: list[Entry] = []
        await self.account_for_freed(ledger)
        if archived := await self._archives.run(ledger.archive, run_id):
            return ledger.load_archived(archived, before)
        if not known_new:
            if await self._store.end() < ledger.position:  # A lagging node would list only part of the run.
                raise Unavailable("the server is behind what it has delivered")
            entries = await self._store.find(slots.of_run(run_id))
            self.note_signers(ledger, entries)
            await self._store.end()
            if self._store.freed > ledger.archived_through:  # Perhaps some of this run, as it was being listed.
                return await self._load(ledger, run_id, before)
        return await self.loading(ledger, lambda: ledger.load_run(run_id, entries, before))

    async def _after_archive(self) -> Ledger:
        """A ledger at the start of what the store holds."""
        ledger = Ledger(self._trust())
        if self._store.freed:
            base = await self._archives.base(ledger.trust, self._store.freed)
            ledger.start_after(base, await self._archives.lasting(base))
        return ledger

    async def _lasting(self, ledger: Ledger) -> list[Entry]:
        """With the archives, whose runs count as archived even before they are freed."""
        found = await asyncio.gather(*(self._store.find(slots.of_slot(s)) for s in sorted({*LASTING, Slot.ARCHIVE})))
        await self._store.end()
        if self._store.freed > ledger.position:
            raise Unavailable("the log was archived while it was read")
        later = (entry for entry in itertools.chain(*found) if entry.seq > ledger.position)
        lasting = sorted([*await self._archives.lasting(ledger.archive), *later])
        self.note_signers(ledger, lasting)
        return lasting
