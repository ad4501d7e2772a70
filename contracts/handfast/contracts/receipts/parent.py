"""The parent receipt: an in-toto Statement in a DSSE envelope."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, ValidationError

from handfast.contracts.encoding import Hex, Model, added, b64, unb64
from handfast.contracts.keys import PrivateKey, dsse_message, is_signed
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.policy import ApprovalMode, Policy, ReadBack
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, Trust

PAYLOAD_TYPE = "application/vnd.in-toto+json"

# One type for each kind of parent, so that no other run's receipt can pass for a process's.
PredicateType = Literal[
    "urn:handfast:process-receipt:v1",
    "urn:handfast:composition-receipt:v1",
    "urn:handfast:trial-receipt:v1",
]


Result: TypeAlias = Literal["saved", "found"]


class ItemReceipt(Model):
    outcome: StepOutcome
    code: str | None = added(None)
    result: Result | None = added(None)
    approved_by: str | None = added(None)
    check_digest: Hex | None = added(None)
    attempts: tuple[str, ...] = added(())
    other_changes_accepted: bool = added(False)


class EarlierEvents(Model):
    count: int
    digest: Hex  # Of their digests, joined.


class ChildReceipt(Model):
    name: str
    system: str
    admission_id: str | None
    workflow_version_id: str | None
    bundle_content_digest: Hex
    outcome: StepOutcome
    code: str | None
    rank: int | None
    read_back: ReadBack
    model_calls: int | None
    approved_by: str | None
    check_digest: Hex | None
    result: Result | None = added(None)  # Of a VERIFIED capability.
    attempts: tuple[str, ...] = added(())  # How each action ended, unless there was one and it was sent as usual.
    other_changes_accepted: bool = added(False)
    items: tuple[ItemReceipt, ...] = added(())


class HandoffReceipt(Model):
    source: str
    target: str
    source_verified: bool
    delivered: bool


class Predicate(Model):
    run_id: str
    continues: str | None
    parent_schema: str
    parent_digest: Hex
    plan_digest: Hex  # Of the event that logs the plan.
    outcome: Outcome
    seal: bool
    policy: Policy
    approval_mode: ApprovalMode
    model_calls: int | None
    started_at: str
    ended_at: str
    children: tuple[ChildReceipt, ...]
    handoffs: tuple[HandoffReceipt, ...]
    events: tuple[Hex, ...]
    earlier_events: EarlierEvents | None = added(None)  # Those before `events`, in a run with too many to list.
    corrected: tuple[str, ...] = added(())  # The inputs that a person changed on resuming, here or earlier.


class Subject(Model):
    name: str
    digest: dict[Literal["sha256"], Hex]


class Statement(Model):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    type: Literal["https://in-toto.io/Statement/v1"] = Field("https://in-toto.io/Statement/v1", alias="_type")
    subject: tuple[Subject]
    predicate_type: PredicateType = Field(alias="predicateType")
    predicate: Predicate


class ReceiptSignature(Model):
    keyid: str
    sig: str


class Receipt(Model):
    """`receipt.json`. It says nothing until `verify` has opened it."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    payload_type: str = Field(alias="payloadType")
    payload: str
    signatures: Annotated[tuple[ReceiptSignature, ...], Field(max_length=16)]

    @classmethod
    def sign(cls, statement: Statement, key: PrivateKey) -> Self:
        payload = statement.model_dump_json().encode()
        signature = ReceiptSignature(keyid=key.id, sig=key.sign(dsse_message(PAYLOAD_TYPE, payload)))
        return cls(payload_type=PAYLOAD_TYPE, payload=b64(payload), signatures=(signature,))

    def verify(self, trust: Trust) -> Statement:
        try:
            payload = unb64(self.payload)
        except ValueError:
            raise _unproven("Its payload is not base64.") from None
        keys = [(trust.keys.get(signature.keyid), signature.sig) for signature in self.signatures]
        signed = [(key.public_key, sig) for key, sig in keys if key and key.role == Role.RECEIPT]
        if not signed:
            raise _unproven("It is not signed by a receipt key in the trust file.")
        message = dsse_message(self.payload_type, payload)
        if self.payload_type != PAYLOAD_TYPE or not any(is_signed(key, message, sig) for key, sig in signed):
            raise _unproven("It does not match its signature.")
        try:
            return Statement.model_validate_json(payload)
        except ValidationError:
            raise _unproven("What it signs is not a receipt that this version of Handfast knows.") from None


def _unproven(cause: str) -> Refusal:
    remedy = "Do not rely on it. Check that the trust file is the issuing site's, and ask for the receipt again."
    return Refusal("receipt.unproven", f"The receipt does not verify. {cause}", remedy)
