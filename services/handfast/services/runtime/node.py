"""One participant's view of the log, and its way of adding to it."""

import asyncio
import logging
import random
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from typing import TypeVar

from handfast.contracts.encoding import sha256
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role
from handfast.events import rules
from handfast.events.bodies import Body, Claimed, Erased
from handfast.events.follower import Follower
from handfast.events.ledger import Applied, Ledger
from handfast.events.sealing import RunKeys, Secret
from handfast.events.signing import Event, sign
from handfast.events.slots import NONE, Address
from handfast.events.state import Run, Step
from handfast.events.store import Unavailable
from handfast.services.runtime.keyring import Keys

_SECRETS_KEPT = 1024
_PATIENCE_S = 15
_WHILE_DOWN = "Check the NATS server, the link to it, and its disk. Work goes on once it is back."

T = TypeVar("T")
logger = logging.getLogger("handfast")


def backoff(first_s: float = 0.05, longest_s: float = 2.0) -> Iterator[float]:
    pause = first_s
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest_s)


async def persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try something that is safe to repeat until the store answers."""
    for count, pause in enumerate(backoff()):
        try:
            return await attempt()
        except Unavailable as outage:
            if count % 30 == 4:
                logger.warning("The log is not answering (%s). %s", outage, _WHILE_DOWN)
            await asyncio.sleep(pause)
    raise AssertionError("backoff never ends")


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Ride out an election or a restart, but refuse a server that stays down."""
    give_up_at = asyncio.get_running_loop().time() + _PATIENCE_S

    async def once() -> T:
        try:
            return await attempt()
        except Unavailable as outage:
            if asyncio.get_running_loop().time() < give_up_at:
                raise
            remedy = "Check that the server is up with JetStream on, and that this user may use it."
            raise Refusal("nats.unavailable", f"The log does not answer: {outage}.", remedy) from None

    return await persist(once)


class Node:
    def __init__(
        self, follower: Follower, keys: Keys, clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    ) -> None:
        self.follower = follower
        self.store = follower.store
        self.keys = keys
        self.now = clock
        self._secrets: OrderedDict[str, tuple[RunKeys, dict[tuple[Role, str | None], Secret]]] = OrderedDict()
        follower.listeners.append(self._forget_erased)

    @property
    def ledger(self) -> Ledger:
        return self.follower.ledger

    def signer(self, role: Role, system: str = NONE) -> PrivateKey:
        """Our key for a role. One that the log would reject must not sign: it would spoil the slot."""
        key = self.keys.signing(role)
        trusted = self.ledger.trust.keys.get(key.id)
        if trusted is None or trusted.role != role or (system != NONE and not trusted.serves(system)):
            cause = f"trust.json does not list {key.id} as a {role} key"
            cause += "." if system == NONE else f" for the system {system}."
            raise Refusal("key.untrusted", cause, "Use the right key, or add it to trust.json everywhere.")
        if key.id in self.ledger.withdrawn:
            raise Refusal("key.retired", f"The {role} key {key.id} is retired.", "Use its replacement.")
        return key

    async def append(self, role: Role, address: Address, body: Body, at: datetime | None = None) -> int:
        """Offer an event for its slot. Returns once the ledger shows whichever entry holds the slot."""
        entry = sign(body, address, self.signer(role, address.system), at or self.now())

        async def offer() -> int:
            if self.follower.trouble:
                raise Unavailable(self.follower.trouble.cause)
            return await self.store.append(entry)

        seq = await persist(offer)
        await self.follower.reach(seq)
        return seq

    async def record(
        self,
        role: Role,
        run: Run,
        step: Step | None,
        body: Body,
        *,
        mark: str = "",
        at: datetime | None = None,
    ) -> int:
        """Append an event of a run, naming its causes. `at` is the moment at which it was decided."""
        address = (step or run).address(body.slot, mark)
        caused = body.model_copy(update={"causes": rules.causes(run, address, body)})
        return await self.append(role, address, caused, at)

    async def withhold(self, role: Role, run: Run, step: Step, reason: Reason) -> None:
        await self.record(role, run, step, Claimed(withheld=reason))

    async def secret(self, role: Role, run: Run, step: Step | None = None) -> Secret:
        """The run's secret or, for a site's roles, the key of one step."""
        digest, name = run.request.body.keys_digest, (role, step.name if step else None)
        if run.erased or digest not in self._secrets:
            stored = None if run.erased else await persist(lambda: self.store.get_keys(run.request.body.keys_at))
            if stored is None or sha256(stored) != digest:
                remedy = "`handfast status` still shows what it did. Start a new run only for work that is left."
                raise Refusal("values.erased", "The run's keys are erased or lost.", remedy)
            self.keep_keys(digest, RunKeys.parse(stored))
        sealed, opened = self._secrets[digest]
        if name not in opened:
            opened[name] = sealed.open(self.keys.opening(role), name[1])
        return opened[name]

    def keep_keys(self, digest: str, sealed: RunKeys) -> None:
        """Spare this process a fetch of a run's keys."""
        self._secrets[digest] = sealed, {}
        if len(self._secrets) > _SECRETS_KEPT:
            self._secrets.popitem(last=False)

    def _forget_erased(self, applied: Applied) -> None:
        if isinstance(applied.result, Event) and isinstance(applied.result.body, Erased):
            self._secrets.pop(applied.runs[0].request.body.keys_digest, None)
