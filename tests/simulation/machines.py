"""Virtual time, and processes that crash, stall and talk to the log over a bad network."""

import asyncio
import random
from dataclasses import dataclass
from datetime import timedelta

from handfast.events.follower import Follower
from handfast.events.signing import Entry
from handfast.events.store import Unavailable
from handfast.services.runtime.node import Node, persist
from tests.support.history import START, key


class VirtualLoop(asyncio.BaseEventLoop):
    """Instead of waiting, it moves its clock to the next timer."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "every task waits, and no timer is set"
        self._now += timeout

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


@dataclass
class Weather:
    """How likely each mishap is, for each operation. All are 0 once the storm is over."""

    crash: float = 0
    pause: float = 0
    bad_append: float = 0
    bad_delivery: float = 0
    bad_save: float = 0
    meddling: float = 0

    @classmethod
    def draw(cls, rng):
        # Each seed has only some kinds, so that rare ones are not drowned out by the others.
        levels = {
            "crash": 0.04,
            "pause": 0.04,
            "bad_append": 0.2,
            "bad_delivery": 0.1,
            "bad_save": 0.6,
            "meddling": 0.12,
        }
        return cls(**{name: rng.choice([0, most / 3, most]) for name, most in levels.items()})


class Log:
    """Write-once slots. `on_append` sees every entry as it is stored."""

    def __init__(self, on_append):
        self.entries: list[Entry] = []
        self.slots: dict[str, Entry] = {}
        self.keys: list[bytes] = []
        self.readers: list[Process] = []
        self._on_append = on_append

    def append(self, entry):
        if entry.subject not in self.slots:
            entry = self.slots[entry.subject] = entry._replace(seq=len(self.entries) + 1)
            self.entries.append(entry)
            self._on_append(entry)
            for reader in self.readers:
                reader.push(entry)
        return self.slots[entry.subject].seq

    def matching(self, pattern):
        wanted = [(index, token) for index, token in enumerate(pattern.split(".")) if token != "*"]
        split = ((entry, entry.subject.split(".")) for entry in self.entries)
        return [entry for entry, tokens in split if all(tokens[index] == token for index, token in wanted)]


class Process:
    """One life of one service. It is that service's `Store`, `Feed` and `Keys`."""

    def __init__(self, world, skew_s, on_crash=None):
        self._world, self._log, self._rng, self._on_crash = world, world.log, world.rng, on_crash
        self._loop = asyncio.get_running_loop()
        self._deliver = None
        self._wakes_at = 0.0
        self.dead = False
        self.node = Node(Follower(self, self, self.trust), self, self._clock(skew_s))

    def _clock(self, skew_s):
        return lambda: START + timedelta(hours=1, seconds=self._loop.time() + skew_s)

    async def boot(self):
        follower = self.node.follower
        await persist(follower.start)
        self._world.spawn(follower.keep_up())
        await persist(follower.catch_up)

    async def moment(self, hazard=1):
        """The gap between two operations, in which anything may happen to a process."""
        weather, draw = self._world.weather, self._rng.random() / hazard
        if self._on_crash and not self.dead and draw < weather.crash:
            self.dead = True
            if self in self._log.readers:
                self._log.readers.remove(self)
            self._on_crash()
        elif self._on_crash and 1 / hazard - draw < weather.pause:
            self._wakes_at = self._loop.time() + self._rng.choice([0.5, 3, 8])
        await self._awake(self._rng.choice([0, 0.001, 0.002, 0.01]))

    async def _awake(self, delay=0):
        if delay := max(delay, self._wakes_at - self._loop.time()):
            await asyncio.sleep(delay)
        if self.dead:
            await self._loop.create_future()

    async def append(self, entry):
        self._world.before_append(entry)
        await self.moment()
        if self._rng.random() < self._world.weather.bad_append:
            mishap = self._rng.choice(["dropped", "ack lost", "stored late"])
            if mishap == "ack lost":
                self._log.append(entry)
            elif mishap == "stored late":
                self._loop.call_later(self._rng.uniform(0, 6), self._log.append, entry)
            await asyncio.sleep(self._rng.choice([0.1, 1, 3]))
            raise Unavailable(mishap)
        seq = self._log.append(entry)
        await self.moment()
        return seq

    async def _read(self, answer):
        await self._awake()
        return answer()

    async def at(self, seq):
        return await self._read(lambda: self._log.entries[seq - 1] if seq <= len(self._log.entries) else None)

    async def first(self, subject):
        return await self._read(lambda: self._log.slots.get(subject))

    async def last(self, pattern):
        return await self._read(lambda: next(reversed(self._log.matching(pattern)), None))

    async def find(self, pattern):
        return await self._read(lambda: self._log.matching(pattern))

    async def end(self):
        return await self._read(lambda: len(self._log.entries))

    async def put_keys(self, run_id, keys):
        self._log.keys.append(keys)
        return len(self._log.keys)

    async def get_keys(self, seq):
        await self.moment()
        return self._log.keys[seq - 1]

    async def restart(self, start, deliver):
        await self._awake()
        if self._deliver is None:
            self._log.readers.append(self)
            self._deliver, self._inbox = deliver, asyncio.Queue()
            self._world.spawn(self._receive())
        for entry in self._log.entries[start - 1 :]:
            self.push(entry)

    def push(self, entry):
        if self._rng.random() >= self._world.weather.bad_delivery:
            self._inbox.put_nowait(entry)
            return
        for _ in range(self._rng.randrange(3)):  # Dropped, delayed past later entries, or repeated.
            self._loop.call_later(self._rng.choice([0, 0.02, 2]), self._inbox.put_nowait, entry)

    async def _receive(self):
        while True:
            entry = await self._inbox.get()
            await self._awake()
            await self._deliver(entry)

    def trust(self):
        return self._world.trust

    def signing(self, role):
        return key(role)

    def opening(self, role):
        return [key(role)]


def run_virtually(main, seed):
    random.seed(seed)  # The services' backoff draws from here.
    loop = VirtualLoop()
    try:
        return loop.run_until_complete(main)
    finally:
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
        loop.close()
