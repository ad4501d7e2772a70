"""What a CSV file and a workbook are both read as: sheets of rows of cells."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from handfast.contracts.refusal import Refusal

MAX_COLUMNS = 500


class Cell(NamedTuple):
    text: str = ""  # What it stores.
    kind: Literal["text", "number", "date", "error", "uncalculated"] = "text"  # In a CSV file, all is text.
    format: str = "General"  # How a spreadsheet shows it.
    raw: str = ""  # How the file spells it, if otherwise: a date's serial number, or text with escapes.

    @property
    def is_plain(self) -> bool:
        """Whether it is just text, with one reading."""
        return self.kind == "text" and self.format in ("General", "@") and not self.raw


class Line(NamedTuple):
    number: int  # As a spreadsheet numbers it.
    cells: list[Cell]
    hidden: bool = False

    def at(self, place: int) -> Cell:
        return self.cells[place] if place < len(self.cells) else Cell()


class Merge(NamedTuple):
    name: str  # Such as D2:D4.
    rows: range
    places: range


@dataclass
class Sheet:
    """A worksheet, or one way to split a CSV file. Its lines are read only as they are asked for."""

    name: str | None
    lines: Iterator[Line]
    hidden: bool = False
    hidden_places: set[int] = field(default_factory=set)  # Known from the first line on.
    merges: list[Merge] = field(default_factory=list)  # Known after the last line.

    def surely_has_over(self, rows: int, under: int) -> bool:
        """Whether it is clear, without reading them, that more than so many rows are under the given one."""
        return False


def cell_name(number: int, place: int) -> str:
    """Such as D2."""
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(place + 1)}{number}"


def too_large(source: object, limit: str) -> Refusal:
    return Refusal("file.too_large", f"{source} is larger than the limit of {limit}.", "Split it.")
