"""A person's signed decisions, and what they need to see to make them."""

import asyncio
import secrets
from contextlib import suppress
from pathlib import Path

from handfast.api.requests import Person, acting_as
from handfast.api.runs import let_close
from handfast.api.session import Session, StrPath
from handfast.api.statuses import RunStatus, status_of
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.bodies import Answered, Box, Finding, Inquired, Resolved, Stopped
from handfast.events.rules import check_resolution
from handfast.events.slots import Slot
from handfast.events.state import Run, Step, continuation_id
from handfast.services.runtime.artifacts import get_file
from handfast.services.runtime.evidence import Evidence as Evidence
from handfast.services.runtime.evidence import Input as Input
from handfast.services.runtime.evidence import evidence_of, file_name, files_of
from handfast.services.runtime.node import Node
from handfast.services.runtime.persons import may_answer

MAX_NOTE_CHARACTERS = 2000

_RECHECK_TIME_S = 120


async def evidence(session: Session, run_id: str, step: str, *, person: Person = None) -> Evidence:
    """What a step is to save or has sent, and how the latest read differed. It needs a person's key."""
    async with session._using() as host:
        run, found = await session._find_step(host, run_id, step)
        return await evidence_of(acting_as(host.node, person), run, found)


async def files(session: Session, run_id: str, step: str, folder: StrPath, *, person: Person = None) -> list[Path]:
    """Write the files that a step is given to a folder, each named after its input. Returns their paths."""
    async with session._using() as host:
        run, found = await session._find_step(host, run_id, step)
        stored = await files_of(acting_as(host.node, person), run, found)
        return [await get_file(host.store, file, Path(folder) / file_name(name, file)) for name, file in stored.items()]


async def approve(
    session: Session,
    run_id: str,
    step: str,
    *,
    note: str | None = None,
    question: str | None = None,
    person: Person = None,
) -> RunStatus:
    """Let a waiting save go ahead with exactly the values that `evidence` shows. It starts no executor.

    With the `question` of that evidence, it is refused if the log now asks anything else.
    """
    async with session._using() as host:
        run, found = await session._find_step(host, run_id, step)
        if question is not None and found.ask is not None and found.ask.digest != question:
            raise Refusal("approval.changed", "The question is not the one that you saw.", "Look at it again.")
        await _answer(acting_as(host.node, person), run, found, approved=True, note=note)
        return status_of(host.node, run)


async def decline(
    session: Session, run_id: str, step: str, *, note: str | None = None, person: Person = None
) -> RunStatus:
    """Refuse a waiting save, which stops the run."""
    async with session._using() as host:
        run, found = await session._find_step(host, run_id, step)
        await _answer(acting_as(host.node, person), run, found, approved=False, note=note)
        return status_of(host.node, await let_close(session, run_id))


async def cancel(session: Session, run_id: str, *, note: str | None = None, person: Person = None) -> RunStatus:
    """Start nothing more in a run. A save in flight is still checked."""
    async with session._using() as host:
        node, run = acting_as(host.node, person), await session._find(host, run_id)
        if run.statement is not None and run.address(Slot.STOP) not in run.taken:
            raise Refusal("run.ended", f"Run {run_id} has already ended.", "There is nothing to cancel.")
        for step in run.steps.values():
            node.signer(Role.PERSON, step.interface.system)
        await node.record(Role.PERSON, run, None, Stopped(note=await sealed_note(node, run, note)))
        return status_of(node, await let_close(session, run_id))


async def reconcile(
    session: Session,
    run_id: str,
    step: str,
    finding: Finding,
    *,
    note: str | None = None,
    executor_stopped: bool = False,
    person: Person = None,
) -> RunStatus:
    """Settle a save that is in doubt, which frees its scope.

    For `saved` and `not_saved` the verifier reads again, and the answer stands only if it agrees.
    `handled_outside` closes the run for good, and also serves for a step that stopped before saving.
    """
    async with session._using() as host:
        node = acting_as(host.node, person)
        run, found = await session._find_step(host, run_id, step)
        sealed = await sealed_note(node, run, note)
        resolution = Resolved(finding=finding, executor_stopped=executor_stopped, note=sealed)
        mark = secrets.token_hex(8)
        if finding == "handled_outside" and not found.unresolved:
            await close(node, run, found, resolution, mark)
            return status_of(node, await session._find(host, run_id))
        _check_unresolved(found)
        if finding != "handled_outside" and found.kind == "capability":
            await _read_again(session, node, run, found, mark)
            _check_unresolved(found)
        check_resolution(found, resolution, mark)
        await node.record(Role.PERSON, run, found, resolution, mark=mark)
        if found.resolution is None or found.resolution.address.mark != mark:
            raise Refusal("reconcile.settled", "Someone else settled it first.", "Look at the run's status.")
        return status_of(node, run)


async def close(node: Node, run: Run, step: Step, resolution: Resolved, mark: str) -> None:
    """Close a stopped run that is in no doubt, so that nobody carries it on."""
    if run.closure or run.statement is None or (step.finished and not step.resolution):
        state = "already closed" if run.closure else "still open" if run.statement is None else "not stopped there"
        raise Refusal("reconcile.settled", f"Run {run.id} is {state}.", f"See `handfast status {run.id}`.")
    later_id = continuation_id(run.id)
    if await node.follower.run(later_id) is None:
        await node.record(Role.PERSON, run, step, resolution, mark=mark)
    # The log's order decides a race: a continuation that follows the closure never starts.
    if (later := await node.follower.run(later_id)) and not later.closure:
        raise Refusal("reconcile.continued", f"The run was carried on as run {later_id}.", "Deal with that one.")


async def _answer(node: Node, run: Run, step: Step, *, approved: bool, note: str | None) -> None:
    key, now = node.signer(Role.PERSON, step.interface.system), node.now()
    if step.answer is None:
        if step.ask is None or step.ending is not None or run.stopping is not None:
            cause = f"Step {step.name} is not waiting for an answer."
            raise Refusal("approval.not_asked", cause, f"See `handfast status {run.id}`.")
        if now >= step.ask.body.expires_at:
            raise Refusal("approval.expired", "The question has expired.", "Resume the run to ask again.")
        if not may_answer(node, run):
            raise Refusal("approval.own_run", "You submitted this run.", "Someone else must answer for it.")
        body = Answered(approved=approved, note=await sealed_note(node, run, note))
        await node.record(Role.PERSON, run, step, body, at=now)
    if step.answer is None or (step.answer.key_id, step.answer.body.approved) != (key.id, approved):
        cause = f"Step {step.name} has already been answered."
        if step.answer is not None:
            verb = "approved" if step.answer.body.approved else "declined"
            cause = f"{step.answer.signer.holder} has already {verb} step {step.name}."
        raise Refusal("approval.answered", cause, f"See `handfast status {run.id}`.")


async def _read_again(session: Session, node: Node, run: Run, step: Step, mark: str) -> None:
    if step.baseline is None:
        cause = "The log holds no baseline for this step, so no read can tell what it did."
        raise Refusal("reconcile.no_baseline", cause, "Look at the system, then answer `--handled-outside`.")
    async with session._using("verifier") as host:
        session._own_runs.add(run.id)
        await node.record(Role.PERSON, run, step, Inquired(), mark=mark)
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_TIME_S):
                await session._until(host, run.id, lambda _: mark in step.rechecks or not step.unresolved)
    if mark not in step.rechecks and step.unresolved:
        cause = f"The verifier of {step.interface.system} did not answer."
        raise Refusal("reconcile.no_verifier", cause, "Check that it is running, and try again.")


def _check_unresolved(step: Step) -> None:
    if not step.unresolved:
        cause = f"Step {step.name} {'is already settled' if step.resolution else 'is not in doubt'}."
        raise Refusal("reconcile.settled", cause, f"See `handfast status {step.run_id}`.")


async def sealed_note(node: Node, run: Run, note: str | None) -> Box | None:
    """A note may well name a patient, so it is encrypted like any value."""
    if not note:
        return None
    if len(note) > MAX_NOTE_CHARACTERS:
        raise Refusal("note.too_long", f"A note has at most {MAX_NOTE_CHARACTERS} characters.", "Shorten it.")
    return (await node.secret(Role.PERSON, run)).box_text(note.encode(errors="replace").decode())
