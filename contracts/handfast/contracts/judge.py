"""The record check. From what the reads held before and after a save, say what that save did."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from handfast.contracts import records
from handfast.contracts.capability import Capability
from handfast.contracts.effects import Effect, Fields
from handfast.contracts.encoding import Model
from handfast.contracts.records import Cell, Record, Snapshot, Table, dump_exact, leaves, without
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates import Bindings, literal, references, root
from handfast.contracts.values import EXACT, Value, compare, number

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
    "unclear": "a field cannot be read as its declared type",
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
    keys = _matching(name, table, match, bindings)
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
        table = before[effect.read]
        if effect.change == "created":
            if effect.exact and _fillable(effect.match, capability, bindings):
                for each in bindings.each(effect.for_each):
                    if _matching(effect.read, table, effect.match, each):
                        raise _already_there(f"The record that the effect `{name}` would create")
                    visible = True
            continue
        for each in bindings.each(effect.for_each):
            keys = _matching(effect.read, table, effect.match, each)
            if len(keys) != effect.count.least or not picked.isdisjoint((effect.read, key) for key in keys):
                cause = f"The effect `{name}` needs {effect.count} record of its own, and matches {len(keys)}."
                raise Refusal("baseline.no_target", cause, "Check the parameters against the system.")
            picked.update((effect.read, key) for key in keys)
            visible |= any(_would_change(effect, table[key], capability, each) for key in keys)
    if not visible:
        raise _already_there("Everything that this save would change")


def judge(capability: Capability, bindings: Bindings, before: Snapshot, after: Snapshot) -> Judgement:
    if isinstance(capability, SelfJudging):
        return capability.judge(bindings, before, after)
    case = _Case(capability, bindings, before, after)
    for name, effect in capability.effects.items():
        case.examine(name, effect)
    case.examine_the_rest()
    if not case.differences:
        return Judgement("confirmed", facts=case.facts)
    certain = [difference for difference in case.differences if difference.problem != "unclear"]
    first = (certain or case.differences)[0]
    return Judgement(
        "refuted" if certain else "indeterminate",
        Reason(
            code=f"check.{first.problem}",
            cause=f"In the read `{first.read}`, {_IN_WORDS[first.problem]}.",
            remedy=CHECK_THE_RECORD,
        ),
        unchanged=is_unchanged(before, after),
        traces=case.traces,
        differences=tuple(case.differences[:MAX_DIFFERENCES]),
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
        self.created: list[tuple[Effect, Bindings]] = []

    def examine(self, name: str, effect: Effect) -> None:
        if not _fillable([effect.match, effect.expect, effect.add, effect.subtract], self.capability, self.bindings):
            self.unexplained[effect.read].clear()  # It names an earlier effect's record, already faulted.
            return
        faults, unexplained = len(self.differences), len(self.unexplained[effect.read])
        examine = {"created": self._created, "updated": self._updated, "deleted": self._deleted}[effect.change]
        found = [record for each in self.bindings.each(effect.for_each) for record in examine(effect, each)]
        self.traces |= effect.exact and len(self.unexplained[effect.read]) < unexplained
        if len(self.differences) > faults:
            return
        for param in self.capability.echoed(effect):
            if (value := self.bindings.value(param)) and value.text.strip():
                self.facts.setdefault(param, value)
        if effect.single:
            if name not in self.bindings.found:
                self.bindings = self.bindings.with_record(name, found[0])
            for fact, path in effect.facts.items():
                self.facts.pop(fact, None)
                if (value := Value.of(records.field(found[0], path))) and value.text.strip():
                    self.facts[fact] = value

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
                    twin = any(
                        effect.read == read and _holds(effect.match, after[key], each) for effect, each in self.created
                    )
                    self._note("duplicate" if twin else "added", read, key, found=after[key])

    def _created(self, effect: Effect, each: Bindings) -> list[Record]:
        read = effect.read
        self.created.append((effect, each))
        new = {key: self.after[read][key] for key in self.unexplained[read] if key not in self.before[read].rows}
        near = [key for key, record in new.items() if _holds(effect.match, record, each) is not False]
        right = [key for key in near if _holds(effect.match, new[key], each) and _holds(effect.expect, new[key], each)][
            : effect.count.most
        ]
        wanting = max(effect.count.least - len(right), 0)
        wrong = [key for key in near if key not in right][:wanting]
        for key in wrong:
            self._note_fields(read, key, effect.match, new[key], each)
            self._note_fields(read, key, effect.expect, new[key], each)
        if len(wrong) < wanting:
            self._note("missing", read, None, expected=each.json(effect.match | effect.expect))
        for key in (*right, *wrong):
            del self.unexplained[read][key]
        return [new[key] for key in right]

    def _updated(self, effect: Effect, each: Bindings) -> Iterator[Record]:
        read = effect.read
        for key, old in self._targets(effect, each):
            if key not in self.after[read].rows:
                self._note("lost", read, key, expected=old)
                continue
            new = self.after[read][key]
            self._note_fields(read, key, effect.expect, new, each)
            for path in (*effect.add, *effect.subtract):
                moved, found = _moved(effect, path, old, each), records.field(new, path)
                if not (same := moved and compare(moved, found)):
                    problem: Problem = "unclear" if same is None else "wrong"
                    self._note(problem, read, key, path, moved.cell if moved else None, found)
            self._note_changes(read, key, old, new, allowed=effect.changing)
            yield new

    def _deleted(self, effect: Effect, each: Bindings) -> Iterator[Record]:
        for key, old in self._targets(effect, each):
            if key in self.after[effect.read].rows:
                self._note("remains", effect.read, key, found=self.after[effect.read][key])
            yield old

    def _targets(self, effect: Effect, each: Bindings) -> Iterator[tuple[str, Record]]:
        table = self.before[effect.read]
        keys = _matching(effect.read, table, effect.match, each)
        if len(keys) != effect.count.least:
            self._note("missing", effect.read, None, expected=each.json(effect.match))
        for key in keys:
            self.unexplained[effect.read].pop(key, None)
            yield key, table[key]

    def _note_fields(self, read: str, key: str, fields: Fields, record: Record, each: Bindings) -> None:
        for path, template in fields.items():
            found = records.field(record, path)
            if not (same := _agrees(template, found, each)):
                self._note("unclear" if same is None else "wrong", read, key, path, each.json(template), found)

    def _note_changes(self, read: str, key: str, old: Cell, new: Cell, allowed: Iterable[str] = ()) -> bool:
        for path in allowed:
            old, new = without(old, path), without(new, path)
        was, now = dict(leaves(old)), dict(leaves(new))
        paths = [path for path in was | now if dump_exact(was.get(path)) != dump_exact(now.get(path))]
        for path in paths:
            self._note("changed", read, key, path, was.get(path), now.get(path))
        return bool(paths)

    def _note(
        self,
        problem: Problem,
        read: str,
        key: str | None,
        path: str | None = None,
        expected: Cell = None,
        found: Cell = None,
    ) -> None:
        self.differences.append(
            Difference(
                problem=problem,
                read=read,
                record=_shown(key),
                field=_shown(path),
                expected=_shown(expected),
                found=_shown(found),
            )
        )


def _shown(cell: Cell) -> str | None:
    if cell is None:
        return None
    return (str(cell) if isinstance(cell, str) else dump_exact(cell).decode())[:MAX_SHOWN_CHARACTERS]


def _touched(before: Table, after: Table) -> dict[str, None]:
    """The keys of records that were added, changed or removed, as an ordered set."""
    differing = [key for key, row in after.rows.items() if before.rows.get(key) != row]
    return dict.fromkeys(differing + [key for key in before.rows if key not in after.rows])


def _agrees(template: str, cell: Cell, bindings: Bindings) -> bool | None:
    if any(references(template)):
        return compare(bindings.scalar(template), cell)
    text = bindings.text(template)
    written = literal(template, text)
    if isinstance(written, records.Number) and not isinstance(cell, records.Number):
        written = text  # Beside text, an unquoted 1.10 is text too.
    return compare(Value.of(written), cell)


def _holds(fields: Fields, record: Record, bindings: Bindings) -> bool | None:
    """Three-valued "and": one plain difference outweighs any doubt."""
    answers = [_agrees(template, records.field(record, path), bindings) for path, template in fields.items()]
    return False if False in answers else None if None in answers else True


def _matching(read: str, table: Table, match: Fields, bindings: Bindings) -> list[str]:
    keys = []
    for key in table.rows:
        if (holds := _holds(match, table[key], bindings)) is None:
            cause = f"In the read `{read}`, {_IN_WORDS['unclear']}, so a record may or may not match."
            raise Refusal("baseline.unclear", cause, f"Check the types of {', '.join(match)}.")
        if holds:
            keys.append(key)
    return keys


def _fillable(templates: object, capability: Capability, bindings: Bindings) -> bool:
    """False while the templates name the record of an effect that is not confirmed."""
    needed = {root(name) for name in references(templates) if "." in name}
    return all(name in bindings.found for name in needed & capability.effects.keys() - bindings.inputs.keys())


def _moved(effect: Effect, path: str, old: Record, bindings: Bindings) -> Value | None:
    """Where a balance should end, or None if it or its amount is not a number."""
    start = number(records.field(old, path))
    amount = number(bindings.text((effect.add | effect.subtract)[path]))
    if start is None or amount is None:
        return None
    return Value("decimal", format((EXACT.add if path in effect.add else EXACT.subtract)(start, amount), "f"))


def _would_change(effect: Effect, old: Record, capability: Capability, bindings: Bindings) -> bool:
    if effect.change == "deleted":
        return True
    if not _fillable([effect.expect, effect.add, effect.subtract], capability, bindings):
        return False  # The effect that it waits for speaks for both.
    moves = False
    for path in (*effect.add, *effect.subtract):
        if (moved := _moved(effect, path, old, bindings)) is None:
            cause = f"In the read `{effect.read}`, {path} or the amount that moves it is not a number."
            raise Refusal("baseline.unclear", cause, "Check that field in the system.")
        moves |= not compare(moved, records.field(old, path))
    return moves or _holds(effect.expect, old, bindings) is False


def _already_there(what: str) -> Refusal:
    remedy = "It may have been entered before. Look at the system before you enter it again."
    return Refusal("baseline.already_there", f"{what} is already there.", remedy)
