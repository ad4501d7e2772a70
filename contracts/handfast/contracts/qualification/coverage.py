"""What a capability's check covers: which bad saves to try on it, and what each result shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from handfast.contracts.capability.definition import Capability
from handfast.contracts.flow.capability import FlowCapability
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.qualification.cases import BROKEN_WORD, Case, Observed
from handfast.contracts.qualification.injection import Injection, identifying
from handfast.contracts.templates.text import EACH, STEP_KEY, TEXT, Bindings, references, root
from handfast.contracts.values.typed import Value

NOTHING_TO_INJECT_INTO = (
    "No bad save could be made, because every case now finds its record. "
    "Put `{trial}` in a value under `match`, in a case with `expect: verified`."
)


class NormalSave(NamedTuple):
    """A trial that was confirmed."""

    case: Case
    texts: dict[str, str]
    bindings: Bindings
    run_id: str


def injections(capability: Capability, normal: Sequence[NormalSave]) -> Iterator[tuple[NormalSave, Injection]]:
    """Every fault that can be made of this capability, each with a trial to make it in."""
    if not capability.saves:
        yield from _each_altered(normal, partial(_values_only_asked_for, capability))
    elif normal:
        yield from _bad_saves(capability, normal)


def _each_altered(
    normal: Sequence[NormalSave], values: Callable[[Bindings], Iterable[str]]
) -> Iterator[tuple[NormalSave, Injection]]:
    altered: set[str] = set()
    for save in normal:  # An optional value may be given in only one of the cases.
        for name in values(save.bindings):
            if name not in altered:
                altered.add(name)
                yield save, Injection(fault="altered", names=(name,))


def _bad_saves(capability: Capability, normal: Sequence[NormalSave]) -> Iterator[tuple[NormalSave, Injection]]:
    first, whose = normal[0], identifying(capability)
    yield first, Injection(fault="skipped")
    yield first, Injection(fault="reply_lost")
    yield from _each_altered(normal, partial(_values_sent, capability))
    if any(root(name) in (*whose, *capability.identity) for name in capability.action.references()):
        for other in normal:
            if any(other.case.params.get(name) != first.case.params.get(name) for name in whose):
                yield first, Injection(fault="misplaced", other_run=other.run_id)
                break
    naming = _naming_new_records(capability)
    if naming is not None or any(effect.add or effect.subtract for effect in capability.effects.values()):
        yield first, Injection(fault="doubled")  # Setting a field twice leaves nothing wrong to find.
    if names := [
        name for name in _values_sent(capability, first.bindings) if name in (naming or ()) and name not in whose
    ]:
        yield first, Injection(fault="stray", names=tuple(names))


def gap_shown(injection: Injection, capability: Capability, seen: Observed) -> str | None:
    """What a trial with this fault shows to be wrong with the check. None if nothing."""
    passed, fault = seen.outcome == StepOutcome.VERIFIED, injection.fault
    system_refused, sent_twice = seen.reply in ("failed", "refused"), fault in ("doubled", "stray")
    reads = f"The read {' and '.join(f'`{name}`' for name in _effect_reads(capability))}"
    waiver = _waiver(injection)
    # Of two saves, the first changed the records. The second is at fault only if the check then saw more.
    if seen.breaks_authors_word and not (sent_twice and passed):
        return BROKEN_WORD
    if obstacle := _obstacle(injection, seen):
        return f"The fault `{injection}` could not be made, because {obstacle}."
    if fault == "reply_lost":
        return None if passed else "A right save was not confirmed once its reply was lost."
    if fault == "altered":
        (name,) = injection.names
        if passed:
            cause = f"The check does not cover `{name}`: it passed a save with that value altered."
            return f"{cause} Expect it in an effect. {waiver}"
        if system_refused and name in unchecked_values(capability):
            return f"The system refused an altered `{name}`, and no effect would have checked it. {waiver}"
    if not passed or (system_refused and sent_twice):
        return None
    return {
        "skipped": f"{reads} passed a save that was never sent.",
        "doubled": f"{reads} does not show a duplicate: it passed a save that was sent twice. {waiver}",
        "stray": f"{reads} is too narrow: it missed a second record saved in the same scope. {waiver}",
        "misplaced": f"{reads} passed a save made to another record. Match on the identified one. {waiver}",
    }[fault]


def gap_in_look_up(injection: Injection, seen: Observed, *, same_answer: bool) -> str | None:
    if same_answer:
        cause = f"The look-up does not cover `{injection.names[0]}`: it gave the same answer with that value altered."
        return f"{cause} Match it under `identity`. {_waiver(injection)}"
    if not seen.found and not (seen.code or "").startswith("identity."):
        return f"The fault `{injection}` could not be made, because the read failed. {_waiver(injection)}"
    return None


def _obstacle(injection: Injection, seen: Observed) -> str | None:
    if seen.found:
        return "the step found its record there already"
    if seen.reply == "busy":
        return "the system was busy, and a trial does not wait"
    # A system that refuses the wrong save was sent it. One that refuses the right save was not.
    wrong_save_refused = seen.reply == "refused" and injection.fault in ("altered", "misplaced")
    if seen.outcome == StepOutcome.HALTED_BEFORE_EFFECT and not wrong_save_refused:
        return "the step stopped before saving"
    return None


def _waiver(injection: Injection) -> str:
    return f"If that does no harm here, list `{injection}` under `harmless` in the cases."


def unchecked_values(capability: Capability) -> list[str]:
    """The values that the action sends, and that no effect or read names."""
    if isinstance(capability, FlowCapability):
        checked = set(capability.interface.facts)
    else:
        effects = capability.effects.values()
        checked = {name for each in effects for name in (*each.references(), *capability.reads[each.read].references())}
    covered = {STEP_KEY, *(_value_behind(capability, name) for name in checked)}
    sent = dict.fromkeys(capability.action.references())
    return [name for name in sent if _value_behind(capability, name) not in covered]


def _value_behind(capability: Capability, name: str) -> str:
    """A number's `.text` and a file's `.path` are ways to send that value. An item's field may have such a name."""
    value, _, way = name.rpartition(".")
    return value if way in (TEXT, "path") and root(value) in capability.params and not value.endswith(EACH) else name


def _values_sent(capability: Capability, bindings: Bindings) -> Iterator[str]:
    """A list counts once for each field of its items."""
    sent = [_without_text(capability, name) for name in capability.action.references()]
    for name in dict.fromkeys(name.partition(f".{EACH}")[0] for name in sent):
        bound = bindings.inputs.get(name)
        if isinstance(bound, Value) and bound.type == "file":
            continue  # It has no neighbouring value to send instead.
        if isinstance(bound, list) and bound and isinstance(bound[0], dict):
            fields = [field for field, value in bound[0].items() if value]
            yield from (f"{name}.{field}" for field in fields if name in sent or f"{name}.{EACH}.{field}" in sent)
        elif name != STEP_KEY and (bound or (name not in bindings.inputs and root(name) in capability.identity)):
            yield name


def _without_text(capability: Capability, name: str) -> str:
    """`{amount.text}` sends the amount."""
    bare = name.removesuffix(f".{TEXT}")
    return bare if capability.is_input(bare) and not bare.endswith(EACH) else name


def _values_only_asked_for(capability: Capability, bindings: Bindings) -> list[str]:
    """The parameters in a look-up's reads that `identity` does not match. Many APIs ignore an unknown filter."""
    matched = set(map(root, references(capability.identity)))
    asked = (root(name) for read in capability.reads.values() for name in read.references())
    scalars = {name for name, param in capability.params.items() if param.is_scalar and bindings.inputs.get(name)}
    return [name for name in asked if name in scalars - matched]


def _naming_new_records(capability: Capability) -> set[str] | None:
    """The names by which the records that a save creates are matched. None if it creates none."""
    if isinstance(capability, FlowCapability):
        written = [each for each in capability.workflow.effects if each.kind != "field_equals" and each.expected_count]
        return {item.param for each in written for item in each.expressions if item.param} if written else None
    created = [effect for effect in capability.effects.values() if effect.change == "created" and effect.exact]
    return {name for effect in created for name in references(effect.match) if "." not in name} if created else None


def _effect_reads(capability: Capability) -> list[str]:
    return list(dict.fromkeys(effect.read for effect in capability.effects.values())) or ["records"]
