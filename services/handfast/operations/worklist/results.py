"""What became of each row, what to do next about it, and the file that says so."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from handfast.contracts.encoding import Model
from handfast.contracts.outcomes import IN_WORDS, Outcome
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.xml import NOT_XML
from handfast.events.run.state import Run
from handfast.events.views import attention
from handfast.operations.worklist.cells import defused
from handfast.operations.worklist.header import plain
from handfast.operations.worklist.rows import Table
from handfast.services.site.files import replacing

AGAIN = "Run the same command again."
SKIPPED = "Skipped"

_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


class RowResult(Model):
    """It holds no value, unless the row was skipped: then its cause can quote the cell."""

    row: int  # As a spreadsheet numbers it.
    outcome: Outcome | None = None  # Of the row's latest run. None until that has ended.
    status: str = "Not started"
    next: str = AGAIN
    step: str | None = None
    code: str | None = None
    cause: str | None = None
    run_id: str | None = None


class Worklist(Model):
    rows: tuple[RowResult, ...]
    started: int  # Rows for which this call put a run in the log.
    paused: bool  # It started no more rows, because too many stopped one after another.
    ignored_columns: tuple[str, ...]
    results: Path | None
    batch: str | None = None  # By which the log knows this file. None in a dry run, and on a log of version 1.
    hidden_rows: tuple[int, ...] = ()  # Those that were left out.
    values: dict[int, dict[str, str]] = Field({}, repr=False)  # Only of a dry run: each row's, as they would be sent.

    @property
    def verified(self) -> bool:
        return all(row.outcome == Outcome.VERIFIED for row in self.rows)


def result_of(number: int, run: Run) -> RowResult:
    needs = attention.needs(run)
    if run.statement is None or not run.ended:
        if asked := [step.name for kind, step in needs if kind not in attention.PROBLEMS]:
            todo = f"Answer in the console, or: handfast approve {run.id} {asked[0]}. {AGAIN}"
            return RowResult(row=number, run_id=run.id, status="Waiting for a person", step=asked[0], next=todo)
        return RowResult(row=number, run_id=run.id, status="Running")
    outcome, step = run.statement.predicate.outcome, attention.stopped_at(run)
    result = RowResult(row=number, run_id=run.id, outcome=outcome, status=IN_WORDS[outcome], next="Nothing.")
    if step is None:
        return result if outcome == Outcome.VERIFIED else result.model_copy(update={"next": "Look at the records."})
    reason = step.reason or run.stopping
    saved = [other.name for other in run.steps.values() if other.work_stands]
    status, retry = result.status, f"add --retry-halted, or: handfast resume {run.id}"
    if step.unresolved:
        command = f"handfast reconcile {run.id} {step.name} --saved (or --not-saved)"
        todo = f"Do not enter it again. Look at the record, then: {command}"
    elif run.closure:
        status, todo = "Dealt with outside Handfast", "Nothing."
    elif step.resolution:
        status, todo = "Checked, ready to carry on", f"To carry it on, {retry}"
    elif attention.stopped_by_a_person(run):
        todo = f"Nothing, unless that was a mistake: handfast resume {run.id}"
    else:
        status = status if saved else IN_WORDS["HALTED_BEFORE_EFFECT"]
        done = f"Already done, and not to be entered again: {', '.join(saved)}. " if saved else ""
        todo = f"{done}{reason.remedy if reason else ''} To try again, {retry}".strip()
    return result.model_copy(update={"status": status, "next": todo, "step": step.name} | _why(reason))


def refused(result: RowResult, reason: Reason) -> RowResult:
    return result.model_copy(update={"next": f"{reason.remedy} {AGAIN}"} | _why(reason))


def skipped(number: int, problems: Sequence[Refusal]) -> RowResult:
    cause = " ".join(problem.cause.removeprefix(f"row {number}").lstrip(",: ") for problem in problems)
    remedies = " ".join(dict.fromkeys(problem.remedy for problem in problems))
    return RowResult(row=number, status=SKIPPED, next=f"{remedies} {AGAIN}", code=problems[0].code, cause=cause)


def write_results(path: Path, table: Table, results: Sequence[RowResult]) -> None:
    """Our columns, then the worklist's own, so that the file can be run as a worklist in its turn."""
    ours = {plain(name): name for name in RowResult.model_fields}
    used = {plain(table.headings[place]) for place in table.used}
    kept = [
        place
        for place, heading in enumerate(table.headings)
        if place in table.used or (heading and plain(heading) not in ours)
    ]
    lines = [[*(f"handfast_{name}" if key in used else name for key, name in ours.items())]]
    lines[0] += [table.headings[place] for place in kept]
    cells = {row.number: row.cells for row in table.rows} | {row.number: row.cells for row in table.bad_rows}
    for result in results:
        lines.append([*(str(value or "") for _, value in result), *(cells[result.row][place] for place in kept)])
    lines = [[NOT_XML.sub("\ufffd", text) for text in line] for line in lines]
    with replacing(path, private=True) as file:
        file.write(_xlsx(lines) if path.suffix.lower() == ".xlsx" else _csv(lines))


def _why(reason: Reason | None) -> dict[str, str]:
    return {"code": reason.code, "cause": reason.cause} if reason else {}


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
