"""Runs a capability's declared cases through the real services, and signs its admission."""

import logging
import platform
import uuid
from collections.abc import Callable, Iterable
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from handfast.contracts.admission import MAX_LIFETIME, signer_id
from handfast.contracts.documents import load_yaml, parse_yaml
from handfast.contracts.encoding import Model, sha256
from handfast.contracts.policy import check_rank
from handfast.contracts.qualification import campaign, read_trials
from handfast.contracts.qualification.campaign import CampaignEvidence, TrialResult
from handfast.contracts.qualification.cases import Cases
from handfast.contracts.qualification.leftovers import LeftBehind
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import DEVELOPMENT_WORKFLOW, QUALIFY_WORKFLOW
from handfast.operations.authoring.admissions import evidence_beside
from handfast.operations.authoring.case_records import CaseRecords
from handfast.operations.authoring.code_qualification import is_code, qualify_code
from handfast.operations.authoring.trial_runs import TRIAL_TERMS
from handfast.operations.authoring.trials import Trials
from handfast.operations.authoring.writing import renewable, repoint
from handfast.operations.plans.loading import trial_of
from handfast.operations.runs.running import check_runnable
from handfast.operations.session import Client, Session, StrPath
from handfast.services.site.bundles import CAPABILITY_FILE, Bundle
from handfast.services.site.config import SERVICES
from handfast.services.site.files import check_writable, read_bytes, write_bytes

__all__ = ["Qualification", "TrialResult", "qualify"]

logger = logging.getLogger("handfast")


class Qualification(Model):
    admission_id: str | None  # None if it was refused, and then nothing was written.
    expires_at: datetime | None
    refused_because: tuple[str, ...] = ()
    trials: tuple[TrialResult, ...]
    left_behind: tuple[LeftBehind, ...] = ()  # By `inject`, or by a cleanup that failed.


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
    check_lifetime(valid_for)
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
    capability, declared = (
        loaded.capability,
        parse_yaml(Cases, cases_bytes, str(cases), context=loaded.capability.interface),
    )
    records = CaseRecords(client, plan, loaded, declared, Path(cases))
    _check_output(path, loaded, Path(cases))
    for parent in parents:
        check_writable(renewable(parent, loaded, path)[0].parent)
    check_rank(capability.interface.rank, "standard")
    check_runnable(client, plan, TRIAL_TERMS)
    key, workflow = client.keys.qualifier(), _workflow(client)

    running = Trials(client, plan, capability, declared, records, inject=inject)
    async with client.open_log(*SERVICES), aclosing(running.run()) as results:
        async for trial in results:
            if on_trial is not None:
                on_trial(trial)
        trials, refusals = running.results, await running.refusals()
    if refusals := refusals + ([] if capability.interface.rank == 1 else [campaign.SCREEN_ONLY]):
        return Qualification(
            admission_id=None,
            expires_at=None,
            refused_because=tuple(refusals),
            trials=tuple(trials),
            left_behind=tuple(records.left_behind),
        )

    if lacking := read_trials.facts_not_given(capability, running.facts_seen):
        logger.warning("Warning: %s", lacking)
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
        left_behind=tuple(records.left_behind),
    )


def injection_writes(bundle: Path) -> bool:
    """A look-up's faults only alter what it asks for, and sealed code has none."""
    return not is_code(bundle) and Bundle.read(bundle).capability.saves


def check_lifetime(valid_for: timedelta) -> None:
    if not timedelta(seconds=1) <= valid_for <= MAX_LIFETIME:
        raise Refusal("qualify.lifetime", "An admission lasts from a second to 30 days.", "Correct --valid-for.")


def _written(client: Client, bundle: Bundle) -> dict[str, Any]:
    if bundle.flow is None:
        written: dict[str, Any] = load_yaml(bundle.files[CAPABILITY_FILE], CAPABILITY_FILE)[0]
        return written
    system = client.settings.systems.get(bundle.flow.system)
    judged = bundle.on(bundle.flow.system, read=system.read.records if system and system.read else None)
    return campaign.as_written(judged.flow or bundle.flow)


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
    packages = {name: version(name) for name in ("handfast", "faststream", "aiohttp", "nats-py", "sqlalchemy")}
    runtime = {"python": platform.python_version(), "platform": platform.system(), "packages": packages}
    return {"endpoints": endpoints, "runtime": runtime, "terms": client.settings.terms().model_dump()}
