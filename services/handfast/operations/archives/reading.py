"""Reading a run wherever it is: in the log, or in an archive's folder."""

import asyncio
from collections.abc import Container
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from handfast.contracts.encoding import sha256
from handfast.contracts.outcomes import Outcome
from handfast.contracts.refusal import Refusal
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.log.bodies import Requested
from handfast.events.log.catalogue import ArchivedRun, RunArchived, Summary
from handfast.events.log.signing import Entry, verify
from handfast.events.log.slots import Address, Slot, of_run
from handfast.events.run.sealing import RunKeys
from handfast.events.run.state import Run, continuation_id
from handfast.operations.archives.folder import Folder, damaged
from handfast.operations.archives.values import open_values
from handfast.operations.session import Client, find_run
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout


def folder_of(client: Client) -> Folder | None:
    """The one that the session was given, or else the one that deploy.yaml names, if it is on this machine."""
    if client.archive_dir is not None:
        return Folder(client.archive_dir)
    named = client.settings.archive
    return Folder(named.dir) if named and named.dir.is_dir() else None


async def reach_run(node: Node, run_id: str, folder: Folder | None) -> Run:
    """As `find_run`. The node can then open an archived run's values too."""
    try:
        return await find_run(node, run_id)
    except RunArchived as archived:
        if folder is None or archived.run.summary is None:
            raise
        listed = archived.run
    run = _fold(node, folder, listed, await entries_behind(node, listed.id, folder))
    run.erased |= await is_erased(node, listed)
    if not run.erased and folder.values.exists():
        with open_values(folder.values, write=False) as values:
            keys = values.keys(run.id, run.request.body.keys_at)
        if keys and sha256(keys) == run.request.body.keys_digest:
            node.keep_keys(run.request.body.keys_digest, RunKeys.parse(keys))
    return run


class ArchivedBlobs:
    """Stands in for the store, to read an archived run's files."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    async def get_blob(self, digest: str) -> bytes | None:
        with open_values(self._folder.values, write=False) as values:
            return values.blob(digest)


async def archived_line(node: Node, run_id: str) -> list[ArchivedRun]:
    """An archived run and its continuations. It is empty for any other id."""
    line = []
    while (run := await retry_until_timeout(partial(node.follower.archived, run_id))) and run.summary:
        line.append(run)
        if run.summary.outcome == Outcome.VERIFIED:  # Looking further would read another shard.
            break
        run_id = continuation_id(run_id)
    return line


async def is_erased(node: Node, run: ArchivedRun) -> bool:
    later = await retry_until_timeout(partial(node.store.find, Address(Slot.ERASURE, run.id, step="*").subject))
    return run.erased or not all(map(node.ledger.rejects, later))


async def entries_behind(node: Node, run_id: str, folder: Folder | None) -> list[Entry]:
    """Those of the run, of the runs that it continues and of their plans, and the events that bear on every run."""
    through, entries, needed = node.ledger.position, set[Entry](), set(node.ledger.lasting.values())
    current: str | None = run_id
    while current is not None:
        own = await retry_until_timeout(partial(node.store.find, of_run(current)))
        try:
            request = (await find_run(node, current)).request.body
        except RunArchived as archived:
            if folder is None:
                raise
            listed, filed = archived.run, node.ledger.archived_through
            # Its last entries may still be in the log. What was published in its slots after those counts for nothing.
            own = [entry for entry in own if filed < entry.seq <= listed.last]
            own = [*await asyncio.to_thread(folder.entries_of, listed, filed), *own]
            request = _request_among(node, folder, listed, own)
        entries.update(own)
        needed.add(request.plan_at)
        current = request.continues
    fetched = await asyncio.gather(*(retry_until_timeout(partial(node.follower.entry_at, seq)) for seq in needed))
    return sorted(entry for entry in entries.union(filter(None, fetched)) if entry.seq <= through)


def _request_among(node: Node, folder: Folder, run: ArchivedRun, entries: list[Entry]) -> Requested:
    for entry in entries:
        with suppress(Refusal):
            if isinstance(body := verify(entry, node.ledger.trust).body, Requested):
                return body
    raise damaged(folder.path / Path(run.file).name)


def _fold(node: Node, folder: Folder, listed: ArchivedRun, entries: list[Entry]) -> Run:
    with closing(FoldedLog(node.ledger.trust)) as past:
        for entry in entries:
            past.apply(entry)
        run = past.run(listed.id)
    if not (run and _is_as_archived(run, listed.summary, node.ledger.acknowledged)):
        raise damaged(folder.path / Path(listed.file).name)
    return run


def _is_as_archived(run: Run, summary: Summary | None, acknowledged: Container[int]) -> bool:
    """No run is archived while it is live, or has a rejected entry that nobody acknowledged."""
    if run.live or any(rejection.seq not in acknowledged for rejection in run.rejections):
        return False
    return summary is not None and run.outcome == summary.outcome and bool(run.closure) == bool(summary.closure)
