"""Keeps the table of runs in step with the log."""

import asyncio
import logging
from typing import Any, cast

from handfast.contracts.encoding import digest_of, sha256
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events.log.signing import Entry
from handfast.events.log.store import Deliver, Store, Unavailable
from handfast.events.run.ledger import Applied, Ledger
from handfast.events.run.state import Rejection, Run
from handfast.operations.runs.index import Place, RunIndex
from handfast.services.nats.jetstream import JetStreamStore
from handfast.services.runtime.follower import Follower

_ENTRIES_PER_WRITE = 5000
_WORTH_SAYING = 20_000
_WRITE_EVERY_S = 0.2
_WAITS_FOR_A_WRITE = 40
_RETRY_S = 2
_ANY_CHANGE = "!"  # Among the signers: an entry was rejected, so even a new key could change a verdict.

logger = logging.getLogger("handfast")
_followed: set[Follower] = set()  # Those for which this process keeps the table up to date.


class Indexer:
    def __init__(self, index: RunIndex, follower: Follower, store: JetStreamStore) -> None:
        self.behind = 0  # Entries of the past that are still to be read.
        self._index = index
        self._follower = follower
        self._store = store
        self._changed: dict[str, Run] = {}
        self._rejections = False

    async def catch_up(self) -> None:
        """Fold what the table lacks, up to where the follower is now."""
        self._follower.ledger.check_judged()
        end = self._follower.ledger.position
        for _ in range(_WAITS_FOR_A_WRITE):  # Far cheaper than folding again from the last checkpoint.
            if self._follower not in _followed or self._index.place.position >= end:
                break
            await asyncio.sleep(_WRITE_EVERY_S / 4)
        await self._fold_through(end)

    async def follow(self) -> None:
        """Catch up, and then keep up for ever from the follower's own ledger."""
        self._follower.listeners.append(self._note)
        _followed.add(self._follower)
        try:
            await self._keep_up()
        finally:
            _followed.discard(self._follower)
            self._follower.listeners.remove(self._note)

    async def _keep_up(self) -> None:
        while True:
            ledger = self._follower.ledger
            try:
                await self._fold_through(written := ledger.position)
                while self._follower.ledger is ledger:  # Another ledger means that the log was replaced.
                    if ledger.position > written:
                        written = await self._write(self._changed, ledger, written)
                    await asyncio.sleep(_WRITE_EVERY_S)
            except (Unavailable, Refusal) as setback:
                logger.warning("The list of runs is not up to date. %s", setback)
                await asyncio.sleep(_RETRY_S)
            self._changed.clear()

    def _note(self, applied: Applied, changed: dict[str, Run] | None = None) -> None:
        self._rejections |= isinstance(applied.result, Rejection)
        (self._changed if changed is None else changed).update((run.id, run) for run in applied.runs)

    async def _fold_through(self, end: int) -> None:
        trust, place = self._follower.ledger.trust, self._index.place
        if place.position and not await self._still_holds(place, trust):
            self._index.clear()
            place = self._index.place
        self._rejections = _ANY_CHANGE in place.signers
        self._index.drop_through(self._follower.ledger.archived_through)
        if place.position >= end:
            return
        self.behind, written = end - max(place.position, self._store.freed), place.position
        if self.behind > _WORTH_SAYING:
            logger.warning("Reading %d entries of the log into the list of runs. It is done only once.", self.behind)
        past = _StoreAtCheckpoint(self._store, await self._store.at(place.checkpoint) if place.checkpoint else None)
        fold = Follower(cast(Store, past), past, lambda: trust)
        changed: dict[str, Run] = {}
        fold.listeners.append(lambda applied: self._note(applied, changed))
        await fold.start()
        async for entry in self._store.scan(end, start=fold.ledger.position + 1):
            await past.deliver(entry)
            if fold.ledger.position != entry.seq:
                raise Unavailable("a run's past cannot be read")
            if entry.seq <= place.position:
                changed.clear()
            elif entry.seq == end or entry.seq - written >= _ENTRIES_PER_WRITE:
                written = await self._write(changed, fold.ledger, written)
                self.behind = end - written
        if written < end == fold.ledger.position:  # A follower takes its first entry by itself.
            written, self.behind = await self._write(changed, fold.ledger, written), 0
        if written < end:
            raise Unavailable("the log ended early")

    async def _write(self, changed: dict[str, Run], ledger: Ledger, since: int) -> int:
        position, checkpoint = ledger.position, ledger.checkpointed
        self._index.update(changed.values(), position)
        self._index.drop_through(self._follower.ledger.archived_through)
        changed.clear()
        signers = " ".join([*_signers(ledger.trust), *([_ANY_CHANGE] if self._rejections else [])])
        self._index.advance(since, Place(position, _digest(await self._store.at(position)), checkpoint, signers))
        return position

    async def _still_holds(self, place: Place, trust: Trust) -> bool:
        then, now = set(place.signers.split()), _signers(trust)
        same_verdicts = then - {_ANY_CHANGE} == now if _ANY_CHANGE in then else then <= now
        return same_verdicts and _digest(await self._store.at(place.position)) == place.digest


class _StoreAtCheckpoint:
    """The store as a follower would have found it at an earlier checkpoint, with a feed that we push."""

    deliver: Deliver

    def __init__(self, store: JetStreamStore, checkpoint: Entry | None) -> None:
        self._store = store
        self._checkpoint = checkpoint

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def last(self, pattern: str) -> Entry | None:
        return self._checkpoint

    async def restart(self, start: int, deliver: Deliver) -> None:
        self.deliver = deliver


def _signers(trust: Trust) -> set[str]:
    listed = [*trust.keys.values(), *trust.qualification.root.values()]
    return {digest_of(signer.model_dump(mode="json"))[:16] for signer in listed}


def _digest(entry: Entry | None) -> str:
    return sha256(entry.data) if entry else ""
