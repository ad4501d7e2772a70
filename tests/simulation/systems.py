"""Two systems of record that lose, delay, double and garble saves, and remember who made each."""

import asyncio
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from handfast.contracts.encoding import sha256
from handfast.contracts.records import unreadable
from handfast.services.executor.sender import Report, Sender
from handfast.services.executor.service import Executor
from handfast.services.runtime.bundles import Bundle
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
    run_id: str  # Ground truth that no read shows.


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
            world.promises.on_send(run, step, fields)
            mishap = None
            if rng.random() < world.weather.bad_save:
                mishap = rng.choice(["reply lost", "late", "late", "lie", "rejected", "doubled", "garbled"])

            def land():
                rows = world.rows[step.name]
                for _ in range({"lie": 0, "rejected": 0, "doubled": 2}.get(mishap, 1)):
                    number = "garbled" if mishap == "garbled" else fields["number"]
                    rows.append(Row(f"{step.name}-{len(rows)}", fields["subject"], number, run.id))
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


class Disk:
    """An executor's journal. It outlives the executor's crashes."""

    def __init__(self):
        self._claims = {}
        self.process = None

    async def add(self, claim):
        process = self.process
        await process.moment(hazard=4)
        first_time = self._claims.setdefault(claim.subject, claim) is claim
        await process.moment()
        return first_time

    async def latest(self):
        return max(self._claims.values(), key=lambda claim: claim.seq, default=None)

    def close(self):
        pass
