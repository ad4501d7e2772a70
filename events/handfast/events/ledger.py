"""The fold over the whole log. Every service, every command and every auditor runs this one."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from handfast.contracts.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events import rules, transitions
from handfast.events.bodies import Alert, Body, Checkpoint, PlanLogged, Requested, Restored, Retired, Revoked
from handfast.events.scopes import Scopes
from handfast.events.signing import EMPTY_CHAIN, Entry, Event, broken, verify
from handfast.events.slots import NONE, Address, Slot
from handfast.events.state import Rejection, Run, continuation_id

_CLOSED_RUNS_KEPT = 256
_PLANS_KEPT = 256
_UNREPORTED_KEPT = 1000


class RunNotLoaded(Exception):
    """Memory follows the live runs. Whoever feeds the ledger calls `load_run`, then tries again."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id


class PlanNotLoaded(Exception):
    """Likewise, for `load_plan`."""

    def __init__(self, seq: int) -> None:
        self.seq = seq


class Applied(NamedTuple):
    """What one entry did."""

    result: Event[Body] | Rejection
    runs: list[Run]  # Those that may have new work due.


@dataclass
class _Unopened:
    """A run id with no sound request. Junk in its slots still counts, should a request come."""

    rejections: list[Rejection] = field(default_factory=list)

    @property
    def void(self) -> bool:
        return any(item.address and item.address.slot == Slot.REQUEST for item in self.rejections)

    @property
    def live(self) -> bool:
        return bool(self.rejections) and not self.void


@dataclass(frozen=True)
class _Before:
    """The ids that were withdrawn before a given entry."""

    withdrawn: dict[str, int]
    seq: int

    def __contains__(self, name: object) -> bool:
        return self.withdrawn.get(str(name), self.seq) < self.seq


class Ledger:
    def __init__(self, trust: Trust) -> None:
        self.trust = trust
        self.position = 0
        self.chain = EMPTY_CHAIN
        self.checkpointed = 0  # The sequence number of the latest checkpoint.
        self.withdrawn: dict[str, int] = {}  # Revoked admissions and retired keys, and since when.
        self.restores: list[Event[Restored]] = []
        self.scopes = Scopes()
        self.unreported: dict[int, Rejection] = {}  # Rejected entries that no alert names yet.
        self._live: dict[str, Run | _Unopened] = {}
        self._closed: OrderedDict[str, Run | _Unopened] = OrderedDict()
        self._plans: OrderedDict[int, Event[PlanLogged] | None] = OrderedDict()

    @property
    def live_ids(self) -> list[str]:
        return list(self._live)

    @property
    def live_runs(self) -> list[Run]:
        return [run for run in self._live.values() if isinstance(run, Run)]

    def live_run(self, run_id: str) -> Run | None:
        run = self._live.get(run_id)
        return run if isinstance(run, Run) else None

    def run(self, run_id: str) -> Run | None:
        """None if the log holds no sound request of this id."""
        run = self._known(run_id)
        return run if isinstance(run, Run) else None

    def logged(self, plan: Plan) -> Event[PlanLogged] | None:
        """An event in memory that logs this plan."""
        return next((e for e in self._plans.values() if e and e.body.plan.digest == plan.digest), None)

    def apply(self, entry: Entry) -> Applied:
        """Take the next entry. If something must be loaded first, this raises and changes nothing."""
        assert entry.seq == self.position + 1
        address = Address.parse(entry.subject)
        if address is None or address.run == NONE:
            applied = self._apply_to_log(entry)
        else:
            run, result = self._apply_to_run(self._known(address.run), entry, address)
            applied = Applied(result, self._file(address.run, run))
        self.position, self.chain = entry.seq, entry.chained(self.chain)
        match applied.result:
            case Rejection() if len(self.unreported) < _UNREPORTED_KEPT:
                self.unreported[entry.seq] = applied.result
            case Event(body=Alert(entry=int(reported))):
                self.unreported.pop(reported, None)
        return applied

    def start_from(self, checkpoint: Entry, withdrawals: Iterable[Entry]) -> tuple[str, ...] | None:
        """Skip to a checkpoint, given every revocation, retirement and restore in the log, in order.

        Returns the runs to load, or None if the checkpoint is of no use and the ledger is spent.
        """
        for entry in withdrawals:
            if entry.seq < checkpoint.seq:
                self._apply_to_log(entry)
        try:
            body = self._open(checkpoint).body
        except Refusal:
            return None
        if not isinstance(body, Checkpoint) or body.through >= checkpoint.seq:
            return None
        self.position, self.chain = body.through, body.chain
        self.withdrawn = {name: seq for name, seq in self.withdrawn.items() if seq <= body.through}
        self.restores = [event for event in self.restores if event.seq <= body.through]
        return body.live

    def load_run(self, run_id: str, entries: Iterable[Entry]) -> None:
        """Fold one run's past, from its entries. Those beyond `position` are left for `apply`."""
        run: Run | _Unopened = _Unopened()
        past: list[Entry | Event[Restored]] = [*entries, *self.restores]
        for item in sorted(past, key=lambda item: item.seq):
            if isinstance(item, Event):
                if isinstance(run, Run):
                    transitions.restore(run, item)
            elif item.seq <= self.position and (address := Address.parse(item.subject)):
                run, _ = self._apply_to_run(run, item, address)
        self._file(run_id, run)

    def load_plan(self, seq: int, entry: Entry | None) -> None:
        try:
            event = self._open(entry) if entry else None
        except Refusal:
            event = None
        self._keep_plan(seq, event if event and isinstance(event.body, PlanLogged) else None)

    def _open(self, entry: Entry) -> Event[Any]:
        event = verify(entry, self.trust)
        if entry.key_id in _Before(self.withdrawn, entry.seq):
            raise broken("retired", "It is signed by a key that had been retired.")
        return event

    def _apply_to_log(self, entry: Entry) -> Applied:
        try:
            event = self._open(entry)
        except Refusal as refusal:
            return Applied(Rejection(entry.seq, Address.parse(entry.subject), refusal.reason), [])
        touched: list[Run] = []
        match event.body:
            case PlanLogged():
                self._keep_plan(entry.seq, event)
            case Checkpoint():
                self.checkpointed = entry.seq
            case Revoked(admission_id=name) | Retired(key_id=name):
                self.withdrawn.setdefault(name, entry.seq)
                touched = self.live_runs
            case Restored():
                self.restores.append(event)
                for run in self.live_runs:
                    transitions.restore(run, event)
                    touched += self._file(run.id, run)
        return Applied(event, touched)

    def _apply_to_run(
        self, run: Run | _Unopened, entry: Entry, address: Address
    ) -> tuple[Run | _Unopened, Event[Body] | Rejection]:
        try:
            event = self._open(entry)
            if isinstance(run, _Unopened):
                return self._begin(run, event), event
            rules.check(run, event, self.trust)
        except Refusal as refusal:
            rejection = Rejection(entry.seq, address, refusal.reason)
            if isinstance(run, Run):
                transitions.reject(run, rejection)
            else:
                run.rejections.append(rejection)
            return run, rejection
        transitions.evolve(run, event, self.trust, _Before(self.withdrawn, entry.seq))
        return run, event

    def _begin(self, unopened: _Unopened, event: Event[Any]) -> Run:
        request = event.body
        if not isinstance(request, Requested) or unopened.void:
            raise broken("order", "Its run has no sound request before it.")
        if request.plan_at < event.seq and request.plan_at not in self._plans:
            raise PlanNotLoaded(request.plan_at)
        logged = self._plans[request.plan_at] if request.plan_at < event.seq else None
        earlier = None
        if request.continues and continuation_id(request.continues) == event.address.run:
            earlier = self.run(request.continues)
        run = transitions.begin(event, rules.check_request(event, logged, earlier), earlier)
        for rejection in unopened.rejections:
            transitions.reject(run, rejection)
        return run

    def _known(self, run_id: str) -> Run | _Unopened:
        run = self._live.get(run_id) or self._closed.get(run_id)
        if run is None:
            raise RunNotLoaded(run_id)
        return run

    def _file(self, run_id: str, run: Run | _Unopened) -> list[Run]:
        """Put a run where it now belongs. Returns it, with the runs whose turn it may have changed."""
        self._closed.pop(run_id, None)
        if run.live:
            self._live[run_id] = run
        else:
            self._live.pop(run_id, None)
            self._closed[run_id] = run
            if len(self._closed) > _CLOSED_RUNS_KEPT:
                self._closed.popitem(last=False)
        if isinstance(run, _Unopened):
            return []
        woken = {rival.run_id for step in run.steps.values() for rival in self.scopes.update(step)}
        return [run, *filter(None, map(self.live_run, sorted(woken - {run_id})))]

    def _keep_plan(self, seq: int, event: Event[PlanLogged] | None) -> None:
        self._plans[seq] = event
        if len(self._plans) > _PLANS_KEPT:
            self._plans.popitem(last=False)
