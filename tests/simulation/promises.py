"""The promises, checked against what the systems really received, at every append and every send."""

import asyncio
from collections import Counter
from unittest.mock import ANY

from handfast.events.log.bodies import (
    Acted,
    Answered,
    Checked,
    Claimed,
    Permitted,
    ReceiptSigned,
    Resolved,
    Restored,
    Revoked,
    Stopped,
)
from handfast.events.run import outputs
from handfast.events.run.ledger import Ledger
from handfast.events.run.state import Rejection
from tests.simulation.budgets import Budgets
from tests.simulation.truth import COLLEAGUE, Send, Truth
from tests.support.history import loading

JUNK = b"junk"
_UNSENT = ("HALTED_BEFORE_EFFECT", "NOT_STARTED")


class Broken(AssertionError):
    pass


class Promises:
    """Of one line of the log's history. A restore starts another, which shares `world.sends` with it."""

    def __init__(self, world):
        self._world = world
        self.ledger = Ledger(world.full_trust)
        self.runs = {}
        self.truth = Truth(world, self.runs)
        self.budgets = Budgets(world, self.require)
        self.claims = set()
        self.restored_at = None
        self.published_again = set()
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
        if applied.is_late:
            is_ours = entry.data not in self.published_again and isinstance(applied.result.body, Permitted)
            self.require(not is_ours or self._was_due(applied.result), "archive: an archived run was started again")
            return applied
        self.require(not applied.cut_short, "archive: it took a run that was open or in doubt")
        if isinstance(event := applied.result, Rejection):
            self.require(
                entry.data == JUNK,
                f"P7: an honest service wrote an entry that breaks a rule: {event}",
            )
            return applied
        run_id, step = event.address.run, event.address.step
        self.budgets.note(event)
        held = self.runs[run_id].steps.get(step) if run_id in self.runs else None
        if held and (held.ending is None or held.ending.digest == event.digest):
            self.truth.note(held, event)
        match event.body:
            case Revoked(admission_id=admission_id):
                self._first.setdefault(("revoked", admission_id), event.seq)
            case Stopped():
                self._first["stopped", run_id] = event.seq
            case Claimed(nonce=str()):
                self._first["claimed", event.digest] = event.seq
                self.claims.add(event.digest)
            case Answered(approved=True):
                self._first["approved", run_id, step] = event.seq
            case ReceiptSigned():
                self._receipts[run_id] += 1
            case Restored():
                self.restored_at = event.seq
        return applied

    def _was_due(self, event):
        """Whether it was decided before the archive, and only stored after it."""
        decided_s = (event.time - self._world.epochs[event.digest]).total_seconds()
        archive = next(a for a in self.ledger.archives if a.body.through >= self.runs[event.address.run].began_at)
        return self._world.heard_at.get(archive.digest, decided_s) >= decided_s - 9  # The longest pause.

    def on_append(self, entry):
        event, runs, is_late, _ = self.fold(entry)
        if not is_late and not isinstance(event, Rejection) and (run := self.runs.get(event.address.run)):
            self._check_event(run, run.steps.get(event.address.step), event)
            self.budgets.check(run, event)
        for run in runs:
            for step in run.steps.values():
                self._check_ending(run, step)

    def _check_event(self, run, step, event):
        match event.body:
            case Resolved(finding="not_saved") if step.resolution is event:
                for send in self.truth.sends(run, step.name):
                    send.ruled_out = True
            case Resolved(finding="handled_outside") if run.closure is event:
                seen = self._world.seen_resolutions.get(event.address.mark, step.resolution)
                self.require(step.resolution in (event, seen), "a run was closed on a state that had moved")
            case Checked(reason=reason) if reason and reason.code in ("check.added", "check.duplicate"):
                self._check_refutation(run, step, event)
            case ReceiptSigned() if run.plan.graph.outputs and not (run.delivery and run.delivery.body.withheld):
                self._check_outputs(run)
            case Acted(status="lost"):
                self.require(self._age_s(step.claim) >= 2, "clocks: an action was given up before its deadline")
                storing = step.planned.code and self._world.calm and step.planned.kind == "transform"
                self.require(not storing, "clocks: code was given up while its files were being stored")
            case Claimed(withheld=reason) if reason and reason.code == "approval.expired":
                self.require(self._age_s(step.ask) >= 8, "clocks: a question expired early")

    def _age_s(self, event):
        return asyncio.get_running_loop().time() - self._world.log.stored_at[event.seq - 1] + 1e-3

    def on_send(self, run, step, fields):
        claim, first, truth = step.claim, self._first, self.truth
        run = self.runs[run.id]
        step, earlier = run.steps[step.name], truth.sends(run, step.name)
        said_busy = (send.reply == "busy" and truth.was_not_taken(send) for send in truth.own_sends(run, step.name))
        self.require(all(said_busy), "P1: sent twice")
        if step.can_have_effect:
            open_sends = [send for send in earlier if not (send.ruled_out or truth.was_not_taken(send))]
            self.require(not any(send.lost for send in open_sends), "P1: a save that a restore lost was sent again")
            self.require(not open_sends, "P1: a continuation repeated a save that nobody had ruled out")
            again = truth.own_sends(run, step.name) and any(send.ruled_out for send in earlier)
            self.require(not again, "P1: `busy` was believed of a step that had been in doubt")
        now, lost = asyncio.get_running_loop().time(), self is not self._world.promises
        send = Send(run.origin, run.id, step.name, claim.digest if claim else "", now, lost)

        claimed = first.get(("claimed", send.claim))
        self.require(claimed, "P1: an action was sent with no claim in the log")
        planned = run.plan.steps[step.child]
        admission = (planned.code or planned).admission.payload
        for forbidden in (("revoked", admission.admission_id), ("stopped", run.id)):
            self.require(
                not claimed or first.get(forbidden, claimed) >= claimed, f"P4: sent after it was {forbidden[0]}"
            )
        if step.claim:
            self.require(step.claim.time.isoformat() < admission.expires_at[:-1], "P4: claimed after its expiry")
        if fields is not None:
            self._check_save(run, step, fields)
            self._check_key(run, send, fields["key"], earlier)
        self._world.sends.append(send)
        return send

    def _check_key(self, run, send, key, earlier):
        send.key, before = key, self.runs.get(run.request.body.continues)
        ending = before and send.step in before.steps and before.steps[send.step].ending
        if ending and ending.reason and ending.reason.code == "action.refused":
            send.refusals = 1  # The person resumes a run only once.
        for other in earlier:
            self.require((other.key == key) == (other.refusals == send.refusals), "key: only a refusal changes it")

    def _check_save(self, run, step, fields):
        approved = ("approved", run.id, step.name) in self._first
        self.require(approved or not run.request.body.terms.gated, "P4: sent with no approval")
        self.require(step.outcome not in _UNSENT, "P5: a halted step was sent")
        self.require(self.truth.should_run(run, step) is not False, "when: a step ran whose test failed")
        expected = self.truth.fields(run, step)
        self.require(expected["subject"] in (None, fields["subject"]), "P3: an unconfirmed value was handed off")
        self.require(expected["number"] == fields["number"], "P3: another value was sent than was given")
        for name in step.follows:
            before = run.steps[name]
            if not before.planned.is_capability:
                self.require(before.outcome == "VERIFIED", "P3: a save followed work that was not confirmed")
            elif before.outcome != "VERIFIED":
                sends = self.truth.own_sends(run, name)
                self.require(all(map(self.truth.was_not_taken, sends)), "P5: a save in doubt was absorbed")
        if self.restored_at and step.baseline and step.baseline.seq > self.restored_at and step.name == "intake":
            self._check_scope_is_free(run, step)

    def _check_scope_is_free(self, run, step):
        for rival in self.runs.values():
            other = rival.steps.get("intake")
            if other and other.unresolved and self.truth.params(rival)["mrn"] == self.truth.params(run)["mrn"]:
                in_doubt_then = other.unattested or any(doubt.seq < step.baseline.seq for doubt in other.doubts)
                self.require(not in_doubt_then, "P9: a step in doubt held no scope")

    def _check_ending(self, run, step):
        truth = self.truth
        unsent = step.outcome in (*_UNSENT, "SKIPPED") or step.attested_unsent or step.found
        if step.can_have_effect and unsent and not step.doubts:
            sends = [send for send in truth.sends(run, step.name) if send.run_id == run.id and not send.ruled_out]
            sends = [send for send in sends if step.found or not truth.was_not_taken(send)]
            self.require(all(send.lost for send in sends), "P5: a step that was sent is said to have halted or found")
            if self._world.was_open_when_lost(run, step):
                self.require(not sends, "P5: a step that the lost stretch sent is said to have halted")
        if step.outcome == "VERIFIED" and step.planned.kind in ("transform", "actuation"):
            ran = all(truth.sends(run, name) for name in run.plan.checkers_of(step.name))
            self.require(ran, "P2: work was confirmed by no checker")
        is_done = step.confirmation or step.found or step.outcome == "SKIPPED"
        if step.planned.is_capability and is_done and (run.id, step.name) not in self._confirmed:
            self._confirmed.add((run.id, step.name))
            self._check_done(run, step)

    def _check_done(self, run, step):
        """An inherited step too, against the inputs as they have been corrected."""
        truth = self.truth
        should_run, skipped = truth.should_run(run, step), step.outcome == "SKIPPED"
        self.require(should_run is not skipped, f"when: a step {'was skipped' if skipped else 'ran'} against its test")
        if skipped or (records := truth.records(run, step.name)) is None:
            return
        if step.found:
            self.require(len(records) == 1, "P2: a record was found that was not there")
            self.require(records[:1] and records[0].subject == truth.params(run)["mrn"], "P2: another's record")
            return
        self.require(records, "P9: a step was confirmed by another run's save, or by none")
        expected = truth.fields(run, step)
        right = [row.number == expected["number"] and expected["subject"] in (None, row.subject) for row in records]
        self.require(right == [True], "P2: a wrong record passed")

    def _check_refutation(self, run, step, event):
        truth, reads = self.truth, self._world.reads
        if step.ending and step.ending.digest == event.digest and not truth.may_be_blurred(run, step):
            before, own = reads[step.judged_from.baseline.digest].rows, truth.own_sends(run, step.name)
            innocent = {COLLEAGUE, *(send.claim for send in own)}
            others = [row for row in reads[event.digest].rows if row not in before and row.claim not in innocent]
            self.require(all(map(truth.is_stray, others)), "P9: another run's save made a right one look wrong")

    def _check_outputs(self, run):
        def held(step):
            records = self.truth.records(run, step.name) if step.outcome == "VERIFIED" else []
            return ANY if records is None else records[0].id if records else None

        given = outputs.open_outputs(run, self.truth.secret(run).for_outputs())
        for name in run.plan.graph.outputs:
            steps = run.steps_of(child := name.partition(".")[0])
            is_list = child in run.plan.graph.for_each
            expected = [held(step) for step in steps if step.position] if is_list else held(steps[0])
            self.require(given[name] == expected, "outputs: they are not what the system holds")

    def at_rest(self):
        for run in self.runs.values():
            self.require(self._receipts[run.id] == 1, "P6: a run did not end with one receipt")
