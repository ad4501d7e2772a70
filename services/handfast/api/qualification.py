"""Runs a capability's declared cases through the real services, and signs its admission."""

import platform
import secrets
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from handfast.api import people
from handfast.api.parents import planned_step
from handfast.api.runs import check_runnable, submit_plan, wait
from handfast.api.session import Session, StrPath
from handfast.contracts import campaign
from handfast.contracts.admission import MAX_LIFETIME, signer_id
from handfast.contracts.campaign import CampaignEvidence, Case, Cases, TrialResult
from handfast.contracts.documents import load_yaml, parse_yaml
from handfast.contracts.encoding import Model, sha256
from handfast.contracts.params import as_texts
from handfast.contracts.plan import Plan, Trial
from handfast.contracts.policy import Terms, check_rank
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import DEVELOPMENT_WORKFLOW, QUALIFY_WORKFLOW
from handfast.services.runtime.bundles import CAPABILITY_FILE, Bundle
from handfast.services.runtime.config import SERVICES
from handfast.services.runtime.files import check_writable, read_bytes, write_bytes

__all__ = ["Qualification", "TrialResult", "qualify"]

_TRIAL_TERMS = Terms(approval_mode="not_gated", gated=False)


class Qualification(Model):
    admission_id: str | None  # None if a trial failed, and then nothing was written.
    expires_at: datetime | None
    trials: tuple[TrialResult, ...]


async def qualify(
    session: Session,
    bundle: StrPath,
    cases: StrPath,
    out: StrPath,
    *,
    valid_for: timedelta = MAX_LIFETIME,
    on_trial: Callable[[TrialResult], None] | None = None,
) -> Qualification:
    """Run every case, which makes real saves. Stops at the first trial that fails.

    The admission goes to `out`, and its evidence beside it as `<name>.evidence.json`.
    """
    loaded, cases_bytes, path = Bundle.read(Path(bundle)), read_bytes(Path(cases)), Path(out)
    capability, declared = loaded.capability, parse_yaml(Cases, cases_bytes, str(cases))
    plan = Plan(
        parent=Trial(name=capability.name),
        steps={capability.name: planned_step(loaded, None, with_paths=True)},
    )
    for case in declared.cases:
        try:
            _inputs(plan, case)
        except Refusal as refusal:
            raise Refusal(
                refusal.code, f"{cases}, case {case.name}: {refusal.cause}", "Correct its `params`."
            ) from None
    _check_output(path, loaded, valid_for)
    check_rank(capability.interface.rank, "standard")
    check_runnable(session, plan, _TRIAL_TERMS)
    key, workflow = session._keys.qualifier(), _workflow(session)

    trials: list[TrialResult] = []
    async with session._using(*SERVICES):
        for case in declared.cases:
            for number in range(1, declared.trials + 1):
                trials.append(await _trial(session, plan, case, number))
                if on_trial is not None:
                    on_trial(trials[-1])
                if trials[-1].failure:
                    return Qualification(admission_id=None, expires_at=None, trials=tuple(trials))

    written, _ = load_yaml(loaded.files[CAPABILITY_FILE], CAPABILITY_FILE)
    evidence = CampaignEvidence(
        campaign_id=str(uuid.uuid4()),
        capability=capability.name,
        system=capability.system,
        bundle_content_digest=loaded.digest,
        files={name: sha256(data) for name, data in loaded.files.items()},
        cases_sha256=sha256(cases_bytes),
        required_trials=declared.trials,
        contracts=campaign.contracts_of(written, _environment(session, capability.system)),
        trials=tuple(trials),
    )
    admission = campaign.admit(evidence, key, workflow, now=datetime.now(UTC), lifetime=valid_for)
    write_bytes(path.with_suffix(".evidence.json"), evidence.to_bytes())
    write_bytes(path, admission.model_dump_json(indent=2).encode() + b"\n")
    payload = admission.payload
    return Qualification(
        admission_id=payload.admission_id,
        expires_at=datetime.fromisoformat(payload.expires_at),
        trials=tuple(trials),
    )


async def _trial(session: Session, plan: Plan, case: Case, number: int) -> TrialResult:
    run_id = await submit_plan(session, plan, _inputs(plan, case), _TRIAL_TERMS)
    status = await wait(session, run_id)
    if status.outcome is None:
        raise Refusal.of(status.alerts[-1])
    async with session._using(fresh=False) as host:
        run, step = await session._find_step(host, run_id, plan.parent.name)
    assert step.ending is not None
    reason, rank = step.ending.reason, step.interface.rank
    last_look = step.check or step.claim
    unchanged = last_look.body.unchanged if last_look else None
    code = reason.code if reason else None
    failure = campaign.why_it_fails(case.expect, step.ending.outcome, code, rank=rank, unchanged=unchanged)
    if failure and step.action and step.action.body.reason:
        failure += f" {step.action.body.reason.cause}"
    if failure and reason:
        failure += f" {reason.cause} [{reason.code}]"
    if step.unresolved and step.action and step.action.body.status in ("replied", "failed"):
        # The system has answered, so no late save is coming, and the next attempt should get the scope.
        await people.reconcile(session, run_id, step.name, "handled_outside", note="A failed trial.")
    return TrialResult(
        case=case.name,
        trial=number,
        expect=case.expect,
        run_id=run_id,
        outcome=step.ending.outcome,
        code=code,
        rank=rank,
        failure=failure,
        receipt=run.receipt.body.receipt if run.receipt else None,
    )


def _inputs(plan: Plan, case: Case) -> dict[str, str]:
    # Digits only, so that `{trial}` also serves in an integer parameter.
    return plan.check_inputs(as_texts(case.params_for(str(10**8 + secrets.randbelow(9 * 10**8)))))


def _check_output(out: Path, bundle: Bundle, valid_for: timedelta) -> None:
    if not timedelta(seconds=1) <= valid_for <= MAX_LIFETIME:
        raise Refusal("qualify.lifetime", "An admission lasts from a second to 30 days.", "Correct --valid-for.")
    if out.is_dir() or out.resolve().is_relative_to(bundle.folder.resolve()):
        cause = f"{out} is a folder, or is inside the bundle, whose digest it would change."
        raise Refusal("qualify.bad_output", cause, "Name a file outside the bundle.")
    check_writable(out.parent)


def _workflow(session: Session) -> str:
    name = signer_id(session._keys.qualifier().public_key)
    signer = session._keys.trust().qualification.root.get(name)
    for workflow in (QUALIFY_WORKFLOW, DEVELOPMENT_WORKFLOW):
        if signer and workflow in signer.allowed_workflows:
            return workflow
    cause = f"trust.json does not let the qualifier's key, {name}, sign for {QUALIFY_WORKFLOW}."
    raise Refusal("key.untrusted", cause, "Add it under `qualification` there.")


def _environment(session: Session, system: str) -> dict[str, Any]:
    """What this machine knows of where the trials ran, with no credentials."""
    endpoints = {}
    configured = session._settings.systems.get(system)
    for side in ("act", "read"):
        for setting in ("url", "database"):
            if address := getattr(getattr(configured, side, None), setting, None):
                url = urlsplit(address)
                path = Path(url.path).name if url.scheme == "sqlite" else url.path.lstrip("/")
                endpoints[f"{side}.{setting}"] = f"{url.scheme}://{url.netloc.rpartition('@')[2]}/{path}"
    packages = {name: version(name) for name in ("handfast", "faststream", "httpx", "nats-py", "sqlalchemy")}
    runtime = {"python": platform.python_version(), "platform": platform.system(), "packages": packages}
    return {"endpoints": endpoints, "runtime": runtime, "terms": session._settings.terms().model_dump()}
