"""One seed: a few runs, replicas of the four services, a storm, a person, an operator, and then calm."""

import asyncio
import gc
import itertools
import logging
import random
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from unittest.mock import patch

from handfast.contracts import admission
from handfast.contracts.code import manifest as code
from handfast.contracts.encoding import sha256
from handfast.contracts.keys import PrivateKey
from handfast.contracts.receipts import parent as receipt
from handfast.contracts.trust import Role
from handfast.events.log import announcements, signing
from handfast.events.log.signing import Entry, Event
from handfast.events.log.slots import Address, Slot
from handfast.events.run import authority, rules, sealing
from handfast.services.admission.service import AdmissionService
from handfast.services.receipt import service as receipts
from handfast.services.runtime import division, follower
from handfast.services.runtime.worker import Worker, current_job
from handfast.services.sandbox import steps as code_steps
from handfast.services.site.acceptance import Site
from handfast.services.site.access import Access
from handfast.services.site.config import Settings, System
from handfast.services.verifier.reads import Reads
from handfast.services.verifier.service import Verifier
from tests.simulation import archiving, operations, plans, replicas, systems
from tests.simulation.machines import Disk, Host, Log, MemoryJournal, Process, Weather, run_virtually
from tests.simulation.operations import Defences, trust_with
from tests.simulation.person import Person
from tests.simulation.promises import JUNK, Broken, Promises
from tests.simulation.truth import COLLEAGUE, Row
from tests.support.history import START

STORM_S = 15
GIVE_UP_S = 300
ACCESS = {name: Access(url="http://127.0.0.1", options={"system": name}, timeout=30) for name in systems.SYSTEMS}
SETTINGS = [
    Settings(approval_expires=8, patience=seconds, systems={name: System() for name in ACCESS}) for seconds in (0, 5, 5)
]
# Which services share a process. There are always two executors.
LAYOUTS = [
    *[["admission verifier receipt", "executor", "executor"]] * 3,
    *[["admission verifier receipt executor"] * 2] * 4,
    *[["admission verifier receipt executor", "executor"]] * 8,
    ["admission", "verifier", "receipt", "executor", "executor"],
]
# What a host logs as an error when it rightly stops, or reports junk.
EXPECTED_ERRORS = ("[log.rewound]", "[log.trust_behind]", "It is not signed by a key in the trust file.")

_PLANS = {}


class World:
    def __init__(
        self,
        seed,
        executor=systems.WatchedExecutor,
        defences=None,
        shapes=plans.SHAPES,
        weather=None,
        archived=None,
        divided=False,
    ):
        """With `defences`, the log is restored for certain. If `divided`, replicas divide the runs for certain."""
        # Most seeds let them race, as they do whenever they cannot hear each other.
        self.replicas = replicas.Replicas(self, seed) if divided or seed % 8 == 7 else None
        self.rng = rng = random.Random(seed)
        self.weather = weather or Weather.draw(rng)
        self.calm = not (self.weather.crash or self.weather.pause or self.weather.bad_append)
        drawn = Defences.draw(rng) if rng.random() < 0.15 else None
        self.restore = defences or drawn
        self.rotated = rng.choice(operations.ROTATED) if rng.random() < 0.1 else None
        self.calm &= not (self.restore or self.rotated or self.weather.bad_delivery)
        self.archived = seed % 16 == 5 if archived is None else archived
        self.calm &= not self.archived
        self.settings = rng.choice(SETTINGS)
        self.outages = systems.Outages(self)
        self.full_trust = trust_with(self.rotated)
        self.promises = Promises(self)
        self.earlier_promises = None
        self.log = Log(self._on_append)
        self.hosts = []
        self.broken = []
        self.wake = asyncio.Event()
        # Ground truth.
        self.rows = {name: [] for name in ACCESS}
        self.rows["people"] += [Row(f"known-{mrn}", mrn, rng.choice("112"), COLLEAGUE) for mrn in rng.choice(["", "A"])]
        self.sends = []
        self.in_the_air = []
        self.params = {}  # By a request's `inputs_tag`.
        # By an event's digest: the read behind it, its writer's clock at time 0, and the job that wrote it.
        self.reads, self.epochs, self.jobs = {}, {}, {}
        self.heard_at = {}  # And when the last of the hosts that were up heard of it.
        self.last_reads, self.late_reads = {}, Counter()  # By task.
        self.seen_resolutions = {}
        self.open_at_backup = set()
        self.landed_after_restore = False

        self._executor, self._shapes = executor, shapes
        self._acting = []
        self._workers = []
        self._tasks = set()
        self._grown = asyncio.Event()

    async def run(self):
        rng = self.rng
        self._lay_out()
        desk, *servers = self.hosts
        self.person = Person(self, desk)
        await Process(self, desk).boot()
        await desk.process.node.announce(Role.OPERATOR)  # As `handfast streams` does.
        for host in servers:
            self.spawn(self._live(host))
        for number in range(rng.choice([1, 1, 1, 1, 2])):
            self.person.start_run(f"{number:032x}", self._shapes)
        if self.restore:
            self.person.errand(operations.restore, self, self.restore)
        if self.archived:
            self.person.errand(archiving.keep_archiving, self)
        if self.rotated:
            self.person.errand(operations.rotate, self, self.rotated)
        asyncio.get_running_loop().call_later(STORM_S, lambda: setattr(self, "weather", Weather()))
        with suppress(TimeoutError):
            async with asyncio.timeout(GIVE_UP_S):
                while not self.broken and not self._at_rest():
                    self.wake.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(2):
                            await self.wake.wait()
        for task in self._tasks:
            if task.done() and task.exception():
                raise task.exception()
        self.promises.at_rest()
        self.promises.require(self.broken or self._at_rest(), "P6: the work never came to rest")

    def _lay_out(self):
        rng, defences = self.rng, self.restore or Defences()
        widest_s = rng.choice([0, 0, 1, 1, 20, 300, 300])
        for number, roles in enumerate(["submitter person operator", *rng.choice(LAYOUTS)]):
            skew_s = widest_s * rng.choice([-0.5, 0.5, rng.uniform(-0.5, 0.5)])
            host = Host(roles.split(), skew_s, trust_with(), remembers=bool(self.restore and defences.hosts_remember))
            host.disks = {"claims": Disk(f"journal-{number}"), "checks": Disk("checks")}
            self.hosts.append(host)
        if not defences.signed_first and defences.journals_kept:
            # Until a restore is signed, a journal speaks only for the executors that share it.
            for host in self.hosts:
                host.disks["claims"] = self.hosts[0].disks["claims"]

    def end(self):
        """A worker starts a cancelled job again unless it is draining, so no process may restart after this."""
        for task in self._tasks:
            task.cancel()
        for worker in self._workers:
            worker._draining = True

    def _at_rest(self):
        busy = self.person.errands or self.could_still_save()
        return not busy and all(run.ended for run in self.promises.runs.values())

    def could_still_save(self):
        return self.in_the_air or any(worker._attempts for process, worker in self._acting if not process.dead)

    def was_open_when_lost(self, run, step):
        """Whether nothing can have ended a step between the backup and the signing of the restore."""
        # Only where the marks stand alone has every host seen past the backup.
        guarded = self.restore and (self.restore.signed_first or not self.restore.journals_kept)
        return guarded and (run.id, step.name) in self.open_at_backup

    def has_forgotten(self, run_id):
        """A run that the log lost whole is known only to the journals. That limit of P1 is stated, and not played."""
        return self.earlier_promises and run_id in self.earlier_promises.runs and not self.restore.journals_kept

    def spawn(self, work):
        self._tasks.add(asyncio.create_task(work))

    def restart(self, host):
        if host is self.hosts[0]:  # A person's next command reads their key afresh.
            host.process.hold_keys()
        elif host.process:
            host.process.crash()

    async def until_log_has(self, entries, within_s):
        with suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                while len(self.log.entries) < entries:
                    self._grown.clear()
                    await self._grown.wait()

    async def _live(self, host):
        crashed = asyncio.Event()
        while True:
            crashed.clear()
            process = Process(self, host, crashed.set)
            workers = []
            self.spawn(self._start(host, process, workers))
            await crashed.wait()
            for worker in workers:
                worker._draining = True
            await asyncio.sleep(self.rng.choice([0.1, 1, 5]))

    async def _start(self, host, process, workers):
        await process.boot()
        await process.awake()
        for role in host.roles:
            for service in self._services(role, host, process):
                divides = self.replicas and not isinstance(service, code_steps.Transforms | code_steps.Checkers)
                workers.append(worker := Worker(service, **self.replicas.join(process, role) if divides else {}))
                self._workers.append(worker)
                if role == "executor":
                    self._acting.append((process, worker))
                worker.start()

    def _services(self, role, host, process):
        node, settings = process.node, self.settings
        site = Site(settings, systems.read_bundle)
        match role:
            case "admission":
                yield AdmissionService(node, settings)
            case "executor":
                journal = MemoryJournal(host.disks["claims"], process)
                yield self._executor(node, site, ACCESS, journal, systems.sender_for(self, process))
                if self.person.has_code:
                    yield systems.SimulatedTransforms(self, process, settings, journal)
            case "verifier":
                yield Verifier(node, site, Reads(ACCESS, systems.reader_for(self, process)))
                if self.person.has_code:
                    yield systems.SimulatedCheckers(
                        self, process, settings, MemoryJournal(host.disks["checks"], process)
                    )
            case "receipt":
                yield receipts.ReceiptService(node, settings)

    def before_append(self, entry, epoch):
        """Meddle just as an event is on its way, which is when it is likeliest to matter."""
        address, digest, job = Address.parse(entry.subject), sha256(entry.data), current_job()
        self.epochs[digest], self.jobs[digest] = epoch, job and job.name.partition(" ")[0]
        self.reads.setdefault(digest, self.last_reads.get(asyncio.current_task()))
        run = self.promises.runs.get(address.run)
        likelihood = self.weather.meddling * (3 if address.slot == Slot.CLAIM else 0.3)
        if run and address.step in run.steps and self.rng.random() < likelihood:
            self.person.meddle(run, address.step)
        if self.rotated and address.slot == Slot.PERMIT and not self.log.down and self.rng.random() < 0.05:
            self.log.append(Entry(0, entry.subject, "hf-ed25519-nobody", "unsigned", JUNK))

    def on_send(self, run, step, fields):
        slept_through_it = self.earlier_promises and step.claim and step.claim.digest not in self.promises.claims
        self.landed_after_restore |= bool(slept_through_it)
        return (self.earlier_promises if slept_through_it else self.promises).on_send(run, step, fields)

    def _on_append(self, entry):
        self.promises.on_append(entry)
        self.person.notice(entry)
        self._grown.set()


class _Failures(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.messages = []

    def emit(self, record):
        if not any(expected in record.getMessage() for expected in EXPECTED_ERRORS):
            self.messages.append(record.getMessage())


@lru_cache(maxsize=256)
def _parsed(entry, role):
    if (body := _PLANS.get(entry.subject)) is None:
        event = signing.verify(entry, trust_with(role))
        if event.address.slot == Slot.PLAN:
            _PLANS[entry.subject] = event.body
        return event
    # A plan's subject holds its digest, and few plans recur in all seeds.
    return Event(entry.seq, Address.parse(entry.subject), sha256(entry.data), entry.key_id, None, START, body, START)


def _verify(entry, trust, verified):
    """As `signing.verify`, but each entry is parsed once for all hosts."""
    if (signer := trust.keys.get(entry.key_id)) is None:
        return signing.verify(entry, trust)
    event = _parsed(entry, None if entry.key_id in trust_with().keys else signer.role)
    seen = getattr(entry, "seen", event.time)
    return Event(event.seq, event.address, event.digest, event.key_id, signer, event.time, event.body, seen)


@contextmanager
def simulating():
    """Forgery is not what is under test, so signing and sealing are made free."""
    plans.make_all()
    logger, failures = logging.getLogger("handfast"), _Failures()
    with ExitStack() as stack:
        for module, name, value in [
            (authority, "verify", _verify),
            (PrivateKey, "sign", lambda key, message: "A" * 86 + "=="),
            *((module, "is_signed", lambda *_: True) for module in (signing, receipt, rules, announcements)),
            *((module, "is_signed_cached", lambda *_: True) for module in (admission, code)),
            (Entry, "chained", lru_cache(maxsize=256)(Entry.chained)),
            (sealing, "seal_to", lambda key, secret: secret.hex()),
            (PrivateKey, "unseal", lambda key, box: bytes.fromhex(box)),
            (code_steps, "put_file", systems.put_file),
            (follower, "WATCH_INTERVAL_S", 2),
            (division, "SILENT_AFTER_S", replicas.SILENT_AFTER_S),
            (division, "STUCK_AFTER_S", replicas.STUCK_AFTER_S),
            (receipts, "ENTRIES_BETWEEN_CHECKPOINTS", 16),  # So that restarts meet checkpoints.
            (logger, "handlers", [failures]),
            (logger, "level", logging.ERROR),
            (logger, "_cache", {}),  # What it remembers of that level must not outlast it.
            (logger, "propagate", False),
        ]:
            stack.enter_context(patch.object(module, name, value))
        gc.freeze()  # Else each collection walks every imported module again.
        stack.callback(gc.unfreeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(20_000)  # A world is garbage only once it has ended.
        yield failures


def simulate(seeds, **options) -> Counter:
    """Counts how runs and steps ended. Raises `Broken`, naming the seed, at the first broken promise."""
    endings = Counter()
    with simulating() as failures:
        for seed in seeds:
            world = play(seed, **options)
            if problems := world.broken + failures.messages:
                raise Broken(f"seed {seed}: {problems[0]}")
            endings.update(_endings(world))
    return endings


def _endings(world):
    if world.restore:
        yield f"restored, with {world.restore}"
    if any(map(world.promises.truth.is_stray, itertools.chain(*world.rows.values()))):
        yield "saved after its last read"
    if world.log.freed:
        yield "archived after a restore" if world.restore else f"archives: {len(world.promises.ledger.archives)}"
    if world.rotated:
        yield f"rotated the {world.rotated} key"
    for run in world.promises.runs.values():
        yield f"{'continuation' if run.request.body.continues else 'run'} {run.statement.predicate.outcome}"
        if run.corrected:
            yield f"corrected, {run.statement.predicate.outcome}"
        if run.delivery:
            yield "outputs"
        for step in run.steps.values():
            yield from _ways(run, step)
            yield from (found.code for found in [step.reason] if found)
            yield from (found.body.finding for found in [step.resolution] if found)
            if not step.planned.is_capability:
                yield f"{step.planned.child_kind} {step.outcome}"
            if step.action and step.action.body.status == "lost":
                yield f"executor lost, {step.outcome}"
            yield from (name for name in ("doubts", "attested_unsent", "hold", "extension") if getattr(step, name))


def _ways(run, step):
    """How a step came to its ending."""
    gated = "gated " * run.asks(step)
    if step.found and not step.inherited:
        yield f"{gated}{step.planned.kind} found"
    elif step.outcome == "SKIPPED" or step.position:
        yield f"{'inherited ' * step.inherited}{'item' if step.position else 'step'} {step.outcome}"
    if step.past.refusals and step.action:
        yield "sent under a new key"
    if step.resolution and step.resolution.body.accepts:
        yield "other changes accepted"
    for attempt in [] if step.inherited else step.attempts:
        said = attempt.claim.body.variants if attempt.claim else []
        said += [attempt.status, *("outage after" if wait.body.after_action else "outage" for wait in attempt.waits)]
        said += ["scope wait"] * bool(attempt.pause_before and attempt.pause_before.is_for_scope)
        usual = (None, "nonce", "withheld", "found", "skipped", "pause", "replied", "failed", "unanswered", "lost")
        yield from (f"{what}, {step.outcome}" for what in dict.fromkeys(said) if what not in usual)


def play(seed, **options) -> World:
    world = World(seed, **options)

    async def main():
        try:
            await world.run()
        finally:
            world.end()

    run_virtually(main(), seed)
    return world
