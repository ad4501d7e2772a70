"""Two systems of record that lose, delay, double and garble saves, and remember who made each; and code."""

import asyncio
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from handfast.contracts.code.manifest import Verification
from handfast.contracts.encoding import sha256
from handfast.contracts.values.records import unreadable
from handfast.contracts.values.stored_file import StoredFile
from handfast.services.executor.sender import Report, Sender
from handfast.services.executor.service import Executor
from handfast.services.runtime.acting import reported
from handfast.services.sandbox import Finished
from handfast.services.sandbox.steps import Checkers, Transforms
from handfast.services.site.bundles import Bundle
from handfast.services.verifier.reader import Reader

CAPABILITY = """
schema_version: handfast.capability/v1
name: {name}
system: {name}
params: {{{subject}: text, number: text}}
{scope}
timeout: 2
settle: 0.2
reads:
  records: {{kind: rest, key: id, path: /records, params: {{{filter}}}}}
action: {{kind: http, path: /records, json: {{subject: "{{{subject}}}", number: "{{number}}"}}}}
effects:
  record:
    read: records
    change: created
    match: {{number: "{{number}}", subject: "{{{subject}}}"}}
    facts: {{made: id}}
"""
SUBJECTS = {"intake": "mrn", "posting": "referral_id"}

acting_for: ContextVar[tuple] = ContextVar("acting_for")
storing_s: ContextVar[float] = ContextVar("storing_s")


@cache
def bundle(name, scoped) -> Bundle:
    subject = SUBJECTS[name]
    scope, where = (f'scope: "{{{subject}}}"', f'subject: "{{{subject}}}"') if scoped else ("", "")
    text = CAPABILITY.format(name=name, subject=subject, scope=scope, filter=where).encode()
    return Bundle(Path(f"/{name}/{scoped}"), sha256(text), {"capability.yaml": text})


def read_bundle(folder: Path) -> Bundle:
    return bundle(folder.parent.name, folder.name == "True")


@dataclass
class Row:
    id: str
    subject: str
    number: str
    claim: str  # Whose it is: ground truth that no read shows.


class WatchedExecutor(Executor):
    """The real executor. It only tells the systems on whose behalf it is acting."""

    async def _execute(self, run, step):
        acting_for.set((run, step))
        await super()._execute(run, step)


def sender_for(world, process):
    class SimulatedSender(Sender):
        @asynccontextmanager
        async def prepare(self, action, bindings, bundle):
            yield lambda seconds: self._send(bindings.json(action.body), seconds)

        async def _send(self, fields, seconds):
            run, step = acting_for.get()
            rng, busy = world.rng, (run.id, step.name)
            if rng.random() < world.weather.bad_save / 8:
                return Report("unreachable")
            world.on_send(run, step, fields)
            mishap = None
            if rng.random() < world.weather.bad_save:
                mishap = rng.choice(["reply lost", "late", "late", "lie", "rejected", "doubled", "garbled"])

            def land():
                rows = world.rows[step.name]
                for _ in range({"lie": 0, "rejected": 0, "doubled": 2}.get(mishap, 1)):
                    number = "garbled" if mishap == "garbled" else fields["number"]
                    rows.append(Row(f"{step.name}-{len(rows)}", fields["subject"], number, step.claim.digest))
                world.in_the_air.remove(busy)

            world.in_the_air.append(busy)
            delay = rng.choice([0.3, 2.1, 2.3, 3, 6]) if mishap == "late" else 0.002
            asyncio.get_running_loop().call_later(delay, land)
            await asyncio.sleep(min(delay, seconds))
            await process.moment(hazard=4)
            if delay > seconds or mishap == "reply lost":
                return Report("unanswered")
            return Report("failed" if mishap == "rejected" else "replied")

    return lambda kind: SimulatedSender


def reader_for(world, process):
    class SimulatedReader(Reader):
        async def read(self, spec, bindings, table):
            await process.moment()
            if world.rng.random() < world.weather.bad_save / 10:
                raise unreadable("read.failed", "the system is down")
            subject = bindings.texts(spec.params).get("subject")
            for row in world.rows[self.access.options["system"]]:
                if subject in (None, row.subject):
                    table.add({"id": row.id, "subject": row.subject, "number": row.number})

    return lambda kind: SimulatedReader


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
