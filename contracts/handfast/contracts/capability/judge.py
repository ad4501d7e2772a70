"""The record check. From what the reads held before and after a save, say what that save did."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal, TypeAlias

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.effects import Effect, Pattern, comparison
from handfast.contracts.capability.facts import echo, fact, is_assigned
from handfast.contracts.capability.targets import fillable, matching, moved_to, picking, updates
from handfast.contracts.encoding import Model, added
from handfast.contracts.refusal import Reason
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values import records
from handfast.contracts.values.records import Cell, Record, Snapshot, Table, dump_exact, leaves, without
from handfast.contracts.values.typed import Value

Verdict: TypeAlias = Literal["confirmed", "refuted", "indeterminate"]
Problem: TypeAlias = Literal["missing", "wrong", "duplicate", "remains", "added", "changed", "lost", "unclear"]

MAX_DIFFERENCES = 50
MAX_SHOWN_CHARACTERS = 500

_IN_WORDS: dict[Problem, str] = {
    "missing": "the record is not there",
    "wrong": "the record differs from what was to be saved",
    "duplicate": "the record is there more than once",
    "remains": "the record is still there",
    "added": "a record was added that no effect declares",
    "changed": "something changed that no effect declares",
    "lost": "a record is gone that should have stayed",
    "unclear": "a field is not one value of its declared type",
}
CHECK_THE_RECORD = "Look at the record in the system, then settle the step with `handfast reconcile`."


class Difference(Model):
    """One thing that is not as declared. It holds values, so it only ever travels encrypted."""

    problem: Problem
    read: str
    record: str | None = None
    field: str | None = None
    expected: str | None = None
    found: str | None = None
    could_be_duplicate: bool = added(False)  # A record added where the save created one: it may be a garbled copy.

    @classmethod
    def of(
        cls, problem: Problem, read: str, key: str | None, path: str | None, expected: Cell, found: Cell
    ) -> "Difference":
        shown = {"record": key, "field": path, "expected": expected, "found": found}
        return cls(problem=problem, read=read, **{name: _shown(cell) for name, cell in shown.items()})


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: Reason | None = None
    unchanged: bool = False
    traces: bool = True  # False only when the reads show no part of the declared effects.
    differences: tuple[Difference, ...] = field(default=(), repr=False)
    facts: dict[str, Value] = field(default_factory=dict)
    # Given only where every effect is confirmed, and `differences` lists all else that has changed.
    facts_if_accepted: dict[str, Value] | None = None


class SelfJudging(Capability):
    """A capability whose effects are written in another product's terms, and come with their own rules."""

    @abstractmethod
    def check_baseline(self, bindings: Bindings, before: Snapshot) -> None: ...

    @abstractmethod
    def judge(self, bindings: Bindings, before: Snapshot, after: Snapshot) -> Judgement: ...


def judge(capability: Capability, bindings: Bindings, before: Snapshot, after: Snapshot) -> Judgement:
    if isinstance(capability, SelfJudging):
        return capability.judge(bindings, before, after)
    case = _Case(capability, bindings, before, after)
    # Ranges last, or a loose one could take the record that an exact effect is looking for.
    for name, effect in sorted(capability.effects.items(), key=lambda named: not named[1].exact):
        case.examine(name, effect)
    case.examine_the_rest()
    unchanged = bool(case.differences) and is_unchanged(before, after)
    judgement = judgement_of(case.differences, case.facts, unchanged=unchanged, traces=case.traces)
    if case.differences and not case.faults and not case.cut_short:
        return replace(judgement, facts_if_accepted=case.facts)
    return judgement


def judgement_of(differences: list[Difference], facts: dict[str, Value], *, unchanged: bool, traces: bool) -> Judgement:
    if not differences:
        return Judgement("confirmed", facts=facts)
    certain = [difference for difference in differences if difference.problem != "unclear"]
    first = (certain or differences)[0]
    return Judgement(
        "refuted" if certain else "indeterminate",
        Reason(
            code=f"check.{first.problem}",
            cause=f"In the read `{first.read}`, {_IN_WORDS[first.problem]}.",
            remedy=CHECK_THE_RECORD,
        ),
        unchanged=unchanged,
        traces=traces,
        differences=tuple(differences[:MAX_DIFFERENCES]),
    )


def is_unchanged(before: Snapshot, after: Snapshot) -> bool:
    return before.keys() == after.keys() and all(before[read].rows == after[read].rows for read in before)


class _Case:
    """Each effect explains some of what changed. Whatever is left over refutes the save."""

    def __init__(self, capability: Capability, bindings: Bindings, before: Snapshot, after: Snapshot) -> None:
        self.capability = capability
        self.bindings = bindings
        self.before = before
        self.after = after
        self.differences: list[Difference] = []
        self.faults = 0  # The differences that are in a declared effect, and not beside one.
        self.facts: dict[str, Value] = {}
        self.traces = False
        self.unexplained = {read: _touched(before[read], after[read]) for read in capability.reads}
        self.created: list[tuple[str, Pattern]] = []

    @property
    def cut_short(self) -> bool:
        return max(map(len, [self.differences, *self.unexplained.values()])) > MAX_DIFFERENCES

    def examine(self, name: str, effect: Effect) -> None:
        faults, unexplained = self.faults, len(self.unexplained[effect.read])
        found: list[Record] = []
        if fillable(effect.templates, self.capability, self.bindings):
            examine = {"created": self._created, "updated": self._updated, "deleted": self._deleted}[effect.change]
            found = list(examine(effect, self.bindings.each(effect.for_each)))
        else:  # It names an earlier effect's record, which is already faulted.
            assert self.differences
            self.unexplained[effect.read].clear()
        self.traces |= effect.exact and len(self.unexplained[effect.read]) < unexplained
        if found and self.faults == faults:
            self._keep_facts(effect, found[0])
            if effect.single and name not in self.bindings.found:
                self.bindings = self.bindings.with_record(name, found[0])

    def _keep_facts(self, effect: Effect, record: Record) -> None:
        table = self.after[effect.read]
        for param in self.capability.echoed(effect):
            if value := echo(param, effect.confirmed, record, table, self.bindings):
                self.facts.setdefault(param, value)
        for name, path in effect.facts.items():
            self.facts.pop(name, None)
            if value := fact(path, effect.confirmed, record, table, self.bindings):
                self.facts[name] = value

    def examine_the_rest(self) -> None:
        for read, keys in self.unexplained.items():
            before, after = self.before[read], self.after[read]
            for key in list(keys)[:MAX_DIFFERENCES]:
                if key not in after.rows:
                    self._note("lost", read, key, expected=before[key])
                elif key in before.rows:
                    if not self._note_changes(read, key, before[key], after[key]):
                        self._note("changed", read, key, expected=before[key], found=after[key])
                else:
                    record = after[key]
                    twin = any(where == read and match.holds(record) for where, match in self.created)
                    self._note("duplicate" if twin else "added", read, key, found=record)
                    if not twin and any(where == read for where, _ in self.created):
                        self.differences[-1] = self.differences[-1].model_copy(update={"could_be_duplicate": True})

    def _created(self, effect: Effect, items: list[Bindings]) -> Iterator[Record]:
        read, table, unexplained = effect.read, self.after[effect.read], self.unexplained[effect.read]
        new = {key: table[key] for key in unexplained if key not in self.before[read].rows}
        wanting: list[tuple[Pattern, Pattern]] = []
        for each in items:
            match, expect = Pattern(effect.match, each, table, picking=True), Pattern(effect.expect, each, table)
            self.created.append((read, match))
            fitting = (key for key, record in new.items() if match.holds(record) and expect.holds(record))
            right = list(islice(fitting, effect.count.most))
            wanting += [(match, expect)] * min(effect.count.least - len(right), MAX_DIFFERENCES)
            for key in right:
                del unexplained[key]
                self._note_unassigned(effect, key, new[key])
                yield new.pop(key)
        # Only now, so that one wrong line cannot be blamed on its neighbour's right record.
        for match, expect in wanting[:MAX_DIFFERENCES]:
            near = next((key for key, record in new.items() if match.holds(record) is not False), None)
            if near is None:
                self._note("missing", read, None, expected=match.shown() | expect.shown())
            else:
                del unexplained[near]
                self._note_fields(read, near, new.pop(near), match, expect)

    def _updated(self, effect: Effect, items: list[Bindings]) -> Iterator[Record]:
        read, table = effect.read, self.after[effect.read]
        for each, key, old in self._targets(effect, items):
            if key not in table.rows:
                self._note("lost", read, key, expected=old)
                self.faults += 1
                continue
            new, expect = table[key], updates(effect, each)
            self._note_fields(read, key, new, Pattern(expect, each, table).replacing(old))
            for path in (*effect.add, *effect.subtract):
                moved, found = moved_to(effect, table, path, old, each), records.field(new, path)
                if not (same := moved and comparison(table, path)(moved, found)):
                    problem: Problem = "unclear" if same is None else "wrong"
                    self._note(problem, read, key, path, moved.cell if moved else None, found)
            self._note_changes(read, key, old, new, allowed=[*expect, *effect.add, *effect.subtract, *effect.assigned])
            self._note_unassigned(effect, key, new)
            yield new

    def _deleted(self, effect: Effect, items: list[Bindings]) -> Iterator[Record]:
        for _, key, old in self._targets(effect, items):
            if key in self.after[effect.read].rows:
                self._note("remains", effect.read, key, found=self.after[effect.read][key])
            yield old

    def _targets(self, effect: Effect, items: list[Bindings]) -> Iterator[tuple[Bindings, str, Record]]:
        # A stored baseline holds only records. The later read knows their columns.
        table, patterns = self.before[effect.read], picking(effect, items, self.after[effect.read])
        for each, match, keys in zip(items, patterns, matching(effect.read, table, patterns), strict=True):
            if len(keys) != effect.count.least:
                self._note("missing", effect.read, None, expected=match.shown())
            for key in keys:
                self.unexplained[effect.read].pop(key, None)
                yield each, key, table[key]

    def _note_fields(self, read: str, key: str, record: Record, *patterns: Pattern) -> None:
        for pattern in patterns:
            for path, same in pattern.answers(record):
                if not same:
                    problem: Problem = "unclear" if same is None else "wrong"
                    self._note(problem, read, key, path, pattern.shown()[path], records.field(record, path))

    def _note_unassigned(self, effect: Effect, key: str, record: Record) -> None:
        for path in effect.assigned:
            if not is_assigned(path, record, self.after[effect.read]):
                self._note("wrong", effect.read, key, path, "a value from the system", records.field(record, path))

    def _note_changes(self, read: str, key: str, old: Cell, new: Cell, allowed: Iterable[str] = ()) -> bool:
        for path in allowed:
            old, new = without(old, path), without(new, path)
        was, now = dict(leaves(old)), dict(leaves(new))
        places = [place for place in was | now if dump_exact(was.get(place)) != dump_exact(now.get(place))]
        for place in places:
            self._note("changed", read, key, ".".join(place), was.get(place), now.get(place))
        return bool(places)

    def _note(
        self,
        problem: Problem,
        read: str,
        key: str | None,
        path: str | None = None,
        expected: Cell = None,
        found: Cell = None,
    ) -> None:
        self.differences.append(Difference.of(problem, read, key, path, expected, found))
        self.faults += problem not in ("added", "changed", "lost")


def _shown(cell: Cell) -> str | None:
    if cell is None:
        return None
    return (str(cell) if isinstance(cell, str) else dump_exact(cell).decode())[:MAX_SHOWN_CHARACTERS]


def _touched(before: Table, after: Table) -> dict[str, None]:
    """The keys of records that were added, changed or removed, as an ordered set."""
    differing = [key for key, row in after.rows.items() if before.rows.get(key) != row]
    return dict.fromkeys(differing + [key for key in before.rows if key not in after.rows])
