"""Watches a system before one save and after it."""

import asyncio
import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from handfast.contracts.capability.definition import Capability
from handfast.contracts.learning.sample import Period, Sample, Watched, differing
from handfast.contracts.learning.schema import Schema, only_these
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Snapshot

if TYPE_CHECKING:
    from handfast.operations.authoring.learning_reads import Look, OwnReads
    from handfast.services.verifier.whole_database import WholeDatabase

# Long enough for a time that is kept in whole seconds to move, even if the record was saved just before.
_QUIET_S = 1.1
_SECONDS_FOR_LATE_WRITES = 5
_LONGEST_WAIT_S = 120


class Watcher:
    def __init__(self, reads: "OwnReads", database: "WholeDatabase | None") -> None:
        self._reads = reads
        self._database = database
        self._start = datetime.now(UTC)
        self._looks: list[Look] = []
        self._tables: Snapshot = {}
        self._restless: dict[str, frozenset[str]] = {}
        self.schema: Schema | None = None

    async def look_before(self, bindings: Bindings, skip: Collection[str]) -> None:
        """Twice, to see what changes with no save."""
        first, earlier = (await self._reads.look(bindings, identifying=True))[0], Snapshot()
        self._reads.tables(first)  # Refuses a key that will not do.
        if self._database:
            schema = await self._database.schema(skip)
            earlier = await self._database.snapshot(schema, may_skip=True)
            self.schema = only_these(schema, earlier)
        await asyncio.sleep(_QUIET_S)
        self._looks = [first, (await self._reads.look(bindings, identifying=True))[0]]
        self._tables = await self._snapshot()
        self._restless = {name: frozenset(differing(earlier[name], table)) for name, table in self._tables.items()}

    async def look_after(self, capability: Capability, bindings: Bindings, *, accepted: bool) -> Sample:
        """Once `settle` has passed, or sooner if that is long and something has changed."""
        window = capability.appears_within if accepted and capability.appears_within else capability.settle
        give_up_at = time.monotonic() + min(window, _LONGEST_WAIT_S)
        await asyncio.sleep(min(capability.settle, _SECONDS_FOR_LATE_WRITES))
        sample = await self._sample(bindings)
        while not has_changes(sample) and time.monotonic() < give_up_at:
            await asyncio.sleep(1)
            if has_changes(sample := await self._sample(bindings)):
                await asyncio.sleep(_QUIET_S)  # That look may have fallen in the middle of the save.
                sample = await self._sample(bindings)
        return sample

    async def _sample(self, bindings: Bindings) -> Sample:
        look, tables = (await self._reads.look(bindings))[0], await self._snapshot()
        first, before, after = map(self._reads.tables, (*self._looks, look))
        keys = self._reads.keys_of_reads()
        return Sample(
            Period(self._start, datetime.now(UTC)),
            {
                name: Watched(keys[name], before[name], after[name], frozenset(differing(first[name], before[name])))
                for name in after
            },
            {
                name: Watched(known.key, self._tables[name], tables[name], self._restless[name])
                for name, known in (self.schema.tables.items() if self.schema else ())
            },
        )

    async def _snapshot(self) -> Snapshot:
        return await self._database.snapshot(self.schema) if self._database and self.schema else {}

    async def aclose(self) -> None:
        await self._reads.aclose()
        if self._database:
            await self._database.aclose()


def has_changes(sample: Sample) -> bool:
    """Beside those that came with no save. A table that was busy before may well be busy now."""
    everything = (*sample.reads.values(), *sample.tables.values())
    return any(watched.size_of_change and not watched.restless for watched in everything)
