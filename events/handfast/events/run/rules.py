"""Which events may join a run. Services and auditors hold every entry to these same rules.

A rule looks only at an event's causes, never at what else has happened since. Honest services
race, so an event can be late, and then it is applied to no effect; it is not thereby forged.
"""

from collections.abc import Mapping
from datetime import datetime

from handfast.contracts.keys import is_signed
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.policy import Terms, check_rank
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Trust
from handfast.events.log.bodies import (
    Acted,
    Answered,
    Asked,
    BaselineTaken,
    Body,
    Checked,
    Claimed,
    Doubted,
    Erased,
    Extended,
    Inquired,
    Permitted,
    PlanLogged,
    ReceiptSigned,
    Rechecked,
    Requested,
    Resolved,
    Sealed,
)
from handfast.events.log.restores import Restores
from handfast.events.log.signing import Event, broken
from handfast.events.log.slots import NONE, Address, Slot
from handfast.events.run.evidence import project_evidence
from handfast.events.run.state import OVERTAKEN_BY_DOUBT, Run, Step


def causes(run: Run, address: Address, body: Body) -> tuple[str, ...]:
    """The digests of the events that this one must name. Refuses if one is not in the log yet."""
    step = run.steps.get(address.step)
    if step is None:
        return (run.request.digest,)
    rule = step.lifecycle.slots.get(address.slot)
    if rule is None:
        raise broken("order", "A step of this kind has no such event.")
    needed = [run.request if slot == Slot.REQUEST else step.event(slot, address.mark) for slot in rule.after]
    match body:
        case Permitted() if run.asks(step):
            needed.append(step.answer)
        case Claimed(withheld=Reason()):
            needed = [run.request]
        case Resolved(finding="handled_outside"):
            needed = [run.request, step.resolution] if step.resolution and run.version > 1 else [run.request]
    _require(all(needed), "order", f"The event that a {body.slot} must follow is not in the log before it.")
    endings = [run.steps[name].ending for name in run.plan.graph.predecessors[step.name]] if rule.starts else []
    return tuple(cause.digest for cause in (*needed, *endings) if cause and cause.digest)


def check_request(event: Event[Requested], plan: Event[PlanLogged] | None, earlier: Run | None) -> Plan:
    """The plan that a sound request runs. `earlier` is the run that it says it continues, as it was then."""
    request = event.body
    if plan is None:
        raise broken("cause", "The plan that it names is not in the log before it.")
    _require(request.causes == (plan.digest,), "cause", "It names another plan than the one logged there.")
    steps = plan.body.plan.steps
    _require(
        all(event.signer.serves(step.interface.system) for step in steps.values()),
        "system",
        "It is signed by a key that does not serve every system in its plan.",
    )
    mode, gated = request.terms.approval_mode, request.terms.gated
    _require(mode == "problems_only" or gated == (mode == "each_item"), "approval", "Its terms contradict.")
    if request.continues is None:
        _require(not request.inherited, "continuation", "It inherits steps, but continues no run.")
    else:
        _check_continuation(event, plan.body.plan, earlier)
    return plan.body.plan


def check(run: Run, event: Event[Body], trust: Trust) -> None:
    """Refuse an event that no honest holder of its key could have written in this run."""
    address, body = event.address, event.body
    _require(address not in run.taken, "repeat", "Its slot was already taken.")
    _require(is_slot_of(run, address), "subject", "The run has no such step on that system.")
    named = body.causes == causes(run, address, body) or is_overtaken(run, event)
    _require(named, "cause", "It does not name the events that it follows.")
    if address.step != NONE:
        _check_step(run, run.steps[address.step], event, trust)
    elif isinstance(body, ReceiptSigned):
        try:
            statement = body.receipt.verify(trust)
        except Refusal as refusal:
            raise broken("receipt", refusal.cause) from None
        _require(statement == run.statement, "receipt", "The receipt is not the one that the events give.")
        _check_evidence(run, body, event)
    elif isinstance(body, Erased):
        closed = run.ended and not any(step.unresolved and not step.doubts for step in run.steps.values())
        _require(closed, "erasure", "The run was still open, or awaited reconciliation.")


def is_overtaken(run: Run, event: Event[Body]) -> bool:
    """Whether it closes a run on the strength of a state that someone else's finding has since changed."""
    body = event.body
    if not (isinstance(body, Resolved) and body.finding == "handled_outside" and run.version > 1):
        return False
    earlier = [e.digest for e in run.events if isinstance(e.body, Resolved) and e.address.step == event.address.step]
    states = [(run.request.digest,), *((run.request.digest, digest) for digest in earlier)]
    return body.causes in states and body.causes != causes(run, event.address, body)


def is_slot_of(run: Run, address: Address) -> bool:
    step = run.steps.get(address.step)
    return address.step == NONE or (step is not None and step.interface.system == address.system)


def check_resolution(step: Step, resolution: Resolved, mark: str) -> None:
    """Refuse a person's finding that the verifier's own read does not bear out."""
    if resolution.finding == "handled_outside":
        return
    if step.lifecycle.reads_back:
        _check_against_read(resolution, step.rechecks[mark].body)
    elif resolution.finding == "saved" and not (
        step.lifecycle.is_work_by_hand and step.answer and step.answer.body.approved
    ):
        cause = "Only work that a person has said that they did can be sent to its checker again."
        raise Refusal("reconcile.not_confirmed", cause, "Answer `--not-saved` or `--handled-outside`.")
    could_still_act = resolution.finding == "not_saved" or not step.interface.one_request
    if step.may_still_be_running and could_still_act and not resolution.executor_stopped:
        raise Refusal(
            "reconcile.executor_unaccounted",
            "The executor never said how its action ended, so it may still be running.",
            "Make sure that its process is gone, then add `--executor-stopped`.",
        )


def _check_against_read(resolution: Resolved, read: Checked) -> None:
    found = read.reason.cause if read.reason else "The read shows the record as it was to be saved."
    if resolution.finding == "saved" and read.verdict != "confirmed":
        remedy = "Correct the record and try again, or answer `--not-saved` or `--handled-outside`."
        raise Refusal("reconcile.not_confirmed", f"The verifier does not confirm the save. {found}", remedy)
    if resolution.finding == "not_saved" and (read.verdict != "refuted" or read.traces):
        remedy = "Answer `--saved`, or remove what was saved and try again, or answer `--handled-outside`."
        raise Refusal("reconcile.not_absent", f"The verifier cannot see that nothing was saved. {found}", remedy)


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
    if all(step.outcome == StepOutcome.VERIFIED for step in run.steps.values()):
        raise Refusal("resume.finished", "Every step of the run is already done.", "There is nothing to do.")


def check_inheritable(run: Run, terms: Terms) -> None:
    """A continuation's receipt states its policy for every step, so inherited ones must meet it too."""
    for step in run.inheritable_steps:
        if step.lifecycle.reads_back:
            try:
                check_rank(step.interface.rank, terms.policy)
            except Refusal as refusal:
                remedy = "Do the remaining steps in a new run, or by hand."
                raise Refusal(refusal.code, refusal.cause, remedy).at(f"Step {step.name}") from None


def confirmed_facts(run: Run) -> dict[str, Mapping[str, Sealed]]:
    """The steps that a continuation inherits, with their facts."""
    return {
        step.name: step.confirmation.body.facts if step.confirmation else step.facts for step in run.inheritable_steps
    }


def _check_step(run: Run, step: Step, event: Event[Body], trust: Trust) -> None:
    terms = run.request.body.terms
    match event.body:
        case Asked(inputs=tags):
            _require(run.asks(step), "approval", "The step waits for no person.")
            _check_start(run, step, tags, event.time, trust)
        case Answered():
            assert step.ask is not None
            _require(event.time < run.last_moment_to_answer(step.ask), "approval", "The question had expired.")
            same_person = event.signer.holder == run.submitter
            _require(not (terms.separate_approver and same_person), "approval", "The submitter answered.")
        case Permitted(inputs=inputs, scope=scope):
            _check_start(run, step, _tags(inputs), event.time, trust)
            _require((scope is None) == (step.interface.scope is None), "scope", "It is not scoped as planned.")
            if step.ask and step.answer:
                in_time = event.time < run.last_moment_to_answer(step.ask)
                _require(step.answer.body.approved and in_time, "approval", "The save was not approved.")
        case BaselineTaken(snapshot=inline, snapshot_digest=stored):
            _require((inline is None) != (stored is None), "shape", "It must hold one snapshot.")
        case Claimed(nonce=nonce, withheld=withheld):
            _require((nonce is None) != (withheld is None), "shape", "It must either start or withhold.")
            _require(not step.inherited, "order", "The step was done in an earlier run.")
            if withheld is None:
                actor = step.lifecycle.actor
                _require(event.signer.role == actor, "role", f"Only the {actor} may claim it.")
                _check_admission(run, step, event.time, trust)
        case Acted(status=status, model_calls=calls, reason=reason):
            assert step.claim is not None
            _require(step.claim.body.withheld is None, "order", "The step was withheld.")
            _require(status == "lost" or event.key_id == step.claim.key_id, "role", "Another key claimed it.")
            _require(status != "withheld" or reason is not None, "shape", "It withholds with no reason.")
            _check_outputs(step, event.body)
            if status == "lost":
                known = None if step.interface.may_call_models else 0
                _require(calls == known, "model_calls", "Only the executor can count model calls.")
            elif step.barred and status != "withheld":
                raise broken("barred", f"The executor acted, though the log forbade it. {step.barred.cause}")
        case Checked() as checked:
            withheld_action = step.action is not None and step.action.body.status == "withheld"
            asked_for = isinstance(checked, Rechecked)  # A restore can put a step in doubt before it is withheld.
            _require(asked_for or not withheld_action, "order", "Nothing was sent, so there is nothing to check.")
            _check_verdict(run, step, checked)
        case Extended():
            _require(step.claim is not None and event.key_id == step.claim.key_id, "role", "Another key claimed it.")
        case Doubted():
            _require(step.is_journaled, "order", "The step can have had no effect.")
        case Inquired():
            _require(step.ever_in_doubt, "order", "The step is not in doubt.")
        case Resolved(finding="handled_outside"):
            _require(step.outcome not in (None, StepOutcome.VERIFIED), "order", "The step has not stopped.")
        case Resolved() as resolution:
            _require(step.ever_in_doubt, "order", "The step is not in doubt.")
            try:
                check_resolution(step, resolution, event.address.mark)
            except Refusal as refusal:
                raise broken("resolution", refusal.cause) from None


def _check_start(run: Run, step: Step, tags: Mapping[str, str], now: datetime, trust: Trust) -> None:
    _require(not step.inherited, "order", "The step was done in an earlier run.")
    _require(run.is_ready(step), "order", "A predecessor had not ended in a way that lets this step start.")
    sources = run.sources(step)
    handed = run.plan.handed(step.name).keys() <= sources.keys()
    _require(handed, "handoff", "A fact that the step needs was not confirmed.")
    expected = {name: source.sealed.tag for name, source in sources.items()}
    _require(tags == expected, "handoff", "The step's inputs are not the values requested and confirmed.")
    _check_admission(run, step, now, trust)


def _check_admission(run: Run, step: Step, now: datetime, trust: Trust) -> None:
    # A revocation can race a permit or a claim. It takes hold by barring the claim that follows it.
    try:
        run.plan.admit(step.name, signers=trust.qualification, now=now, withdrawn=())
    except Refusal as refusal:
        raise broken("admission", refusal.cause) from None


def _check_outputs(step: Step, acted: Acted) -> None:
    code = step.planned.code
    declared = code.manifest.outputs if code and step.lifecycle.needs_checker and acted.status == "replied" else ()
    required = {output.name for output in declared if output.required}
    fits = required <= acted.outputs.keys() <= {output.name for output in declared}
    _require(fits, "facts", "Its files are not those that the step declares.")


def _check_evidence(run: Run, signed: ReceiptSigned, event: Event[Body]) -> None:
    expected, given = project_evidence(run, event.key_id), signed.evidence
    same = (expected and expected.signed_bytes) == (given and given.signed_bytes)
    sound = given is None or is_signed(event.signer.public_key, given.signed_bytes, given.signature)
    _require(same and sound, "receipt", "Its evidence receipt is not the one that the events give.")


def _check_verdict(run: Run, step: Step, checked: Checked) -> None:
    if checked.verdict != "confirmed":
        _require(not checked.facts and checked.reason is not None, "facts", "It gives facts, or no reason.")
        return
    _require(checked.facts.keys() <= set(step.interface.facts), "facts", "It gives a fact that is undeclared.")
    _require(checked.rank == step.interface.rank, "rank", "It claims another rank than its reads have.")
    try:
        check_rank(checked.rank, run.request.body.terms.policy)
    except Refusal as refusal:
        raise broken("rank", refusal.cause) from None


def _check_continuation(event: Event[Requested], plan: Plan, earlier: Run | None) -> None:
    def require(holds: bool, cause: str) -> None:
        _require(holds, "continuation", cause)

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
    require(_tags(request.inputs) == _tags(earlier.request.body.inputs), "Its inputs are not the same.")
    confirmed = {name: _tags(facts) for name, facts in confirmed_facts(earlier).items()}
    inherited = {name: _tags(facts) for name, facts in request.inherited.items()}
    require(inherited == confirmed, "It does not inherit exactly the steps and facts that were confirmed.")


def _tags(sealed: Mapping[str, Sealed]) -> dict[str, str]:
    return {name: value.tag for name, value in sealed.items()}


def _require(holds: bool, rule: str, cause: str) -> None:
    if not holds:
        raise broken(rule, cause)
