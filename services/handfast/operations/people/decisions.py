"""A person's signed decisions, and what they need to see to make them.

Each takes the `revision` of the status or evidence that the person saw, and is refused if that has moved. No await
may come between that check and `record`. The log's order settles what races with it, so each looks again afterwards.
"""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import MAX_NOTE_CHARACTERS, Answered, Box, Finding, Inquired, Resolved, Stopped
from handfast.events.log.signing import Event
from handfast.events.log.slots import Slot
from handfast.events.log.store import Store
from handfast.events.run.rules import check_resolution
from handfast.events.run.state import Run, continuation_id
from handfast.events.run.steps import Step
from handfast.events.run.transitions import STOPPED_BY_RESTORE
from handfast.operations.archives.reading import ArchivedBlobs, folder_of, reach_run
from handfast.operations.people.evidence import Evidence, evidence_of, file_name, files_of
from handfast.operations.people.other_changes import accepted_changes
from handfast.operations.runs.continuing import continue_run, let_close
from handfast.operations.runs.persons import may_answer, name_of
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.restores import hear_executors
from handfast.operations.runs.revisions import (
    carried_on,
    check_unmoved,
    describe_moves,
    interruptions,
    read_shown,
    revision_of,
)
from handfast.operations.runs.statuses import RunStatus, status_of
from handfast.operations.session import Client, Session, StrPath, find_run, find_step, follow_rivals, step_of
from handfast.services.runtime.node import Node, new_mark
from handfast.services.sandbox.artifacts import get_file

_RECHECK_TIME_S = 120


async def evidence(session: Session, run_id: str, step: str, *, person: Person = None) -> Evidence:
    """What a step is to save or has sent, and how the latest read differed. It needs a person's key."""
    async with Client.of(session).open_log(whole=False) as host:
        node = acting_as(host.node, person)
        run = await reach_run(node, run_id, folder_of(Client.of(session)))
        return await evidence_of(node, run, step_of(run, step))


async def files(session: Session, run_id: str, step: str, folder: StrPath, *, person: Person = None) -> list[Path]:
    """Write the files that a step is given to a folder, each named after its input. Returns their paths."""
    async with Client.of(session).open_log(whole=False) as host:
        node, archive = acting_as(host.node, person), folder_of(Client.of(session))
        run = await reach_run(node, run_id, archive)
        stored = await files_of(node, run, step_of(run, step))
        blobs = cast(Store, ArchivedBlobs(archive)) if archive and await node.follower.archived(run.id) else host.store
        return [await get_file(blobs, file, Path(folder) / file_name(name, file)) for name, file in stored.items()]


async def approve(
    session: Session,
    run_id: str,
    step: str,
    *,
    note: str | None = None,
    question: str | None = None,
    revision: str | None = None,
    person: Person = None,
) -> RunStatus:
    """Let a waiting save go ahead with exactly the values that `evidence` shows. It starts no executor.

    With the `question` or the `revision` of that evidence, it is refused if the log now asks anything else.
    """
    async with Client.of(session).open_log(whole=False) as host:
        run, found = await find_step(host.node, run_id, step)
        await follow_rivals(host.node, run)
        _check_question(found, question)
        await _answer(acting_as(host.node, person), run, found, approved=True, note=note, revision=revision)
        return status_of(host.node, run)


async def decline(
    session: Session,
    run_id: str,
    step: str,
    *,
    note: str | None = None,
    question: str | None = None,
    revision: str | None = None,
    person: Person = None,
) -> RunStatus:
    """Refuse a waiting save, which stops the run. `question` and `revision` are as for `approve`."""
    client = Client.of(session)
    async with client.open_log(whole=False) as host:
        run, found = await find_step(host.node, run_id, step)
        _check_question(found, question)
        await _answer(acting_as(host.node, person), run, found, approved=False, note=note, revision=revision)
        return status_of(host.node, await let_close(client, run.id))


async def cancel(
    session: Session, run_id: str, *, note: str | None = None, revision: str | None = None, person: Person = None
) -> RunStatus:
    """Start nothing more in a run. A save in flight is still checked.

    With a `revision`, it is refused if a person has decided anything in the run since.
    """
    client = Client.of(session)
    async with client.open_log(whole=False) as host:
        node, run = acting_as(host.node, person), await find_run(host.node, run_id)
        for step in run.steps.values():
            node.signer(Role.PERSON, step.interface.system)
        stopped = Stopped(note=await sealed_note(node, run, note))
        check_unmoved(run, revision, whole_run=True)
        if run.address(Slot.STOP) not in run.taken:
            # A cancel that a restore lost can be made again, so that `resume --all` leaves the run.
            again = run.stopping == STOPPED_BY_RESTORE and await host.node.follower.run(continuation_id(run.id)) is None
            if run.statement is not None and not again:
                raise Refusal("run.ended", f"Run {run.id} has already ended.", "There is nothing to cancel.")
            await node.record(Role.PERSON, run, None, stopped)
            run = await find_run(host.node, run.id)
        stop = next((event for event in run.events if isinstance(event.body, Stopped)), None)
        if stop is None or not await _is_own(node, run, stop, note):
            cause = f"{stop.signer.holder} has already cancelled the run." if stop else "The run is already stopped."
            raise Refusal("run.already_cancelled", cause + _unrecorded(note), _see_status(run))
        return status_of(node, await let_close(client, run.id))


async def reconcile(
    session: Session,
    run_id: str,
    step: str,
    finding: Finding,
    *,
    note: str | None = None,
    executor_stopped: bool = False,
    accept_other_changes: bool = False,
    not_duplicates: Collection[str] = (),
    revision: str | None = None,
    person: Person = None,
) -> RunStatus:
    """Settle a save that is in doubt, which frees its scope.

    For `saved` and `not_saved` the verifier reads again, and the answer stands only if it agrees.
    `handled_outside` closes the run for good, and also serves for a step that stopped before saving.
    To close a run that someone else has settled, give a `revision` which shows that you have seen that.

    With `accept_other_changes`, `saved` stands although something beside the declared effects has changed, if that
    is exactly what `evidence` showed. `not_duplicates` must then name its `possible_duplicates`.
    """
    if (accept_other_changes and finding != "saved") or (not_duplicates and not accept_other_changes):
        cause = "`--accept-other-changes` goes only with `--saved`, and `--not-duplicate` only with both."
        raise Refusal("usage", cause, "Leave out what does not apply.")
    client = Client.of(session)
    async with client.open_log(whole=False) as host:
        node = acting_as(host.node, person)
        await hear_executors(client)
        run, found = await find_step(host.node, run_id, step)
        await follow_rivals(host.node, run)
        sealed = await sealed_note(node, run, note)
        resolution = Resolved(finding=finding, executor_stopped=executor_stopped, note=sealed)
        mark, closing = new_mark(), finding == "handled_outside"
        if closing and not found.unresolved:
            if revision is None:
                _check_settled_by_nobody_else(node, run)
            await close(node, run, found, resolution, mark, revision)
            return status_of(node, await find_run(host.node, run.id))
        _check_unresolved(run, found)
        check_unmoved(run, revision, step=found, whole_run=closing)
        if not closing and found.lifecycle.is_reconciled_by_a_read:
            secret = await node.secret(Role.PERSON, run) if accept_other_changes else None
            shown = read_shown(run, found, revision)
            await _read_again(client, node, run, found, mark)
            _check_unresolved(run, found)
            check_unmoved(run, revision, step=found)
            if secret is not None:
                fresh = found.rechecks[mark].body
                tag = accepted_changes(secret.for_step(step), shown.body if shown else None, fresh, not_duplicates)
                resolution = resolution.model_copy(update={"accepts": tag})
        check_resolution(found, resolution, mark)
        await node.record(Role.PERSON, run, found, resolution, mark=mark)
        run, found = await find_step(host.node, run.id, step)
        if not _has_mark(found.resolution, mark):
            # In a run of the first format, a closure holds even when it comes second.
            moves = [found.resolution, run.closure if _has_mark(run.closure, mark) else None]
            raise Refusal(
                "reconcile.settled", f"Someone else settled it first. {describe_moves(run, moves)}", _see_status(run)
            )
        return status_of(node, run)


async def carry_on(
    client: Client, run_id: str, revision: str | None, key: PrivateKey, params: Mapping[str, object] | None = None
) -> str:
    """Resume a run without following it. Returns the id of the run that goes on."""
    async with client.open_log(whole=False) as host:
        later = await host.node.follower.run(continuation_id(run_id))
        check_unmoved(await find_run(host.node, run_id), revision, whole_run=True)
        if later is None or revision is None:
            if await continue_run(client, run_id, params=params, person=key) == run_id:
                return run_id
            later = await find_run(host.node, continuation_id(run_id))
            if later.closure:
                raise Refusal("resume.closed", describe_moves(later, [later.closure]), "Start a new run.")
            if later.request.key_id == key.id or revision is None:
                return later.id
        raise Refusal("run.changed", carried_on(later), "See how it went on.")


async def close(node: Node, run: Run, step: Step, resolution: Resolved, mark: str, revision: str | None = None) -> None:
    """Close a stopped run that is in no doubt, so that nobody carries it on."""
    later_id = continuation_id(run.id)
    later = await node.follower.run(later_id)
    run = await node.follower.run(run.id) or run  # An ended run may have left memory, and missed events.
    step = run.steps[step.name]
    check_unmoved(run, revision, step=step, whole_run=True)
    if run.closure or run.statement is None or (step.ran_to_completion and not step.resolution):
        state = "already closed" if run.closure else "still open" if run.statement is None else "not stopped there"
        cause = f"Run {run.id} is {state}. {describe_moves(run, [run.closure])}"
        raise Refusal("reconcile.settled", cause.strip(), _see_status(run))
    if later is None:
        await node.record(Role.PERSON, run, step, resolution, mark=mark)
    # The log's order decides a race: a continuation that follows the closure never starts.
    if (later := await node.follower.run(later_id)) and not later.closure:
        raise Refusal("reconcile.continued", carried_on(later), "Deal with that one.")
    run = await node.follower.run(run.id) or run
    if not _has_mark(run.closure, mark):
        first = describe_moves(run, [run.closure or run.steps[step.name].resolution])
        raise Refusal("reconcile.settled", f"Someone else settled it first. {first}", _see_status(run))


def _check_question(step: Step, question: str | None) -> None:
    if question is not None and step.ask is not None and step.ask.digest != question:
        raise Refusal("approval.changed", "The question is not the one that you saw.", "Look at it again.")


async def _answer(node: Node, run: Run, step: Step, *, approved: bool, note: str | None, revision: str | None) -> None:
    node.signer(Role.PERSON, step.interface.system)
    body, now = Answered(approved=approved, note=await sealed_note(node, run, note)), node.now()
    repeated = step.answer is not None
    if not repeated:
        if step.ask is None or step.ending is not None or run.stopping is not None:
            raise _not_asked(run, step)
        if now >= run.question_expires(step):
            raise Refusal("approval.expired", "The question has expired.", "Resume the run to ask again.")
        if not may_answer(node, run):
            raise Refusal(
                "approval.own_run",
                "You submitted this run." if name_of(node) not in run.correctors else "You corrected its inputs.",
                "Someone else must answer for it.",
            )
        check_unmoved(run, revision, step=step)
        await node.record(Role.PERSON, run, step, body, at=now)
    if (answer := step.answer) is None:
        raise Refusal("approval.answered", f"Step {step.name} has already been answered.", _see_status(run))
    if answer.body.approved != approved or not await _is_own(node, run, answer, note):
        verb = "approved" if answer.body.approved else "declined"
        cause = f"{answer.signer.holder} has already {verb} step {step.name}."
        raise Refusal("approval.answered", cause + _unrecorded(note), _see_status(run))
    if repeated:
        check_unmoved(run, revision, step=step)
    ended_the_step = step.ending is not None and step.ending.digest == answer.digest
    if not ended_the_step and any(move.seq < answer.seq for move in interruptions(run, step)):
        raise _not_asked(run, step)


def _not_asked(run: Run, step: Step) -> Refusal:
    declines = [other.answer for other in run.steps.values() if other.answer and not other.answer.body.approved]
    moves = [*(move for move in declines if move is not step.answer), *interruptions(run, step)]
    cause = f"Step {step.name} is not waiting for an answer. {describe_moves(run, moves)}"
    return Refusal("approval.not_asked", cause.strip(), _see_status(run))


async def _is_own(node: Node, run: Run, holder: Event[Any], note: str | None) -> bool:
    """Whether the event in a slot says all that this person meant to. If so, a repeat loses nothing."""
    if holder.key_id != node.signer(Role.PERSON).id:
        return False
    return not note or (await node.secret(Role.PERSON, run)).unbox_text(holder.body.note) == _storable(note)


def _unrecorded(note: str | None) -> str:
    return " Your note was not recorded." if note else ""


def _has_mark(resolution: Event[Resolved] | None, mark: str) -> bool:
    return resolution is not None and resolution.address.mark == mark


def _see_status(run: Run) -> str:
    return f"See `handfast status {run.id}`."


async def _read_again(client: Client, node: Node, run: Run, step: Step, mark: str) -> None:
    if step.judged_from.baseline is None:
        cause = "The log holds no baseline for this step, so no read can tell what it did."
        raise Refusal("reconcile.no_baseline", cause, "Look at the system, then answer `--handled-outside`.")
    async with client.open_log("verifier", whole=False) as host:
        client.own_runs.add(run.id)
        await node.record(Role.PERSON, run, step, Inquired(), mark=mark)
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_TIME_S):
                await client.wait_until(host, run.id, lambda _: mark in step.rechecks or not step.unresolved)
    if mark not in step.rechecks and step.unresolved:
        cause = f"The verifier of {step.interface.system} did not answer."
        raise Refusal("reconcile.no_verifier", cause, "Check that it is running, and try again.")


def _check_unresolved(run: Run, step: Step) -> None:
    if not step.unresolved:
        state = (
            f"is already settled. {describe_moves(run, [step.resolution])}" if step.resolution else "is not in doubt."
        )
        raise Refusal("reconcile.settled", f"Step {step.name} {state}", _see_status(run))


def _check_settled_by_nobody_else(node: Node, run: Run) -> None:
    """Whoever names no revision may still think that the save is in doubt, and closing cannot be undone."""
    resolutions = [step.resolution for step in run.steps.values() if step.resolution]
    if not run.closure and (others := [event for event in resolutions if event.signer.holder != name_of(node)]):
        remedy = f"{_see_status(run)} To close it all the same, add `--revision {revision_of(run)}`."
        raise Refusal("reconcile.settled", f"The run is already settled. {describe_moves(run, others)}", remedy)


async def sealed_note(node: Node, run: Run, note: str | None) -> Box | None:
    """A note may well name a patient, so it is encrypted like any value."""
    if not note:
        return None
    if len(note) > MAX_NOTE_CHARACTERS:
        raise Refusal("note.too_long", f"A note has at most {MAX_NOTE_CHARACTERS} characters.", "Shorten it.")
    return (await node.secret(Role.PERSON, run)).box_text(_storable(note))


def _storable(note: str) -> str:
    return note.encode(errors="replace").decode()
