"""Virtual time, and hosts whose processes crash, stall and talk to the log over a bad network."""

import asyncio
import random
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log import versions
from handfast.events.log.signing import Entry, Event, dated
from handfast.events.log.store import Unavailable
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.journal import Journal
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_forever
from handfast.services.runtime.watermark import FileWatermark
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
    outage: float = 0
    meant_reply: float = 0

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
            "outage": 0.2,
            "meant_reply": 0.75,
        }
        return cls(**{name: rng.choice([0, most / 3, most]) for name, most in levels.items()})


class Log:
    """Write-once slots. `on_append` sees every entry as it is stored."""

    def __init__(self, on_append):
        self.entries: list[Entry] = []
        self.stored_at: list[float] = []
        self.slots: dict[str, Entry] = {}
        self.keys: list[bytes] = []
        self.blobs: dict[str, bytes] = {}
        self.freed = 0  # No process can read the entries through this one.
        self.readers: list[Process] = []
        self.life = 0  # Counts the times that the server was stopped, which ends every request on its way.
        self.down = False
        self._on_append = on_append

    def append(self, entry):
        if entry.subject not in self.slots:
            entry = self.slots[entry.subject] = Entry(len(self.entries) + 1, *entry[1:])
            self.entries.append(entry)
            self.stored_at.append(asyncio.get_running_loop().time())
            self._on_append(entry)
            for reader in self.readers:
                reader.push(entry)
        return self.slots[entry.subject].seq

    def matching(self, pattern):
        wanted = "".join(f".{token}." for token in pattern.split(".")[1:] if token not in ("*", "_"))
        return [entry for entry in self.entries[self.freed :] if wanted in entry.subject]

    def stop(self):
        self.down = True
        self.life += 1
        for reader in self.readers:
            reader.node.follower.interrupted()

    def free_through(self, seq):
        self.freed = seq
        self.slots = {subject: entry for subject, entry in self.slots.items() if entry.seq > seq}

    def go_back_to(self, length):
        del self.entries[length:], self.stored_at[length:]
        self.slots = {entry.subject: entry for entry in self.entries}


class MemoryWatermark(FileWatermark):
    def __init__(self):
        super().__init__(Path("seen.db"))

    def _connect(self):
        return sqlite3.connect(":memory:", isolation_level=None)


class Disk:
    """A journal's file. It outlives its process's crashes."""

    def __init__(self, name):
        self.name = name

    @cached_property
    def db(self):
        db = sqlite3.connect(":memory:", isolation_level=None)
        db.deserialize(_empty_journal())
        return db


@cache
def _empty_journal():
    journal = Journal.__new__(Journal)
    journal._db = sqlite3.connect(":memory:", isolation_level=None)
    journal._migrate()
    return journal._db.serialize()


class MemoryJournal(Journal):
    """The real queries, with no thread."""

    def __init__(self, disk, process):
        self._db, self._process = disk.db, process
        self.id, self.has_old_claims = disk.name, False

    async def add(self, claim):
        await self._process.moment(hazard=4)
        added = await super().add(claim)
        await self._process.moment()
        return added

    async def _query(self, query, arguments=()):
        await self._process.awake()
        return self._db.execute(query, arguments).fetchall()

    def close(self):
        pass


class Host:
    """What outlives a process: its clock, its files, and which of each role's keys it holds."""

    def __init__(self, roles, skew_s, trust, *, remembers):
        self.roles, self.skew_s, self.trust = roles, skew_s, trust
        self.watermark = MemoryWatermark() if remembers else None
        self.disks: dict[str, Disk] = {}
        self.key_names = {role: [role] for role in roles}  # The latest first.
        self.process: Process | None = None


class Process:
    """One life of one host's program. It is that program's `Store`, `Feed` and `Keys`."""

    version = versions.LATEST
    freed = 0

    def __init__(self, world, host, on_crash=None):
        self._world, self._log, self._rng, self._on_crash = world, world.log, world.rng, on_crash
        self._host, host.process = host, self
        self.hold_keys()
        self._loop = asyncio.get_running_loop()
        self._epoch = START + timedelta(hours=1, seconds=host.skew_s)
        self._deliver = None
        self._wakes_at = 0.0
        self._started_at = self._loop.time()
        self.dead = False
        self.node = Node(Follower(self, self, self.trust, host.watermark, self._clock), self)
        self.node.follower.listeners.append(self._note_hearing)

    def _note_hearing(self, applied):
        """A host that follows live counts from when an entry reached it. One that started later must not."""
        event, stored_at = applied.result, self._log.stored_at
        is_in_log = isinstance(event, Event) and event.seq <= len(stored_at)
        if is_in_log and stored_at[event.seq - 1] >= self._started_at:
            self._world.heard_at[event.digest] = self._loop.time()

    def hold_keys(self):
        self._keys = {role: [key(name) for name in names] for role, names in self._host.key_names.items()}

    def _clock(self):
        return self._epoch + timedelta(seconds=self._loop.time())

    async def boot(self):
        follower = self.node.follower
        await retry_forever(follower.start)
        self._world.spawn(follower.keep_up())
        await retry_forever(follower.catch_up)

    def crash(self):
        if not self.dead:
            self.dead = True
            if self in self._log.readers:
                self._log.readers.remove(self)
            self._on_crash()

    async def moment(self, hazard=1):
        """The gap between two operations, in which anything may happen to a process."""
        weather, draw = self._world.weather, self._rng.random() / hazard
        if self._on_crash and draw < weather.crash:
            self.crash()
        elif self._on_crash and 1 / hazard - draw < weather.pause:
            self._wakes_at = self._loop.time() + self._rng.choice([0.5, 3, 8])
        await self.awake(self._rng.choice([0, 0.001, 0.002, 0.01]))

    async def awake(self, delay=0):
        if delay := max(delay, self._wakes_at - self._loop.time()):
            await asyncio.sleep(delay)
        if self.dead:
            await self._loop.create_future()

    def _check_up(self, life):
        if self._log.down or life != self._log.life:
            raise Unavailable("the server was stopped")

    async def append(self, entry):
        log, life = self._log, self._log.life
        self._world.before_append(entry, self._epoch)
        await self.moment()
        self._check_up(life)
        if self._rng.random() < self._world.weather.bad_append:
            mishap = self._rng.choice(["dropped", "ack lost", "stored late"])
            if mishap == "ack lost":
                log.append(entry)
            elif mishap == "stored late":
                self._loop.call_later(self._rng.uniform(0, 6), lambda: life == log.life and log.append(entry))
            await asyncio.sleep(self._rng.choice([0.1, 1, 3]))
            raise Unavailable(mishap)
        seq = log.append(entry)
        await self.moment()
        self._check_up(life)
        return seq

    async def send(self, entry):
        with suppress(Unavailable):
            await self.append(entry)

    async def _ask(self):
        life = self._log.life
        await self.awake()
        self._check_up(life)

    def _dated(self, entry):
        """As the server's own account of an entry's age gives it."""
        return entry and dated(entry, self._epoch + timedelta(seconds=self._log.stored_at[entry.seq - 1]))

    async def at(self, seq):
        await self._ask()
        return self._dated(self._log.entries[seq - 1] if self._log.freed < seq <= len(self._log.entries) else None)

    async def first(self, subject):
        await self._ask()
        return self._dated(self._log.slots.get(subject))

    async def last(self, pattern):
        await self._ask()
        return self._dated(next(reversed(self._log.matching(pattern)), None))

    async def find(self, pattern):
        await self._ask()
        return list(map(self._dated, self._log.matching(pattern)))

    async def end(self):
        await self._ask()
        self.freed = self._log.freed
        return len(self._log.entries)

    async def get_blob(self, digest):
        await self.moment()
        return self._log.blobs.get(digest)

    async def put_keys(self, run_id, keys):
        self._log.keys.append(keys)
        return len(self._log.keys)

    async def get_keys(self, seq):
        await self.moment()
        return self._log.keys[seq - 1]

    async def restart(self, start, deliver):
        await self._ask()
        if self._deliver is None:
            self._log.readers.append(self)
            self._inbox = asyncio.Queue()
            self._world.spawn(self._receive())
        self._deliver = deliver
        for entry in self._log.entries[max(start - 1, self._log.freed) :]:
            self.push(entry)

    def push(self, entry):
        delivery = self._deliver, self._dated(entry), self._log.life
        if self._rng.random() >= self._world.weather.bad_delivery:
            self._inbox.put_nowait(delivery)
            return
        for _ in range(self._rng.randrange(3)):  # Dropped, delayed past later entries, or repeated.
            self._loop.call_later(self._rng.choice([0, 0.02, 2]), self._inbox.put_nowait, delivery)

    async def _receive(self):
        while True:
            deliver, entry, life = await self._inbox.get()
            await self.awake()
            if life == self._log.life:
                await deliver(entry)

    def trust(self):
        return self._host.trust

    def signing(self, role):
        return self.opening(role)[0]

    def opening(self, role: Role):
        if role not in self._keys:
            raise Refusal("file.missing", "This host has no such key.", "")
        return self._keys[role]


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
