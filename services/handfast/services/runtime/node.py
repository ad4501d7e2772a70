"""One participant's view of the log, and its way of adding to it."""

import asyncio
import itertools
import secrets
from collections import OrderedDict
from collections.abc import Collection
from contextlib import nullcontext, suppress
from datetime import datetime
from weakref import WeakSet

from handfast.contracts.encoding import sha256
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role, Trust
from handfast.events.log import versions
from handfast.events.log.bodies import (
    Acknowledged,
    Acted,
    Announced,
    Body,
    Claimed,
    Erased,
    Extended,
    Requested,
    Restored,
    SinceVersion2,
    Systems,
)
from handfast.events.log.signing import Event, sign, signature_id
from handfast.events.log.slots import NONE, Address
from handfast.events.log.store import Unavailable
from handfast.events.run.attempts import Attempt
from handfast.events.run.causes import causes
from handfast.events.run.ledger import Applied, Ledger
from handfast.events.run.sealing import RunKeys, Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.runtime.arrivals import ROUTINE, Arrivals
from handfast.services.runtime.follower import REWOUND, Follower
from handfast.services.runtime.holders import hidden_run
from handfast.services.runtime.retry import retry_forever
from handfast.services.runtime.writes import Writes, refused_if_full
from handfast.services.site.keyring import Keys

_SECRETS_KEPT = 1024
_ANNOUNCED_WITHIN_S = 4
_TOLD_IF_FULL = (Role.SUBMITTER, Role.PERSON, Role.OPERATOR)  # Services wait for room instead.


def new_mark() -> str:
    return secrets.token_hex(8)


class Node:
    def __init__(self, follower: Follower, keys: Keys, host: "Node | None" = None) -> None:
        """Where `keys` are one person's, `host` is the node that outlives this one. Its keys only announce others."""
        self.follower = follower
        self.store = follower.store
        self.keys = keys
        self.now = follower.now
        self.writes = Writes()
        self._arrivals = Arrivals(follower)
        self._site_keys: Keys = host._site_keys if host else keys  # noqa: SLF001
        self._offered: set[bytes] = set()  # Our own signatures, on their way to the log.
        self._announcing = asyncio.Lock()
        self._nothing_to_announce: tuple[Ledger, Trust, int] | None = None  # The view in which that was seen.
        self._secrets: OrderedDict[str, tuple[RunKeys, dict[tuple[Role, str | None], Secret]]] = OrderedDict()
        self._fetching: dict[str, asyncio.Task[None]] = {}  # By the digest of the keys.
        # Weakly, so that a person's key and secrets go when their call or their sign-in ends.
        self._kin: WeakSet[Node] = host._kin if host else WeakSet()  # noqa: SLF001
        self._kin.add(self)
        if host is None:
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

    def systems_of(self, role: Role) -> Systems:
        return self.ledger.trust.keys[self.signer(role).id].systems

    def is_enrolled(self, journal: str) -> bool:
        """Whether the log knows this executor's journal, or is of a version that keeps no such list."""
        key_id = self.keys.signing(Role.EXECUTOR).id
        ours = self.ledger.trust.keys.get(key_id)
        return self.store.version == 1 or bool(ours and self.ledger.restores.is_enrolled(journal, key_id, ours.systems))

    @property
    def has_keys_to_announce(self) -> bool:
        ledger = self.ledger
        view = ledger, ledger.trust, ledger.announced.count
        if self.store.version == 1 or view == self._nothing_to_announce:
            return False
        may_announce = ledger.announced.count or self._announcer(Role.OPERATOR)
        if may_announce and ledger.announced.lacking(ledger.trust, ledger.position + 1):
            return True
        self._nothing_to_announce = view
        return False

    async def announce(self, role: Role, key_id: str | None = None) -> None:
        """See that the log has announced our key for a role, or this one, and if we may, all that trust.json lists."""
        key_id = key_id or self.signer(role).id
        async with self._announcing:
            for _ in range(_ANNOUNCED_WITHIN_S * 10):
                if (key := self._announcer(role)) or self._is_announced(key_id):
                    break
                await asyncio.sleep(0.1)  # Any service that trusts the key announces it.
            else:
                # A last resort, since hosts that lack a new operator's key would not know to wait for it.
                key = self._announcer(Role.OPERATOR, known=False)
            while key and (body := self.ledger.announced.lacking(self.ledger.trust, self.ledger.position + 1)):
                await self._offer(key, Address(body.slot, mark=new_mark()), body)
        if not self._is_announced(key_id):
            cause = f"No running service trusts the {role} key {key_id} yet, so it may not sign."
            remedy = "Give the services this trust.json, or run `handfast keys announce`."
            raise Refusal("key.unannounced", cause, remedy)

    async def append(self, role: Role, address: Address, body: Body, at: datetime | None = None) -> int:
        """Offer an event for its slot. Returns once the ledger shows whichever entry holds the slot."""
        key, history = self.signer(role, address.system), self.follower.history
        self._check_may_write(body)
        announces = role in Announced.roles and not isinstance(body, Acknowledged | Acted | Extended)
        if self.has_keys_to_announce and (announces or not self._is_announced(key.id)):
            await self.announce(role)
            if self.follower.history != history:
                raise Unavailable("the log was replaced")
        return await self._offer(key, address, body, at, may_refuse=role in _TOLD_IF_FULL)

    async def publish(self, role: Role, body: Body) -> int:
        """Append an event of the log as a whole."""
        return await self.append(role, Address(body.slot, mark=new_mark()), body)

    async def _offer(
        self, key: PrivateKey, address: Address, body: Body, at: datetime | None = None, *, may_refuse: bool = False
    ) -> int:
        entry, ledger = sign(body, address, key, at or self.now()), self.ledger
        tries, history = itertools.count(), self.follower.history

        async def offer() -> int | None:
            if self.follower.trouble:
                raise Unavailable(self.follower.trouble.cause)
            if not self.follower.in_touch:
                raise Unavailable("the link was interrupted")
            self._check_may_write(body, key)
            if self.follower.history != history:
                return None
            is_first = next(tries) == 0  # An earlier try may have been stored, unanswered.
            with refused_if_full() if may_refuse and is_first else nullcontext(), self.writes.trying():
                if is_first and self._arrivals.will_tell(address, body):
                    return await self._arrivals.append(address, entry)
                return await self.store.append(entry)

        ledger.verified = self._offered  # If these very bytes come back, their signature needs no check.
        self._offered.add(ours := signature_id(entry, key.public_key))
        try:
            if (seq := await retry_forever(offer)) is None:  # It was decided on a history that is gone.
                raise Unavailable("the log was replaced")
            await self.follower.reach(seq)
        finally:
            self._offered.discard(ours)
        if not isinstance(body, ROUTINE):  # Those wait for the follower's next look, a second at most.
            self.follower.remember()
        return seq

    def _check_may_write(self, body: Body, key: PrivateKey | None = None) -> None:
        """Under a bar, only what lifts it is written, and the report of a claim that we have already won."""
        if isinstance(body, SinceVersion2) and self.store.version == 1:
            raise versions.not_upgraded(f"An event of the kind `{body.slot}`")
        if (bar := self.follower.bar) is None:
            return
        reports = isinstance(body, Extended) or (isinstance(body, Acted) and body.status != "lost")
        if reports and bar.code == "log.trust_behind":
            return
        operators = key is not None and self.ledger.trust.keys[key.id].role == Role.OPERATOR
        restoring = isinstance(body, Restored) or (isinstance(body, Announced) and operators)
        if not (restoring if bar == REWOUND else isinstance(body, Acknowledged)):
            raise Refusal.of(bar)

    def _is_announced(self, key_id: str) -> bool:
        ledger, ours = self.ledger, self.ledger.trust.keys.get(key_id)
        return ours is not None and ledger.announced.allow(key_id, ours, ours.systems, ledger.position + 1)

    def _announcer(self, role: Role, *, known: bool = True) -> PrivateKey | None:
        """A key here that the log knows: the role's own, one that it replaced, or the operator's."""
        ledger = self.ledger
        able = Announced.roles if ledger.announced.count else (Role.OPERATOR,)
        held: list[PrivateKey] = []
        for name in filter(able.__contains__, dict.fromkeys([role, Role.OPERATOR])):
            with suppress(Refusal):
                held += self._site_keys.opening(name)
        for key in held:
            ours = ledger.trust.keys.get(key.id)
            usable = ours and ours.role in able and key.id not in ledger.withdrawn
            if usable and (self._is_announced(key.id) or not known):
                return key
        return None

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
        """Append an event of a run, naming its causes. `at` is the moment at which it was decided.

        An attempt's `mark` is taken when its work begins. Work for one attempt must never pass for the next one's.
        """
        address = (step or run).address(body.slot, mark)
        caused = body.model_copy(update={"causes": causes(run, address, body)})
        return await self.append(role, address, caused, at)

    async def withhold(self, role: Role, run: Run, step: Step, attempt: Attempt, reason: Reason) -> None:
        await self.record(role, run, step, Claimed(withheld=reason), mark=attempt.mark)

    async def secret(self, role: Role, run: Run, step: Step | None = None) -> Secret:
        """The run's secret or, for a site's roles, the key of one step."""
        sealed, opened = await self._keys_of(run)
        if (name := (role, step.child if step else None)) not in opened:
            if role == Role.PERSON:
                sealed = await self.keys_of(run)
                if not self.holds(sealed):
                    raise await hidden_run(self.follower, self.keys.signing(role).id, sealed, run)
            opened[name] = sealed.open(self.keys.opening(role), name[1])
        return opened[name]

    async def keys_of(self, run: Run) -> RunKeys:
        """With the copies that people have shared since."""
        return (await self._keys_of(run))[0].with_shares(share.body for share in run.shares)

    def holds(self, keys: RunKeys) -> bool:
        """Whether our person has a copy."""
        return any(key.id in keys.run for key in self.keys.opening(Role.PERSON))

    async def outputs_key(self, run: Run) -> Secret:
        sealed, _ = await self._keys_of(run)
        return sealed.open_outputs(self.keys.opening(Role.SUBMITTER))

    async def _keys_of(self, run: Run) -> tuple[RunKeys, dict[tuple[Role, str | None], Secret]]:
        digest = run.request.body.keys_digest
        if fetching := self._fetching.get(digest):
            await asyncio.wait([fetching])
        if run.erased or digest not in self._secrets:
            stored = None if run.erased else await retry_forever(lambda: self.store.get_keys(run.request.body.keys_at))
            if stored is None or sha256(stored) != digest:
                remedy = "`handfast status` still shows what it did. Start a new run only for work that is left."
                raise Refusal("values.erased", "The run's keys are erased or lost.", remedy)
            self.keep_keys(digest, RunKeys.parse(stored))
        return self._secrets[digest]

    def fetch_keys_ahead(self, systems: Collection[str], applied: Applied) -> None:
        """As a run begins, so that its steps on these systems need not wait for a round trip to the hub."""
        if isinstance(applied.result, Event) and isinstance(request := applied.result.body, Requested):
            run, digest = applied.runs[0], request.keys_digest
            is_ours = any(system in systems for system in run.systems)
            if is_ours and digest not in self._secrets and digest not in self._fetching:
                self._fetching[digest] = asyncio.create_task(self._try_fetching_keys(run))

    async def _try_fetching_keys(self, run: Run) -> None:
        request = run.request.body
        try:
            with suppress(Unavailable, Refusal):  # Whoever needs them tries again, and reports it.
                stored = await self.store.get_keys(request.keys_at)
                if stored is not None and sha256(stored) == request.keys_digest and not run.erased:
                    self.keep_keys(request.keys_digest, RunKeys.parse(stored))
        finally:
            del self._fetching[request.keys_digest]

    def keep_keys(self, digest: str, sealed: RunKeys) -> None:
        """Spare this process a fetch of a run's keys."""
        self._secrets[digest] = sealed, {}
        if len(self._secrets) > _SECRETS_KEPT:
            self._secrets.popitem(last=False)

    def _forget_erased(self, applied: Applied) -> None:
        if isinstance(applied.result, Event) and isinstance(applied.result.body, Erased):
            for node in self._kin:
                node._secrets.pop(applied.runs[0].request.body.keys_digest, None)  # noqa: SLF001
