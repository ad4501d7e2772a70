"""Each kind of event in words: in full for an auditor, and briefly for the console."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.policy import read_back
from handfast.contracts.process.items import child_of, position_of
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role
from handfast.events.log import bodies
from handfast.events.log.signing import Event, spell_time
from handfast.events.log.slots import OF_ATTEMPT
from handfast.events.run import skips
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
    "refused": "The system replied that it refused the save. Only the read that follows can show that.",
    "busy": "The system replied that it was busy. Only the read that follows can show that it saved nothing.",
    "accepted": "The system replied that it had accepted the save, which is yet to appear.",
    "unfinished": "Another machine took the action on, and had not ended it by the deadline.",
}


class Wording(NamedTuple):
    full: str
    brief: str | None = None  # None where the full sentence serves the console too.


def describe(run: Run, event: Event[bodies.Body], cause: Callable[[Reason], str] = lambda why: why.cause) -> Wording:
    """`cause` words a reason for the brief sentence."""
    step = run.steps.get(event.address.step)
    wording = _of_step(run, step, event, cause) if step else _of_run(run, event, cause)
    wording = wording or Wording(f"{event.signer.holder} signed its {event.address.slot}.")
    if event.address.slot in OF_ATTEMPT and event.address.mark:
        attempt = f"Attempt {event.address.mark}: "
        return Wording(attempt + wording.full, wording.brief and attempt + wording.brief)
    return wording


def why_skipped(run: Run, step: Step) -> str:
    """It names what was tested, and no value."""
    if step.child in run.plan.graph.for_each and step.position is None:
        return f"The list {run.plan.graph.for_each[step.child]} is empty."
    if needed := skips.skipped_needs(run, step):
        return f"It needs {', '.join(needed)}, which was skipped."
    return f"Its condition on {', '.join(run.plan.graph.when.get(step.child, ()))} did not hold."


def input_names(run: Run, names: Iterable[str]) -> str:
    """As the submitter knows them. The log holds a list as one input for each item and each step that takes it."""
    lists, plain = run.plan.graph.for_each, dict[str, set[int]]()
    for name in names:
        position = position_of(name)
        plain.setdefault(lists[child_of(name)] if position else name, set()).update([position] if position else [])
    return ", ".join(
        f"{name} ({len(items)} item{'s' * (len(items) > 1)})" if items else name for name, items in plain.items()
    )


def _of_run(run: Run, event: Event[bodies.Body], cause: Callable[[Reason], str]) -> Wording | None:
    who = event.signer.holder
    match event.body:
        case bodies.Requested(terms=terms, inputs=inputs, continues=earlier, corrected=corrected):
            what = f"to continue run {earlier}" if earlier else f"for a run of {run.plan.parent.name}"
            given = input_names(run, inputs) or "no inputs"
            full = f"{who} asked {what}, with {given}, under policy {terms.policy} and approvals {terms.approval_mode}."
            if batch := event.body.batch:
                giver = event.body.given_by or who
                return Wording(f"{full} It is of batch {batch}, from {giver}.", f"{giver} started it from a worklist.")
            if run.caller and not earlier:
                return Wording(f"{full} It came over HTTP, from {run.caller}.", f"{run.caller} started it over HTTP.")
            if corrected:
                names = input_names(run, corrected)
                return Wording(f"{full} They corrected {names}.", f"{who} corrected {names}, and carried the run on.")
            return Wording(full, f"{who} carried on an earlier run." if earlier else f"{who} started the run.")
        case bodies.Stopped():
            return Wording(f"{who} stopped the run.", f"{who} cancelled the run.")
        case bodies.ReceiptSigned() if run.statement:
            outcome = run.statement.predicate.outcome
            return Wording(f"The receipt was signed: {IN_WORDS[outcome]} ({outcome}).", "The receipt was signed.")
        case bodies.Delivered(withheld=Reason() as why):
            full = f"The outputs were withheld. {why.cause} [{why.code}]"
            return Wording(full, f"The results could not be handed back. {cause(why)}")
        case bodies.Delivered():
            full = f"The confirmed outputs were sealed to the submitter, out of {', '.join(run.plan.graph.outputs)}."
            return Wording(full, "The results were handed back.")
        case bodies.Erased():
            return Wording(f"{who} erased the run's values.")
        case bodies.Shared(holder=holder, key_id=key_id):
            brief = f"{who} let {holder} see the run's values."
            return Wording(f"{who} shared the run's values with {holder}, under the key {key_id}.", brief)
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
            attempt = step.attempt_at(event.address.mark)
            if step.planned.kind == "look_up" or (attempt and run.only_looks(step, attempt)):
                full = f"The step was permitted to look, and not to save, {under}.{''.join(handed)}"
                return Wording(full, "The step was allowed to look for the record.")
            return Wording(f"The step was permitted {under}.{''.join(handed)}", "The step was allowed to start.")
        case bodies.BaselineTaken():
            brief = f"The records in {system} were read, before saving."
            return Wording(f"The verifier read {system} before the save.", brief)
        case bodies.Claimed() as claim:
            return _of_claim(run, step, claim, event.signer.role, cause)
        case bodies.Acted(status=status, outputs=outputs, reason=reason):
            full = _ACTIONS.get(status, f"The action ended as {status}.")
            if step.lifecycle.runs_code and status in ("replied", "failed"):
                made = f", and made {', '.join(outputs)}" if outputs else ""
                full = f"The {kind} finished{made}." if status == "replied" else f"The {kind} failed."
            if status == "withheld" and reason:
                return Wording(full, f"Stopped before saving. {cause(reason)}")
            return Wording(full, cause(reason) if reason and reason.cause else "The system replied.")
        case bodies.Waited(pause=bodies.Pause(reason=why), after_action=after_action):
            awaited = f"to read {system} back" if after_action else f"for {system}"
            return Wording(f"The step waited {awaited}. {why.cause} [{why.code}]", f"Waiting {awaited}. {cause(why)}")
        case bodies.Waited():
            return Wording(f"The verifier could read {system} again.", f"The records in {system} could be read again.")
        case bodies.Checked(pause=bodies.Pause()):
            full = f"The verifier read {system}, and saw no trace of the save. Another attempt follows."
            return Wording(full, "The records were read back. Nothing was saved, so it will be tried again.")
        case bodies.Checked(verdict=verdict, rank=rank, facts=facts, reason=reason):
            again = " again" if isinstance(event.body, bodies.Rechecked) else ""
            found = f"{verdict} ({read_back(rank)})."
            if again and reason:
                found = f"the save is {found} {reason.cause}"
            elif facts and verdict == "confirmed":
                found += f" It vouches for {', '.join(facts)}."
            brief = cause(reason) if reason else "The save is there, and right."
            if event.body.other_changes:
                beside = " Every declared effect is confirmed: all the differences are beside them."
                found, brief = found + beside, f"The save is there, and something else has changed too. {brief}"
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
        case bodies.Resolved(finding=finding, executor_stopped=stopped, accepts=accepts):
            accepted = " They accepted the other changes that the read showed." if accepts else ""
            brief = f"{who} {FINDINGS[finding]}.{accepted}{' They said that the sender has stopped.' * stopped}"
            if event not in (step.resolution, run.closure) and not step.doubts:
                return Wording(f"{who} tried to settle it, but someone else had been first.", brief)
            return Wording(f"{who} settled it: {_SETTLED_AS[finding]}.{accepted}", brief)
    return None


def _of_claim(run: Run, step: Step, claim: bodies.Claimed, role: Role, cause: Callable[[Reason], str]) -> Wording:
    system = step.interface.system
    match claim:
        case bodies.Claimed(withheld=Reason() as why):
            return Wording(f"The {role} service withheld the step.", f"Stopped before saving. {cause(why)}")
        case bodies.Claimed(found=bodies.Found(rank=rank, facts=facts)):
            vouched = f" It vouches for {', '.join(facts)}." if facts else ""
            full = f"The verifier found the record in {system} ({read_back(rank)}), and nothing was sent.{vouched}"
            return Wording(full, f"The record was found in {system}. Nothing was saved.")
        case bodies.Claimed(absent=True):
            full = f"The verifier found no such record in {system}, so a person must be asked. Nothing was sent."
            return Wording(full, f"The record is not in {system} yet, so saving it needs approval.")
        case bodies.Claimed(skipped=dict()):
            because = why_skipped(run, step)
            return Wording(f"The admission service skipped the step. {because}", f"Skipped. {because}")
        case bodies.Claimed(pause=bodies.Pause(reason=why)):
            full = f"The {role} put the step off, and this attempt sent nothing. {why.cause} [{why.code}]"
            return Wording(full, f"Waiting to try again. {cause(why)}")
        case bodies.Claimed(traced=True):
            full = f"The verifier saw a trace of an earlier attempt in {system}, so it is checked and not sent again."
            return Wording(full, "An earlier attempt may have saved after all, so nothing more was sent.")
    if step.lifecycle.runs_code:
        return Wording(f"The {role} claimed the step, to run its sealed {step.planned.kind}.", "The program began.")
    full = "The executor claimed the step. From here on, a save may have been sent."
    return Wording(full, f"The save to {system} began.")
