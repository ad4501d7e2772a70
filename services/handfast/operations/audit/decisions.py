"""What people decided, in words. An operator's key counts as a person's."""

from typing import Any

from handfast.contracts.process.items import position_of
from handfast.contracts.process.labels import step_label_or_name, value_label_or_name
from handfast.contracts.trust import Role, Trust
from handfast.events.log import bodies
from handfast.events.log.signing import Event
from handfast.events.run.state import Run
from handfast.events.views import attention


def decision_in(event: Event[Any], run: Run | None, trust: Trust) -> tuple[str, str] | None:
    """Its kind, by which decisions are counted, and what it was about besides the event's run and step."""
    if event.signer.role not in (Role.PERSON, Role.OPERATOR):
        return None
    if isinstance(share := event.body, bodies.Shared):
        known = trust.keys.get(share.key_id)  # The name in the event is only the sharer's word.
        whom = known.holder if known else f"{share.key_id}, which the trust file lacks"
        return ("shared a worklist", f"{share.batch}, with {whom}") if share.batch else ("shared a run", f"with {whom}")
    return _in_run(event, run) if run else _in_log(event.body)


def gave_way_to_a_row(run: Run) -> bool:
    """The mark is only its signer's word, so it must not take a run that may have saved out of the count."""
    return attention.was_replaced(run) and attention.saved_nothing(run)


def _in_run(event: Event[Any], run: Run) -> tuple[str, str] | None:
    step = run.steps.get(event.address.step)
    match event.body:
        case bodies.Answered(approved=True) if step and step.lifecycle.is_work_by_hand:
            return "said that a task was done", ""
        case bodies.Answered(approved=approved):
            return "approved" if approved else "declined", ""
        case bodies.Resolved() if event is run.closure and gave_way_to_a_row(run):
            return "replaced by a corrected row", ""
        case bodies.Resolved(finding=finding, accepts=accepts, executor_stopped=stopped) if step:
            kind = f"settled as {finding.replace('_', ' ')}{', accepting other changes' if accepts else ''}"
            if event is not step.resolution and event is not run.closure:
                return kind, "It had no effect: someone else had been first"
            return kind, "They said that the executor had stopped" if stopped else ""
        case bodies.Stopped():
            return "cancelled", ""
        case bodies.Requested(continues=str(earlier), corrected=corrected):
            names = (
                (step_label_or_name if position_of(name) else value_label_or_name)(run.plan, name) for name in corrected
            )
            return ("corrected and resumed", ", ".join(names)) if corrected else ("resumed", f"run {earlier}")
        case bodies.Requested():
            return "started a run", ""
        case bodies.Erased():
            return "erased a run's values", ""
    return None


def _in_log(body: bodies.Body) -> tuple[str, str] | None:
    match body:
        case bodies.Batched(batch=batch, rows=rows, process=process, retry_halted=again):
            return "gave a worklist", f"{batch}, for {process}. Rows: {rows}{'. Stopped ones are tried again' * again}"
        case bodies.Discarded(batch=batch):
            return "erased a worklist's file", batch
        case bodies.Revoked(admission_id=admission_id):
            return "revoked an admission", admission_id
        case bodies.Retired(key_id=key_id):
            return "retired a key", key_id
        case bodies.Restored():
            return "signed for a restored log", ""
        case bodies.Attested(journal=journal):
            return "vouched for an executor", journal
        case bodies.Acknowledged(entry=entry):
            return "acknowledged a rejected entry", f"entry {entry}"
    return None
