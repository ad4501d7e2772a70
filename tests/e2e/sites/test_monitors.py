"""A monitor's generated login, used as any NATS client would use it."""

import asyncio
import json

import pytest

from handfast import api
from handfast.services.nats.jetstream import KEYS_STREAM, LOG_STREAM
from handfast.services.nats.monitor_rights import NOTICE_SUBJECTS, NOTICES_STREAM
from tests.support.deployment import Clinic
from tests.support.network import Network


async def about(run_id, next_message):
    async with asyncio.timeout(60):
        while run_id not in (text := (await next_message()).data.decode()):
            pass
    return text


async def test_a_monitor_hears_of_a_halt_at_a_site_live_and_from_the_stream(running):
    async with await running.pager() as client, running.portal.connect() as session:
        live = await client.subscribe(NOTICE_SUBJECTS)
        await client.flush()
        status = await api.run(session, running.parent, Clinic.params(mrn="nobody-here"))
        heard = await about(status.run_id, lambda: live.next_msg(timeout=60))
        kept = await client.jetstream().pull_subscribe(NOTICE_SUBJECTS, "pager", NOTICES_STREAM)

        async def fetch():
            (message,) = await kept.fetch(timeout=60)
            await message.ack_sync(timeout=60)
            return message

        assert json.loads(await about(status.run_id, fetch)) == json.loads(heard)
    assert status.steps[0].code in heard
    assert "nobody-here" not in heard


async def test_a_monitor_has_no_other_right(running):
    denied = []

    async def note(error):
        denied.append(str(error))

    subjects = [
        f"$JS.API.STREAM.MSG.GET.{LOG_STREAM}",
        f"$JS.API.STREAM.MSG.GET.{KEYS_STREAM}",
        f"$JS.API.CONSUMER.CREATE.{LOG_STREAM}",
        f"$JS.API.STREAM.DELETE.{NOTICES_STREAM}",
        f"hf._.stop.{'0' * 32}._",
        "handfast.notices.heartbeat._",
    ]
    async with await running.pager(error_cb=note) as client:
        for subject in subjects:
            await client.publish(subject)
        await client.subscribe("hf.>")
        await client.request(f"$JS.API.CONSUMER.INFO.{NOTICES_STREAM}.any", timeout=30)
    assert len(denied) == len(subjects) + 1


@pytest.mark.slow
async def test_the_hub_erases_runs_where_the_topology_sets_a_retention_period(tmp_path, nats_server):
    with Network(tmp_path, erase_after_days=0.00001) as network:
        await network.lay_out().start_servers()
        network.serve()
        async with network.desk.connect() as session, session.open_log() as host, asyncio.timeout(200):
            status = await api.run(session, network.parent, Clinic.params())
            keys_at = (await host.node.follower.run(status.run_id)).request.body.keys_at
            while await host.store.get_keys(keys_at) is not None:
                await asyncio.sleep(0.2)
        assert (await network.audit()).findings == []
