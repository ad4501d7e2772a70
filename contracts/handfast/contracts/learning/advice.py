"""For a difference that a check found, the line of YAML that would explain it."""

from typing import Any

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.effects import Effect
from handfast.contracts.capability.judge import Difference
from handfast.contracts.documents import Plain
from handfast.contracts.learning.draft import Entry, Memory
from handfast.contracts.learning.effects import EffectLearner
from handfast.contracts.learning.emitting import one_line
from handfast.contracts.learning.inference import MAX_CHANGES, MAX_ITEMS, count_items, identified_by, sources_of
from handfast.contracts.learning.recording import Seen
from handfast.contracts.learning.sample import Period, Watched
from handfast.contracts.learning.values import Inputs, is_time, joined, spelled_out, stored_as
from handfast.contracts.templates.text import references
from handfast.contracts.values.stored_as import combined

_Line = tuple[str, str]  # A place in capability.yaml, and what to write there.


class Adviser:
    """It learns the check afresh from the same reads, and quotes the part that concerns a difference."""

    def __init__(self, capability: Capability, seen: Seen, period: Period) -> None:
        self._capability = capability
        self._period = period
        self._reads = {
            name: Watched(spec.key, seen.before[name], seen.after[name]) for name, spec in capability.reads.items()
        }
        is_small = sum(watched.size_of_change for watched in self._reads.values()) <= MAX_CHANGES
        is_small &= count_items(seen.bindings) <= MAX_ITEMS
        self._learner = EffectLearner(
            Inputs.of(capability, seen.bindings),
            seen.bindings,
            sources_of(self._reads) if is_small else [],
            list(identified_by(capability, seen.bindings)),
            period,
            Memory(),
            taken={*capability.identity, *capability.effects, *capability.params},
            facts={fact for effect in capability.effects.values() for fact in effect.facts},
            preferred={(effect.read, effect.change): name for name, effect in reversed(capability.effects.items())},
        )
        self._entries = self._learner.learn()

    def line_for(self, difference: Difference) -> _Line | None:
        read, path = difference.read, difference.field
        if difference.problem == "missing":
            return self._for_a_missing_record(read)
        entry = self._learner.entries.get((read, difference.record or ""))
        if difference.problem == "duplicate":
            return next(
                (
                    (f"effects.{name}", f"count: {effect.count.most + 1}")
                    for name, effect in self._declared(read, "created")
                ),
                None,
            )
        if path and difference.problem == "changed" and self._is_noise(read, path, difference.record or "", entry):
            return f"reads.{read}", one_line("ignore", [*self._capability.reads[read].ignore, path])
        if path and difference.problem != "changed" and (line := self._spelling(read, path)):
            return line
        if entry is None:
            return None
        name = entry.place[-1]
        if name not in self._capability.effects:
            value = {part: said for part, said in entry.value.items() if part != "facts"}
            return "effects", one_line(name, value)
        return self._for_a_field(name, entry, path) if path else None

    def _is_noise(self, read: str, path: str, key: str, entry: Entry | None) -> bool:
        after = self._reads[read].after
        is_now = key in after.rows and is_time(path, after[key].get(path), self._period)
        return path in self._learner.ignored.get(read, ()) or (
            is_now and not (entry and path in entry.value.get("expect", ()))
        )

    def _spelling(self, read: str, path: str) -> _Line | None:
        """The line takes the place of the read's own, so it has the rules that are there."""
        stated = {name: spelled_out(combined(rules)) for name, rules in self._capability.reads[read].stored_as.items()}
        way = joined(stated.get(path, ()), self._learner.spellings.get(read, {}).get(path, ()))
        if way == stated.get(path, ()):
            return None
        return f"reads.{read}", one_line("stored_as", stored_as(stated | {path: way}))

    def _for_a_field(self, name: str, entry: Entry, path: str) -> _Line | None:
        effect = self._capability.effects[name]
        declared = (effect.match | effect.expect | effect.add | effect.subtract).get(path)
        for verb in ("expect", "add", "subtract", "match"):
            if (template := entry.value.get(verb, {}).get(path)) is not None:
                # A system that dropped or garbled a value is at fault, and no line should excuse it.
                if any(references(declared)) and not any(references(template)):
                    return None
                part = "expect" if verb == "match" else verb
                return f"effects.{name}", one_line(part, getattr(effect, part) | {path: template})
        if path in entry.value.get("assigned", ()) and not any(references(declared)):
            return f"effects.{name}", one_line("assigned", [*effect.assigned, path])
        return None

    def _for_a_missing_record(self, read: str) -> _Line | None:
        for name, effect in self._declared(read, "created"):
            if line := next(filter(None, (self._spelling(read, path) for path in effect.match)), None):
                return line
            learned: dict[str, Any] = next((e.value for e in self._entries if e.place[-1] == name), {})
            said = {*learned.get("match", {}).values(), *learned.get("expect", {}).values()}
            is_all_there = all(
                isinstance(each, Plain) or not any(references(each)) or each in said for each in effect.match.values()
            )
            if learned and is_all_there and learned["match"] != effect.match:
                return f"effects.{name}", one_line("match", learned["match"])
        return None

    def _declared(self, read: str, change: str) -> list[tuple[str, Effect]]:
        return [(name, e) for name, e in self._capability.effects.items() if (e.read, e.change) == (read, change)]
