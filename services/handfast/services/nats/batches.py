"""The batches that the log holds. They are in no host's memory, since no rule depends on them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Batched, Shared
from handfast.events.log.manifest import Manifest
from handfast.events.log.signing import Entry, Event, verify
from handfast.events.log.slots import NONE, Address, Slot
from handfast.events.run.sealing import RunKeys
from handfast.services.nats.history import entries_in
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from handfast.services.nats.jetstream import JetStreamStore


async def batch_events(node: Node, store: "JetStreamStore") -> list[Event[Batched]]:
    """Oldest first. A file that is given again has another event, with the same batch id."""

    async def scan() -> list[Event[Any]]:
        ledger = node.ledger
        entries = await entries_in(node, store, Slot.BATCH)
        return [verify(entry, ledger.trust) for entry in entries if not ledger.rejects(entry)]

    return await retry_until_timeout(scan) if store.version > 1 else []


async def archived_copies(
    node: Node, store: "JetStreamStore", events: Iterable[Event[Batched]]
) -> list[Event[Batched]]:
    """Those of the events whose copy of the file is in an archive's folder, and has not been discarded."""
    ledger = node.ledger
    if not (archived := [event for event in events if event.seq <= ledger.archived_through]):
        return []
    entries = await retry_until_timeout(partial(entries_in, node, store, Slot.DISCARD))
    discards: list[Event[Any]] = [verify(entry, ledger.trust) for entry in entries if not ledger.rejects(entry)]
    discarded_at = {event.body.batch: event.seq for event in discards}
    return [event for event in archived if discarded_at.get(event.body.batch, 0) < event.seq]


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


async def stored_keys(node: Node, event: Event[Batched]) -> RunKeys | None:
    """Those of its copy of the file, as they were given. None once they are erased."""
    stored = await retry_until_timeout(partial(node.store.get_keys, event.body.keys_at))
    return RunKeys.parse(stored) if stored and sha256(stored) == event.body.keys_digest else None


def share_address(event: Event[Batched], nonce: str) -> Address:
    """The mark lets a batch's shares be found without reading all the others."""
    return Address(Slot.SHARE, mark=f"{event.seq}-{nonce}")


async def shares_of(node: Node, event: Event[Batched]) -> list[Shared]:
    async def find() -> list[Entry]:
        subjects = await node.store.subjects(f"hf.{NONE}.{Slot.SHARE}.{NONE}.*")
        ours = (subject for subject in subjects if subject.startswith(share_address(event, "").subject))
        return sorted(filter(None, await asyncio.gather(*map(node.store.first, ours))))

    entries, ledger = await retry_until_timeout(find), node.ledger
    bodies = [verify(entry, ledger.trust).body for entry in entries if not ledger.rejects(entry)]
    return [body for body in bodies if isinstance(body, Shared) and body.causes == (event.digest,)]


async def manifest_of(node: Node, event: Event[Batched]) -> Manifest:
    data = await retry_until_timeout(partial(node.store.get_blob, event.body.manifest))
    if data is not None and sha256(data) == event.body.manifest:
        with suppress(ValidationError):
            return Manifest.model_validate_json(data)
    cause = f"The list of rows of batch {event.body.batch} is missing from the object store, or is changed."
    raise Refusal("batch.unreadable", cause, "Give the file again: that repeats nothing.")
