"""`keys share`: a person lets a colleague see the work that began before their key was trusted."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from datetime import date
from typing import TYPE_CHECKING

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.log.bodies import Batched, Shared
from handfast.events.log.signing import Event
from handfast.events.log.versions import not_upgraded
from handfast.events.run.ledger import Ledger
from handfast.events.run.sealing import RunKeys
from handfast.events.run.state import Run
from handfast.operations.runs.chains import chain_of
from handfast.operations.runs.persons import name_of
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.statuses import inbox, statuses
from handfast.operations.session import Client, Session, find_run
from handfast.operations.worklist.batches import batches
from handfast.operations.worklist.records import plan_of
from handfast.services.nats.batches import batch_events, latest, manifest_of, share_address, shares_of, stored_keys
from handfast.services.runtime.holders import NOT_SEALED_TO_US, holders
from handfast.services.runtime.node import Node, new_mark

if TYPE_CHECKING:
    from handfast.services.host import Host

_AT_ONCE = 32


class Sharing(Model):
    """What `share` did. It holds no value."""

    runs: tuple[str, ...]  # Shared now.
    batches: tuple[str, ...]  # Whose copy of its file was shared now.
    already_held: int  # Runs that the colleague could open before.
    left_out: dict[str, Reason]  # By the id of a run or a batch.


async def share(
    session: Session,
    name: str,
    *,
    since: date | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    person: Person = None,
) -> Sharing:
    """Let a colleague open the runs that are open or need someone, with the earlier runs and the batches of those.

    `since` adds the work that began on that local day or later. Repeating it is safe.
    `on_progress` gets how many pieces of work are done, and how many there are.
    """
    client = Client.of(session)
    async with client.open_log() as host:
        giver = _Giver(acting_as(host.node, person), name)
        if host.store.version == 1:
            raise not_upgraded("Sharing")
        for key_id in giver.recipients:
            await giver.node.announce(Role.PERSON, key_id)
        run_ids = await _chosen_runs(client, host.node, since)
        waiting, origins = iter(run_ids), set[str]()

        async def give_some() -> None:
            for run_id in waiting:
                run = await find_run(host.node, run_id)
                if run.origin not in origins:
                    origins.add(run.origin)
                    for part in await chain_of(host.node, run):
                        await giver.give_run(part)
                giver.done += 1
                if on_progress is not None:
                    on_progress(giver.done, len(run_ids))

        tasks = [asyncio.ensure_future(give_some()) for _ in range(_AT_ONCE)]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        for event in await _chosen_batches(client, host, origins, since):
            await giver.give_batch(event)
        return Sharing(
            runs=tuple(run_id for _, run_id in sorted(giver.runs)),
            batches=tuple(giver.batches),
            already_held=giver.already_held,
            left_out=giver.left_out,
        )


async def holders_of(node: Node, run: Run) -> list[str]:
    """The people who can open a run's values, and so can share it. Nobody, once it is erased."""
    try:
        return holders(node.ledger, await node.keys_of(run))
    except Refusal as refusal:
        if refusal.code != "values.erased":
            raise
        return []


def colleagues(ledger: Ledger) -> dict[str, dict[str, TrustedKey]]:
    """Everyone who can be shared with, by name, with their keys that are in use."""
    people: dict[str, dict[str, TrustedKey]] = {}
    for key_id, key in ledger.trust.keys.items():
        if key.role == Role.PERSON and key_id not in ledger.withdrawn:
            people.setdefault(key.holder, {})[key_id] = key
    return dict(sorted(people.items()))


async def _chosen_runs(client: Client, node: Node, since: date | None) -> list[str]:
    live = [run.id for run in node.ledger.live_runs if run.plan.parent.kind != "trial"]
    listed = await inbox(client, everyones=True)
    if since is not None:
        listed += [run for run in await statuses(client) if run.started_at.astimezone().date() >= since]
    return list(dict.fromkeys([*live, *(run.run_id for run in listed if run.kind != "trial")]))


async def _chosen_batches(client: Client, host: "Host", origins: set[str], since: date | None) -> list[Event[Batched]]:
    events, chosen = latest(await batch_events(host.node, host.store)), []
    for batch in await batches(client):
        if event := events.get(batch.batch_id):
            is_recent = since is not None and batch.given_at.astimezone().date() >= since
            if batch.is_under_way or is_recent or origins & (await manifest_of(host.node, event)).runs:
                chosen.append(event)
    return chosen


class _Giver:
    def __init__(self, node: Node, name: str) -> None:
        people = colleagues(node.ledger)
        if name not in people:
            cause = f"trust.json lists no person named '{name[:128]}' with a key in use. It has: {', '.join(people)}."
            raise Refusal("share.unknown_person", cause, "Add their key first, as with `handfast keys add-person`.")
        self.node, self.name, self.recipients = node, name, people[name]
        self.done = self.already_held = 0
        self.runs: list[tuple[int, str]] = []
        self.batches: list[str] = []
        self.left_out: dict[str, Reason] = {}

    async def give_run(self, run: Run) -> None:
        if run.erased:
            return
        try:
            if not (able := self._able(run.id, run.systems)):
                return
            if not (shares := self._shares(run.id, await self.node.keys_of(run), able)):
                self.already_held += run.id not in self.left_out
                return
        except Refusal as refusal:
            if refusal.code not in ("values.erased", "values.unreadable"):
                raise
            self.left_out[run.id] = refusal.reason
            return
        for system in run.systems:
            self.node.signer(Role.PERSON, system)
        for body in shares:
            await self.node.record(Role.PERSON, run, None, body, mark=new_mark())
        if not (await find_run(self.node, run.id)).erased:
            self.runs.append((run.request.seq, run.id))

    async def give_batch(self, event: Event[Batched]) -> None:
        if (keys := await stored_keys(self.node, event)) is None:
            return
        batch, plan = event.body.batch, await plan_of(self.node, event)
        able = self._able(batch, {step.interface.system for step in plan.steps.values()})
        shares = self._shares(batch, keys.with_shares(await shares_of(self.node, event)), able)
        for body in shares:
            of_batch = body.model_copy(update={"batch": batch, "causes": (event.digest,)})
            await self.node.append(Role.PERSON, share_address(event, new_mark()), of_batch)
        self.batches += [batch] if shares else []

    def _able(self, work: str, systems: Collection[str]) -> list[str]:
        """The colleague's keys that serve these systems. Work that is neither person's is not worth a word."""
        able = [key_id for key_id, key in self.recipients.items() if all(map(key.serves, systems))]
        own = self.node.ledger.trust.keys[self.node.signer(Role.PERSON).id]
        if not able and all(map(own.serves, systems)):
            self.left_out[work] = Reason(
                code="share.system",
                cause=f"{self.name} has no key that serves all of {', '.join(sorted(systems))}.",
                remedy="If this work is to be theirs, give them such a key and share again.",
            )
        return able

    def _shares(self, work: str, keys: RunKeys, able: Iterable[str]) -> list[Shared]:
        if not (lacking := [key_id for key_id in able if key_id not in keys.run]):
            return []
        try:
            secret = keys.open(self.node.keys.opening(Role.PERSON))
        except Refusal as refusal:
            others = " or ".join(holders(self.node.ledger, keys))
            remedy = f"Ask {others} to share it." if others else "Nobody can open them now."
            cause = f"The values are hidden from {name_of(self.node)} too."
            hidden = Reason(code=NOT_SEALED_TO_US, cause=cause, remedy=remedy)
            self.left_out[work] = hidden if refusal.code == NOT_SEALED_TO_US else refusal.reason
            return []
        return [
            Shared(key_id=key_id, holder=self.name, secret=keys.share(secret, self.recipients[key_id]))
            for key_id in lacking
        ]
