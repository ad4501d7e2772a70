"""Destroying a closed run's keys, and with them its values."""

import secrets

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.bodies import Erased
from handfast.events.state import Run
from handfast.services.runtime.node import Node, patiently


async def erase_run(node: Node, role: Role, run: Run) -> None:
    if run.live:
        cause = f"Run {run.id} is still open, or awaits reconciliation."
        raise Refusal("erase.open", cause, "Let it end and settle it first.")
    node.signer(role)  # Also when only the keys are left to destroy.
    # The event first: a crash in between then leaves keys to erase again, not an unrecorded erasure.
    if not run.erased:
        await node.record(role, run, None, Erased(), mark=secrets.token_hex(8))
    await patiently(lambda: node.store.erase_keys(run.id))
