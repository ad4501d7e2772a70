"""What really happened at the systems, set against one line of the log's history."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from handfast.contracts.trust import Role
from handfast.events.log.bodies import Acted
from handfast.events.run.sealing import RunKeys
from tests.support.history import key

SETTLE_S = 0.2
COLLEAGUE = "colleague"


@dataclass
class Row:
    id: str
    subject: str
    number: str
    claim: str  # Whose it is: ground truth that no read shows.


@dataclass(eq=False)
class Send:
    """It happened, whatever the log says of it later."""

    origin: str
    run_id: str
    step: str
    claim: str
    at: float
    lost: bool = False  # With the stretch of the log that held its claim.
    ruled_out: bool = False
    reply: str | None = None
    key: str | None = None
    refusals: int = 0  # Of this work, before it.


class Read(NamedTuple):
    at: float
    rows: list[Row]
    sends: int  # How many the world had seen by then.


class Truth:
    def __init__(self, world, runs):
        self._world, self._runs = world, runs
        self._reads = defaultdict(list)
        self._replies = {}

    def note(self, step, event):
        """An event that came while its step was open, or that ended it."""
        if read := self._world.reads.get(event.digest):
            self._reads[step.run_id, step.name].append(read)
        if isinstance(event.body, Acted):
            self._replies[event.body.causes[0]] = event.body.status

    def params(self, run):
        return self._world.params[run.request.body.inputs_tag]

    def secret(self, run):
        keys = RunKeys.parse(self._world.log.keys[run.request.body.keys_at - 1])
        return keys.open([key(Role.ADMISSION)])

    def sends(self, run, name):
        """In the whole of its line."""
        return [send for send in self._world.sends if (send.origin, send.step) == (run.origin, name)]

    def own_sends(self, run, name):
        return [send for send in self.sends(run, name) if send.run_id == run.id and not send.lost]

    def was_not_taken(self, send):
        """The one excuse: the system said so, and its save, if any, landed only after the verifier's last read."""
        if send.lost or send.reply not in ("busy", "refused") or self._replies.get(send.claim) != send.reply:
            return False
        sends, run = self._world.sends, self._runs[send.run_id]
        later = [place for place in map(sends.index, self.own_sends(run, send.step)) if place > sends.index(send)]
        until = min(later, default=len(sends))
        reads = [read for read in self._reads[run.id, send.step] if sends.index(send) < read.sends <= until]
        settled = any(read.at >= send.at + SETTLE_S - 1e-3 for read in reads)
        return settled and not any(row.claim == send.claim for read in reads for row in read.rows)

    def is_stray(self, row):
        """Whether a system saved it after saying that it would not, and too late to be seen."""
        return any(send.claim == row.claim and self.was_not_taken(send) for send in self._world.sends)

    def done_in(self, run, name):
        while run.steps[name].inherited:
            run = self._runs[run.request.body.continues]
        return run

    def records(self, run, name):
        """Those that a step found or saved, as the read that confirmed it met them. None if that cannot be told."""
        run = self.done_in(run, name)
        step = run.steps[name]
        rows = self._world.reads[(step.claim if step.found else step.confirmation).digest].rows
        if step.found:
            return [row for row in rows if row.subject == self.params(run)["mrn"]]
        claims = {send.claim for send in self.own_sends(run, name)}
        own = [row for row in rows if row.claim in claims]
        strays = [row for row in rows if self.is_stray(row)]
        if self.may_be_blurred(run, step) or any(row not in own or len(own) > 1 for row in strays):
            return None
        return own

    def may_be_blurred(self, run, step):
        """A baseline from before a restore cannot tell its own step's save from others that the log lost.

        It can be logged after the restore, by a verifier that slept, but only for a run that began before it.
        """
        world = self._world
        lost = any(send.lost and send.step.partition(":")[0] == step.child for send in world.sends)
        restored_at = world.promises.restored_at
        before = not restored_at or self.done_in(run, step.name).request.seq < restored_at
        return lost and (before or world.landed_after_restore)

    def fields(self, run, step):
        """What a step is to save. The subject is None if it comes from a record that cannot be told."""
        params = self.params(run)
        number = params["lines"][step.position - 1]["number"] if step.position else params["number"]
        subject = params["referral_id" if step.child == "posting" else "mrn"]
        for handoff in run.plan.graph.into(step.child):
            records = self.records(run, handoff.from_child)
            subject = None if records is None else " ".join(row.id for row in records)
        return {"subject": subject, "number": number}

    def should_run(self, run, step):
        """By the tests that `plans` writes, worked out apart from the product. None if that cannot be told."""
        graph, params = run.plan.graph, self.params(run)
        tested = list(graph.when.get(step.child, ()))
        sources = [name.partition(".")[0] for name in tested if "." in name]
        needed = [*sources, *(handoff.from_child for handoff in graph.into(step.child))]
        is_empty = step.child in graph.for_each and not params["lines"]
        if is_empty or ("wanted" in tested and not params["wanted"]):
            return False
        if any(run.steps[name].outcome == "SKIPPED" for name in needed):
            return False
        found = [self.records(run, name) for name in sources]
        return None if None in found else all(row.number == "1" for records in found for row in records)
