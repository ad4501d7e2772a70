"""Notices, from the log to the stream that monitors read."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nats
import pytest

from handfast import api
from handfast.contracts.keys import dsse_message, is_signed
from handfast.contracts.policy import Terms
from handfast.demo import apps
from handfast.events.log import bodies
from handfast.events.log.slots import Slot
from handfast.events.log.store import Unavailable
from handfast.events.views import notices
from handfast.services.nats.monitor_rights import NOTICES_STREAM
from handfast.services.nats.notice_stream import NoticeStream
from tests.support.faults import jetstream, until
from tests.support.history import History
from tests.support.monitors import monitor_login, stored_notices, watching
from tests.support.restores import forget

DOCS = Path(__file__).parents[3] / "docs"
HANDLED_OUTSIDE = bodies.Resolved(finding="handled_outside")


def of_kind(messages, kind):
    return [json.loads(message.data) for message in messages if f".{kind}." in message.subject]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        (lambda log: (log.save("intake"), log.save("posting")), []),
        (lambda log: log.withhold("intake"), [("halt", "intake", "identity.not_found")]),
        (lambda log: (log.save("intake"), log.record(None, bodies.Stopped())), [("halt", "posting", "run.cancelled")]),
        (lambda log: log.junk("intake", Slot.PERMIT), [("halt", "intake", "log.rejected_entry")]),
        (lambda log: log.junk("intake", Slot.CLAIM), [("reconciliation", "intake", "log.rejected_entry")]),
        (
            lambda log: (log.save("intake"), log.announce(bodies.Restored())),
            [("reconciliation", "posting", "log.restored")],
        ),
        (
            lambda log: (log.save("intake", verdict="refuted"), log.reconcile("intake", "saved")),
            [("reconciliation", "intake", "check.refuted"), ("resolution", "intake", "resolution.saved")],
        ),
        (
            lambda log: (log.withhold("intake"), log.record("intake", HANDLED_OUTSIDE, mark="1")),
            [("halt", "intake", "identity.not_found"), ("resolution", "intake", "resolution.handled_outside")],
        ),
        (
            lambda log: (log.junk("intake", Slot.CLAIM), log.record("intake", HANDLED_OUTSIDE, mark="1")),
            [
                ("reconciliation", "intake", "log.rejected_entry"),
                ("resolution", "intake", "resolution.handled_outside"),
            ],
        ),
        (
            lambda log: (log.request(terms=Terms()), log.ask("intake"), log.withhold("intake", "approval.expired")),
            [("approval", "intake", "approval.waiting"), ("halt", "intake", "approval.expired")],
        ),
    ],
)
def test_notices_are_the_same_as_they_happen_and_when_derived_later(story, expected):
    live = []

    class Followed(History):
        def store(self, entry):
            result = super().store(entry)
            live.extend(notices.of_run(self.run, result.seq - 1) if self.run else ())
            return result

    log = Followed()
    log.request()
    story(log)
    log.receipt()
    log.record(None, bodies.Erased(), mark="1")
    assert [(notice.data.kind, notice.data.step, notice.data.code) for notice in live] == expected
    assert list(notices.of_run(log.run, 0)) == live


async def test_a_monitor_hears_each_kind(clinic):
    clinic.configure(overdue_after=2)
    clinic.edit("posting", "settle: 1", "settle: 0")
    async with clinic.connect() as session, watching(session, name="all") as heard:
        assert (await heard.next("heartbeat")).code == "heartbeat"

        stalled = await api.submit(session, clinic.parent, clinic.params(mrn="nobody"))
        overdue = await heard.next("overdue")
        assert (overdue.run_id, overdue.step, overdue.system) == (stalled, "intake", "emr")
        assert "the admission service" in overdue.cause
        expiring = {(await heard.next("expiry")).admission_id for _ in range(2)}
        assert expiring == {clinic.admission_id("intake"), clinic.admission_id("posting")}

        halted = await api.wait(session, stalled)
        halt = await heard.next("halt")
        assert (halt.run_id, halt.process, halt.code) == (halted.run_id, "referral", halted.steps[0].code)

        clinic.billing.behaviour = apps.lies
        doubted = await api.run(session, clinic.parent, clinic.params())
        doubt = await heard.next("reconciliation")
        assert (doubt.run_id, doubt.system, doubt.outcome) == (doubted.run_id, "billing", "RECONCILIATION_REQUIRED")
        await api.reconcile(session, doubted.run_id, "posting", "not_saved")
        assert (await heard.next("resolution")).code == "resolution.not_saved"
        clinic.billing.behaviour = apps.behaves
        await api.resume(session, doubted.run_id)
        resumed = await heard.next("resolution")
        assert (resumed.run_id, resumed.code) == (doubted.run_id, "resolution.resumed")

        gated = await api.run(session, clinic.parent, clinic.params(referral_no="R-2"), approval_mode="each_item")
        assert (await heard.next("approval")).run_id == gated.run_id

        async with jetstream(clinic) as js:
            await js.publish(f"hf._.erasure.{gated.run_id}._=junk", b"junk")
        assert (await heard.next("rejected")).run_id == gated.run_id

        keys = json.loads(clinic.trust.read_text())["keys"]
        for message in await stored_notices(clinic):
            key = keys[message.headers["Handfast-Key-Id"]]
            signed = dsse_message("application/cloudevents+json", message.data)
            assert key["role"] == "receipt"
            assert is_signed(key["public_key"], signed, message.headers["Handfast-Signature"])


async def test_a_notice_lost_between_the_event_and_the_stream_is_posted_after_a_restart(clinic, monkeypatch):
    async def lost(*_):
        raise Unavailable("the service died here")

    before = await clinic.run(mrn="nobody")
    with monkeypatch.context() as patch:
        patch.setattr(NoticeStream, "post", lost)
        async with clinic.connect() as session:
            missed = await api.run(session, clinic.parent, clinic.params(mrn="no one"))
            host = next(iter(session.hosts.values()))
            await host.workers["receipt"][0].service.checkpoint()  # So a restart does not fold that run again.
            assert [halt["data"]["run_id"] for halt in of_kind(await stored_notices(clinic), "halt")] == [before.run_id]

    posted, post = [], NoticeStream.post
    monkeypatch.setattr(
        NoticeStream, "post", lambda stream, notice, key: posted.append(notice) or post(stream, notice, key)
    )
    async with clinic.connect() as session, watching(session, name="late") as heard:
        assert [(await heard.next("halt")).run_id for _ in range(2)] == [before.run_id, missed.run_id]
        await until(lambda: posted[-1].data.kind == "heartbeat")
        assert [notice.data.kind for notice in posted[:2]] == ["halt", "heartbeat"]  # Nothing old is said again.
        first_ids = [halt["id"] for halt in of_kind(await stored_notices(clinic), "halt")]
        async with jetstream(clinic) as js:
            await js.delete_stream(NOTICES_STREAM)

    async with clinic.connect() as session, watching(session, name="late") as heard:
        await heard.next("heartbeat")
        assert [halt["id"] for halt in of_kind(await stored_notices(clinic), "halt")] == first_ids


async def test_two_replicas_store_one_notice(clinic):
    async with clinic.connect() as one, watching(one), clinic.connect() as other:
        await api.run(other, clinic.parent, clinic.params(mrn="nobody"))
        for session in (one, other):
            host = next(iter(session.hosts.values()))
            await host.node.follower.catch_up()
            await host.notifier.flush()
        stored = await stored_notices(clinic)
    assert [len(of_kind(stored, kind)) for kind in ("halt", "expiry", "heartbeat")] == [1, 2, 1]


async def test_a_heartbeat_that_no_receipt_key_signed_is_not_believed(deployment):
    async with deployment.connect() as session, watching(session, name="any") as heard, jetstream(deployment) as js:
        await heard.next("heartbeat")
        host = next(iter(session.hosts.values()))
        stream, trust = NoticeStream(await host.bus.application()), host.node.ledger.trust
        assert (await stream.last_heartbeat(trust)).data.seq == 0
        (beat,) = await stored_notices(deployment)
        headers = {name: value for name, value in beat.headers.items() if name.startswith("Handfast")}
        await js.publish(beat.subject, beat.data.replace(b'"seq":0', b'"seq":9'), headers=headers)
        assert await stream.last_heartbeat(trust) is None


async def test_the_documented_monitor_gets_a_halt_that_happened_while_it_was_offline(clinic):
    script = DOCS / "examples/monitor.py"
    assert script.read_text() in (DOCS / "operator/monitoring.md").read_text()

    async def hear(lines):
        login = monitor_login(clinic)
        command = [sys.executable, script, login["url"], login["user"], login["password"]]
        with (clinic.folder / "heard.txt").open("w+") as output, subprocess.Popen(command, stdout=output) as monitor:
            try:
                await until(lambda: Path(output.name).read_text().count("\n") >= lines)
            finally:
                monitor.kill()
        return Path(output.name).read_text().splitlines()

    async with clinic.connect() as session, watching(session):
        assert await hear(1) == ["listening"]
    halted = await clinic.run(mrn="nobody")
    async with clinic.connect() as session:
        await api.statuses(session)
        assert await hear(2) == ["listening", f"{halted.run_id} intake {halted.steps[0].code}"]


async def test_a_monitor_has_rights_to_nothing_else(deployment):
    async with deployment.connect() as session, watching(session):
        login, refused = monitor_login(deployment), []

        async def on_error(error):
            refused.append(str(error))

        monitor = await nats.connect(login["url"], user=login["user"], password=login["password"], error_cb=on_error)
        slot = "hf._.revocation._._=1"
        forbidden = [
            slot,
            "handfast.notices.halt._",
            "$JS.API.STREAM.MSG.GET.HANDFAST_KEYS",
            "$JS.API.CONSUMER.CREATE.HANDFAST.mine",
            "$JS.API.STREAM.PURGE.HANDFAST_NOTICES",
        ]
        await monitor.publish(f"$JS.API.CONSUMER.INFO.{NOTICES_STREAM}.any", reply=slot)
        await monitor.jetstream().pull_subscribe("handfast.notices.>", durable="any", stream=NOTICES_STREAM)
        await monitor.subscribe("hf.>")
        for subject in forbidden:
            await monitor.publish(subject, b"{}")
        await until(lambda: len(refused) == len(forbidden) + 1)
        await monitor.close()
        assert all("permissions violation" in complaint for complaint in refused)
        assert await api.export(session, deployment.folder / "log.jsonl") == 0


async def test_a_replaced_log_is_reported_from_its_start_though_the_notices_survived(clinic):
    await clinic.run(mrn="nobody")
    await clinic.run(mrn="no one")
    (stream,) = clinic.data_dir.glob("nats/jetstream/*/streams/HANDFAST")
    shutil.rmtree(stream)
    forget(clinic, "seen")
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params(mrn="nobody"))
        async with session.open_log("admission", "verifier") as host:
            await session.wait_until(host, run_id, lambda run: run.statement is not None)
        async with watching(session, name="any", kinds=["halt"]) as heard:
            assert [(await heard.next("halt")).run_id for _ in range(3)][-1] == run_id


async def test_an_unsafe_log_is_an_alert_in_place_of_the_heartbeat(deployment):
    async with deployment.connect() as session, watching(session, name="any") as heard, jetstream(deployment) as js:
        await heard.next("heartbeat")
        host = next(iter(session.hosts.values()))
        await js.update_stream((await js.stream_info("HANDFAST")).config.evolve(max_msgs=1000))
        await until(lambda: host.node.follower.trouble)
        last_beat = host.notifier.last_heartbeat
        await host.notifier.flush()
        assert (await heard.next("alert")).code == "log.unsafe_config"
        assert host.notifier.last_heartbeat == last_beat
