"""`openadapt.qualification-admission/v1`: the signed statement that one bundle may run."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Final, Literal, Self, final

from pydantic import AfterValidator, Field, RootModel, StringConstraints, model_validator

from handfast.contracts.encoding import Hex, Model, PublicKey, Signature, Uuid, openadapt_json, sha256
from handfast.contracts.keys import PrivateKey, is_signed_cached, key_id
from handfast.contracts.refusal import Refusal

MAX_LIFETIME = timedelta(days=30)
CLOCK_SKEW = timedelta(seconds=300)
REQUIRED_FAILURES = ("over_halt", "silent_incorrect_success")

_SIGNING_DOMAIN = b"openadapt-qualification-admission-v1\0"
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_REQUALIFY = "Qualify the bundle again, with `--update PROCESS` to point the process at the new admission."

# OpenAdapt publishes this key's seed, so anybody can sign with it.
LOCAL_DEV_KEY = PrivateKey(hashlib.sha256(b"openadapt-flow local-dev qualification signer v1").digest())
_LOCAL_DEV_WORKFLOW = "openadapt-flow/local-dev-admission"


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime(_TIME_FORMAT)


def signer_id(public_key: str) -> str:
    return key_id(public_key, prefix="qa")


def _canonical_time(text: str) -> str:
    if not text.endswith("Z") or timestamp(datetime.fromisoformat(text)) != text:
        raise ValueError("it must be a UTC time such as 2026-09-01T12:00:00Z")
    return text


def _ascending(items: Sequence[Any]) -> Sequence[Any]:
    if any(earlier >= later for earlier, later in pairwise(items)):
        raise ValueError("its entries must be sorted, with no repeats")
    return items


Qid = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@/-]{0,199}$")]
ShortQid = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@/-]{0,127}$")]
Timestamp = Annotated[str, AfterValidator(_canonical_time)]
Trials = Annotated[int, Field(ge=3, le=10_000)]
_Allowed = Annotated[
    tuple[Annotated[str, StringConstraints(min_length=1, max_length=200)], ...],
    Field(min_length=1, max_length=128),
    AfterValidator(_ascending),
]


class Task(Model):
    task: ShortQid
    condition: ShortQid
    required_trials: Trials
    observed_trials: Trials

    @model_validator(mode="after")
    def _enough_trials(self) -> Self:
        if self.observed_trials < self.required_trials:
            raise ValueError("fewer trials were observed than required")
        return self


class Campaign(Model):
    artifact_sha256: Hex
    contract_sha256: Hex
    outcomes_sha256: Hex
    oracle_id: Qid
    oracle_contract_sha256: Hex
    tasks: Annotated[tuple[Task, ...], Field(min_length=1, max_length=1000)]
    failure_taxonomy: Annotated[tuple[Qid, ...], Field(max_length=128), AfterValidator(_ascending)]
    decision: Literal["admitted"] = "admitted"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _ascending([(task.task, task.condition) for task in self.tasks])
        if not set(REQUIRED_FAILURES) <= set(self.failure_taxonomy):
            raise ValueError(f"failure_taxonomy must include {' and '.join(REQUIRED_FAILURES)}")
        return self


class Issuer(Model):
    key_id: ShortQid
    workflow: Qid
    ref: Qid


class AdmissionPayload(Model):
    schema_version: Literal["openadapt.qualification-admission/v1"] = "openadapt.qualification-admission/v1"
    admission_id: Uuid
    tenant_id: Uuid
    workflow_id: Uuid
    workflow_version_id: Uuid
    bundle_version_id: Uuid
    runtime_validation_id: Uuid
    bundle_artifact_sha256: Hex
    bundle_content_digest: Hex
    governed_authorization_template_sha256: Hex
    application_contract_sha256: Hex
    substrate_contract_sha256: Hex
    environment_contract_sha256: Hex
    runtime_environment_sha256: Hex
    runtime_contract_sha256: Hex
    input_policy_sha256: Hex
    action_policy_sha256: Hex
    network_policy_sha256: Hex
    identity_contract_sha256: Hex
    effect_contract_sha256: Hex
    operator_contract_sha256: Hex
    campaign: Campaign
    issuer: Issuer
    issued_at: Timestamp
    not_before: Timestamp
    expires_at: Timestamp

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        issued, start, end = map(datetime.fromisoformat, (self.issued_at, self.not_before, self.expires_at))
        if self.admission_id == self.runtime_validation_id:
            raise ValueError("admission_id and runtime_validation_id must differ")
        if abs(start - issued) > CLOCK_SKEW:
            raise ValueError("not_before must be within 300 seconds of issued_at")
        if end <= start or end - issued > MAX_LIFETIME:
            raise ValueError("expires_at must follow not_before, and issued_at by at most 30 days")
        return self

    @cached_property
    def signed_bytes(self) -> bytes:
        return _SIGNING_DOMAIN + openadapt_json(self.model_dump(mode="json"), ascii_only=False)


class Admission(Model):
    """An envelope as it was read. It proves nothing until `LiveAdmission` accepts it."""

    payload: AdmissionPayload
    algorithm: Literal["ed25519"] = "ed25519"
    signature: Signature

    @classmethod
    def sign(cls, payload: AdmissionPayload, key: PrivateKey) -> Self:
        return cls(payload=payload, signature=key.sign(payload.signed_bytes))

    @property
    def artifact_digest(self) -> str:
        return sha256(openadapt_json(self.model_dump(mode="json"), ascii_only=False))


class Signer(Model):
    public_key: PublicKey
    allowed_workflows: _Allowed
    allowed_ref_prefixes: _Allowed


class Signers(RootModel[Annotated[dict[str, Signer], Field(min_length=1)]]):
    """OpenAdapt's trust map: who may sign admissions."""

    @model_validator(mode="after")
    def _sound(self) -> Self:
        for name, signer in self.root.items():
            if signer.public_key == LOCAL_DEV_KEY.public_key or _LOCAL_DEV_WORKFLOW in signer.allowed_workflows:
                raise ValueError("OpenAdapt's local-dev signer is public, and is never trusted; remove it")
            if name != signer_id(signer.public_key):
                raise ValueError(f"{name} is not the id of its public key")
        return self


@final
class LiveAdmission:
    """An admission that holds at `now`. The constructor is the check, in OpenAdapt's order.

    `withdrawn` holds the ids of revoked admissions and retired signers. `expected` gives the payload
    fields that must have a certain value, such as the digest of the bundle about to run.
    """

    def __init__(
        self,
        admission: Admission,
        *,
        signers: Signers,
        now: datetime,
        withdrawn: Container[str],
        expected: Mapping[str, str],
    ) -> None:
        payload = admission.payload
        name = f"Admission {payload.admission_id}"
        _check_signer(admission, signers, name)
        check_validity(payload, now)
        if payload.admission_id in withdrawn:
            raise Refusal("admission.revoked", f"{name} is revoked.", _REQUALIFY)
        if payload.issuer.key_id in withdrawn:
            raise Refusal("admission.signer_retired", f"{name} is signed by a retired key.", _REQUALIFY)
        check_expected(payload, expected)
        self.payload: Final = payload


def check_expected(payload: AdmissionPayload, expected: Mapping[str, str]) -> None:
    for field, value in expected.items():
        if (found := getattr(payload, field)) != value:
            code = "digest_mismatch" if field == "bundle_content_digest" else "mismatch"
            cause = f"Admission {payload.admission_id} has {field} {found}, but this run has {value}."
            raise Refusal(f"admission.{code}", cause, _REQUALIFY)


def _check_signer(admission: Admission, signers: Signers, name: str) -> None:
    issuer = admission.payload.issuer
    if issuer.key_id == signer_id(LOCAL_DEV_KEY.public_key) or issuer.workflow == _LOCAL_DEV_WORKFLOW:
        raise Refusal("admission.local_dev", f"{name} comes from OpenAdapt's local-dev signer.", _REQUALIFY)
    signer = signers.root.get(issuer.key_id)
    remedy = "Add its issuer to `qualification` in trust.json, or qualify the bundle here."
    if signer is None:
        raise Refusal("admission.untrusted", f"{name} is signed by {issuer.key_id}, an unknown key.", remedy)
    if issuer.workflow not in signer.allowed_workflows:
        cause = f"{name} comes from the workflow {issuer.workflow}, which its signer is not trusted for."
        raise Refusal("admission.workflow_not_allowed", cause, remedy)
    if not issuer.ref.startswith(signer.allowed_ref_prefixes):
        cause = f"{name} comes from the ref {issuer.ref}, which its signer is not trusted for."
        raise Refusal("admission.ref_not_allowed", cause, remedy)
    if not is_signed_cached(signer.public_key, admission.payload.signed_bytes, admission.signature):
        raise Refusal("admission.bad_signature", f"{name} does not match its signature.", _REQUALIFY)


def check_validity(payload: AdmissionPayload, now: datetime) -> None:
    name = f"Admission {payload.admission_id}"
    remedy = "Check the clocks of this machine and of the one that signed it."
    if datetime.fromisoformat(payload.issued_at) > now + CLOCK_SKEW:
        cause = f"{name} was issued at {payload.issued_at}, but this machine's clock says {timestamp(now)}."
        raise Refusal("admission.future_issued", cause, remedy)
    if now < datetime.fromisoformat(payload.not_before):
        cause = f"{name} starts at {payload.not_before}, but this machine's clock says {timestamp(now)}."
        raise Refusal("admission.not_yet_valid", cause, remedy)
    if now >= datetime.fromisoformat(payload.expires_at):
        raise Refusal("admission.expired", f"{name} expired at {payload.expires_at}.", _REQUALIFY)
