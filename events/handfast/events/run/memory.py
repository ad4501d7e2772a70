"""What a ledger keeps in memory: every live run, and the closed runs and the plans that were last used."""

from collections import OrderedDict
from dataclasses import dataclass, field

from handfast.contracts.process.plan import Plan
from handfast.events.log.bodies import PlanLogged
from handfast.events.log.catalogue import ArchivedRun
from handfast.events.log.signing import Event
from handfast.events.log.slots import Slot
from handfast.events.run.state import Rejection, Run

_CLOSED_RUNS_KEPT = 256
_PLANS_KEPT = 256
_NEVER = 2**53


class RunNotLoaded(Exception):
    """Memory follows the live runs. Whoever feeds the ledger calls `load_run`, then tries again."""

    def __init__(self, run_id: str, before: int | None = None) -> None:
        self.run_id = run_id
        self.before = before  # If it is wanted as it was just before this entry.


class PlanNotLoaded(Exception):
    """Likewise, for `load_plan`."""

    def __init__(self, seq: int) -> None:
        self.seq = seq


@dataclass
class Unopened:
    """A run id with no sound request. Junk in its slots still counts, should a request come."""

    rejections: list[Rejection] = field(default_factory=list)
    began_at: int = _NEVER
    archived: ArchivedRun | None = None  # All that is known of it, once its entries may be freed.

    @property
    def void(self) -> bool:
        return any(item.address and item.address.slot == Slot.REQUEST for item in self.rejections)

    @property
    def live(self) -> bool:
        return bool(self.rejections) and not self.void


class Memory:
    def __init__(self) -> None:
        self.live: dict[str, Run | Unopened] = {}
        self.closed: OrderedDict[str, Run | Unopened] = OrderedDict()
        self.past: dict[tuple[str, int], Run | Unopened] = {}  # As each was before an entry. For one `apply`.
        self._unrequested: set[str] = set()  # The ids in `live` that have only junk.
        self._plans: OrderedDict[int, Event[PlanLogged] | None] = OrderedDict()

    @property
    def live_count(self) -> int:
        return len(self.live) - len(self._unrequested)

    def run(self, run_id: str) -> Run | Unopened:
        run = self.live.get(run_id) or self.closed.get(run_id)
        if run is None:
            raise RunNotLoaded(run_id)
        return run

    def as_it_was(self, run_id: str, before: int) -> Run | Unopened:
        """A continuation is judged by its predecessor as it stood then, whenever the two are loaded."""
        run = self.past.get((run_id, before))
        if run is None:
            run = self.live.get(run_id) or self.closed.get(run_id)
            if run is None or (isinstance(run, Run) and run.changed_at >= before):
                raise RunNotLoaded(run_id, before)
        return run

    def keep(self, run_id: str, run: Run | Unopened, *, is_live: bool) -> None:
        self.closed.pop(run_id, None)
        self._unrequested.discard(run_id)
        if is_live:
            self.live[run_id] = run
            if isinstance(run, Unopened):
                self._unrequested.add(run_id)
        else:
            self.live.pop(run_id, None)
            self.closed[run_id] = run
            if len(self.closed) > _CLOSED_RUNS_KEPT:
                self.closed.popitem(last=False)

    def forget_through(self, seq: int) -> tuple[str, ...]:
        """Every closed run, and the live ones that began by this entry. Returns the ids of the latter."""
        self.closed.clear()
        taken = {run_id: run for run_id, run in self.live.items() if run.began_at <= seq}
        for run_id in taken:
            del self.live[run_id]
            self._unrequested.discard(run_id)
        return tuple(run_id for run_id, run in taken.items() if isinstance(run, Run))

    def plan_at(self, seq: int) -> Event[PlanLogged] | None:
        if seq not in self._plans:
            raise PlanNotLoaded(seq)
        return self._plans[seq]

    def logged(self, plan: Plan) -> Event[PlanLogged] | None:
        return next((e for e in self._plans.values() if e and e.body.plan.digest == plan.digest), None)

    def keep_plan(self, seq: int, event: Event[PlanLogged] | None) -> None:
        self._plans[seq] = event
        if len(self._plans) > _PLANS_KEPT:
            self._plans.popitem(last=False)
