"""The earlier events that an event must name. Its writer fills them in, and the rules work them out again."""

from handfast.contracts.refusal import Reason
from handfast.events.log.bodies import (
    Asked,
    Body,
    Checked,
    Claimed,
    Permitted,
    Rechecked,
    Resolved,
    Waited,
)
from handfast.events.log.signing import Event, broken
from handfast.events.log.slots import OF_ATTEMPT, Address, Slot
from handfast.events.run.state import Run
from handfast.events.run.steps import Step


def causes(run: Run, address: Address, body: Body) -> tuple[str, ...]:
    """The digests of the events that this one must name. Refuses if one is not in the log yet."""
    step = run.steps.get(address.step)
    if step is None:
        return (run.request.digest,)
    rule = step.lifecycle.slots.get(address.slot)
    if rule is None:
        raise broken("order", "A step of this kind has no such event.")
    needed, starts = _needed(run, step, address, body), rule.starts
    if isinstance(body, Claimed) and body.skipped is not None:
        starts = True
    if not all(needed):
        raise broken("order", f"The event that a {body.slot} must follow is not in the log before it.")
    endings = [run.steps[name].ending for name in step.follows] if starts else []
    return tuple(cause.digest for cause in (*needed, *endings) if cause and cause.digest)


def _needed(run: Run, step: Step, address: Address, body: Body) -> list[Event[Body] | None]:
    """As the step's lifecycle has it, but for the events that come only sometimes."""
    mark = address.mark if address.slot in OF_ATTEMPT else str(body.attempt) if isinstance(body, Waited) else ""
    if (attempt := step.attempt_at(mark)) is None:
        return [None]
    earlier: list[Event[Body] | None] = [attempt.follows] if attempt.follows else []
    match body:
        case Asked() if step.lifecycle.finds:
            return [run.request, next((it.claim for it in step.attempts if it.claim and it.claim.body.absent), None)]
        case Permitted() if run.asks(step) and not run.only_looks(step, attempt):
            return [run.request, *earlier, step.answer]
        case Permitted() | Claimed(withheld=Reason()) | Claimed(skipped=dict()):
            return [run.request, *earlier]
        case Claimed(nonce=None) | Waited(after_action=False):
            return [attempt.permit]
        case Rechecked():
            return [step.inquiries.get(address.mark), step.judged_from.baseline]
        case Checked() | Waited():
            return [attempt.to_check]
        case Resolved(finding="handled_outside"):
            return [run.request, step.resolution] if step.resolution and run.version > 1 else [run.request]
    after = step.lifecycle.slots[address.slot].after
    marks = {slot: mark if slot in OF_ATTEMPT else address.mark for slot in after}
    return [run.request if slot == Slot.REQUEST else step.event(slot, marks[slot]) for slot in after]
