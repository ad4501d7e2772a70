"""Claims that a journal holds and the log does not show."""

from collections.abc import AsyncIterator
from itertools import accumulate

from handfast.contracts.encoding import sha256
from handfast.events.log.slots import Address, Slot
from handfast.events.run.state import Run, continuation_id
from handfast.events.run.steps import Step
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.journal import Claim, Journal

# A journal of version 1 names only each claim's own run. This many continuations ahead are looked for in it.
_OLD_CONTINUATIONS = 64


async def is_lost(follower: Follower, claim: Claim) -> bool:
    if entry := await follower.store.at(claim.seq):
        return sha256(entry.data) != claim.digest
    address = Address.parse(claim.subject)
    assert address is not None
    await follower.store.end()
    return claim.seq > follower.store.freed or await follower.archived(address.run) is None


async def all_lost(follower: Follower, journal: Journal) -> AsyncIterator[Claim]:
    """Between two restores nothing is claimed on a log that has gone back, so what is lost is the tail."""
    for period in await journal.periods():
        async for claim in journal.newest_first(period):
            if not await is_lost(follower, claim):
                break
            yield claim


async def lost_for(follower: Follower, journal: Journal, run: Run, step: Step) -> list[Claim]:
    """Those for the same work as a step, anywhere in its run's line, each with its generation."""
    own = step.address(Slot.CLAIM)
    ahead = range(run.generation + _OLD_CONTINUATIONS * journal.has_old_claims)
    line = accumulate(ahead, lambda run_id, _: continuation_id(run_id), initial=run.origin)
    generations = {own._replace(run=run_id).subject: number for number, run_id in enumerate(line)}
    claims = [
        claim._replace(generation=generations.get(claim.subject, claim.generation))
        for claim in await journal.among(run.origin, step.name, generations)
        # Work that can have no effect may be done again in a continuation.
        if claim.subject == own.subject or step.can_have_effect
    ]
    return [claim for claim in claims if await is_lost(follower, claim)]
