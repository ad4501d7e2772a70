"""OpenAdapt's code capabilities: a sealed archive's manifest, its admission, and what its checker says."""

from collections.abc import Container, Iterable
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from handfast.contracts.admission import CLOCK_SKEW, MAX_LIFETIME, timestamp
from handfast.contracts.encoding import Model, Name, PublicKey, Signature, openadapt_json, sha256
from handfast.contracts.keys import PrivateKey, is_signed_cached
from handfast.contracts.refusal import Refusal

_REQUALIFY = "Seal and qualify the code again, and point the process at the new admission."


def dig(document: Any) -> str:
    """OpenAdapt's digest of a file's bytes, or of a parsed document."""
    if isinstance(document, Model):
        document = document.model_dump(mode="json")
    return "sha256:" + sha256(document if isinstance(document, bytes) else openadapt_json(document, ascii_only=True))


def _relative(path: str) -> str:
    parts = path.split("/")
    if not parts[0] or ".." in parts or set(parts) <= {".", ""} or "\\" in path or "\0" in path:
        raise ValueError("it must be a path inside this folder, with no `..` or backslash")
    return path


def _as_set(items: Iterable[str]) -> tuple[str, ...]:
    ordered = tuple(sorted(items))
    if len(set(ordered)) < len(ordered):
        raise ValueError("an entry is listed twice")
    return ordered


def _real_time(text: str) -> str:
    datetime.fromisoformat(text)
    return text


Dig = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
Digs = Annotated[tuple[Dig, ...], Field(max_length=1024), AfterValidator(_as_set)]
Oid = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]{7,127}$")]
Relative = Annotated[str, StringConstraints(max_length=1024), AfterValidator(_relative)]
Instant = Annotated[
    str,
    StringConstraints(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(Z|[-+][0-9]{2}:[0-9]{2})$"),
    AfterValidator(_real_time),
]
_Names = Annotated[tuple[Name, ...], Field(max_length=64), AfterValidator(_as_set)]
_Host = Annotated[str, StringConstraints(to_lower=True, min_length=1, max_length=253)]


class Permissions(Model):
    isolation_profile: Literal["trusted_local", "os_sandbox", "container", "virtual_machine"]
    readable_mounts: _Names = ()
    writable_mounts: _Names = ()
    secret_names: _Names = ()
    network_mode: Literal["none", "allowlist"] = "none"
    allowed_network_hosts: Annotated[tuple[_Host, ...], AfterValidator(_as_set)] = ()
    allow_process_spawn: bool = False
    timeout_seconds: int = Field(ge=1, le=86_400)
    memory_limit_mb: int = Field(ge=16, le=1_048_576)
    output_limit_bytes: int = Field(ge=0, lt=2**53)

    @model_validator(mode="after")
    def _hosts_fit_mode(self) -> Self:
        if bool(self.allowed_network_hosts) != (self.network_mode == "allowlist"):
            raise ValueError("allowed_network_hosts is given exactly when network_mode is allowlist")
        return self

    @property
    def contained(self) -> bool:
        """Whether the code can change nothing but its own outputs."""
        return self.isolation_profile != "trusted_local" and self.network_mode == "none" and not self.writable_mounts


class Output(Model):
    name: Name
    relative_path: Relative
    media_type: Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9!#$&^_.+-]*/[a-z0-9][a-z0-9!#$&^_.+-]*$")]
    required: bool = True


class Manifest(Model):
    schema_version: Literal["openadapt.code-capability-manifest/v1"] = "openadapt.code-capability-manifest/v1"
    capability_id: Oid
    capability_version_id: Oid
    runtime_kind: Literal["python"] = "python"
    runtime_version: Annotated[str, StringConstraints(pattern=r"^3\.1[0-3](\.[0-9]+)?$")]
    source_archive_digest: Dig
    lockfile_path: Relative
    lockfile_digest: Dig
    entrypoint: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1, max_length=64)]
    input_schema_digest: Dig
    output_schema_digest: Dig
    outputs: Annotated[tuple[Output, ...], Field(max_length=64)] = ()
    permissions: Permissions
    effect_contract_digest: Dig
    oracle_contract_digest: Dig
    qualification_campaign_digest: Dig

    @model_validator(mode="after")
    def _sound(self) -> Self:
        _relative(self.entrypoint[0])
        _as_set(output.name for output in self.outputs)
        _as_set(output.relative_path for output in self.outputs)
        return self

    @cached_property
    def bound(self) -> dict[str, str]:
        """The fields of an admission that this manifest decides."""
        repeated = {name for name in CodeAdmissionPayload.model_fields if name in Manifest.model_fields}
        return self.model_dump(include=repeated - {"schema_version"}) | {
            "manifest_digest": dig(self),
            "permission_contract_digest": dig(self.permissions),
        }


class CodeAdmissionPayload(Model):
    schema_version: Literal["openadapt.code-capability-admission/v1"] = "openadapt.code-capability-admission/v1"
    admission_id: Oid
    tenant_id: Oid
    capability_id: Oid
    capability_version_id: Oid
    manifest_digest: Dig
    runtime_environment_digest: Dig
    permission_contract_digest: Dig
    input_schema_digest: Dig
    output_schema_digest: Dig
    effect_contract_digest: Dig
    oracle_contract_digest: Dig
    operator_contract_digest: Dig
    qualification_campaign_digest: Dig
    issuer_key_id: Oid
    issuer_workflow: Oid
    issuer_ref: Oid
    issued_at: Instant
    not_before: Instant
    expires_at: Instant

    @model_validator(mode="after")
    def _in_time(self) -> Self:
        issued, start, end = map(datetime.fromisoformat, (self.issued_at, self.not_before, self.expires_at))
        if abs(start - issued) > CLOCK_SKEW or end <= start or end - issued > MAX_LIFETIME:
            raise ValueError("it must start within 300 seconds of issued_at, and last at most 30 days")
        return self

    @cached_property
    def signed_bytes(self) -> bytes:
        return openadapt_json(self.model_dump(mode="json"), ascii_only=True)


class CodeAdmission(Model):
    payload: CodeAdmissionPayload
    algorithm: Literal["ed25519"] = "ed25519"
    signature: Signature

    @classmethod
    def sign(cls, payload: CodeAdmissionPayload, key: PrivateKey) -> Self:
        return cls(payload=payload, signature=key.sign(payload.signed_bytes))

    def check(self, manifest: Manifest, *, public_key: str | None, now: datetime, withdrawn: Container[str]) -> None:
        """Refuse unless this admits that manifest now. `public_key` is None if its signer is unknown."""
        payload = self.payload
        name = f"Code admission {payload.admission_id}"
        for field, value in manifest.bound.items():
            if getattr(payload, field) != value:
                raise Refusal("admission.digest_mismatch", f"{name} does not have its manifest's {field}.", _REQUALIFY)
        if payload.admission_id in withdrawn:
            raise Refusal("admission.revoked", f"{name} is revoked.", _REQUALIFY)
        if payload.issuer_key_id in withdrawn:
            raise Refusal("admission.signer_retired", f"{name} is signed by a retired key.", _REQUALIFY)
        if now < datetime.fromisoformat(payload.not_before):
            cause = f"{name} starts at {payload.not_before}, but this machine's clock says {timestamp(now)}."
            raise Refusal("admission.not_yet_valid", cause, "Check the clocks.")
        if now >= datetime.fromisoformat(payload.expires_at):
            raise Refusal("admission.expired", f"{name} expired at {payload.expires_at}.", _REQUALIFY)
        if public_key is None:
            cause = f"{name} is signed by {payload.issuer_key_id}, an unknown key."
            raise Refusal("admission.untrusted", cause, "Name a file that lists it with --code-trust or `code.trust`.")
        if not is_signed_cached(public_key, payload.signed_bytes, self.signature):
            raise Refusal("admission.bad_signature", f"{name} does not match its signature.", _REQUALIFY)


class CodeTrust(Model):
    keys: dict[str, PublicKey]
    revoked_admission_ids: tuple[str, ...] = ()


class Verification(Model):
    """`verification.json`. A checker has no way to say no but to fail."""

    schema_version: Literal["openadapt.artifact-verification/v1"] = "openadapt.artifact-verification/v1"
    outcome: Literal["verified"]
    oracle_tier: Literal[2, 3]
    artifact_digests: Digs = ()
    child_receipt_digests: Digs = ()
