"""A run's events, and where it stands, in plain words."""

from collections.abc import Iterable
from datetime import datetime

from handfast.contracts.encoding import Model
from handfast.contracts.outcomes import Outcome, StepOutcome, step_outcome
from handfast.contracts.receipts.parent import Result
from handfast.events.log import bodies
from handfast.events.log.bodies import Body
from handfast.events.log.signing import Event
from handfast.events.run import decisions
from handfast.events.run.projection import result_of
from handfast.events.run.scopes import Scopes
from handfast.events.run.state import Run
from handfast.events.views.wording import describe


class Moment(Model):
    seq: int
    time: datetime | None  # By the signer's clock. A rejected entry has none that can be believed.
    step: str | None
    words: str


class StepState(Model):
    name: str
    outcome: StepOutcome | None
    code: str | None
    waiting_for: str | None
    unresolved: bool
    result: Result | None = None


class RunState(Model):
    run_id: str
    name: str
    outcome: Outcome | None
    steps: tuple[StepState, ...]


def timeline(run: Run, revocations: Iterable[Event[Body]] = (), continuation: Run | None = None) -> list[Moment]:
    """`revocations` may be all that the log holds. Those of the run's admissions are shown."""
    admissions = {step.admission_id for step in run.plan.steps.values()}
    ours = [e for e in revocations if isinstance(e.body, bodies.Revoked) and e.body.admission_id in admissions]
    moments = [
        Moment(seq=seq, time=None, step=None, words=f"An entry was rejected. {reason.cause} [{reason.code}]")
        for seq, _, reason in run.rejections
    ]
    endings = _endings(run)
    for event in (*run.events, *run.alerts, *run.shares, *ours):
        step = run.steps.get(event.address.step)
        words = [describe(run, event).full, *endings.get(event.digest, {}).values()]
        moments.append(Moment(seq=event.seq, time=event.time, step=step.name if step else None, words=" ".join(words)))
    if continuation:
        asked = continuation.request
        carried = f"{asked.signer.holder} carried it on as run {continuation.id}."
        moments.append(Moment(seq=asked.seq, time=asked.time, step=None, words=carried))
    return sorted(moments, key=lambda moment: moment.seq)


def state_of(run: Run, scopes: Scopes) -> RunState:
    waits = decisions.awaited(run, scopes)
    return RunState(
        run_id=run.id,
        name=run.plan.parent.name,
        outcome=run.outcome,
        steps=tuple(
            StepState(
                name=step.name,
                outcome=step.outcome,
                code=step.reason.code if step.reason else None,
                waiting_for=waits.get(step.name),
                unresolved=step.unresolved,
                result=result_of(step),
            )
            for step in run.steps.values()
        ),
    )


def _endings(run: Run) -> dict[str | None, dict[str, str]]:
    """By the digest of the event that decided them. A list is skipped as a whole, and that is said once."""
    sentences: dict[str | None, dict[str, str]] = {}
    for step in run.steps.values():
        if step.ending:
            outcome, reason, digest = step.ending
            name = step.child if outcome == StepOutcome.SKIPPED else step.name
            why = f" {reason.cause} [{reason.code}]" if reason else ""
            sentences.setdefault(digest, {})[name] = f"Step {name}: {step_outcome(outcome, step.found)}.{why}"
    return sentences
