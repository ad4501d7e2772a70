"""What follows an archive's event: its runs' keys and blobs move to the folder, and its entries leave NATS.

The entries go last, so a log that has freed them has nothing left to move.
"""

import asyncio
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Archived
from handfast.events.log.catalogue import RunArchived
from handfast.events.log.signing import Event
from handfast.events.log.slots import RUN_ID
from handfast.operations.archives.erasing import repeat_erasures
from handfast.operations.archives.folder import Folder
from handfast.operations.archives.values import Values
from handfast.services.nats.batches import batch_events
from handfast.services.nats.freeing import StoredKeys, delete_keys, next_keys, purge_before, purge_blob
from handfast.services.nats.jetstream import KEYS_STREAM, LOG_STREAM
from handfast.services.receipt.retention import ORPHANED_AFTER
from handfast.services.runtime.follower import WATCH_INTERVAL_S
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from handfast.services.host import Host

_BLOCK_BYTES = 8 << 20  # The most that the server keeps in one file of a stream.
_READ_BY_ALL_AFTER = timedelta(seconds=WATCH_INTERVAL_S)


async def free(host: "Host", folder: Folder, values: Values) -> None:
    """For the log's latest archive, as far as that is still to do."""
    store, archive = host.store, host.node.ledger.archive
    if archive is None:
        return
    body = archive.body
    await retry_until_timeout(store.end)
    if is_due := store.freed < body.through:
        if not (values.expects(body.through) and await asyncio.to_thread(folder.accept, body)):
            cause = f"The last archive was cut short, and {folder.path} lacks values.db or its file, {body.file}."
            raise Refusal("archive.unfinished", cause, "Archive again into the folder that has them.")
        values.forget_attempts(body.after, body.through)
        await _move_keys(host, values, archive)
        await _move_blobs(host, values, body.through)
    await retry_until_timeout(partial(repeat_erasures, host.node, store, values))
    if is_due:
        # A host that has yet to read an entry when it goes must drop its work, and start again.
        await asyncio.sleep((archive.seen + _READ_BY_ALL_AFTER - host.node.now()).total_seconds())
        await retry_until_timeout(partial(_free_entries, host, archive))
    for digest in sorted(set(values.parts_before(body.through)).difference(body.parts)):
        await retry_until_timeout(partial(purge_blob, store, digest))
    values.forget_parts(body.through)
    folder.drop_offers_before(body.through)


async def _free_entries(host: "Host", archive: Event[Archived]) -> None:
    await _check_is_logged(host, archive)
    await purge_before(host.store, LOG_STREAM, archive.body.through + 1)
    await host.store.end()


async def _check_is_logged(host: "Host", archive: Event[Archived]) -> None:
    there = await host.store.at(archive.seq)
    if there is None or sha256(there.data) != archive.digest:
        raise Refusal("archive.overtaken", "The log was restored while it was being archived.", "Archive again.")


async def _move_keys(host: "Host", values: Values, archive: Event[Archived]) -> None:
    store, through = host.store, archive.body.through
    for page in values.keys_to_move(through):
        found = await asyncio.gather(*(retry_until_timeout(partial(store.get_keys, seq)) for seq in page))
        values.put_keys(through, zip(page, found, strict=True))
    boundary, is_all = await _first_needed_keys(host, values, through)
    await retry_until_timeout(partial(_check_is_logged, host, archive))
    # A purge leaves bytes in the first file that it keeps, where no erasure could reach them.
    for seq in [] if is_all else values.keys_near_or_past(through, boundary, _BLOCK_BYTES):
        await retry_until_timeout(partial(delete_keys, store, seq))
    await retry_until_timeout(partial(purge_before, store, KEYS_STREAM, boundary))


async def _first_needed_keys(host: "Host", values: Values, through: int) -> tuple[int, bool]:
    """Their place, and whether that is past the last."""
    batches = {event.body.keys_at for event in await batch_events(host.node, host.store) if event.seq > through}
    place = 1
    while stored := await retry_until_timeout(partial(next_keys, host.store, place)):
        if (gap := values.first_gap(through, stored.seq)) > stored.seq:
            place = gap
        elif stored.seq in batches or await _may_be_needed(host, stored):
            return stored.seq, False
        else:
            place = stored.seq + 1
    return place, True


async def _may_be_needed(host: "Host", stored: StoredKeys) -> bool:
    if not RUN_ID.fullmatch(stored.owner):
        return False
    try:
        run = await retry_until_timeout(partial(host.node.follower.run, stored.owner))
    except RunArchived:  # A submitter stored them, and lost the race for its slot.
        return False
    return run is not None or stored.stored_at > host.node.now() - ORPHANED_AFTER


async def _move_blobs(host: "Host", values: Values, through: int) -> None:
    for page in values.blobs_to_move(through):
        for digest in page:
            if (data := await retry_until_timeout(partial(host.store.get_blob, digest))) is not None:
                values.put_blob(digest, data)
            await retry_until_timeout(partial(purge_blob, host.store, digest))
