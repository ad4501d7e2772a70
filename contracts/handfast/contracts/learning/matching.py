"""An effect's `match`: the fields that name a new record, or pick an old one."""

from collections.abc import Mapping
from copy import copy
from typing import Literal

from handfast.contracts.capability.effects import Pattern
from handfast.contracts.learning import names
from handfast.contracts.learning.draft import Source, listed
from handfast.contracts.learning.fields import Explainer, Way
from handfast.contracts.learning.outline import Outline
from handfast.contracts.learning.sample import Change, flat
from handfast.contracts.learning.values import Known, rule_of, written
from handfast.contracts.templates.text import STEP_KEY, Bindings, references, root


class Matcher:
    """`outlines` holds the effects so far, by name, and grows."""

    def __init__(self, explainer: Explainer, bindings: Bindings, outlines: Mapping[str, Outline]) -> None:
        self._explainer = explainer
        self._bindings = bindings
        self._outlines = outlines
        self._identified = list(explainer.held)
        self._placed = {held.name for held in self._identified if held.table}
        self.identifying = {template for held in self._identified for template in held.matched}

    def naming(self, source: Source, ways: Mapping[str, Way]) -> tuple[bool, list[str]]:
        """The fields that name a new record, and whether the database vouches that they do."""
        ours = {
            path: way
            for path, way in ways.items()
            if way.is_given and way.doubt != "chance" and way.template not in self.identifying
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

    def new_links(self, outline: Outline) -> dict[str, Way]:
        return {
            path: way
            for path, way in outline.ways.items()
            if way.known and way.doubt != "copy" and self._is_of_an_effect(way) and self._explainer.is_key(way.known)
        }

    def match_new(self, outline: Outline) -> None:
        ways, source = outline.ways, outline.source
        is_vouched, naming = self.naming(source, ways)
        of_items = [path for path, way in ways.items() if way.known and way.known.origin == "item"]
        if links := self.new_links(outline):
            picked = [path for path in of_items if path in naming] or of_items[:1]
            outline.match = links | {path: ways[path] for path in picked}
            return
        if not (naming or of_items) and (tie := self._tie(outline)):
            outline.match = tie
            return
        whose = [
            path
            for path, way in ways.items()
            if way.known and (way.template in self.identifying or self._explainer.is_key(way.known)) and not way.doubt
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
                f"which fields name it is a guess. A save counts as already made, and is not sent, if a record "
                f"has the same {listed(outline.match)}."
            )

    def picking(self, source: Source, change: Change, item: list[Known]) -> dict[str, Way]:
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

    def match_old(self, outline: Outline, *, by: Literal["parameters", "state", "key"]) -> bool:
        """Whether some fields pick its records and no others. By state and by key, constants are among them."""
        source, first = outline.source, outline.changes[0]
        match, old = self.picking(source, first, outline.item), flat(first.record)
        choices: list[list[str]] = [list(source.watched.key)] if by == "key" else [[]] if match else []
        if by == "state" and match:
            moved = first.moved if first.new else {}
            choices = [[path] for path in old if names.is_state(path) or (path in moved and old[path] in (None, ""))]
        for paths in choices:
            constants = {path: Way("expect", written(old.get(path)), doubt="constant") for path in paths}
            outline.match = constants if by == "key" else match | constants
            if self._picks_just(outline):
                is_named = by == "key" or any(path not in source.links or path in source.watched.key for path in match)
                if not outline.for_each and (len(outline.changes) > 1 or not is_named):
                    outline.doubts.append("another save may change more or fewer records, and `count` must be exact.")
                return True
        return False

    def _is_of_an_effect(self, way: Way) -> bool:
        return any(root(name) in self._outlines for name in references(way.template))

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
                    if way.is_given and way.template not in self.identifying:
                        continue
                    return {path: Way("expect", known.template, known)}
        return {}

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
