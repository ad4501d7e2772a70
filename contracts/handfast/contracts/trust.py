"""`trust.json`: every public key that a site or an auditor believes, and what each may say."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import StringConstraints, field_validator, model_validator

from handfast.contracts.admission import LOCAL_DEV_KEY, Signer, Signers, signer_id
from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model, Name, PublicKey
from handfast.contracts.keys import PrivateKey, key_id
from handfast.contracts.refusal import Refusal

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


KeyRole: TypeAlias = Role | Literal["qualifier"]  # A qualifier signs admissions, never events.
Holder = Annotated[str, StringConstraints(min_length=1, max_length=128)]


class TrustedKey(Model):
    role: Role
    holder: Holder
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


class PublicHalf(Model):
    """What the holder of a private key hands over, so that it can be trusted."""

    schema_version: Literal["handfast.public-key/v1"] = "handfast.public-key/v1"
    role: KeyRole
    holder: Holder
    public_key: PublicKey
    encryption_key: PublicKey
    systems: tuple[Name, ...] | None = None
    development: bool = False

    @property
    def id(self) -> str:
        return signer_id(self.public_key) if self.role == "qualifier" else key_id(self.public_key)

    @field_validator("role", mode="before")
    @classmethod
    def _known_role(cls, role: object) -> object:
        if role not in (*Role, "qualifier"):  # Otherwise each side of the union would complain on its own.
            raise ValueError(f"it should be one of {', '.join(Role)}, qualifier")
        return role

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.role == "qualifier" and self.systems is not None:
            raise Misplaced(("systems",), "a qualifier's key cannot be held to systems")
        if self.public_key == LOCAL_DEV_KEY.public_key:
            raise Misplaced(("public_key",), "this is OpenAdapt's local-dev key, with which anybody can sign")
        return self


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
        ours = [name for name, key in self.keys.items() if key.development]
        public = [name for name, key in self.keys.items() if key.public_key == LOCAL_DEV_KEY.public_key]
        signers = self.qualification.root
        return ours + public + [name for name, key in signers.items() if DEVELOPMENT_WORKFLOW in key.allowed_workflows]

    def with_key(self, half: PublicHalf) -> "Trust":
        """Trust only grows, because old events are judged by it too. A key leaves by being retired."""
        if half.role == "qualifier":
            return self.with_signers(Signers(_signer_entry(half.public_key, half.development)))
        key = TrustedKey(**half.model_dump(exclude={"schema_version"}))
        if self.keys.get(half.id, key) != key:
            raise _trusted_otherwise(half.id)
        return Trust(keys=self.keys | {half.id: key}, qualification=self.qualification)

    def with_signers(self, signers: Signers) -> "Trust":
        known = self.qualification.root
        for name, signer in signers.root.items():
            if known.get(name, signer) != signer:
                raise _trusted_otherwise(name)
        return Trust(keys=self.keys, qualification=Signers(known | signers.root))


def qualifier_entry(key: PrivateKey, *, development: bool) -> dict[str, Signer]:
    """The line of a trust map that admits what `handfast qualify` signs with this key."""
    return _signer_entry(key.public_key, development)


def _signer_entry(public_key: str, development: bool) -> dict[str, Signer]:
    signer = Signer(
        public_key=public_key,
        allowed_workflows=(DEVELOPMENT_WORKFLOW if development else QUALIFY_WORKFLOW,),
        allowed_ref_prefixes=(QUALIFY_REF_PREFIX,),
    )
    return {signer_id(public_key): signer}


def _trusted_otherwise(name: str) -> Refusal:
    cause = f"The key {name} is already trusted on other terms, and past events are judged by those."
    return Refusal("key.conflict", cause, "Make a new key for the new role, holder, systems or workflows.")
