"""Signing for a restored log, and waiting to hear what its lost stretch sent."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Attested, Restored, Systems
from handfast.events.run.ledger import Ledger
from handfast.operations.session import Client, Session
from handfast.services.receipt.service import ROLL_CALL_S
from handfast.services.runtime.node import Node
from handfast.services.site.config import SERVICES


async def restored(session: Session) -> list[str]:
    """Sign for a log that was restored from an older copy, and give the executors a moment to attest.

    Returns the runs that are now in doubt. Those that provably sent nothing have halted, and can be resumed.
    """
    client = Client.of(session)
    async with client.open_log() as host:
        seq = await sign_restore(host.node)
        await hear_executors(client)
        return [run_id for run_id, changed_at in _in_doubt(host.node.ledger).items() if changed_at >= seq]


async def vouch(session: Session, executor: str) -> None:
    """Sign, in place of an executor that is gone, that it sent nothing in the stretch that a restore lost.

    `executor` is a journal's id or a key's, as `resume` and `status` name it.
    """
    async with Client.of(session).open_log() as host:
        calls = host.node.ledger.restores.roll_calls.items()
        if not (waiting := [digest for digest, roll_call in calls if executor in roll_call.missing()]):
            awaited = sorted({name for _, roll_call in calls for name in roll_call.missing()})
            remedy = f"These have yet to attest: {', '.join(awaited)}." if awaited else "There is nothing to do."
            raise Refusal("restore.not_awaited", f"No restore waits for {executor[:64]!r}.", remedy)
        for digest in waiting:
            await host.node.publish(
                Role.OPERATOR, Attested(restore=digest, journal=executor, systems=host.node.systems_of(Role.OPERATOR))
            )


async def sign_restore(node: Node, journals: Mapping[str, Systems] | None = None) -> int:
    """`journals` are those known to have been enrolled in the stretch that was lost. They must attest too."""
    body = restore_event(node.ledger, node.store.version)
    if journals and body.version > 1:
        body = body.model_copy(update={"executors": {**body.executors, **journals}})
    return await node.publish(Role.OPERATOR, body)


def restore_event(ledger: Ledger, version: int) -> Restored:
    """It lists the executors' keys, since the log may have lost all trace of one."""
    usable = ((key_id, key) for key_id, key in ledger.trust.keys.items() if key_id not in ledger.withdrawn)
    executors = {key_id: key.systems for key_id, key in usable if key.role == Role.EXECUTOR}
    return Restored(version=version, executors=executors if version > 1 else {})


async def hear_executors(client: Client) -> None:
    """Return once every executor has attested to each restore, or has had its time. Embedded, it starts ours."""
    async with client.open_log(fresh=False, whole=False) as host:
        if host.node.ledger.restores.have_heard():
            return
    async with client.open_log(fresh=False) as host:
        try:
            await client.start_services(host, SERVICES)
        except Refusal:  # This host may hold an operator's key and no other. The next `serve` attests.
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(ROLL_CALL_S + 5):
                while not host.node.ledger.restores.have_heard() or _lacks_receipts(host.node.ledger):
                    await asyncio.sleep(0.1)


def _lacks_receipts(ledger: Ledger) -> bool:
    return any(run.statement and not run.ended for run in ledger.live_runs)


def _in_doubt(ledger: Ledger) -> dict[str, int]:
    return {
        run.id: run.changed_at
        for run in ledger.live_runs
        if any(step.unresolved or step.awaits_attestation for step in run.steps.values())
    }
