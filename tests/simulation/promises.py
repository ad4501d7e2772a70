"""The promises, checked against what the systems really received, at every append and every send."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from handfast.events.log.bodies import Acted, Answered, Claimed, ReceiptSigned, Resolved, Restored, Revoked, Stopped
from handfast.events.run.ledger import Ledger
from handfast.events.run.state import Rejection
from tests.support.history import loading

JUNK = b"junk"
_UNSENT = ("HALTED_BEFORE_EFFECT", "NOT_STARTED")


class Broken(AssertionError):
    pass


@dataclass
class Send:
    """It happened, whatever the log says of it later."""

    origin: str
    run_id: str
    step: str
    claim: str
    lost: bool = False  # With the stretch of the log that held its claim.
    ruled_out: bool = False


class Promises:
    """Of one line of the log's history. A restore starts another, which shares `world.sends` with it."""

    def __init__(self, world):
        self._world = world
        self.ledger = Ledger(world.full_trust)
        self.runs = {}
        self.claims = set()
        self.restored_at = None
        self._entries = []
        self._confirmed = set()
        self._receipts = Counter()
        # Taken from the entries themselves, not from the state that is under test.
        self._first = {}

    def require(self, holds, promise):
        if not holds:
            self._world.broken.append(promise)
            self._world.wake.set()

    def fold(self, entry):
        applied = loading(self.ledger, self._entries, lambda: self.ledger.apply(entry))
        self._entries.append(entry)
        self.runs.update((run.id, run) for run in applied.runs)
        if isinstance(event := applied.result, Rejection):
            self.require(entry.data == JUNK, f"P7: an honest service wrote an entry that breaks a rule: {event}")
            return applied
        run_id, step = event.address.run, event.address.step
        match event.body:
            case Revoked(admission_id=admission_id):
                self._first.setdefault(("revoked", admission_id), event.seq)
            case Stopped():
                self._first["stopped", run_id] = event.seq
            case Claimed(withheld=None):
                self._first["claimed", run_id, step] = event.seq
                self.claims.add(event.digest)
            case Answered(approved=True):
                self._first["approved", run_id, step] = event.seq
            case ReceiptSigned():
                self._receipts[run_id] += 1
            case Restored():
                self.restored_at = event.seq
        return applied

    def on_append(self, entry):
        event, runs = self.fold(entry)
        if not isinstance(event, Rejection) and (run := self.runs.get(event.address.run)):
            self._check_event(run, run.steps.get(event.address.step), event)
        for run in runs:
            for step in run.steps.values():
                self._check_ending(run, step)

    def _check_event(self, run, step, event):
        match event.body:
            case Resolved(finding="not_saved") if step.resolution is event:
                for send in self._sends(run, step.name):
                    send.ruled_out = True
            case Resolved(finding="handled_outside") if run.closure is event:
                seen = self._world.seen_resolutions.get(event.address.mark, step.resolution)
                self.require(step.resolution in (event, seen), "a run was closed on a state that had moved")
            case Acted(status="lost"):
                self.require(self._age_s(step.claim) >= 2, "clocks: an action was given up before its deadline")
                storing = step.planned.code and self._world.calm and step.planned.kind == "transform"
                self.require(not storing, "clocks: code was given up while its files were being stored")
            case Claimed(withheld=reason) if reason and reason.code == "approval.expired":
                self.require(self._age_s(step.ask) >= 8, "clocks: a question expired early")

    def _age_s(self, event):
        return asyncio.get_running_loop().time() - self._world.log.stored_at[event.seq - 1] + 1e-3

    def on_send(self, run, step, fields):
        claim, first = step.claim, self._first
        run = self.runs[run.id]
        step, place = run.steps[step.name], (run.id, step.name)
        earlier = self._sends(run, step.name)
        self.require(not any(send.run_id == run.id and not send.lost for send in earlier), "P1: sent twice")
        if step.can_have_effect:
            open_sends = [send for send in earlier if not send.ruled_out]
            self.require(not any(send.lost for send in open_sends), "P1: a save that a restore lost was sent again")
            self.require(not open_sends, "P1: a continuation repeated a save that nobody had ruled out")
        lost = self is not self._world.promises
        send = Send(run.origin, run.id, step.name, claim.digest if claim else "", lost)
        self._world.sends.append(send)

        claimed = first.get(("claimed", *place))
        self.require(claimed, "P1: an action was sent with no claim in the log")
        planned = run.plan.steps[step.name]
        admission = (planned.code or planned).admission.payload
        for forbidden in (("revoked", admission.admission_id), ("stopped", run.id)):
            self.require(
                not claimed or first.get(forbidden, claimed) >= claimed, f"P4: sent after it was {forbidden[0]}"
            )
        if step.claim:
            self.require(step.claim.time.isoformat() < admission.expires_at[:-1], "P4: claimed after its expiry")
        if fields is not None:
            self._check_save(run, step, fields)

    def _check_save(self, run, step, fields):
        approved = ("approved", run.id, step.name) in self._first
        self.require(approved or not run.request.body.terms.gated, "P4: sent with no approval")
        self.require(step.outcome not in _UNSENT, "P5: a halted step was sent")
        for name in run.plan.graph.predecessors[step.name]:
            before, rows = run.steps[name], self._rows(run, name)
            if not before.planned.is_capability:
                self.require(before.outcome == "VERIFIED", "P3: a save followed work that was not confirmed")
            elif self._may_be_blurred(run, before):
                continue
            elif run.plan.graph.into(step.name):
                self.require([row.id for row in rows] == [fields["subject"]], "P3: an unconfirmed value was handed off")
            elif any(send.run_id == run.id and not send.lost for send in self._sends(run, name)):
                self.require(len(rows) == 1, "P5: a save in doubt was absorbed")
        if self.restored_at and step.baseline.seq > self.restored_at and step.name == "intake":
            self._check_scope_is_free(run, step)

    def _check_scope_is_free(self, run, step):
        for rival in self.runs.values():
            other = rival.steps["intake"]
            if other.unresolved and self._world.patients[rival.origin] == self._world.patients[run.origin]:
                in_doubt_then = other.unattested or any(doubt.seq < step.baseline.seq for doubt in other.doubts)
                self.require(not in_doubt_then, "P9: a step in doubt held no scope")

    def _check_ending(self, run, step):
        if step.can_have_effect and (step.outcome in _UNSENT or step.attested_unsent) and not step.doubts:
            sends = [send for send in self._sends(run, step.name) if send.run_id == run.id and not send.ruled_out]
            self.require(all(send.lost for send in sends), "P5: a step that was sent is said to have halted")
            if self._world.was_open_when_lost(run, step):
                self.require(not sends, "P5: a step that the lost stretch sent is said to have halted")
        if step.outcome == "VERIFIED" and step.planned.kind in ("transform", "actuation"):
            ran = all(self._sends(run, name) for name in run.plan.checkers_of(step.name))
            self.require(ran, "P2: work was confirmed by no checker")
        if not step.planned.is_capability or self._may_be_blurred(run, step):
            return
        if step.confirmation and (run.id, step.name) not in self._confirmed:
            self._confirmed.add((run.id, step.name))
            numbers = [row.number for row in self._rows(run, step.name)]
            self.require(numbers, "P9: a step was confirmed by another run's save, or by none")
            self.require(numbers == [self._world.numbers[run.origin]], "P2: a wrong record passed")
        if step.check and step.check.body.reason and step.check.body.reason.code in ("check.added", "check.duplicate"):
            self.require(len(self._rows(run, step.name)) > 1, "P9: another run's save made a right one look wrong")

    def _may_be_blurred(self, run, step):
        """A baseline from before a restore cannot tell its own step's save from others that the log lost.

        It can be logged after the restore, by a verifier that slept, but only for a run that began before it.
        """
        done_in = self.runs[run.origin] if step.inherited else run
        lost = any(send.lost and send.step == step.name for send in self._world.sends)
        before = not self.restored_at or done_in.request.seq < self.restored_at
        return lost and (before or self._world.landed_after_restore)

    def _sends(self, run, name):
        return [send for send in self._world.sends if (send.origin, send.step) == (run.origin, name)]

    def _rows(self, run, name):
        """What a step saved, in the run that it was done in."""
        done_in = run.origin if run.steps[name].inherited else run.id
        claims = {send.claim for send in self._sends(run, name) if send.run_id == done_in and not send.lost}
        return [row for row in self._world.rows[name] if row.claim in claims]

    def at_rest(self):
        for run in self.runs.values():
            self.require(self._receipts[run.id] == 1, "P6: a run did not end with one receipt")
