"""Starting a run, and waiting for it."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from handfast.contracts.encoding import Model
from handfast.contracts.policy import APPROVAL_STRENGTH, ApprovalMode, Terms
from handfast.contracts.process.describing import skipped_by, undecided_by
from handfast.contracts.process.graph import MAX_STEPS
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.items import count_items
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.stored_file import FILE
from handfast.events.log.catalogue import RunArchived
from handfast.events.log.slots import Address, Slot
from handfast.events.run.state import Run
from handfast.operations.archives.reading import folder_of
from handfast.operations.plans.alone import plan_alone
from handfast.operations.plans.loading import plan_for
from handfast.operations.plans.v1 import check_code_runnable
from handfast.operations.runs import requests
from handfast.operations.runs.foresight import known_stops, warn_of_later_stops
from handfast.operations.runs.inputs import Fingerprint, fingerprint
from handfast.operations.runs.persons import with_recipients
from handfast.operations.runs.reports import write_run_folder
from handfast.operations.runs.run_keys import inputs_tag, joined_id, keyed_id
from handfast.operations.runs.statuses import (
    RunStatus,
    may_wait_for_a_person,
    status,
    status_of,
    status_of_archived,
    with_continuation,
    with_outputs,
)
from handfast.operations.session import Client, Session, StrPath, find_run
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site.acceptance import check_accepted, check_reached
from handfast.services.site.config import SERVICES
from handfast.services.site.files import check_writable

Progress: TypeAlias = Callable[[RunStatus], None]


class DryRun(Model):
    """What a run would do."""

    name: str
    parent_digest: str
    terms: Terms
    steps: tuple[str, ...]
    handoffs: tuple[str, ...]
    skipped: tuple[str, ...] = ()  # Those of the steps that the inputs rule out.
    conditional: dict[str, str] = {}  # Those that the run's facts will rule in or out, with what must hold.
    repeated: dict[str, int] = {}  # Those that run once for each item of a list, with how many there are.
    outputs: tuple[str, ...] = ()


async def run(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    admission: StrPath | None = None,
    key: str | None = None,
    approval_mode: ApprovalMode | None = None,
    run_dir: StrPath | None = None,
    on_progress: Progress | None = None,
) -> RunStatus:
    """Run a parent until it ends or waits for a person. The same `key` joins the same run.

    With an `admission`, `parent` is a bundle, which runs alone. Its facts are then the outputs.
    """
    client = Client.of(session)
    plan, texts, terms = await _prepare(client, parent, admission, params, approval_mode)
    if run_dir is not None:
        check_writable(Path(run_dir))
    async with client.open_log(*SERVICES, fresh=False, whole=False):
        run_id = await submit_plan(client, plan, texts, terms, key)
        return await wait(client, run_id, run_dir=run_dir, on_progress=on_progress)


async def submit(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    admission: StrPath | None = None,
    key: str | None = None,
    approval_mode: ApprovalMode | None = None,
) -> str:
    """Put a run in the log and return its id, without waiting and without starting any service."""
    client = Client.of(session)
    return await submit_plan(client, *await _prepare(client, parent, admission, params, approval_mode), key)


async def wait(
    session: Session, run_id: str, *, run_dir: StrPath | None = None, on_progress: Progress | None = None
) -> RunStatus:
    """Wait until a run ends or waits for a person. `on_progress` hears of changes, and every second.

    The status of an ended run has its `outputs`, if this host holds its submitter's key or a person's.
    That of an archived run has only its outcome, unless the session has the archive's folder.
    """
    client = Client.of(session)
    try:
        return await _wait(client, run_id, run_dir, on_progress)
    except RunArchived as archived:
        if folder_of(client):
            return await status(client, archived.run.id, run_dir=run_dir, outputs=True)
        async with client.open_log(fresh=False, whole=False) as host:
            return await status_of_archived(host.node, archived.run)


async def _wait(client: Client, run_id: str, run_dir: StrPath | None, on_progress: Progress | None) -> RunStatus:
    async with client.open_log(*SERVICES, fresh=False, whole=False) as host:
        if host.node.ledger.live_run(run_id) is None:
            await retry_until_timeout(host.node.follower.catch_up)
            run_id = (await find_run(host.node, run_id)).id

        told_at = -math.inf

        def rests(run: Run) -> bool:
            nonlocal told_at
            # A status of every item, at every event of every item, would cost the square of a list's length.
            is_soon = len(run.steps) > MAX_STEPS and time.monotonic() < told_at + 1 and not run.ended
            if (on_progress is None or is_soon) and not may_wait_for_a_person(run):
                return run.ended
            now, told_at = status_of(host.node, run), time.monotonic()
            if on_progress is not None:
                on_progress(now)
            return run.ended or now.waiting_for_person

        if on_progress is None:
            rested = await client.wait_until(host, run_id, rests, SERVICES, may_hold=_may_rest)
        else:
            rested = await client.wait_until(host, run_id, rests, SERVICES, names_rivals=True)
        if run_dir is not None:
            write_run_folder(rested, Path(run_dir))
        found = await retry_until_timeout(lambda: with_continuation(host.node, rested))
        return await with_outputs(host.node, rested, found)


def _may_rest(run: Run) -> bool:
    return run.ended or may_wait_for_a_person(run)


async def dry_run(
    session: Session,
    parent: StrPath,
    params: Mapping[str, object],
    *,
    admission: StrPath | None = None,
    key: str | None = None,
    approval_mode: ApprovalMode | None = None,
) -> DryRun:
    """Refuse whatever would stop a run that can be known now. It sends nothing and logs nothing."""
    client = Client.of(session)
    plan, texts, terms = await _prepare(client, parent, admission, params, approval_mode)
    content = await _fingerprint(plan, texts)
    async with client.open_log(whole=False) as host:
        if key is not None:
            run_id = keyed_id(client, plan, key)
            await joined_id(host.node, run_id, plan, inputs_tag(client, run_id, content))
        terms = with_recipients(terms, client.settings, host.node.ledger, plan)
        for name, refusal in known_stops(host.node, plan, terms, plan.steps):
            raise refusal.at(f"Step {name}")
    return DryRun(
        name=plan.parent.name,
        parent_digest=plan.parent_digest,
        terms=terms,
        steps=tuple(plan.graph.order),
        handoffs=tuple(map(str, plan.graph.handoffs)),
        skipped=tuple(skipped := skipped_by(plan, texts)),
        conditional=undecided_by(plan, texts),
        repeated={child: count for child, count in count_items(texts).items() if child not in skipped},
        outputs=tuple(plan.graph.outputs),
    )


async def submit_plan(
    client: Client,
    plan: Plan,
    texts: Mapping[str, str],
    terms: Terms,
    key: str | None = None,
    caller: str | None = None,
) -> str:
    run_id = secrets.token_hex(16) if key is None else keyed_id(client, plan, key)
    content = await _fingerprint(plan, texts)
    tag = inputs_tag(client, run_id, content)
    async with client.open_log(fresh=False, whole=False) as host:
        follower = host.node.follower
        if caller is None:  # A gateway runs no service, and would only pile them up.
            client.own_runs.add(run_id)
        # One exact look-up. Listing a run's subjects by wildcard costs more as the log grows.
        slot = Address(Slot.REQUEST, run_id).subject
        if key is not None and (earlier := await retry_until_timeout(lambda: host.store.last(slot))):
            await follower.reach(earlier.seq)
        elif key is None or not await retry_until_timeout(lambda: follower.archived(run_id)):
            await host.lookout.check_for_a_run()
            terms = with_recipients(terms, client.settings, host.node.ledger, plan)
            warn_of_later_stops(host.node, plan, terms, done=skipped_by(plan, texts))
            with follower.expecting(run_id):
                await requests.request(host.node, run_id, plan, terms, texts, tag, content.files, caller=caller)
        joined = await retry_until_timeout(lambda: joined_id(host.node, run_id, plan, tag, caller))
        if joined is None:
            cause = f"The request slot of run {run_id} holds a rejected entry."
            raise Refusal("log.rejected_entry", cause, "Look at the systems, then use another key.")
        return joined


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


async def plan_to_run(client: Client, parent: StrPath, admission: StrPath | None) -> Plan:
    if admission is None:
        return plan_for(client.settings, Path(parent))
    plan = plan_alone(client.settings, Path(parent), Path(admission))
    async with client.open_log(fresh=False, whole=False) as host:
        has_outputs = host.store.version > 1
    return plan if has_outputs else plan_alone(client.settings, Path(parent), Path(admission), outputs=())


async def _prepare(
    client: Client, parent: StrPath, admission: StrPath | None, params: Mapping[str, object], mode: ApprovalMode | None
) -> tuple[Plan, dict[str, str], Terms]:
    plan = await plan_to_run(client, parent, admission)
    texts = checked_inputs(plan, params)
    return plan, texts, terms_for(client, plan, mode)


async def _fingerprint(plan: Plan, texts: Mapping[str, str]) -> Fingerprint:
    has_files = any(param.type == FILE for step in plan.steps.values() for param in step.interface.params.values())
    return await asyncio.to_thread(fingerprint, plan, texts) if has_files else fingerprint(plan, texts)
