"""The person: submits, answers, cancels, revokes, reconciles, corrects and resumes, at any moment."""

import asyncio
import secrets
from contextlib import suppress

from handfast.contracts.encoding import digest_of
from handfast.contracts.policy import Terms
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log import bodies
from handfast.events.log.catalogue import RunArchived
from handfast.events.log.slots import Address, Slot
from handfast.events.log.store import Unavailable
from handfast.events.run import rules
from handfast.events.run.continuations import check_correction, check_resumable
from handfast.events.run.state import continuation_id
from handfast.operations.runs import requests
from handfast.operations.runs.inputs import to_seal
from tests.simulation.plans import SHAPES, plan
from tests.simulation.promises import JUNK
from tests.support import history


class Person:
    def __init__(self, world, host):
        self.errands = 0
        self._world, self._rng, self._host = world, world.rng, host
        self._kinds = {}
        self._requests = {}

    @property
    def node(self):
        return self._host.process.node

    @property
    def has_code(self):
        return any(step.code for made, *_ in self._requests.values() for step in made.steps.values())

    def errand(self, work, *arguments):
        """Like a command, it is refused while the log has gone back, and may then be given again."""

        async def counted():
            try:
                while True:
                    try:
                        return await work(*arguments)
                    except RunArchived:
                        return None
                    except (Unavailable, Refusal) as setback:
                        if getattr(setback, "code", "log.").partition(".")[0] not in ("log", "key"):
                            raise
                        await asyncio.sleep(1)
            finally:
                self.errands -= 1
                self._world.wake.set()

        self.errands += 1
        self._world.spawn(counted())

    def start_run(self, run_id, shapes=SHAPES):
        rng = self._rng
        if self._kinds and rng.random() < 0.6:  # So that two runs race for one record.
            shapes = [shape for shape, _ in self._kinds.values()]
        self._kinds[run_id] = kind = (rng.choice(shapes), rng.random() < 0.8)
        made = plan(*kind, rng.choice([3600] * 9 + [2]), 0)
        terms = rng.choice([history.UNGATED, history.UNGATED, Terms()])
        self._requests[run_id] = made, terms, *self._texts(made, self._draw_params())
        self.errand(self._submit, run_id, rng.choice([0, 0, 0.05, 1, 2.2]))

    def _draw_params(self):
        """Few patients and numbers, so that runs collide, and one's record could pass for another's."""
        rng = self._rng
        texts = {"mrn": rng.choice("AAB"), "referral_id": rng.choice("AAB"), "number": rng.choice("112")}
        lines = [{"number": number} for number in rng.choice(["", "1", "12", "12", "21", "11", "123"])]
        return texts | {"lines": lines, "wanted": rng.random() < 0.7}

    def _texts(self, made, params):
        """What a request seals, and the tag by which the checks find out what was meant."""
        self._world.params[tag := digest_of(params)] = params
        taken = {*made.input_types, *(name for step in made.steps for name in made.supplied(step))}
        return checked_inputs(made, {name: params[name] for name in params if name in taken}), tag

    async def _corrected(self, run):
        """The person tries any correction, and goes on without it if it is refused."""
        name = self._rng.choice(["number", "number", "lines", "lines", "wanted", "mrn"])
        if name == "mrn" and self._world.restore:  # The check of P9 knows one patient for each run.
            return None
        params = self._world.params[run.request.body.inputs_tag] | {name: self._draw_params()[name]}
        (texts, tag), old = self._texts(run.plan, params), (await requests.inputs_of(self.node, run)).values
        new, _ = await to_seal(self.node.store, run.plan, texts, {})
        values = {name: old[name] if name in old and old[name].text == texts[name] else new[name] for name in new}
        changed = [name for name in old | values if old.get(name) is not values.get(name)]
        return requests.Inputs(values, tag, ()), changed

    def submit_again(self):
        """The same keys, as when a day's file is run again after a restore."""
        for run_id in self._requests:
            self.errand(self._submit, run_id, self._rng.choice([0, 1, 12]))

    def meddle(self, run, step):
        admitted = run.plan.steps[run.steps[step].child].admission_id
        if admitted and self._rng.random() < 0.6:
            self.errand(self._revoke, admitted)
        else:
            self.errand(self._cancel, run.id)

    def notice(self, entry):
        address = Address.parse(entry.subject)
        if address.slot == Slot.ASK and entry.data != JUNK:
            self.errand(self._answer, address.run, address.step)
        if address.slot == Slot.RECEIPT:
            self.errand(self.follow_up, address.run)

    async def _submit(self, run_id, after_s):
        await asyncio.sleep(after_s)
        if await self._run(run_id) is None and not self._world.has_forgotten(run_id):
            await requests.request(self.node, run_id, *self._requests[run_id])

    async def _run(self, run_id):
        follower = self.node.follower
        while not follower.in_touch:
            await asyncio.sleep(0.5)
        await follower.catch_up()
        follower.ledger.check_judged()
        with suppress(RunArchived):
            return await follower.run(run_id)
        return None

    async def _revoke(self, admission_id):
        await self.node.publish(Role.OPERATOR, bodies.Revoked(admission_id=admission_id))

    async def _cancel(self, run_id):
        if run := await self._run(run_id):
            await self.node.record(Role.PERSON, run, None, bodies.Stopped())

    async def _answer(self, run_id, name):
        await asyncio.sleep(self._rng.choice([0, 0, 0, 0, 0.5, 0.5, 3, 7]))
        run, now = await self._run(run_id), self.node.now()
        if run and (step := run.steps.get(name)) and step.ask and now < run.question_expires(step):
            await self.node.record(Role.PERSON, run, step, bodies.Answered(approved=self._rng.random() < 0.9), at=now)

    async def follow_up(self, run_id):
        if self._rng.random() < (0.6 if self._world.restore is None else 0.2):
            return
        await asyncio.sleep(self._rng.choice([0, 1, 4]))
        if (run := await self._run(run_id)) is None:
            return
        for name, step in run.steps.items():
            if step.unresolved:
                await self._reconcile(run_id, name)
        if (run := await self._run(run_id)) and run.generation == 0 and not await self._run(continuation_id(run_id)):
            corrected, changed = (self._rng.random() < 0.5 and await self._corrected(run)) or (None, ())
            try:
                check_resumable(run, self.node.ledger.restores)
            except Refusal:
                return
            try:
                check_correction(run, changed, corrected.values if corrected else ())
            except Refusal:
                corrected = None
            if run is await self.node.follower.run(run_id):
                renewed = plan(*self._kinds[run.origin], 3600, 1)
                await requests.request_continuation(self.node, run, renewed, run.request.body.terms, corrected)

    async def _reconcile(self, run_id, name):
        # The person tries any answer. All that they vouch for truthfully is that no save is still on its way.
        while self._world.could_still_save():
            await asyncio.sleep(1)
        run, mark = await self._run(run_id), secrets.token_hex(4)
        if run is None or not (step := run.steps.get(name)) or not step.unresolved:
            return
        node, ledger = self.node, self.node.ledger
        baseline = step.judged_from.baseline
        findings = self._rng.sample(["saved", "not_saved"], 2) if baseline or not step.planned.is_capability else []
        if baseline:
            await node.record(Role.PERSON, run, step, bodies.Inquired(), mark=mark)
            while mark not in step.rechecks and step.unresolved and node.ledger is ledger:
                await asyncio.sleep(0.5)
        if not step.unresolved or node.ledger is not ledger:
            return
        if self._rng.random() < 0.15:
            self.errand(self._close_as_a_colleague, run_id, name)
        answers = [{"finding": finding} for finding in [*findings, "handled_outside"]]
        if baseline and self._rng.random() < 0.7:
            answers.insert(0, {"finding": "saved", "accepts": step.rechecks[mark].body.other_changes or "0" * 64})
        for answer in answers:
            resolution = bodies.Resolved(**answer, executor_stopped=True)
            with suppress(Refusal):
                rules.check_resolution(step, resolution, mark)
                break
        self._world.seen_resolutions[mark] = step.resolution
        await node.record(Role.PERSON, run, step, resolution, mark=mark)

    async def _close_as_a_colleague(self, run_id, name):
        run, mark = await self._run(run_id), secrets.token_hex(4)
        if run and (step := run.steps.get(name)) and step.unresolved:
            self._world.seen_resolutions[mark] = step.resolution
            await self.node.record(Role.PERSON, run, step, bodies.Resolved(finding="handled_outside"), mark=mark)
