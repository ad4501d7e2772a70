"""What a capability's check covers: which bad saves to try on it, and what each result shows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from handfast.contracts.capability.definition import Capability
from handfast.contracts.flow.capability import FlowCapability
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.qualification.campaign import Case
from handfast.contracts.qualification.injection import Injection, identifying
from handfast.contracts.templates.text import STEP_KEY, Bindings, references, root
from handfast.contracts.values.typed import Value


class NormalSave(NamedTuple):
    """A trial that was confirmed."""

    case: Case
    bindings: Bindings
    run_id: str


def injections(capability: Capability, normal: Sequence[NormalSave]) -> Iterator[tuple[Case, Injection]]:
    """Every fault that can be made of this capability's save, each with a case to make it in."""
    first, whose = normal[0], identifying(capability)
    yield first.case, Injection(fault="skipped")
    yield first.case, Injection(fault="reply_lost")
    altered: set[str] = set()
    for save in normal:  # An optional value may be given in only one of the cases.
        for name in _values_sent(capability, save.bindings):
            if name not in altered:
                altered.add(name)
                yield save.case, Injection(fault="altered", names=(name,))
    if any(root(name) in (*whose, *capability.identity) for name in capability.action.references()):
        for other in normal:
            if any(other.case.params.get(name) != first.case.params.get(name) for name in whose):
                yield first.case, Injection(fault="misplaced", other_run=other.run_id)
                break
    naming = _naming_new_records(capability)
    if naming is not None or any(effect.add or effect.subtract for effect in capability.effects.values()):
        yield first.case, Injection(fault="doubled")  # Setting a field twice leaves nothing wrong to find.
    if names := [
        name for name in _values_sent(capability, first.bindings) if name in (naming or ()) and name not in whose
    ]:
        yield first.case, Injection(fault="stray", names=tuple(names))


def gap_shown(
    injection: Injection, capability: Capability, outcome: StepOutcome, *, system_refused: bool
) -> str | None:
    """What a trial with this fault shows to be wrong with the check. None if nothing."""
    passed, fault = outcome == StepOutcome.VERIFIED, injection.fault
    reads = f"The read {' and '.join(f'`{name}`' for name in _effect_reads(capability))}"
    waiver = f"If that does no harm here, list `{injection}` under `harmless` in the cases."
    if outcome == StepOutcome.HALTED_BEFORE_EFFECT:
        return f"The fault `{injection}` could not be made, because the step stopped before saving."
    if fault == "reply_lost":
        return None if passed else "A right save was not confirmed once its reply was lost."
    if fault == "altered":
        (name,) = injection.names
        if passed:
            cause = f"The check does not cover `{name}`: it passed a save with that value altered."
            return f"{cause} Expect it in an effect. {waiver}"
        if system_refused and name in unchecked_values(capability):
            return f"The system refused an altered `{name}`, and no effect would have checked it. {waiver}"
    if not passed or (system_refused and fault in ("doubled", "stray")):
        return None
    return {
        "skipped": f"{reads} passed a save that was never sent.",
        "doubled": f"{reads} does not show a duplicate: it passed a save that was sent twice. {waiver}",
        "stray": f"{reads} is too narrow: it missed a second record saved in the same scope. {waiver}",
        "misplaced": f"{reads} passed a save made to another record. Match on the identified one. {waiver}",
    }[fault]


def unchecked_values(capability: Capability) -> list[str]:
    """The values that the action sends, and that no effect or read names."""
    if isinstance(capability, FlowCapability):
        checked = set(capability.interface.facts)
    else:
        effects = capability.effects.values()
        checked = {name for each in effects for name in (*each.references(), *capability.reads[each.read].references())}
    return [name for name in dict.fromkeys(capability.action.references()) if name not in {STEP_KEY, *checked}]


def _values_sent(capability: Capability, bindings: Bindings) -> Iterator[str]:
    """A list counts once for each field of its items."""
    for name in dict.fromkeys(capability.action.references()):
        bound = bindings.inputs.get(name)
        if isinstance(bound, Value) and bound.type == "file":
            continue  # It has no neighbouring value to send instead.
        if isinstance(bound, list) and bound and isinstance(bound[0], dict):
            yield from (f"{name}.{field}" for field, value in bound[0].items() if value)
        elif name != STEP_KEY and (bound or (name not in bindings.inputs and root(name) in capability.identity)):
            yield name


def _naming_new_records(capability: Capability) -> set[str] | None:
    """The names by which the records that a save creates are matched. None if it creates none."""
    if isinstance(capability, FlowCapability):
        written = [each for each in capability.workflow.effects if each.kind != "field_equals" and each.expected_count]
        return {item.param for each in written for item in each.expressions if item.param} if written else None
    created = [effect for effect in capability.effects.values() if effect.change == "created" and effect.exact]
    return {name for effect in created for name in references(effect.match) if "." not in name} if created else None


def _effect_reads(capability: Capability) -> list[str]:
    return list(dict.fromkeys(effect.read for effect in capability.effects.values())) or ["records"]
