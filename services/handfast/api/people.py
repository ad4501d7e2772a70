"""A person's signed decisions, and what they need to see to make them."""

import asyncio
import secrets
from contextlib import suppress
from datetime import datetime

import orjson

from handfast.api.session import Session
from handfast.api.statuses import RunStatus, status_of
from handfast.contracts.encoding import Model
from handfast.contracts.judge import Difference
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.bodies import Answered, Box, Finding, Inquired, Resolved, Stopped
from handfast.events.rules import check_resolution
from handfast.events.sealing import open_inputs
from handfast.events.slots import Slot
from handfast.events.state import Run, Step
from handfast.services.runtime.node import Node

MAX_NOTE_CHARACTERS = 2000

_CLOSING_TIME_S = 5
_RECHECK_TIME_S = 120


class Input(Model):
    name: str
    value: str
    confirmed_by: str | None  # The step whose record check confirmed it, if it was handed off.


class Evidence(Model):
    """One step, with its values decrypted. Show it to the person, and log none of it."""

    inputs: tuple[Input, ...]
    approval_expires_at: datetime | None
    reply: str | None  # What the system said with its error.
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]


async def evidence(session: Session, run_id: str, step: str) -> Evidence:
    """What a step is to save or has sent, and how the latest read differed. It needs a person's key."""
    async with session._using() as host:
        run, found = await session._find_step(host, run_id, step)
        secret = await host.node.secret(Role.PERSON, run)
    own, sources = secret.for_step(step), run.sources(found)
    check = None if found.inherited else next(reversed(found.rechecks.values()), found.check)
    differences = orjson.loads(own.unbox(check.body.differences)) if check and check.body.differences else []
    notes = [secret.unbox_text(event.body.note) for event in (found.answer, found.resolution) if event]
    return Evidence(
        inputs=tuple(
            Input(name=name, value=value.text, confirmed_by=sources[name].step)
            for name, value in open_inputs(secret, sources).items()
        ),
        approval_expires_at=found.ask.body.expires_at if found.ask else None,
        reply=own.unbox_text(found.action.body.detail) if found.action and not found.inherited else None,
        differences=tuple(differences),
        notes=tuple(filter(None, notes)),
    )


async def approve(session: Session, run_id: str, step: str, *, note: str | None = None) -> RunStatus:
    """Let a waiting save go ahead with exactly the values that `evidence` shows. It starts no executor."""
    async with session._using() as host:
        run, found = await session._find_step(host, run_id, step)
        await _answer(host.node, run, found, approved=True, note=note)
        return status_of(host.node, run)


async def decline(session: Session, run_id: str, step: str, *, note: str | None = None) -> RunStatus:
    """Refuse a waiting save, which stops the run."""
    async with session._using() as host:
        run, found = await session._find_step(host, run_id, step)
        await _answer(host.node, run, found, approved=False, note=note)
        return await _closed(session, run_id)


async def cancel(session: Session, run_id: str, *, note: str | None = None) -> RunStatus:
    """Start nothing more in a run. A save in flight is still checked."""
    async with session._using() as host:
        run = await session._find(host, run_id)
        if run.statement is not None and run.address(Slot.STOP) not in run.taken:
            raise Refusal("run.ended", f"Run {run_id} has already ended.", "There is nothing to cancel.")
        await host.node.record(Role.PERSON, run, None, Stopped(note=await _sealed(host.node, run, note)))
        return await _closed(session, run_id)


async def reconcile(
    session: Session,
    run_id: str,
    step: str,
    finding: Finding,
    *,
    note: str | None = None,
    executor_stopped: bool = False,
) -> RunStatus:
    """Settle a save that is in doubt, which frees its scope.

    For `saved` and `not_saved` the verifier reads again, and the answer stands only if it agrees.
    """
    async with session._using() as host:
        node = host.node
        run, found = await session._find_step(host, run_id, step)
        _check_unresolved(found)
        sealed = await _sealed(node, run, note)
        resolution = Resolved(finding=finding, executor_stopped=executor_stopped, note=sealed)
        mark = secrets.token_hex(8)
        if finding != "handled_outside":
            await _read_again(session, run, found, mark)
            _check_unresolved(found)
        check_resolution(found, resolution, mark)
        await node.record(Role.PERSON, run, found, resolution, mark=mark)
        if found.resolution is None or found.resolution.address.mark != mark:
            raise Refusal("reconcile.settled", "Someone else settled it first.", "Look at the run's status.")
        return status_of(node, run)


async def _answer(node: Node, run: Run, step: Step, *, approved: bool, note: str | None) -> None:
    key, now = node.signer(Role.PERSON, step.interface.system), node.now()
    if step.answer is None:
        if step.ask is None or step.ending is not None or run.stopping is not None:
            cause = f"Step {step.name} is not waiting for an approval."
            raise Refusal("approval.not_asked", cause, f"See `handfast status {run.id}`.")
        if now >= step.ask.body.expires_at:
            raise Refusal("approval.expired", "The question has expired.", "Resume the run to ask again.")
        if (
            run.request.body.terms.separate_approver
            and node.ledger.trust.keys[key.id].holder == run.request.signer.holder
        ):
            raise Refusal("approval.own_run", "You submitted this run.", "Someone else must answer for it.")
        body = Answered(approved=approved, note=await _sealed(node, run, note))
        await node.record(Role.PERSON, run, step, body, at=now)
    if step.answer is None or (step.answer.key_id, step.answer.body.approved) != (key.id, approved):
        cause = f"Step {step.name} has already been answered."
        raise Refusal("approval.answered", cause, f"See `handfast status {run.id}`.")


async def _read_again(session: Session, run: Run, step: Step, mark: str) -> None:
    if step.baseline is None:
        cause = "The log holds no baseline for this step, so no read can tell what it did."
        raise Refusal("reconcile.no_baseline", cause, "Look at the system, then answer `--handled-outside`.")
    async with session._using("verifier") as host:
        session._own_runs.add(run.id)
        await host.node.record(Role.PERSON, run, step, Inquired(), mark=mark)
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_TIME_S):
                await session._until(host, run.id, lambda _: mark in step.rechecks or not step.unresolved)
    if mark not in step.rechecks and step.unresolved:
        cause = f"The verifier of {step.interface.system} did not answer."
        raise Refusal("reconcile.no_verifier", cause, "Check that it is running, and try again.")


async def _closed(session: Session, run_id: str) -> RunStatus:
    """Give a stopping run a moment to get its receipt."""
    session._own_runs.add(run_id)
    async with session._using("admission", "receipt") as host:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_TIME_S):
                await session._until(host, run_id, lambda run: run.ended)
        return status_of(host.node, await session._find(host, run_id))


def _check_unresolved(step: Step) -> None:
    if not step.unresolved:
        cause = f"Step {step.name} {'is already settled' if step.resolution else 'is not in doubt'}."
        raise Refusal("reconcile.settled", cause, f"See `handfast status {step.run_id}`.")


async def _sealed(node: Node, run: Run, note: str | None) -> Box | None:
    """A note may well name a patient, so it is encrypted like any value."""
    if not note:
        return None
    if len(note) > MAX_NOTE_CHARACTERS:
        raise Refusal("note.too_long", f"A note has at most {MAX_NOTE_CHARACTERS} characters.", "Shorten it.")
    return (await node.secret(Role.PERSON, run)).box_text(note.encode(errors="replace").decode())
