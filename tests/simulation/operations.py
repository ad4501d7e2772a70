"""The operator: restores backups, and rotates keys with no care for when each host gets the trust file."""

import asyncio
from dataclasses import dataclass
from functools import cache

from handfast.contracts.trust import Role, TrustedKey
from handfast.events.log.signing import sign
from handfast.events.log.slots import Address, Slot
from handfast.operations.runs.restores import restore_event
from tests.simulation.machines import Disk
from tests.simulation.plans import OF_CAPABILITIES
from tests.simulation.promises import Promises
from tests.support import history

ROTATED = (Role.ADMISSION, Role.EXECUTOR, Role.VERIFIER, Role.RECEIPT, Role.PERSON)


@dataclass(frozen=True)
class Defences:
    """Against a restore. Each must be enough by itself."""

    signed_first: bool = True  # `handfast restore`, and not a copy that is signed for later.
    hosts_remember: bool = True
    journals_kept: bool = True

    @classmethod
    def draw(cls, rng):
        chosen = rng.choice([1, 2, 4, 1, 2, 4, 3, 5, 6, 7, 7])
        return cls(bool(chosen & 1), bool(chosen & 2), bool(chosen & 4))


@cache
def trust_with(role=None):
    """The trust file, with the successor of one role's key if it is given."""
    name = f"next {role}"
    return history.trust(**{name: TrustedKey.of(history.key(name), role, role.value)} if role else {})


async def rotate(world, role):
    async def bring_up_to_date(host, after_s):
        await asyncio.sleep(after_s)
        host.trust = trust_with(role)
        if role in host.roles:
            host.key_names[role] = [f"next {role}", role]
            world.restart(host)

    rng = world.rng
    await asyncio.sleep(rng.choice([0, 0, 0.02, 1]))
    delays = [rng.choice([0, 0, 0.03] if role in host.roles else [0, 0.03, 2, 12]) for host in world.hosts]
    await asyncio.gather(*map(bring_up_to_date, world.hosts, delays))


async def restore(world, defences):
    """Take a backup after any number of entries, and put it back any time later."""
    rng, log = world.rng, world.log
    backup = rng.randrange(3, rng.choice([13, 22]))
    await world.until_log_has(backup, within_s=6)
    backup = min(backup, len(log.entries))
    await world.until_log_has(backup + rng.choice([0, 2, 5, 9, 30]), within_s=rng.choice([1, 12]))
    if not (defences.signed_first or defences.journals_kept):
        await _until_every_host_has_seen_more(world, backup)
    log.stop()
    await asyncio.sleep(rng.choice([0, 0.5, 9]))
    if not defences.journals_kept:
        for host in world.hosts:
            if "executor" in host.roles:
                host.disks["claims"] = Disk(f"new-{host.disks['claims'].name}")
                world.restart(host)
    _go_back(world, backup)
    if defences.signed_first:
        body = restore_event(world.promises.ledger, version=2)
        log.append(sign(body, Address(Slot.RESTORE, mark="restore"), history.key("operator"), world.person.node.now()))
    log.down = False
    if not defences.signed_first:
        await asyncio.sleep(rng.choice([0, 1, 12]))
        world.person.errand(_sign, world)
    for run_id in world.promises.runs:
        world.person.errand(world.person.follow_up, run_id)
    if defences.journals_kept:
        world.person.submit_again()
    if rng.random() < 0.4:
        world.person.start_run("f" * 32, [*OF_CAPABILITIES, "one save", "meant replies", "find or create"])


async def _until_every_host_has_seen_more(world, backup):
    """A host that saw nothing after the backup has nothing to remember. Only the other defences cover that."""

    def is_behind(host):
        mark = host.watermark and host.watermark.read()
        return host.watermark and (not mark or mark.seq <= backup)

    while len(world.log.entries) > backup and any(map(is_behind, world.hosts)):
        await asyncio.sleep(1)


def _go_back(world, backup):
    lost_journals = {event.body.journal for event in world.promises.ledger.restores.enrolments if event.seq > backup}
    world.log.go_back_to(backup)
    world.earlier_promises, world.promises = world.promises, Promises(world)
    for entry in world.log.entries:
        world.promises.fold(entry)
    steps = (step for run in world.promises.runs.values() for step in run.steps.values())
    world.open_at_backup = {(step.run_id, step.name) for step in steps if step.ending is None}
    if _are_forgotten(lost_journals, world):  # Nobody can know to ask those: a limit that the docs state.
        world.open_at_backup = set()
    world.landed_after_restore = bool(world.in_the_air)
    for send in world.sends:
        send.lost = send.claim not in world.promises.claims


def _are_forgotten(journals, world):
    """Whether the journals that the restored log knows can attest, and one of these is known to none of them."""
    enrolled = {event.body.journal for event in world.promises.ledger.restores.enrolments}
    disks = [host.disks["claims"] for host in world.hosts if host.disks["claims"].name in enrolled]
    peers = {journal for disk in disks for (journal,) in disk.db.execute("select journal from peer")}
    return bool(disks and journals - enrolled - peers)


async def _sign(world):
    node = world.person.node
    while not node.follower.in_touch:
        await asyncio.sleep(0.5)
    await node.follower.catch_up()
    if not node.ledger.restores.signed:
        await node.publish(Role.OPERATOR, restore_event(node.ledger, version=2))
