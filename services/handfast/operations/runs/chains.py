"""One piece of work: a run, and the continuations that carried it on."""

from functools import partial

from handfast.events.run.state import Run, continuation_id
from handfast.operations.session import find_run
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_until_timeout


async def chain_of(node: Node, run: Run) -> list[Run]:
    """Oldest first. The last one says how the work stands now."""
    chain = [run]
    while earlier := chain[0].request.body.continues:
        chain.insert(0, await find_run(node, earlier))
    while chain[-1].statement:
        if (later := await retry_until_timeout(partial(node.follower.run, continuation_id(chain[-1].id)))) is None:
            break
        chain.append(later)
    return chain
