"""The Execute client, against a server that plays back what OpenAdapt's reference server answered."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from handfast import api
from handfast.contracts.flow import capability
from handfast.services.site.bundles import Bundle
from tests.support.deployment import outcomes
from tests.support.flow import REFERRALS, flow_intake

pytestmark = pytest.mark.no_settling

PARAMS = {"patient_id": "P-7001", "number": "R-1", "referral_no": "R-1", "amount": "5"}
BINDING = ("qualification_id", "workflow_version", "workflow_digest", "environment_id")
NOT_STARTED = ("NOT_STARTED", None)


class Playback(ThreadingHTTPServer):
    def __init__(self, exchanges, save):
        super().__init__(("127.0.0.1", 0), Handler)
        self.exchanges = {exchange["name"]: exchange for exchange in exchanges}
        self.save, self.ending, self.creation, self.receipt = save, "verified", None, {}
        self.posts, self.unfinished_polls = [], 0

    def answer(self, path, token, posted):
        def recorded(name, **changes):
            response = self.exchanges[name]["response"]
            return response["status"], response["body"] | changes

        if token != "Bearer secret":
            return recorded("no_token")
        if posted is not None:
            self.posts.append(posted)
            self.save(posted["parameters"])
            return recorded(self.creation or f"create_{self.ending}")
        if path == self.exchanges[f"receipt_{self.ending}"]["request"]["path"]:
            return recorded(f"receipt_{self.ending}", **{name: self.posts[-1][name] for name in BINDING} | self.receipt)
        if path != self.exchanges[f"status_{self.ending}"]["request"]["path"]:
            return recorded("unknown_execution")
        if self.unfinished_polls:
            self.unfinished_polls -= 1
            running = recorded(
                f"status_{self.ending}", state="running", terminal_outcome=None, evidence_receipt_id=None
            )
            return (503, {}) if self.unfinished_polls % 2 else running
        return recorded(f"status_{self.ending}")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self, posted=None):
        status, body = self.server.answer(self.path, self.headers["Authorization"], posted)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        self.do_GET(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def log_message(self, *_):
        pass


def configure(clinic, url, token="secret"):
    act = {"url": url, "headers": {"Authorization": f"Bearer {token}"}, "execute": {"environment_id": "environment_a"}}
    emr = {"act": act, "read": {"url": clinic.emr.url, "records": REFERRALS}, "bundles": ["intake"]}
    clinic.configure(systems=yaml.safe_load(clinic.config.read_text())["systems"] | {"emr": emr})


@pytest.fixture
def server(clinic, openadapt):
    flow_intake(clinic)
    with Playback(json.loads((openadapt / "execute/exchanges.json").read_text())["exchanges"], clinic.emr.save) as made:
        threading.Thread(target=made.serve_forever, args=(0.02,), daemon=True).start()
        made.url = f"http://127.0.0.1:{made.server_port}"
        configure(clinic, made.url)
        yield made
        made.shutdown()


async def run(clinic, **changes):
    async with clinic.connect() as session:
        return await api.run(session, clinic.parent, PARAMS | changes)


async def test_it_sends_the_recorded_request_once_and_polls_until_the_end(clinic, server):
    server.unfinished_polls = 3
    status = await run(clinic)
    assert (status.outcome, status.model_calls, server.unfinished_polls) == ("VERIFIED", 0, 0)
    (sent,) = server.posts
    recorded = server.exchanges["create_verified"]["request"]["body"]
    assert (list(sent), list(sent["authorization_context"])) == (
        list(recorded),
        list(recorded["authorization_context"]),
    )
    for constant in ("schema_version", "effect_strength_schema_version", "minimum_effect_strength"):
        assert sent[constant] == recorded[constant]
    assert sent["qualification_id"] == clinic.admission_id("intake")
    assert sent["workflow_digest"] == f"sha256:{Bundle.read(clinic.folder / 'intake').digest}"
    assert sent["parameters"] == {"patient_id": "P-7001", "number": "R-1"}


async def test_a_verified_receipt_is_only_the_servers_word_and_each_run_has_its_own_key(clinic, server):
    server.save = lambda record: None
    halted = await run(clinic)
    assert outcomes(halted) == [("RECONCILIATION_REQUIRED", "check.missing"), NOT_STARTED]
    server.save, server.ending = clinic.emr.save, "uncertain"
    async with clinic.connect() as session:
        await api.reconcile(session, halted.run_id, "intake", "not_saved")
        assert (await api.resume(session, halted.run_id)).outcome == "VERIFIED"
    assert len({post["idempotency_key"] for post in server.posts}) == 2


async def test_a_receipt_that_says_a_model_was_used_leaves_the_run_unverified(clinic, server):
    server.receipt = {"contracts": {"model_used": True}}
    assert (await run(clinic)).outcome == "COMPLETED_UNVERIFIED"


@pytest.mark.parametrize("refusal", ["not_admitted", "same_key_other_body", "short_key"])
async def test_a_refused_request_is_not_sent_again(clinic, server, refusal):
    server.save, server.creation = lambda record: None, refusal
    status = await run(clinic)
    assert outcomes(status) == [("RECONCILIATION_REQUIRED", "check.missing"), NOT_STARTED]
    assert (len(server.posts), "HTTP 4" in status.steps[0].action) == (1, True)


async def test_a_wrong_token_halts_before_effect(clinic, server):
    configure(clinic, server.url, token="wrong")
    assert outcomes(await run(clinic)) == [("HALTED_BEFORE_EFFECT", "action.unreachable"), NOT_STARTED]


async def test_a_receipt_of_other_work_does_not_end_the_execution(clinic, server):
    server.receipt = {"workflow_digest": "sha256:" + "c" * 64}
    assert outcomes(await run(clinic)) == [("RECONCILIATION_REQUIRED", "action.unfinished"), NOT_STARTED]


@pytest.mark.slow
async def test_an_execution_that_never_ends_is_not_verified_although_its_record_is_there(clinic, server, monkeypatch):
    monkeypatch.setattr(capability, "START_UP_S", 0)
    server.unfinished_polls = 10**6
    halted = await run(clinic)
    assert (outcomes(halted), len(clinic.emr.records())) == (
        [("RECONCILIATION_REQUIRED", "action.unfinished"), NOT_STARTED],
        1,
    )
    async with clinic.connect() as session:
        with pytest.raises(api.Refusal, match="may still be running"):
            await api.reconcile(session, halted.run_id, "intake", "saved")


async def test_a_composition_has_no_admission_to_send(clinic, server):
    parent = api.compose(clinic.folder / "composed", {name: clinic.folder / name for name in ("intake", "posting")})
    async with clinic.connect() as session:
        with pytest.raises(api.Refusal, match="needs an admission"):
            await api.run(session, parent, PARAMS)
