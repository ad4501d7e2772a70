"""One seed: a few runs, replicas of the four services, a storm, a person, and then calm."""

import asyncio
import gc
import itertools
import logging
import random
import secrets
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache, lru_cache
from unittest.mock import patch

from handfast.api import requests
from handfast.contracts import receipt
from handfast.contracts.keys import PrivateKey
from handfast.contracts.policy import Terms
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events import bodies, follower, ledger, rules, sealing, signing
from handfast.events.slots import Address, Slot
from handfast.events.state import continuation_id
from handfast.services.admission.service import AdmissionService
from handfast.services.receipt import service as receipts
from handfast.services.runtime.access import Access
from handfast.services.runtime.config import Settings, System
from handfast.services.runtime.site import Site
from handfast.services.runtime.worker import Worker
from handfast.services.verifier.reads import Reads
from handfast.services.verifier.service import Verifier
from tests.simulation import systems
from tests.simulation.machines import Log, Process, Weather, run_virtually
from tests.simulation.promises import Broken, Promises
from tests.support import history

STORM_S = 15
GIVE_UP_S = 300
ACCESS = {name: Access(url="http://127.0.0.1", options={"system": name}, timeout=30) for name in systems.SUBJECTS}
SETTINGS = Settings(approval_expires=8, systems={name: System() for name in ACCESS})
TRUST = history.trust()
# Which services share a process. There are always two executors.
LAYOUTS = [
    *[["admission verifier receipt", "executor", "executor"]] * 3,
    *[["admission verifier receipt executor"] * 2] * 4,
    ["admission", "verifier", "receipt", "executor", "executor"],
]
SHAPES = {
    "handoff": {
        "handoffs": [{"from_child": "intake", "source": "made", "to_child": "posting", "target": "referral_id"}]
    },
    "allowed halt": {"allow_halt": {"intake": ["HALTED"]}},
    "posting first": {"after": {"intake": ["posting"]}},
}


@cache
def plan(shape, scoped, lasts_s, edition):
    """`edition` only makes the admissions new ones, as after qualifying again."""
    bundles = {name: systems.bundle(name, scoped) for name in ACCESS}
    interfaces = {name: bundle.capability.interface for name, bundle in bundles.items()}
    digests = {name: bundle.digest for name, bundle in bundles.items()}
    made = history.plan_of(interfaces, digests, timedelta(hours=1, seconds=lasts_s), **SHAPES[shape])
    steps = {
        name: step.model_copy(update={"bundle_path": str(bundles[name].folder)}) for name, step in made.steps.items()
    }
    return made.model_copy(update={"steps": steps})


class World:
    def __init__(self, seed, executor):
        self.rng = random.Random(seed)
        self.trust, self.weather = TRUST, Weather.draw(self.rng)
        self.promises = Promises(self)
        self.log = Log(self._on_append)
        self.rows = {name: [] for name in ACCESS}
        self.in_the_air = []
        self.numbers = {}
        self.wake = asyncio.Event()
        self._executor = executor
        self._executors = []
        self.workers = []
        self._tasks = set()
        self._errands = 0
        self._kinds = {}

    async def run(self):
        rng, loop = self.rng, asyncio.get_running_loop()
        self._person = Process(self, self._skew())
        await self._person.boot()
        for roles in rng.choice(LAYOUTS):
            self.spawn(self._live(roles.split(), self._skew(), systems.Disk()))
        for number in range(rng.choice([1, 1, 1, 2, 2])):
            self._errand(self._submit(f"{number:032x}"))
        loop.call_later(STORM_S, lambda: setattr(self, "weather", Weather()))
        with suppress(TimeoutError):
            async with asyncio.timeout(GIVE_UP_S):
                while not self.promises.broken and not self._at_rest():
                    self.wake.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(2):
                            await self.wake.wait()
        self.promises.at_rest()
        for task in self._tasks:
            if task.done() and task.exception():
                raise task.exception()

    def end(self):
        """A worker starts a cancelled job again unless it is draining, so no process may restart after this."""
        for task in self._tasks:
            task.cancel()
        for worker in self.workers:
            worker._draining = True

    def _at_rest(self):
        busy = self._errands or self.in_the_air or self._could_still_act()
        return not busy and all(run.ended for run in self.promises.runs.values())

    def _could_still_act(self):
        return any(worker._attempts for process, worker in self._executors if not process.dead)

    def spawn(self, work):
        self._tasks.add(asyncio.create_task(work))

    def _skew(self):
        return self.rng.choice([0, 0, 0, 0.5, 0.5, 3, 10]) * self.rng.uniform(-1, 1)

    async def _live(self, roles, skew_s, disk):
        crashed = asyncio.Event()
        while True:
            crashed.clear()
            disk.process = process = Process(self, skew_s, crashed.set)
            await process.boot()
            workers = {role: Worker(self._service(role, process, disk)) for role in roles}
            self.workers += workers.values()
            if "executor" in workers:
                self._executors.append((process, workers["executor"]))
            for worker in workers.values():
                worker.start()
            await crashed.wait()
            for worker in workers.values():
                worker._draining = True
            await asyncio.sleep(self.rng.choice([0.1, 1, 5]))

    def _service(self, role, process, disk):
        node, site = process.node, Site(SETTINGS, systems.read_bundle)
        match role:
            case "admission":
                return AdmissionService(node, SETTINGS)
            case "executor":
                return self._executor(node, site, ACCESS, disk, systems.sender_for(self, process))
            case "verifier":
                return Verifier(node, site, Reads(ACCESS, systems.reader_for(self, process)))
        return receipts.ReceiptService(node, SETTINGS)

    # The person: submits, approves, cancels, revokes, reconciles and resumes, at any moment.

    def _errand(self, work):
        async def counted():
            try:
                await work
            finally:
                self._errands -= 1
                self.wake.set()

        self._errands += 1
        self.spawn(counted())

    async def _submit(self, run_id):
        rng = self.rng
        await asyncio.sleep(rng.choice([0, 0, 0.05, 1, 2.2]))
        self._kinds[run_id] = kind = (rng.choice(list(SHAPES)), rng.random() < 0.8)
        made = plan(*kind, rng.choice([3600] * 9 + [2]), 0)
        # Few patients and numbers, so that runs collide, and one's record could pass for another's.
        texts = {"mrn": rng.choice("AAB"), "referral_id": rng.choice("AAB"), "number": rng.choice("112")}
        self.numbers[run_id] = texts["number"]
        terms = rng.choice([history.UNGATED, history.UNGATED, Terms()])
        await requests.request(self._person.node, run_id, made, terms, made.check_inputs(texts), "0" * 64)

    def before_append(self, entry):
        """Meddle just as an event is on its way, which is when it is likeliest to matter."""
        address = Address.parse(entry.subject)
        run = self.promises.runs.get(address.run)
        likelihood = self.weather.meddling * (3 if address.slot == Slot.CLAIM else 0.3)
        if run and address.step in run.steps and self.rng.random() < likelihood:
            self._errand(self._revoke(run, address.step) if self.rng.random() < 0.6 else self._cancel(run.id))

    def _on_append(self, entry):
        self.promises.on_append(entry)
        address = Address.parse(entry.subject)
        if address.slot == Slot.ASK:
            self._errand(self._answer(address.run, address.step))
        if address.slot == Slot.RECEIPT:
            self._errand(self._follow_up(address.run))

    async def _run(self, run_id):
        await self._person.node.follower.catch_up()
        return await self._person.node.follower.run(run_id)

    async def _revoke(self, run, step):
        body = bodies.Revoked(admission_id=run.plan.steps[step].admission.payload.admission_id)
        await self._person.node.append(Role.OPERATOR, Address(Slot.REVOCATION, mark=secrets.token_hex(4)), body)

    async def _cancel(self, run_id):
        await self._person.node.record(Role.PERSON, await self._run(run_id), None, bodies.Stopped())

    async def _answer(self, run_id, name):
        await asyncio.sleep(self.rng.choice([0, 0, 0, 0, 0.5, 0.5, 3, 7]))
        node, run = self._person.node, await self._run(run_id)
        if (now := node.now()) < run.steps[name].ask.body.expires_at:
            await node.record(
                Role.PERSON, run, run.steps[name], bodies.Answered(approved=self.rng.random() < 0.9), at=now
            )

    async def _follow_up(self, run_id):
        ended = self.promises.runs[run_id]
        if ended.statement.predicate.outcome == "VERIFIED" or self.rng.random() < 0.6:
            return
        await asyncio.sleep(self.rng.choice([0, 1, 4]))
        node, run = self._person.node, await self._run(run_id)
        for step in run.steps.values():
            if step.unresolved:
                await self._reconcile(run, step)
        if run.request.body.continues is None:
            with suppress(Refusal):
                rules.check_resumable(run)
                renewed = plan(*self._kinds[run.origin], 3600, 1)
                await requests.request_continuation(node, run, renewed, run.request.body.terms)
                assert await self._run(continuation_id(run_id))

    async def _reconcile(self, run, step):
        # The person tries any answer. All that they vouch for truthfully is that no save is still on its way.
        while self.in_the_air or self._could_still_act():
            await asyncio.sleep(1)
        node, mark = self._person.node, secrets.token_hex(4)
        await node.record(Role.PERSON, run, step, bodies.Inquired(), mark=mark)
        while mark not in step.rechecks:
            await asyncio.sleep(0.5)
        for finding in [*self.rng.sample(["saved", "not_saved"], 2), "handled_outside"]:
            resolution = bodies.Resolved(finding=finding, executor_stopped=True)
            with suppress(Refusal):
                rules.check_resolution(step, resolution, mark)
                await node.record(Role.PERSON, run, step, resolution, mark=mark)
                return


class _Failures(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


@contextmanager
def simulating():
    """Forgery is not what is under test, so signing and sealing are made free, and each entry is parsed once."""
    verified = lru_cache(maxsize=256)(lambda entry: signing.verify(entry, TRUST))
    for kind in itertools.product(SHAPES, (True, False)):  # Their admissions are really signed.
        plan(*kind, 2, 0), plan(*kind, 3600, 0), plan(*kind, 3600, 1)
    logger, failures = logging.getLogger("handfast"), _Failures()
    with ExitStack() as stack:
        for module, name, value in [
            (ledger, "verify", lambda entry, trust: verified(entry)),
            (PrivateKey, "sign", lambda key, message: "unsigned"),
            (signing, "is_signed", lambda *_: True),
            (receipt, "is_signed", lambda *_: True),
            (sealing, "seal_to", lambda key, secret: secret.hex()),
            (PrivateKey, "unseal", lambda key, box: bytes.fromhex(box)),
            (follower, "WATCH_INTERVAL_S", 2),
            (receipts, "ENTRIES_BETWEEN_CHECKPOINTS", 16),  # So that restarts meet checkpoints.
            (logger, "handlers", [failures]),
            (logger, "propagate", False),
        ]:
            stack.enter_context(patch.object(module, name, value))
        gc.freeze()  # Else each collection walks every imported module again.
        stack.callback(gc.unfreeze)
        yield failures


def simulate(seeds, executor=systems.WatchedExecutor) -> Counter:
    """Counts how runs and steps ended. Raises `Broken`, naming the seed, at the first broken promise."""
    endings = Counter()
    with simulating() as failures:
        for seed in seeds:
            world = play(seed, executor)
            if problems := world.promises.broken + failures.messages:
                raise Broken(f"seed {seed}: {problems[0]}")
            for run in world.promises.runs.values():
                endings[
                    f"{'continuation' if run.request.body.continues else 'run'} {run.statement.predicate.outcome}"
                ] += 1
                endings.update(step.ending.reason.code for step in run.steps.values() if step.ending.reason)
                endings.update(step.resolution.body.finding for step in run.steps.values() if step.resolution)
                lost = (step for step in run.steps.values() if step.action and step.action.body.status == "lost")
                endings.update(f"executor lost, {step.outcome}" for step in lost)
    return endings


def play(seed, executor=systems.WatchedExecutor) -> World:
    world = World(seed, executor)

    async def main():
        try:
            await world.run()
        finally:
            world.end()

    run_virtually(main(), seed)
    return world
