"""What newer NATS servers allow, that would reopen a slot or lose an entry."""

import asyncio
import json

import pytest

from handfast import api
from handfast.services.nats.jetstream import KEY_HEADER, LOG_STREAM, SIGNATURE_HEADER
from tests.support.faults import jetstream
from tests.support.servers import current_nats_server

EXPECTED = "Nats-Expected-Last-Subject-Sequence"


@pytest.fixture
def current(clinic):
    clinic.configure(nats_server=str(current_nats_server()))
    return clinic


async def publish_raw(js, subject, header_lines, data):
    """nats-py's own publish cannot send one header twice."""
    headers = "\r\n".join(["NATS/1.0", *header_lines, "", ""]).encode()
    await js._nc._send_command(
        b"HPUB %b %d %d\r\n%b%b\r\n" % (subject.encode(), len(headers), len(headers + data), headers, data)
    )
    await js._nc.flush()


def about_another_subject(seq):
    return [f"{EXPECTED}: 0", f"{EXPECTED}-Subject: hf._.alert._._=empty"]


def given_twice(seq):
    return [f"{EXPECTED}: {seq}", f"{EXPECTED}: 0"]


@pytest.mark.parametrize(
    ("server", "trick"),
    [pytest.param("current", about_another_subject, marks=pytest.mark.slow), ("clinic", given_twice)],
)
async def test_a_copy_of_a_request_that_seems_to_be_first_in_its_slot_starts_nothing(request, clinic, server, trick):
    request.getfixturevalue(server)
    done = await clinic.run()
    async with clinic.connect() as session, session.open_log("receipt") as host:
        await host.workers["receipt"][0].service.checkpoint()  # Who starts from here has never heard of the run.
    async with clinic.connect() as session, session.open_log("admission", "executor", "verifier", "receipt") as host:
        async with jetstream(clinic) as js:
            first = await js.get_last_msg(LOG_STREAM, f"hf._.request.{done.run_id}._")
            signed = [f"{name}: {first.headers[name]}" for name in (KEY_HEADER, SIGNATURE_HEADER)]
            await publish_raw(js, first.subject, [*trick(first.seq), *signed], first.data)
            async with asyncio.timeout(20):
                while (copy := await js.get_last_msg(LOG_STREAM, first.subject)).seq == first.seq:
                    await asyncio.sleep(0.05)
        await host.node.follower.reach(copy.seq)
        assert host.node.ledger.live_ids == []
        status = await api.status(session, done.run_id)
        assert (status.outcome, f"Entry {copy.seq} is rejected" in status.alerts[0].cause) == ("VERIFIED", True)
    assert len(clinic.emr.saves_received) == 1


@pytest.mark.slow
async def test_a_stream_that_acknowledges_before_it_syncs_is_refused(current):
    async with current.connect() as session:
        await api.statuses(session)
        async with jetstream(current) as js:
            ask = js._nc.request
            config = json.loads((await ask(f"$JS.API.STREAM.INFO.{LOG_STREAM}", timeout=10)).data)["config"]
            await js.delete_stream(LOG_STREAM)
            lax = json.dumps(config | {"persist_mode": "async"}).encode()
            assert b'"persist_mode":"async"' in (await ask(f"$JS.API.STREAM.CREATE.{LOG_STREAM}", lax, 10)).data
        with pytest.raises(api.Refusal, match="because of its persist_mode"):
            await current.run()
    assert current.emr.saves_received == []
