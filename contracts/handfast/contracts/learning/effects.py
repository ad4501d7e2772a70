"""The effects that explain what a sample's reads show."""

from collections.abc import Mapping, Sequence
from typing import Literal

from handfast.contracts.learning import names
from handfast.contracts.learning.draft import Entry, Memory, Source, listed
from handfast.contracts.learning.fields import Explainer, Way
from handfast.contracts.learning.grouping import Grouper
from handfast.contracts.learning.matching import Matcher
from handfast.contracts.learning.outline import Outline
from handfast.contracts.learning.sample import Kind, Period, flat
from handfast.contracts.learning.schema import ROW
from handfast.contracts.learning.values import Held, Inputs, Spelling
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.typed import number


class EffectLearner:
    """`bindings` holds the records of `identified`. `preferred` names an effect that the author already has."""

    def __init__(
        self,
        inputs: Inputs,
        bindings: Bindings,
        sources: Sequence[Source],
        identified: Sequence[Held],
        period: Period,
        memory: Memory,
        taken: set[str],
        facts: set[str],
        preferred: Mapping[tuple[str, Kind], str] = {},
    ) -> None:
        changed = ((source.name, flat(c.new or c.record)) for source in sources for c in source.watched.changes)
        self._explainer = Explainer(inputs, period, memory, inputs.claimed(changed))
        self._explainer.held += identified
        self._sources = sources
        self._memory = memory
        self._taken = set(taken)
        self._facts = {*facts, *bindings.inputs}
        self._preferred = dict(preferred)
        self._outlines: dict[str, Outline] = {}
        self._matcher = Matcher(self._explainer, bindings, self._outlines)
        self._grouper = Grouper(self._explainer, self._matcher)
        self._seen: set[str] = set()  # Each as a read and a kind of change.
        self._own: set[str] = set(memory.own)
        self.ignored = self._grouper.ignored
        self.spellings: dict[str, dict[str, Spelling]] = {}
        self.excused: set[tuple[str, str]] = set()  # Changes that are taken for someone else's.
        self.entries: dict[tuple[str, str], Entry] = {}  # By read and key.
        self.doubts = self._grouper.doubts

    def learn(self) -> list[Entry]:
        """In the order in which they can name each other: new records, changes to old ones, then their trail."""
        for source in self._sources:
            self._grouper.ignore_the_restless(source)
        trailing = [source for source in self._by_parentage() if not self._created(source, last_chance=False)]
        for source in self._sources:
            self._changed(source, "updated")
            self._changed(source, "deleted")
        for source in trailing:
            self._created(source, last_chance=True)
        entries = []
        for name, outline in self._outlines.items():
            entries.append(entry := outline.entry(name))
            self.entries |= {(outline.source.name, change.key): entry for change in outline.changes}
        if excused := sorted({read for read, _ in self.excused}):
            self.doubts.append(
                f"records in {listed(excused)} changed that hold nothing of this save. They are taken for someone "
                "else's writes. If they come with every save, the check will stop it."
            )
        samples, counts = self._memory.samples + 1, self.memory.changes
        if sometimes := sorted(name.rpartition(" ")[0] for name in self._own if counts[name] < samples):
            self.doubts.append(
                f"the samples did not all change {listed(sometimes)} alike, and the check is of the last. One "
                "capability cannot cover saves that do different things."
            )
        return entries

    @property
    def memory(self) -> Memory:
        earlier = self._memory
        changes = earlier.changes | {name: earlier.changes.get(name, 0) + 1 for name in self._seen}
        fields = earlier.fields | self._explainer.traces
        return Memory(
            samples=earlier.samples + 1,
            amounts=self._explainer.amounts,
            changes=changes,
            own=tuple(self._own),
            fields=fields,
        )

    def _by_parentage(self) -> list[Source]:
        """The reads with new records, each after those whose new records it points to."""
        new = {source.name: self._grouper.changes(source, "created") for source in self._sources}

        def points_to(child: Source, parent: Source) -> bool:
            keys = {change.key for change in new[parent.name]}
            return child is not parent and any(
                cell in keys
                and (
                    (link.parent == parent.table.name if parent.table else False)
                    if (link := child.links.get(path))
                    else names.stem(path)[-1:] == names.words(parent.name)[-1:]
                )
                for path, cell in flat(new[child.name][0].record).items()
                if isinstance(cell, str)
            )

        def weight(source: Source) -> tuple[bool, int]:
            ways = self._grouper.ways(source, [(new[source.name][0], [])], list(flat(new[source.name][0].record)))
            return not self._matcher.naming(source, ways)[1], -sum(way.is_given for way in ways.values())

        waiting, ordered = sorted((source for source in self._sources if new[source.name]), key=weight), []
        while waiting:
            ready = (source for source in waiting if not any(points_to(source, other) for other in waiting))
            ordered.append(first := next(ready, waiting[0]))
            waiting = [source for source in waiting if source is not first]
        return ordered

    def _created(self, source: Source, *, last_chance: bool) -> bool:
        """False if its records only accompany a change to an old one, which must be named first."""
        outlines = list(self._grouper.outlined(source, "created"))
        has_other_changes = any(
            self._grouper.changes(each, kind) for each in self._sources for kind in ("updated", "deleted")
        )
        stands_alone = any(
            self._matcher.new_links(outline) or outline.for_each or self._matcher.naming(source, outline.ways)[1]
            for outline in outlines
        )
        if not (last_chance or stands_alone) and (has_other_changes or self._outlines):
            return False
        named = {path for outline in outlines for path in self._matcher.naming(source, outline.ways)[1]}
        has_ours = any(way.is_given for outline in outlines for way in outline.ways.values())
        for outline in outlines:
            given = {path for path, way in outline.ways.items() if way.is_given and way.doubt != "chance"}
            if not self._matcher.new_links(outline):
                is_rival = (named and not named & given) or (has_ours and not given)
                if is_rival or (not given and self._is_foreign(outline)):
                    self._excuse(outline)
                    continue
                if not given and not self._memory.samples:
                    outline.doubts.append("it holds no parameter, so it may be someone else's write.")
            self._matcher.match_new(outline)
            if outline.match:
                self._keep(outline)
            else:
                self._excuse(outline)
        return True

    def _changed(self, source: Source, kind: Kind) -> None:
        left = [
            outline for outline in self._grouper.outlined(source, kind) if not self._is_placed(outline, "parameters")
        ]
        if len(left) > 1:  # Such as all the lines of an order.
            together = self._grouper.outline(source, kind, [(c, []) for each in left for c in each.changes], "all")
            if self._is_placed(together, "parameters") or self._is_placed(together, "state"):
                return
        for outline in (outline for outline in left if not self._is_placed(outline, "state")):
            is_ours = any(way.is_given for way in outline.ways.values()) or not self._outlines
            if not (is_ours and self._is_placed(outline, "key")):
                self._excuse(outline)

    def _is_placed(self, outline: Outline, by: Literal["parameters", "state", "key"]) -> bool:
        if not self._matcher.match_old(outline, by=by):
            return False
        is_given = any(way.is_given for way in (*outline.ways.values(), *outline.match.values()))
        self._keep(outline) if is_given or not self._is_foreign(outline) else self._excuse(outline)
        return True

    def _excuse(self, outline: Outline) -> None:
        self.excused |= {(outline.source.name, change.key) for change in outline.changes}

    def _is_foreign(self, outline: Outline) -> bool:
        name = f"{outline.source.name} {outline.kind}"
        self._seen.add(name)
        is_restless = any(change.key in outline.source.watched.restless for change in outline.changes)
        return is_restless or self._memory.changes.get(name, 0) < self._memory.samples

    def _keep(self, outline: Outline) -> None:
        source = outline.source
        said = [way for way in outline.ways.values() if way.verb in ("expect", "add", "subtract")]
        if outline.kind == "updated" and not said:  # An update must say something of a field.
            path, way = next(iter(outline.match.items()))
            outline.ways[path] = way
        one = names.one_of(source.name)
        wanted = {"created": one, "updated": f"{one}_updated", "deleted": f"{one}_deleted"}[outline.kind]
        name = self._preferred.pop((source.name, outline.kind), None) or names.fresh_name(wanted, self._taken)
        self._taken.add(name)
        if outline.is_single:
            outline.facts = self._facts_of(outline, one)
            record = outline.changes[0].new or outline.changes[0].record
            self._explainer.held.append(
                Held(name, source.name, source.watched.key, record, source.table.name if source.table else None)
            )
        for path, way in (*outline.match.items(), *outline.ways.items()):
            if way.spelling:
                self.spellings.setdefault(source.name, {})[path] = way.spelling
        self._outlines[name] = outline
        self._seen.add(f"{source.name} {outline.kind}")
        if any(way.is_given for way in outline.ways.values()):
            self._own.add(f"{source.name} {outline.kind}")

    def _facts_of(self, outline: Outline, one: str) -> dict[str, str]:
        """What a later step may want and cannot have from the parameters: ids, assigned numbers, new balances."""
        source, is_new = outline.source, outline.kind == "created"
        # The first new record to hold a value of its own is the save's point, even if only the system names it.
        is_first = not any(each.kind == "created" for each in self._outlines.values()) and any(
            way.is_given and way.template not in self._matcher.identifying for way in outline.ways.values()
        )
        is_trail = is_new and self._outlines and not (is_first or self._matcher.naming(source, outline.ways)[1])
        if outline.kind == "deleted" or is_trail:
            return {}
        offered = {}
        for path in dict.fromkeys([*source.watched.key, *outline.ways]):
            way = outline.ways.get(path) or Way("assigned")
            own = path if names.words(path)[:1] == names.words(one)[:1] else f"{one}_{path}"
            if way.verb == "expect":
                if is_new and way.known and self._explainer.is_key(way.known):
                    offered[path if names.is_key_like(path) else f"{path}_id"] = path
            elif way.verb == "assigned":
                is_amount = names.is_amount(path) and number(flat(outline.changes[0].new or {}).get(path)) is not None
                if (
                    source.watched.key == (path,) != (ROW,)
                    or names.is_identifier(path)
                    or names.is_serial(path)
                    or is_amount
                ):
                    offered[own] = path
            elif way.known:
                offered[own] = path
        facts = {names.fresh_name(name, ()): path for name, path in offered.items() if not names.is_secret(path)}
        facts = {name: path for name, path in facts.items() if name not in self._facts}
        self._facts |= facts.keys()
        return facts
