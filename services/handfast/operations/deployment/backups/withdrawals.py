"""What a log takes back for good: admissions, keys and runs' values. A restore must not bring them back."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events.log.bodies import Archived
from handfast.events.log.catalogue import ArchivedRun
from handfast.events.log.signing import Entry, Event, verify
from handfast.events.log.slots import LASTING, Slot, of_slot
from handfast.events.log.store import Unavailable
from handfast.services.nats.jetstream import JetStreamStore
from handfast.services.runtime.archives import Archives

_NO_END = 2**53


class Withdrawals(Model):
    admissions: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()
    runs: frozenset[str] = frozenset()  # And batches, which `erase` takes too.

    def __or__(self, other: Self) -> Self:
        return type(self)(
            admissions=self.admissions | other.admissions, keys=self.keys | other.keys, runs=self.runs | other.runs
        )


@dataclass(frozen=True)
class Freed:
    """What the latest archive has left, for a connection that follows nothing. A log that is damaged may lack it."""

    archives: Archives
    latest: Event[Archived] | None

    @classmethod
    async def of(cls, store: JetStreamStore, trust: Trust) -> Self:
        archives, first = Archives(store), await store.first(">")
        with suppress(Refusal):
            if first and first.seq > 1:
                return cls(archives, await archives.base(trust, first.seq - 1))
        return cls(archives, None)

    @property
    def through(self) -> int:
        return self.latest.body.through if self.latest else 0

    async def entries(self, slot: Slot) -> list[Entry]:
        with suppress(Unavailable, Refusal):
            kept = self.archives.lasting if slot in LASTING else self.archives.kept
            return await kept(self.latest, slot)
        return []

    async def runs(self) -> AsyncIterator[ArchivedRun]:
        for digest in self.latest.body.shards if self.latest else ():
            with suppress(Unavailable, Refusal):
                for line in (await self.archives.part(digest)).lines:
                    yield ArchivedRun.model_validate_json(line)


async def withdrawals_in(store: JetStreamStore, trust: Trust, after: int = 0) -> Withdrawals:
    """It reads only their own slots, so a log that has lost other entries still yields them."""
    retired: dict[str, int] = {}

    def counts(event: Event[Any]) -> bool:
        return retired.get(event.key_id, _NO_END) >= event.seq

    for event in await signed_events(store, trust, Slot.RETIREMENT):
        if counts(event):
            retired.setdefault(event.body.key_id, event.seq)
    revocations = await signed_events(store, trust, Slot.REVOCATION, after)
    erasures = await signed_events(store, trust, Slot.ERASURE, after)
    discards = await signed_events(store, trust, Slot.DISCARD, after)
    freed = await Freed.of(store, trust)
    archived = {run.id async for run in freed.runs() if run.erased} if after < freed.through else set()
    return Withdrawals(
        admissions=frozenset(event.body.admission_id for event in revocations if counts(event)),
        keys=frozenset(key_id for key_id, seq in retired.items() if seq > after),
        runs=frozenset(event.address.run for event in erasures if counts(event))
        | {event.body.batch for event in discards if counts(event)}
        | archived,
    )


async def signed_events(store: JetStreamStore, trust: Trust, slot: Slot, after: int = 0) -> list[Event[Any]]:
    events = []

    def take(entry: Entry) -> None:
        with suppress(Refusal):
            events.append(verify(entry, trust))

    freed = await Freed.of(store, trust)
    for entry in await freed.entries(slot):
        if entry.seq > after:
            take(entry)
    async for entry in store.scan(_NO_END, start=max(after, freed.through) + 1, pattern=of_slot(slot)):
        take(entry)
    return events
