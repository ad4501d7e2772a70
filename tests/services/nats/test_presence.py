"""What is made of beats, which nobody signs."""

import json

from handfast.services.nats.presence import Presence, our_beat
from tests.support.faults import until


async def test_junk_is_dropped_and_a_site_is_believed_only_about_its_own(deployment):
    claims = [("log.full", "the log"), ("system.down", "billing"), ("of.a.later.release", "x"), ("system.down", "emr")]
    troubles = [{"code": code, "about": about, "cause": "\x1b[2J" + "x" * 5000} for code, about in claims]
    beat = json.dumps(our_beat(serves=True).model_dump() | {"troubles": troubles, "later": 1}).encode()
    async with deployment.connect() as session, session.open_log() as host:
        presence = Presence(host.bus)
        async with presence.listening():
            for sender, data in [
                ("verifier.emr", b""),
                ("verifier.emr", b"[]"),
                ("cook.emr", beat),
                ("verifier.<b>", beat),
            ]:
                await host.bus.connection.publish(f"handfast.presence.{sender}", data)
            await host.bus.connection.publish("handfast.presence.executor.emr", beat)
            await until(presence.live)
    assert [heard[:2] for heard in presence.live()] == [("executor", "emr")]
    (believed,) = presence.troubles()
    assert believed.name == ("system.down", "emr") and believed.cause.isprintable() and len(believed.cause) < 700
