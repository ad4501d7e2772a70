import base64
import hashlib
import hmac
import json
from datetime import UTC, datetime

import pytest

from handfast import api
from handfast.events.log.store import Unavailable
from handfast.events.views.notices import heartbeat
from handfast.operations.runs.webhook import Webhook
from handfast.services.nats.bus import Bus
from handfast.services.nats.subscription import Subscription
from handfast.services.site.config import Login
from tests.support.faults import jetstream, until
from tests.support.monitors import monitor_login, receiver, watching
from tests.support.web import Web

KEY = b"a secret of thirty-two bytes!!!!"
SECRET = "whsec_" + base64.b64encode(KEY).decode()


async def test_watch_prints_json_and_forwards_with_a_signature_until_it_is_taken(clinic):
    clinic.env["HANDFAST_WEBHOOK_SECRET"] = SECRET
    with receiver(500, 302) as hook:
        watch = clinic.until_ready(clinic.start("watch", "--json", "--kind", "halt", "--webhook", f"{hook.url}/t0ken"))
        halted = await clinic.run(mrn="nobody")
        await until(lambda: len(hook.posts) == 3)
        watch.terminate()
        assert watch.wait(60) == 0

    printed = watch.output.read_text()
    (notice,) = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert (notice["subject"], notice["data"]["run_id"]) == ("handfast.notices.halt.emr", halted.run_id)
    assert "t0ken" not in printed
    for headers, body in hook.posts:
        signed = f"{notice['id']}.{headers['webhook-timestamp']}.".encode() + body
        expected = "v1," + base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
        assert (json.loads(body), headers["webhook-id"], headers["webhook-signature"]) == (
            notice,
            notice["id"],
            expected,
        )


async def test_watch_pulls_into_the_inbox_of_its_own_login(deployment):
    async with deployment.connect() as session, watching(session), jetstream(deployment) as js:
        pulls = await js._nc.subscribe("$JS.API.CONSUMER.MSG.NEXT.HANDFAST_NOTICES.*")
        assert (await pulls.next_msg(timeout=60)).reply.startswith("_INBOX.handfast.")


async def test_a_watch_whose_connection_is_closed_says_so_and_leaves_cleanly(deployment):
    async with deployment.connect() as session, session.open_log("receipt") as host:
        await host.notifier.flush()
        login = monitor_login(deployment)
        bus = Bus((login["url"],), Login(user=login["user"], password=login["password"]), None)

        async def close(notice):
            await bus.connection.close()

        async with bus.running():
            subscription = Subscription(await bus.application(), "desk")
            await subscription.open()
            with pytest.raises(Unavailable):
                await subscription.deliver_next(close)
        with pytest.raises(api.Refusal, match=r"nats\.closed"):
            bus.check_connected()


@pytest.mark.slow
async def test_a_named_monitor_with_no_keys_filters_and_goes_on_from_where_it_was(clinic):
    clinic.billing.sql("delete from accounts where patient_id = 'P-7002'")
    async with clinic.connect() as session:
        at_emr = await api.run(session, clinic.parent, clinic.params(mrn="nobody"))
        login = monitor_login(clinic)
        settings = {"nats": [login["url"]], "credentials": {name: login[name] for name in ("user", "password")}}
        elsewhere = clinic.write("elsewhere/deploy.yaml", json.dumps(settings | {"systems": {}}))

        async with api.connect(elsewhere) as monitor:
            async with watching(monitor, name="desk", kinds=["halt"]) as heard:
                assert (await heard.next("halt")).run_id == at_emr.run_id
                await api.statuses(session)
            at_billing = await api.run(session, clinic.parent, clinic.params(mrn="00124"))
            async with watching(monitor, name="billing", systems=["billing"], processes=["referral"]) as heard:
                assert (await heard.next("halt")).run_id == at_billing.run_id
                assert {notice.data.system for notice in heard} <= {"billing", None}

            async def fail(notice):
                if notice.data.run_id == at_billing.run_id:
                    raise OSError("the pager is down")

            with pytest.raises(OSError, match="pager"):
                await api.watch(monitor, fail, name="desk", kinds=["halt"])
            async with watching(monitor, name="desk", kinds=["halt"]) as heard:
                assert (await heard.next("halt")).run_id == at_billing.run_id

            async with watching(monitor, name="other", processes=["another"]) as heard:
                await next(iter(session.hosts.values())).notifier.flush()
                while (await heard.next("heartbeat")).seq == 0:
                    pass
                assert {notice.data.kind for notice in heard} <= {"heartbeat"}


@pytest.mark.parametrize(
    ("options", "code"), [({"kinds": ["halts"]}, "watch.unknown_kind"), ({"name": "a.>"}, "watch.bad_name")]
)
async def test_a_bad_filter_or_name_is_refused(deployment, options, code):
    async with deployment.connect() as session:
        with pytest.raises(api.Refusal, match=code):
            await api.watch(session, print, **options)


@pytest.mark.parametrize(
    ("url", "secret", "code"),
    [
        ("127.0.0.1/hook", SECRET, "bad_url"),
        ("http://127.0.0.1:99999", SECRET, "bad_url"),
        ("http://127.0.0.1/hook", "", "bad_secret"),
        ("http://127.0.0.1/hook", "not base64 é", "bad_secret"),
    ],
)
def test_a_bad_webhook_is_refused(url, secret, code):
    with pytest.raises(api.Refusal, match=code):
        Webhook(url, secret)


async def test_a_webhook_heeds_the_login_in_its_url_and_the_proxy_variables(web, monkeypatch):
    now = datetime.now(UTC)
    with Web() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for exempt in ("", "127.0.0.1"):
            monkeypatch.setenv("no_proxy", exempt)
            async with Webhook(web.url.replace("//", "//ann:p%40ss@") + "/a%3Ab", SECRET) as webhook:
                await webhook.send(heartbeat(now, 0, None, now))
    sent = [(request.target, request.headers["Authorization"]) for request in (*proxy.requests, *web.requests)]
    assert sent == [(f"{web.url}/a%3Ab", "Basic YW5uOnBAc3M="), ("/a%3Ab", "Basic YW5uOnBAc3M=")]


async def test_a_webhook_that_is_gone_stops_the_watch():
    now = datetime.now(UTC)
    with receiver(410) as hook, pytest.raises(api.Refusal, match=r"webhook\.gone"):
        async with Webhook(hook.url, SECRET) as webhook:
            await webhook.send(heartbeat(now, 0, None, now))


@pytest.mark.slow
async def test_watch_says_a_halt_in_words(clinic):
    halted = await clinic.run(mrn="nobody")
    watch = clinic.start("watch", "--name", "desk")
    await until(lambda: halted.steps[0].remedy in watch.output.read_text())
    assert f"halt  run {halted.run_id}, referral, intake on emr" in watch.output.read_text()
