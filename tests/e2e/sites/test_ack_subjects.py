"""From 2.14 a server can put its domain and account in ack and flow control subjects. Rights allow both forms."""

import asyncio
import json

import pytest
from nats.js import api as jetstream

from handfast import api
from handfast.services.nats.jetstream import LOG_STREAM
from handfast.services.nats.monitor_rights import NOTICE_SUBJECTS, NOTICES_STREAM
from tests.support.deployment import Clinic
from tests.support.network import Network
from tests.support.servers import current_nats_server

pytestmark = pytest.mark.slow

TOKENS = {False: 9, True: 11}


@pytest.fixture(scope="module", params=[False, True], ids=["v1", "v2"])
def flagged(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patched, Network(tmp_path_factory.mktemp("network")) as network:
        patched.setenv("HANDFAST_NATS_SERVER", str(current_nats_server()))
        network.lay_out().v2 = request.param
        for conf in network.out.glob("*/nats.conf"):
            settings = json.loads(conf.read_text().partition("\n")[2])
            conf.write_text(json.dumps(settings | {"feature_flags": {"js_ack_fc_v2": request.param}}))
        asyncio.run(network.start_servers())
        yield network


async def publish(network, subject, count, size=0):
    async with await network.hub[0].client("receipt") as client:
        for number in range(count):
            await client.jetstream().publish(f"{subject}{number}", b"x" * size, timeout=30)


async def test_a_run_crosses_the_sites(flagged):
    flagged.serve()
    async with flagged.portal.connect() as session:
        assert (await api.run(session, flagged.parent, Clinic.params())).outcome == "VERIFIED"
    for process in flagged.services.values():
        process.kill()


@pytest.mark.parametrize("login", ["pager", "desk"])
async def test_a_monitors_ack_counts(flagged, login):
    await publish(flagged, "handfast.notices.halted.", 1)
    async with await (flagged.pager() if login == "pager" else flagged.desk.client()) as client:
        kept = await client.jetstream().pull_subscribe(NOTICE_SUBJECTS, login, NOTICES_STREAM)
        (message,) = await kept.fetch(timeout=30)
        assert len(message.reply.split(".")) == TOKENS[flagged.v2]
        await message.ack_sync(timeout=10)
        assert (await kept.consumer_info()).ack_floor.stream_seq == message.metadata.sequence.stream


async def test_neither_form_lets_a_monitor_ack_for_the_log(flagged):
    denied = []

    async def note(error):
        denied.append(str(error))

    subjects = [f"$JS.ACK.{LOG_STREAM}.any.{NOTICES_STREAM}.1.1.1.1", f"$JS.ACK._.hash.{LOG_STREAM}.any.1.1.1.1.1"]
    async with await flagged.pager(error_cb=note) as client:
        for subject in subjects:
            await client.publish(subject)
        await client.request(f"$JS.API.CONSUMER.INFO.{NOTICES_STREAM}.any", timeout=30)
    assert len(denied) == len(subjects)


@pytest.mark.parametrize(("host", "service"), [("hub1", "admission"), ("clinic", "executor")])
@pytest.mark.parametrize("paced_by", ["acks", "flow-control"])
async def test_a_service_at_the_hub_or_behind_a_leaf_link_keeps_its_feed_going(flagged, host, service, paced_by):
    """Either way, the server stops sending well before the end unless it hears back."""
    await publish(flagged, f"hf._.alert._._={host}-{paced_by}-", 20, 500_000)
    async with await flagged.hosts[host].client(service) as client, asyncio.timeout(60):
        js, feed = client.jetstream(timeout=30), await client.subscribe(client.new_inbox())
        end = (await js.stream_info(LOG_STREAM)).state.last_seq
        pacing = {"max_ack_pending": 2}
        if paced_by == "flow-control":
            pacing = {"ack_policy": jetstream.AckPolicy.NONE, "flow_control": True, "idle_heartbeat": 5}
        start = {"deliver_policy": jetstream.DeliverPolicy.BY_START_SEQUENCE, "opt_start_seq": end - 19}
        await js.add_consumer(LOG_STREAM, jetstream.ConsumerConfig(deliver_subject=feed.subject, **start, **pacing))
        received, answered = 0, set()
        while received < 20:
            message = await feed.next_msg(timeout=30)
            received += bool(message.data)
            if message.reply and (paced_by == "acks" or not message.data):
                answered.add(message.reply.split(".")[1])
                await client.publish(message.reply)
    assert answered == {"ACK" if paced_by == "acks" else "FC"}
