"""Why one field of a changed record holds what it does.

Every explanation that fits is kept, so that a further record or sample can rule some out. Names and the table's other
records choose among those that are left, and a choice that the values do not force is reported.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from handfast.contracts.documents import Plain
from handfast.contracts.learning import names
from handfast.contracts.learning.draft import Memory, Source, Trace
from handfast.contracts.learning.sample import Period
from handfast.contracts.learning.values import (
    Held,
    Inputs,
    Known,
    Spelling,
    called,
    is_date,
    is_telling,
    is_time,
    shows_seconds,
    written,
)
from handfast.contracts.templates.text import root
from handfast.contracts.values.records import Cell, Number
from handfast.contracts.values.typed import EXACT, Value, number

Verb: TypeAlias = Literal["expect", "add", "subtract", "assigned", "unchecked"]
Doubt: TypeAlias = Literal["constant", "chance", "copy", "computed", "twins", "set_or_moved", "unmoved"]

_LONGEST_CONSTANT = 80
_CHANCE_OF_A_KEY = 1000  # A smaller number may well be a new row's id and a parameter at once.


class Observation(NamedTuple):
    cell: Cell
    knowns: Sequence[Known]
    old: Cell = None


class Way(NamedTuple):
    verb: Verb
    template: str = ""
    known: Known | None = None
    spelling: Spelling = ()
    score: float = 0  # At or below 0, only further samples could make it likely.
    doubt: Doubt | None = None
    rivals: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.verb} {self.template}"

    @property
    def is_given(self) -> bool:
        return self.known is not None and self.known.is_given and self.known.value is not None


class Explainer:
    def __init__(self, inputs: Inputs, period: Period, memory: Memory, claimed: set[str]) -> None:
        self.inputs = inputs
        self.period = period
        self.held: list[Held] = []
        self.traces: dict[str, Trace] = {}
        self.amounts = {
            **{
                known.name: known.value.canonical
                for known in inputs.params
                if known.value and known.value.type in ("integer", "decimal") and not names.is_identifier(known.name)
            },
            **{
                name: repr([[known.value and known.value.text for known in item] for item in items])
                for name, items in inputs.lists.items()
            },
        }
        self._memory = memory
        self._claimed = claimed
        self._amounts_varied = all(memory.amounts.get(name) != text for name, text in self.amounts.items())

    def knowns(self, item: Sequence[Known] = ()) -> list[Known]:
        return [*item, *self.inputs.scalars, *(known for held in self.held for known in self.inputs.of_record(held))]

    def explain(self, source: Source, path: str, seen: Sequence[Observation], *, remember_as: str = "") -> Way:
        """The likeliest way that fits each record, and each earlier sample that is remembered under that name."""
        first, *others = [{way.label: way for way in self._ways(source, path, each)} for each in seen]
        ways = [way for label, way in first.items() if all(label in other for other in others)]
        values, was_blank = [written(each.cell) for each in seen], any(each.cell in (None, "") for each in seen)
        if earlier := self._memory.fields.get(remember_as):
            ways = [way for way in ways if way.label in earlier.ways]
            values, was_blank = [*earlier.values, *values], was_blank or earlier.was_blank
        distinct = tuple(map(str, dict.fromkeys(values)))[:2]
        if remember_as:
            labels = tuple(way.label for way in ways)
            self.traces[remember_as] = Trace(ways=labels, values=distinct, was_blank=was_blank)
        is_now = is_time(path, seen[0].cell, self.period)
        repeated = earlier is not None and not is_now
        ways = [self._tested(way, varied=len(distinct) > 1, repeated=repeated) for way in ways]
        if ways := sorted((way for way in ways if way.score > 0), key=lambda way: -way.score):
            return _beside_its_rivals(*ways)
        if was_blank:
            return Way("unchecked")
        if path in source.residues:
            return Way("assigned")
        is_computed = number(seen[0].cell) is not None and not _is_serial(source, path) and path not in source.links
        return Way("assigned", doubt="computed" if (is_computed or is_date(seen[0].cell)) and not is_now else None)

    def given(self, source: Source, path: str, cell: Cell, item: Sequence[Known] = ()) -> Way | None:
        """The parameter, the item's field or the link that a field holds, if it is likely to be no chance."""
        way = self.explain(source, path, [Observation(cell, self.knowns(item))])
        return way if way.known and way.known.value and way.doubt not in ("chance", "copy") else None

    def _tested(self, way: Way, *, varied: bool, repeated: bool) -> Way:
        if way.known is not None:
            return way._replace(score=max(way.score, 0.1), doubt=None) if varied else way
        if repeated and (way.score > 0 or self._amounts_varied):
            return way._replace(score=max(way.score, 0.05), doubt=None)
        return way

    def _ways(self, source: Source, path: str, seen: Observation) -> Iterator[Way]:
        column = source.watched.after.columns.get(path)
        old, new = number(seen.old), number(seen.cell)
        moved = None if old is None or new is None else EXACT.subtract(new, old)
        table = source.table.name if source.table else ""
        for known in seen.knowns:
            if (spelling := self.inputs.spelling(known, table, path, seen.cell, column)) is not None:
                score, doubt = self._likelihood(source, path, seen.cell, known)
                if score > 0 or not self._may_be_in_step(source, path, seen.cell, known):
                    yield Way("expect", known.template, known, spelling, score - 0.01 * len(spelling), doubt)
            if moved and known.value and (amount := number(known.value.text)) and abs(moved) == abs(amount):
                score, doubt = self._likelihood_of_moving(path, known)
                yield Way("add" if moved == amount else "subtract", known.template, known, (), score, doubt)
        keys = [known for known in seen.knowns if known.origin == "item" or self.is_key(known)]
        if (template := self.inputs.template_in(seen.cell, keys)) and template not in (k.template for k in seen.knowns):
            is_address = bool(re.match(r"https?://", template))  # Its host is the staging system's.
            made = Known(template, Value.of(seen.cell), "text")
            yield Way("expect", template, made, score=0 if is_address else 0.5, doubt="copy")
        if moved:
            verb: Verb = "add" if moved > 0 else "subtract"
            score = self._likelihood_of_counting(source, path, seen) if abs(moved) == 1 else 0
            yield Way(verb, Plain(format(abs(moved).normalize(EXACT), "f")), score=score, doubt="constant")
        is_secret = names.is_secret(path) and is_telling(seen.cell)  # It must not end up in the file.
        if len(str(seen.cell)) <= _LONGEST_CONSTANT and not is_secret:
            score, doubt = self._likelihood_of_constant(source, path, seen.cell)
            yield Way("expect", written(seen.cell), score=score, doubt=doubt)

    def _may_be_in_step(self, source: Source, path: str, cell: Cell, known: Known) -> bool:
        """Two counters, or two readings of a clock, can agree in sample after sample with neither being a copy."""
        if is_time(path, cell, self.period):
            return shows_seconds(cell) and any(held.name == root(known.name) for held in self.held if not held.matched)
        is_counter = source.watched.key == (path,) and path not in source.links and number(cell) is not None
        is_anothers = not known.is_given or known.name in self._claimed
        return is_counter and is_anothers and known.likeness(*called(source.name, path)) < 1

    def _likelihood(self, source: Source, path: str, cell: Cell, known: Known) -> tuple[float, Doubt | None]:
        alike, link = known.likeness(*called(source.name, path)), source.links.get(path)
        if known.value is None:
            return alike, "chance"
        if known.is_given:
            amount, is_own_key = number(cell), source.watched.key == (path,) and link is None
            if alike and not (is_own_key and amount is not None and alike < 1):
                return 2 + alike, None
            if names.is_new_balance(path):  # From 0 it is the amount, and never again.
                return 0, "chance"
            is_key = link is not None or is_own_key
            if is_key and amount is not None and abs(amount) < _CHANCE_OF_A_KEY:
                return (0.2 if link and known.name not in self._claimed else 0), "chance"
            if known.is_telling and not is_time(path, cell, self.period):
                return 1.5, None
            is_free = known.name not in self._claimed and not _is_default(source, path, cell)
            return (0.6 if is_free else 0), "chance"
        held = next(held for held in self.held if held.name == root(known.name))
        if link and held.table:
            if (link.parent, f"{held.name}.{link.parent_column}") == (held.table, known.name):
                return 1.9 + alike / 20, None
            if self.is_key(known):
                return 0, "copy"
        if source.watched.key == (path,) and not link and names.words(path) == ("id",):
            return 0, "copy"
        if known.origin == "sent" and (alike or known.is_telling):
            return 1 + alike, None
        if self.is_key(known):
            stems = {names.stem(alias)[-1:] for alias in known.aliases}
            if alike >= 0.3 and names.stem(path)[-1 if names.is_key_like(path) else 0 :] in stems:
                return 1 + alike / 2, None
            return (0.7 if known.is_telling and names.is_key_like(path) else 0), "copy"
        if names.is_former(path) and not is_time(path, cell, self.period):
            return 0.45 + alike / 10, "copy"
        if is_time(path, cell, self.period) or _is_default(source, path, cell) or names.is_state(path):
            return 0, "copy"
        if alike == 1 and names.is_key_like(path):
            return 0.8, None
        is_odd_amount = isinstance(cell, Number) and names.is_amount(path)
        return (0.4 + alike / 10 if known.is_telling and (alike >= 0.5 or is_odd_amount) else 0), "copy"

    def _likelihood_of_moving(self, path: str, known: Known) -> tuple[float, Doubt | None]:
        alike = known.likeness(path)
        if not known.is_given:
            return (0.9 if known.is_telling and names.is_amount(known.name) else 0), "copy"
        if names.is_identifier(known.name) and not alike:
            return 0, "chance"
        # From 0, a field that is set and one that is moved end alike.
        score = (2.9 if names.is_running_total(path) else 1.4) if known.is_telling or alike else 0.6
        if known.value and number(known.value.text) not in (1, -1):
            return max(score, 2.9 if names.is_running_total(path) else 0), None
        return (0.1 if not alike and names.is_counter(path) and "count" in names.words(path) else score), "chance"

    def _likelihood_of_counting(self, source: Source, path: str, seen: Observation) -> float:
        if names.is_state(path) or path in source.links or is_time(path, seen.cell, self.period):
            return 0
        if any(len(items) == 1 for items in self.inputs.lists.values()) and names.is_amount(path):
            return 0.25
        return 0.35 if names.is_counter(path) or not {number(seen.old), number(seen.cell)} <= {0, 1} else 0.1

    def _likelihood_of_constant(self, source: Source, path: str, cell: Cell) -> tuple[float, Doubt | None]:
        text = str(cell).lower() if isinstance(cell, bool) else cell
        if path in source.residues.values():
            return 3, None
        for member, literal in self.inputs.literals:
            if literal == text and (names.likeness(member, path) if member else is_telling(cell)):
                return 0.9, None
        if cell in (None, "") or isinstance(cell, bool) or _is_default(source, path, cell):
            return 0.3, "constant"
        if number(cell) == 0 and path in source.links:  # It points to nothing.
            return 0.3, "constant"
        if path in source.varying or path in source.watched.key or is_time(path, cell, self.period) or is_date(cell):
            return 0, "constant"
        before = [record.get(path) for record in source.precedents]
        if _is_serial(source, path) and path not in source.links:
            return 0, "constant"
        if number(cell) == 0 or path in source.links or names.is_state(path):
            return 0.3, "constant"
        if isinstance(cell, Number) and names.is_key_like(path):
            return 0.3, "constant"
        if number(cell) is not None and names.is_amount(path):
            return 0, "constant"
        if len(before) >= 3 and len(set(map(str, before))) == len(before):
            return 0, "constant"
        is_plain = not re.search("[0-9]|://", str(cell)) or (isinstance(cell, Number) and not is_telling(cell))
        return (0.3 if is_plain or before.count(cell) >= 2 else 0), "constant"

    def is_key(self, known: Known) -> bool:
        return any(known.name == f"{held.name}.{path}" for held in self.held for path in held.key)


def _beside_its_rivals(best: Way, *others: Way) -> Way:
    if not best.is_given or best.known is None:
        return best
    twins = {
        root(way.known.name) if way.known.origin == "param" else way.known.name: way
        for way in others
        if way.known and way.is_given and way.known.origin != "text"
    }
    twins.pop(root(best.known.name) if best.known.origin == "param" else best.known.name, None)
    if twins:
        return best._replace(doubt="twins", rivals=tuple(twins))
    if any(way.template == best.template and way.verb != best.verb for way in others):
        return best._replace(doubt="set_or_moved")
    return best


def _is_default(source: Source, path: str, cell: Cell) -> bool:
    column = source.table.columns.get(path) if source.table else None
    if column is None or column.default is None:
        return False
    text = str(cell).lower() if isinstance(cell, bool) else cell
    return column.default == text or (number(cell) is not None and number(cell) == number(column.default))


def _is_serial(source: Source, path: str) -> bool:
    unique = source.table.unique if source.table else ()
    is_unique = any(set(columns) - source.links.keys() == {path} for columns in unique)
    return is_unique or names.is_serial(path) or path in source.watched.key
