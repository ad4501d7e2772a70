"""`openadapt.process-evidence-receipt/v1`: the receipt that OpenAdapt's tools expect of a version 1 run."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from handfast.contracts.code.manifest import Dig, Digs, Instant, Oid
from handfast.contracts.encoding import Model, Signature, openadapt_json
from handfast.contracts.keys import PrivateKey, is_signed
from handfast.contracts.refusal import Refusal

EvidenceOutcome: TypeAlias = Literal[
    "verified",
    "halted_before_effect",
    "rejected_policy",
    "failed_platform",
    "rolled_back_verified",
    "reconciliation_required",
]


class Evidence(Model):
    """All that is signed."""

    schema_version: Literal["openadapt.process-evidence-receipt/v1"] = "openadapt.process-evidence-receipt/v1"
    receipt_id: Oid
    process_execution_id: Oid
    process_digest: Dig
    app_package_digest: Dig
    environment_id: Oid
    runner_id: Oid
    outcome: EvidenceOutcome
    oracle_tier: Literal[0, 1, 2, 3]
    delivery_uncertain: bool
    model_used: bool
    external_network_used: bool
    child_receipt_digests: Annotated[Digs, Field(min_length=1)]
    human_receipt_digests: Digs = ()
    artifact_graph_digest: Dig
    evidence_root_digest: Dig
    issued_at: Instant
    issuer_key_id: Oid

    @model_validator(mode="after")
    def _claims_no_more_than_it_shows(self) -> Self:
        if self.outcome.endswith("verified") and (self.oracle_tier < 2 or self.model_used or self.delivery_uncertain):
            raise ValueError("a verified outcome needs tier 2, no model and certain delivery")
        if self.outcome == "reconciliation_required" and not self.delivery_uncertain:
            raise ValueError("reconciliation_required needs delivery_uncertain")
        return self

    @property
    def signed_bytes(self) -> bytes:
        return openadapt_json(self.model_dump(mode="json", include=set(Evidence.model_fields)), ascii_only=True)


class EvidenceReceipt(Evidence):
    signature_algorithm: Literal["ed25519"] = "ed25519"
    signature: Signature

    @classmethod
    def sign(cls, evidence: Evidence, key: PrivateKey) -> Self:
        # The format has no domain prefix. Ours begin "DSSEv1", and this begins "{", so neither passes for the other.
        return cls(**evidence.model_dump(), signature=key.sign(evidence.signed_bytes))

    def verify(self, public_key: str | None) -> None:
        if public_key is None or not is_signed(public_key, self.signed_bytes, self.signature):
            cause = "It does not match its signature." if public_key else f"{self.issuer_key_id} is an unknown key."
            remedy = "Do not rely on it. Check that the trust file or --public-key is the issuer's."
            raise Refusal("receipt.unproven", f"The receipt does not verify. {cause}", remedy)
