"""A run as its request makes it: its steps, their order, and what it has from the run that it continues."""

from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.process.items import child_of
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Reason
from handfast.events.log.bodies import (
    Requested,
    Sealed,
)
from handfast.events.log.signing import Event
from handfast.events.run.attempts import Attempt
from handfast.events.run.endings import (
    end_run_if_idle,
    needs_watching,
    success_of,
)
from handfast.events.run.state import OVERTAKEN_BY_DOUBT, Run
from handfast.events.run.steps import Ending, Past, Step

CLOSED = Reason(code="run.closed", cause="The run was dealt with outside Handfast.", remedy="Start a new run.")


def begin(request: Event[Requested], plan: Plan, earlier: Run | None) -> Run:
    run_id, body = request.address.run, request.body
    steps = {name: Step(run_id, name, plan.steps[child_of(name)]) for name in plan.step_names(body.inputs)}
    origin, submitter = (earlier.origin, earlier.submitter) if earlier else (run_id, request.signer.holder)
    run = Run(request, plan, steps, origin, submitter, events=[request], taken={request.address})
    run.changed_at, run.batch = request.seq, earlier.batch if earlier else body.batch
    run.began_at = earlier.began_at if earlier else request.seq
    run.given_by = earlier.given_by if earlier else body.given_by
    run.caller = earlier.caller if earlier else body.caller
    if earlier:
        _carry_over(run, earlier)
    _link(run)
    run.watched = {name: step for name, step in steps.items() if needs_watching(run, step)}
    end_run_if_idle(run)
    return run


def _carry_over(run: Run, earlier: Run) -> None:
    request = run.request
    run.generation = earlier.generation + 1
    run.corrected = earlier.corrected.union(request.body.corrected)
    run.correctors = earlier.correctors.union([request.signer.holder] if request.body.corrected else [])
    if earlier.closure:  # Two people raced, and this one lost.
        run.closure, run.stopping = earlier.closure, CLOSED
    elif any(step.unresolved for step in earlier.steps.values()):
        run.stopping = OVERTAKEN_BY_DOUBT
    # A correction can drop an item and a later one bring it back, so its past is kept by name.
    run.pasts = earlier.pasts | {name: _past_of(step) for name, step in earlier.steps.items()}
    for name, step in run.steps.items():
        step.past = run.pasts.get(name, Past())
        if name in request.body.inherited:
            _inherit(step, earlier.steps[name], request.body.inherited[name])


def _past_of(step: Step) -> Past:
    # By its ending. A doubt that came later is of a lost continuation, which has used the next key already.
    reason = step.ending.reason if step.ending else None
    refused = reason is not None and reason.code == "action.refused"
    return step.past._replace(doubted=step.past.doubted or step.ever_in_doubt, refusals=step.past.refusals + refused)


def _inherit(step: Step, before: Step, facts: dict[str, Sealed]) -> None:
    assert before.ending is not None
    step.planned = before.planned  # A renewed admission admitted nothing here.
    step.inherited, step.facts, step.found = True, facts, before.found
    step.answer, step.accepted_earlier = before.answer, before.other_changes_accepted
    step.attempts = [Attempt(action=before.action, check=before.confirmation)]
    if before.found or before.outcome == StepOutcome.SKIPPED:
        step.ending = before.ending
    else:
        decided = step.check or step.action or step.answer
        step.ending = Ending(success_of(step), digest=decided.digest if decided else None)


def _link(run: Run) -> None:
    """Say what each step follows. A look-up that is taken again still guards what lies beyond an inherited step."""
    last: dict[str, str] = {}
    retaken: dict[str, list[str]] = {}
    for step in run.steps.values():
        direct = [last[child] for child in (*run.plan.graph.predecessors[step.child], step.child) if child in last]
        step.follows = tuple(dict.fromkeys([*direct, *(name for before in direct for name in retaken.get(before, ()))]))
        if step.inherited:
            again = (run.steps[name] for name in step.follows if not run.steps[name].inherited)
            retaken[step.name] = [guard.name for guard in again if guard.planned.kind == "look_up"]
        last[step.child] = step.name
