"""A worklist's results as a CSV or xlsx file, in which every value stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Literal

from handfast.contracts.process.plan import Plan
from handfast.contracts.templates.xml import NOT_XML
from handfast.operations.worklist.cells import defused
from handfast.operations.worklist.header import plain
from handfast.operations.worklist.results import RowResult
from handfast.operations.worklist.table import Table

_ALWAYS = ("row", "outcome", "status", "next", "step", "code", "cause", "run_id")
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


def results_file(plan: Plan, table: Table | None, results: Iterable[RowResult], kind: Literal["csv", "xlsx"]) -> bytes:
    """Our columns, then the worklist's own, so that the file can be run as a worklist in its turn."""
    interfaces, graph = [step.interface for step in plan.steps.values()], plan.graph
    possible = {
        "system_said": any(interface.meanings for interface in interfaces),
        "found_steps": any(interface.finds for interface in interfaces),
        "skipped_steps": bool(graph.when or graph.for_each),
    }
    fields = [*_ALWAYS, *filter(possible.__getitem__, possible)]
    headings, used, cells = (table.headings, table.used, table.cells) if table else ([], frozenset[int](), {})
    ours, taken = {plain(name) for name in (*fields, *graph.outputs)}, {plain(headings[place]) for place in used}
    kept = [place for place, name in enumerate(headings) if place in used or (name and plain(name) not in ours)]
    lines = [[f"handfast_{name}" if plain(name) in taken else name for name in (*fields, *graph.outputs)]]
    lines[0] += [headings[place] for place in kept]
    for result in results:
        values = [*(getattr(result, name) for name in fields), *map((result.outputs or {}).get, graph.outputs)]
        own = cells.get(result.row)
        lines.append([*map(_text, values), *(own[place] if own else "" for place in kept)])
    lines = [[NOT_XML.sub("\ufffd", text) for text in line] for line in lines]
    return _xlsx(lines) if kind == "xlsx" else _csv(lines)


def _text(value: object) -> str:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return ", ".join(value) if isinstance(value, tuple) else str(value or "")


def _csv(lines: list[list[str]]) -> bytes:
    out = io.StringIO()
    csv.writer(out).writerows([map(defused, line) for line in lines])
    text = out.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Without the mark, Excel misreads UTF-8.


def _xlsx(lines: list[list[str]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, out = Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("Results")
    sheet.freeze_panes = "A2"
    for line in lines:
        cells = [WriteOnlyCell(sheet, _LIKE_AN_ESCAPE.sub("_x005F_", text)) for text in line]
        for cell in cells:
            cell.data_type, cell.number_format = "s", "@"  # Else text that starts with = is stored as a formula.
        sheet.append(cells)
    book.save(out)
    return out.getvalue()
