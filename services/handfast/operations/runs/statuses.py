"""How a run stands."""

from datetime import datetime
from pathlib import Path

from handfast.contracts.encoding import Model, added
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.process.plan import ChildKind
from handfast.contracts.receipts.parent import Result
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Finding
from handfast.events.log.catalogue import ArchivedRun, RunArchived
from handfast.events.run import decisions, waits
from handfast.events.run.outputs import Outputs, open_outputs
from handfast.events.run.projection import model_calls, result_of
from handfast.events.run.scopes import Scopes
from handfast.events.run.state import Run, continuation_id
from handfast.events.run.steps import Step
from handfast.events.views.wording import why_skipped
from handfast.operations.archives.reading import folder_of, reach_run
from handfast.operations.runs.inbox import inbox_of
from handfast.operations.runs.index import FILE, RunIndex
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.persons import name_of
from handfast.operations.runs.reports import write_run_folder
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.revisions import revision_of
from handfast.operations.session import Client, Session, StrPath, follow_rivals
from handfast.services.runtime.node import Node


class StepStatus(Model):
    name: str
    system: str
    kind: ChildKind
    task: str | None  # For a person's step: review, decide, actuate or authenticate.
    admission_id: str | None
    outcome: StepOutcome | None
    code: str | None
    cause: str | None
    remedy: str | None
    waiting_for: str | None
    needs_approval: bool
    action: str | None  # What the acting side saw. It decides nothing.
    rank: int | None
    facts: tuple[str, ...]
    inherited: bool
    resolution: Finding | None
    in_doubt: bool = False  # Now. A restore can raise a doubt or clear it after the outcome is fixed.
    result: Result | None = None  # Of a VERIFIED capability: whether it saved its record, or found it.
    attempts: int = 0  # How often its action was claimed.
    waiting_until: datetime | None = None  # While it waits out trouble: when it gives up, at the latest.
    waiting_code: str | None = None  # Of that trouble, or `approval.waiting`.
    skipped_because: str | None = None


class RunStatus(Model):
    run_id: str
    name: str
    kind: str
    outcome: Outcome | None  # None while the run is open.
    model_calls: int | None
    waiting_for_person: bool
    started_at: datetime
    continues: str | None
    continued_by: str | None = None
    closed: bool  # A person dealt with it outside Handfast, so it never goes on.
    stopped_because: Reason | None
    alerts: tuple[Reason, ...]
    steps: tuple[StepStatus, ...]
    revision: str | None = None  # Give it with a decision, which is then refused if the run has moved.
    batch: str | None = added(None)  # The worklist that started it, or the run that it continues.
    archived: str | None = added(None)  # The file that it went to. Without that folder it has no steps here.
    outputs: Outputs | None = added(None, repr=False)  # The only values here. `run`, `wait` and `resume` give them.


async def status(
    session: Session, run_id: str, *, run_dir: StrPath | None = None, outputs: bool = False, person: Person = None
) -> RunStatus:
    """One run. With `run_dir`, an ended run's receipt and report are written there again.

    With `outputs`, those are opened with the submitter's key, or else a person's.
    """
    async with Client.of(session).open_log(whole=False) as host:
        node = acting_as(host.node, person) if person and outputs else host.node
        run = await reach_run(node, run_id, folder_of(Client.of(session)))
        await follow_rivals(host.node, run)
        if run_dir is not None:
            write_run_folder(run, Path(run_dir))
        found = await with_continuation(host.node, run)
        return await with_outputs(node, run, found) if outputs else found


async def statuses(session: Session, *, last: int | None = None) -> list[RunStatus]:
    """Every run, or the `last` few, oldest first."""
    client = Client.of(session)
    async with client.open_log() as host:
        with open_index(client) as index:
            await Indexer(index, host.node.follower, host.store).catch_up()
            return [_current(host.node, *row) for row in index.documents(last)]


async def inbox(session: Session, *, everyones: bool = False, person: Person = None) -> list[RunStatus]:
    """The runs that need this person, oldest first. Problems go to those whom `problems_to` names."""
    client = Client.of(session)
    async with client.open_log() as host:
        node = host.node if everyones else acting_as(host.node, person)
        with open_index(client) as index:
            await Indexer(index, node.follower, host.store).catch_up()
            items = await inbox_of(node, index, client.settings, None if everyones else name_of(node))
        runs = {item.run.id: item.run for section in items.values() for item in section.items}
        return [status_of(node, run) for run in sorted(runs.values(), key=lambda run: run.request.seq)]


def open_index(client: Client) -> RunIndex:
    shape = " ".join([*RunStatus.model_fields, *StepStatus.model_fields])
    # Only an ended run's document is ever shown, and nothing in that depends on the scopes or the time.
    return RunIndex(
        client.settings.data_dir, shape, lambda run: _status(run, Scopes(), run.request.time).model_dump_json()
    )


def forget_here(client: Client, erased: Run) -> None:
    """This host's table may hold an encrypted copy of the run's values. Other hosts drop theirs as they catch up."""
    if (client.settings.data_dir / FILE).exists():
        with open_index(client) as index:
            index.forget([erased.request.seq])


def _current(node: Node, run_id: str, document: str, continued_by: str | None) -> RunStatus:
    live = node.ledger.live_run(run_id)
    found = status_of(node, live) if live else RunStatus.model_validate_json(document)
    return found.model_copy(update={"continued_by": continued_by}) if continued_by else found


async def status_of_archived(node: Node, run: ArchivedRun) -> RunStatus:
    """From what the log has kept of it."""
    if (summary := run.summary) is None:
        raise RunArchived(run)
    later = None if summary.outcome == Outcome.VERIFIED else await node.follower.archived(continuation_id(run.id))
    return RunStatus(
        **summary.model_dump(include={"name", "kind", "outcome", "model_calls", "started_at", "batch"}),
        run_id=run.id,
        waiting_for_person=False,
        continues=summary.continues,
        continued_by=later.id if later and later.summary else None,
        closed=summary.closure is not None,
        stopped_because=None,
        alerts=(),
        steps=(),
        archived=run.file,
    )


async def with_continuation(node: Node, run: Run) -> RunStatus:
    found = status_of(node, run)
    if run.began_at <= node.ledger.archived_through and (archived := await node.follower.archived(run.id)):
        kept = await status_of_archived(node, archived)
        return found.model_copy(update={"archived": kept.archived, "continued_by": kept.continued_by})
    if found.outcome in (Outcome.HALTED, Outcome.RECONCILIATION_REQUIRED):
        later = await node.follower.run(continuation_id(run.id))
        return found.model_copy(update={"continued_by": later.id if later else None})
    return found


async def with_outputs(node: Node, run: Run, status: RunStatus) -> RunStatus:
    if not (run.ended and run.plan.graph.outputs):
        return status
    try:
        return status.model_copy(update={"outputs": await outputs_of(node, run)})
    except Refusal as refusal:  # The run has ended, and its outcome must still reach the caller.
        return status.model_copy(update={"alerts": (*status.alerts, refusal.at("The outputs").reason)})


async def outputs_of(node: Node, run: Run) -> Outputs:
    if run.delivery is None:
        return open_outputs(run, None)
    try:
        key = await node.outputs_key(run)
    except Refusal as refusal:
        try:
            key = (await node.secret(Role.PERSON, run)).for_outputs()
        except Refusal as own:  # A person's refusal says whom to ask.
            raise own if own.code == refusal.code else refusal from None
    return open_outputs(run, key)


def may_wait_for_a_person(run: Run) -> bool:
    """A quick no, for those who would otherwise build a status at every event."""
    return bool(run.alerts) or any(step.awaits_answer for step in run.watched.values())


def status_of(node: Node, run: Run) -> RunStatus:
    return _status(run, node.ledger.scopes, node.now())


def _status(run: Run, scopes: Scopes, now: datetime) -> RunStatus:
    awaited = decisions.awaited(run, scopes)
    current = [alert.body.reason for alert in run.alerts if alert.seq > run.events[-1].seq]
    rejected = [
        Reason(code="log.rejected_entry", cause=f"Entry {seq} is rejected. {reason.cause}", remedy=reason.remedy)
        for seq, _, reason in run.rejections
    ]
    held_back = any(reason.code == "log.rewound" for reason in current)
    return RunStatus(
        run_id=run.id,
        name=run.plan.parent.name,
        kind=run.plan.parent.kind,
        outcome=run.outcome,
        model_calls=run.statement.predicate.model_calls if run.statement else model_calls(run),
        waiting_for_person=held_back or decisions.waits_for_a_person(run, now),
        started_at=run.request.time,
        continues=run.request.body.continues,
        closed=run.closure is not None,
        stopped_because=run.stopping,
        alerts=(*rejected, *current),
        steps=tuple(_step_status(run, step, awaited.get(step.name), now) for step in run.steps.values()),
        revision=revision_of(run),
        batch=run.batch,
    )


def _step_status(run: Run, step: Step, waiting_for: str | None, now: datetime) -> StepStatus:
    reason = step.reason
    return StepStatus(
        name=step.name,
        system=step.interface.system,
        kind=step.planned.child_kind,
        task=step.planned.task.task_kind if step.planned.task else None,
        admission_id=step.planned.admission_id,
        outcome=step.outcome,
        code=reason.code if reason else None,
        cause=reason.cause if reason else None,
        remedy=reason.remedy if reason else None,
        waiting_for=waiting_for,
        needs_approval=step.awaits_answer and run.stopping is None,
        action=step.action.body.reason.cause if step.action and step.action.body.reason else None,
        rank=step.interface.rank if step.found else step.check.body.rank if step.check else None,
        facts=tuple(sorted(step.facts)),
        inherited=step.inherited,
        resolution=step.resolution.body.finding if step.resolution else None,
        in_doubt=step.unresolved,
        result=result_of(step),
        attempts=sum(attempt.started for attempt in step.attempts),
        waiting_until=waits.expected_until(step, now),
        waiting_code=_waiting_code(step) if waiting_for else None,
        skipped_because=why_skipped(run, step) if step.outcome == StepOutcome.SKIPPED else None,
    )


def _waiting_code(step: Step) -> str | None:
    if pause := waits.current(step):
        return pause.reason.code
    return "approval.waiting" if step.awaits_answer else None
