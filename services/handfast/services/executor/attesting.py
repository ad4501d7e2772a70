"""An executor's part in a restore: it enrols its journal beforehand, and afterwards says what the log lost."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Attested, Doubted, Enrolled, ScopeTag
from handfast.events.log.restores import RollCall
from handfast.events.log.signing import spell_time
from handfast.events.log.slots import Address
from handfast.events.run.state import Run, continuation_id
from handfast.services.runtime.journal import Claim, Journal
from handfast.services.runtime.lost_claims import all_lost
from handfast.services.runtime.node import Node, new_mark
from handfast.services.runtime.worker import Job

_LOST_RUNS_LISTED = 5000

logger = logging.getLogger("handfast")


class Attester:
    def __init__(self, node: Node, journal: Journal) -> None:
        self._node = node
        self._journal = journal
        self._latest_peer: str | None = None

    def log_wide_jobs(self) -> Iterator[Job]:
        restores = self._node.ledger.restores
        if not self._node.is_enrolled(self._journal.id):
            yield Job("enrol", self._enrol)
        if restores.enrolments and restores.enrolments[-1].digest != self._latest_peer:
            yield Job("peers", self._remember_peers)
        if roll_call := restores.unanswered_by(self._journal.id):
            yield Job("attest", partial(self._attest, roll_call))

    async def _enrol(self) -> None:
        body = Enrolled(journal=self._journal.id, systems=self._node.systems_of(Role.EXECUTOR))
        await self._node.publish(Role.EXECUTOR, body)

    async def _remember_peers(self) -> None:
        """A restore can lose an enrolment too. Then only other journals know that there is one more to ask."""
        restores = self._node.ledger.restores
        for event in list(restores.enrolments):
            period = max((spell_time(e.time) for e in restores.signed if e.seq < event.seq), default="")
            await self._journal.add_peer(event.body.journal, event.key_id, period)
            self._latest_peer = event.digest

    async def _attest(self, roll_call: RollCall) -> None:
        node, ledger = self._node, self._node.ledger
        await self._journal.begin_attesting(ledger.restores.latest_time)
        lost_runs: defaultdict[str, set[str]] = defaultdict(set)
        async for claim in all_lost(node.follower, self._journal):
            address = Address.parse(claim.subject)
            assert address is not None
            if await node.follower.archived(claim.origin or address.run):  # It was finished with, so nothing repeats.
                continue
            run = await self._last_in_line(claim.origin or address.run)
            if run and address.step in run.steps:  # A lost correction can have added an item.
                await self._report(claim, run, address.step)
            else:
                lost_runs[claim.origin or address.run].add(address.step)
                logger.warning("The restored log lacks run %s, whose step %s was claimed.", address.run, address.step)
        peers = {
            journal: ledger.trust.keys[key_id].systems
            for journal, key_id in await self._journal.peers(before=spell_time(roll_call.restore.time))
            if key_id in ledger.trust.keys and key_id not in ledger.withdrawn
        }
        listed = {run_id: tuple(sorted(steps)) for run_id, steps in islice(lost_runs.items(), _LOST_RUNS_LISTED)}
        body = Attested(
            restore=roll_call.restore.digest,
            journal=self._journal.id,
            systems=node.systems_of(Role.EXECUTOR),
            peers=peers,
            lost_runs=listed,
        )
        await node.publish(Role.EXECUTOR, body)

    async def _last_in_line(self, run_id: str) -> Run | None:
        last = None
        while run := await self._node.follower.run(run_id):
            last, run_id = run, continuation_id(run.id)
        return last

    async def _report(self, claim: Claim, run: Run, name: str) -> None:
        step = run.steps[name]
        if not step.is_journaled or any(doubt.body.claim == claim.digest for doubt in step.doubts):
            return
        if step.work_stands or run.closure or step.past.ruled_out.covers(claim.generation, claim.digest):
            return
        scope = ScopeTag.model_validate_json(claim.scope) if claim.scope else None
        mark = new_mark()
        seq = await self._node.record(Role.EXECUTOR, run, step, Doubted(claim=claim.digest, scope=scope), mark=mark)
        reloaded = await self._node.follower.run(run.id)
        if reloaded is None or any(rejection.seq == seq for rejection in reloaded.rejections):
            raise Refusal("log.rejected_entry", f"Entry {seq}, a lost claim's report, is rejected.", "Replay the log.")
