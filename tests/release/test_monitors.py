"""A monitor of the release, on the notices that today's services send."""

import json

import pytest

from handfast.contracts.keys import PrivateKey
from handfast.events.views.notices import of_trouble
from handfast.events.views.troubles import Trouble
from handfast.services.nats.notice_stream import NoticeStream
from tests.support.faults import until
from tests.support.servers import plain_server


@pytest.mark.slow
async def test_a_released_watch_reads_a_troubles_alert_and_its_recovery(deployment, released):
    trouble = Trouble(code="system.down", about="emr", system="emr", cause="It is down.")
    with plain_server(deployment):
        async with deployment.connect() as session, session.open_log() as host:
            await host.store.create_notices()
            stream = NoticeStream(await host.bus.application())
            for is_over in (False, True):
                await stream.post(of_trouble(trouble, host.node.now(), 0, is_over=is_over), PrivateKey.generate())
        watch = released.on(deployment).start("watch", "--name", "old", "--json")
        await until(lambda: "recovery" in watch.output.read_text())
    heard = [json.loads(line)["data"] for line in watch.output.read_text().splitlines() if line.startswith("{")]
    assert [(data["kind"], data["code"], "about" in data) for data in heard] == [
        ("alert", "system.down", False),
        ("recovery", "system.down", False),
    ]
