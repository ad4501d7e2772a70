"""Systems of record that go down, and lose, delay, double, garble and disown saves; and code."""

import asyncio
import re
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from handfast.contracts.code.manifest import Verification
from handfast.contracts.encoding import sha256
from handfast.contracts.values.records import unavailable, unreadable
from handfast.contracts.values.stored_file import StoredFile
from handfast.services.executor.sender import Report, Sender
from handfast.services.executor.service import Executor
from handfast.services.runtime.acting import reported
from handfast.services.runtime.worker import current_job
from handfast.services.sandbox import Finished
from handfast.services.sandbox.steps import Checkers, Transforms
from handfast.services.site.bundles import Bundle
from handfast.services.verifier.reader import Reader
from tests.simulation.budgets import DOWN
from tests.simulation.truth import COLLEAGUE, SETTLE_S, Read, Row

HEAD = """
schema_version: handfast.capability/v2
name: {name}
system: {system}
{scope}
timeout: 2
settle: {settle}
reads:
  records: {{kind: rest, key: id, path: /records, params: {{{filter}}}}}
"""
SAVE = """
params: {SUBJECT: text, number: text}
appears_within: 4
action:
  kind: http
  path: /records
  json: {subject: "{SUBJECT}", number: "{number}", key: "{step_key}"}
  refused: [422]
  busy: [429]
  accepted: [202]
effects:
  record:
    read: records
    change: created
"""
CREATE = """
    match: {number: "{number}", subject: "{SUBJECT}"}
    facts: {made: id}
"""
FIND_OR_CREATE = """
    if_present: use
    match: {subject: "{SUBJECT}"}
    expect: {number: "{number}"}
    facts: {made: id, kept: number}
"""
LOOK_UP = """
params: {SUBJECT: text}
identity: {records: {subject: "{SUBJECT}"}}
facts: {made: records.id, kept: records.number}
"""
# Each one's system, the parameter that names its subject, and the rest of its file.
CAPABILITIES = {
    "intake": ("intake", "mrn", SAVE + CREATE),
    "posting": ("posting", "referral_id", SAVE + CREATE),
    "person": ("people", "mrn", SAVE + FIND_OR_CREATE),
    "lookup": ("people", "mrn", LOOK_UP),
}
SYSTEMS = ("intake", "posting", "people")

MISHAPS = ["reply lost", "late", "late", "lie", "rejected", "doubled", "garbled", "colleague", "colleague"]
# Where the capability gives replies a meaning. The last three say no, and save all the same.
MEANT = ["busy", "busy", "refused", "accepted", "busy, saved", "busy, saved", "refused, saved"]
_COPIES = {"lie": 0, "rejected": 0, "busy": 0, "refused": 0, "doubled": 2}
_LATE_S = [0.3, 2.1, 2.3, 3, 6]

acting_for: ContextVar[tuple] = ContextVar("acting_for")
storing_s: ContextVar[float] = ContextVar("storing_s")


@cache
def bundle(name, scoped, meanings) -> Bundle:
    system, subject, rest = CAPABILITIES[name]
    scope, where = (f'scope: "{{{subject}}}"', f'subject: "{{{subject}}}"') if scoped else ("", "")
    text = HEAD.format(name=name, system=system, scope=scope, settle=SETTLE_S, filter=where)
    text += rest.replace("SUBJECT", subject)
    data = (text if meanings else re.sub(r" *(appears_within|refused|busy|accepted): .*\n", "", text)).encode()
    return Bundle(Path(f"/{name}/{scoped}/{meanings}"), sha256(data), {"capability.yaml": data})


def read_bundle(folder: Path) -> Bundle:
    _, name, scoped, meanings = folder.parts
    return bundle(name, scoped == "True", meanings == "True")


class Outages:
    """A system can be down for those who read it, or for those who act on it."""

    def __init__(self, world):
        self._world = world
        self._until = {}

    def is_down(self, system, side):
        rng, now = self._world.rng, asyncio.get_running_loop().time()
        if now >= self._until.get((system, side), 0) and rng.random() < self._world.weather.outage:
            self._until[system, side] = now + rng.choice([0.01, 0.3, 2, 14])
        return now < self._until.get((system, side), 0)


class WatchedExecutor(Executor):
    """The real executor. It only tells the systems on whose behalf it is acting."""

    async def _execute(self, run, step):
        acting_for.set((run, step))
        await super()._execute(run, step)


def sender_for(world, process):
    class SimulatedSender(Sender):
        @asynccontextmanager
        async def prepare(self, action, bindings, bundle):
            if world.rng.random() < 0.5 and world.outages.is_down(self.access.options["system"], "act"):
                raise unavailable("auth.failed", "no token can be had")
            yield lambda seconds: self._send(bindings.json(action.body), seconds)

        async def _send(self, fields, seconds):
            run, step = acting_for.get()
            rng, weather = world.rng, world.weather
            if rng.random() < weather.bad_save / 8 or world.outages.is_down(step.interface.system, "act"):
                return Report("unreachable")
            send, mishap = world.on_send(run, step, fields), ""
            if step.interface.meanings and rng.random() < weather.meant_reply:
                mishap = rng.choice(MEANT)
            elif rng.random() < weather.bad_save:
                mishap = rng.choice(MISHAPS)
            reply_s = rng.choice(_LATE_S) if mishap == "late" else 0.002
            is_put_off = mishap == "accepted" or mishap.endswith("saved")
            _land_later(world, step, fields, mishap, rng.choice([0.1, 0.3, 0.6, 2, 6]) if is_put_off else reply_s)
            await asyncio.sleep(min(reply_s, seconds))
            await process.moment(hazard=4)
            if reply_s > seconds or mishap == "reply lost":
                return Report("unanswered")
            send.reply = (
                mishap.partition(",")[0] if mishap in MEANT else "failed" if mishap == "rejected" else "replied"
            )
            return Report(send.reply, retry_after=rng.choice([0, 0, 1, 9]) if send.reply == "busy" else 0)

    return lambda kind: SimulatedSender


def _land_later(world, step, fields, mishap, delay_s):
    system, claim = step.interface.system, step.claim.digest
    saved = [("garbled" if mishap == "garbled" else fields["number"], claim)] * _COPIES.get(mishap, 1)
    if mishap == "colleague":
        saved.append(("theirs", COLLEAGUE))

    def land():
        rows = world.rows[system]
        for number, whose in saved:
            rows.append(Row(f"{system}-{len(rows)}", fields["subject"], number, whose))
        world.in_the_air.remove(claim)

    world.in_the_air.append(claim)
    asyncio.get_running_loop().call_later(delay_s, land)


def reader_for(world, process):
    class SimulatedReader(Reader):
        async def read(self, spec, bindings, table):
            await process.moment()
            system, subject = self.access.options["system"], bindings.texts(spec.params).get("subject")
            if world.outages.is_down(system, "read"):
                _count_failure(world)
                raise unavailable(DOWN, "the system is down")
            if world.rng.random() < world.weather.bad_save / 10:
                raise unreadable("read.failed", "the reply is not a list")
            rows = [row for row in world.rows[system] if subject in (None, row.subject)]
            world.last_reads[asyncio.current_task()] = Read(asyncio.get_running_loop().time(), rows, len(world.sends))
            for row in rows:
                table.add({"id": row.id, "subject": row.subject, "number": row.number})

    return lambda kind: SimulatedReader


def _count_failure(world):
    """One read may straddle the end of a step's patience, and one more be its last."""
    may_be_barred = world.restore or world.rotated  # A job that cannot write its result is tried again.
    if not may_be_barred and world.promises.budgets.is_spent(current_job()):
        world.late_reads[task := asyncio.current_task()] += 1
        world.promises.require(world.late_reads[task] <= 2, "patience: a step still waited when it was spent")


class _SimulatedCode:
    """The real service around sealed code, with a pause in place of the sandbox."""

    def __init__(self, world, process, *arguments):
        super().__init__(process.node, *arguments)
        self._world, self._process = world, process

    async def _prepare(self, run, step, secret, held):
        values = {name: secret.open(value) for name, value in step.permit.body.inputs.items()}
        files = {f"sha256:{StoredFile.parse(value.text).sha256}" for value in values.values()}
        answers = [f"sha256:{actuation.answer.digest}" for actuation in run.actuations_for(step)]
        said = Verification(
            outcome="verified", oracle_tier=2, artifact_digests=tuple(files), child_receipt_digests=answers
        )

        async def act(seconds):
            rng = self._world.rng
            self._world.on_send(run, step, None)
            await asyncio.sleep(rng.choice([0.01, 0.01, 1]))
            await self._process.moment(hazard=4)
            if rng.random() < self._world.weather.bad_save / 3:
                return reported(step, "failed", "It exited with 1.")
            storing_s.set(rng.choice([0.01, 0.01, 0.01, 6]))
            return self._conclude(run, step, values, Finished(True, "It ended.", "", {"file": Path()}, said), secret)

        return act


class SimulatedTransforms(_SimulatedCode, Transforms):
    pass


class SimulatedCheckers(_SimulatedCode, Checkers):
    pass


async def put_file(store, path, name, media_type):
    """At times slower than a step's whole time, and its grace."""
    await asyncio.sleep(storing_s.get())
    return StoredFile(name=name, media_type=media_type, sha256="0" * 64, size=0, key="0" * 64, pieces=())
