"""What a campaign leaves in the system."""

from collections.abc import Iterator

from handfast.contracts.capability.definition import Capability
from handfast.contracts.encoding import Model
from handfast.contracts.qualification.injection import Injection, saves
from handfast.contracts.templates.text import STEP_KEY, Bindings
from handfast.contracts.values.records import dump_exact
from handfast.contracts.values.typed import Value

_NOT_TAKEN = (None, "refused", "busy", "unreachable", "withheld")


class LeftBehind(Model):
    """One save, or the records of a trial whose cleanup failed. It holds values, so it is no part of the evidence."""

    case: str
    injected: str | None = None
    run_id: str | None = None
    values: dict[str, str]  # As they were sent.
    note: str


def saves_left(
    injection: Injection,
    capability: Capability,
    right: Bindings,
    other: Bindings | None,
    *,
    reply: str | None,
    is_cleaned_up: bool,
) -> Iterator[tuple[dict[str, str], str]]:
    """By what was sent, and not by a read: a wrong save can land where no read looks. `reply` is to the last one."""
    sent = saves(injection, capability, right, other) if reply else []
    for number, bindings in enumerate(sent, 1):
        is_right, is_last = bindings is right, number == len(sent)
        if (is_last and reply in _NOT_TAKEN) or (is_right and is_cleaned_up):
            continue
        note = "A right save." if is_right else "A second save." if number > 1 else "A wrong save."
        if is_last and reply == "failed":
            note += " The system answered with an error, so it may not be there."
        elif is_cleaned_up:
            note += " The cleanup, which ran with the right values, may have removed it."
        yield _values(capability, bindings), note


def _values(capability: Capability, bindings: Bindings) -> dict[str, str]:
    names = [name for name in capability.action.references() if name != STEP_KEY] or list(capability.params)
    cells = {
        name: bindings.json(f"{{{name}}}") for name in names if name in bindings.inputs or _is_found(name, bindings)
    }
    return {
        name: value.text if (value := Value.of(cell)) else dump_exact(cell).decode()
        for name, cell in cells.items()
        if cell is not None
    }


def _is_found(name: str, bindings: Bindings) -> bool:
    return name.partition(".")[0] in bindings.found
