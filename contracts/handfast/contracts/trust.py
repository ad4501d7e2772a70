"""`trust.json`: every public key that a site or an auditor believes, and what each may say."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from handfast.contracts.admission import Signer, Signers, signer_id
from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model, Name, PublicKey
from handfast.contracts.keys import PrivateKey, key_id

QUALIFY_WORKFLOW = "handfast/qualify"
DEVELOPMENT_WORKFLOW = "handfast/development"
QUALIFY_REF_PREFIX = "handfast@"


class Role(StrEnum):
    SUBMITTER = "submitter"
    ADMISSION = "admission"
    EXECUTOR = "executor"
    VERIFIER = "verifier"
    RECEIPT = "receipt"
    PERSON = "person"
    OPERATOR = "operator"


class TrustedKey(Model):
    role: Role
    holder: Annotated[str, StringConstraints(min_length=1, max_length=128)]
    public_key: PublicKey
    encryption_key: PublicKey
    systems: tuple[Name, ...] | None = None  # None: every system.
    development: bool = False

    @classmethod
    def of(
        cls,
        key: PrivateKey,
        role: Role,
        holder: str,
        *,
        systems: Iterable[str] | None = None,
        development: bool = False,
    ) -> Self:
        return cls(
            role=role,
            holder=holder,
            public_key=key.public_key,
            encryption_key=key.encryption_key,
            systems=None if systems is None else tuple(systems),
            development=development,
        )

    def serves(self, system: str) -> bool:
        return self.systems is None or system in self.systems


class Trust(Model):
    schema_version: Literal["handfast.trust/v1"] = "handfast.trust/v1"
    keys: dict[str, TrustedKey]
    qualification: Signers

    @model_validator(mode="after")
    def _ids_fit(self) -> Self:
        # This also gives each key exactly one role: an executor's key can never be a verifier's.
        for name, key in self.keys.items():
            if name != key_id(key.public_key):
                raise Misplaced(("keys", name), "this is not the id of its public key")
        return self

    @property
    def development_keys(self) -> list[str]:
        signers = self.qualification.root
        return [name for name, key in self.keys.items() if key.development] + [
            name for name, signer in signers.items() if DEVELOPMENT_WORKFLOW in signer.allowed_workflows
        ]


def qualifier_entry(key: PrivateKey, *, development: bool) -> dict[str, Signer]:
    """The line of a trust map that admits what `handfast qualify` signs with this key."""
    signer = Signer(
        public_key=key.public_key,
        allowed_workflows=(DEVELOPMENT_WORKFLOW if development else QUALIFY_WORKFLOW,),
        allowed_ref_prefixes=(QUALIFY_REF_PREFIX,),
    )
    return {signer_id(key.public_key): signer}
