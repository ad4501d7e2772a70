"""Each kind of event in words: in full for an auditor, and briefly for the console."""

from collections.abc import Callable
from typing import NamedTuple

from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.policy import read_back
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role
from handfast.events.log import bodies
from handfast.events.log.signing import Event, spell_time
from handfast.events.run.state import Run
from handfast.events.run.steps import Step

FINDINGS = {
    "saved": "found the record saved",
    "not_saved": "found that nothing was saved",
    "handled_outside": "closed the run as dealt with outside Handfast",
}
_SETTLED_AS = {
    "saved": "the record is saved",
    "not_saved": "nothing was saved",
    "handled_outside": "it was dealt with outside Handfast",
}
_ACTIONS = {
    "replied": "The system replied that it had saved. That decides nothing.",
    "failed": "The system replied with an error. The save may have landed all the same.",
    "unanswered": "The action was sent, and no reply came.",
    "unreachable": "The action never left the executor's machine.",
    "withheld": "The executor did not send the action after all.",
    "lost": "The executor said nothing by its deadline.",
    "unfinished": "Another machine took the action on, and had not ended it by the deadline.",
}


class Wording(NamedTuple):
    full: str
    brief: str | None = None  # None where the full sentence serves the console too.


def describe(run: Run, event: Event[bodies.Body], cause: Callable[[Reason], str] = lambda why: why.cause) -> Wording:
    """`cause` words a reason for the brief sentence."""
    step = run.steps.get(event.address.step)
    wording = _of_step(run, step, event, cause) if step else _of_run(run, event, cause)
    return wording or Wording(f"{event.signer.holder} signed its {event.address.slot}.")


def _of_run(run: Run, event: Event[bodies.Body], cause: Callable[[Reason], str]) -> Wording | None:
    who = event.signer.holder
    match event.body:
        case bodies.Requested(terms=terms, inputs=inputs, continues=earlier):
            what = f"to continue run {earlier}" if earlier else f"for a run of {run.plan.parent.name}"
            given = ", ".join(inputs) or "no inputs"
            full = f"{who} asked {what}, with {given}, under policy {terms.policy} and approvals {terms.approval_mode}."
            return Wording(full, f"{who} carried on an earlier run." if earlier else f"{who} started the run.")
        case bodies.Stopped():
            return Wording(f"{who} stopped the run.", f"{who} cancelled the run.")
        case bodies.ReceiptSigned() if run.statement:
            outcome = run.statement.predicate.outcome
            return Wording(f"The receipt was signed: {IN_WORDS[outcome]} ({outcome}).", "The receipt was signed.")
        case bodies.Erased():
            return Wording(f"{who} erased the run's values.")
        case bodies.Revoked(admission_id=admission_id):
            return Wording(f"{who} revoked admission {admission_id}.")
        case bodies.Restored():
            brief = f"{who} signed for a log that was restored from a backup."
            return Wording(f"{who} signed for a log restored from an older copy.", brief)
        case bodies.Attested(journal=journal):
            full = "The last of the executors had now reported what the restore lost."
            if event.signer.role == Role.OPERATOR:
                full = f"{who} vouched that the executor {journal} sent nothing in the stretch that was lost."
            return Wording(full, "It became known what was sent after the backup was made.")
        case bodies.Cutoff():
            brief = "It could not be found out what was sent after the backup was made."
            return Wording("Not every executor had reported in time what the restore lost.", brief)
        case bodies.Alert(reason=reason):
            return Wording(f"An alert was raised. {reason.cause} [{reason.code}]", f"Alert: {cause(reason)}")
    return None


def _of_step(run: Run, step: Step, event: Event[bodies.Body], cause: Callable[[Reason], str]) -> Wording | None:
    who, system, kind = event.signer.holder, step.interface.system, step.planned.kind
    match event.body:
        case bodies.Asked(expires_at=expires_at):
            what = step.planned.task.task_kind if step.planned.task else "approve the save"
            full = f"A person was asked to {what}, with until {spell_time(expires_at)} to answer."
            return Wording(full, "A person was asked.")
        case bodies.Answered(approved=approved):
            return Wording(f"{who} {'approved' if approved else 'declined'}.")
        case bodies.Permitted():
            admission_id, sources = step.planned.admission_id, run.sources(step).items()
            under = f"under admission {admission_id}" if admission_id else "with no admission"
            handed = [f" Its {name} is exactly what {came.step} handed on." for name, came in sources if came.step]
            return Wording(f"The step was permitted {under}.{''.join(handed)}", "The step was allowed to start.")
        case bodies.BaselineTaken():
            brief = f"The records in {system} were read, before saving."
            return Wording(f"The verifier read {system} before the save.", brief)
        case bodies.Claimed(withheld=Reason() as why):
            full = f"The {event.signer.role} service withheld the step."
            return Wording(full, f"Stopped before saving. {cause(why)}")
        case bodies.Claimed() if step.lifecycle.runs_code:
            return Wording(f"The {event.signer.role} claimed the step, to run its sealed {kind}.", "The program began.")
        case bodies.Claimed():
            full = "The executor claimed the step. From here on, a save may have been sent."
            return Wording(full, f"The save to {system} began.")
        case bodies.Acted(status=status, outputs=outputs, reason=reason):
            full = _ACTIONS.get(status, f"The action ended as {status}.")
            if step.lifecycle.runs_code and status in ("replied", "failed"):
                made = f", and made {', '.join(outputs)}" if outputs else ""
                full = f"The {kind} finished{made}." if status == "replied" else f"The {kind} failed."
            if status == "withheld" and reason:
                return Wording(full, f"Stopped before saving. {cause(reason)}")
            return Wording(full, cause(reason) if reason and reason.cause else "The system replied.")
        case bodies.Checked(verdict=verdict, rank=rank, facts=facts, reason=reason):
            again = " again" if isinstance(event.body, bodies.Rechecked) else ""
            found = f"{verdict} ({read_back(rank)})."
            if again and reason:
                found = f"the save is {found} {reason.cause}"
            elif facts:
                found += f" It vouches for {', '.join(facts)}."
            brief = cause(reason) if reason else "The save is there, and right."
            full = f"The verifier read {system}{again}: {found}"
            return Wording(full, f"The records were read{again or ' back'}. {brief}")
        case bodies.Extended():
            brief = "The program had ended, and its files were still being stored."
            return Wording("The code had ended, and its files were still being stored.", brief)
        case bodies.Doubted():
            full = "An executor reported that it had claimed this step in the stretch that the restore lost."
            return Wording(full, f"It turned out that a save to {system} had begun after the backup was made.")
        case bodies.Held(scope=scope):
            full = f"Until it is settled, the step holds {'its scope' if scope else f'all of {system}'}."
            return Wording(full, "Other saves to these records wait until this is settled.")
        case bodies.Inquired():
            return Wording(f"{who} asked the verifier to read again.", f"{who} asked for a new read.")
        case bodies.Resolved(finding=finding, executor_stopped=stopped):
            brief = f"{who} {FINDINGS[finding]}.{' They said that the sender has stopped.' * stopped}"
            if event not in (step.resolution, run.closure) and not step.doubts:
                return Wording(f"{who} tried to settle it, but someone else had been first.", brief)
            return Wording(f"{who} settled it: {_SETTLED_AS[finding]}.", brief)
    return None
