"""Runs a capability's declared cases through the real services, and signs its admission."""

import platform
import secrets
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from handfast.contracts.admission import MAX_LIFETIME, signer_id
from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import load_yaml, parse_yaml
from handfast.contracts.encoding import Model, sha256
from handfast.contracts.policy import Terms, check_rank
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.plan import Plan, Trial
from handfast.contracts.qualification import campaign, coverage, read_trials
from handfast.contracts.qualification.campaign import CampaignEvidence, Case, Cases, TrialResult
from handfast.contracts.qualification.coverage import NormalSave
from handfast.contracts.qualification.injection import Injection
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import DEVELOPMENT_WORKFLOW, QUALIFY_WORKFLOW, Role
from handfast.operations.authoring.admissions import evidence_beside
from handfast.operations.authoring.code_qualification import is_code, qualify_code
from handfast.operations.authoring.writing import renewable, repoint
from handfast.operations.people import decisions
from handfast.operations.plans.loading import trial_of
from handfast.operations.runs.running import check_runnable, submit_plan, wait
from handfast.operations.session import Client, Session, StrPath, find_step
from handfast.services.site.bundles import CAPABILITY_FILE, Bundle
from handfast.services.site.config import SERVICES
from handfast.services.site.files import check_writable, read_bytes, write_bytes
from handfast.services.verifier import snapshots

__all__ = ["Qualification", "TrialResult", "qualify"]

_TRIAL_TERMS = Terms(approval_mode="not_gated", gated=False)


class Qualification(Model):
    admission_id: str | None  # None if it was refused, and then nothing was written.
    expires_at: datetime | None
    refused_because: tuple[str, ...] = ()
    trials: tuple[TrialResult, ...]


async def qualify(
    session: Session,
    bundle: StrPath,
    cases: StrPath,
    out: StrPath,
    *,
    valid_for: timedelta = MAX_LIFETIME,
    inject: bool = False,
    update: Iterable[StrPath] = (),
    on_trial: Callable[[TrialResult], None] | None = None,
) -> Qualification:
    """Run every case, which makes real saves. Stops at the first of these trials that fails.

    `inject` then writes wrong records on purpose, and is for a staging system only. The admission goes to
    `out`, its evidence beside it as `<name>.evidence.json`, and each process in `update` is pointed at it.
    """
    client = Client.of(session)
    if not timedelta(seconds=1) <= valid_for <= MAX_LIFETIME:
        raise Refusal("qualify.lifetime", "An admission lasts from a second to 30 days.", "Correct --valid-for.")
    if is_code(Path(bundle)):
        if inject or list(update):
            raise Refusal("usage", "--inject and --update do not apply to sealed code.", "Leave them out.")
        _workflow(client)  # Refuses a key that this deployment would not believe.
        signed, ran = await qualify_code(
            client, Path(bundle), Path(cases), Path(out), valid_for=valid_for, on_trial=on_trial
        )
        return Qualification(
            admission_id=signed.admission_id if signed else None,
            expires_at=datetime.fromisoformat(signed.expires_at) if signed else None,
            refused_because=tuple(trial.failure for trial in ran if trial.failure),
            trials=tuple(ran),
        )
    plan, loaded = trial_of(Path(bundle), client.settings)
    cases_bytes, path, parents = read_bytes(Path(cases)), Path(out), list(update)
    capability, declared = loaded.capability, parse_yaml(Cases, cases_bytes, str(cases))
    for case in declared.cases:
        try:
            _inputs(plan, case)
        except Refusal as refusal:
            cause = f"{cases}, case {case.name}: {refusal.cause}"
            raise Refusal(refusal.code, cause, "Correct its `params`.") from None
    _check_output(path, loaded, Path(cases))
    for parent in parents:
        check_writable(renewable(parent, loaded, path)[0].parent)
    check_rank(capability.interface.rank, "standard")
    check_runnable(client, plan, _TRIAL_TERMS)
    key, workflow = client.keys.qualifier(), _workflow(client)

    trials: list[TrialResult] = []
    async with client.open_log(*SERVICES), aclosing(_campaign(client, plan, capability, declared, inject)) as results:
        async for trial in results:
            trials.append(trial)
            if on_trial is not None:
                on_trial(trial)
        refusals = [trial.failure for trial in trials if trial.failure]
        refusals = refusals or await _unproven_reads(client, plan, capability, declared, trials)
    if refusals := refusals + ([] if capability.interface.rank == 1 else [campaign.SCREEN_ONLY]):
        return Qualification(admission_id=None, expires_at=None, refused_because=tuple(refusals), trials=tuple(trials))

    evidence = CampaignEvidence(
        campaign_id=str(uuid.uuid4()),
        capability=capability.name,
        system=capability.system,
        bundle_content_digest=loaded.digest,
        files={name: sha256(data) for name, data in loaded.files.items()},
        definition=loaded.definition,
        cases_sha256=sha256(cases_bytes),
        required_trials=declared.trials,
        contracts=campaign.contracts_of(_written(client, loaded), _environment(client, capability.system)),
        trials=tuple(trial for trial in trials if not trial.injected),
        injections=tuple(trial for trial in trials if trial.injected),
    )
    admission = campaign.admit(evidence, key, workflow, now=datetime.now(UTC), lifetime=valid_for)
    write_bytes(evidence_beside(path), evidence.to_bytes())
    write_bytes(path, admission.model_dump_json(indent=2).encode() + b"\n")
    for parent in parents:
        repoint(parent, loaded, path)
    payload = admission.payload
    return Qualification(
        admission_id=payload.admission_id,
        expires_at=datetime.fromisoformat(payload.expires_at),
        trials=tuple(trials),
    )


async def _campaign(
    client: Client, plan: Plan, capability: Capability, declared: Cases, inject: bool
) -> AsyncGenerator[TrialResult, None]:
    normal: list[NormalSave] = []
    if read_trials.posted(capability):  # First, so that a read that writes does so as seldom as can be.
        case = next(case for case in declared.cases if case.expect == "verified")
        unsaved = Plan(parent=Trial(name=capability.name, injection=Injection(fault="skipped")), steps=plan.steps)
        yield (trial := await _trial(client, unsaved, capability, case, _inputs(plan, case), 1))
        if trial.failure:
            return
    for case in declared.cases:
        for number in range(1, declared.trials + 1):
            texts = _inputs(plan, case)
            yield (trial := await _trial(client, plan, capability, case, texts, number))
            if trial.failure:
                return
        if case.expect == "verified":
            normal.append(NormalSave(case, capability.bindings(texts, ""), trial.run_id))
    # These go on past a failure, so that one campaign names every gap in the check.
    for case, injection in coverage.injections(capability, normal) if inject else ():
        if str(injection) not in declared.harmless:
            faulty = Plan(parent=Trial(name=capability.name, injection=injection), steps=plan.steps)
            yield await _trial(client, faulty, capability, case, _inputs(plan, case), 1)


async def _trial(
    client: Client, plan: Plan, capability: Capability, case: Case, texts: dict[str, str], number: int
) -> TrialResult:
    assert isinstance(plan.parent, Trial)
    run_id = await submit_plan(client, plan, texts, _TRIAL_TERMS)
    status = await wait(client, run_id)
    if status.outcome is None:
        raise Refusal.of(status.alerts[-1])
    async with client.open_log(fresh=False) as host:
        run, step = await find_step(host.node, run_id, plan.parent.name)
    assert step.ending is not None
    outcome, reason, injection = step.ending.outcome, step.ending.reason, plan.parent.injection
    code, action = reason.code if reason else None, step.action.body if step.action else None
    if injection is not None:
        refused = action is not None and action.status == "failed"
        failure = coverage.gap_shown(injection, capability, outcome, system_refused=refused)
        if injection.fault == "skipped" and read_trials.posted(capability):
            unchanged = step.check.body.unchanged if step.check and step.check.body.verdict != "indeterminate" else None
            failure = read_trials.why_not_repeatable(capability, unchanged=unchanged)
    else:
        last_look = step.check or step.claim
        failure = campaign.why_it_fails(
            case.expect, outcome, code, unchanged=last_look.body.unchanged if last_look else None
        )
        if failure and action and action.reason:
            failure += f" {action.reason.cause}"
    if failure and reason:
        failure += f" {reason.cause} [{reason.code}]"
    answered = (
        ("replied", "failed", "unanswered") if injection and injection.fault == "reply_lost" else ("replied", "failed")
    )
    if step.unresolved and action and action.status in answered:
        # The system has answered, so no late save is coming, and the next trial should get the scope.
        await decisions.reconcile(client, run_id, step.name, "handled_outside", note="A qualification trial.")
    return TrialResult(
        case=case.name,
        trial=number,
        expect=case.expect,
        injected=str(injection) if injection else None,
        run_id=run_id,
        outcome=outcome,
        code=code,
        rank=step.interface.rank,
        failure=failure,
        receipt=run.receipt.body.receipt if run.receipt else None,
    )


async def _unproven_reads(
    client: Client, plan: Plan, capability: Capability, declared: Cases, trials: Iterable[TrialResult]
) -> list[str]:
    unproven = read_trials.may_be_empty(capability)
    for case in declared.cases:
        if case.expect == "verified":
            unproven -= read_trials.shown_by_effects(capability, capability.bindings(_inputs(plan, case), ""))
    for trial in trials:
        if unproven:
            unproven -= await _reads_with_records(client, capability, trial.run_id)
    return read_trials.never_returned_a_record(unproven)


async def _reads_with_records(client: Client, capability: Capability, run_id: str) -> set[str]:
    """By the trial's baseline, since this machine may have no way into the system."""
    async with client.open_log(fresh=False) as host:
        run, step = await find_step(host.node, run_id, capability.name)
        if step.baseline is None:
            return set()
        taken, secret = step.baseline.body, (await host.node.secret(Role.PERSON, run)).for_step(step.name)
        if taken.snapshot is not None:
            packed = secret.unbox(taken.snapshot)
        else:
            packed = secret.decrypt(await host.node.store.get_blob(str(taken.snapshot_digest)) or b"")
    return {name for name, table in snapshots.unpack(packed, capability).items() if table.rows}


def _written(client: Client, bundle: Bundle) -> dict[str, Any]:
    if bundle.flow is None:
        written: dict[str, Any] = load_yaml(bundle.files[CAPABILITY_FILE], CAPABILITY_FILE)[0]
        return written
    system = client.settings.systems.get(bundle.flow.system)
    judged = bundle.on(bundle.flow.system, read=system.read.records if system and system.read else None)
    return campaign.as_written(judged.flow or bundle.flow)


def _inputs(plan: Plan, case: Case) -> dict[str, str]:
    # Digits only, so that `{trial}` also serves in an integer parameter.
    return checked_inputs(plan, case.params_for(str(10**8 + secrets.randbelow(9 * 10**8))))


def _check_output(out: Path, bundle: Bundle, cases: Path) -> None:
    if out.is_dir() or out.resolve().is_relative_to(bundle.folder.resolve()):
        cause = f"{out} is a folder, or is inside the bundle, whose digest it would change."
        raise Refusal("qualify.bad_output", cause, "Name a file outside the bundle.")
    if cases.resolve() in (out.resolve(), evidence_beside(out).resolve()):
        raise Refusal("qualify.bad_output", f"{out} would overwrite the cases.", "Name another file.")
    check_writable(out.parent)


def _workflow(client: Client) -> str:
    name = signer_id(client.keys.qualifier().public_key)
    signer = client.keys.trust().qualification.root.get(name)
    for workflow in (QUALIFY_WORKFLOW, DEVELOPMENT_WORKFLOW):
        if signer and workflow in signer.allowed_workflows:
            return workflow
    cause = f"trust.json does not let the qualifier's key, {name}, sign for {QUALIFY_WORKFLOW}."
    raise Refusal("key.untrusted", cause, "Add it under `qualification` there.")


def _environment(client: Client, system: str) -> dict[str, Any]:
    """What this machine knows of where the trials ran, with no credentials."""
    endpoints = {}
    configured = client.settings.systems.get(system)
    for side in ("act", "read"):
        for setting in ("url", "database"):
            if address := getattr(getattr(configured, side, None), setting, None):
                url = urlsplit(address)
                path = Path(url.path).name if url.scheme == "sqlite" else url.path.lstrip("/")
                endpoints[f"{side}.{setting}"] = f"{url.scheme}://{url.netloc.rpartition('@')[2]}/{path}"
    packages = {name: version(name) for name in ("handfast", "faststream", "httpx", "nats-py", "sqlalchemy")}
    runtime = {"python": platform.python_version(), "platform": platform.system(), "packages": packages}
    return {"endpoints": endpoints, "runtime": runtime, "terms": client.settings.terms().model_dump()}
