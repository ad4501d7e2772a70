"""Destroying a closed run's keys, and with them its values."""

import secrets
from functools import partial
from typing import TYPE_CHECKING

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Acted, BaselineTaken, Erased, Requested
from handfast.events.run.state import Run, continuation_id
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout

if TYPE_CHECKING:
    from handfast.services.nats.jetstream import JetStreamStore


async def erase_run(node: Node, store: "JetStreamStore", role: Role, run: Run) -> list[Run]:
    """Returns the others in its line of continuations that still hold copies of its values."""
    if run.live:
        cause = f"Run {run.id} is still open, or awaits reconciliation."
        raise Refusal("erase.open", cause, "Let it end and settle it first.")
    node.signer(role)  # Also when only the keys are left to destroy.
    # The event first: a crash in between then leaves keys to erase again, not an unrecorded erasure.
    if not run.erased:
        await node.record(role, run, None, Erased(), mark=secrets.token_hex(8))
    await retry_until_timeout(partial(store.erase_keys, run.id))

    line = await _line(node, run)
    kept = [other for other in line if other.id != run.id and not other.erased]
    unneeded = [e.body.snapshot_digest for e in run.events if isinstance(e.body, BaselineTaken)]
    # A continuation inherits files where they lie, so a run's files go with the last run after it.
    for other in reversed(line):
        if other in kept:
            break
        unneeded += [piece for e in other.events if isinstance(e.body, Requested | Acted) for piece in e.body.pieces]
    for digest in filter(None, dict.fromkeys(unneeded)):
        await retry_until_timeout(partial(store.delete_blob, digest))
    return kept


async def _line(node: Node, run: Run) -> list[Run]:
    line, run_id = [], run.origin
    while found := await retry_until_timeout(partial(node.follower.run, run_id)):
        line.append(found)
        run_id = continuation_id(run_id)
    return line
