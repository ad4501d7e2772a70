"""The read before a save: is it the right record, is the work already there, and could a later read tell?"""

from collections.abc import Iterator
from itertools import product

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.effects import Effect, Fields, Pattern, comparison
from handfast.contracts.capability.facts import as_found
from handfast.contracts.capability.judge import SelfJudging
from handfast.contracts.capability.reads import SqlRead
from handfast.contracts.capability.targets import fillable, matching, moved_to, picking, updates
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings, root, sole_reference
from handfast.contracts.values import records
from handfast.contracts.values.records import Record, Snapshot, Table
from handfast.contracts.values.typed import Value, compare

_BOOLEANS = (Value("boolean", "true"), Value("boolean", "false"))


def identify(name: str, match: Fields, table: Table, bindings: Bindings) -> Bindings:
    """Bindings that also hold the one record that an `identity` matches."""
    (keys,) = matching(name, table, [Pattern(match, bindings, table, picking=True)])
    if len(keys) != 1:
        cause = f"The identity check needs one matching record in the read `{name}`, and found {len(keys)}."
        code = "identity.several" if keys else "identity.not_found"
        raise Refusal(code, cause, f"Check {', '.join(match)} against the system.")
    return bindings.with_record(name, table[keys[0]])


def find(capability: Capability, bindings: Bindings, before: Snapshot) -> dict[str, Value] | None:
    """The facts of a look-up, or of a save whose records are all there to be used. None if it has to be sent."""
    facts: dict[str, Value] = {}
    if not capability.saves:
        for name, match in capability.identity.items():
            named = {fact: path.partition(".")[2] for fact, path in capability.facts.items() if root(path) == name}
            for path in named.values():
                _check_can_be_fact(capability, name, path, bindings.found[name])
            echoed = [param for param in capability.whole_params(match) if param not in capability.facts]
            facts |= as_found(named, echoed, match, {}, bindings.found[name], before[name], bindings)
        return facts
    exact = {name: effect for name, effect in capability.effects.items() if effect.exact}
    declared = {fact for effect in exact.values() for fact in effect.facts}
    present, taken = [], set[tuple[str, str]]()
    for name, effect in exact.items():
        if effect.if_present != "use" or not fillable(effect.match, capability, bindings):
            continue
        table, items = before[effect.read], bindings.each(effect.for_each)
        matches = matching(effect.read, table, picking(effect, items, table))
        if any(len(keys) > effect.count.most for keys in matches):
            cause = f"More records match the effect `{name}` than it would create, so none can be used."
            raise Refusal("baseline.several", cause, "Merge them in the system, or make `match` narrower.")
        keys = {(effect.read, key) for keys in matches for key in keys}
        if len(keys - taken) == effect.count.least * len(items):
            present.append(name)
        taken |= keys
        if keys and effect.single:
            record = table[matches[0][0]]
            expect = {path: value for path, value in effect.expect.items() if fillable(value, capability, bindings)}
            echoed = [param for param in capability.echoed(effect) if param not in declared]
            facts |= as_found(effect.facts, echoed, effect.match, expect, record, table, bindings)
            facts |= dict(_as_booleans(capability, effect, facts))
            bindings = bindings if name in bindings.found else bindings.with_record(name, record)
    if taken and len(present) < len(exact):
        cause = "Some of the records that this save would make are there to be used, and others are not."
        raise Refusal("baseline.partly_there", cause, "Complete them in the system, or remove those that are there.")
    return facts if taken else None


def _check_can_be_fact(capability: Capability, read: str, path: str, record: Record) -> None:
    """No fact means that the field is empty, and a `when` acts on that. So nothing else may pass for it."""
    if isinstance(capability.reads[read], SqlRead) and not any(records.is_below(path, column) for column in record):
        cause = f"The read `{read}` has no column for {path}, which is named under `facts`."
        raise Refusal("read.malformed", cause, "Spell it as the query returns it, or add it to the query.")
    cell = records.single(records.field(record, path))
    if isinstance(cell, list | dict) and any(str(leaf).strip() for _, leaf in records.leaves(cell)):
        cause = f"In the read `{read}`, {path} holds a list or an object, and a fact is one value."
        remedy = "Under `facts`, name one value inside it, as in `tags.0` or `address.city`."
        raise Refusal("baseline.unclear", cause, remedy)


def _as_booleans(capability: Capability, effect: Effect, facts: dict[str, Value]) -> Iterator[tuple[str, Value]]:
    """A boolean that a save would give as `true` is not given as SQLite's 1 because the record was found."""
    for name, path in effect.facts.items():
        param = capability.params.get(sole_reference(effect.expect.get(path)) or "")
        if param and param.type == "boolean" and name in facts:
            yield from ((name, value) for value in _BOOLEANS if compare(value, facts[name].text))


def check_baseline(capability: Capability, bindings: Bindings, before: Snapshot) -> None:
    """Refuse a save that has no record to act on, or that no later read could tell from no save."""
    if isinstance(capability, SelfJudging):
        capability.check_baseline(bindings, before)
        return
    visible = False
    picked: set[tuple[str, str]] = set()
    for name, effect in capability.effects.items():
        table, items = before[effect.read], bindings.each(effect.for_each)
        _check_fillable(effect, capability, items)
        if effect.change == "created" and not (effect.exact and fillable(effect.match, capability, bindings)):
            continue
        matches = matching(effect.read, table, picking(effect, items, table))
        if effect.change == "created":
            if any(matches):
                raise _already_there(f"The record that the effect `{name}` would create")
            visible |= bool(items)
            continue
        for each, keys in zip(items, matches, strict=True):
            if len(keys) != effect.count.least:
                cause = f"The effect `{name}` must match {effect.count} before the save, and matches {len(keys)}."
                raise Refusal("baseline.no_target", cause, "Check the parameters against the system.")
            if not picked.isdisjoint((effect.read, key) for key in keys):
                cause = f"The effect `{name}` matches a record that another effect or item also changes."
                raise Refusal("baseline.no_target", cause, "Put all of a record's changes in one effect, once.")
            picked.update((effect.read, key) for key in keys)
            for key in keys:
                visible |= _would_change(effect, table, table[key], capability, each)
    if not visible:
        raise _already_there("Everything that this save would change")


def _check_fillable(effect: Effect, capability: Capability, items: list[Bindings]) -> None:
    """A name with no value must stop the step now. After the save it would leave the step in doubt."""
    for each, template in product(items, effect.templates):
        if fillable(template, capability, each):
            each.text(template)


def _would_change(effect: Effect, table: Table, old: Record, capability: Capability, bindings: Bindings) -> bool:
    if effect.change == "deleted":
        return True
    if not fillable(effect.templates, capability, bindings):
        return False  # The effect that it waits for speaks for both.
    moves = False
    for path in (*effect.add, *effect.subtract):
        if (moved := moved_to(effect, table, path, old, bindings)) is None:
            cause = f"In the read `{effect.read}`, {path} or the amount that moves it is not a number."
            raise Refusal("baseline.unclear", cause, "Check that field in the system.")
        moves |= not comparison(table, path)(moved, records.field(old, path))
    return moves or Pattern(updates(effect, bindings), bindings, table).replacing(old).holds(old) is False


def _already_there(what: str) -> Refusal:
    remedy = "It may have been entered before. Look at the system before you enter it again."
    return Refusal("baseline.already_there", f"{what} is already there.", remedy)
