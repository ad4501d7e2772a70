"""Starting a run, waiting for it, and carrying it on."""

import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias

from handfast.api import requests
from handfast.api.parents import plan_for
from handfast.api.reports import write_run_folder
from handfast.api.session import Session, StrPath
from handfast.api.statuses import RunStatus, status_of, with_continuation
from handfast.contracts.encoding import Model, digest_of
from handfast.contracts.keys import derive
from handfast.contracts.params import as_texts
from handfast.contracts.plan import Plan
from handfast.contracts.policy import APPROVAL_STRENGTH, ApprovalMode, Terms, check_rank
from handfast.contracts.refusal import Refusal
from handfast.events.rules import check_resumable
from handfast.events.state import Run, continuation_id
from handfast.services.runtime.config import SERVICES
from handfast.services.runtime.files import check_writable
from handfast.services.runtime.site import check_accepted, check_reached

MAX_KEY_CHARACTERS = 256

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
    plan, texts, terms = _prepare(session, parent, params, approval_mode)
    if run_dir is not None:
        check_writable(Path(run_dir))
    async with session._using(*SERVICES, fresh=False):
        run_id = await submit_plan(session, plan, texts, terms, key)
        return await wait(session, run_id, run_dir=run_dir, on_progress=on_progress)


async def submit(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    key: str | None = None,
    approval_mode: ApprovalMode | None = None,
) -> str:
    """Put a run in the log and return its id, without waiting and without starting any service."""
    return await submit_plan(session, *_prepare(session, parent, params, approval_mode), key)


async def wait(
    session: Session, run_id: str, *, run_dir: StrPath | None = None, on_progress: Progress | None = None
) -> RunStatus:
    """Wait until a run ends or waits for a person. `on_progress` hears of changes, and every second."""
    async with session._using(*SERVICES, fresh=False) as host:
        if host.node.ledger.live_run(run_id) is None:
            await host.node.follower.catch_up()

        def rests(run: Run) -> bool:
            if on_progress is None and not (run.request.body.terms.gated or run.alerts):
                return run.ended
            status = status_of(host.node, run)
            if on_progress is not None:
                on_progress(status)
            return run.ended or status.waiting_for_person

        rested = await session._until(host, run_id, rests, SERVICES)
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
) -> RunStatus:
    """Go on with an open run, or carry a stopped one on as its one continuation.

    Renewed admissions are taken from `parent`, or else from the folder that the run was started from.
    """
    if run_dir is not None:
        check_writable(Path(run_dir))
    async with session._using() as host:
        earlier = await session._find(host, run_id)
        if earlier.statement is not None:
            run_id = continuation_id(run_id)
            if await host.node.follower.run(run_id) is None:
                check_resumable(earlier)
                plan = _renewed(session, earlier, parent)
                terms = earlier.request.body.terms.raised_to(session._settings.least_terms)
                check_runnable(session, plan, terms)
                await requests.request_continuation(host.node, earlier, plan, terms)
        return await wait(session, run_id, run_dir=run_dir, on_progress=on_progress)


async def dry_run(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    approval_mode: ApprovalMode | None = None,
) -> DryRun:
    """Refuse whatever would stop a run that can be known now. It sends nothing and logs nothing."""
    plan, _, terms = _prepare(session, parent, params, approval_mode)
    async with session._using() as host:
        ledger = host.node.ledger
        for name, step in plan.steps.items():
            try:
                plan.admit(
                    name,
                    signers=ledger.trust.qualification,
                    now=datetime.now(UTC),
                    withdrawn=ledger.withdrawn,
                )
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
    session: Session, plan: Plan, texts: Mapping[str, str], terms: Terms, key: str | None = None
) -> str:
    if key is not None and not (0 < len(key) <= MAX_KEY_CHARACTERS and key.isprintable()):
        cause = f"A key must be 1 to {MAX_KEY_CHARACTERS} printable characters."
        raise Refusal("run.bad_key", cause, "Use something that names this piece of work, such as its number.")
    shared = session._keys.run_keys_secret()
    run_id = secrets.token_hex(16) if key is None else derive(shared, "run", plan.work_digest, key).hex()[:32]
    inputs_tag = derive(shared, "inputs", run_id, digest_of(texts)).hex()
    async with session._using(fresh=key is not None) as host:
        follower = host.node.follower
        session._own_runs.add(run_id)
        if key is None or await follower.run(run_id) is None:
            await requests.request(host.node, run_id, plan, terms, texts, inputs_tag)
        joined = await follower.run(run_id)
    if joined is None:
        cause = f"The request slot of run {run_id} holds a rejected entry."
        raise Refusal("log.rejected_entry", cause, "Look at the systems, then use another key.")
    same_bundles = all(joined.plan.steps[name].bundle_digest == step.bundle_digest for name, step in plan.steps.items())
    if joined.request.body.inputs_tag != inputs_tag or not same_bundles:
        cause = f"This key already belongs to run {run_id}, which has other {'inputs' if same_bundles else 'bundles'}."
        raise Refusal("run.key_conflict", cause, "Repeat that run as it was, or use a new key for new work.")
    return run_id


def check_runnable(session: Session, plan: Plan, terms: Terms) -> None:
    """Refuse now what this deployment's own file shows that its services would refuse later."""
    check_accepted(session._settings, plan, terms)
    session._keys.trust()
    if session._to_start(SERVICES):  # Otherwise the systems are known only where they are served.
        for step in plan.steps.values():
            check_reached(session._config, step)


def _prepare(
    session: Session, parent: StrPath, params: Mapping[str, object], mode: ApprovalMode | None
) -> tuple[Plan, dict[str, str], Terms]:
    if mode is not None and mode not in APPROVAL_STRENGTH:
        raise Refusal("run.bad_mode", "There is no such approval mode.", f"Use {', '.join(APPROVAL_STRENGTH)}.")
    plan = plan_for(session._settings, Path(parent))
    texts = plan.check_inputs(as_texts(params))
    terms = session._settings.terms(mode)
    check_runnable(session, plan, terms)
    return plan, texts, terms


def _renewed(session: Session, earlier: Run, parent: StrPath | None) -> Plan:
    folder = parent or earlier.plan.parent_path
    try:
        plan = plan_for(session._settings, Path(folder)) if folder else earlier.plan
        if not plan.does_the_work_of(earlier.plan):
            cause = f"{folder} has other steps or bundles than run {earlier.id}."
            raise Refusal("resume.other_parent", cause, "Only its admissions may differ. Start a new run.")
    except Refusal:
        if parent is not None:
            raise
        return earlier.plan  # The folder has moved on; the logged plan is still the one that was asked for.
    return plan
