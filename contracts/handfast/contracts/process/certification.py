"""What `certify` holds a parent or a bundle to. All of it can be told from files."""

from collections.abc import Container, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import permutations
from typing import Literal

from pydantic import Field

from handfast.contracts.admission import Signers, check_expected, check_validity
from handfast.contracts.capability.actions import SqlAction
from handfast.contracts.capability.definition import Capability
from handfast.contracts.encoding import Model
from handfast.contracts.flow.capability import FlowCapability
from handfast.contracts.policy import check_rank
from handfast.contracts.process import sources
from handfast.contracts.process.plan import Plan, bundle_changed
from handfast.contracts.process.v0 import ProcessContract
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.qualification.coverage import unchecked_values
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.text import EACH, references, root


class CertifyPolicy(Model):
    """A policy file. Whatever it leaves out is as in `standard`."""

    schema_version: Literal["handfast.policy/v1"] = "handfast.policy/v1"
    read_back: Literal["unchecked", "screen_readback", "independent_readback"] = "screen_readback"
    identity: bool = False  # Each save must first check whose record it is for.
    # `pinned`: those of a process fit its bundles. `live`: and hold now. `required`: and every child has one.
    admissions: Literal["pinned", "live", "required"] = "live"
    min_days_left: int = Field(0, ge=0, le=30)
    fail_on_warning: bool = False


POLICIES = {
    "permissive": CertifyPolicy(read_back="unchecked", admissions="pinned"),
    "standard": CertifyPolicy(),
    "regulated": CertifyPolicy(read_back="independent_readback"),
    "clinical-write": CertifyPolicy(read_back="independent_readback", identity=True),
}


def capability_problems(capability: Capability, policy: CertifyPolicy) -> Iterator[Refusal]:
    if policy.read_back != "unchecked":
        try:
            check_rank(capability.interface.rank, "standard" if policy.read_back == "screen_readback" else "regulated")
        except Refusal as refusal:
            yield refusal
    if not policy.identity:
        return
    if isinstance(capability, FlowCapability):
        saves = (step for step in capability.workflow.all_steps if step.effects or step.risk == "irreversible")
        for step in (step for step in saves if not step.checks_identity):
            cause = f"Its step {step.id[:128]!r} saves without checking whose record is on the screen."
            yield Refusal("policy.no_identity", cause, "Record it again in Flow, with an identifier marked.")
    elif not capability.identity:
        cause = "It saves without first checking whose record it is for."
        yield Refusal("policy.no_identity", cause, "Add an `identity` to its capability.yaml.")


def admission_problems(
    plan: Plan, name: str, policy: CertifyPolicy, *, signers: Signers | None, now: datetime, withdrawn: Container[str]
) -> Iterator[Refusal]:
    """Without `signers`, everything but the signature."""
    step = plan.steps[name]
    if not step.is_capability:
        yield from _code_and_task_problems(plan, name, policy, signers, now, withdrawn)
        return
    if step.admission is None or not isinstance(plan.parent, ProcessContract | ProcessContractV1):
        if policy.admissions == "required":
            yield Refusal("policy.not_admitted", "It has no admission.", "Qualify it, and join it in a process.")
        return
    payload = step.admission.payload
    try:
        check_expected(payload, plan.parent.pins(name))
        if payload.bundle_content_digest != step.bundle_digest:
            raise bundle_changed(name)
        if policy.admissions == "pinned":
            return
        if signers is not None:
            plan.admit(name, signers=signers, now=now, withdrawn=withdrawn)
        check_validity(payload, now)
        if payload.admission_id in withdrawn:
            raise Refusal("admission.revoked", f"Admission {payload.admission_id} is revoked.", "Renew it.")
        _check_days_left(payload.expires_at, now, policy)
    except Refusal as refusal:
        yield refusal


def _code_and_task_problems(
    plan: Plan, name: str, policy: CertifyPolicy, signers: Signers | None, now: datetime, withdrawn: Container[str]
) -> Iterator[Refusal]:
    step = plan.steps[name]
    if step.code and step.code.manifest.source_archive_digest != f"sha256:{step.bundle_digest}":
        yield bundle_changed(name)
        return
    try:
        # The plan holds the key of a code step's signer, if the deployment knows it.
        plan.admit(name, signers=Signers.model_construct({}), now=now, withdrawn=withdrawn)
        if step.code:
            _check_days_left(step.code.admission.payload.expires_at, now, policy)
    except Refusal as refusal:
        about_files = refusal.code.startswith(("admission.digest_mismatch", "policy."))
        if about_files or (policy.admissions != "pinned" and (signers or refusal.code != "admission.untrusted")):
            yield refusal


def _check_days_left(expires_at: str, now: datetime, policy: CertifyPolicy) -> None:
    if (datetime.fromisoformat(expires_at) - now).days < policy.min_days_left:
        cause = f"Its admission expires at {expires_at}, in under {policy.min_days_left} days."
        raise Refusal("policy.expires_soon", cause, "Renew it.")


def value_warnings(capabilities: Mapping[str, Capability]) -> Iterator[Reason]:
    for name, capability in capabilities.items():
        values = [value for value in unchecked_values(capability) if value not in _finding_checked_records(capability)]
        if capability.interface.rank and values:
            cause = f"{name} sends {', '.join(_as_written(values))}, which no effect checks."
            yield Reason(code="certify.unchecked_value", cause=cause, remedy="Expect each in an effect.")


def _as_written(values: list[str]) -> list[str]:
    """As `harmless` and `learn` name them. A list is not named beside its fields."""
    names = [
        name for name in values if not any(other.startswith(f"{name}.") for other in values if name.endswith(EACH))
    ]
    return [name.replace(f".{EACH}", "") for name in names]


def _finding_checked_records(capability: Capability) -> set[str]:
    """The values that identify a record which an effect names, as an email finds the customer of an order."""
    named = {root(name) for effect in capability.effects.values() for name in effect.references()}
    return {name for record, match in capability.identity.items() if record in named for name in references(match)}


def table_warnings(capabilities: Mapping[str, Capability]) -> Iterator[Reason]:
    """Of a table that the action itself writes. If it writes only one, its effects must be showing that one."""
    for name, capability in capabilities.items():
        written = sources.written_by(capability.action) if isinstance(capability.action, SqlAction) else set()
        reads_tables = capability.effects and all(read.kind == "sql" for read in capability.reads.values())
        if reads_tables and len(written) > 1 and (uncovered := sorted(written - sources.all_read_by(capability))):
            cause = f"{name} writes to {', '.join(uncovered)}, which none of its reads names."
            remedy = "Add a read and an effect for each, or a wrong save there would go unseen."
            yield Reason(code="certify.uncovered_table", cause=cause, remedy=remedy)


def type_warnings(plan: Plan) -> Iterator[Reason]:
    """Only a fact that echoes a parameter has a type before it is read. Any fact fits a text."""
    for handoff in plan.graph.handoffs:
        source = plan.steps[handoff.from_child].interface.params.get(handoff.source)
        target = plan.steps[handoff.to_child].interface.params.get(handoff.target)
        if source is None or target is None or target.type in (source.type, "text"):
            continue
        if (source.type, target.type) != ("integer", "decimal"):
            yield Reason(
                code="certify.types_differ",
                cause=f"The handoff {handoff} goes from {source.type} to {target.type}.",
                remedy=f"A value that does not fit stops {handoff.to_child} after {handoff.from_child} has saved.",
            )


def input_warnings(plan: Plan) -> Iterator[Reason]:
    """A misspelt name under `inputs` takes a value that is then dropped, and the run is VERIFIED without it."""
    lists, taken_whole = plan.graph.for_each, {name for child in plan.steps for name in plan.supplied(child)}
    for name, declared in plan.input_types.items():
        unused = [] if name in plan.plain_inputs else [name]
        if name in lists.values() and declared.item:
            taken = {field for child in lists if lists[child] == name for field in plan.item_params(child)}
            fields = () if name in taken_whole else declared.item.fields
            unused = [f"the field {field} of {name}" for field in fields if field not in taken]
        for each in unused:
            cause = f"No step takes or tests {each}, so a value given for it is dropped."
            yield Reason(code="certify.unused_input", cause=cause, remedy="Name it as its step does, or remove it.")


def finding_warnings(plan: Plan, capabilities: Mapping[str, Capability]) -> Iterator[Reason]:
    graph = plan.graph
    tested = (name for conditions in graph.when.values() for name in conditions)
    used = {*(f"{handoff.from_child}.{handoff.source}" for handoff in graph.handoffs), *tested, *graph.outputs}
    for name, capability in capabilities.items():
        if not capability.saves and capability.scope is None:
            cause = f"The look-up {name} has no `scope`, so it takes turns with every step on {capability.system}."
            remedy = "Give it the scope of the saves that change its records."
            yield Reason(code="certify.look_up_unscoped", cause=cause, remedy=remedy)
        for fact in _facts_only_expected(capability):
            if f"{name}.{fact}" in used:
                cause = f"{name}.{fact} is no fact if the record is found, and differs from `expect` in it."
                remedy = "List that field under the effect's `facts`, to get what the record holds."
                yield Reason(code="certify.found_may_differ", cause=cause, remedy=remedy)


def _facts_only_expected(capability: Capability) -> list[str]:
    findable = [effect for effect in capability.effects.values() if effect.if_present == "use"]
    read = {fact for effect in findable for fact in (*effect.facts, *capability.whole_params(effect.match))}
    return sorted({param for effect in findable for param in capability.echoed(effect)} - read)


def scope_warnings(system: str, capabilities: Iterable[Capability]) -> Iterator[Reason]:
    """Only where one changes what another reads. One with no scope has the system to itself, which is always safe."""
    scoped = [capability for capability in capabilities if capability.scope is not None]
    causes: dict[object, str] = {}
    for one, other in permutations(scoped, 2):
        if one.scope != other.scope and (shared := sources.changed_by(one) & sources.all_read_by(other)):
            cause = f"On {system}, {one.name} changes {', '.join(sorted(shared))} under the scope {one.scope}, "
            pair = frozenset([(one.name, one.scope), (other.name, other.scope)])
            causes.setdefault(pair, f"{cause}and {other.name} reads that under {other.scope}.")
    remedy = "Give them one scope. Unless these give the same text for a record, their steps run side by side on it."
    return (Reason(code="certify.scopes_differ", cause=cause, remedy=remedy) for cause in causes.values())
