"""`when`: a test of one value. There is no expression language."""

import operator
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, StrictBool, StrictStr, model_validator

from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.documents import Misplaced, Plain
from handfast.contracts.encoding import Model, added
from handfast.contracts.values.typed import SPELLING, ScalarType, Value, compare, number, ordinal

_ORDERED: tuple[ScalarType, ...] = ("decimal", "date", "datetime")
_TESTS = "give a value, a list of values, or one of `not`, `present`, `at_least` and `below`"


def _operand(given: Any) -> bool | str:
    if isinstance(given, Plain) and given.lower() in ("true", "false"):
        return given.lower() == "true"
    if given is None or given == "" or (isinstance(given, Plain) and given.lower() in ("null", "~")):
        raise ValueError("give a value or, to test for none, write {present: false}")
    if isinstance(given, dict | list):
        raise ValueError("it should be one value")
    return given if isinstance(given, bool) else str(given)


def _operands(given: Any) -> list[bool | str]:
    if given == []:
        raise ValueError("the list is empty; give at least one value")
    return [_operand(item) for item in one_or_more(given)]


_Bound = Annotated[str, BeforeValidator(lambda given: _text(_operand(given)))]
_Values = Annotated[tuple[StrictBool | StrictStr, ...], BeforeValidator(_operands)]


class Condition(Model):
    """Every part that is given must hold. A bare value or list stands for `is`."""

    model_config = ConfigDict(serialize_by_alias=True)

    among: _Values = added((), alias="is")
    other_than: _Values = added((), alias="not")
    present: bool | None = added(None)
    at_least: _Bound | None = added(None)
    below: _Bound | None = added(None)

    @model_validator(mode="before")
    @classmethod
    def _from_bare_value(cls, given: Any) -> Any:
        for test in given if isinstance(given, dict) else ():
            if test not in [field.alias or name for name, field in cls.model_fields.items()]:
                raise Misplaced((test,), f"there is no such test; {_TESTS}")
        return given if isinstance(given, dict | cls) else {"is": given}

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if not self.compares and self.present is None:
            raise ValueError(_TESTS)
        if self.compares and self.present is False:
            raise ValueError("an absent value meets only `present: false`, so this could never hold")
        if not all(map(_order_of, self._bounds)):
            raise ValueError("`at_least` and `below` take a number, a date, or a time with its zone")
        if self.at_least and self.below and (kind := _order_of(self.below)):
            least = ordinal(kind, self.at_least)
            if least is None or least >= ordinal(kind, self.below):
                raise ValueError("this could never hold; give an `at_least` that is below `below`, and of its type")
        return self

    @property
    def compares(self) -> bool:
        return bool(self.among or self.other_than or self._bounds)

    @property
    def _bounds(self) -> list[str]:
        return [bound for bound in (self.at_least, self.below) if bound]

    def problems(self, declared: str, choices: tuple[str, ...] = ()) -> Iterator[str]:
        """Why it cannot test a value of this type."""
        if declared not in SPELLING:
            if self.compares:
                yield f"it is a {declared}, so test only whether it is `present`"
            return
        if self._bounds and declared in ("text", "boolean"):
            yield f"it is {declared}, which has no order; declare it a number or a date, or list the values"
        for text in map(_text, (*self.among, *self.other_than, *self._bounds)):
            if Value.parse(declared, text) is None:
                yield f"it is declared {declared}, so test it against {SPELLING[declared]}, and not {text[:64]!r}"
            elif choices and text not in choices and text not in self._bounds:
                yield f"it is one of {', '.join(choices)}, and never {text[:64]!r}"

    def holds(self, value: Value | None, declared: str | None) -> bool | None:
        """None if that cannot be told, as of a fact with no declared type that is not like what it is compared with."""
        if value is None or not value.text.strip() or (declared == "list" and "".join(value.text.split()) == "[]"):
            return self.present is False
        answers: list[bool | None] = [self.present is not False]
        if self.among:
            answers.append(_is_among(self.among, value, declared))
        if self.other_than:
            found = _is_among(self.other_than, value, declared)
            answers.append(None if found is None else not found)
        for bound, within in ((self.at_least, operator.ge), (self.below, operator.lt)):
            if bound and (kind := _order_of(bound)):
                position = ordinal(kind, value.text)
                answers.append(None if position is None else within(position, ordinal(kind, bound)))
        return all_hold(answers)

    def __str__(self) -> str:
        parts = [
            self.among and f"is {' or '.join(map(_text, self.among))}",
            self.other_than and f"is not {' or '.join(map(_text, self.other_than))}",
            self.present is not None and f"is {'present' if self.present else 'absent'}",
            self.at_least and f"is at least {self.at_least}",
            self.below and f"is below {self.below}",
        ]
        return " and ".join(str(part) for part in parts if part)


def all_hold(answers: list[bool | None]) -> bool | None:
    """Three-valued "and": one plain no outweighs any doubt."""
    return False if False in answers else None if None in answers else True


def in_words(conditions: Mapping[str, Condition]) -> str:
    return " and ".join(f"{name} {condition}" for name, condition in conditions.items())


def _text(operand: bool | str) -> str:
    return str(operand).lower() if isinstance(operand, bool) else operand


def _order_of(bound: str) -> ScalarType | None:
    return next((kind for kind in _ORDERED if Value.parse(kind, bound)), None)


def _is_among(operands: tuple[bool | str, ...], value: Value, declared: str | None) -> bool | None:
    answers = [_equals(operand, value, declared) for operand in operands]
    return True if True in answers else None if None in answers else False


def _equals(operand: bool | str, value: Value, declared: str | None) -> bool | None:
    text = _text(operand)
    if declared is None and (isinstance(operand, bool) or value.type == "boolean"):
        declared = "boolean"
    if declared in SPELLING:
        expected = Value.parse(declared, text)
        return compare(expected, value.text) if expected else None
    if value.type in ("integer", "decimal"):
        return None if number(text) is None else number(text) == number(value.text)
    if text == value.text:
        return True
    # Text that spells the same number or instant another way: only a declared type could say whether it is equal.
    kind = _order_of(text)
    return None if kind and ordinal(kind, text) == ordinal(kind, value.text) else False
