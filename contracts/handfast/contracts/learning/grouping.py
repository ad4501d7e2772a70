"""Sorts a read's changed records into the sets that one effect can describe."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from handfast.contracts.learning import names
from handfast.contracts.learning.draft import Source, listed
from handfast.contracts.learning.fields import Explainer, Observation, Way
from handfast.contracts.learning.matching import Matcher
from handfast.contracts.learning.outline import Outline
from handfast.contracts.learning.sample import Change, Kind, flat
from handfast.contracts.learning.values import Known, is_time, shows_seconds
from handfast.contracts.values.records import is_below

_MOST_EFFECTS_OF_A_READ = 8

Rows = list[tuple[Change, list[Known]]]  # Each with the fields of its item, if it is one of a list.


class Grouper:
    def __init__(self, explainer: Explainer, matcher: Matcher) -> None:
        self._explainer = explainer
        self._matcher = matcher
        self.ignored: dict[str, list[str]] = {}  # By read.
        self.doubts: list[str] = []

    def changes(self, source: Source, kind: Kind) -> list[Change]:
        return [
            change
            for change in source.watched.changes
            if change.kind == kind and (kind != "updated" or self._moved(source, change))
        ]

    def ignore_the_restless(self, source: Source) -> None:
        """An effect cannot say that only a time changes, or a figure that each record repeats of its parent."""
        explainer, ignored = self._explainer, list[str]()
        for change in self.changes(source, "updated"):
            ways = self.ways(source, [(change, [])], list(change.moved))
            ours = any(way.is_given for way in ways.values())
            times = [path for path, (_, now) in change.moved.items() if is_time(path, now, explainer.period)]
            others = [path for path in change.moved if path not in times]
            is_bystander = not ours and not self._matcher.picking(source, change, [])
            if not others and not ours:
                ignored += times
            elif not ours and (
                change.key in source.watched.restless or (is_bystander and all("." in p for p in others))
            ):
                ignored += change.moved
                self.doubts.append(f"in `{source.name}`, {listed(others)} is ignored: it seems to change by itself.")
        if ignored:
            self.ignored[source.name] = list(dict.fromkeys(ignored))

    def outlined(self, source: Source, kind: Kind) -> Iterator[Outline]:
        """One for the records that go with a list's items, and one for each other set that is explained alike."""
        left = self.changes(source, kind)
        for name, items in self._explainer.inputs.lists.items():
            if rows := self._paired(source, left, items):
                outline = replace(self.outline(source, kind, rows, name), for_each=name)
                if len(items) == 1:
                    outline.doubts.append(f"`{name}` had one item, so this may happen once and not for each.")
                yield outline
                left = [change for change in left if not any(change is paired for paired, _ in rows)]
        alike: dict[str, Rows] = {}
        for change in left:
            ways = self.ways(source, [(change, [])], self._paths(source, change)) if kind == "created" else {}
            alike.setdefault(repr([way.label for way in ways.values()] or change.key), []).append((change, []))
        groups = list(alike.values())
        if len(groups) > _MOST_EFFECTS_OF_A_READ:
            groups = [[row for rows in groups for row in rows]]
        for number, rows in enumerate(groups):
            yield self.outline(source, kind, rows, str(number))

    def outline(self, source: Source, kind: Kind, rows: Rows, group: str) -> Outline:
        paths = list(dict.fromkeys(path for change, _ in rows for path in self._paths(source, change)))
        ways = self.ways(source, rows, paths, f"{source.name} {kind} {group}")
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

    def ways(self, source: Source, rows: Rows, paths: Sequence[str], remember_as: str = "") -> dict[str, Way]:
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

    def _moved(self, source: Source, change: Change) -> list[str]:
        ignored = self.ignored.get(source.name, ())
        return [path for path in change.moved if not any(is_below(path, other) for other in ignored)]

    def _paired(self, source: Source, changes: list[Change], items: list[list[Known]]) -> Rows:
        """A record for each item, which holds more of it than any other does."""
        rows: Rows = []
        for item in items if len(changes) >= len(items) else ():

            def fit(change: Change, item: list[Known] = item) -> int:
                ways = (
                    self._explainer.given(source, path, cell, item)
                    for path, cell in change.record.items()
                    if isinstance(cell, str | bool)
                )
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

    def _that_could_have_changed(self, source: Source, rows: Rows, ways: Mapping[str, Way]) -> dict[str, Way]:
        """A field that was set to what it held already, or a time that is too coarse to have moved."""
        change, item = rows[0]
        used = {way.template for way in (*ways.values(), *self._matcher.picking(source, change, item).values())}
        used |= self._matcher.identifying
        found = {}
        for path in [
            path for path in flat(change.record) if path not in change.moved and path not in source.watched.key
        ]:
            way, cell = self.ways(source, rows, [path])[path], flat(change.record)[path]
            is_stamp = is_time(path, cell, self._explainer.period) and {"updated", "modified"} & {*names.words(path)}
            if way.known and way.known.is_given and way.known.likeness(path) and way.template not in used:
                found[path] = way._replace(doubt="chance")
            elif is_stamp and not shows_seconds(cell):
                found[path] = Way("assigned", doubt="unmoved")
        return {path: way for path, way in found.items() if path not in self.ignored.get(source.name, ())}
