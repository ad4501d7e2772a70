"""Which records an effect is about, and what it should make of them."""

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.effects import Effect, Fields, Pattern, comparison
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings, references, root
from handfast.contracts.values import records
from handfast.contracts.values.records import Record, Table
from handfast.contracts.values.typed import EXACT, Value, number


def picking(effect: Effect, items: list[Bindings], table: Table) -> list[Pattern]:
    return [Pattern(effect.match, each, table, picking=True) for each in items]


def matching(read: str, table: Table, patterns: list[Pattern]) -> list[list[str]]:
    """For each pattern, the keys of the records that match it."""
    matches: list[list[str]] = [[] for _ in patterns]
    for key in table.rows:
        record = table[key]
        for pattern, keys in zip(patterns, matches, strict=True):
            if (holds := pattern.holds(record)) is None:
                unclear = ", ".join(path for path, same in pattern.answers(record) if same is None)
                cause = (
                    f"In the read `{read}`, a field is not one value of its declared type, "
                    "so a record may or may not match."
                )
                remedy = (
                    f"Check the type of {unclear}, or say how it is held under the read's `stored_as`. "
                    "Pick from a list as in `identifier[system=urn:mrn].value`."
                )
                raise Refusal("baseline.unclear", cause, remedy)
            if holds:
                keys.append(key)
    return matches


def fillable(templates: object, capability: Capability, bindings: Bindings) -> bool:
    """False while the templates name the record of an effect that is not confirmed."""
    of_effects = (name for name in references(templates) if root(name) in capability.effects)
    return all(capability.is_input(name) or root(name) in bindings.found for name in of_effects)


def updates(effect: Effect, bindings: Bindings) -> Fields:
    """The fields that an update sets. One whose optional parameter is absent must stay as it was."""
    return {path: template for path, template in effect.expect.items() if not bindings.left_out(template)}


def moved_to(effect: Effect, table: Table, path: str, old: Record, bindings: Bindings) -> Value | None:
    """Where a balance should end, or None if it or its amount is not a number."""
    start = comparison(table, path).amount(records.field(old, path))
    amount = number(bindings.text((effect.add | effect.subtract)[path]))
    if start is None or amount is None:
        return None
    return Value("decimal", format((EXACT.add if path in effect.add else EXACT.subtract)(start, amount), "f"))
