"""Bad saves made on purpose, to see whether a capability's check notices them."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Literal, TypeAlias

from pydantic import StringConstraints

from handfast.contracts.capability.definition import Capability
from handfast.contracts.encoding import Model
from handfast.contracts.templates.text import STEP_KEY, Bindings, references, root
from handfast.contracts.values import records
from handfast.contracts.values.params import Bound
from handfast.contracts.values.typed import EXACT, Value

Fault: TypeAlias = Literal[
    "skipped",  # Nothing is sent, and success is reported.
    "doubled",  # The save is sent twice.
    "altered",  # It is sent with one value changed.
    "misplaced",  # It is sent for the record that another trial identified.
    "stray",  # It is sent, and so is another save in the same scope.
    "reply_lost",  # It is sent as it should be, and no reply is reported.
]


class Injection(Model):
    """It is part of a logged plan, so it names values and never holds one."""

    fault: Fault
    names: tuple[Annotated[str, StringConstraints(max_length=512)], ...] = ()
    other_run: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")] | None = None

    def __str__(self) -> str:
        return f"altered.{self.names[0]}" if self.fault == "altered" else self.fault


def saves(injection: Injection, capability: Capability, right: Bindings, other: Bindings | None) -> list[Bindings]:
    """What the action is sent with, each time that it is sent."""
    match injection.fault:
        case "skipped":
            return []
        case "reply_lost":
            return [right]
        case "altered":
            return [_altered(capability, right, injection.names)]
        case "doubled" | "stray":  # Under another key, or a system that honours keys would drop it.
            return [right, _altered(capability, right, [STEP_KEY, *injection.names])]
        case "misplaced":
            assert other is not None
            borrowed = {name: other.inputs[name] for name in identifying(capability) if name in other.inputs}
            return [Bindings({**right.inputs, **borrowed}, other.found)]


def identifying(capability: Capability) -> list[str]:
    """The names that say whose record a save is for."""
    return list(dict.fromkeys(references([capability.identity, capability.scope])))


def neighbour(capability: Capability, bindings: Bindings, name: str) -> str:
    """Another value for a parameter that has one."""
    return _altered(capability, bindings, [name]).text(f"{{{name}}}")


def _altered(capability: Capability, bindings: Bindings, names: Sequence[str]) -> Bindings:
    # An input shadows a record's field of the same name, so those are altered here too.
    inputs: dict[str, Bound] = dict(bindings.inputs)
    for name in names:
        head, _, field = name.partition(".")
        if name in inputs:
            inputs[name] = _other(inputs[name], _choices(capability, name))
        elif isinstance(items := inputs.get(head), list) and items and isinstance(first := items[0], dict):
            inputs[head] = [{**first, field: _other(first.get(field))}, *items[1:]]
        else:
            inputs[name] = _other(Value.of(records.field(bindings.found.get(head), field)))
    return Bindings(inputs, bindings.found)


def _choices(capability: Capability, name: str) -> list[str]:
    codes: Mapping[str, str] = capability.codes.get(root(name), {})
    return list(codes.values() if name.endswith(".code") else codes)


def _other(bound: Bound, choices: Sequence[str] = ()) -> Bound:
    """A neighbouring value of the same type and shape, which a system is likely to accept."""
    if isinstance(bound, list) and bound:
        return [_other(bound[0]), *bound[1:]]
    if not isinstance(bound, Value):
        return bound
    text = bound.text
    if others := [str(choice) for choice in choices if choice != text]:
        return Value(bound.type, others[0])
    match bound.type:
        case "integer" | "decimal":
            text = format(EXACT.add(Decimal(text), 1), "f")
        case "boolean":
            text = "false" if text == "true" else "true"
        case "date" | "datetime":
            day = date.fromisoformat(text[:10])
            text = (day + timedelta(days=1 if day.day == 1 else -1)).isoformat() + text[10:]
        case "text" if text[-1:] in tuple("0123456789"):
            text = text[:-1] + str((int(text[-1]) + 1) % 10)
        case "text":
            text = text[:-1] + ("y" if text[-1:] in ("x", "X") else "x")
    return Value(bound.type, text)
