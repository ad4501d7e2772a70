"""A view that follows only some runs agrees with the whole fold on those, and on all of them once it is widened."""

import asyncio
import random
from functools import partial

import pytest

from handfast.contracts.trust import Role, TrustedKey
from handfast.events.log import bodies
from handfast.events.log.signing import Entry, Event
from handfast.events.log.slots import Address, Slot
from handfast.events.run.ledger import Ledger
from handfast.events.run.unfollowed import Unfollowed
from handfast.services.runtime import follower as following
from handfast.services.runtime import loader
from handfast.services.runtime.follower import Follower
from tests.events.run.test_one_fold import TRUST, generate, holders, view
from tests.simulation.machines import Log
from tests.support.history import History, key, loading, trust

OURS = "a" * 32


class Replayed:
    """The store and the feed of a finished history, which grows again entry by entry."""

    version, freed = 2, 0

    def __init__(self, entries, length):
        self._all, self.entries = entries, entries[:length]

    async def follow(self, keys=TRUST):
        follower = Follower(self, self, lambda: keys, whole=False)
        await follower.start()
        return follower

    async def grow(self):
        self.entries.append(self._all[len(self.entries)])
        await self._deliver(self.entries[-1])

    async def restart(self, start, deliver):
        self._deliver = deliver
        for entry in self.entries[start - 1 :]:
            await deliver(entry)

    async def scan(self, through, *, start=1):
        for entry in self.entries[start - 1 : through]:
            yield entry

    async def end(self):
        return len(self.entries)

    async def at(self, seq):
        return self.entries[seq - 1]

    async def first(self, subject):
        return next(entry for entry in self.entries if entry.subject == subject)

    async def last(self, pattern):
        return next(reversed(await self.find(pattern)), None)

    async def find(self, pattern):
        return Log.matching(self, pattern)


@pytest.fixture(autouse=True)
def short_look_back(monkeypatch):
    monkeypatch.setattr(loader, "_LOOKS_BACK", 2)


async def follow_some_runs(seed):
    """Returns how many entries the view passed over."""
    (log, run_ids), rng = generate(seed), random.Random(seed)
    entries, whole = log.entries, Ledger(TRUST)
    start, widened = sorted(rng.sample(range(len(entries)), 2))
    store, followed, applied = Replayed(entries, start), set(), []
    follower = await store.follow()
    follower.listeners.append(applied.append)
    for entry in entries:
        loading(whole, entries, partial(whole.apply, entry))
        if entry.seq <= start:
            continue
        with follower.expecting(rng.choice(run_ids) if rng.random() < 0.1 else ""):
            await store.grow()
        if rng.random() < 0.05:
            followed.add(rng.choice(run_ids))
        if rng.random() < 0.1:
            follower.ledger._memory.closed.clear()
        if entry.seq == widened + 1:
            held = follower.ledger.live_runs
            await follower.widen()
            assert all(run is follower.ledger.live_run(run.id) for run in held), seed
        if entry.seq > widened:
            assert (follower.ledger.chain, holders(follower.ledger)) == (whole.chain, holders(whole)), seed
        for run_id in sorted({*followed, *follower.ledger.live_ids}):
            assert view(await follower.run(run_id)) == view(loading(whole, entries, partial(whole.run, run_id))), seed
    return len(entries) - start - len(applied)


async def test_a_partial_view_agrees_with_the_whole_fold_after_every_entry():
    assert sum([await follow_some_runs(seed) for seed in range(30)]) > 200


async def test_a_view_that_went_on_passing_over_a_loaded_run_would_be_found_out(monkeypatch):
    def pass_over(ledger, entry, expected):
        if passes := not ledger.is_whole and Address.parse(entry.subject).slot == Slot.ACTION:
            ledger.position = entry.seq
        return passes

    monkeypatch.setattr(Ledger, "pass_over", pass_over)
    with pytest.raises(AssertionError):
        for seed in range(40):
            await follow_some_runs(seed)


def junk_before_a_request(checkpoints):
    log = History(TRUST)
    for place in range(4):
        if place == 2:
            log.store(Entry(0, Address(Slot.CLAIM, OURS, "emr", "intake").subject, "", "", b"junk"))
        if place in checkpoints:
            log.checkpoint()
        log.request(run_id=f"{place:032x}")
    log.request(run_id=OURS)
    assert log.run.stopping
    return log


async def as_its_submitter_sees_it(log, start):
    store = Replayed(log.entries, start)
    follower = await store.follow()
    while len(store.entries) < len(log.entries) - 1:
        await store.grow()
    with follower.expecting(OURS):
        await store.grow()
    return view(follower.ledger.run(OURS))


@pytest.mark.parametrize("checkpoints", [(), (1,), (2,), (3,), (1, 3)], ids=str)
async def test_junk_that_came_before_a_request_counts_wherever_the_view_began(checkpoints):
    log = junk_before_a_request(checkpoints)
    for start in range(len(log.entries)):
        assert await as_its_submitter_sees_it(log, start) == view(log.run), start


async def test_a_view_that_took_every_request_for_the_first_entry_of_its_run_would_be_found_out(monkeypatch):
    monkeypatch.setattr(Unfollowed, "may_be_live", lambda *_: False)
    log = junk_before_a_request(())
    assert await as_its_submitter_sees_it(log, 0) != view(log.run)


async def test_after_a_checkpoint_a_new_run_is_known_to_have_no_past():
    log = junk_before_a_request([3])
    store = Replayed(log.entries, 4)
    follower = await store.follow()
    assert follower.ledger.may_have_passed_over("b" * 32)
    while len(store.entries) < len(log.entries):
        await store.grow()
    assert [follower.ledger.may_have_passed_over(run_id) for run_id in ("b" * 32, OURS)] == [False, True]


def with_later_requests(log, count):
    for number in range(count):
        log.request(run_id=f"{number:032x}")
    return log.entries


@pytest.mark.parametrize("start", [0, 3, 8])
async def test_a_key_that_this_host_lacks_bars_it_even_from_another_run(start):
    more = trust(deputy=TrustedKey.of(key("deputy"), Role.SUBMITTER, "deputy"))
    log = History(more, version=2)
    log.announce_keys()
    log.request(run_id=OURS, by="deputy")
    store = Replayed(with_later_requests(log, 5), start)
    follower = await store.follow(trust())
    while len(store.entries) < len(log.entries):
        await store.grow()
    assert follower.bar.code == "log.trust_behind"


def with_a_newer_entry(later):
    log = History(TRUST, version=2)
    log.request(run_id=OURS)
    assert not isinstance(log.record(None, bodies.Stopped(version=3)), Event)
    return Replayed(with_later_requests(log, later), len(log.entries))


async def test_a_newer_version_in_another_run_bars_it():
    assert (await with_a_newer_entry(later=0).follow()).bar.code == "log.newer_version"


async def test_a_newer_version_before_its_start_bars_it_once_it_has_waited_on_a_silent_log(monkeypatch):
    monkeypatch.setattr(following, "_STALLED_AFTER_S", 0.01)
    follower = await with_a_newer_entry(later=5).follow()
    await follower.widen_if_stalled()
    assert follower.bar is None
    await asyncio.sleep(0.02)
    await follower.widen_if_stalled()
    assert follower.bar.code == "log.newer_version"


async def test_a_view_that_was_once_whole_is_whole_when_the_log_is_read_again():
    """A service may have been started on it meanwhile."""
    more = trust(deputy=TrustedKey.of(key("deputy"), Role.SUBMITTER, "deputy"))
    log, known = History(more, version=2), [trust()]
    log.announce_keys()
    log.request(run_id=OURS, by="deputy")
    store = Replayed(with_later_requests(log, 5), len(log.entries))
    follower = Follower(store, store, lambda: known[-1], whole=False)
    await follower.start()
    first = follower.ledger
    assert first.is_whole
    known.append(more)
    follower.refresh_trust()
    at = store.at

    async def widen_meanwhile(seq):
        if follower.ledger is first:
            await follower.widen()
        return await at(seq)

    store.at = widen_meanwhile
    await follower._resubscribe()
    assert follower.ledger is not first and follower.ledger.is_whole
