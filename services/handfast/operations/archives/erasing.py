"""Destroying the values that an archive's folder holds. The event still goes in the log, and first."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Batched, Discarded, Erased
from handfast.events.log.catalogue import RunArchived
from handfast.events.log.signing import Event, verify
from handfast.events.log.slots import Address, Slot, of_slot
from handfast.events.run.state import Run
from handfast.operations.archives.folder import Folder
from handfast.operations.archives.reading import archived_line, is_erased
from handfast.operations.archives.values import Values, open_values
from handfast.services.nats.batches import archived_copies
from handfast.services.receipt.erasure import erase_run
from handfast.services.runtime.node import Node, new_mark
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from handfast.services.nats.jetstream import JetStreamStore


def check_holds(folder: Folder, owner: str) -> None:
    """Refuse before an erasure is logged that it could not be done."""
    if folder.values.exists():
        with open_values(folder.values, write=True) as values:
            if values.has(owner):
                return
    cause = f"{folder.path} does not hold the archived values of {owner}."
    raise Refusal("archive.missing", cause, "Name the folder that it was archived to, with its values.db.")


async def check_reaches_copies(
    node: Node, store: "JetStreamStore", events: Sequence[Event[Batched]], folder: Folder | None
) -> None:
    for event in await archived_copies(node, store, events):
        if folder is None:
            assert node.ledger.archive is not None
            where = node.ledger.archive.body.file.rpartition("/")[0]
            cause = f"The copy of the file of batch {event.body.batch} is archived. The last archive is in {where}."
            raise Refusal("batch.archived", cause, "Name that folder with `--archive DIR`.")
        check_holds(folder, event.body.batch)


def destroy(folder: Folder | None, owner: str) -> None:
    if folder is not None and folder.values.exists():
        with open_values(folder.values, write=True) as values:
            values.erase(owner)


async def erase_anywhere(node: Node, store: "JetStreamStore", run: Run, folder: Folder | None) -> list[str]:
    """Returns the others in its line that still hold copies of its values."""
    look_up, kept = partial(node.follower.archived, run.id), []
    if not await retry_until_timeout(look_up):
        kept = await erase_run(node, store, Role.OPERATOR, run)
    # Asked again, since an archive may have taken its keys just before they were destroyed.
    if not (archived := await retry_until_timeout(look_up)):
        if node.ledger.restores.events:  # It may have been archived after the backup was taken.
            destroy(folder, run.id)
        return [other.id for other in kept]
    if folder is None:
        raise RunArchived(archived)
    return await _erase_archived(node, store, run.origin, run.id, folder)


async def _erase_archived(node: Node, store: "JetStreamStore", origin: str, run_id: str, folder: Folder) -> list[str]:
    check_holds(folder, run_id)
    node.signer(Role.OPERATOR)
    unerased = [run.id for run in await archived_line(node, origin) if not await is_erased(node, run)]
    if run_id in unerased:
        await _log_erasure(node, Role.OPERATOR, run_id)
    await retry_until_timeout(partial(store.erase_keys, run_id))  # An archive that was cut short has not moved them.
    destroy(folder, run_id)
    return [other for other in unerased if other != run_id]


async def repeat_erasures(node: Node, store: "JetStreamStore", values: Values) -> None:
    """Those in the log: one may have been cut short, or have raced the archive that moved its keys."""
    for slot in (Slot.ERASURE, Slot.DISCARD):
        async for entry in store.scan(await store.end(), pattern=of_slot(slot)):
            if not node.ledger.rejects(entry):
                event = verify(entry, node.ledger.trust)
                if isinstance(event.body, Discarded):
                    values.erase(event.body.batch, before=event.seq)
                else:
                    values.erase(event.address.run)


async def erase_overdue(node: Node, role: Role, values: Values, period: timedelta) -> None:
    """The retention period holds in the archive too."""
    while owners := values.unerased_since((node.now() - period).timestamp(), node.ledger.archived_through):
        for owner in owners:
            if await retry_until_timeout(partial(node.follower.archived, owner)):
                await _log_erasure(node, role, owner)
            else:
                await node.publish(role, Discarded(batch=owner))
            values.erase(owner)


async def _log_erasure(node: Node, role: Role, run_id: str) -> None:
    await node.append(role, Address(Slot.ERASURE, run_id, mark=new_mark()), Erased())
