"""When a stopped run may be carried on, and what its continuation must hold."""

from collections.abc import Collection, Iterable, Mapping

from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.policy import Terms, check_rank
from handfast.contracts.process.items import child_of, position_of
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import (
    Requested,
    Sealed,
    tags,
)
from handfast.events.log.restores import Restores
from handfast.events.log.signing import Event, broken
from handfast.events.run.inheritance import fixed_inputs, inheritable_steps, inherited_facts
from handfast.events.run.state import OVERTAKEN_BY_DOUBT, Run
from handfast.events.run.steps import Step


def check_resumable(run: Run, restores: Restores) -> None:
    """Refuse to carry a run on now. The log's own rule is laxer, since a doubt can overtake the request."""
    for step in run.steps.values():
        if step.unresolved and run.statement is not None:
            raise _unresolved(step)
    _check_continuable(run)
    check_attested(run, restores)


def check_attested(run: Run, restores: Restores) -> None:
    """Refuse to build on a stopped run while a restore may hide what came after it."""
    if run.stopping == OVERTAKEN_BY_DOUBT:
        raise Refusal.of(OVERTAKEN_BY_DOUBT)
    for step in run.steps.values():
        if missing := _unattested_since(run, step, restores):
            cause = f"A restore may have lost a continuation that sent step {step.name}."
            remedy = "Start their executors. For one that sent nothing and is gone: `handfast restored --vouch ID`."
            raise Refusal("resume.unattested", f"{cause} These have not attested: {', '.join(missing)}.", remedy)


def _unattested_since(run: Run, step: Step, restores: Restores) -> list[str]:
    """Who has yet to say that no lost stretch sent this step, in this run or in a continuation of it."""
    if step.work_stands or not step.is_journaled:
        return []
    since = (step.resolution or run.request).seq
    later = (roll_call for roll_call in restores.roll_calls.values() if roll_call.restore.seq > since)
    return sorted({name for roll_call in later for name in roll_call.missing(step.interface.system)})


def _unresolved(step: Step) -> Refusal:
    cause = f"Whether step {step.name} saved is not settled."
    return Refusal("resume.unresolved", cause, f"Use `handfast reconcile {step.run_id} {step.name}` first.")


def _check_continuable(run: Run) -> None:
    if run.statement is None:
        raise Refusal("resume.open", "The run has not ended.", "Let it end, or cancel it.")
    for step in run.steps.values():
        if step.unresolved and not step.doubts:
            raise _unresolved(step)
        if step.resolution and step.resolution.body.finding == "handled_outside":
            raise Refusal("resume.closed", "The run was dealt with outside Handfast.", "Start a new run.")
    if run.went_as_planned:
        raise Refusal("resume.finished", "Every step of the run is already done.", "There is nothing to do.")


def check_inheritable(run: Run, terms: Terms) -> None:
    """A continuation's receipt states its policy for every step, so inherited ones must meet it too."""
    for step in inheritable_steps(run):
        if step.lifecycle.reads_back and step.outcome != StepOutcome.SKIPPED:
            try:
                check_rank(step.interface.rank, terms.policy)
            except Refusal as refusal:
                remedy = "Do the remaining steps in a new run, or by hand."
                raise Refusal(refusal.code, refusal.cause, remedy).at(f"Step {step.name}") from None


def changed_inputs(run: Run, inputs: Mapping[str, Sealed]) -> tuple[str, ...]:
    return tuple(sorted({name for name, _ in tags(inputs).items() ^ tags(run.request.body.inputs).items()}))


def check_correction(run: Run, changed: Collection[str], inputs: Iterable[str]) -> None:
    """Refuse to change what work that stands was done with. `inputs` names all those of the continuation."""
    if not changed:
        return
    fixed, steps = fixed_inputs(run), set(run.plan.step_names(inputs))
    used = [(name, fixed[name]) for name in sorted(changed) if name in fixed]
    used += [(step.child, step.name) for step in inheritable_steps(run) if step.name not in steps]
    for name, step in used:
        listed = run.plan.graph.for_each.get(child_of(name))
        what = f"Item {position_of(name)} of {listed}" if position_of(name) else f"The input {listed or name}"
        cause = f"{what} cannot be changed: step {step} has used it, and is not run again."
        raise Refusal("resume.input_used", cause, "Correct that record in its system, or start a new run.")


def check_continuation(event: Event[Requested], plan: Plan, earlier: Run | None) -> None:
    def require(holds: bool, cause: str) -> None:
        if not holds:
            raise broken("continuation", cause)

    request = event.body
    if earlier is None:
        raise broken("continuation", "It is not the continuation of the run that it names.")
    try:
        _check_continuable(earlier)
        check_inheritable(earlier, request.terms)
        request.terms.check_at_least(earlier.request.body.terms)
    except Refusal as refusal:
        raise broken("continuation", refusal.cause) from None
    require(plan.can_continue(earlier.plan), "It has other steps than the run that it continues.")
    changed = changed_inputs(earlier, request.inputs)
    require(changed == request.corrected, "Its inputs are not the same.")
    try:
        check_correction(earlier, changed, request.inputs)
    except Refusal as refusal:
        raise broken("continuation", refusal.cause) from None
    confirmed = {name: tags(facts) for name, facts in inherited_facts(earlier).items()}
    inherited = {name: tags(facts) for name, facts in request.inherited.items()}
    require(inherited == confirmed, "It does not inherit exactly the steps and facts that were confirmed.")
