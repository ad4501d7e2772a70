"""What a log takes back for good: admissions, keys and runs' values. A restore must not bring them back."""

from contextlib import suppress
from typing import Any, Self

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events.log.signing import Event, verify
from handfast.events.log.slots import Slot, of_slot
from handfast.services.nats.jetstream import JetStreamStore

_NO_END = 2**53


class Withdrawals(Model):
    admissions: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()
    runs: frozenset[str] = frozenset()  # And batches, which `erase` takes too.

    def __or__(self, other: Self) -> Self:
        return type(self)(
            admissions=self.admissions | other.admissions, keys=self.keys | other.keys, runs=self.runs | other.runs
        )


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
    return Withdrawals(
        admissions=frozenset(event.body.admission_id for event in revocations if counts(event)),
        keys=frozenset(key_id for key_id, seq in retired.items() if seq > after),
        runs=frozenset(event.address.run for event in erasures if counts(event))
        | {event.body.batch for event in discards if counts(event)},
    )


async def signed_events(store: JetStreamStore, trust: Trust, slot: Slot, after: int = 0) -> list[Event[Any]]:
    events = []
    async for entry in store.scan(_NO_END, start=after + 1, pattern=of_slot(slot)):
        with suppress(Refusal):
            events.append(verify(entry, trust))
    return events
