"""The gateway as a command, on the folder that `topology` writes for it."""

import re
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.deployment import Clinic, eventually
from tests.support.network import Host, Network

TOKEN = "a-token-that-is-long-enough"


@pytest.mark.slow
async def test_over_tls_with_one_key_it_answers_503_while_the_log_is_down_and_a_repeat_saves_once(
    tmp_path, nats_server
):
    with Network(tmp_path) as network:
        network.topology["gateways"] = {"api": {"address": "127.0.0.1", "tokens": {"crm": "${CRM_TOKEN}"}}}
        await network.lay_out().start_servers()
        network.serve()
        host, (hub,) = network.enter_context(Host(network.out / "api")), network.hub
        assert sorted(path.name for path in (host.folder / "keys").iterdir()) == ["run-keys.secret", "submitter.pem"]
        command = ["gateway", network.parent, "--port=0", "--tls-cert=tls/cert.pem", "--tls-key=tls/key.pem"]
        host.env["CRM_TOKEN"] = "short"
        assert "gateway.bad_token" in host.cli(*command, expect=2).stderr
        host.env["CRM_TOKEN"] = TOKEN
        gateway = host.until_ready(host.start(*command))
        crm = httpx.Client(
            base_url=re.search(r"https://\S+", gateway.output.read_text())[0],
            headers={"Authorization": f"Bearer {TOKEN}"},
            verify=ssl.create_default_context(cafile=host.folder / "tls/ca.pem"),
            timeout=200,
            trust_env=False,
        )
        network.enter_context(crm)

        def start(key):
            headers = {"Idempotency-Key": key, "Prefer": "wait=150"}
            return crm.post("/v1/processes/referral/runs", json=Clinic.params(referral_no=key), headers=headers)

        hub.kill_server()
        with ThreadPoolExecutor() as pool:
            for down in [pool.submit(start, "R-1"), pool.submit(crm.get, f"/v1/runs/{'0' * 32}")]:
                assert (down.result().status_code, down.result().json()["code"]) == (503, "nats.unavailable")
                assert down.result().headers["Retry-After"]
            hub.start_server()
            repeat = eventually(lambda: (reply := start("R-1")).status_code != 503 and reply)
            assert (repeat.status_code, repeat.json()["outcome"]) == (202, "VERIFIED")
            assert (len(network.emr.saves_received), len(network.billing.saves_received)) == (1, 1)

            network.services[network.office].kill()
            waiting = pool.submit(start, "R-2")
            eventually(lambda: len(network.emr.saves_received) == 2)
            gateway.send_signal(signal.SIGTERM)
            assert (waiting.result().status_code, waiting.result().json()["outcome"]) == (202, None)
        assert gateway.wait(60) == 0
        assert "knee" not in gateway.output.read_text() and TOKEN not in gateway.output.read_text()
