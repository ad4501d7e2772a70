"""What a capability says that its save will change."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from handfast.contracts.capability.reads import FieldPath, one_or_more
from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model, ParamName
from handfast.contracts.templates.text import Bindings, ScalarTemplate, literal, references, within
from handfast.contracts.values.records import Number, Record, Table, field, single
from handfast.contracts.values.stored_as import Column, Comparison
from handfast.contracts.values.typed import Value

Fields = dict[FieldPath, ScalarTemplate]

_WHICH_ITEM = re.compile(r"\[[^\]]*\]|\.[0-9]+(?=\.|$)")


def without_items(path: str) -> str:
    return _WHICH_ITEM.sub("", path)


def comparison(table: Table, path: str, *, picking: bool = False) -> Comparison:
    """A rule for `telecom.value` also holds for `telecom.0.value` and `telecom[system=email].value`."""
    bare = without_items(path)
    stated = table.stored_as.get(path) or table.stored_as.get(bare)
    return Comparison.of(stated, table.columns.get(bare, Column()), picking=picking)


class Pattern:
    """Fields with their values filled in, to hold against any number of a table's records."""

    def __init__(self, fields: Fields, bindings: Bindings, table: Table, *, picking: bool = False) -> None:
        self._table = table
        self._comparisons = {path: comparison(table, path, picking=picking) for path in fields}
        self._values: dict[str, Value | None] = {}
        self._unquoted_numbers: set[str] = set()
        for path, template in fields.items():
            if any(references(template)):
                self._values[path] = bindings.scalar(template)
            else:
                self._values[path] = Value.of(written := literal(template, bindings.text(template)))
                if isinstance(written, Number):
                    self._unquoted_numbers.add(path)

    def replacing(self, old: Record) -> Self:
        """For an update. `citext` keeps the case that it is given, so a change of case alone can be checked."""
        for path, same in list(self.answers(old)):
            stores = self._table.columns.get(path, Column()).stores
            if same and stores and stores.caseless:
                self._comparisons[path] = Comparison(self._table.stored_as.get(path))
        return self

    def answers(self, record: Record) -> Iterator[tuple[str, bool | None]]:
        for path, value in self._values.items():
            found = single(field(record, path))
            if value and path in self._unquoted_numbers and not isinstance(found, Number):
                value = Value("text", value.text)  # Beside text, an unquoted 1.10 is text too.
            yield path, self._comparisons[path](value, found)

    def holds(self, record: Record) -> bool | None:
        """Three-valued "and": one plain difference outweighs any doubt."""
        doubt = False
        for _, same in self.answers(record):
            if same is False:
                return False
            doubt |= same is None
        return None if doubt else True

    def shown(self) -> Record:
        return {path: value.cell if value else None for path, value in self._values.items()}


class Count(NamedTuple):
    least: int
    most: int

    def __str__(self) -> str:
        return str(self.least) if self.least == self.most else f"{self.least} to {self.most}"


def _count(given: Any) -> Count:
    if bounds := re.fullmatch(r"([0-9]{1,6})(?:\.\.([0-9]{1,6}))?", str(given)):
        count = Count(int(bounds[1]), int(bounds[2] or bounds[1]))
        if count.most >= max(count.least, 1):
            return count
    raise ValueError("it should be a positive number, or a range such as 1..3")


class Effect(Model):
    read: ParamName
    change: Literal["created", "updated", "deleted"]
    if_present: Literal["stop", "use"] = "stop"
    count: Annotated[Count, BeforeValidator(_count)] = Count(1, 1)
    for_each: ParamName | None = None
    match: Annotated[Fields, Field(min_length=1)]
    expect: Fields = {}
    add: Fields = {}
    subtract: Fields = {}
    assigned: Annotated[tuple[FieldPath, ...], BeforeValidator(one_or_more)] = ()
    facts: dict[ParamName, FieldPath] = {}

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.change != "updated" and (self.add or self.subtract):
            raise ValueError("only an updated record has a field to `add` to or `subtract` from")
        if self.change == "updated" and not (self.expect or self.add or self.subtract):
            raise ValueError("an updated record needs `expect`, `add` or `subtract`")
        if len(set(self.changing)) < len(self.changing):
            raise ValueError("a field may be in only one of `expect`, `add`, `subtract` and `assigned`")
        if self.change == "deleted" and self.changing:
            raise Misplaced(("expect" if self.expect else "assigned",), "a deleted record has no fields to expect")
        if matched := [path for path in self.assigned if path in self.match]:
            raise Misplaced(("assigned",), f"{matched[0]} is under `match`, so its value is ours and not the system's")
        if self.if_present == "use" and not (self.change == "created" and self.exact):
            raise Misplaced(("if_present",), "only a record that would be created, with an exact count, can be used")
        if self.change != "created" and not self.exact:
            raise Misplaced(("count",), "only created records can be counted by a range")
        if self.facts and not self.single:
            raise Misplaced(("facts",), "facts come from one record, so not with `count` or `for_each`")
        return self

    @property
    def exact(self) -> bool:
        """False for a range, which suits audit rows: old ones may match, and they prove no save."""
        return self.count.least == self.count.most

    @property
    def single(self) -> bool:
        return self.count == (1, 1) and self.for_each is None

    @property
    def changing(self) -> list[str]:
        return [*self.expect, *self.add, *self.subtract, *self.assigned]

    @property
    def confirmed(self) -> Fields:
        """The fields whose values after the save are known."""
        return {path: value for path, value in self.match.items() if path not in self.changing} | self.expect

    @property
    def templates(self) -> list[str]:
        return [*self.match.values(), *self.expect.values(), *self.add.values(), *self.subtract.values()]

    def references(self) -> Iterator[str]:
        return within(self.for_each, references(self.templates))
