"""Judges a Flow bundle's effects: Flow's own conditions, and then ours.

Flow asks whether the records are right now. We also ask whether this save made them so, and whether
it did anything else. Its effects do not say if a record is created or updated, and they compare
fields as Python prints them, so they cannot be restated as a capability's.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from handfast.contracts.capability.judge import Difference, Judgement, Problem, judgement_of
from handfast.contracts.flow.workflow import FlowEffect, Selector
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import Table, cell_of
from handfast.contracts.values.typed import Value

READ = "records"

_Records = dict[str, dict[str, Any]]


def check_baseline(effects: Sequence[FlowEffect], texts: Mapping[str, str], before: Table) -> None:
    """Refuse a save that no later read could tell from no save."""
    for expression in (item for effect in effects for item in effect.expressions):
        if expression.resolve(texts) is None:
            what = f"the parameter {expression.param}, which is secret, undeclared or not in its map"
            cause = f"An effect depends on {what if expression.param else 'a value that is left blank'}."
            raise Refusal("baseline.unclear", cause, "Correct the value, or the bundle's effect.")
    records = _records(before)
    claims = [_Claim(effect, texts, records, records) for effect in _final(effects)]
    unmet = [claim for claim in claims if any(claim.differences())]
    to_update = {key for claim in unmet if claim.effect.kind == "field_equals" for key in claim.keys}
    if not unmet or any(claim.writes and not to_update.issuperset(claim.keys) for claim in claims):
        remedy = "It may have been entered before. Look at the system before you enter it again."
        raise Refusal("baseline.already_there", "A record that the bundle would save is already there.", remedy)
    if any(claim.effect.kind == "field_equals" and len(claim.keys) > 1 for claim in claims):
        cause = "An effect needs one record of its own, and matches several."
        raise Refusal("baseline.no_target", cause, "Check the parameters against the system.")


def judge(
    effects: Sequence[FlowEffect], texts: Mapping[str, str], before: Table, after: Table, key_fields: Sequence[str]
) -> Judgement:
    old, new = _records(before), _records(after)
    touched = [key for key in before.rows | after.rows if before.rows.get(key) != after.rows.get(key)]
    claims = [_Claim(effect, texts, old, new) for effect in _final(effects)]
    differences = [difference for claim in claims for difference in claim.differences()]
    stale = {key for claim in claims if claim.writes for key in claim.keys} - set(touched)
    differences += [_difference("missing", key) for key in sorted(stale)]
    traces = False
    for key in touched:
        about = [claim for claim in claims if claim.explains(key)]
        traces |= bool(about)
        if key not in old or key not in new:
            differences += [] if about else [_difference("lost" if key in old else "added", key)]
            continue
        named = {name for claim in about for name in claim.may_change(key_fields)}
        for name in sorted((old[key].keys() | new[key].keys()) - named):
            if repr(was := old[key].get(name)) != repr(now := new[key].get(name)):
                differences.append(_difference("changed", key, name, was, now))
        if not about and old[key] == new[key]:  # It differs only in digits that a float drops.
            differences.append(_difference("changed", key))
    confirmed = {name for claim in claims for name in claim.params}
    facts = {name: Value("text", texts[name]) for name in sorted(confirmed) if texts[name].strip()}
    return judgement_of(differences, facts, unchanged=not touched, traces=traces)


class _Claim:
    """One effect with this run's values, and the records that it speaks of."""

    def __init__(self, effect: FlowEffect, texts: Mapping[str, str], old: _Records, new: _Records) -> None:
        self.effect, self._texts, self._old, self._new = effect, texts, old, new
        self._selectors = [effect.match]
        if effect.idempotency_key and effect.kind != "exact_new_set":
            self._selectors.append({effect.key_field: effect.idempotency_key})
        self._earlier, self.keys = self._select(old), self._select(new)
        self._present = set(self.keys)
        if effect.kind == "exact_new_set":
            known = {str(old[key].get(effect.identity_field)) for key in self._earlier}
            self.keys = [key for key in self.keys if str(new[key].get(effect.identity_field)) not in known]
        elif effect.kind == "record_written" and effect.count_new_only:
            self.keys = [key for key in self.keys if key not in old]
        self._count = 1 if effect.kind == "field_equals" else effect.expected_count
        self.writes = self._count > 0
        self._compared = effect.field if effect.kind == "field_equals" else None

    def may_change(self, key_fields: Sequence[str]) -> set[str]:
        """In a record that was there before. Unless it is picked by its key, it must have matched already."""
        matched = {name for selector in self._selectors for name in selector}
        picked = matched.issuperset(key_fields) and not self.effect.forbid_collateral_change
        return (matched if picked else set()) | set(filter(None, [self._compared]))

    @property
    def params(self) -> Iterator[str]:
        """Those that a record bears out. An effect of this kind ignores its other fields."""
        selectors = [*self._selectors, *(self.effect.new_records if self.effect.kind == "exact_new_set" else ())]
        used = [item for selector in selectors for item in selector.values()]
        used += [self.effect.value] if self._compared and self.effect.value else []
        return (item.param for item in used if item.param and self.writes)

    def explains(self, key: str) -> bool:
        if self.effect.kind == "record_written" and not self.writes and not self.effect.count_new_only:
            return key in self._earlier  # An effect that expects no match is about those that there were.
        return key in self.keys

    def differences(self) -> Iterator[Difference]:
        if self.effect.kind == "exact_new_set":
            yield from self._set_differences()
        elif len(self.keys) < self._count:
            yield _difference("missing", None, None, {n: v.resolve(self._texts) for n, v in self.effect.match.items()})
        elif len(self.keys) > self._count:
            yield _difference("duplicate" if self.writes else "remains", self.keys[-1])
        elif self.effect.kind == "field_equals":
            found = self._new[self.keys[0]].get(self._compared or "")
            expected = self.effect.value.resolve(self._texts) if self.effect.value else None
            if expected != ("" if found is None else str(found)):
                yield _difference("wrong", self.keys[0], self._compared, expected, found)
        for key in self.keys:  # Flow takes the text "None" for a field that is not there.
            absent = (name for selector in self._selectors for name in selector if self._new[key].get(name) is None)
            yield from (_difference("wrong", key, name) for name in absent)

    def _set_differences(self) -> Iterator[Difference]:
        identity, wanted = self.effect.identity_field, self.effect.new_records
        in_scope = [self._old[key] for key in self._earlier] + [self._new[key] for key in self._present]
        if any(record.get(identity) is None for record in in_scope):
            yield _difference("unclear", None, identity)
            return
        yield from (_difference("lost", key) for key in self._earlier if key not in self._present)
        resolved = [{name: item.resolve(self._texts) for name, item in selector.items()} for selector in wanted]
        for selector, values in zip(wanted, resolved, strict=True):
            found = [key for key in self.keys if self._holds(selector, self._new[key])]
            if len(found) != resolved.count(values):
                yield _difference("missing" if len(found) < resolved.count(values) else "duplicate", None, None, values)
        for key in self.keys:
            if not any(self._holds(selector, self._new[key]) for selector in wanted):
                yield _difference("added", key)
        if len(self.keys) < len(wanted):
            yield _difference("missing", None)

    def _select(self, records: _Records) -> list[str]:
        return [key for key, record in records.items() if all(self._holds(each, record) for each in self._selectors)]

    def _holds(self, selector: Selector, record: Mapping[str, Any]) -> bool:
        return all(str(record.get(name)) == item.resolve(self._texts) for name, item in selector.items())


def _final(effects: Sequence[FlowEffect]) -> list[FlowEffect]:
    """We read once, after the last step, so a field that the bundle sets twice has its later value."""
    return [
        effect
        for index, effect in enumerate(effects)
        if effect.kind != "field_equals"
        or not any(
            (later.kind, later.match, later.field) == (effect.kind, effect.match, effect.field)
            for later in effects[index + 1 :]
        )
    ]


def _records(table: Table) -> _Records:
    return {key: json.loads(row) for key, row in table.rows.items()}  # With floats, as Flow reads them.


def _difference(
    problem: Problem, key: str | None, field: str | None = None, expected: Any = None, found: Any = None
) -> Difference:
    return Difference.of(problem, READ, key, field, cell_of(expected), cell_of(found))
