"""Values in the log: a salted tag that anyone can compare, and a box that only its recipients open."""

import hmac
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import orjson
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
from nacl.utils import random
from pydantic import Field, ValidationError

from handfast.contracts.encoding import Model, added, b64, unb64
from handfast.contracts.keys import PrivateKey, derive, seal_to
from handfast.contracts.process.items import child_of, position_of, unpack_item
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, TrustedKey
from handfast.contracts.values.typed import SPELLING, Value
from handfast.events.log.bodies import Box, Sealed, Shared
from handfast.events.log.lifecycles import LIFECYCLES
from handfast.events.run.state import Source

_PADDING = 64  # So that a box's length does not tell "yes" from "no".


@dataclass(frozen=True, repr=False)
class Opened:
    """A value with its salt. Showing one to an auditor discloses that value and no other."""

    name: str
    type: str
    text: str
    salt: str

    @classmethod
    def new(cls, name: str, type: str, text: str) -> "Opened":
        return cls(name, type, text, b64(random(32)))

    @property
    def tag(self) -> str:
        return derive(unb64(self.salt), self.name, self.type, self.text).hex()

    @property
    def value(self) -> Value:
        return Value(self.type if self.type in SPELLING else "text", self.text)


class Secret:
    """A run's secret, or the key of one step, which is derived from it."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self._box = SecretBox(key)

    @classmethod
    def generate(cls) -> "Secret":
        return cls(random(32))

    def for_step(self, name: str) -> "Secret":
        """The items of a list share their child's."""
        return Secret(derive(self.key, "step", child_of(name)))

    def for_outputs(self) -> "Secret":
        return Secret(derive(self.key, "outputs"))

    def encrypt(self, data: bytes) -> bytes:
        return bytes(self._box.encrypt(data))

    def decrypt(self, data: bytes) -> bytes:
        try:
            return self._box.decrypt(data)
        except CryptoError:
            raise unreadable() from None

    def box(self, document: bytes) -> Box:
        """Encrypt a JSON document, padded with spaces."""
        return b64(self.encrypt(document + b" " * (-len(document) % _PADDING)))

    def unbox(self, box: Box) -> bytes:
        try:
            return self.decrypt(unb64(box))
        except ValueError:
            raise unreadable() from None

    def box_text(self, text: str | None) -> Box | None:
        return self.box(orjson.dumps(text.encode(errors="replace").decode())) if text else None

    def unbox_text(self, box: Box | None) -> str | None:
        return str(orjson.loads(self.unbox(box))) if box else None

    def seal(self, value: Opened) -> Sealed:
        return Sealed(tag=value.tag, box=self.box(orjson.dumps(value)))

    def open(self, sealed: Sealed) -> Opened:
        try:
            value = Opened(**orjson.loads(self.unbox(sealed.box)))
            if hmac.compare_digest(value.tag, sealed.tag):
                return value
        except (TypeError, ValueError):
            pass
        raise unreadable()

    def texts(self, sealed: Mapping[str, Sealed]) -> dict[str, str]:
        return texts_of({name: self.open(value) for name, value in sealed.items()})


class RunKeys(Model):
    """A run's keys, sealed to each holder. They are stored apart from the log, so that they can be erased."""

    schema_version: Literal["handfast.run-keys/v1"] = "handfast.run-keys/v1"
    run: dict[str, str]
    steps: dict[str, dict[str, str]]
    outputs: dict[str, str] = added({})
    shared: frozenset[str] = Field(frozenset(), exclude=True)  # Never stored: whom `with_shares` has added to `run`.

    @classmethod
    def seal(cls, secret: Secret, plan: Plan, holders: Mapping[str, TrustedKey], submitter: str = "") -> "RunKeys":
        def to(key: bytes, roles: tuple[Role, ...], systems: Iterable[str]) -> dict[str, str]:
            return {
                name: seal_to(holder.encryption_key, key)
                for name, holder in holders.items()
                if holder.role in roles and all(map(holder.serves, systems))
            }

        systems = {name: step.interface.system for name, step in plan.steps.items()}
        return cls(
            run=to(secret.key, (Role.ADMISSION, Role.PERSON), systems.values()),
            steps={
                name: to(secret.for_step(name).key, (Role.EXECUTOR, Role.VERIFIER), [system])
                for name, system in systems.items()
                if not LIFECYCLES[plan.steps[name].kind].is_task
            },
            outputs={
                name: seal_to(holder.encryption_key, secret.for_outputs().key)
                for name, holder in holders.items()
                if plan.graph.outputs and (holder.role, holder.holder) == (Role.SUBMITTER, submitter)
            },
        )

    @classmethod
    def parse(cls, data: bytes) -> "RunKeys":
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            raise unreadable() from None

    def share(self, secret: Secret, to: TrustedKey) -> Box:
        """A copy for one more holder. It goes in the log, and opens only together with these keys.

        So erasing them destroys every such copy at once, even one that is made while they are being erased.
        """
        return b64(self._wrapping.encrypt(unb64(seal_to(to.encryption_key, secret.key))))

    def with_shares(self, shares: Iterable[Shared]) -> "RunKeys":
        """A holder's first copy stands, so that nobody can spoil it with another."""
        holders = dict(self.run)
        for share in shares:
            with suppress(Refusal):
                holders.setdefault(share.key_id, b64(self._wrapping.unbox(share.secret)))
        return self.model_copy(update={"run": holders, "shared": self.shared | (holders.keys() - self.run.keys())})

    @property
    def _wrapping(self) -> Secret:
        # From the boxes, which are random. Their digest, which the log keeps, does not give it.
        return Secret(derive(b"share", *sorted(box for name, box in self.run.items() if name not in self.shared)))

    def open(self, keys: Iterable[PrivateKey], step: str | None = None) -> Secret:
        return self._open(self.run if step is None else self.steps.get(step, {}), keys)

    def open_outputs(self, keys: Iterable[PrivateKey]) -> Secret:
        return self._open(self.outputs, keys)

    @staticmethod
    def _open(boxes: Mapping[str, str], keys: Iterable[PrivateKey]) -> Secret:
        for key in keys:
            if key.id in boxes:
                try:
                    return Secret(key.unseal(boxes[key.id]))
                except (CryptoError, ValueError):
                    raise unreadable() from None
        raise Refusal(
            "values.not_sealed_to_us",
            "The run's values were not sealed to this key: the submitter's trust.json did not list it.",
            "Use a key that it did list, or bring that trust.json up to date and start a new run.",
        )


def unreadable() -> Refusal:
    cause = "An encrypted value does not open, or does not match its tag."
    return Refusal("values.unreadable", cause, "Find out who wrote it, and start a new run.")


def open_inputs(run_secret: Secret, sources: Mapping[str, Source]) -> dict[str, Opened]:
    """A step's inputs. A fact is encrypted under the key of the step that confirmed it."""
    return {
        name: (run_secret.for_step(source.step) if source.step else run_secret).open(source.sealed)
        for name, source in sources.items()
    }


def texts_of(values: Mapping[str, Opened]) -> dict[str, str]:
    """A step's parameters, with the fields of its item among them. An item can replace no other value."""
    texts = {name: value.text for name, value in values.items() if not position_of(name)}
    try:
        items = [unpack_item(value.text) for name, value in values.items() if position_of(name)]
    except ValueError:
        raise unreadable() from None
    return {name: text for fields in (*items, texts) for name, text in fields.items()}
