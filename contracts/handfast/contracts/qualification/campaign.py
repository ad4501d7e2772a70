"""The evidence of running a capability's cases, and the admission that this evidence earns."""

import uuid
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

from handfast.contracts.admission import (
    CLOCK_SKEW,
    REQUIRED_FAILURES,
    Admission,
    AdmissionPayload,
    Campaign,
    Issuer,
    Task,
    signer_id,
    timestamp,
)
from handfast.contracts.capability.reads import ReadSpec
from handfast.contracts.encoding import Hex, Model, Name, Uuid, added, digest_of, sha256
from handfast.contracts.flow.capability import FlowCapability
from handfast.contracts.keys import PrivateKey
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.qualification.cases import Expectation
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.templates.text import root
from handfast.contracts.trust import QUALIFY_REF_PREFIX

ORACLE_ID = "handfast.record-check/v1"
SCREEN_ONLY = (
    "The capability reads its save back from a screen, which shows what the app says and not what it stored. "
    "An admission needs every read to be of the system of record: its database, its API or its files."
)


_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_URL, "urn:handfast")
_LATER_FIELDS = {"body", "empty", "envelope", "form", "format", "headers", "method", "quoting", "starting_after", "xml"}
_LATER_FIELDS |= {"only", "stored_as"}


class TrialResult(Model):
    case: str
    trial: int
    expect: Expectation  # Of the case, had no fault been injected.
    injected: str | None = None
    run_id: str
    outcome: StepOutcome
    found: bool = added(False)  # It ended on a record that was there already.
    code: str | None
    rank: int | None
    failure: str | None  # None if the trial ended as its case expects.
    receipt: Receipt | None


class CampaignEvidence(Model):
    """Saved beside an admission. Every digest in that admission is of this file, or of a part of it."""

    schema_version: Literal["handfast.campaign/v1"] = "handfast.campaign/v1"
    campaign_id: Uuid
    capability: Name
    system: Name
    bundle_content_digest: Hex
    files: dict[str, Hex]
    definition: str  # Which of the files says what the bundle does.
    cases_sha256: Hex
    required_trials: int
    contracts: dict[str, Any]
    trials: tuple[TrialResult, ...]
    injections: tuple[TrialResult, ...] = ()

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


def contracts_of(capability: Mapping[str, Any], environment: Mapping[str, Any]) -> dict[str, Any]:
    """The documents behind an admission's digests, from `capability.yaml` as written and the site's facts."""

    def written(*names: str) -> dict[str, Any]:
        return {name: capability[name] for name in names if name in capability}

    kinds = {name: read["kind"] for name, read in capability.get("reads", {}).items()}
    return {
        "governed_authorization_template": written("name", "system", "params", "scope"),
        "application_contract": written("system"),
        "substrate_contract": {"action": capability.get("action", {"kind": "none"})["kind"], "reads": kinds},
        "environment_contract": environment["endpoints"],
        "runtime_environment": environment["runtime"],
        "runtime_contract": written("schema_version", "timeout", "settle", "appears_within"),
        "input_policy": written("params", "codes"),
        "action_policy": written("action"),
        "network_policy": {"only": sorted(set(environment["endpoints"].values()))},
        "identity_contract": {"identity": capability.get("identity", {})},
        "effect_contract": written("effects", "facts"),
        "operator_contract": environment["terms"],
        "oracle_contract": written("reads", "identity", "effects", "facts", "scope"),
    }


def digest_of_read(read: ReadSpec) -> str:
    """A field that 0.1.0 lacked counts only where it is used, so that an unchanged read keeps its digest."""
    return digest_of(read.model_dump(mode="json", exclude=_LATER_FIELDS - read.model_fields_set))


def as_written(flow: FlowCapability) -> dict[str, Any]:
    """A Flow bundle under the headings of `capability.yaml`. The site's read may hold a secret, so it is hashed."""
    reads = {name: {"kind": read.kind, "sha256": digest_of_read(read)} for name, read in flow.reads.items()}
    return {
        **flow.model_dump(mode="json", include={"name", "system", "timeout", "settle"}),
        "params": dict.fromkeys(flow.params, "text"),
        "action": {"kind": flow.action.kind},
        "reads": reads,
        "identity": {step.id: step.identity_armed for step in flow.workflow.all_steps},
        "effects": [effect.model_dump(mode="json") for effect in flow.workflow.effects],
    }


def admit(
    evidence: CampaignEvidence, key: PrivateKey, workflow: str, *, now: datetime, lifetime: timedelta
) -> Admission:
    assert all(trial.rank == 1 and not trial.failure for trial in (*evidence.trials, *evidence.injections))
    injected = {f"injected_{root(trial.injected)}" for trial in evidence.injections if trial.injected}
    digests = {f"{name}_sha256": digest_of(document) for name, document in evidence.contracts.items()}
    tenant = uuid.uuid5(_NAMESPACE, key.public_key)
    workflow_id = uuid.uuid5(tenant, f"{evidence.system}/{evidence.capability}")
    campaign = Campaign(
        artifact_sha256=sha256(evidence.to_bytes()),
        contract_sha256=evidence.cases_sha256,
        outcomes_sha256=digest_of(evidence.model_dump(mode="json")["trials"]),
        oracle_id=ORACLE_ID,
        oracle_contract_sha256=digests.pop("oracle_contract_sha256"),
        tasks=tuple(
            Task(
                task=evidence.capability,
                condition=case,
                required_trials=evidence.required_trials,
                observed_trials=n,
            )
            for case, n in sorted(Counter(trial.case for trial in evidence.trials).items())
        ),
        failure_taxonomy=tuple(sorted({*REQUIRED_FAILURES, *injected})),
    )
    payload = AdmissionPayload(
        admission_id=str(uuid.uuid5(uuid.UUID(evidence.campaign_id), "admission")),
        tenant_id=str(tenant),
        workflow_id=str(workflow_id),
        workflow_version_id=str(uuid.uuid5(workflow_id, evidence.bundle_content_digest)),
        bundle_version_id=str(uuid.uuid5(_NAMESPACE, evidence.bundle_content_digest)),
        runtime_validation_id=evidence.campaign_id,
        bundle_artifact_sha256=evidence.files[evidence.definition],
        bundle_content_digest=evidence.bundle_content_digest,
        campaign=campaign,
        issuer=Issuer(
            key_id=signer_id(key.public_key),
            workflow=workflow,
            ref=QUALIFY_REF_PREFIX + evidence.bundle_content_digest,
        ),
        issued_at=timestamp(now),
        not_before=timestamp(now - CLOCK_SKEW),  # So that a site whose clock is behind can start at once.
        expires_at=timestamp(now + lifetime),
        **digests,
    )
    return Admission.sign(payload, key)
