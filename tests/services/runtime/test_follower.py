import asyncio

from handfast.events.log.signing import Entry
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.worker import background
from tests.support.history import trust

ENTRIES = [Entry(seq, "junk", "", "", b"") for seq in (1, 2, 3)]


class ManualFeed:
    """An empty store, whose subscriptions deliver what the test hands them."""

    version, freed = 1, 0

    def __init__(self):
        self.subscriptions = asyncio.Queue()

    async def end(self):
        await asyncio.sleep(0)
        return 0

    async def last(self, pattern):
        return None

    async def restart(self, start, deliver):
        self.subscriptions.put_nowait(deliver)


async def test_the_backlog_of_an_earlier_subscription_does_not_break_the_next():
    feed, trusted = ManualFeed(), trust()
    follower = Follower(feed, feed, lambda: trusted)
    await follower.start()
    old = await feed.subscriptions.get()
    await old(ENTRIES[1])
    assert not follower.in_touch  # A gap in the current subscription does break it.

    async with asyncio.timeout(60), background(follower.keep_up()):
        while feed.subscriptions.empty():  # One of these waits for its turn while the feed restarts.
            await old(ENTRIES[2])
            await asyncio.sleep(0)
        await old(ENTRIES[2])
        assert follower.in_touch

        new = await feed.subscriptions.get()
        for entry in ENTRIES:
            await new(entry)
        assert follower.ledger.position == 3
