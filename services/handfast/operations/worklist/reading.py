"""How to read a worklist where the file does not say, and the questions that settle it."""

from collections.abc import Mapping
from typing import Literal, Self, TypeAlias

from pydantic import ValidationError

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal

DateOrder: TypeAlias = Literal["dmy", "mdy"]
DecimalMark: TypeAlias = Literal["point", "comma"]


class Reading(Model):
    """How to read a worklist, where the file itself does not say."""

    key_column: str | None = None  # Else a row's key is its group's name or, with no groups, its content.
    columns: dict[str, str] = {}  # Parameter: the heading of its column, if that is not its name.
    sheet: str | None = None
    encoding: str | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    timezone: str | None = None
    as_typed: tuple[str, ...] = ()  # Columns that are taken as they stand in the file, or as the sheet shows them.
    as_stored: tuple[str, ...] = ()  # Columns that are taken as a workbook stores them, whatever it shows.
    hidden_rows: Literal["include", "skip"] | None = None
    hidden_columns: Literal["include", "skip"] | None = None
    merged_cells: Literal["all", "first"] | None = None  # Which of a merge's cells have its value.
    group_by: str | None = (
        None  # Rows with the same value in this column are one run, and each gives its lists an item.
    )

    def answered(self, option: str, value: str) -> Self:
        """With the answer to a `Question`."""
        kind, _, name = option.partition(".")
        change: dict[str, object] = {option: value}
        if kind == "columns":
            change = {kind: self.columns | {name: value}}
        elif kind == "cells" and value in ("as_typed", "as_stored"):
            change = {value: (*getattr(self, value), name)}
        try:
            return self.model_validate(self.model_dump() | change)
        except ValidationError:
            raise Refusal("usage", f"That is no answer for {option[:128]!r}.", "Take one of the choices.") from None


class Question(Model):
    """Something that the file leaves open. Its texts can quote the file."""

    option: str  # For `Reading.answered`.
    ask: str
    choices: dict[str, str]  # Each answer, with its label. With none, any text is one.
    cause: str = ""  # The first place where it matters.


class Ambiguity(Refusal):
    """A refusal that an answer would lift."""

    def __init__(self, code: str, cause: str, remedy: str, option: str, ask: str, choices: Mapping[str, str]) -> None:
        super().__init__(code, cause, remedy)
        self.question = Question(option=option, ask=ask, choices=dict(choices), cause=cause)

    def at(self, place: object) -> "Ambiguity":
        return self.reworded(f"{place}: {self.cause}", self.remedy)

    def reworded(self, cause: str, remedy: str) -> "Ambiguity":
        return Ambiguity(self.code, cause, remedy, self.question.option, self.question.ask, self.question.choices)
