import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import orjson

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.judge import (
    CHECK_THE_RECORD,
    Judgement,
    check_baseline,
    identify,
    is_unchanged,
    judge,
)
from handfast.contracts.encoding import b64, sha256
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.trust import Role
from handfast.contracts.values.records import Snapshot, dump_exact, load_exact
from handfast.events.log.bodies import BaselineTaken, Checked, Claimed, Rechecked
from handfast.events.run import decisions
from handfast.events.run.decisions import Check, DeclareLost, Recheck, TakeBaseline, Wait, Withhold
from handfast.events.run.sealing import Opened, Secret
from handfast.events.run.state import Run, Step
from handfast.services.runtime.acting import declare_lost
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import backoff
from handfast.services.runtime.worker import Job, Service
from handfast.services.site.acceptance import Site
from handfast.services.verifier import snapshots
from handfast.services.verifier.reads import Reads

_MAX_INLINE_BYTES = 64 << 10
_MANY_RECORDS = 200

T = TypeVar("T")


class Verifier(Service):
    role = Role.VERIFIER

    def __init__(self, node: Node, site: Site, reads: Reads) -> None:
        super().__init__(node)
        self._site = site
        self._reads = reads

    def due(self, run: Run) -> Iterator[Job | Wait]:
        node = self.node
        for step in run.steps.values():
            if step.interface.system not in self._reads.systems:
                continue
            match move := decisions.for_verifier(run, step, scopes=node.ledger.scopes, now=node.now()):
                case Wait():
                    yield move
                case Withhold(reason):
                    yield Job(f"withhold {step.name}", partial(node.withhold, self.role, run, step, reason))
                case TakeBaseline():
                    yield Job(f"baseline {step.name}", partial(self._take_baseline, run, step))
                case DeclareLost():
                    yield Job(f"lost {step.name}", partial(declare_lost, node, run, step))
                case Check():
                    yield Job(f"check {step.name}", partial(self._check, run, step))
                case Recheck(mark):
                    yield Job(f"recheck {step.name} {mark}", partial(self._check, run, step, mark))

    async def _take_baseline(self, run: Run, step: Step) -> None:
        assert step.permit is not None
        before: Snapshot = {}
        try:
            capability = self._site.bundle_to_start(run, step).capability
            secret = await self.node.secret(self.role, run, step)
            bindings = capability.bindings(secret.texts(step.permit.body.inputs), run.step_key(step))
            for name, match in capability.identity.items():
                before |= await self._reads.take(capability, [name], bindings)
                bindings = await _computed(before, partial(identify, name, match, before[name], bindings))
            rest = [name for name in capability.reads if name not in before]
            before |= await self._reads.take(capability, rest, bindings)
            await _computed(before, partial(check_baseline, capability, bindings, before))
            await self.node.record(self.role, run, step, await self._sealed(before, bindings, secret))
        except Refusal as refusal:
            unchanged = None
            if run.plan.parent.kind == "trial" and before:  # A fault case must show that nothing landed.
                with suppress(Refusal):
                    unchanged = is_unchanged(before, await self._reads.take(capability, before, bindings))
            await self.node.record(self.role, run, step, Claimed(withheld=refusal.reason, unchanged=unchanged))

    async def _sealed(self, before: Snapshot, bindings: Bindings, secret: Secret) -> BaselineTaken:
        identified = secret.box(dump_exact(bindings.found))
        snapshot = secret.encrypt(await _computed(before, partial(snapshots.pack, before)))
        if len(snapshot) <= _MAX_INLINE_BYTES:
            return BaselineTaken(identified=identified, snapshot=b64(snapshot))
        await self.node.store.put_blob(digest := sha256(snapshot), snapshot)
        return BaselineTaken(identified=identified, snapshot_digest=digest)

    async def _check(self, run: Run, step: Step, mark: str = "") -> None:
        """Read the record back, whatever the action reported. With a mark, at a person's request."""
        assert step.permit is not None and step.baseline is not None
        body = Rechecked if mark else Checked
        try:
            capability = self._site.bundle_to_check(run, step).capability
            secret = await self.node.secret(self.role, run, step)
            inputs = capability.bindings(secret.texts(step.permit.body.inputs), run.step_key(step)).inputs
            identified: Any = load_exact(secret.unbox(step.baseline.body.identified))
            before = await self._baseline(step.baseline.body, capability, secret)
        except Refusal as refusal:
            checked = body(verdict="indeterminate", rank=None, reason=_in_doubt(refusal))
        else:
            never_sent = step.action is not None and step.action.body.status == "unreachable"
            settle = timedelta(milliseconds=0 if mark else step.interface.settle_ms)
            found = await self._read_back(capability, Bindings(inputs, identified), before, settle, never_sent)
            differences = [difference.model_dump() for difference in found.differences]
            checked = body(
                verdict=found.verdict,
                rank=step.interface.rank,
                unchanged=found.unchanged,
                traces=found.traces,
                facts={
                    name: secret.seal(Opened.new(name, value.type, value.text)) for name, value in found.facts.items()
                },
                reason=found.reason,
                differences=secret.box(orjson.dumps(differences)) if differences else None,
            )
        await self.node.record(self.role, run, step, checked, mark=mark)

    async def _read_back(
        self,
        capability: Capability,
        bindings: Bindings,
        before: Snapshot,
        settle: timedelta,
        never_sent: bool,
    ) -> Judgement:
        give_up_at = self.node.now() + settle
        pauses = backoff(longest_s=1)
        while True:
            last_look = self.node.now() >= give_up_at
            try:
                after = await self._reads.take_after(capability, bindings, before)
                found = await _computed(after, partial(judge, capability, bindings, before, after))
                del after  # Or two large reads would be in memory at once.
            except Refusal as refusal:
                found = Judgement("indeterminate", _in_doubt(refusal))
            if found.verdict == "confirmed" or last_look or (never_sent and found.unchanged):
                return found
            await asyncio.sleep(min(next(pauses), (give_up_at - self.node.now()).total_seconds()))

    async def _baseline(self, taken: BaselineTaken, capability: Capability, secret: Secret) -> Snapshot:
        if taken.snapshot is not None:
            return snapshots.unpack(secret.unbox(taken.snapshot), capability)
        stored = await self.node.store.get_blob(str(taken.snapshot_digest))
        if stored is None or sha256(stored) != taken.snapshot_digest:
            raise Refusal("baseline.lost", "The baseline is missing from the object store, or altered.", "")
        return await asyncio.to_thread(snapshots.unpack, secret.decrypt(stored), capability)

    async def aclose(self) -> None:
        await self._reads.aclose()


def _in_doubt(refusal: Refusal) -> Reason:
    return Reason(code=refusal.code, cause=refusal.cause, remedy=CHECK_THE_RECORD)


async def _computed(snapshot: Snapshot, work: Callable[[], T]) -> T:
    """Work over many records goes to a thread, so that other runs and the connection stay alive."""
    return await asyncio.to_thread(work) if sum(map(len, snapshot.values())) > _MANY_RECORDS else work()
