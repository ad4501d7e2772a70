"""From a body to a signed CloudEvent, and from a stored entry back to an event that can be believed."""

import hashlib
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import orjson
from pydantic import AwareDatetime, ValidationError

from handfast.contracts.encoding import Model, sha256
from handfast.contracts.keys import PrivateKey, dsse_message, is_signed
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust, TrustedKey
from handfast.events.log import versions
from handfast.events.log.bodies import BODIES, Body
from handfast.events.log.slots import NONE, Address, Slot

PAYLOAD_TYPE = "application/cloudevents+json"
EMPTY_CHAIN = "0" * 64
MAX_EVENT_BYTES = 1_000_000  # NATS's 1 MiB counts headers too, and overshooting closes the connection.

B = TypeVar("B", bound=Body)
B_co = TypeVar("B_co", bound=Body, covariant=True)


class Entry(NamedTuple):
    """What the stream holds at one sequence number. Anybody may have written it."""

    seq: int
    subject: str
    key_id: str
    signature: str
    data: bytes

    def chained(self, chain: str) -> str:
        """The running hash of the log, once this entry is added."""
        head = "\n".join([chain, str(self.seq), self.subject, self.key_id, self.signature, ""])
        return hashlib.sha256(head.encode(errors="replace") + self.data).hexdigest()

    @property
    def fingerprint(self) -> str:
        """Names all of this entry, and its place."""
        return self.chained(EMPTY_CHAIN)


class DatedEntry(Entry):
    """An entry as one host got it. It equals the plain entry, since hosts' clocks differ."""

    seen: datetime  # When it was stored, by that host's clock.
    is_first = False  # Whether the store is known to have held nothing else at its subject.


def dated(entry: Entry, seen: datetime) -> DatedEntry:
    copy = DatedEntry(*entry)
    copy.seen, copy.is_first = seen, is_known_first(entry)
    return copy


def is_known_first(entry: Entry) -> bool:
    return isinstance(entry, DatedEntry) and entry.is_first


@dataclass(frozen=True, slots=True)
class Event(Generic[B_co]):
    """An entry whose signature, signer and shape have been verified."""

    seq: int
    address: Address
    digest: str
    key_id: str
    signer: TrustedKey
    time: datetime  # By its signer's clock.
    body: B_co
    seen: datetime = field(compare=False)  # By ours. Every wait counts from here, and no rule looks at it.


class CloudEvent(Model, Generic[B]):
    specversion: Literal["1.0"]
    id: str
    source: str
    type: str
    subject: str
    time: AwareDatetime
    datacontenttype: Literal["application/json"]
    data: B


def event_type(slot: Slot) -> str:
    return f"handfast.{slot}.v1"


def spell_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def sign(body: Body, address: Address, key: PrivateKey, now: datetime) -> Entry:
    """An entry ready to append. Its sequence number is 0 until the stream gives it one."""
    data = orjson.dumps(
        {
            "specversion": "1.0",
            "id": address.subject,
            "source": f"urn:handfast:key:{key.id}",
            "type": event_type(body.slot),
            "subject": address.subject,
            "time": spell_time(now),
            "datacontenttype": "application/json",
            "data": body.model_dump(mode="json"),
        }
    )
    if len(data) > MAX_EVENT_BYTES:
        cause = f"The {body.slot} event would be larger than the limit of {MAX_EVENT_BYTES:,} bytes."
        raise Refusal("event.too_large", cause, "Use fewer steps, or smaller values.")
    return Entry(0, address.subject, key.id, key.sign(dsse_message(PAYLOAD_TYPE, data)), data)


def signature_id(entry: Entry, public_key: str) -> bytes:
    """A hash of the key, the data and the signature. DSSE's length prefixes keep the three apart."""
    return hashlib.sha256(dsse_message(public_key, entry.data) + entry.signature.encode(errors="replace")).digest()


def is_signed_by(entry: Entry, public_key: str, verified: Container[bytes] = ()) -> bool:
    """`verified` holds the ids of signatures that the caller has already found valid."""
    if verified and signature_id(entry, public_key) in verified:
        return True
    return is_signed(public_key, dsse_message(PAYLOAD_TYPE, entry.data), entry.signature)


def verify(entry: Entry, trust: Trust, verified: Container[bytes] = ()) -> Event[Body]:
    address, signer = Address.parse(entry.subject), trust.keys.get(entry.key_id)
    signed = signer and is_signed_by(entry, signer.public_key, verified)
    try:
        if address is None:
            raise broken("subject", "Its subject is not a slot.")
        if signer is None:
            raise broken("signer", "It is not signed by a key in the trust file.")
        if not signed:
            raise broken("signature", "It does not match its signature.")
        return _event(entry, address, signer)
    except Refusal:
        if signed and (version := versions.named_in(entry.data)) > versions.LATEST:
            raise versions.too_new(f"Entry {entry.seq}", version) from None
        raise


def _event(entry: Entry, address: Address, signer: TrustedKey) -> Event[Body]:
    try:
        document = cloud_event_model(address.slot).model_validate_json(entry.data)
    except ValidationError:
        document = None
    if document is None or document.data.version > versions.LATEST:
        raise broken("shape", f"It is not a well-formed {event_type(address.slot)} event.")
    body: Body = document.data
    if document.subject != entry.subject or document.type != event_type(address.slot):
        raise broken("subject", "It was signed for another slot.")
    if not 1970 <= document.time.year <= 9000:  # Deadlines are added to it.
        raise broken("shape", "Its time is not a plausible one.")
    if signer.role not in body.allowed_roles:
        raise broken("role", f"It is signed by a key of the {signer.role} role, which cannot say this.")
    if address.system != NONE and not signer.serves(address.system):
        raise broken("system", f"It is signed by a key that does not serve the system {address.system}.")
    seen = entry.seen if isinstance(entry, DatedEntry) else document.time
    return Event(entry.seq, address, sha256(entry.data), entry.key_id, signer, document.time, body, seen)


@cache
def cloud_event_model(slot: Slot) -> type[CloudEvent[Any]]:
    return CloudEvent[BODIES[slot]]  # type: ignore[valid-type]


def broken(rule: str, cause: str) -> Refusal:
    """Why an entry is never applied."""
    remedy = "Find out who wrote it. If its key is one of yours, bring trust.json up to date everywhere."
    return Refusal(f"rule.{rule}", cause, remedy)
