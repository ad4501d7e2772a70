"""Running a worklist, each row at most once: from its file, or from the log alone."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from handfast.contracts.policy import ApprovalMode
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Batched
from handfast.events.log.signing import Event
from handfast.events.log.versions import not_upgraded
from handfast.events.run.state import Run
from handfast.operations.runs import running
from handfast.operations.runs.persons import name_of, with_recipients
from handfast.operations.runs.reports import RECEIPT_FILE, write_run_folder
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.session import Client, Session, StrPath
from handfast.operations.worklist import records
from handfast.operations.worklist.batches import why_it_must_wait
from handfast.operations.worklist.history import History
from handfast.operations.worklist.intake import Intake, Upload, edits_in, history_for, path_of, read_worklist
from handfast.operations.worklist.pacing import OnQuestion, OnRow, Pace, Pacer
from handfast.operations.worklist.reading import Reading
from handfast.operations.worklist.results import Worklist
from handfast.operations.worklist.results_file import results_file
from handfast.services.nats.batches import batch_events, find_batch
from handfast.services.runtime.node import Node
from handfast.services.site.files import check_writable, replacing


async def run_worklist(
    session: Session,
    parent: StrPath,
    worklist: StrPath,
    *,
    admission: StrPath | None = None,
    params: Mapping[str, object] | None = None,
    reading: Reading | None = None,
    pace: Pace | None = None,
    results: StrPath | None = None,
    run_dir: StrPath | None = None,
    approval_mode: ApprovalMode | None = None,
    retry_halted: bool = False,
    skip_bad_rows: bool = False,
    as_new_work: bool = False,
    dry_run: bool = False,
    on_row: OnRow | None = None,
    on_question: OnQuestion | None = None,
    person: Person = None,
) -> Worklist:
    """Run a parent once for each row, or group of rows, of a CSV or xlsx file. Running it again repeats nothing.

    `params` are the same for every row. `on_row` hears of each row at the start, and of each change.
    `on_question` is awaited, with its row's number, when a run comes to wait for a person.
    `as_new_work` runs rows although they were run before under another kind of key, or look like edits of such.
    """
    client = Client.of(session)
    path, plan = Path(worklist), await running.plan_to_run(client, parent, admission)
    out = None if results is None or dry_run else Path(results)
    if out is not None and out.exists() and path.exists() and out.samefile(path):
        raise Refusal("usage", "The results would replace the worklist.", "Give `--results` another name.")
    if run_dir is not None:
        check_writable(Path(run_dir))
    table = await read_worklist(path, plan, params, reading, skip=skip_bad_rows)
    terms = running.terms_for(client, plan, approval_mode)
    if dry_run and table.rows:
        await running.dry_run(client, parent, table.rows[0].params, admission=admission, approval_mode=approval_mode)
    async with client.open_log() as host:
        keep = None if run_dir is None or dry_run else partial(_keep_receipt, Path(run_dir))
        intake = Intake(history_for(client, host, (parent, admission), plan, table, terms, person), table, keep)
        await intake.examine(host, path, retry=retry_halted, skip=skip_bad_rows, as_new_work=as_new_work, strict=False)
        pacer = Pacer(host, intake, pace or Pace(), on_row, on_question)
        pacer.announce()
        _save(intake, out)  # A file that cannot be written is refused now, before anything is sent.
        if dry_run:
            values = {member.number: row.values_of(member) for row in intake.table.rows for member in row.members}
            return _outcome(pacer, None).model_copy(update={"values": values, "batch": None})
        if intake.history.batch:
            await intake.log(retry=retry_halted, unattended=False)
        return await _work(pacer, out)


async def submit_batch(
    session: Session,
    parent: StrPath,
    worklist: StrPath | Upload,
    *,
    admission: StrPath | None = None,
    params: Mapping[str, object] | None = None,
    reading: Reading | None = None,
    approval_mode: ApprovalMode | None = None,
    retry_halted: bool = False,
    skip_bad_rows: bool = False,
    as_new_work: bool = False,
    person: Person = None,
) -> str:
    """Put a worklist in the log, and return its batch's id. It starts no row: `run_batch` does, on any host like this.

    It refuses what `run_worklist` would. The `person` signs it, and counts as the submitter of its rows.
    """
    client = Client.of(session)
    path, plan = path_of(worklist), await running.plan_to_run(client, parent, admission)
    table = await read_worklist(worklist, plan, params, reading, skip=skip_bad_rows)
    terms = running.terms_for(client, plan, approval_mode)
    async with client.open_log() as host:
        intake = Intake(history_for(client, host, (parent, admission), plan, table, terms, person), table)
        if (batch := intake.history.batch) is None:
            raise not_upgraded("A batch")
        await intake.examine(host, path, retry=retry_halted, skip=skip_bad_rows, as_new_work=as_new_work)
        await intake.log(retry=retry_halted, unattended=True)
        return batch


async def run_batch(
    session: Session,
    batch_id: str,
    *,
    pace: Pace | None = None,
    results: StrPath | None = None,
    run_dir: StrPath | None = None,
    on_row: OnRow | None = None,
    on_question: OnQuestion | None = None,
    person: Person = None,
) -> Worklist:
    """Run what is left of a batch, from the log alone. Calling it again, even at the same time, repeats nothing.

    If it was given with `retry_halted`, rows that had stopped by then are tried once more or corrected. A batch that a
    person signed does that only with that `person`'s key; other rows need none.
    """
    client = Client.of(session)
    if run_dir is not None:
        check_writable(Path(run_dir))
    async with client.open_log() as host:
        node, events = host.node, await batch_events(host.node, host.store)
        event = find_batch(events, batch_id)
        if reason := why_it_must_wait(node, event, events):
            raise Refusal.of(reason)
        plan, table = await records.plan_of(node, event), await records.open_contents(node, event, Role.SUBMITTER)
        terms = event.body.terms.raised_to(client.settings.least_terms)
        terms = with_recipients(terms, client.settings, node.ledger, plan)
        running.check_runnable(client, plan, terms)
        given_by = event.signer.holder if event.signer.role == Role.PERSON else None
        history = History(client, node, (None, None), plan, terms, person, edits_in(events), event.body.batch, given_by)
        intake = Intake(history, table, None if run_dir is None else partial(_keep_receipt, Path(run_dir)))
        await intake.examine_again(event.seq if _may_retry(node, event, person) else 0)
        pacer, out = Pacer(host, intake, pace or Pace(), on_row, on_question), Path(results) if results else None
        pacer.announce()
        _save(intake, out)
        return await _work(pacer, out)


def _may_retry(node: Node, event: Event[Batched], person: Person) -> bool:
    """A continuation is signed by a person, and that must not be someone who never asked for it."""
    try:
        name = name_of(acting_as(node, person))
    except Refusal:
        return False
    return event.body.retry_halted and (event.signer.role != Role.PERSON or name == event.signer.holder)


async def _work(pacer: Pacer, out: Path | None) -> Worklist:
    if pacer.intake.todo:
        try:
            await pacer.work()
        finally:
            _save(pacer.intake, out)
    return _outcome(pacer, out)


def _outcome(pacer: Pacer, out: Path | None) -> Worklist:
    intake = pacer.intake
    return Worklist(
        rows=tuple(intake.results.values()),
        batch=intake.history.batch,
        started=pacer.started,
        paused=pacer.paused,
        ignored_columns=tuple(intake.table.ignored),
        results=out,
        hidden_rows=tuple(intake.table.hidden_rows),
    )


def _save(intake: Intake, out: Path | None) -> None:
    if out is not None:
        is_workbook = out.suffix.lower() == ".xlsx"
        data = results_file(
            intake.history.plan, intake.table, intake.results.values(), "xlsx" if is_workbook else "csv"
        )
        with replacing(out, private=True) as file:
            file.write(data)


def _keep_receipt(folder: Path, run: Run) -> None:
    if not (folder / run.id / RECEIPT_FILE).exists():
        write_run_folder(run, folder / run.id)
