"""The cases of sealed code, what a trial must show, and the admission that the trials earn."""

import re
import uuid
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from handfast.contracts.admission import CLOCK_SKEW, Trials, signer_id, timestamp
from handfast.contracts.code.manifest import CodeAdmission, CodeAdmissionPayload, Dig, Manifest, Verification, dig
from handfast.contracts.encoding import Model, Name, ValueName
from handfast.contracts.keys import PrivateKey
from handfast.contracts.qualification.cases import TRIAL, filled
from handfast.contracts.values.typed import Value

_TO_CHECK = "verify_"
_PIN = re.compile(r"^([A-Za-z0-9][\w.-]*)(?:\[[^]\n]*\])?[ \t]*==[ \t]*([\w.!+-]+)\s*?(?:$|[#\\]|--hash)", re.MULTILINE)


class CaseFile(Model):
    path: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    media_type: str | None = None


_File = Annotated[CaseFile, BeforeValidator(lambda given: {"path": given} if isinstance(given, str) else given)]


class CodeCase(Model):
    name: Name
    expect: Literal["success", "failure"]
    params: dict[ValueName, Any] = {}
    files: Annotated[dict[ValueName, _File], Field(max_length=1024)] = {}
    actuations: Annotated[tuple[Name, ...], Field(max_length=64)] = ()
    outputs: dict[Name, _File] = {}

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if len(self.inputs) < len(self.params) + len(self.files) + len(self.actuations):
            raise ValueError("two inputs have the same name")
        if self.outputs and self.expect == "failure":
            raise ValueError("a case that expects failure has no `outputs`")
        return self

    @property
    def receipts(self) -> dict[str, str]:
        """Each step that a person did, by the name under which a checker hears of it."""
        return {f"{_TO_CHECK}{step}_receipt": step for step in self.actuations}

    @property
    def inputs(self) -> set[str]:
        return {*self.params, *self.files, *self.receipts}

    @property
    def to_check(self) -> set[str]:
        return {name for name in (*self.files, *self.receipts) if name.startswith(_TO_CHECK)}

    def params_for(self, trial: str) -> dict[str, Any]:
        return dict(filled(self.params, {TRIAL: Value("integer", trial)}))


class CodeCases(Model):
    schema_version: Literal["handfast.code-cases/v1"] = "handfast.code-cases/v1"
    trials: Trials = 3
    cases: Annotated[tuple[CodeCase, ...], Field(max_length=1000)]

    @property
    def of_a_checker(self) -> bool:
        return any(case.to_check for case in self.cases)

    @model_validator(mode="after")
    def _enough(self) -> Self:
        normal = [case for case in self.cases if case.expect == "success"]
        if len({case.name for case in self.cases}) < len(self.cases):
            raise ValueError("two cases have the same name")
        if not normal:
            raise ValueError("it needs a case with `expect: success`")
        if self.of_a_checker:
            if not all(case.to_check for case in normal):
                raise ValueError("each of a checker's successes needs a file named `verify_...`, or an actuation")
            # Failing for want of an input would show nothing about the check.
            shapes = [case.inputs for case in normal]
            if not any(case.expect == "failure" and case.inputs in shapes for case in self.cases):
                raise ValueError("a checker needs a case with `expect: failure` and the same input names as a success")
        return self


class CodeTrial(Model):
    """What one run was given and what came of it, with digests in place of values."""

    case: Name
    trial: int
    ok: bool
    summary: str
    files: dict[str, Dig]
    expected_outputs: dict[str, Dig]
    outputs: dict[str, Dig]
    verification: Verification | None

    @property
    def confirms(self) -> bool:
        return self.ok and self.verification is not None

    def why_it_fails(self, case: CodeCase, *, checker: bool) -> str | None:
        if case.expect == "failure":
            if checker:
                return "The checker should have rejected it." if self.confirms else None
            return "It should have failed." if self.ok else None
        if not self.ok:
            return self.summary
        for name, expected in self.expected_outputs.items():
            if self.outputs.get(name) != expected:
                return f"Its output {name} is not the same as {case.outputs[name].path}."
        if self.verification is None:
            return "The checker wrote no valid verification.json." if checker else None
        if not checker:
            return "It wrote a verification.json, so it needs a checker's cases, with files named `verify_...`."
        files = {self.files[name] for name in case.to_check if name in case.files}
        receipts = {self.files[name] for name in case.receipts}
        if (set(self.verification.artifact_digests), set(self.verification.child_receipt_digests)) != (files, receipts):
            return "The checker names other digests than those that it was given to check."
        return None


class CodeEvidence(Model):
    """Saved beside an admission, whose `issuer_ref` is this file's digest."""

    schema_version: Literal["handfast.code-campaign/v1"] = "handfast.code-campaign/v1"
    manifest: Manifest
    role: Literal["transform", "checker"]
    cases_digest: Dig
    required_trials: int
    runtime_environment_digest: Dig
    environment: dict[str, Any]
    operator_contract: dict[str, Any]
    trials: tuple[CodeTrial, ...]

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


def unmet_pins(lockfile: str, installed: Mapping[str, str]) -> list[str]:
    """Of a requirements file's unconditional `name==version` lines, those that do not hold."""
    found = [(name, pin, installed.get(re.sub(r"[-_.]+", "-", name).lower())) for name, pin in _PIN.findall(lockfile)]
    return [f"{name}=={pin} (found {version or 'none'})" for name, pin, version in found if version != pin]


def admit(evidence: CodeEvidence, key: PrivateKey, *, now: datetime, lifetime: timedelta) -> CodeAdmission:
    payload = CodeAdmissionPayload(
        admission_id=str(uuid.uuid4()),
        tenant_id=f"tenant-{signer_id(key.public_key)}",
        runtime_environment_digest=evidence.runtime_environment_digest,
        operator_contract_digest=dig(evidence.operator_contract),
        issuer_key_id=signer_id(key.public_key),
        issuer_workflow="handfast.qualify",
        issuer_ref=f"evidence:{dig(evidence.to_bytes())}",
        issued_at=timestamp(now),
        not_before=timestamp(now - CLOCK_SKEW),
        expires_at=timestamp(now + lifetime),
        **evidence.manifest.bound,
    )
    return CodeAdmission.sign(payload, key)
