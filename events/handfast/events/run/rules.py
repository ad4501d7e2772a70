"""Which events may join a run. Services and auditors hold every entry to these same rules.

A rule looks only at an event's causes, never at what else has happened since. Honest services
race, so an event can be late, and then it is applied to no effect; it is not thereby forged.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import get_args

from handfast.contracts.capability.actions import Meaning
from handfast.contracts.keys import is_signed
from handfast.contracts.outcomes import AS_PLANNED
from handfast.contracts.policy import check_rank
from handfast.contracts.process.items import MAX_ITEMS, position_of
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, Trust
from handfast.events.log.bodies import (
    Acted,
    Answered,
    Asked,
    BaselineTaken,
    Body,
    Checked,
    Claimed,
    Delivered,
    Doubted,
    Erased,
    Extended,
    Found,
    Inquired,
    Permitted,
    PlanLogged,
    ReceiptSigned,
    Rechecked,
    Requested,
    Resolved,
    Shared,
    Waited,
    tags,
)
from handfast.events.log.signing import Event, broken
from handfast.events.log.slots import MAX_ATTEMPTS, NONE, OF_ATTEMPT, Address
from handfast.events.run import skips
from handfast.events.run.attempts import Attempt
from handfast.events.run.causes import causes
from handfast.events.run.continuations import check_continuation
from handfast.events.run.evidence import project_evidence
from handfast.events.run.state import Run
from handfast.events.run.steps import Step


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
    is_new = request.corrected or request.batch or request.given_by or request.caller
    needs = 2 if is_new else plan.body.plan.log_version
    _require(request.version >= needs, "shape", "It is of a version that cannot run its plan.")
    items = {name for name in plan.body.plan.step_names(request.inputs) if position_of(name)}
    given = {name for name in request.inputs if position_of(name)}
    _require(items == given and len(items) <= MAX_ITEMS, "shape", "Its items are not those of its plan's lists.")
    if request.continues is None:
        _require(not (request.inherited or request.corrected), "continuation", "It inherits, but continues no run.")
    else:
        check_continuation(event, plan.body.plan, earlier)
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
    elif isinstance(body, Delivered):
        _require(run.statement is not None and bool(run.plan.graph.outputs), "order", "The run has no outputs yet.")
        _require((body.outputs is None) != (body.withheld is None), "shape", "It must either deliver or withhold.")
    elif isinstance(body, Erased):
        closed = run.ended and not any(step.unresolved and not step.doubts for step in run.steps.values())
        _require(closed, "erasure", "The run was still open, or awaited reconciliation.")
    elif isinstance(body, Shared):
        _require(body.batch is None, "shape", "It is of a run, and names a batch.")
        serves = all(map(event.signer.serves, run.systems))
        _require(serves, "system", "It is signed by a key that does not serve every system in the run's plan.")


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
    if address.slot in OF_ATTEMPT and address.mark and not (run.version > 1 and step and step.lifecycle.reads_back):
        return False
    return address.step == NONE or (step is not None and step.interface.system == address.system)


def check_resolution(step: Step, resolution: Resolved, mark: str) -> None:
    """Refuse a person's finding that the verifier's own read does not bear out."""
    if resolution.finding == "handled_outside":
        return
    if step.lifecycle.is_reconciled_by_a_read:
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
    if resolution.accepts and resolution.accepts != read.other_changes:
        cause = "The read now differs otherwise than in the changes that were to be accepted."
        raise Refusal("reconcile.changes_differ", cause, "Look at the differences again, then answer.")
    if resolution.finding == "saved" and read.verdict != "confirmed" and not resolution.accepts:
        remedy = "Correct the record and try again, or answer `--not-saved` or `--handled-outside`."
        if read.other_changes:
            remedy = "The save itself is right. If the other changes are too, add `--accept-other-changes`."
        raise Refusal("reconcile.not_confirmed", f"The verifier does not confirm the save. {found}", remedy)
    if resolution.finding == "not_saved" and (read.verdict != "refuted" or read.traces):
        remedy = "Answer `--saved`, or remove what was saved and try again, or answer `--handled-outside`."
        raise Refusal("reconcile.not_absent", f"The verifier cannot see that nothing was saved. {found}", remedy)


def _check_step(run: Run, step: Step, event: Event[Body], trust: Trust) -> None:
    terms = run.request.body.terms
    attempt = (step.attempt_at(event.address.mark) if event.address.slot in OF_ATTEMPT else None) or step.attempt
    match event.body:
        case Asked(inputs=asked):
            _require(run.asks(step), "approval", "The step waits for no person.")
            _check_start(run, step, asked, event.time, trust)
        case Answered():
            assert step.ask is not None
            _require(event.time < run.last_moment_to_answer(step.ask), "approval", "The question had expired.")
            same_person = run.chose_inputs(event.signer.holder)
            _require(not (terms.separate_approver and same_person), "approval", "The submitter answered.")
        case Permitted(inputs=inputs, scope=scope):
            _check_start(run, step, tags(inputs), event.time, trust)
            _require((scope is None) == (step.interface.scope is None), "scope", "It is not scoped as planned.")
            if step.ask and step.answer and step.answer.digest in event.body.causes:
                in_time = event.time < run.last_moment_to_answer(step.ask)
                _require(step.answer.body.approved and in_time, "approval", "The save was not approved.")
        case BaselineTaken(snapshot=inline, snapshot_digest=stored):
            _require((inline is None) != (stored is None), "shape", "It must hold one snapshot.")
            _require(not run.only_looks(step, attempt), "approval", "Its permit is only for a look.")
        case Claimed() as claimed:
            _check_claim(run, step, attempt, claimed, event, trust)
        case Acted(status=status, model_calls=calls, reason=reason):
            assert attempt.claim is not None
            _require(attempt.started, "order", "The step was withheld.")
            _require(status == "lost" or event.key_id == attempt.claim.key_id, "role", "Another key claimed it.")
            _require(status != "withheld" or reason is not None, "shape", "It withholds with no reason.")
            declared = status not in get_args(Meaning) or status in step.interface.meanings
            _require(declared, "shape", "It gives a reply a meaning that the capability does not declare.")
            _check_outputs(step, event.body)
            if status == "lost":
                known = None if step.interface.may_call_models else 0
                _require(calls == known, "model_calls", "Only the executor can count model calls.")
            elif attempt.barred and status != "withheld":
                raise broken("barred", f"The executor acted, though the log forbade it. {attempt.barred.cause}")
        case Checked() as checked:
            asked_for = isinstance(checked, Rechecked)  # A restore can put a step in doubt before it is withheld.
            _require(
                asked_for or attempt.status != "withheld", "order", "Nothing was sent, so there is nothing to check."
            )
            _check_verdict(run, step, checked)
            if checked.pause:
                may = not asked_for and checked.unchanged and checked.verdict != "confirmed"
                _require(may and may_try_again(run, step, attempt), "attempt", "The save may have landed.")
                _require(not checked.pause.is_for_scope, "attempt", "A step that was sent keeps its scope.")
        case Waited(after_action=after_action, pause=pause):
            _require(run.version > 1 and (after_action or pause is not None), "shape", "It is no wait of this run.")
            is_reader = event.signer.role == Role.VERIFIER
            _require(is_reader or not after_action, "role", "Only the verifier reads after the action.")
        case Extended():
            _require(step.claim is not None and event.key_id == step.claim.key_id, "role", "Another key claimed it.")
        case Doubted():
            _require(step.is_journaled, "order", "The step can have had no effect.")
        case Inquired():
            _require(step.ever_in_doubt, "order", "The step is not in doubt.")
        case Resolved(finding=finding, accepts=str()) if finding != "saved" or not step.lifecycle.reads_back:
            raise broken("shape", "Other changes are accepted only with a save that a read confirms.")
        case Resolved(finding="handled_outside"):
            has_stopped = step.outcome not in (None, *AS_PLANNED) or bool(step.doubts)
            _require(has_stopped, "order", "The step has not stopped.")
        case Resolved() as resolution:
            _require(step.ever_in_doubt, "order", "The step is not in doubt.")
            try:
                check_resolution(step, resolution, event.address.mark)
            except Refusal as refusal:
                raise broken("resolution", refusal.cause) from None


def may_try_again(run: Run, step: Step, attempt: Attempt) -> bool:
    """Whether another attempt may follow an action that has left no trace."""
    is_busy = attempt.status == "busy" and step.was_not_taken(attempt)
    has_room = run.version > 1 and attempt.number < MAX_ATTEMPTS
    return has_room and step.interface.one_request and (is_busy or attempt.status == "unreachable")


def _check_claim(run: Run, step: Step, attempt: Attempt, claim: Claimed, event: Event[Body], trust: Trust) -> None:
    _require(len(claim.variants) == 1, "shape", "It must either start or withhold.")
    _require(not step.inherited, "order", "The step was done in an earlier run.")
    if claim.withheld:
        return
    if claim.nonce is not None:
        actor = step.lifecycle.actor
        _require(event.signer.role == actor, "role", f"Only the {actor} may claim it.")
        _check_admission(run, step, event.time, trust)
        return
    by = (Role.ADMISSION,) if claim.skipped is not None else (Role.VERIFIER, *[Role.EXECUTOR] * bool(claim.pause))
    _require(event.signer.role in by, "role", f"Only the {by[0]} may say this.")
    _require(run.version > 1, "shape", "It is of a later version than its run.")
    sent_before = step.sent_before(attempt) is not None
    has_room = step.lifecycle.reads_back and attempt.number < MAX_ATTEMPTS
    if claim.skipped is not None:
        _check_skip(run, step, claim.skipped)
    elif claim.found:
        _require(step.lifecycle.finds and not sent_before, "found", "This step cannot end on a record that it finds.")
        _check_facts(run, step, claim.found)
    elif claim.absent:
        _require(has_room and run.only_looks(step, attempt), "attempt", "Its permit was not for a look.")
    elif claim.pause:
        _require(has_room, "attempt", "No further attempt can follow.")
        _require(not (sent_before and claim.pause.is_for_scope), "attempt", "A step that was sent keeps its scope.")
    else:
        _require(sent_before, "attempt", "Nothing was sent that could have left a trace.")


def _check_skip(run: Run, step: Step, tested: Mapping[str, str]) -> None:
    """Only a disclosure can show whether the values met the test. The log shows which values they were."""
    _require(run.is_ready(step), "order", "A predecessor had not ended in a way that lets this step start.")
    _require(not step.was_permitted and step.ask is None, "when", "The step had already begun.")
    may_skip = skips.should_run(run, step) is not True and not skips.undecidable(run, step)
    _require(may_skip, "when", "Nothing lets this step be skipped.")
    _require(skips.item_before_ran(run, step) is not True, "when", "The item before it ran, on the same test.")
    expected = {name: source.sealed.tag for name, source in skips.tested(run, step).items()}
    _require(tested == expected, "when", "It does not name the values that the step's `when` tests.")


def _check_start(run: Run, step: Step, given: Mapping[str, str], now: datetime, trust: Trust) -> None:
    _require(not step.inherited, "order", "The step was done in an earlier run.")
    _require(run.is_ready(step), "order", "A predecessor had not ended in a way that lets this step start.")
    is_due = skips.should_run(run, step) is not False and not skips.undecidable(run, step)
    _require(is_due and skips.item_before_ran(run, step) is not False, "when", "The step had to be skipped or stopped.")
    _require(not skips.lacking(run, step), "handoff", "A fact that the step needs was not confirmed.")
    expected = {name: source.sealed.tag for name, source in run.sources(step).items()}
    _require(given == expected, "handoff", "The step's inputs are not the values requested and confirmed.")
    _check_admission(run, step, now, trust)


def _check_admission(run: Run, step: Step, now: datetime, trust: Trust) -> None:
    # A revocation can race a permit or a claim. It takes hold by barring the claim that follows it.
    try:
        run.plan.admit(step.child, signers=trust.qualification, now=now, withdrawn=())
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
    confirmed = checked.verdict == "confirmed"
    _require(confirmed or checked.reason is not None, "facts", "It gives no reason.")
    if confirmed or checked.other_changes:
        _check_facts(run, step, checked)
    else:
        _require(not checked.facts, "facts", "It gives facts that it does not confirm.")


def _check_facts(run: Run, step: Step, read: Checked | Found) -> None:
    _require(read.facts.keys() <= set(step.interface.facts), "facts", "It gives a fact that is undeclared.")
    _require(read.rank == step.interface.rank, "rank", "It claims another rank than its reads have.")
    try:
        check_rank(read.rank, run.request.body.terms.policy)
    except Refusal as refusal:
        raise broken("rank", refusal.cause) from None


def _require(holds: bool, rule: str, cause: str) -> None:
    if not holds:
        raise broken(rule, cause)
