"""Carrying a stopped run on, with its inputs as they were or corrected."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.events.log.restores import Restores
from handfast.events.run.continuations import check_inheritable, check_resumable
from handfast.events.run.inheritance import inheritable_steps
from handfast.events.run.state import Run, continuation_id
from handfast.operations.plans.alone import is_alone, plan_again
from handfast.operations.plans.loading import parent_file, plan_for
from handfast.operations.runs import requests
from handfast.operations.runs.corrections import check_made, corrected_inputs
from handfast.operations.runs.foresight import warn_of_later_stops
from handfast.operations.runs.persons import with_recipients
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.restores import hear_executors
from handfast.operations.runs.revisions import check_unmoved
from handfast.operations.runs.running import Progress, check_runnable, wait
from handfast.operations.runs.statuses import RunStatus
from handfast.operations.session import Client, Session, StrPath, find_run
from handfast.services.site.files import check_writable

_CLOSING_TIME_S = 5


async def resume(
    session: Session,
    run_id: str,
    *,
    parent: StrPath | None = None,
    admission: StrPath | None = None,
    params: Mapping[str, object] | None = None,
    run_dir: StrPath | None = None,
    on_progress: Progress | None = None,
    revision: str | None = None,
    person: Person = None,
) -> RunStatus:
    """Go on with an open run, or carry a stopped one on as its one continuation.

    The steps that are left run with the admissions and bundles of `parent`. Without it, only renewed admissions
    are taken, from the folder that the run was started from. With a `revision`, it is refused if a person has
    decided anything in the run since. `params` corrects inputs that no inherited step or skip has used.
    For a bundle that ran alone, `parent` is the bundle, and `admission` a file other than the one it ran under.
    """
    client = Client.of(session)
    if run_dir is not None:
        check_writable(Path(run_dir))
    async with client.open_log(whole=False):
        run_id = await continue_run(
            client, run_id, parent=parent, admission=admission, params=params, revision=revision, person=person
        )
        return await wait(client, run_id, run_dir=run_dir, on_progress=on_progress)


async def continue_run(
    client: Client,
    run_id: str,
    *,
    parent: StrPath | None = None,
    admission: StrPath | None = None,
    params: Mapping[str, object] | None = None,
    revision: str | None = None,
    person: Person = None,
) -> str:
    """The id of the run that goes on: this one while it can, or else its continuation. It starts no executor."""
    async with client.open_log(whole=False) as host:
        await hear_executors(client)
        earlier = await find_run(host.node, run_id)
        run_id = earlier.id
        check_unmoved(earlier, revision, whole_run=True)
        if not earlier.ended and (earlier.statement or earlier.stopping or _lapsed(earlier, host.node.now())):
            earlier = await let_close(client, run_id)
        if earlier.statement is None and params:
            raise Refusal("resume.open", "The run has not stopped, so its inputs stand.", "Cancel it, then correct it.")
        if earlier.statement is None:
            return run_id
        later_id = continuation_id(run_id)
        if await host.node.follower.run(later_id) is None:
            _check_resumable(earlier, host.node.ledger.restores)
            plan = _renewed(client, earlier, parent, admission)
            terms = earlier.request.body.terms.raised_to(client.settings.least_terms)
            terms = with_recipients(terms, client.settings, host.node.ledger, plan)
            check_inheritable(earlier, terms)
            check_runnable(client, plan, terms)
            client.own_runs.add(later_id)
            node = acting_as(host.node, person)
            corrected = await corrected_inputs(client, node, earlier, plan, params) if params else None
            warn_of_later_stops(host.node, plan, terms, done=_wholly_inherited(earlier))
            await requests.request_continuation(node, earlier, plan, terms, corrected)
        if params and (later := await host.node.follower.run(later_id)):
            await check_made(acting_as(host.node, person), later, params)
        return later_id


async def let_close(client: Client, run_id: str) -> Run:
    """Give a run that can start nothing more a moment to get its receipt."""
    client.own_runs.add(run_id)
    async with client.open_log("admission", "receipt", whole=False) as host:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_TIME_S):
                await client.wait_until(host, run_id, lambda run: run.ended)
        return await find_run(host.node, run_id)


def _lapsed(run: Run, now: datetime) -> bool:
    """Whether a question expired while no admission service was there to say so."""
    waiting = (step for step in run.steps.values() if step.ending is None and step.permit is None)
    return any(step.ask and now >= run.question_expires(step) for step in waiting)


def _check_resumable(run: Run, restores: Restores) -> None:
    check_resumable(run, restores)
    if run.closure:
        raise Refusal("resume.closed", "The run was dealt with outside Handfast.", "Start a new run.")
    if run.plan.parent.kind == "trial":
        raise Refusal("resume.trial", "The run is a trial of a qualification.", "Run `handfast qualify` again.")


def _renewed(client: Client, earlier: Run, parent: StrPath | None, admission: StrPath | None) -> Plan:
    if parent is not None or admission is not None:
        return _successor(client, earlier, Path(parent) if parent else None, Path(admission) if admission else None)
    if (folder := earlier.plan.parent_path) is None:
        return earlier.plan
    try:
        plan = _successor(client, earlier, None, None)
    except Refusal:
        return earlier.plan  # The folder has moved on; the logged plan is still the one that was asked for.
    changed = set(plan.changed_from(earlier.plan)) - _wholly_inherited(earlier)
    for name in sorted(changed):
        if plan.steps[name].bundle_path == earlier.plan.steps[name].bundle_path:  # So the logged bundle is gone.
            cause = f"The bundle of step {name} has changed since run {earlier.id}."
            folder = plan.steps[name].bundle_path if is_alone(plan) else folder
            remedy = f"Put it back or, once it is qualified, go on with it by adding `--parent {folder}`."
            raise Refusal("resume.bundle_changed", cause, remedy)
    return earlier.plan if changed else plan


def _wholly_inherited(run: Run) -> set[str]:
    inherited = set(inheritable_steps(run))
    return {child for child in run.plan.steps if inherited.issuperset(run.steps_of(child))}


def _successor(client: Client, earlier: Run, folder: Path | None, admission: Path | None) -> Plan:
    """A path that is not given is the one that the run was started from."""
    if is_alone(earlier.plan) and not (folder and parent_file(folder)):
        plan = plan_again(client.settings, earlier.plan, folder, admission)
    elif admission is not None:
        cause = f"Run {earlier.id} is of a parent, which names its own admissions."
        raise Refusal("usage", cause, "Leave out --admission, and renew with `handfast qualify --update PARENT`.")
    else:
        plan = plan_for(client.settings, folder or Path(earlier.plan.parent_path or ""))
    if not plan.can_continue(earlier.plan):
        cause = f"{folder or 'The parent'} has other steps, handoffs, parameters or code than run {earlier.id}."
        remedy = "Use the parent as it was, or finish the work by hand and close the run with `--handled-outside`."
        raise Refusal("resume.other_parent", cause, remedy)
    return plan
