"""Keeps a ledger in step with a store: every entry once, in order, whatever the feed does."""

import asyncio
import heapq
import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Trust
from handfast.events.log import slots
from handfast.events.log.catalogue import ArchivedRun
from handfast.events.log.signing import Entry, dated
from handfast.events.log.slots import LASTING, Address, Slot
from handfast.events.log.store import Feed, Mark, Store, Unavailable, Watermark
from handfast.events.run.ledger import Applied, Ledger
from handfast.events.run.memory import RunNotLoaded
from handfast.events.run.state import Run
from handfast.services.runtime.archives import Archives
from handfast.services.runtime.loader import Loader

WATCH_INTERVAL_S = 1.0
_STALLED_AFTER_S = 10

REWOUND = Reason(
    code="log.rewound",
    cause="The log lacks entries that this host has seen, so it was restored or replaced.",
    remedy="Nothing is written or sent until an operator runs `handfast restored`.",
)

logger = logging.getLogger("handfast")


class Follower:
    def __init__(
        self,
        store: Store,
        feed: Feed,
        trust: Callable[[], Trust],
        watermark: Watermark | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        *,
        whole: bool = True,
    ) -> None:
        """Unless `whole`, it follows only the runs that are asked for, until it is widened."""
        self.store = store
        self.now = clock
        self.ledger = Ledger(trust())
        self.archives = Archives(store)
        self.listeners: list[Callable[[Applied], None]] = []
        self.on_rebuild: list[Callable[[], None]] = []
        self.on_change: list[Callable[[], None]] = []  # Of the trust file, the store's version, or `bar`.
        self.trouble: Refusal | None = None  # While the store is unsafe, nothing is appended.
        self.session = 0  # Counts the times that the feed was restarted; the store may have changed.
        self.history = 0  # Counts the times that what was read proved wrong, with whatever was decided on it.
        self._feed = feed
        self._loader = Loader(store, self.archives, trust)
        self._trust = trust
        self._whole = whole
        self._expected: set[str] = set()
        self._unmoved = -1, 0.0  # The position that a waiter last found, and when it first did.
        self._watermark = watermark
        self._lost: Mark | None = None  # How far this host had seen, if the store no longer holds that.
        self._last: Entry | None = None
        self._live_from = 1  # Later entries are stored while we listen.
        self._told: tuple[object, Reason | None] = None, None
        self._misjudged = False
        self._subscribed_at = 0.0
        self._turn = asyncio.Lock()
        self._broken = asyncio.Event()
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._tickets = itertools.count()

    @property
    def rewound(self) -> bool:
        """Whether the log has gone back, and no restore has been signed since."""
        return self._lost is not None and all(e.digest in self._lost.restores for e in self.ledger.restores.signed)

    @property
    def bar(self) -> Reason | None:
        """Why this host must write nothing from its view of the log, if it must not."""
        for reason in self.ledger.unjudged.values():
            return reason
        return REWOUND if self._lost and self.rewound else None

    @property
    def bar_to_report(self) -> Reason | None:
        """A log that has gone back is no news while its signed restore may be among the entries yet to be read."""
        bar = self.bar
        is_read = self.in_touch and self.ledger.position + 1 >= self._live_from
        return bar if is_read or bar != REWOUND or self._told[1] == REWOUND else None

    @property
    def in_touch(self) -> bool:
        """Whether the store is known to be the one that the ledger was read from."""
        return not self._broken.is_set()

    async def start(self) -> None:
        await self.store.end()
        async with self._turn:
            await self._compare_with_mark()
            await self._rebuild()
        await self._resubscribe()

    async def keep_up(self) -> None:
        """Watch the feed for ever. Silence while the store is ahead means that it has died."""
        behind_at = None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(WATCH_INTERVAL_S):
                    await self._broken.wait()
            try:
                self.refresh_trust()
                end = await self.store.end()
                await self._loader.account_for_freed(self.ledger)
                position = self.ledger.position
                if self._broken.is_set() or self.trouble or (end != position and behind_at == position):
                    await self._resubscribe()
                behind_at = position if end != position else None
                self.trouble = None
                self.remember()
                self._tell_changes()
            except Refusal as refusal:
                if self.trouble is None:
                    logger.error("%s", refusal)
                self.trouble = refusal
                if refusal.code == "log.entries_lost":  # No waiting mends that.
                    self._fail_waiters(refusal)
                await asyncio.sleep(WATCH_INTERVAL_S)
            except Unavailable:
                self.interrupted()  # Behind a leaf node, this is the only sign that the hub was lost.
                await asyncio.sleep(WATCH_INTERVAL_S / 4)

    def interrupted(self) -> None:
        """The connection was lost, so the feed may be gone, and the store may be another."""
        self._broken.set()

    def remember(self) -> None:
        """Note, outside the store, how far the log has been seen."""
        if self._watermark and self._last and not self.rewound:
            restores = tuple(event.digest for event in self.ledger.restores.signed)
            self._watermark.advance(Mark(self._last.seq, self._last.fingerprint, restores))

    async def reach(self, seq: int) -> None:
        """Return once every entry up to `seq` is applied."""
        if seq > self.ledger.position:
            reached = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (seq, next(self._tickets), reached))
            await reached

    async def catch_up(self) -> None:
        await self.reach(await self.store.end())

    async def steady_for(self, seconds: float) -> None:
        """Return once the ledger is up to date, and the feed has been unbroken for this long."""
        while True:
            await self.catch_up()
            remaining = self._subscribed_at + seconds - asyncio.get_running_loop().time()
            if remaining <= 0 and not self._broken.is_set():
                return
            await asyncio.sleep(max(remaining, WATCH_INTERVAL_S / 4))

    async def run(self, run_id: str) -> Run | None:
        """A run as of the ledger's position, loaded from the store if it is not in memory."""
        with suppress(RunNotLoaded):
            return self.ledger.run(run_id)
        async with self._turn:
            return await self._loader.loading(self.ledger, lambda: self.ledger.run(run_id))

    async def archived(self, run_id: str) -> ArchivedRun | None:
        """What an archive has left of a run. `run` raises `RunArchived` for those."""
        try:
            await self._loader.account_for_freed(self.ledger)
            return await self.archives.run(self.ledger.archive, run_id)
        except Unavailable:
            await self.store.end()  # A later archive may have replaced the catalogue. The next try then knows.
            raise

    async def kept(self, slot: Slot) -> list[Entry]:
        """The entries of a slot that archives have freed and kept."""
        await self.store.end()
        await self._loader.account_for_freed(self.ledger)
        return await (self.archives.lasting if slot in LASTING else self.archives.kept)(self.ledger.archive, slot)

    async def entry_at(self, seq: int) -> Entry | None:
        """A plan, or an event that bears on every later one, even if it has been freed."""
        return await self._loader.entry_at(self.ledger, seq)

    @contextmanager
    def expecting(self, run_id: str) -> Iterator[None]:
        """Around a request of our own, so that a partial view follows its run from the start."""
        self._expected.add(run_id)
        try:
            yield
        finally:
            self._expected.discard(run_id)

    async def widen_if_stalled(self) -> None:
        """For one who waits. If nothing at all is written, an entry that we never saw may have barred the services."""
        now, (position, since) = asyncio.get_running_loop().time(), self._unmoved
        if position != self.ledger.position:
            self._unmoved = self.ledger.position, now
        elif now - since >= _STALLED_AFTER_S:
            await self.widen()

    async def widen(self) -> None:
        """Follow every run from now on. Whatever is under way goes on with the same ledger."""
        self._whole = True
        if self.ledger.is_whole:
            return
        checkpoint = await self.store.last(slots.of_slot(Slot.CHECKPOINT))
        await self.reach(checkpoint.seq if checkpoint else 0)
        async with self._turn:
            if (ours := self.ledger).is_whole:
                return
            whole, last = await self._loader.whole_from(checkpoint), self._last
            async for last in self.store.scan(ours.position, start=whole.position + 1):
                if last.seq != whole.position + 1:
                    raise Unavailable("the log was archived while it was read")
                self._loader.note_signers(whole, [last])
                await self._loader.loading(whole, partial(whole.apply, last), last)
            if (whole.position, last) != (ours.position, self._last) or whole.trust is not ours.trust:
                raise Unavailable("the log or the trust file changed while it was read")
            ours.widen(whole)
        self._tell_changes()

    async def is_rejected(self, entry: Entry) -> bool:
        """Whether an entry that the ledger has passed broke a rule."""
        address = Address.parse(entry.subject)
        if address and address.run != slots.NONE and await self.archived(address.run):
            return True  # Only a replay can tell now, and acknowledging a sound entry changes nothing.
        if address and address.run != slots.NONE and (run := await self.run(address.run)):
            return any(rejection.seq == entry.seq for rejection in run.rejections)
        return (address is not None and address.run != slots.NONE) or self.ledger.rejects(entry)

    async def _from_feed(self, session: int, entry: Entry) -> None:
        with suppress(Refusal):  # `keep_up` fetches that entry again, and reports it.
            await self._deliver(session, entry)

    async def _deliver(self, session: int, entry: Entry) -> None:
        async with self._turn:
            if session == self.session:  # An earlier subscription's backlog would look like a gap in this one.
                await self._receive(entry)

    async def _receive(self, entry: Entry) -> None:
        ledger = self.ledger
        if entry.key_id not in ledger.trust.keys:
            self.refresh_trust()
        if self._broken.is_set() or entry.seq <= ledger.position:
            return
        if entry.seq > ledger.position + 1:
            self._broken.set()
            return
        if ledger.pass_over(entry, self._expected):
            self._last = entry
            self._wake()
            return
        self._loader.note_signers(ledger, [entry])
        if entry.seq >= self._live_from:  # No clock but ours is needed, not even the server's.
            entry = dated(entry, self.now())
        try:
            applied = await self._loader.loading(ledger, lambda: ledger.apply(entry), entry)
        except Unavailable:
            self._broken.set()
            return
        except Refusal:
            self._broken.set()
            raise
        self._last = entry
        self._tell_changes()
        for listener in () if applied.is_late else self.listeners:
            listener(applied)
        self._wake()

    def _tell_changes(self) -> None:
        state, bar = (id(self.ledger.trust), self.store.version, self.bar), self.bar_to_report
        if (state, bar) != self._told:
            if bar is not None and bar != self._told[1]:
                logger.error("%s", bar)
            self._told = state, bar
            for listener in self.on_change:
                listener()

    def refresh_trust(self) -> None:
        """If the trust file came late, what it rejected meanwhile must be judged again, as other hosts judged it."""
        old, new = self.ledger.trust, self._trust()
        if new is old:
            return
        self.ledger.trust = new
        rejections = (rejection for run in self.ledger.live_runs for rejection in run.rejections)
        unadmitted = new.qualification != old.qualification and any(
            rejection.reason.code == "rule.admission" for rejection in rejections
        )
        if unadmitted or self.ledger.unjudged or self._loader.unknown_signers & new.keys.keys():
            self._misjudged = True
            self._broken.set()

    def _fail_waiters(self, error: Exception) -> None:
        waiting, self._waiting = self._waiting, []
        for _, _, reached in waiting:
            if not reached.done():
                reached.set_exception(error)

    def _wake(self) -> None:
        while self._waiting and self._waiting[0][0] <= self.ledger.position:
            reached = heapq.heappop(self._waiting)[2]
            if not reached.done():
                reached.set_result(None)

    async def _resubscribe(self) -> None:
        self._broken.set()  # Deliveries are dropped until the store is known to be the same one.
        async with self._turn:
            self.remember()
            await self.store.end()
            await self._compare_with_mark()
            if self._misjudged:
                logger.warning("The trust file now vouches for entries that were rejected. Reading the log again.")
                await self._rebuild()
            elif self.store.freed and self.ledger.position <= self.store.freed:
                await self._pass_freed()
            elif self._last is not None and await self.store.at(self._last.seq) != self._last:
                logger.warning("The log no longer holds entry %d as it was. Reading it again.", self._last.seq)
                await self._rebuild()
            self._live_from = await self.store.end() + 1
            self.session += 1
            self._subscribed_at = asyncio.get_running_loop().time()
            self._broken.clear()
        session = self.session
        try:
            # A feed can choke on one entry for good, so the first is fetched by itself.
            following = self.ledger.position + 1
            if following < self._live_from and (first := await self.store.at(following)):
                await self._deliver(session, first)
            await self._feed.restart(self.ledger.position + 1, partial(self._from_feed, session))
        except Unavailable:
            self._broken.set()
            raise

    async def _pass_freed(self) -> None:
        """An archive has freed the last entry that we read, and perhaps some that we had not."""
        base = (await self.archives.base(self.ledger.trust, self.store.freed)).body
        if self.ledger.position != base.through:
            await self._rebuild(is_overtaken=True)
        elif self._last and self._last.fingerprint != base.fingerprint:
            await self._rebuild()

    async def _compare_with_mark(self) -> None:
        mark = self._watermark.read() if self._watermark else None
        there = await self.store.at(mark.seq) if mark else None
        if mark and there is None:
            await self.store.end()
        is_held = mark and (there.fingerprint == mark.fingerprint if there else mark.seq <= self.store.freed)
        self._lost = None if is_held else mark

    async def _rebuild(self, *, is_overtaken: bool = False) -> None:
        checkpoint = await self.store.last(slots.of_slot(Slot.CHECKPOINT))
        ledger = None if self._whole else await self._loader.partial_from(checkpoint)
        # Only the whole log shows whether anything rests on a key that this host lacks.
        if ledger is None or ledger.announced.know_better(ledger.trust):
            ledger = await self._loader.whole_from(checkpoint)
        self._last = await self.store.at(ledger.position) if ledger.position else None
        earlier, self.ledger = self.ledger, ledger
        self._whole |= ledger.is_whole  # For good: `widen` does not wait for a rebuild if the last ledger was whole.
        self._loader.unknown_signers -= ledger.trust.keys.keys()
        self._misjudged = False
        if is_overtaken and ledger.restores.latest_time == earlier.restores.latest_time:
            self._wake()
        else:
            self.history += 1
            self._fail_waiters(Unavailable("the log was replaced"))
        for listener in self.on_rebuild:
            listener()
