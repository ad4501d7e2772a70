"""Draws a picture as SVG, as a page, or as Mermaid. None of them runs a script or fetches anything."""

import re
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from statistics import fmean

from handfast.contracts.encoding import as_text
from handfast.contracts.outcomes import IN_WORDS
from handfast.operations.authoring.lettering import width_of, wrapped
from handfast.operations.authoring.picture import Box, Picture

_LINE, _PADDING, _GAP, _ROW_GAP, _MARGIN = 18, 10, 24, 24, 4  # In pixels.

# Text takes the page's colour, and these stand out on white and on black. So one drawing serves every theme.
_BLUE, _GREY = "#3b82e0", "#7d8590"
_COLOURS: dict[str | None, str] = {  # Each box also says it in words.
    "VERIFIED": "#2b9350",
    "COMPLETED_UNVERIFIED": _BLUE,
    "HALTED_BEFORE_EFFECT": "#b07d12",
    "RECONCILIATION_REQUIRED": "#e5484d",
    "NOT_STARTED": _GREY,
    "SKIPPED": _GREY,
}
_STYLE = """
@media screen { :root { color-scheme: light dark; background: Canvas; } }
@media screen and (max-width: 30rem) { svg { zoom: .85; } }
body { font: 16px/1.5 system-ui, sans-serif; margin: clamp(1rem, 4vw, 2rem); overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 1.6rem; }
h2 { font-size: 1.15rem; break-after: avoid; }
li { margin-bottom: .5rem; break-inside: avoid; }
section { overflow-x: auto; }
:focus-visible { outline: 3px solid #3b82e0; outline-offset: 2px; }
@media print { body { font-size: 10pt; margin: 0; } svg { max-width: 100%; max-height: 20cm; height: auto; } }
"""


@dataclass(eq=False)
class _Cell:
    """A box, an arrow's label, or the room that an arrow needs to pass a row."""

    lines: list[str]
    box: Box | None = None
    bold: int = 0  # How many of the lines are the title's.
    above: list["_Cell"] = field(default_factory=list)
    x: float = 0  # Of its middle.
    y: float = 0  # Of its top.
    height: float = 0

    @property
    def width(self) -> float:
        return max(map(width_of, self.lines), default=0) + (2 * _PADDING if self.lines else 0)

    @property
    def own_height(self) -> float:
        return len(self.lines) * _LINE + (2 * _PADDING if self.box else 0)


def svg(picture: Picture) -> str:
    """One element, to put inside a page. It has no ids or styles, so a strict content policy allows it."""
    rows, routes = _arrange(picture)
    width, height = _place(rows)
    parts = [_arrow(route) for route in routes] + [_cell(cell) for row in rows for cell in row if cell.lines]
    return (
        f'<svg role="group" aria-label="The steps of {_text(picture.name)}" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="ui-monospace, Menlo, Consolas, monospace" '
        f'font-size="12" text-anchor="middle" fill="currentColor">{"".join(parts)}</svg>'
    )


def page(picture: Picture) -> str:
    about = f"A {'capability' if picture.kind == 'trial' else picture.kind} as declared. It shows no run."
    if picture.run_id:
        about = f"Run {picture.run_id}: {IN_WORDS[picture.outcome] if picture.outcome else 'still open'}."
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>{_text(picture.name)}</title>\n"
        f"<style>{_STYLE}</style>\n<main>\n<h1><bdi>{_text(picture.name)}</bdi></h1>\n<p>{about}</p>\n"
        f'<section tabindex="0" aria-label="The steps as a picture">{svg(picture)}</section>\n'
        "<p>An arrow with a label carries that fact or file, to be used or tested. "
        "One with none only sets the order.</p>\n"
        f"<h2>The steps in words</h2>\n<ol>\n{_in_words(picture)}</ol>\n</main>\n</html>\n"
    )


def _in_words(picture: Picture) -> str:
    """For a screen reader, and for a picture that is too large for the screen or the sheet."""
    titles, items = {box.id: f"<bdi>{_text(box.title)}</bdi>" for box in picture.nodes}, []
    for box in (box for box in picture.nodes if box.kind == "child"):
        lines = [f"<strong>{titles[box.id]}</strong>", "; ".join(f"<bdi>{_text(line)}</bdi>" for line in box.lines)]
        arrows = [arrow for arrow in picture.edges if arrow.target == box.id]
        for source in dict.fromkeys(arrow.source for arrow in arrows):
            carried = [f"<bdi>{_text(arrow.text)}</bdi>" for arrow in arrows if arrow.source == source and arrow.text]
            lines.append(f"After {titles[source]}" + (f" (from it: {', '.join(carried)})" if carried else ""))
        items.append(f"<li>{'<br>'.join(lines)}</li>\n")
    return "".join(items)


def mermaid(picture: Picture) -> str:
    ids = {box.id: f"n{index}" for index, box in enumerate(picture.nodes)}  # `end`, a fine name, is a keyword.
    lines = ["flowchart TD"]
    for box in picture.nodes:
        lines.append(f'  {ids[box.id]}["{"<br/>".join(map(_mermaid_text, [box.title, *box.lines]))}"]')
        if box.outcome:
            lines.append("  style {0} fill:{1}26,stroke:{1}".format(ids[box.id], _COLOURS[box.outcome]))
    for arrow in picture.edges:
        line = f'-.->|"{_mermaid_text(arrow.text)}"|' if arrow.text else "-->"
        lines.append(f"  {ids[arrow.source]} {line} {ids[arrow.target]}")
    return "\n".join(lines) + "\n"


def _arrange(picture: Picture) -> tuple[list[list[_Cell]], list[list[_Cell]]]:
    """The cells by row, and each arrow as the cells that it passes. Boxes take the even rows."""
    labels: dict[tuple[str, str], list[str]] = {}
    for arrow in picture.edges:
        labels.setdefault((arrow.source, arrow.target), []).extend(filter(None, wrapped(arrow.text)))
    depth: dict[str, int] = {}
    for box in picture.nodes:
        depth[box.id] = max((depth[source] + 2 for source, target in labels if target == box.id), default=0)
    rows: list[list[_Cell]] = [[] for _ in range(max(depth.values()) + 1)]
    cells = {box.id: _box_cell(box) for box in picture.nodes}
    for name, cell in cells.items():
        rows[depth[name]].append(cell)
    routes = []
    for (source, target), lines in labels.items():
        route = [cells[source]]
        for row in range(depth[source] + 1, depth[target]):
            route.append(_Cell(lines if len(route) == 1 else []))
            rows[row].append(route[-1])
        routes.append([*route, cells[target]])
        for upper, lower in pairwise(routes[-1]):
            lower.above.append(upper)
    return rows, routes


def _box_cell(box: Box) -> _Cell:
    title = wrapped(box.title)
    return _Cell([*title, *(part for line in box.lines for part in wrapped(line))], box, len(title))


def _place(rows: list[list[_Cell]]) -> tuple[float, float]:
    """Put each cell under those that lead to it, as near as its neighbours allow. Returns the whole size."""
    y: float = _MARGIN
    for row in rows:
        wanted = {cell: fmean([upper.x for upper in cell.above] or [0]) for cell in row}
        row.sort(key=wanted.__getitem__)
        height, edge = max(cell.own_height for cell in row), float("-inf")
        for cell in row:
            cell.x = max(wanted[cell], edge + _GAP + cell.width / 2)
            cell.y, cell.height = y, cell.own_height if cell.box else height
            edge = cell.x + cell.width / 2
        drift = fmean(cell.x - wanted[cell] for cell in row)
        for cell in row:
            cell.x -= drift
        y += height + _ROW_GAP
    cells = [cell for row in rows for cell in row]
    left = min(cell.x - cell.width / 2 for cell in cells) - _MARGIN
    for cell in cells:
        cell.x -= left
    return max(cell.x + cell.width / 2 for cell in cells) + _MARGIN, y - _ROW_GAP + _MARGIN


def _arrow(route: list[_Cell]) -> str:
    ink = _BLUE if route[1].lines else _GREY
    x, y = _port(route[0], route[1]), route[0].y + route[0].height
    path = f"M{x:.0f} {y:.0f}"
    for upper, cell in pairwise(route):
        to_x, to_y = (_port(cell, upper), cell.y - 7) if cell.box else (cell.x, cell.y)
        bend = to_y - _ROW_GAP / 2 + 3
        path += f"V{max(y, cell.y - _ROW_GAP):.0f}C{x:.0f} {bend:.0f} {to_x:.0f} {bend:.0f} {to_x:.0f} {to_y:.0f}"
        x, y = to_x, to_y
        if cell.lines and not cell.box:  # The line would show through its label.
            y += cell.own_height
            path += f"M{x:.0f} {y:.0f}"
    return (
        f'<path d="{path}" fill="none" stroke="{ink}" stroke-width="1.5"/>'
        f'<path d="M{x:.0f} {y:.0f}h4l-4 7l-4 -7z" fill="{ink}"/>'
    )


def _port(box: _Cell, towards: _Cell) -> float:
    reach = box.width / 2 - _PADDING
    return min(max(towards.x, box.x - reach), box.x + reach)


def _cell(cell: _Cell) -> str:
    box = cell.box
    colour = _COLOURS.get(box.outcome, _GREY) if box else _BLUE
    tint, outline = 0 if box and not box.outcome else 0.15, colour if box else "none"
    dashes = ' stroke-dasharray="4 3"' if box and box.kind == "terminal" else ""
    parts = [
        f'<rect x="{cell.x - cell.width / 2:.0f}" y="{cell.y:.0f}" width="{cell.width:.0f}" '
        f'height="{cell.own_height:.0f}" rx="6" fill="{colour}" fill-opacity="{tint}" stroke="{outline}"{dashes}/>'
    ]
    for index, line in enumerate(cell.lines):
        y = cell.y + (_PADDING if box else 0) + index * _LINE + 13
        weight = ' font-weight="bold"' if index < cell.bold else ""
        parts.append(f'<text x="{cell.x:.0f}" y="{y:.0f}" unicode-bidi="plaintext"{weight}>{escape(line)}</text>')
    return f'<g class="{box.kind if box else "handoff"}">{"".join(parts)}</g>'


def _text(text: str) -> str:
    return escape(as_text(text))


def _mermaid_text(text: str) -> str:
    # Labels are Markdown, in which only an underscore inside a word means itself.
    special = r"[^A-Za-z0-9 .,:_\-\x80-\U0010ffff]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
    return re.sub(special, lambda char: f"#{ord(char[0])};", as_text(text))
