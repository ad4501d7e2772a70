"""The batches that the log holds. They are in no host's memory, since no rule depends on them."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Batched
from handfast.events.log.manifest import Manifest
from handfast.events.log.signing import Event, verify
from handfast.events.log.slots import Slot, of_slot
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from handfast.services.nats.jetstream import JetStreamStore


async def batch_events(node: Node, store: "JetStreamStore") -> list[Event[Batched]]:
    """Oldest first. A file that is given again has another event, with the same batch id."""

    async def scan() -> list[Event[Any]]:
        ledger = node.ledger
        entries = [entry async for entry in store.scan(ledger.position, pattern=of_slot(Slot.BATCH))]
        return [verify(entry, ledger.trust) for entry in entries if not ledger.rejects(entry)]

    return await retry_until_timeout(scan) if store.version > 1 else []


def latest(events: Iterable[Event[Batched]]) -> dict[str, Event[Batched]]:
    """Each batch as it was last given, oldest first."""
    found: dict[str, Event[Batched]] = {}
    for event in events:
        found.pop(event.body.batch, None)
        found[event.body.batch] = event
    return found


def find_batch(events: Iterable[Event[Batched]], prefix: str) -> Event[Batched]:
    found = [event for batch_id, event in latest(events).items() if prefix and batch_id.startswith(prefix)]
    if len(found) != 1:
        cause = f"There is {'more than one' if found else 'no'} batch {prefix[:64]!r}."
        raise Refusal("batch.unknown", cause, "`handfast batches` lists them.")
    return found[0]


async def manifest_of(node: Node, event: Event[Batched]) -> Manifest:
    data = await retry_until_timeout(partial(node.store.get_blob, event.body.manifest))
    if data is not None and sha256(data) == event.body.manifest:
        with suppress(ValidationError):
            return Manifest.model_validate_json(data)
    cause = f"The list of rows of batch {event.body.batch} is missing from the object store, or is changed."
    raise Refusal("batch.unreadable", cause, "Give the file again: that repeats nothing.")
