"""The fold over the log. Every service, every command and every auditor runs this one.

A run's state rests on its own entries, its predecessors' and those of no run. So a *partial* ledger, which passes over
the runs that it has not loaded, agrees with a whole one on those that it has. Its `chain`, `scopes` and lists of live
runs say nothing of the rest.
"""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, Trust
from handfast.events.log import versions
from handfast.events.log.bodies import (
    Acknowledged,
    Alert,
    Announced,
    Archived,
    Attested,
    Body,
    Checkpoint,
    Cutoff,
    Enrolled,
    Erased,
    PlanLogged,
    Requested,
    Restored,
    Retired,
    Revoked,
    Shared,
)
from handfast.events.log.catalogue import ArchivedRun, RunArchived, is_in_place
from handfast.events.log.restores import Restores
from handfast.events.log.signing import EMPTY_CHAIN, Entry, Event, broken
from handfast.events.log.slots import LASTING, NONE, Address
from handfast.events.run import rules, transitions
from handfast.events.run.authority import Authority
from handfast.events.run.beginning import begin
from handfast.events.run.memory import Memory, Unopened
from handfast.events.run.scopes import Scopes
from handfast.events.run.state import Rejection, Run, continuation_id
from handfast.events.run.unfollowed import Unfollowed

_UNREPORTED_KEPT = 1000


class Applied(NamedTuple):
    """What one entry did."""

    result: Event[Body] | Rejection
    runs: list[Run]  # Those that may have new work due.
    is_late: bool = False  # It is signed, and its run or its slot is archived. It does nothing, and is no fault.
    cut_short: tuple[str, ...] = ()  # Live runs that an archive took, as no honest one does.


class Ledger(Authority):
    def __init__(self, trust: Trust, verified: Container[bytes] = ()) -> None:
        super().__init__(trust, verified)
        self.position = 0
        self.chain = EMPTY_CHAIN
        self.checkpointed = 0  # The sequence number of the latest checkpoint.
        self.latest_checkpoint: Checkpoint | None = None
        self.restores = Restores()
        self.lasting: dict[str, int] = {}  # Where the events are that bear on every later one, by subject.
        self.archives: list[Event[Archived]] = []  # The last can lie ahead of `position`: see `foresee`.
        self.scopes = Scopes()
        self.unreported: dict[int, Rejection] = {}  # Rejected entries that no alert names yet.
        self._unfollowed: Unfollowed | None = None
        self._memory = Memory()

    @property
    def is_whole(self) -> bool:
        return self._unfollowed is None

    @property
    def archive(self) -> Event[Archived] | None:
        return self.archives[-1] if self.archives else None

    @property
    def archived_through(self) -> int:
        return self.archives[-1].body.through if self.archives else 0

    @property
    def knows_live_runs(self) -> bool:
        """Short of an archive's event, some of its runs may have been live that we cannot load."""
        return not self.archives or self.archives[-1].seq <= self.position

    @property
    def live_ids(self) -> list[str]:
        return list(self._memory.live)

    @property
    def live_count(self) -> int:
        return self._memory.live_count

    @property
    def live_runs(self) -> list[Run]:
        return [run for run in self._memory.live.values() if isinstance(run, Run)]

    def live_run(self, run_id: str) -> Run | None:
        run = self._memory.live.get(run_id)
        return run if isinstance(run, Run) else None

    def run(self, run_id: str) -> Run | None:
        """None if the log holds no sound request of this id. Raises `RunArchived` if it has been freed."""
        run = self._memory.run(run_id)
        if isinstance(run, Unopened) and run.archived:
            raise RunArchived(run.archived)
        return run if isinstance(run, Run) else None

    def began_at(self, run_id: str) -> int:
        """The first entry that a run's state rests on, or that an id with no run has."""
        return self._memory.run(run_id).began_at

    def rejects(self, entry: Entry) -> bool:
        """Whether an earlier entry that belongs to no run broke a rule."""
        try:
            return self._open(entry).address.slot in LASTING and self.lasting.get(entry.subject) != entry.seq
        except Refusal:
            return True

    def logged(self, plan: Plan) -> Event[PlanLogged] | None:
        """An event in memory that logs this plan."""
        return self._memory.logged(plan)

    def apply(self, entry: Entry) -> Applied:
        """Take the next entry. If something must be loaded first, this raises and changes nothing."""
        assert entry.seq == self.position + 1
        address = Address.parse(entry.subject)
        if address is None or address.run == NONE:
            applied = self._apply_to_log(entry)
        else:
            run, result = self._apply_to_run(self._memory.run(address.run), entry, address)
            if self.archives and self._is_archived(run, entry.seq):
                applied = Applied(result, [], is_late=isinstance(result, Event))
            else:
                applied = Applied(result, self._file(address.run, run))
        self.position, self.chain = entry.seq, entry.chained(self.chain)
        self._memory.past.clear()
        match applied.result:
            case Rejection() if len(self.unreported) < _UNREPORTED_KEPT:
                self.unreported[entry.seq] = applied.result
            case Event(body=Alert(entry=int(reported))):
                self.unreported.pop(reported, None)
        return applied

    def start_after(self, archive: Event[Archived], lasting: Iterable[Entry]) -> None:
        """Skip what an archive has freed, given the entries in `LASTING` slots that it kept."""
        for entry in lasting:
            self._apply_to_log(entry)
        self.position, self.chain = archive.body.through, archive.body.chain
        self.foresee(archive)

    def foresee(self, archive: Event[Archived]) -> None:
        """Learn of an archive before its event is reached, since its runs can no longer be loaded."""
        if archive.body.through > self.archived_through:
            self.archives.append(archive)

    def start_from(self, checkpoint: Entry, lasting: Iterable[Entry]) -> tuple[str, ...] | None:
        """Skip to a checkpoint, given every entry in a `LASTING` slot, in order.

        Returns the runs to load, or None if the checkpoint is of no use. Then nothing is changed.
        """
        earlier, judge = [entry for entry in lasting if entry.seq < checkpoint.seq], Ledger(self.trust)
        for entry in earlier:
            judge._apply_to_log(entry)
        try:
            body = judge._open(checkpoint).body
        except Refusal:
            return None
        if not isinstance(body, Checkpoint) or not self.position <= body.through < checkpoint.seq or body.live is None:
            return None
        for entry in earlier:
            if self.position < entry.seq <= body.through:
                self._apply_to_log(entry)
        self.position, self.chain = body.through, body.chain
        return body.live

    def start_partial(self, position: int, lasting: Iterable[Entry]) -> None:
        """Skip to any place, given every entry in a `LASTING` slot and the latest checkpoint, in order."""
        self._unfollowed = Unfollowed(position)
        for entry in lasting:
            if self.position < entry.seq <= position:
                self._apply_to_log(entry)
        self.position = position

    def pass_over(self, entry: Entry, expected: Container[str] = ()) -> bool:
        """Take the next entry unread, if it is of a run that is neither loaded nor `expected`, and cannot bar us."""
        assert entry.seq == self.position + 1
        if self._unfollowed is None or (address := Address.parse(entry.subject)) is None:
            return False
        run_id = address.run
        if run_id == NONE or run_id in self._memory.live or run_id in self._memory.closed or run_id in expected:
            return False
        if self.announced.know_better(self.trust) or versions.named_in(entry.data) > versions.LATEST:
            return False
        self._unfollowed.note_entry(run_id, entry.seq)
        self.position = entry.seq
        return True

    def may_have_passed_over(self, run_id: str) -> bool:
        """Whether a run that is not in memory could be live all the same."""
        return self._unfollowed is not None and self._unfollowed.may_be_live(run_id)

    def widen(self, whole: "Ledger") -> None:
        """Take the rest from a whole ledger at the same place. Callers hold our own runs, so those stay."""
        assert whole.is_whole and whole.position == self.position
        self.chain, self.unreported = whole.chain, whole.unreported
        self.unjudged |= whole.unjudged
        self._unfollowed = None
        for archive in whole.archives:  # It may lack runs that they took, and `knows_live_runs` must say so.
            self.foresee(archive)
        for run_id, run in whole._memory.live.items():  # noqa: SLF001
            if run_id not in self._memory.live:
                self._file(run_id, run)

    def load_run(self, run_id: str, entries: Iterable[Entry], before: int | None = None) -> None:
        """Fold one run's past, from its entries. Those beyond `position` are left for `apply`."""
        run: Run | Unopened = Unopened()
        through = self.position if before is None else before - 1
        past: list[Entry | Event[Any]] = [*entries, *self.restores.events]
        for item in sorted((item for item in past if item.seq <= through), key=lambda item: item.seq):
            if isinstance(item, Event):
                if isinstance(run, Run):
                    transitions.restore(run, item, self.restores)
            elif (address := Address.parse(item.subject)) and address.run == run_id:
                run, _ = self._apply_to_run(run, item, address)
        self._take_loaded(run_id, run, before)

    def load_archived(self, run: ArchivedRun, before: int | None = None) -> None:
        self._take_loaded(run.id, Unopened(began_at=run.first, archived=run), before)

    def _take_loaded(self, run_id: str, run: Run | Unopened, before: int | None) -> None:
        if before is not None:
            self._memory.past[run_id, before] = run
        elif run_id not in self._memory.live:  # Two loads can cross, and `scopes` knows the steps of the first.
            self._file(run_id, run)

    def load_plan(self, seq: int, entry: Entry | None) -> None:
        event = None
        if entry is not None:
            try:
                event = self._open(entry)
            except Refusal as refusal:
                self._reject(entry, refusal)
        self._memory.keep_plan(seq, event if event and isinstance(event.body, PlanLogged) else None)

    def _apply_to_log(self, entry: Entry) -> Applied:
        try:
            event = self._open(entry)
            if event.address.slot in LASTING and self.lasting.setdefault(entry.subject, entry.seq) != entry.seq:
                if self.lasting[entry.subject] <= self.archived_through:  # Freeing has reopened its slot.
                    return Applied(event, [], is_late=True)
                raise broken("repeat", "Its slot was already taken.")
        except Refusal as refusal:
            return Applied(self._reject(entry, refusal), [])
        touched: list[Run] = []
        match event.body:
            case PlanLogged():
                self._memory.keep_plan(entry.seq, event)
            case Checkpoint(through=through) if through >= self.archived_through:  # Or it is an old one, again.
                self.checkpointed, self.latest_checkpoint = entry.seq, event.body
                if self._unfollowed and event.body.through < entry.seq:
                    self._unfollowed.note_checkpoint(event.body)
            case Archived() if event == self.archive or self._is_next(event):
                self.foresee(event)
                # Whoever needs one of its runs must load what the archive has left of it.
                return Applied(event, [], cut_short=self._memory.forget_through(event.body.through))
            case Revoked(admission_id=name) | Retired(key_id=name):
                self.withdrawn.setdefault(name, entry.seq)
                touched = self.live_runs
            # Only the operator's key is sure to be in every host's trust file already.
            case Announced() if self.announced.count or event.signer.role == Role.OPERATOR:
                self.announced.add(event)
            case Acknowledged(entry=seq) if seq < entry.seq:
                self.acknowledged.add(seq)
                self.unjudged.pop(seq, None)
            case Enrolled():
                self.restores.apply(event, self.withdrawn)
                touched = self.live_runs
            case Restored() | Attested() | Cutoff():
                self.restores.apply(event, self.withdrawn)
                touched = self.live_runs
                for run in touched:
                    if transitions.restore(run, event, self.restores):
                        self._file(run.id, run)
        return Applied(event, touched)

    def _is_next(self, archive: Event[Archived]) -> bool:
        """Of two that race, the second does nothing."""
        return archive.body.after == self.archived_through and is_in_place(archive)

    def _is_archived(self, run: Run | Unopened, seq: int) -> bool:
        """As of an entry. An auditor, who has every entry, tells by the same test that made the catalogue."""
        if isinstance(run, Unopened) and run.archived:
            return True
        latest = next((archive for archive in reversed(self.archives) if archive.seq < seq), None)
        return latest is not None and run.began_at <= latest.body.through

    def _apply_to_run(
        self, run: Run | Unopened, entry: Entry, address: Address
    ) -> tuple[Run | Unopened, Event[Body] | Rejection]:
        if self.archives and self._is_archived(run, entry.seq):
            return run, self._apply_late(run, entry)
        try:
            event = self._open(entry)
            if isinstance(run, Unopened):
                return self._begin(run, event), event
            rules.check(run, event, self.trust)
            if isinstance(event.body, Shared):
                self._check_recipient(event, run.systems)
        except Refusal as refusal:
            rejection = self._reject(entry, refusal, run if isinstance(run, Run) else None)
            if isinstance(run, Run):
                transitions.reject(run, rejection)
            else:
                run.rejections.append(rejection)
                run.began_at = min(run.began_at, entry.seq)
            return run, rejection
        transitions.evolve(run, event, self.trust, self._withdrawn_before(entry.seq))
        return run, event

    def _apply_late(self, run: Run | Unopened, entry: Entry) -> Event[Body] | Rejection:
        """Freeing reopens a run's slots. Whatever is published in them then, old or new, only an erasure counts."""
        try:
            event = self._open(entry)
        except Refusal as refusal:
            return self._reject(entry, refusal)
        if isinstance(run, Run) and isinstance(event.body, Erased) and not run.erased:
            transitions.evolve(run, event, self.trust, ())
        return event

    def _begin(self, unopened: Unopened, event: Event[Any]) -> Run | Unopened:
        request = event.body
        if not isinstance(request, Requested) or unopened.void:
            raise broken("order", "Its run has no sound request before it.")
        logged = self._memory.plan_at(request.plan_at) if request.plan_at < event.seq else None
        earlier = None
        if request.continues and continuation_id(request.continues) == event.address.run:
            earlier = self._memory.as_it_was(request.continues, event.seq)
        if earlier and self._is_archived(earlier, event.seq):  # A line is archived whole.
            unopened.began_at, unopened.archived = earlier.began_at, getattr(earlier, "archived", None)
            return unopened
        earlier = earlier if isinstance(earlier, Run) else None
        run = begin(event, rules.check_request(event, logged, earlier), earlier)
        run.began_at = min(run.began_at, unopened.began_at)
        for rejection in unopened.rejections:
            transitions.reject(run, rejection)
        return run

    def _file(self, run_id: str, run: Run | Unopened) -> list[Run]:
        """Put a run where it now belongs. Returns it, with the runs whose turn it may have changed."""
        is_live = run.live and not (self.archives and self._is_archived(run, self.position + 1))
        self._memory.keep(run_id, run, is_live=is_live)
        if isinstance(run, Unopened):
            return []
        woken = {rival.run_id for step in run.watched.values() for rival in self.scopes.update(step)}
        return [run, *filter(None, map(self.live_run, sorted(woken - {run_id})))]
