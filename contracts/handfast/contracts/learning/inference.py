"""From one sample to the draft of a check."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from handfast.contracts.capability.baseline import identify
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.http_reads import RestRead
from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.learning import names
from handfast.contracts.learning.database import ReadLearner
from handfast.contracts.learning.draft import Draft, Entry, Memory, Source, listed
from handfast.contracts.learning.effects import EffectLearner
from handfast.contracts.learning.recording import Seen, judged, table_of
from handfast.contracts.learning.sample import Sample, Watched, flat
from handfast.contracts.learning.schema import Schema
from handfast.contracts.learning.values import Held, Inputs, Spelling, called, stored_as
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.text import Bindings, root

MAX_CHANGES = 1000
MAX_ITEMS = 20


@dataclass(frozen=True, repr=False)
class Lesson:
    draft: Draft
    memory: Memory
    reads: dict[str, Watched]  # What the drafted reads would have shown, without anyone else's writes.


def infer(capability: Capability, bindings: Bindings, sample: Sample, schema: Schema | None, memory: Memory) -> Lesson:
    """`capability` is what the author wrote, and `bindings` has the records that it identifies."""
    _check_size(sample)
    inputs, draft = Inputs.of(capability, bindings, memory.spellings), Draft()
    sources = sources_of(sample.reads)
    identified = {held.name: held for held in identified_by(capability, bindings)}
    if schema is not None:
        learner = ReadLearner(capability, bindings, inputs, schema, sample)
        learner.learn()
        draft, sources, identified = learner.draft, [*sources, *learner.sources], identified | learner.identified
    else:
        identified |= {held.name: held for held in _identify(capability, inputs, sources, draft)}
        _scope(capability, draft)
    bindings = Bindings(bindings.inputs, {name: held.record for name, held in identified.items()})
    explained = {effect.read for effect in capability.effects.values()}
    effects = EffectLearner(
        inputs,
        bindings,
        [source for source in sources if source.name not in explained],
        list(identified.values()),
        sample.period,
        memory,
        taken={*identified, *capability.effects, *capability.params},
        facts={fact for effect in capability.effects.values() for fact in effect.facts},
    )
    draft.entries += effects.learn()
    draft.doubts += dict.fromkeys(effects.doubts)
    if not (effects.entries or capability.effects):
        raise _nothing_changed(sample)
    for read, paths in effects.ignored.items():
        _add_to_read(draft, read, "ignore", paths)
    for read, spellings in effects.spellings.items():
        stated = capability.reads[read].stored_as if read in capability.reads else {}
        rules = stored_as({path: way for path, way in spellings.items() if path not in stated})
        _add_to_read(draft, read, "stored_as", rules)
    memory = effects.memory.model_copy(update={"spellings": _spellings(draft, sources, memory)})
    return Lesson(draft, memory, {source.name: _without(source, effects.excused) for source in sources})


def count_items(bindings: Bindings) -> int:
    return sum(len(bound) for bound in bindings.inputs.values() if isinstance(bound, list))


def check_sample(bindings: Bindings) -> None:
    if count_items(bindings) > MAX_ITEMS:
        cause = f"The lists of a sample may hold {MAX_ITEMS} items in all."
        raise Refusal("learn.too_large", cause, "Two or three show as much, and the check then serves any number.")


def proof(capability: Capability, bindings: Bindings, lesson: Lesson) -> Reason | None:
    """Why the check as it was written does not confirm the save that it was learned from. None if it does."""
    seen = Seen(bindings, {}, {})
    try:
        for name, spec in capability.reads.items():
            watched = lesson.reads[name]
            for tables, source in ((seen.before, watched.before), (seen.after, watched.after)):
                tables[name] = table_of(spec, source.rows.values(), source.columns)
        for name, match in capability.identity.items():
            seen = seen._replace(bindings=identify(name, match, seen.before[name], seen.bindings))
        reason = judged(capability, seen).reason
    except Refusal as refusal:
        reason = refusal.reason
    return reason and reason.model_copy(update={"remedy": "`handfast try` shows each difference, and what to write."})


def _nothing_changed(sample: Sample) -> Refusal:
    changed = [name for name, watched in {**sample.tables, **sample.reads}.items() if watched.size_of_change]
    cause = (
        f"What changed, in {listed(changed)}, holds nothing of this save." if changed else "The save changed nothing."
    )
    remedy = "Look at the reply. See that `read` and `act` are of one system, and that `settle` is long enough."
    return Refusal("learn.no_change", cause, remedy)


def sources_of(reads: Mapping[str, Watched]) -> list[Source]:
    return [Source(name, watched, precedents=watched.precedents) for name, watched in reads.items()]


def identified_by(capability: Capability, bindings: Bindings) -> Iterator[Held]:
    for name, match in capability.identity.items():
        yield Held(name, name, capability.reads[name].key, bindings.found[name], matched=tuple(match.values()))


def _check_size(sample: Sample) -> None:
    watched = {**sample.reads, **sample.tables}
    if sum(each.size_of_change for each in watched.values()) > MAX_CHANGES:
        busiest = max(watched, key=lambda name: watched[name].size_of_change)
        cause = f"More than {MAX_CHANGES:,} records changed during the save, most of them in `{busiest}`."
        raise Refusal(
            "learn.too_many_changes", cause, "Learn from a smaller save, on a quieter system, or --skip that table."
        )


def _identify(capability: Capability, inputs: Inputs, sources: list[Source], draft: Draft) -> Iterator[Held]:
    """A read of the author's whose one record the parameters name, and that is no list which the save adds to."""
    for source in sources:
        name, watched, spec = source.name, source.watched, capability.reads[source.name]
        if name in capability.identity or len(watched.before) != 1 or any(c.kind == "created" for c in watched.changes):
            continue
        (key,) = watched.before.rows
        asked = {root(each) for each in spec.references()}
        is_of_one = (
            (isinstance(spec, RestRead) and spec.single) or names.one_of(name) == name.lower() or bool(watched.changes)
        )
        match: dict[str, str] = {}
        for known in (known for known in inputs.params if known.name in asked and known.value):
            fitting = [path for path, cell in flat(watched.before[key]).items() if known.spelling_in(cell) == ()]
            alike = {path: known.likeness(*called(name, path)) for path in fitting}
            likely = [
                path for path in fitting if (alike[path] or known.is_telling) and (is_of_one or path in watched.key)
            ]
            match |= dict.fromkeys(sorted(likely, key=lambda path: (-alike[path], len(path)))[:1], known.template)
        if match and asked <= capability.params.keys():
            draft.entries.append(Entry(("identity", name), match))
            yield Held(name, name, watched.key, watched.before[key], matched=tuple(match.values()))


def _scope(capability: Capability, draft: Draft) -> None:
    """The parameters on which every read depends. Saves that differ in those cannot be seen by each other."""

    def params_of(read: str) -> set[str]:
        roots = {root(name) for name in capability.reads[read].references()}
        through = {param for name in roots & capability.identity.keys() - {read} for param in params_of(name)}
        return {name for name in roots & capability.params.keys() if capability.params[name].is_scalar} | through

    watching = [name for name in capability.reads if name not in capability.identity] or list(capability.reads)
    shared = set(capability.params).intersection(*map(params_of, watching))
    why = "the parameters in it do not narrow every read" if shared else "no parameter narrows every read"
    draft.set_scope([name for name in capability.params if name in shared], capability.scope, why)


def _add_to_read(draft: Draft, read: str, part: str, more: Any) -> None:
    if not more:
        return
    if (entry := draft.at("reads", read)) is None:
        draft.entries.append(Entry(("reads", read, part), more))
    elif part in entry.value:
        entry.value[part] = entry.value[part] | more if isinstance(more, dict) else [*entry.value[part], *more]
    else:
        entry.value[part] = more


def _spellings(draft: Draft, sources: list[Source], earlier: Memory) -> dict[str, dict[str, Spelling]]:
    """A drafted read is written anew from each sample. One of the author's keeps its rules in the file."""
    found = dict(earlier.spellings)
    for source in sources:
        if source.table and (entry := draft.at("reads", source.name)) and (rules := entry.value.get("stored_as")):
            ways = {path: tuple(one_or_more(rule)) for path, rule in rules.items()}
            found[source.table.name] = found.get(source.table.name, {}) | ways
    return found


def _without(source: Source, excused: set[tuple[str, str]]) -> Watched:
    before, after = source.watched.before, copy(source.watched.after)
    keys = {key for read, key in excused if read == source.name}
    after.rows = {key: row for key, row in after.rows.items() if key not in keys}
    after.rows |= {key: before.rows[key] for key in keys & before.rows.keys()}
    return Watched(source.watched.key, before, after)
