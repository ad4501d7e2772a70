"""The lines under a worklist's header, as a person sees them: which are empty, hidden or merged."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.refusal import Refusal
from handfast.operations.worklist.cells import tidy
from handfast.operations.worklist.grid import Cell, Line
from handfast.operations.worklist.header import Header, plain

_RANGES_SHOWN = 20


class Covered(NamedTuple):
    """A cell that a merge covers."""

    merge: str
    first: Cell  # The one whose value the merge shows.


class Body(NamedTuple):
    lines: list[Line]
    covered: dict[tuple[int, int], Covered]  # By row and place.


def body_of(path: Path, header: Header, used: Collection[int], max_rows: int) -> Body:
    """Without empty lines, or the header again, as where two exports were pasted together."""
    headings = _trimmed(map(plain, header.headings))
    first = next(place for place, heading in enumerate(header.headings) if plain(heading))

    def is_work(line: Line) -> bool:
        if plain(line.at(first).text) == headings[first] and _trimmed(_visible(line, header)) == headings:
            return False
        return any(tidy(cell.text) for cell in line.cells) or any(line.at(at).kind == "uncalculated" for at in used)

    lines = list(islice(filter(is_work, header.sheet.lines), max_rows + 1))
    if len(lines) > max_rows:
        raise too_many_rows(path, max_rows)
    covered = dict(_empty_merged_cells(path, header, lines))
    return Body(list(filter(is_work, lines)) if header.sheet.merges else lines, covered)


def too_many_rows(path: Path, max_rows: int) -> Refusal:
    return Refusal("file.too_large", f"{path} has over {max_rows:,} rows.", "Split it.")


def in_ranges(numbers: Iterable[int]) -> str:
    """Such as `3-5, 9`."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda item: item[1] - item[0])]
    named = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:_RANGES_SHOWN]]
    return ", ".join(named) + (f" and {more} more" if (more := sum(map(len, runs[_RANGES_SHOWN:]))) else "")


def _visible(line: Line, header: Header) -> Iterator[str]:
    for place, cell in enumerate(line.cells):
        left_out = place in header.sheet.hidden_places and not any(header.headings[place : place + 1])
        yield "" if left_out else plain(cell.text)


def _trimmed(texts: Iterable[str]) -> list[str]:
    return "\n".join(texts).rstrip("\n").split("\n")


def _empty_merged_cells(path: Path, header: Header, lines: list[Line]) -> Iterator[tuple[tuple[int, int], Covered]]:
    """Empty each cell that a merge covers, since what it may still store is not shown."""
    numbers, width = [line.number for line in lines], len(header.headings)
    cells_left = len(lines) * width
    for name, rows, places in header.sheet.merges:
        inside = lines[bisect_left(numbers, rows.start) : bisect_left(numbers, rows.stop)]
        first = inside[0].at(places.start) if inside and inside[0].number == rows.start else Cell()
        for line in inside:
            for place in range(places.start, min(places.stop, width)):
                if (cells_left := cells_left - 1) < 0:
                    raise Refusal("worklist.format", f"{path} has merges that overlap.", "Save it again.")
                if (line.number, place) == (rows.start, places.start) or line.at(place) == first:
                    continue
                if place < len(line.cells):
                    line.cells[place] = Cell()
                if tidy(first.text) or first.kind == "uncalculated":
                    yield (line.number, place), Covered(name, first)
