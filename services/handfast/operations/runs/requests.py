"""Puts a run's request in the log: its plan once, then its keys, then its sealed inputs."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from handfast.contracts.encoding import sha256
from handfast.contracts.keys import PrivateKey
from handfast.contracts.policy import Terms
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import PlanLogged, Requested
from handfast.events.log.slots import Address, Slot
from handfast.events.log.versions import not_upgraded
from handfast.events.run.continuations import changed_inputs
from handfast.events.run.inheritance import inherited_facts
from handfast.events.run.sealing import Opened, RunKeys, Secret
from handfast.events.run.state import Run, continuation_id
from handfast.operations.runs.persons import as_person
from handfast.operations.session import StrPath
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_forever
from handfast.services.runtime.writes import refused_if_full
from handfast.services.site.keyring import read_key

# Whose key signs and opens: a key, the path of one, or None for the deployment's own person key.
Person: TypeAlias = PrivateKey | StrPath | None


class Inputs(NamedTuple):
    values: dict[str, Opened]
    tag: str  # By which a key that is given again is seen to be for the same work.
    pieces: tuple[str, ...]  # What their files occupy in the object store.


def acting_as(node: Node, person: Person) -> Node:
    return as_person(node, person if person is None or isinstance(person, PrivateKey) else read_key(Path(person)))


async def request(
    node: Node,
    run_id: str,
    plan: Plan,
    terms: Terms,
    texts: Mapping[str, str],
    inputs_tag: str,
    files: Mapping[str, str] | None = None,
    batch: str | None = None,
    given_by: str | None = None,
    caller: str | None = None,
) -> None:
    """Offer the request for its slot. If the run exists by then, the earlier request stands.

    `files` names the inputs that are paths, each with the digest that its file must have.
    """
    from handfast.operations.runs.inputs import to_seal  # It brings the bundles' readers, which `status` never needs.

    _check_may_request(node, Role.SUBMITTER, plan)
    if caller and node.store.version < 2:
        raise not_upgraded("A request over HTTP")
    values, pieces = await to_seal(node.store, plan, texts, files or {})
    inputs = Inputs(values, inputs_tag, pieces)
    await _append(node, Role.SUBMITTER, run_id, plan, terms, inputs, batch=batch, given_by=given_by, caller=caller)


async def inputs_of(node: Node, run: Run) -> Inputs:
    """With their salts, so that their tags show that a continuation has the same."""
    secret, body = await node.secret(Role.PERSON, run), run.request.body
    return Inputs({name: secret.open(sealed) for name, sealed in body.inputs.items()}, body.inputs_tag, body.pieces)


async def request_continuation(
    node: Node, earlier: Run, plan: Plan, terms: Terms, corrected: Inputs | None = None
) -> None:
    """Carry a run's inputs and confirmed facts over."""
    _check_may_request(node, Role.PERSON, plan)
    secret = await node.secret(Role.PERSON, earlier)
    facts = {
        step: {name: secret.for_step(step).open(sealed) for name, sealed in confirmed.items()}
        for step, confirmed in inherited_facts(earlier).items()
    }
    inputs = corrected or await inputs_of(node, earlier)
    await _append(node, Role.PERSON, continuation_id(earlier.id), plan, terms, inputs, earlier, facts)


def _check_may_request(node: Node, role: Role, plan: Plan) -> None:
    for step in plan.steps.values():
        node.signer(role, step.interface.system)
    if plan.log_version > node.store.version:
        raise not_upgraded("A process with look-ups, conditions, lists, outputs, labels or replies that have a meaning")


async def _append(
    node: Node,
    role: Role,
    run_id: str,
    plan: Plan,
    terms: Terms,
    inputs: Inputs,
    earlier: Run | None = None,
    facts: Mapping[str, Mapping[str, Opened]] | None = None,
    batch: str | None = None,
    given_by: str | None = None,
    caller: str | None = None,
) -> None:
    plan_at, plan_digest = await log_plan(node, role, plan)
    secret, trusted = Secret.generate(), node.keys.trust().keys
    holders = {name: key for name, key in trusted.items() if name not in node.ledger.withdrawn}
    submitter = earlier.submitter if earlier else node.ledger.trust.keys[node.signer(role).id].holder
    sealed = RunKeys.seal(secret, plan, holders, submitter)
    keys = sealed.model_dump_json().encode()
    values = {name: secret.seal(value) for name, value in inputs.values.items()}
    body = Requested(
        causes=(plan_digest,),
        version=node.store.version,
        plan_at=plan_at,
        terms=terms,
        inputs=values,
        inputs_tag=inputs.tag,
        keys_at=await retry_forever(partial(_put_keys, node, run_id, keys)),
        keys_digest=sha256(keys),
        pieces=inputs.pieces,
        continues=earlier.id if earlier else None,
        inherited={
            step: {name: secret.for_step(step).seal(value) for name, value in confirmed.items()}
            for step, confirmed in (facts or {}).items()
        },
        corrected=changed_inputs(earlier, values) if earlier else (),
        batch=batch,
        given_by=given_by,
        caller=caller,
    )
    node.keep_keys(body.keys_digest, sealed)
    await node.append(role, Address(Slot.REQUEST, run_id), body)


async def _put_keys(node: Node, run_id: str, keys: bytes) -> int:
    with refused_if_full():
        return await node.store.put_keys(run_id, keys)


async def log_plan(node: Node, role: Role, plan: Plan) -> tuple[int, str]:
    """Where the plan is in the log, and its event's digest. If junk holds its slot, the next one serves."""
    for attempt in range(100):
        if event := node.ledger.logged(plan):
            return event.seq, event.digest
        address = Address(Slot.PLAN, mark=f"{plan.digest}-{attempt}")
        seq = await node.append(role, address, PlanLogged(plan=plan))
        node.ledger.load_plan(seq, await retry_forever(partial(node.follower.entry_at, seq)))
    raise Refusal("log.rejected_entry", "Junk holds every slot of this plan.", "Find out who writes it.")
