"""The plans, batches or discards of the log's whole life, with those that archives have freed."""

from typing import TYPE_CHECKING

from handfast.events.log.signing import Entry
from handfast.events.log.slots import Slot, of_slot
from handfast.services.runtime.node import Node

if TYPE_CHECKING:
    from handfast.services.nats.jetstream import JetStreamStore


async def entries_in(node: Node, store: "JetStreamStore", slot: Slot) -> list[Entry]:
    """In order. Freeing reopens a slot, and only its first entry is given."""
    later = [entry async for entry in store.scan(node.ledger.position, pattern=of_slot(slot))]
    first: dict[str, Entry] = {}
    for entry in (*await node.follower.kept(slot), *later):
        first.setdefault(entry.subject, entry)
    return list(first.values())
