"""Takes a capability's reads. Whatever goes wrong, a read that failed is never an empty one."""

import asyncio
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.http_reads import HttpRead
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Snapshot, Table, unavailable, unreadable
from handfast.services.connectors.failures import LoginRejected, classified, is_unavailable
from handfast.services.runtime.calls import Calls
from handfast.services.runtime.worker import without_values
from handfast.services.site.access import Access
from handfast.services.verifier.reader import Reader, reader_for


class Reads:
    def __init__(
        self,
        systems: Mapping[str, Access],
        reader_for: Callable[[str], type[Reader[Any]]] = reader_for,
        *,
        patient: Container[str] = (),
    ) -> None:
        self.systems = systems
        self.calls = Calls()
        self._patient = patient  # The systems that have `patience`. Others keep the codes that they always had.
        self._reader_for = reader_for
        self._readers: dict[tuple[str, str], tuple[Reader[Any], asyncio.Semaphore]] = {}

    async def take(self, capability: Capability, names: Iterable[str], bindings: Bindings) -> Snapshot:
        return {name: await self._take_one(capability, name, bindings) for name in names}

    async def take_after(self, capability: Capability, bindings: Bindings, before: Snapshot) -> Snapshot:
        """Every read, after a save. A rejected login is an `auth.` failure here, so that no look follows it."""
        try:
            return await self._take_until_sure(capability, bindings, before)
        except LoginRejected as refusal:
            if capability.system not in self._patient:
                raise
            raise Refusal("auth.rejected", f"{refusal.cause} It rejected the login.", refusal.remedy) from None

    async def _take_until_sure(self, capability: Capability, bindings: Bindings, before: Snapshot) -> Snapshot:
        """A read that has lost all its records to a 404 is taken again after `settle`."""
        after, waited_for = await self._take_in_turn(capability, bindings, before), set[str]()
        # A gateway answers 404 while the system behind it restarts, and that would pass for a deletion.
        while vanished := {name for name in after if _may_be_404(capability, name, before, after)} - waited_for:
            waited_for |= vanished
            await asyncio.sleep(capability.settle)
            after = await self._take_in_turn(capability, bindings, before)
        return after

    async def _take_in_turn(self, capability: Capability, bindings: Bindings, before: Snapshot) -> Snapshot:
        """Every read, none of them older than the first that shows a change.

        Reads are taken in turn, so a save can land between two. The earlier one would then miss
        what that save did to its records, and the later one would confirm it.
        """
        written = [effect.read for effect in capability.effects.values()]
        names = list(dict.fromkeys([*written, *capability.reads]))
        after = await self.take(capability, names, bindings)
        first_changed = next((at for at, name in enumerate(names) if after[name].rows != before[name].rows), 0)
        return after | await self.take(capability, names[:first_changed], bindings)

    async def _take_one(self, capability: Capability, name: str, bindings: Bindings) -> Table:
        spec, access = capability.reads[name], self.systems[capability.system]
        access.require(spec.needs, f"systems.{capability.system}.read")
        table = spec.table()
        try:
            reader, semaphore = self._reader(capability.system, spec.kind)
            await reader.start()
            async with semaphore, asyncio.timeout(access.timeout):
                await reader.read(spec, bindings, table)
        except Refusal as refusal:
            failure = refusal
        except TimeoutError:
            failure = unavailable("read.timeout", f"it took longer than {access.timeout:g} seconds")
        except Exception as error:
            failure = classified(unreadable("read.failed", without_values(error)), error)
        else:
            self.calls.note(capability.system, None)
            return table
        failure = failure.at(f"The read `{name}` failed")
        self.calls.note(capability.system, failure.cause if is_unavailable(failure) else None)
        raise failure

    def _reader(self, system: str, kind: str) -> tuple[Reader[Any], asyncio.Semaphore]:
        if (system, kind) not in self._readers:
            access = self.systems[system]
            reader = self._reader_for(kind)(access)
            self._readers[system, kind] = reader, asyncio.Semaphore(access.concurrency or reader.concurrency)
        return self._readers[system, kind]

    async def aclose(self) -> None:
        for reader, _ in self._readers.values():
            await reader.aclose()


def _may_be_404(capability: Capability, name: str, before: Snapshot, after: Snapshot) -> bool:
    spec = capability.reads[name]
    return isinstance(spec, HttpRead) and "404" in spec.empty and bool(before[name].rows) and not after[name].rows
