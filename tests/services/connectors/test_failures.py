"""Which failures over HTTP and in folders can pass. test_sql_trouble.py has the databases'."""

import asyncio
import ssl

import pytest

from handfast.api import plugins
from handfast.contracts.refusal import Refusal, Transient
from handfast.services.executor.http import HttpSender
from handfast.services.verifier.reads import Reads
from tests.services.executor.test_http_action import self_signed
from tests.support.checks import access, act, bind, capability, read, send
from tests.support.ports import free_port
from tests.support.web import HANG_UP, Reply, Web

ROWS = "{kind: rest, key: id, path: /rows}"
GRAPHQL = "{kind: graphql, key: id, path: /graphql, query: '{rows {id}}', records: rows}"
FHIR = "{kind: fhir, resource: Patient, params: {name: Ann}}"
SAVE = "action: {kind: http, path: /rows, json: {a: 1}, accepted: [202]}"
FAULT = b'<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body><s:Fault/></s:Body></s:Envelope>'
LATER = {"Retry-After": 7}
FINAL = None


async def wait_after(failing):
    """The seconds that a failure asks a step to wait, or FINAL."""
    with pytest.raises(Refusal) as caught:
        await failing
    assert caught.value.code.startswith(("read.", "auth.")), caught.value
    return caught.value.retry_after if isinstance(caught.value, Transient) else FINAL


def searchset(code):
    outcome = {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": code}]}
    return {"resourceType": "Bundle", "type": "searchset", "entry": [{"resource": outcome}]}


@pytest.mark.parametrize(
    ("spec", "reply", "wait"),
    [
        *((ROWS, Reply([], status), 0) for status in (408, 429, 500, 502, 503, 504)),
        *((ROWS, Reply([], status, LATER), FINAL) for status in (302, 400, 401, 403, 404)),
        (ROWS, Reply([], 429, LATER), 7),
        (ROWS, HANG_UP, 0),
        (ROWS, Reply(b"[", headers={"Content-Length": 9, "Connection": "close"}), 0),
        (ROWS, Reply(b"["), FINAL),
        (ROWS, Reply([], headers={"Content-Encoding": "gzip"}), FINAL),
        (ROWS, Reply([], headers={"Content-Length": "many"}), FINAL),
        (ROWS, Reply(FAULT, 500), FINAL),
        (ROWS, Reply(FAULT, 503, LATER), 7),
        (GRAPHQL, Reply({"errors": [{"extensions": {"code": "THROTTLED"}}]}, 200, LATER), 7),
        (GRAPHQL, {"errors": [{"type": "RATE_LIMITED"}]}, 0),
        (GRAPHQL, {"errors": [{"type": "RATE_LIMITED"}, {"type": "FORBIDDEN"}]}, FINAL),
        (GRAPHQL, {"errors": ["no such field"]}, FINAL),
        (FHIR, searchset("throttled"), 0),
        (FHIR, searchset("forbidden"), FINAL),
    ],
)
async def test_a_reads_reply(web, spec, reply, wait):
    web.replies(reply)
    assert await wait_after(read(spec, url=web.url)) == wait


async def test_a_system_that_is_down_or_slow_can_pass(web):
    web.answer, down = web.stall, f"http://127.0.0.1:{free_port()}"
    assert [await wait_after(read(ROWS, url=url, timeout=0.1)) for url in (down, web.url)] == [0, 0]
    report = await act(SAVE, {}, {"url": down})
    assert (report.status, report.lasting) == ("unreachable", False)


async def test_a_bad_certificate_cannot_pass(tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(tmp_path / "cert.pem"))
    with Web(tls=context) as server:
        assert await wait_after(read(ROWS, url=server.url)) is FINAL
        report = await act(SAVE, {}, {"url": server.url})
    assert (report.status, report.lasting, server.requests) == ("unreachable", True, [])


async def test_a_link_that_drops_in_the_handshake_can_pass():
    async def hang_up(reader, writer):
        await reader.read(1 << 16)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        assert await wait_after(read(ROWS, url=f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}")) == 0


@pytest.mark.parametrize(
    ("reply", "wait"),
    [
        (Reply({}, 503, LATER), 7),
        (HANG_UP, 0),
        (Reply({"error": "temporarily_unavailable"}, 400), 0),
        (Reply({}, 401), FINAL),
        (Reply({"error": "invalid_client"}, 500), FINAL),
        ("<html>", FINAL),
    ],
)
async def test_all_who_wait_for_a_token_learn_whether_its_failure_can_pass(web, elsewhere, reply, wait):
    web.replies(reply)
    oauth2 = {"token_url": f"{web.url}/token", "client_id": "us", "client_secret": "s"}
    sender = HttpSender(access(url=elsewhere.url, oauth2=oauth2))
    waits = await asyncio.gather(*(wait_after(send(sender, SAVE)) for _ in range(3)))
    await sender.aclose()
    assert (waits, len(web.requests)) == ([wait] * 3, 1)


STRANGER, FORM, DOWN = Reply("", 401), Reply("<p>Sign in"), Reply("", 503, LATER)


@pytest.mark.parametrize(
    ("replies", "wait", "passwords"),
    [
        ([DOWN], 7, 0),
        ([STRANGER, DOWN], 7, 0),
        ([STRANGER, HANG_UP], 0, 0),
        ([STRANGER, FORM, DOWN, STRANGER], 7, 1),
        ([STRANGER, FORM, Reply(""), DOWN], 7, 1),
        ([STRANGER, FORM, FORM, STRANGER], FINAL, 1),
        ([STRANGER, FORM, STRANGER, DOWN], FINAL, 1),
        ([STRANGER, FORM, STRANGER, HANG_UP], FINAL, 1),
        ([Reply("", 500), FORM, FORM, Reply("", 500)], FINAL, 1),
    ],
)
async def test_signing_in_can_pass_unless_the_password_was_rejected(web, replies, wait, passwords):
    web.replies(*replies)
    sign_in = {"path": "/login", "form": {"password": "p"}, "signed_in": {"path": "/me"}}
    assert await wait_after(read(ROWS, url=web.url, sign_in=sign_in)) == wait
    assert sum(request.method == "POST" for request in web.requests) == passwords


@pytest.mark.parametrize(("body", "status"), [(b"", "accepted"), (FAULT, "failed")])
async def test_a_soap_fault_is_not_accepted(web, body, status):
    web.replies(Reply(body, 202))
    assert (await act(SAVE, {}, {"url": web.url})).status == status


async def test_a_file_that_is_on_its_way_can_pass_and_a_missing_folder_cannot(tmp_path):
    report = "{kind: file, key: id, path: report.csv, format: csv, quiet: 0.05}"
    assert await wait_after(read(report, folder=str(tmp_path))) == 0
    (tmp_path / "report.csv.part").touch()
    assert await wait_after(read(report, folder=str(tmp_path), timeout=0.2)) == 0
    for spec in (report, "{kind: mail}"):
        assert await wait_after(read(spec, folder=str(tmp_path / "absent"))) is FINAL


@pytest.mark.parametrize(
    ("error", "wait"),
    [(plugins.unavailable("read.failed", "it is away", 7), 7), (ConnectionResetError(), 0), (KeyError(), FINAL)],
)
async def test_a_plug_ins_read_can_say_that_its_failure_can_pass(web, error, wait):
    class Failing(plugins.Reader):
        async def read(self, spec, bindings, table):
            raise error

    declared, reads = capability(f"reads: {{it: {ROWS}}}"), Reads({"app": access(url=web.url)}, lambda kind: Failing)
    assert await wait_after(reads.take(declared, ["it"], bind(declared))) == wait


def test_a_plug_in_can_give_busy_its_meaning_only_for_one_request():
    class Several(plugins.ActionSpec):
        busy: tuple[str, ...] = ()

        @property
        def meanings(self):
            return ("busy",) if self.busy else ()

    class Single(Several):
        one_request = True

    assert (Single(kind="ours", busy=["E42"]).meanings, Several(kind="ours").meanings) == (("busy",), ())
    with pytest.raises(ValueError, match="only for an action of one request"):
        Several(kind="ours", busy=["E42"])
