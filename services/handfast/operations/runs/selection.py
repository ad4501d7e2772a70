"""Which runs a command with `--all` is for. Each list is oldest first, and holds the revisions to decide on."""

from handfast.contracts.outcomes import NOTHING_LEFT, StepOutcome
from handfast.events.views.attention import A_PERSONS_CHOICE
from handfast.operations.runs.restores import hear_executors
from handfast.operations.runs.statuses import RunStatus, StepStatus, statuses
from handfast.operations.session import Client, Session
from handfast.services.nats.batches import batch_events, find_batch, manifest_of


async def resumable(
    session: Session,
    *,
    code: str | None = None,
    system: str | None = None,
    process: str | None = None,
    batch: str | None = None,
) -> list[RunStatus]:
    """The stopped runs that are in no doubt, and that nobody has carried on or closed.

    `code` and `system` are those of a step that stopped. Declined and cancelled runs count only if `code` names them.
    """
    return [run for run in await _runs(session, process, batch) if _stopped_by(run, code, system)]


async def reconcilable(
    session: Session,
    *,
    code: str | None = None,
    system: str | None = None,
    process: str | None = None,
    batch: str | None = None,
) -> list[tuple[RunStatus, StepStatus]]:
    """The steps that are in doubt, each with its run. `code` and `system` are the step's."""
    return [
        (run, step)
        for run in await _runs(session, process, batch)
        for step in run.steps
        if step.in_doubt and code in (None, step.code) and system in (None, step.system)
    ]


async def closable(
    session: Session, code: str, *, system: str | None = None, process: str | None = None, batch: str | None = None
) -> list[tuple[RunStatus, StepStatus]]:
    """The runs that stopped with this code and have never been in doubt, each with that step. Allowed halts count."""
    found = []
    for run in await _runs(session, process, batch):
        was_in_doubt = any(step.in_doubt or step.outcome == StepOutcome.RECONCILIATION_REQUIRED for step in run.steps)
        if run.outcome is not None and not (was_in_doubt or run.closed or run.continued_by):
            found += [(run, step) for stop, step in _stops(run) if stop == code and system in (None, step.system)][:1]
    return found


async def cancellable(
    session: Session,
    *,
    code: str | None = None,
    system: str | None = None,
    process: str | None = None,
    batch: str | None = None,
) -> list[RunStatus]:
    """The open runs that nobody has cancelled. `code` and `system` are those of a step that is under way."""
    return [run for run in await _runs(session, process, batch) if _waits_on(run, code, system)]


async def _runs(session: Session, process: str | None, batch: str | None) -> list[RunStatus]:
    client = Client.of(session)
    async with client.open_log() as host:
        await hear_executors(client)
        runs = [run for run in await statuses(client) if run.kind != "trial" and process in (None, run.name)]
        if batch is None:
            return runs
        event = find_batch(await batch_events(host.node, host.store), batch)
        members = (await manifest_of(host.node, event)).runs  # An earlier copy of the file may have started them.
    for run in runs:
        if run.continues in members or run.batch == event.body.batch:
            members.add(run.run_id)
    return [run for run in runs if run.run_id in members]


def _waits_on(run: RunStatus, code: str | None, system: str | None) -> bool:
    if run.outcome is not None or (run.stopped_because and run.stopped_because.code == "run.cancelled"):
        return False
    under_way = [step for step in run.steps if step.waiting_for]
    return any(code in (None, step.waiting_code) and system in (None, step.system) for step in under_way)


def _stopped_by(run: RunStatus, code: str | None, system: str | None) -> bool:
    # With no reason to stop, any halt was one that the process allows.
    if run.outcome is None or run.stopped_because is None or run.closed or run.continued_by:
        return False
    if any(step.in_doubt for step in _left(run)):
        return False
    stops = [(stop, step.system) for stop, step in _stops(run)]
    if chosen := {run.stopped_because.code, *dict(stops)}.intersection(A_PERSONS_CHOICE):
        return code in chosen and system in (None, *dict(stops).values())
    return any(code in (None, stop) and system in (None, where) for stop, where in stops)


def _left(run: RunStatus) -> list[StepStatus]:
    return [step for step in run.steps if step.outcome not in NOTHING_LEFT]


def _stops(run: RunStatus) -> list[tuple[str, StepStatus]]:
    """Each code with its step. If no step has one, the run's own goes with the first that is left."""
    left = _left(run)
    stops = [(step.code, step) for step in left if step.code]
    return stops or [(run.stopped_because.code, step) for step in left[:1] if run.stopped_because]
