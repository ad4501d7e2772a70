"""What an audit report counts. It grows with the processes, admissions and people, and not with the runs."""

from collections import Counter, deque
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handfast.contracts.process.items import child_of
from handfast.events.log.bodies import Answered, Claimed, Erased, Found, ReceiptSigned, Requested, Resolved
from handfast.events.log.signing import Event
from handfast.events.log.slots import NONE
from handfast.events.run.state import Run

DECISIONS_LISTED = 500


@dataclass
class AdmissionUse:
    admission_id: str
    digest: str  # Of the bundle or the archive.
    expires_at: str
    step: str
    system: str
    first: datetime
    last: datetime
    starts: int = 0  # Each attempt is one.
    finds: int = 0


@dataclass
class Stops:
    latest_cause: str
    latest_run: str
    count: int = 0


@dataclass(frozen=True)
class Decision:
    time: datetime
    who: str
    what: str
    run_id: str
    step: str


class Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()  # By process and outcome.
        self.stops: dict[str, Stops] = {}  # By code.
        self.admissions: dict[str, AdmissionUse] = {}
        self.people: Counter[tuple[str, str]] = Counter()  # By who decided, and what.
        self.decisions: deque[Decision] = deque(maxlen=DECISIONS_LISTED)
        self.skips: Counter[tuple[str, str]] = Counter()  # By process and step.
        self.erasures = 0

    def count(self, event: Event[Any], run: Run) -> None:
        match event.body:
            case Claimed(nonce=str()) | Claimed(found=Found()):
                self._started(event, run)
            case Answered(approved=approved):
                self._decided(event, "approved" if approved else "declined")
            case Resolved(finding=finding, accepts=accepts):
                accepting = ", accepting other changes" if accepts else ""
                self._decided(event, f"settled as {finding.replace('_', ' ')}{accepting}")
            case Requested(corrected=corrected) if corrected:
                self._decided(event, "corrected the inputs")
            case Claimed(skipped=dict()):
                self.skips[run.plan.parent.name, child_of(event.address.step)] += 1
            case ReceiptSigned() if run.statement:
                self.outcomes[run.plan.parent.name, run.statement.predicate.outcome] += 1
                reasons = [step.ending.reason for step in run.steps.values() if step.ending and step.ending.reason]
                for reason in reasons or filter(None, [run.stopping]):
                    earlier = self.stops[reason.code].count if reason.code in self.stops else 0
                    self.stops[reason.code] = Stops(reason.cause, run.id, earlier + 1)
            case Erased():
                self.erasures += 1

    def _started(self, event: Event[Any], run: Run) -> None:
        name, system = event.address.step, event.address.system
        step = run.steps[name].planned
        if admission := step.any_admission:
            held = admission.payload
            first = AdmissionUse(
                held.admission_id, step.bundle_digest, held.expires_at, child_of(name), system, event.time, event.time
            )
            use = self.admissions.setdefault(held.admission_id, first)
            use.last = event.time
            use.starts += event.body.found is None
            use.finds += event.body.found is not None

    def _decided(self, event: Event[Any], what: str) -> None:
        self.people[event.signer.holder, what] += 1
        step = "" if event.address.step == NONE else event.address.step
        self.decisions.append(Decision(event.time, event.signer.holder, what, event.address.run, step))
