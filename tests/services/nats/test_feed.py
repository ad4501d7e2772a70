"""The feed by itself, on a real server."""

import asyncio
import subprocess
import sys

import pytest

from handfast.events.log.signing import Entry
from handfast.services.nats.feed import LogFeed
from handfast.services.nats.jetstream import JetStreamStore
from tests.support.faults import until

OURS, THEIRS = "a" * 32, "b" * 32


@pytest.fixture
async def store(deployment):
    async with deployment.connect() as session, session.open_log() as host:
        yield host.store


async def put(store, run_id, mark, data=b""):
    return await store.append(Entry(0, f"hf._.alert.{run_id}._={mark}", "key", "signature", data))


def into(heard):
    async def deliver(entry):
        heard.append(entry.seq)

    return deliver


async def test_a_feed_of_some_subjects_brings_those_alone_past_any_number_of_acknowledgements(store):
    heard, ours, losses = [], [], []
    feed = LogFeed(store, [f"hf.*.*.{OURS}.*", "hf._.revocation._.*"], lambda: losses.append(1))
    await feed.restart(1, into(heard))
    for start in range(0, 600, 100):
        ours += await asyncio.gather(*(put(store, OURS, mark) for mark in range(start, start + 100)))
        await put(store, THEIRS, start)
    await until(lambda: len(heard) >= len(ours))
    assert (heard, losses) == (sorted(ours), [])


async def test_after_a_lost_delivery_a_feed_says_so_and_brings_nothing_until_it_is_restarted(store):
    heard, losses = [], []
    feed = LogFeed(store, [f"hf.*.*.{OURS}.*"], lambda: losses.append(1))
    await feed.restart(1, into(heard))
    feed._subscription._pending_bytes_limit = 1000  # nats-py drops what is over it, as for a slow reader.
    seqs = [await put(store, OURS, mark, data) for mark, data in enumerate([b"", b"x" * 2000, b"", b""])]
    await until(lambda: losses)
    assert (heard, losses) == (seqs[:1], [1])
    await feed.restart(seqs[1], into(heard))
    await until(lambda: heard == seqs)


def test_a_command_connects_without_faststream(deployment):
    program = """
import asyncio, sys
from handfast import api
async def main():
    async with api.connect(sys.argv[1]) as session:
        print(await api.statuses(session), "nats" in sys.modules, "faststream" in sys.modules)
asyncio.run(main())
"""
    ran = subprocess.run([sys.executable, "-c", program, deployment.config], capture_output=True, text=True, check=True)
    assert ran.stdout.split() == ["[]", "True", "False"]


async def test_in_a_run_a_site_asks_the_hub_for_its_keys_once_and_for_its_claims_acknowledgements(clinic, monkeypatch):
    clinic.serve("admission", "receipt")
    async with clinic.connect() as session, session.open_log() as site:
        await site.start(["executor", "verifier"])
        await clinic.run(referral_no="first")  # The executor enrols, and looks at its journal.
        asked, request = [], site.bus.connection.request

        def noting(subject, *arguments, **options):
            asked.append(subject)
            return request(subject, *arguments, **options)

        monkeypatch.setattr(site.bus.connection, "request", noting)
        assert (await clinic.run()).outcome == "VERIFIED"
    acknowledged = [subject.split(".")[2] for subject in asked if subject.startswith("hf.")]
    assert acknowledged == ["claim"] * 2
    assert [subject for subject in asked if "MSG.GET" in subject] == ["$JS.API.STREAM.MSG.GET.HANDFAST_KEYS"]


async def test_an_entry_that_is_lost_unacknowledged_is_offered_again(clinic, monkeypatch):
    send, lost = JetStreamStore.send, []

    async def losing(store, entry):
        if ".action." in entry.subject and not lost:
            lost.append(entry)
        else:
            await send(store, entry)

    monkeypatch.setattr(JetStreamStore, "send", losing)
    assert (await clinic.run()).outcome == "VERIFIED"
    async with clinic.connect() as session, session.open_log() as host:
        assert (await host.store.first(lost[0].subject)).data == lost[0].data
    assert len(clinic.emr.saves_received) == 1
