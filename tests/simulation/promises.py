"""The promises, checked against what the systems really received, at every append and every send."""

from collections import Counter, defaultdict

from handfast.events.bodies import Answered, Claimed, ReceiptSigned, Resolved, Revoked, Stopped
from handfast.events.ledger import Ledger, RunNotLoaded
from handfast.events.state import Rejection


class Broken(AssertionError):
    pass


class Promises:
    def __init__(self, world):
        self._world = world
        self.ledger = Ledger(world.trust)
        self.runs = {}
        self.sent = {}
        self.broken = []
        self._confirmed = set()
        self._receipts = Counter()
        self._attempts = defaultdict(list)
        # Taken from the entries themselves, not from the state that is under test.
        self._first = {}

    def require(self, holds, promise):
        if not holds:
            self.broken.append(promise)
            self._world.wake.set()

    def on_append(self, entry):
        try:
            applied = self.ledger.apply(entry)
        except RunNotLoaded as missing:
            self.ledger.load_run(missing.run_id, [])
            applied = self.ledger.apply(entry)
        event = applied.result
        if isinstance(event, Rejection):
            self.require(False, f"P7: an honest service wrote an entry that breaks a rule: {event}")
            return
        run_id, step = event.address.run, event.address.step
        match event.body:
            case Revoked(admission_id=admission_id):
                self._first.setdefault(("revoked", admission_id), event.seq)
            case Stopped():
                self._first["stopped", run_id] = event.seq
            case Claimed(withheld=None):
                self._first["claimed", run_id, step] = event.seq
            case Answered(approved=True):
                self._first["approved", run_id, step] = event.seq
            case Resolved(finding="not_saved"):
                self._first["not saved", run_id, step] = event.seq
            case ReceiptSigned():
                self._receipts[run_id] += 1
        for run in applied.runs:
            self.runs[run.id] = run
            for each in run.steps.values():
                self._check_ending(run, each)

    def on_send(self, run, step, fields):
        run, first = self.runs[run.id], self._first
        step, place = run.steps[step.name], (run.id, step.name)
        self.require(place not in self.sent, "P1: an action was sent twice")
        self.sent[place] = fields
        earlier = self._attempts[run.origin, step.name]
        settled = all(("not saved", run_id, step.name) in first for run_id in earlier if run_id != run.id)
        self.require(settled, "P1: a continuation repeated a save that nobody had ruled out")
        earlier.append(run.id)

        claimed = first.get(("claimed", *place))
        self.require(claimed, "P1: an action was sent with no claim in the log")
        admission = run.plan.steps[step.name].admission.payload
        for forbidden in (("revoked", admission.admission_id), ("stopped", run.id)):
            self.require(
                not claimed or first.get(forbidden, claimed) >= claimed, f"P4: sent after it was {forbidden[0]}"
            )
        if step.claim:
            self.require(step.claim.time.isoformat() < admission.expires_at[:-1], "P4: claimed after its expiry")
        self.require(not run.request.body.terms.gated or ("approved", *place) in first, "P4: sent with no approval")
        self.require(step.outcome not in ("HALTED_BEFORE_EFFECT", "NOT_STARTED"), "P5: a halted step was sent")

        for before in run.plan.graph.predecessors[step.name]:
            rows = self._rows(run, before)
            if run.plan.graph.into(step.name):
                self.require([row.id for row in rows] == [fields["subject"]], "P3: an unconfirmed value was handed off")
            elif (run.id, before) in self.sent:
                self.require(len(rows) == 1, "P5: a save in doubt was absorbed")

    def _check_ending(self, run, step):
        place = (run.id, step.name)
        if step.outcome in ("HALTED_BEFORE_EFFECT", "NOT_STARTED"):
            self.require(place not in self.sent, "P5: a step that was sent is said to have halted before effect")
        if step.confirmation and place not in self._confirmed:
            self._confirmed.add(place)
            numbers = [row.number for row in self._rows(run, step.name)]
            self.require(numbers, "P9: a step was confirmed by another run's save, or by none")
            self.require(numbers == [self._world.numbers[run.origin]], "P2: a wrong record passed")
        if step.check and step.check.body.reason and step.check.body.reason.code in ("check.added", "check.duplicate"):
            self.require(len(self._rows(run, step.name)) > 1, "P9: another run's save made a right one look wrong")

    def _rows(self, run, name):
        """What a step saved, in the run that it was done in."""
        done_in = run.origin if run.steps[name].inherited else run.id
        return [row for row in self._world.rows[name] if row.run_id == done_in]

    def at_rest(self):
        for run in self.runs.values():
            self.require(self._receipts[run.id] == 1, "P6: a run did not end with one receipt")
