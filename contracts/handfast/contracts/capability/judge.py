"""The record check. From what the reads held before and after a save, say what that save did."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Literal, TypeAlias

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.effects import Effect, Fields, Pattern, comparison
from handfast.contracts.capability.facts import echo, fact
from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.text import Bindings, references, root
from handfast.contracts.values import records
from handfast.contracts.values.records import Cell, Record, Snapshot, Table, dump_exact, leaves, without
from handfast.contracts.values.typed import EXACT, Value, number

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


class SelfJudging(Capability):
    """A capability whose effects are written in another product's terms, and come with their own rules."""

    @abstractmethod
    def check_baseline(self, bindings: Bindings, before: Snapshot) -> None: ...

    @abstractmethod
    def judge(self, bindings: Bindings, before: Snapshot, after: Snapshot) -> Judgement: ...


def identify(name: str, match: Fields, table: Table, bindings: Bindings) -> Bindings:
    """Bindings that also hold the one record that an `identity` matches."""
    (keys,) = _matching(name, table, [Pattern(match, bindings, table, picking=True)])
    if len(keys) != 1:
        cause = f"The identity check needs one matching record in the read `{name}`, and found {len(keys)}."
        code = "identity.several" if keys else "identity.not_found"
        raise Refusal(code, cause, f"Check {', '.join(match)} against the system.")
    return bindings.with_record(name, table[keys[0]])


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
        if effect.change == "created" and not (effect.exact and _fillable(effect.match, capability, bindings)):
            continue
        matches = _matching(effect.read, table, _picking(effect, items, table))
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


def judge(capability: Capability, bindings: Bindings, before: Snapshot, after: Snapshot) -> Judgement:
    if isinstance(capability, SelfJudging):
        return capability.judge(bindings, before, after)
    case = _Case(capability, bindings, before, after)
    # Ranges last, or a loose one could take the record that an exact effect is looking for.
    for name, effect in sorted(capability.effects.items(), key=lambda named: not named[1].exact):
        case.examine(name, effect)
    case.examine_the_rest()
    unchanged = bool(case.differences) and is_unchanged(before, after)
    return judgement_of(case.differences, case.facts, unchanged=unchanged, traces=case.traces)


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
        self.facts: dict[str, Value] = {}
        self.traces = False
        self.unexplained = {read: _touched(before[read], after[read]) for read in capability.reads}
        self.created: list[tuple[str, Pattern]] = []

    def examine(self, name: str, effect: Effect) -> None:
        faults, unexplained = len(self.differences), len(self.unexplained[effect.read])
        found: list[Record] = []
        if _fillable(effect.templates, self.capability, self.bindings):
            examine = {"created": self._created, "updated": self._updated, "deleted": self._deleted}[effect.change]
            found = list(examine(effect, self.bindings.each(effect.for_each)))
        else:  # It names an earlier effect's record, which is already faulted.
            assert self.differences
            self.unexplained[effect.read].clear()
        self.traces |= effect.exact and len(self.unexplained[effect.read]) < unexplained
        if found and len(self.differences) == faults:
            self._keep_facts(effect, found[0])
            if effect.single and name not in self.bindings.found:
                self.bindings = self.bindings.with_record(name, found[0])

    def _keep_facts(self, effect: Effect, record: Record) -> None:
        table = self.after[effect.read]
        for param in self.capability.echoed(effect):
            if value := echo(param, effect, record, table, self.bindings):
                self.facts.setdefault(param, value)
        for name, path in effect.facts.items():
            self.facts.pop(name, None)
            if value := fact(path, effect, record, table, self.bindings):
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
                continue
            new, expect = table[key], _updates(effect, each)
            self._note_fields(read, key, new, Pattern(expect, each, table).replacing(old))
            for path in (*effect.add, *effect.subtract):
                moved, found = _moved(effect, table, path, old, each), records.field(new, path)
                if not (same := moved and comparison(table, path)(moved, found)):
                    problem: Problem = "unclear" if same is None else "wrong"
                    self._note(problem, read, key, path, moved.cell if moved else None, found)
            self._note_changes(read, key, old, new, allowed=[*expect, *effect.add, *effect.subtract])
            yield new

    def _deleted(self, effect: Effect, items: list[Bindings]) -> Iterator[Record]:
        for _, key, old in self._targets(effect, items):
            if key in self.after[effect.read].rows:
                self._note("remains", effect.read, key, found=self.after[effect.read][key])
            yield old

    def _targets(self, effect: Effect, items: list[Bindings]) -> Iterator[tuple[Bindings, str, Record]]:
        # A stored baseline holds only records. The later read knows their columns.
        table, patterns = self.before[effect.read], _picking(effect, items, self.after[effect.read])
        for each, match, keys in zip(items, patterns, _matching(effect.read, table, patterns), strict=True):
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


def _shown(cell: Cell) -> str | None:
    if cell is None:
        return None
    return (str(cell) if isinstance(cell, str) else dump_exact(cell).decode())[:MAX_SHOWN_CHARACTERS]


def _touched(before: Table, after: Table) -> dict[str, None]:
    """The keys of records that were added, changed or removed, as an ordered set."""
    differing = [key for key, row in after.rows.items() if before.rows.get(key) != row]
    return dict.fromkeys(differing + [key for key in before.rows if key not in after.rows])


def _picking(effect: Effect, items: list[Bindings], table: Table) -> list[Pattern]:
    return [Pattern(effect.match, each, table, picking=True) for each in items]


def _matching(read: str, table: Table, patterns: list[Pattern]) -> list[list[str]]:
    """For each pattern, the keys of the records that match it."""
    matches: list[list[str]] = [[] for _ in patterns]
    for key in table.rows:
        record = table[key]
        for pattern, keys in zip(patterns, matches, strict=True):
            if (holds := pattern.holds(record)) is None:
                unclear = ", ".join(path for path, same in pattern.answers(record) if same is None)
                cause = f"In the read `{read}`, {_IN_WORDS['unclear']}, so a record may or may not match."
                remedy = (
                    f"Check the type of {unclear}, or say how it is held under the read's `stored_as`. "
                    "Pick from a list as in `identifier[system=urn:mrn].value`."
                )
                raise Refusal("baseline.unclear", cause, remedy)
            if holds:
                keys.append(key)
    return matches


def _fillable(templates: object, capability: Capability, bindings: Bindings) -> bool:
    """False while the templates name the record of an effect that is not confirmed."""
    needed = {root(name) for name in references(templates) if not capability.is_input(name)}
    return all(name in bindings.found for name in needed & capability.effects.keys())


def _check_fillable(effect: Effect, capability: Capability, items: list[Bindings]) -> None:
    """A name with no value must stop the step now. After the save it would leave the step in doubt."""
    for each, template in product(items, effect.templates):
        if _fillable(template, capability, each):
            each.text(template)


def _updates(effect: Effect, bindings: Bindings) -> Fields:
    """The fields that an update sets. One whose optional parameter is absent must stay as it was."""
    return {path: template for path, template in effect.expect.items() if not bindings.left_out(template)}


def _moved(effect: Effect, table: Table, path: str, old: Record, bindings: Bindings) -> Value | None:
    """Where a balance should end, or None if it or its amount is not a number."""
    start = comparison(table, path).amount(records.field(old, path))
    amount = number(bindings.text((effect.add | effect.subtract)[path]))
    if start is None or amount is None:
        return None
    return Value("decimal", format((EXACT.add if path in effect.add else EXACT.subtract)(start, amount), "f"))


def _would_change(effect: Effect, table: Table, old: Record, capability: Capability, bindings: Bindings) -> bool:
    if effect.change == "deleted":
        return True
    if not _fillable(effect.templates, capability, bindings):
        return False  # The effect that it waits for speaks for both.
    moves = False
    for path in (*effect.add, *effect.subtract):
        if (moved := _moved(effect, table, path, old, bindings)) is None:
            cause = f"In the read `{effect.read}`, {path} or the amount that moves it is not a number."
            raise Refusal("baseline.unclear", cause, "Check that field in the system.")
        moves |= not comparison(table, path)(moved, records.field(old, path))
    return moves or Pattern(_updates(effect, bindings), bindings, table).replacing(old).holds(old) is False


def _already_there(what: str) -> Refusal:
    remedy = "It may have been entered before. Look at the system before you enter it again."
    return Refusal("baseline.already_there", f"{what} is already there.", remedy)
