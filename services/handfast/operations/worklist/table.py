"""A worklist once it is read: its pieces of work, and its bad rows."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.process.items import position_of
from handfast.contracts.refusal import Refusal
from handfast.operations.runs.inputs import Fingerprint
from handfast.operations.worklist.grid import Line
from handfast.operations.worklist.reading import Ambiguity

MAX_PROBLEMS_SHOWN = 20


class Member(NamedTuple):
    """One row of the file."""

    number: int
    cells: list[str]  # One for each heading, to show again in the results.
    fields: dict[str, str]  # What it gives to lists, by column.
    positions: dict[str, int]  # Of its item in each list, from 1.


@dataclass(frozen=True, repr=False)
class Row:
    """One run's worth of the file: a row, or all the rows of a group."""

    members: tuple[Member, ...]
    key: str
    params: dict[str, str | None]  # As they were given. None for a blank cell, so that a correction clears it.
    texts: dict[str, str]  # As a request seals them.
    content: Fingerprint
    line: Line | None = None
    other_contents: tuple[Fingerprint, ...] = ()  # Had its cells been read in another way.

    @property
    def number(self) -> int:
        return self.members[0].number

    @property
    def cells(self) -> list[str]:
        return self.members[0].cells

    @cached_property
    def lists(self) -> set[str]:
        """Those to which its rows give items."""
        return {name for member in self.members for name in member.positions}

    def values_of(self, member: Member) -> dict[str, str]:
        """What is sent for one of its rows."""
        whole = {name: text for name, text in self.texts.items() if not position_of(name)}
        given = {name: text for name, text in self.params.items() if text and name not in whole}
        return {name: text for name, text in (whole | given).items() if name not in self.lists} | member.fields

    def as_bad(self, problem: Refusal) -> list["BadRow"]:
        return [BadRow(member.number, [problem], member.cells) for member in self.members]


@dataclass(frozen=True, repr=False)
class BadRow:
    number: int
    problems: list[Refusal]
    cells: list[str]


@dataclass(frozen=True)
class Table:
    name: str = field(repr=False)  # The file's.
    headings: list[str]
    used: frozenset[int]
    rows: list[Row] = field(repr=False)
    bad_rows: list[BadRow] = field(repr=False)
    hidden_rows: list[int]  # Those that were left out.
    keyed_by_content: bool

    @property
    def ignored(self) -> list[str]:
        return [heading for place, heading in enumerate(self.headings) if heading and place not in self.used]

    @property
    def cells(self) -> dict[int, list[str]]:
        sound = {member.number: member.cells for row in self.rows for member in row.members}
        return sound | {row.number: row.cells for row in self.bad_rows}


def refuse_rows(path: Path, problems: list[Refusal]) -> Refusal:
    """One refusal that lists the first few problems, and then each remedy once."""
    problems = list(dict.fromkeys(problems))
    shown = problems[:MAX_PROBLEMS_SHOWN]
    lines = [f"{path}, {problem.cause}" for problem in shown]
    lines += ["There are more problems than these."] if len(problems) > len(shown) else []
    cause, remedy = "\n".join([*lines, "No row was started."]), " ".join(dict.fromkeys(why.remedy for why in shown))
    first = shown[0]
    return first.reworded(cause, remedy) if isinstance(first, Ambiguity) else Refusal(first.code, cause, remedy)
