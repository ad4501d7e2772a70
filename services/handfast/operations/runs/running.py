"""Starting a run, waiting for it, and carrying it on."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias

from handfast.contracts.encoding import Model
from handfast.contracts.keys import derive
from handfast.contracts.policy import APPROVAL_STRENGTH, ApprovalMode, Terms, check_rank
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import as_texts
from handfast.contracts.values.stored_file import FILE
from handfast.events.log.restores import Restores
from handfast.events.log.slots import Address, Slot
from handfast.events.run.rules import check_inheritable, check_resumable
from handfast.events.run.state import Run, continuation_id
from handfast.operations.plans.loading import plan_for
from handfast.operations.plans.v1 import check_code_runnable
from handfast.operations.runs import requests
from handfast.operations.runs.inputs import Fingerprint, fingerprint
from handfast.operations.runs.persons import with_recipients
from handfast.operations.runs.reports import write_run_folder
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.restores import hear_executors
from handfast.operations.runs.revisions import check_unmoved
from handfast.operations.runs.statuses import RunStatus, may_wait_for_a_person, status_of, with_continuation
from handfast.operations.session import Client, Session, StrPath, find_run
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.acceptance import check_accepted, check_reached
from handfast.services.site.config import SERVICES
from handfast.services.site.files import check_writable

MAX_KEY_CHARACTERS = 256

_CLOSING_TIME_S = 5

Progress: TypeAlias = Callable[[RunStatus], None]


class DryRun(Model):
    """What a run would do."""

    name: str
    parent_digest: str
    terms: Terms
    steps: tuple[str, ...]
    handoffs: tuple[str, ...]


async def run(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    key: str | None = None,
    approval_mode: ApprovalMode | None = None,
    run_dir: StrPath | None = None,
    on_progress: Progress | None = None,
) -> RunStatus:
    """Run a parent until it ends or waits for a person. The same `key` joins the same run."""
    client = Client.of(session)
    plan, texts, terms = _prepare(client, parent, params, approval_mode)
    if run_dir is not None:
        check_writable(Path(run_dir))
    async with client.open_log(*SERVICES, fresh=False):
        run_id = await submit_plan(client, plan, texts, terms, key)
        return await wait(client, run_id, run_dir=run_dir, on_progress=on_progress)


async def submit(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    key: str | None = None,
    approval_mode: ApprovalMode | None = None,
) -> str:
    """Put a run in the log and return its id, without waiting and without starting any service."""
    client = Client.of(session)
    return await submit_plan(client, *_prepare(client, parent, params, approval_mode), key)


async def wait(
    session: Session, run_id: str, *, run_dir: StrPath | None = None, on_progress: Progress | None = None
) -> RunStatus:
    """Wait until a run ends or waits for a person. `on_progress` hears of changes, and every second."""
    client = Client.of(session)
    async with client.open_log(*SERVICES, fresh=False) as host:
        if host.node.ledger.live_run(run_id) is None:
            await host.node.follower.catch_up()

        def rests(run: Run) -> bool:
            if on_progress is None and not may_wait_for_a_person(run):
                return run.ended
            status = status_of(host.node, run)
            if on_progress is not None:
                on_progress(status)
            return run.ended or status.waiting_for_person

        rested = await client.wait_until(host, run_id, rests, SERVICES)
        if run_dir is not None:
            write_run_folder(rested, Path(run_dir))
        return await with_continuation(host.node, rested)


async def resume(
    session: Session,
    run_id: str,
    *,
    parent: StrPath | None = None,
    run_dir: StrPath | None = None,
    on_progress: Progress | None = None,
    revision: str | None = None,
    person: Person = None,
) -> RunStatus:
    """Go on with an open run, or carry a stopped one on as its one continuation.

    The steps that are left run with the admissions and bundles of `parent`. Without it, only renewed admissions
    are taken, from the folder that the run was started from. With a `revision`, it is refused if a person has
    decided anything in the run since.
    """
    client = Client.of(session)
    if run_dir is not None:
        check_writable(Path(run_dir))
    async with client.open_log():
        run_id = await continue_run(client, run_id, parent=parent, revision=revision, person=person)
        return await wait(client, run_id, run_dir=run_dir, on_progress=on_progress)


async def continue_run(
    client: Client, run_id: str, *, parent: StrPath | None = None, revision: str | None = None, person: Person = None
) -> str:
    """The id of the run that goes on: this one while it can, or else its continuation. It starts no executor."""
    async with client.open_log() as host:
        await hear_executors(client)
        earlier = await find_run(host.node, run_id)
        check_unmoved(earlier, revision, whole_run=True)
        if not earlier.ended and (earlier.statement or earlier.stopping or _lapsed(earlier, host.node.now())):
            earlier = await let_close(client, run_id)
        if earlier.statement is None:
            return run_id
        later_id = continuation_id(run_id)
        if await host.node.follower.run(later_id) is None:
            _check_resumable(earlier, host.node.ledger.restores)
            plan = _renewed(client, earlier, parent)
            terms = earlier.request.body.terms.raised_to(client.settings.least_terms)
            terms = with_recipients(terms, client.settings, host.node.ledger, plan)
            check_inheritable(earlier, terms)
            check_runnable(client, plan, terms)
            client.own_runs.add(later_id)
            await requests.request_continuation(acting_as(host.node, person), earlier, plan, terms)
        return later_id


async def let_close(client: Client, run_id: str) -> Run:
    """Give a run that can start nothing more a moment to get its receipt."""
    client.own_runs.add(run_id)
    async with client.open_log("admission", "receipt") as host:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_TIME_S):
                await client.wait_until(host, run_id, lambda run: run.ended)
        return await find_run(host.node, run_id)


async def dry_run(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    key: str | None = None,
    approval_mode: ApprovalMode | None = None,
) -> DryRun:
    """Refuse whatever would stop a run that can be known now. It sends nothing and logs nothing."""
    client = Client.of(session)
    plan, texts, terms = _prepare(client, parent, params, approval_mode)
    content = await _fingerprint(plan, texts)
    async with client.open_log() as host:
        if key is not None and (joined := await host.node.follower.run(keyed_id(client, plan, key))):
            _check_same_work(joined, plan, inputs_tag(client, joined.id, content))
        ledger = host.node.ledger
        terms = with_recipients(terms, client.settings, ledger, plan)
        for name, step in plan.steps.items():
            try:
                plan.admit(
                    name,
                    signers=ledger.trust.qualification,
                    now=datetime.now(UTC),
                    withdrawn=ledger.withdrawn,
                )
                if step.is_capability:
                    check_rank(step.interface.rank, terms.policy)
            except Refusal as refusal:
                raise refusal.at(f"Step {name}") from None
    return DryRun(
        name=plan.parent.name,
        parent_digest=plan.parent_digest,
        terms=terms,
        steps=tuple(plan.graph.order),
        handoffs=tuple(map(str, plan.graph.handoffs)),
    )


async def submit_plan(
    client: Client, plan: Plan, texts: Mapping[str, str], terms: Terms, key: str | None = None
) -> str:
    run_id = secrets.token_hex(16) if key is None else keyed_id(client, plan, key)
    content = await _fingerprint(plan, texts)
    tag = inputs_tag(client, run_id, content)
    async with client.open_log(fresh=False) as host:
        follower = host.node.follower
        client.own_runs.add(run_id)
        # One exact look-up. Listing a run's subjects by wildcard costs more as the log grows.
        slot = Address(Slot.REQUEST, run_id).subject
        if key is not None and (earlier := await retry_until_timeout(lambda: host.store.last(slot))):
            await follower.reach(earlier.seq)
        else:
            terms = with_recipients(terms, client.settings, host.node.ledger, plan)
            await requests.request(host.node, run_id, plan, terms, texts, tag, content.files)
        joined = await follower.run(run_id)
    if joined is None:
        cause = f"The request slot of run {run_id} holds a rejected entry."
        raise Refusal("log.rejected_entry", cause, "Look at the systems, then use another key.")
    _check_same_work(joined, plan, tag)
    return run_id


def _check_same_work(joined: Run, plan: Plan, tag: str) -> None:
    run_id = joined.id
    same_bundles = all(joined.plan.steps[name].bundle_digest == step.bundle_digest for name, step in plan.steps.items())
    if joined.request.body.inputs_tag != tag or not same_bundles:
        cause = f"This key already belongs to run {run_id}, which has other {'inputs' if same_bundles else 'bundles'}."
        raise Refusal("run.key_conflict", cause, "Repeat that run as it was, or use a new key for new work.")


def check_key(key: str) -> None:
    if not (0 < len(key) <= MAX_KEY_CHARACTERS and key.isprintable()):
        cause = f"A key must be 1 to {MAX_KEY_CHARACTERS} printable characters."
        raise Refusal("run.bad_key", cause, "Use something that names this piece of work, such as its number.")


def keyed_id(client: Client, plan: Plan, key: str, correction: int = 0) -> str:
    """A worklist's row that is corrected, having saved nothing, gets a further run under the same key."""
    check_key(key)
    labels = (key, str(correction)) if correction else (key,)
    return derive(client.keys.run_keys_secret, "run", plan.work_digest, *labels).hex()[:32]


def inputs_tag(client: Client, run_id: str, content: Fingerprint) -> str:
    return derive(client.keys.run_keys_secret, "inputs", run_id, content.digest).hex()


def terms_for(client: Client, plan: Plan, mode: ApprovalMode | None) -> Terms:
    if mode is not None and mode not in APPROVAL_STRENGTH:
        raise Refusal("run.bad_mode", "There is no such approval mode.", f"Use {', '.join(APPROVAL_STRENGTH)}.")
    terms = client.settings.terms(mode)
    check_runnable(client, plan, terms)
    return terms


def check_runnable(client: Client, plan: Plan, terms: Terms) -> None:
    """Refuse now what this deployment's own file shows that its services would refuse later."""
    check_accepted(client.settings, plan, terms)
    client.keys.trust()
    if client.services_to_start(SERVICES):  # Otherwise the systems are known only where they are served.
        for step in plan.steps.values():
            if step.is_capability:
                check_reached(client.config, step)
        check_code_runnable(client.settings, plan)


def _prepare(
    client: Client, parent: StrPath, params: Mapping[str, object], mode: ApprovalMode | None
) -> tuple[Plan, dict[str, str], Terms]:
    plan = plan_for(client.settings, Path(parent))
    texts = plan.check_inputs(as_texts(params))
    return plan, texts, terms_for(client, plan, mode)


async def _fingerprint(plan: Plan, texts: Mapping[str, str]) -> Fingerprint:
    has_files = any(param.type == FILE for step in plan.steps.values() for param in step.interface.params.values())
    return await asyncio.to_thread(fingerprint, plan, texts) if has_files else fingerprint(plan, texts)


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


def _renewed(client: Client, earlier: Run, parent: StrPath | None) -> Plan:
    if parent is not None:
        return _successor(client, earlier, Path(parent))
    if (folder := earlier.plan.parent_path) is None:
        return earlier.plan
    try:
        plan = _successor(client, earlier, Path(folder))
    except Refusal:
        return earlier.plan  # The folder has moved on; the logged plan is still the one that was asked for.
    changed = set(plan.changed_from(earlier.plan)) - {step.name for step in earlier.inheritable_steps}
    for name in sorted(changed):
        if plan.steps[name].bundle_path == earlier.plan.steps[name].bundle_path:  # So the logged bundle is gone.
            cause = f"The bundle of step {name} has changed since run {earlier.id}."
            remedy = f"Put it back or, once it is qualified, go on with it by adding `--parent {folder}`."
            raise Refusal("resume.bundle_changed", cause, remedy)
    return earlier.plan if changed else plan


def _successor(client: Client, earlier: Run, folder: Path) -> Plan:
    plan = plan_for(client.settings, folder)
    if not plan.can_continue(earlier.plan):
        cause = f"{folder} has other steps, handoffs, parameters or code than run {earlier.id}."
        remedy = "Use the parent as it was, or finish the work by hand and close the run with `--handled-outside`."
        raise Refusal("resume.other_parent", cause, remedy)
    return plan
