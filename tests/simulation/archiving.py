"""The operator archives whatever is finished with, at any moment. Then someone publishes old entries again."""

import asyncio
from contextlib import closing

from handfast.contracts.encoding import sha256
from handfast.contracts.trust import Role
from handfast.events.audit.survey import Earlier, Survey
from handfast.events.log.bodies import Archived
from handfast.events.log.catalogue import Part
from handfast.events.log.slots import Address, Slot
from tests.simulation.plans import OF_CAPABILITIES
from tests.simulation.promises import JUNK


async def keep_archiving(world):
    rng, log = world.rng, world.log
    for number in range(3):
        await asyncio.sleep(rng.choice([0.3, 2, 6, 20]))
        if (body := _next_archive(world)) is None:
            continue
        await world.person.node.append(Role.OPERATOR, Address(Slot.ARCHIVE, mark=str(body.through)), body)
        if world.promises.ledger.archived_through != body.through:
            continue
        await asyncio.sleep(rng.choice([0, 0, 1]))
        log.free_through(body.through)
        log.blobs = {digest: log.blobs[digest] for digest in body.parts}
        await _publish_again(world, [entry for entry in log.entries[: log.freed] if entry.data != JUNK])
        if rng.random() < 0.7:  # New work, under whatever plans and revocations were freed.
            world.person.start_run(f"{0xA0 + number:032x}", [*OF_CAPABILITIES, "one save"])
    await asyncio.sleep(5)  # For whatever those may start.


def _next_archive(world):
    log, ledger = world.log, world.promises.ledger
    is_to_be_restored = world.restore and not ledger.restores.signed
    if is_to_be_restored or any(call.missing() for call in ledger.restores.roll_calls.values()):
        return None

    def entries(digest):
        return list(Part(log.blobs[digest]).entries())

    def put(part):
        log.blobs[sha256(part)] = part
        return sha256(part)

    last = ledger.archive
    earlier = last and Earlier(last, entries(last.body.lasting), entries(last.body.kept))
    with closing(Survey(world.full_trust, earlier, acknowledged=range(2**53))) as survey:
        for digest in last.body.shards if last else ():
            survey.know(Part(log.blobs[digest]).lines)
        for entry in log.entries[survey.after :]:
            survey.take(entry, is_old=True)
        findings = [finding for finding in survey.finish().findings if finding.entry is None]
        world.promises.require(not survey.auditor.chain_broken, f"archive: a stretch does not replay: {findings}")
        if not survey.count(through := min([hold.seq - 1 for hold in survey.holds(1)] + [survey.old_through])):
            return None
        parts = {"lasting": put(survey.lasting(through)), "kept": put(survey.kept(through))}
        shards = tuple(map(put, survey.shards(through, "file")))
        place = {"after": survey.after, "through": through, "chain": survey.chain_at(through)}
        place["fingerprint"] = survey.fingerprint_at(through)
        return Archived(**place, **parts, shards=shards, file="file", digest="0" * 64, runs=survey.count(through))


async def _publish_again(world, freed):
    """The requests, or everything; and the keys are given again by a submitter who does not look first."""
    rng = world.rng
    slots = rng.choice([{Slot.REQUEST}, {Slot.REQUEST}, set(Slot), set(Slot) - {Slot.REQUEST}])
    if rng.random() < 0.3:
        world.person.submit_again()
    for entry in freed:
        if Address.parse(entry.subject).slot in slots:
            world.promises.published_again.add(entry.data)
            world.log.append(entry)
            await asyncio.sleep(rng.choice([0, 0, 0, 0.3]))
