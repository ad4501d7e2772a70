"""The effects that explain what a sample's reads show."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace

from handfast.contracts.capability.effects import Pattern
from handfast.contracts.learning import names
from handfast.contracts.learning.draft import Entry, Memory, Source, listed
from handfast.contracts.learning.fields import Explainer, Observation, Way
from handfast.contracts.learning.outline import Outline
from handfast.contracts.learning.sample import Change, Kind, Period, flat
from handfast.contracts.learning.values import Held, Inputs, Known, Spelling, is_time, rule_of, written
from handfast.contracts.templates.text import STEP_KEY, Bindings, references, root
from handfast.contracts.values.records import is_below

_MOST_EFFECTS_OF_A_READ = 8

_Rows = list[tuple[Change, list[Known]]]  # Each with the fields of its item, if it is one of a list.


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
        self._identified = identified
        self._placed = {held.name for held in identified if held.table}
        self._bindings = bindings
        self._sources = sources
        self._memory = memory
        self._taken = set(taken)
        self._facts = {*facts, *bindings.inputs}
        self._preferred = dict(preferred)
        self._outlines: dict[str, Outline] = {}
        self._seen: set[str] = set()
        self.ignored: dict[str, list[str]] = {}
        self.spellings: dict[str, dict[str, Spelling]] = {}
        self.excused: set[tuple[str, str]] = set()  # Changes that are taken for someone else's.
        self.entries: dict[tuple[str, str], Entry] = {}  # By read and key.
        self.doubts: list[str] = []

    def learn(self) -> list[Entry]:
        """In the order in which they can name each other: new records, changes to old ones, then their trail."""
        for source in self._sources:
            self._ignore_the_restless(source)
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
        return entries

    @property
    def memory(self) -> Memory:
        earlier = self._memory
        changes = earlier.changes | {name: earlier.changes.get(name, 0) + 1 for name in self._seen}
        fields = earlier.fields | self._explainer.traces
        return Memory(samples=earlier.samples + 1, amounts=self._explainer.amounts, changes=changes, fields=fields)

    def _changes(self, source: Source, kind: Kind) -> list[Change]:
        return [
            change
            for change in source.watched.changes
            if change.kind == kind and (kind != "updated" or self._moved(source, change))
        ]

    def _moved(self, source: Source, change: Change) -> list[str]:
        ignored = self.ignored.get(source.name, ())
        return [path for path in change.moved if not any(is_below(path, other) for other in ignored)]

    def _ignore_the_restless(self, source: Source) -> None:
        """An effect cannot say that only a time changes, or a figure that each record repeats of its parent."""
        explainer, ignored = self._explainer, list[str]()
        for change in self._changes(source, "updated"):
            ways = self._ways(source, [(change, [])], list(change.moved))
            ours = any(way.is_given for way in ways.values())
            times = [path for path, (_, now) in change.moved.items() if is_time(path, now, explainer.period)]
            others = [path for path in change.moved if path not in times]
            is_bystander = not ours and not self._picking(source, change, [])
            if not others and not ours:
                ignored += times
            elif not ours and (
                change.key in source.watched.restless or (is_bystander and all("." in p for p in others))
            ):
                ignored += change.moved
                self.doubts.append(f"in `{source.name}`, {listed(others)} is ignored: it seems to change by itself.")
        if ignored:
            self.ignored[source.name] = list(dict.fromkeys(ignored))
            self.doubts = list(dict.fromkeys(self.doubts))

    def _by_parentage(self) -> list[Source]:
        """The reads with new records, each after those whose new records it points to."""
        new = {source.name: self._changes(source, "created") for source in self._sources}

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
            ways = self._ways(source, [(new[source.name][0], [])], list(flat(new[source.name][0].record)))
            return not self._naming(source, ways)[1], -sum(way.is_given for way in ways.values())

        waiting, ordered = sorted((source for source in self._sources if new[source.name]), key=weight), []
        while waiting:
            ready = (source for source in waiting if not any(points_to(source, other) for other in waiting))
            ordered.append(first := next(ready, waiting[0]))
            waiting = [source for source in waiting if source is not first]
        return ordered

    def _created(self, source: Source, *, last_chance: bool) -> bool:
        """False if its records only accompany a change to an old one, which must be named first."""
        outlines = list(self._outlined(source, "created"))
        has_other_changes = any(self._changes(each, kind) for each in self._sources for kind in ("updated", "deleted"))
        stands_alone = any(
            self._new_links(outline) or outline.for_each or self._naming(source, outline.ways)[1]
            for outline in outlines
        )
        if not (last_chance or stands_alone) and (has_other_changes or self._outlines):
            return False
        named = {path for outline in outlines for path in self._naming(source, outline.ways)[1]}
        has_ours = any(way.is_given for outline in outlines for way in outline.ways.values())
        for outline in outlines:
            given = {path for path, way in outline.ways.items() if way.is_given and way.doubt != "chance"}
            if not self._new_links(outline):
                is_rival = (named and not named & given) or (has_ours and not given)
                if is_rival or (not given and self._is_foreign(outline)):
                    self.excused |= {(source.name, change.key) for change in outline.changes}
                    continue
                if not given and not self._memory.samples:
                    outline.doubts.append("it holds no parameter, so it may be someone else's write.")
            self._match_new(outline)
            if outline.match:
                self._keep(outline)
            else:
                self.excused |= {(source.name, change.key) for change in outline.changes}
        return True

    def _changed(self, source: Source, kind: Kind) -> None:
        unpicked = []
        for outline in self._outlined(source, kind):
            if not self._match_old(outline, by_key=False):
                unpicked.append(outline)
        if len(unpicked) > 1:  # Such as all the lines of an order.
            rows: _Rows = [(change, []) for outline in unpicked for change in outline.changes]
            if self._match_old(self._outline(source, kind, rows, "all"), by_key=False):
                return
        for outline in unpicked:
            is_ours = any(way.is_given for way in outline.ways.values()) or not self._outlines
            if not (is_ours and self._match_old(outline, by_key=True)):
                self.excused |= {(source.name, change.key) for change in outline.changes}

    def _is_foreign(self, outline: Outline) -> bool:
        name = f"{outline.source.name} {outline.kind}"
        self._seen.add(name)
        is_restless = any(change.key in outline.source.watched.restless for change in outline.changes)
        return is_restless or self._memory.changes.get(name, 0) < self._memory.samples

    def _outlined(self, source: Source, kind: Kind) -> Iterator[Outline]:
        """One for the records that go with a list's items, and one for each other set that is explained alike."""
        left = self._changes(source, kind)
        for name, items in self._explainer.inputs.lists.items():
            if rows := self._paired(source, left, items):
                outline = replace(self._outline(source, kind, rows, name), for_each=name)
                if len(items) == 1:
                    outline.doubts.append(f"`{name}` had one item, so this may happen once and not for each.")
                yield outline
                left = [change for change in left if not any(change is paired for paired, _ in rows)]
        alike: dict[str, _Rows] = {}
        for change in left:
            ways = self._ways(source, [(change, [])], self._paths(source, change)) if kind == "created" else {}
            alike.setdefault(repr([way.label for way in ways.values()] or change.key), []).append((change, []))
        groups = list(alike.values())
        if len(groups) > _MOST_EFFECTS_OF_A_READ:
            groups = [[row for rows in groups for row in rows]]
        for number, rows in enumerate(groups):
            yield self._outline(source, kind, rows, str(number))

    def _paired(self, source: Source, changes: list[Change], items: list[list[Known]]) -> _Rows:
        """A record for each item, which holds more of it than any other does."""
        rows: _Rows = []
        for item in items if len(changes) >= len(items) else ():

            def fit(change: Change, item: list[Known] = item) -> int:
                ways = (self._explainer.given(source, path, cell, item) for path, cell in flat(change.record).items())
                held = [way.known for way in ways if way and way.known and way.known.origin == "item"]
                is_amount = [known.value is not None and known.value.type in ("integer", "decimal") for known in item]
                # An invoice of one line has that line's amount, and is no line.
                tells = all(is_amount) or any(
                    k.value and (k.value.type == "text" or names.is_identifier(k.name)) for k in held
                )
                return len(held) if tells else 0

            best = max((change for change in changes if not any(change is row for row, _ in rows)), key=fit)
            if not fit(best):
                return []
            rows.append((best, item))
        return rows

    def _paths(self, source: Source, change: Change) -> list[str]:
        if change.kind == "updated":
            return self._moved(source, change)
        ignored = self.ignored.get(source.name, ())
        return [path for path in flat(change.new or {}) if not any(is_below(path, other) for other in ignored)]

    def _ways(self, source: Source, rows: _Rows, paths: Sequence[str], remember_as: str = "") -> dict[str, Way]:
        explainer = self._explainer
        records = [(flat(change.new or {}), explainer.knowns(item), flat(change.old or {})) for change, item in rows]
        return {
            path: explainer.explain(
                source,
                path,
                [Observation(new.get(path), knowns, old.get(path)) for new, knowns, old in records],
                remember_as=remember_as and f"{remember_as} {path}",
            )
            for path in paths
        }

    def _outline(self, source: Source, kind: Kind, rows: _Rows, group: str) -> Outline:
        paths = list(dict.fromkeys(path for change, _ in rows for path in self._paths(source, change)))
        ways = self._ways(source, rows, paths, f"{source.name} {kind} {group}")
        if kind == "created":
            ways = {path: way for path, way in ways.items() if way.known or path not in source.watched.key}
            # What lies inside a new record is mostly another record, which differs from one scope to the next.
            inner = [
                path
                for path, way in ways.items()
                if path not in rows[0][0].record and (not way.known or way.doubt == "copy")
            ]
            ways |= dict.fromkeys(inner, Way("unchecked"))
        elif kind == "updated":
            ways |= self._that_could_have_changed(source, rows, ways)
            if blank := [path for path, way in ways.items() if way.verb == "unchecked"]:
                self.ignored.setdefault(source.name, []).extend(blank)
        return Outline(source, kind, [change for change, _ in rows], rows[0][1], ways)

    def _that_could_have_changed(self, source: Source, rows: _Rows, ways: Mapping[str, Way]) -> dict[str, Way]:
        """A field that was set to what it held already, or a time that is too coarse to have moved."""
        change, item = rows[0]
        used = {way.template for way in (*ways.values(), *self._picking(source, change, item).values())}
        used |= self._identifying
        found = {}
        for path in [
            path for path in flat(change.record) if path not in change.moved and path not in source.watched.key
        ]:
            way, cell = self._ways(source, rows, [path])[path], flat(change.record)[path]
            if way.known and way.known.is_given and way.known.likeness(path) and way.template not in used:
                found[path] = way._replace(doubt="chance")
            elif is_time(path, cell, self._explainer.period) and {"updated", "modified"} & {*names.words(path)}:
                found[path] = Way("assigned")
        return {path: way for path, way in found.items() if path not in self.ignored.get(source.name, ())}

    @property
    def _identifying(self) -> set[str]:
        return {template for held in self._identified for template in held.matched}

    def _naming(self, source: Source, ways: Mapping[str, Way]) -> tuple[bool, list[str]]:
        """The fields that name a new record, and whether the database vouches that they do."""
        ours = {
            path: way
            for path, way in ways.items()
            if way.is_given and way.doubt != "chance" and way.template not in self._identifying
        }
        if keyed := [path for path, way in ours.items() if way.template == f"{{{STEP_KEY}}}"]:
            return True, keyed
        for columns in (*(source.table.unique if source.table else ()), source.watched.key):
            if all(path in ways and ways[path].known for path in columns) and ours.keys() & columns:
                return True, list(columns)
        for test in (names.is_identifier, names.is_title):
            fitting = [
                path
                for path, way in ours.items()
                if way.known and (test(path) or test(way.known.name)) and path not in source.links
                if "." not in path or test is names.is_identifier
            ]
            if fitting:
                return False, fitting
        return False, []

    def _new_links(self, outline: Outline) -> dict[str, Way]:
        return {
            path: way
            for path, way in outline.ways.items()
            if way.known and way.doubt != "copy" and self._is_of_an_effect(way) and self._is_key(way.known)
        }

    def _is_of_an_effect(self, way: Way) -> bool:
        return any(root(name) in self._outlines for name in references(way.template))

    def _is_key(self, known: Known) -> bool:
        return any(known.name == f"{held.name}.{path}" for held in self._explainer.held for path in held.key)

    def _match_new(self, outline: Outline) -> None:
        ways, source = outline.ways, outline.source
        is_vouched, naming = self._naming(source, ways)
        of_items = [path for path, way in ways.items() if way.known and way.known.origin == "item"]
        if links := self._new_links(outline):
            picked = [path for path in of_items if path in naming] or of_items[:1]
            outline.match = links | {path: ways[path] for path in picked}
            return
        if not (naming or of_items) and (tie := self._tie(outline)):
            outline.match = tie
            return
        whose = [
            path
            for path, way in ways.items()
            if way.known and (way.template in self._identifying or self._is_key(way.known)) and not way.doubt
        ]
        whose.sort(key=lambda path: ways[path].template.strip("{}").partition(".")[0] not in self._placed)
        given = [path for path, way in ways.items() if way.is_given]
        paths = naming if is_vouched else [*whose[:1], *(naming or given)]
        paths += [path for path in of_items[:1] if not set(of_items) & set(paths)]
        outline.match = {path: ways[path] for path in paths}
        if not outline.match:
            outline.match = dict([(path, way) for path, way in ways.items() if way.verb == "expect"][:1])
        if not (naming or given) and any(other.count is None for other in self._outlines.values()):
            outline.count = f"{len(outline.changes)}..{len(outline.changes) + 1}"
            outline.doubts.append(
                "nothing tells it from older records, so it is counted by a range that allows one more."
            )
        elif not is_vouched:
            outline.doubts.append(
                f"no unique index says what names it. A save counts as already made, and is not sent, if a record "
                f"has the same {listed(outline.match)}."
            )

    def _tie(self, outline: Outline) -> dict[str, Way]:
        """A field that it shares with an earlier effect's record. Matched on that, it may be just like an old one."""
        for path, way in outline.ways.items():
            for known in self._explainer.knowns():
                if way.known is None or way.doubt or way.spelling or root(known.name) not in self._outlines:
                    continue
                name, _, field = known.name.partition(".")
                earlier = self._outlines[name]
                other = earlier.said.get(field) or earlier.match.get(field)
                is_same = other and other.verb == "expect" and other.template == way.template and not other.spelling
                if is_same and way.known.value:
                    if way.is_given and way.template not in self._identifying:
                        continue
                    return {path: Way("expect", known.template, known)}
        return {}

    def _picking(self, source: Source, change: Change, item: list[Known]) -> dict[str, Way]:
        """The fields of an old record that the parameters, or the identified records, point to."""
        for held in self._identified:
            is_same_table = held.read == source.name or (source.table is not None and held.table == source.table.name)
            if is_same_table and all(held.record.get(path) == change.record.get(path) for path in source.watched.key):
                knowns = {known.name: known for known in self._explainer.inputs.of_record(held)}
                keys = {path: knowns.get(f"{held.name}.{path}") for path in source.watched.key}
                if all(keys.values()):
                    return {path: Way("expect", known.template, known) for path, known in keys.items() if known}
        found = {path: self._explainer.given(source, path, cell, item) for path, cell in flat(change.record).items()}
        ways = {path: way for path, way in found.items() if way and not self._is_of_an_effect(way)}
        telling = {
            path: way
            for path, way in ways.items()
            if path in source.links or path in source.watched.key or names.is_identifier(path) or names.is_title(path)
        }
        return telling or {path: way for path, way in ways.items() if path not in change.moved or change.new is None}

    def _match_old(self, outline: Outline, *, by_key: bool) -> bool:
        """Keep the effect, if some fields pick its records and no others."""
        source, first, item = outline.source, outline.changes[0], outline.item
        match = self._picking(source, first, item)
        is_given = any(way.is_given for way in (*outline.ways.values(), *match.values()))
        if not is_given and self._is_foreign(outline):
            self.excused |= {(source.name, change.key) for change in outline.changes}
            return True
        old = flat(first.record)
        states = [path for path in old if path not in match and (names.is_state(path) or path in first.moved)]
        states = [path for path in states if old[path] in (None, "") or not names.is_counter(path)]
        states = [path for path in states if not is_time(path, old[path], self._explainer.period)]
        extras = [list(source.watched.key)] if by_key else [[], *([path] for path in states)] if match else []
        for extra in extras:
            constants = {path: Way("expect", written(old.get(path)), doubt="constant") for path in extra}
            outline.match = constants if by_key else match | constants
            if self._picks_just(outline):
                is_named = any(path not in source.links or path in source.watched.key for path in match) or by_key
                if not outline.for_each and (len(outline.changes) > 1 or not is_named):
                    outline.doubts.append("another save may change more or fewer records, and `count` must be exact.")
                self._keep(outline)
                return True
        return False

    def _picks_just(self, outline: Outline) -> bool:
        source = outline.source
        table = source.watched.before
        fields = {path: way.template for path, way in outline.match.items()}
        spelled = copy(source.watched.after)
        rules = {path: rule_of(way.spelling) for path, way in outline.match.items() if way.spelling}
        spelled.stored_as = {**spelled.stored_as, **rules}
        picked = [
            key
            for each in self._bindings.each(outline.for_each)
            for pattern in [Pattern(fields, each, spelled, picking=True)]
            for key in table.rows
            if pattern.holds(table[key]) is not False
        ]
        return sorted(picked) == sorted(change.key for change in outline.changes)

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

    def _facts_of(self, outline: Outline, one: str) -> dict[str, str]:
        """What a later step may want and cannot have from the parameters: ids, assigned numbers, new balances."""
        key = outline.source.watched.key
        offered = {}
        is_trail = outline.kind == "created" and not self._naming(outline.source, outline.ways)[1] and self._outlines
        if outline.kind == "deleted" or is_trail:
            return {}
        for path in dict.fromkeys([*key, *outline.ways]):
            way = outline.ways.get(path)
            own = path if names.words(path)[:1] == names.words(one)[:1] else f"{one}_{path}"
            if path in key and len(key) == 1 and not path.startswith("_row") and not (way and way.is_given):
                offered[own] = path
            elif way and way.known and self._is_key(way.known) and outline.kind == "created":
                offered[path if names.is_key_like(path) else f"{path}_id"] = path
            elif (
                way
                and way.verb == "assigned"
                and (names.is_identifier(path) or names.is_serial(path) or names.is_amount(path))
            ) or (way and way.verb in ("add", "subtract") and way.known):
                offered[own] = path
        facts = {names.fresh_name(name, ()): path for name, path in offered.items() if not names.is_secret(path)}
        facts = {name: path for name, path in facts.items() if name not in self._facts}
        self._facts |= facts.keys()
        return facts
