"""A run's events, and where it stands, in plain words."""

from collections.abc import Iterable
from datetime import datetime

from handfast.contracts.encoding import Model
from handfast.contracts.outcomes import IN_WORDS, Outcome, StepOutcome
from handfast.contracts.policy import read_back
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role
from handfast.events.log import bodies
from handfast.events.log.bodies import Body
from handfast.events.log.signing import Event, spell_time
from handfast.events.run import decisions
from handfast.events.run.scopes import Scopes
from handfast.events.run.state import Run, Step

_ACTIONS = {
    "replied": "The system replied that it had saved. That decides nothing.",
    "failed": "The system replied with an error. The save may have landed all the same.",
    "unanswered": "The action was sent, and no reply came.",
    "unreachable": "The action never left the executor's machine.",
    "withheld": "The executor did not send the action after all.",
    "lost": "The executor said nothing by its deadline.",
    "unfinished": "Another machine took the action on, and had not ended it by the deadline.",
}
_FINDINGS = {
    "saved": "the record is saved",
    "not_saved": "nothing was saved",
    "handled_outside": "it was dealt with outside Handfast",
}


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
    for event in (*run.events, *run.alerts, *ours):
        step = run.steps.get(event.address.step)
        words = [_of_step(run, step, event) if step else _of_run(run, event), *_endings(run, event)]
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
            )
            for step in run.steps.values()
        ),
    )


def _of_run(run: Run, event: Event[Body]) -> str:
    who = event.signer.holder
    match event.body:
        case bodies.Requested(terms=terms, inputs=inputs, continues=earlier):
            what = f"to continue run {earlier}" if earlier else f"for a run of {run.plan.parent.name}"
            given = _listed(inputs) or "no inputs"
            return f"{who} asked {what}, with {given}, under policy {terms.policy} and approvals {terms.approval_mode}."
        case bodies.Stopped():
            return f"{who} stopped the run."
        case bodies.ReceiptSigned() if run.statement:
            outcome = run.statement.predicate.outcome
            return f"The receipt was signed: {IN_WORDS[outcome]} ({outcome})."
        case bodies.Erased():
            return f"{who} erased the run's values."
        case bodies.Revoked(admission_id=admission_id):
            return f"{who} revoked admission {admission_id}."
        case bodies.Restored():
            return f"{who} signed for a log restored from an older copy."
        case bodies.Attested(journal=journal) if event.signer.role == Role.OPERATOR:
            return f"{who} vouched that the executor {journal} sent nothing in the stretch that was lost."
        case bodies.Attested():
            return "The last of the executors had now reported what the restore lost."
        case bodies.Cutoff():
            return "Not every executor had reported in time what the restore lost."
        case bodies.Alert(reason=reason):
            return f"An alert was raised. {reason.cause} [{reason.code}]"
    return f"{who} signed its {event.address.slot}."


def _of_step(run: Run, step: Step, event: Event[Body]) -> str:
    who, system = event.signer.holder, step.interface.system
    match event.body:
        case bodies.Asked(expires_at=expires_at):
            what = step.planned.task.task_kind if step.planned.task else "approve the save"
            return f"A person was asked to {what}, with until {spell_time(expires_at)} to answer."
        case bodies.Answered(approved=approved):
            return f"{who} {'approved' if approved else 'declined'}."
        case bodies.Permitted():
            admission_id = step.planned.admission_id
            under = f"under admission {admission_id}" if admission_id else "with no admission"
            sources = run.sources(step).items()
            handed = [
                f" Its {name} is exactly what {source.step} handed on." for name, source in sources if source.step
            ]
            return f"The step was permitted {under}.{''.join(handed)}"
        case bodies.BaselineTaken():
            return f"The verifier read {system} before the save."
        case bodies.Claimed(withheld=None) if step.lifecycle.runs_code:
            return f"The {event.signer.role} claimed the step, to run its sealed {step.planned.kind}."
        case bodies.Claimed(withheld=None):
            return "The executor claimed the step. From here on, a save may have been sent."
        case bodies.Claimed():
            return f"The {event.signer.role} service withheld the step."
        case bodies.Acted(status="replied", outputs=outputs) if step.lifecycle.runs_code:
            return f"The {step.planned.kind} finished{f', and made {_listed(outputs)}' if outputs else ''}."
        case bodies.Acted(status="failed") if step.lifecycle.runs_code:
            return f"The {step.planned.kind} failed."
        case bodies.Acted(status=status):
            return _ACTIONS.get(status, f"The action ended as {status}.")
        case bodies.Rechecked(verdict=verdict, rank=rank, reason=Reason(cause=cause)):
            return f"The verifier read {system} again: the save is {verdict} ({read_back(rank)}). {cause}"
        case bodies.Checked(verdict=verdict, rank=rank, facts=facts):
            again = " again" if isinstance(event.body, bodies.Rechecked) else ""
            confirmed = f" It vouches for {_listed(facts)}." if facts else ""
            return f"The verifier read {system}{again}: {verdict} ({read_back(rank)}).{confirmed}"
        case bodies.Extended():
            return "The code had ended, and its files were still being stored."
        case bodies.Doubted():
            return "An executor reported that it had claimed this step in the stretch that the restore lost."
        case bodies.Held(scope=scope):
            return f"Until it is settled, the step holds {'its scope' if scope else f'all of {system}'}."
        case bodies.Resolved() if event not in (step.resolution, run.closure) and not step.doubts:
            return f"{who} tried to settle it, but someone else had been first."
        case bodies.Inquired():
            return f"{who} asked the verifier to read again."
        case bodies.Resolved(finding=finding):
            return f"{who} settled it: {_FINDINGS[finding]}."
    return f"{who} signed its {event.address.slot}."


def _endings(run: Run, event: Event[Body]) -> Iterable[str]:
    for step in run.steps.values():
        if step.ending and step.ending.digest == event.digest:
            why = f" {step.ending.reason.cause} [{step.ending.reason.code}]" if step.ending.reason else ""
            yield f"Step {step.name}: {IN_WORDS[step.ending.outcome]}.{why}"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names)
