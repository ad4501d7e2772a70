"""One step's values and records as the verifier holds them in the clear, and their way from and to the log."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

import orjson

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.judge import Judgement
from handfast.contracts.encoding import b64, sha256
from handfast.contracts.keys import derive
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Snapshot, dump_exact, load_exact
from handfast.contracts.values.typed import Value
from handfast.events.log.bodies import BaselineTaken, Checked, Sealed
from handfast.events.log.store import Store
from handfast.events.run.attempts import Attempt
from handfast.events.run.sealing import Opened, Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.verifier import snapshots

_MAX_INLINE_BYTES = 64 << 10
_MANY_RECORDS = 200

T = TypeVar("T")


@dataclass(repr=False)
class Case:
    capability: Capability
    secret: Secret
    bindings: Bindings
    may_accept_changes: bool
    before: Snapshot = field(default_factory=dict)

    @classmethod
    def of(cls, capability: Capability, secret: Secret, run: Run, step: Step, attempt: Attempt) -> Self:
        assert attempt.permit is not None
        bindings = capability.bindings(secret.texts(attempt.permit.body.inputs), run.step_key(step))
        return cls(capability, secret, bindings, may_accept_changes=run.version > 1)

    async def baseline(self, store: Store) -> BaselineTaken:
        identified = self.secret.box(dump_exact(self.bindings.found))
        snapshot = self.secret.encrypt(await computed(self.before, partial(snapshots.pack, self.before)))
        if len(snapshot) <= _MAX_INLINE_BYTES:
            return BaselineTaken(identified=identified, snapshot=b64(snapshot))
        await store.put_blob(digest := sha256(snapshot), snapshot)
        return BaselineTaken(identified=identified, snapshot_digest=digest)

    async def load_baseline(self, store: Store, attempt: Attempt) -> None:
        assert attempt.baseline is not None
        taken = attempt.baseline.body
        identified: Any = load_exact(self.secret.unbox(taken.identified))
        self.bindings = Bindings(self.bindings.inputs, identified)
        if taken.snapshot is not None:
            self.before = snapshots.unpack(self.secret.unbox(taken.snapshot), self.capability)
            return
        stored = await store.get_blob(str(taken.snapshot_digest))
        if stored is None or sha256(stored) != taken.snapshot_digest:
            remedy = "Check the object store, then resume the run."
            raise Refusal("baseline.lost", "The baseline is missing from the object store, or altered.", remedy)
        self.before = await asyncio.to_thread(snapshots.unpack, self.secret.decrypt(stored), self.capability)

    def report(self, body: type[Checked], found: Judgement) -> Checked:
        differences = orjson.dumps([difference.model_dump() for difference in found.differences])
        acceptable = found.facts_if_accepted is not None and self.may_accept_changes
        return body(
            verdict=found.verdict,
            rank=self.capability.interface.rank,
            unchanged=found.unchanged,
            traces=found.traces,
            facts=sealed_facts(self.secret, (found.facts_if_accepted or {}) if acceptable else found.facts),
            reason=found.reason,
            differences=self.secret.box(differences) if found.differences else None,
            other_changes=derive(self.secret.key, "differences", differences.decode()).hex() if acceptable else None,
        )


def sealed_facts(secret: Secret, facts: Mapping[str, Value]) -> dict[str, Sealed]:
    return {name: secret.seal(Opened.new(name, value.type, value.text)) for name, value in facts.items()}


async def computed(snapshot: Snapshot, work: Callable[[], T]) -> T:
    """Work over many records goes to a thread, so that other runs and the connection stay alive."""
    return await asyncio.to_thread(work) if sum(map(len, snapshot.values())) > _MANY_RECORDS else work()
