"""What a worklist would do, before anything starts."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from pydantic import Field

from handfast.contracts.encoding import Model
from handfast.contracts.policy import ApprovalMode
from handfast.operations.runs import running
from handfast.operations.runs.requests import Person
from handfast.operations.session import Client, Session, StrPath
from handfast.operations.worklist.history import Move
from handfast.operations.worklist.intake import Intake, Upload, history_for, path_of, read_worklist
from handfast.operations.worklist.reading import Ambiguity, Question, Reading
from handfast.operations.worklist.results import RowResult

Action: TypeAlias = Literal["start", "retry", "correct", "leave"]

_ACTIONS: dict[Move, Action] = {"start": "start", "retry": "retry", "correct": "correct", "replace": "correct"}


class PreviewRow(Model):
    row: int
    first_row: int  # Of its group. Its own number, where rows are not grouped.
    action: Action  # `leave`: it has its run already, and nothing is repeated.
    values: dict[str, str] = Field(repr=False)  # As they will be sent.
    now: RowResult


class Preview(Model):
    """It holds the file's values. Show it to the person, and log none of it."""

    questions: tuple[Question, ...] = ()  # Answer each with `Reading.answered`, and preview again. More may follow.
    rows: tuple[PreviewRow, ...] = ()  # Empty while a question keeps the whole file from being read.
    bad_rows: tuple[RowResult, ...] = ()  # Starting with any takes `skip_bad_rows`. Some may only await an answer.
    headings: tuple[str, ...] = ()  # From which a key column can be chosen.
    ignored_columns: tuple[str, ...] = ()
    hidden_rows: tuple[int, ...] = ()  # Those that are left out.


async def preview_worklist(
    session: Session,
    parent: StrPath,
    worklist: StrPath | Upload,
    *,
    admission: StrPath | None = None,
    params: Mapping[str, object] | None = None,
    reading: Reading | None = None,
    approval_mode: ApprovalMode | None = None,
    retry_halted: bool = False,
    as_new_work: bool = False,
    person: Person = None,
) -> Preview:
    """The rows as they would be sent, the bad ones, and what the file leaves open. It sends and logs nothing.

    It refuses what no answer can mend, such as a file that is too large or an admission that has expired.
    """
    client = Client.of(session)
    path, plan = path_of(worklist), await running.plan_to_run(client, parent, admission)
    try:
        table = await read_worklist(worklist, plan, params, reading, skip=True)
    except Ambiguity as ambiguity:
        return Preview(questions=(ambiguity.question,))
    questions: dict[str, Question] = {}
    for problem in (problem for row in table.bad_rows for problem in row.problems):
        if isinstance(problem, Ambiguity):
            questions.setdefault(problem.question.option, problem.question)
    terms = running.terms_for(client, plan, approval_mode)
    if table.rows:
        await running.dry_run(client, parent, table.rows[0].params, admission=admission, approval_mode=approval_mode)
    async with client.open_log() as host:
        intake = Intake(history_for(client, host, (parent, admission), plan, table, terms, person), table)
        await intake.examine(host, path, retry=retry_halted, skip=True, as_new_work=as_new_work)
    rows = [
        PreviewRow(
            row=member.number,
            first_row=row.number,
            action=_ACTIONS.get(intake.states[row.number].move, "leave"),
            values=row.values_of(member),
            now=intake.results[member.number],
        )
        for row in intake.table.rows
        for member in row.members
    ]
    return Preview(
        questions=tuple(questions.values()),
        rows=tuple(sorted(rows, key=lambda row: row.row)),
        bad_rows=tuple(intake.results[number] for number in sorted(row.number for row in intake.table.bad_rows)),
        headings=tuple(filter(None, table.headings)),
        ignored_columns=tuple(table.ignored),
        hidden_rows=tuple(table.hidden_rows),
    )
