"""One piece of work: a run, and the continuations that carried it on."""

from handfast.events.run.state import Run, continuation_id
from handfast.operations.session import find_run
from handfast.services.runtime.node import Node


async def chain_of(node: Node, run: Run) -> list[Run]:
    """Oldest first. The last one says how the work stands now."""
    chain = [run]
    while earlier := chain[0].request.body.continues:
        chain.insert(0, await find_run(node, earlier))
    while chain[-1].statement and (later := await node.follower.run(continuation_id(chain[-1].id))):
        chain.append(later)
    return chain
