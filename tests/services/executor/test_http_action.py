"""The `http` action, and how both sides prove who they are."""

import asyncio
import base64
import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from handfast.contracts.documents import validate
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.typed import Value
from handfast.services.executor.http import HttpSender
from handfast.services.site.access import Access
from tests.support.checks import access, act, capability, ids, read, refused, send
from tests.support.web import HANG_UP, Reply, Web

SAVE = "action: {kind: http, path: /save, json: {a: 1}}"
ROWS = "{kind: rest, key: id, path: /rows}"


async def test_values_keep_their_type_and_text_and_never_become_syntax(web):
    text = """
    params: {id: integer, name: text, note: optional text, priority: text, lines: [{amount: decimal, tags: [text]}]}
    codes: {priority: {urgent: 2}}
    action:
      kind: http
      method: PUT
      path: /people/{name}
      params: {note: "{note}", id: "{id}"}
      headers: {Idempotency-Key: "{step_key}"}
      json:
        id: "{id}"
        name: "{name}"
        note: "{note}"
        text: "{{{id}}}"
        quoted: "{id.text}"
        fixed: [007, 7, "7", NO, true, null]
        priority: "{priority.code}"
        lines:
          for_each: lines
          item: {of: ["{item.amount}", "{item.amount.text}"], tags: {for_each: item.tags, item: "#{item}"}}
    """
    lines = [{"amount": "125.10", "tags": ["a"]}]
    await act(text, {"id": 9007199254740993, "name": '"/{id}', "priority": "urgent", "lines": lines}, {"url": web.url})
    (request,) = web.requests
    assert (request.method, request.target) == ("PUT", "/people/%22%2F%7Bid%7D?id=9007199254740993")
    assert request.headers["Idempotency-Key"] == "the-step-key"
    assert request.body == (
        b'{"id":9007199254740993,"name":"\\"/{id}","text":"{9007199254740993}","quoted":"9007199254740993",'
        b'"fixed":["007",7,"7","NO",true,null],'
        b'"priority":2,"lines":[{"of":[125.10,"125.10"],"tags":["#a"]}]}'
    )


async def test_a_file_is_the_body_with_its_length(web, tmp_path):
    (path := tmp_path / "claim").write_bytes(content := bytes(range(256)) * 10_000)
    declared = capability("params: {claim: file}\naction: {kind: http, path: /, file: claim}")
    sender = HttpSender(access(url=web.url))
    async with sender.prepare(declared.action, Bindings({"claim.path": Value("text", str(path))}), None) as prepared:
        assert (await prepared(120)).status == "replied"
    await sender.aclose()
    assert web.requests[0].body == content and "Transfer-Encoding" not in web.requests[0].headers


async def test_a_form_is_encoded(web):
    await act('params: {a: text}\naction: {kind: http, path: /, form: {a: "{a}"}}', {"a": "1&b=é"}, {"url": web.url})
    assert web.requests[0].fields == {"a": "1&b=é"}


@pytest.mark.parametrize(
    ("action", "value"), [('path: /, headers: {X-A: "{a}"}', "1\r\nX-B: 2"), ('path: "/people/{a}"', None)]
)
async def test_a_value_that_cannot_be_carried_stops_the_step_before_the_claim(web, action, value):
    with refused("template.unsafe_value"):
        await act(f"params: {{a: optional text}}\naction: {{kind: http, {action}}}", {"a": value}, {"url": web.url})
    assert web.requests == []


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (HANG_UP, "unanswered"),
        (Reply("Ann", 503, {"Retry-After": 0}), "failed"),
        (Reply("Ann", 401, {"WWW-Authenticate": "Basic"}), "failed"),
        (Reply("", 307, {"Location": "/save"}), "replied"),
    ],
)
async def test_a_save_is_sent_once_even_on_a_connection_used_before(web, reply, status):
    web.replies(Reply("", headers={"Set-Cookie": "last=run"}), reply)
    sender = HttpSender(access(url=web.url))
    reports = [await send(sender, SAVE), await send(sender, SAVE)]
    await sender.aclose()
    assert ([report.status for report in reports], len(web.requests)) == (["replied", status], 2)
    assert "Ann" not in repr(reports) and "Cookie" not in web.requests[1].headers


async def test_only_a_request_that_never_left_is_unreachable(web):
    web.answer = web.stall
    report = await act(SAVE, {}, {"url": web.url}, seconds=0.3)
    assert report.status == "unanswered" or not web.requests
    web.__exit__()
    assert (await act(SAVE, {}, {"url": web.url})).status == "unreachable"


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


async def test_a_password_in_the_url_is_basic_authentication_on_every_page(web):
    web.replies(Reply([{"id": 1}], headers={"Link": f"<{web.url}/rows?p=2>; rel=next"}), [])
    url = web.url.replace("//", "//ann:p%40ss@")
    assert access(url=url) == access(url=web.url, basic={"user": "ann", "password": "p@ss"})
    assert "p@ss" not in repr(access(url=url))
    await read(ROWS, url=url)
    assert [request.headers["Authorization"] for request in web.requests] == [basic("ann:p@ss")] * 2


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"url": "http://a:secret@127.0.0.1", "headers": {"authorization": "secret"}}, "only one of"),
        ({"url": "http://a:secret@127.0.0.1", "basic": {"user": "a", "password": "secret"}}, "no user name"),
        ({"headers": {"X-Key": "secret\nX-Other: 1"}}, "at headers.X-Key"),
        ({"tls": {"key": "key.pem"}}, "needs its `cert`"),
    ],
)
def test_unclear_credentials_are_refused_without_being_quoted(settings, saying):
    with refused("file.invalid", saying) as caught:
        validate(Access, settings, "deploy.yaml")
    assert "secret" not in str(caught.value)


@pytest.fixture
def issuer():
    with Web() as server:
        server.lasts = 3600
        server.answer = lambda _: {"access_token": f"token-{len(server.requests)}", "expires_in": server.lasts}
        server.settings = {
            "token_url": f"{server.url}/token/",
            "client_id": "us",
            "client_secret": "s e",
            "scope": "rw",
        }
        yield server


def tokens(web):
    return [request.headers["Authorization"].removeprefix("Bearer token-") for request in web.requests]


@pytest.mark.parametrize(("lasts", "used"), [(3600, ["1", "1", "1"]), (0, ["1", "2", "3"])])
async def test_a_token_is_shared_until_it_nears_its_end(web, issuer, lasts, used):
    issuer.lasts, sender = lasts, HttpSender(access(url=web.url, oauth2=issuer.settings))
    await asyncio.gather(*(send(sender, SAVE) for _ in range(3)))
    await sender.aclose()
    assert sorted(tokens(web)) == used
    asked = issuer.requests[0]
    assert (asked.path, asked.fields) == ("/token/", {"grant_type": "client_credentials", "scope": "rw"})
    assert asked.headers["Authorization"] == basic("us:s+e")


async def test_a_rejected_token_repeats_a_read_and_never_a_save(web, issuer):
    settings = {"url": web.url, "oauth2": issuer.settings | {"secret_in": "body"}, "headers": {"X-Key": "k"}}
    web.replies(Reply("", 401), [{"id": 1}], Reply("", 401), "")
    assert ids(await read(ROWS, **settings)) == ["1"]
    sender = HttpSender(access(**settings))
    assert [(await send(sender, SAVE)).status for _ in range(2)] == ["failed", "replied"]
    await sender.aclose()
    assert tokens(web) == ["1", "2", "3", "4"]
    assert issuer.requests[0].fields["client_secret"] == "s e" and "X-Key" not in issuer.requests[0].headers


async def test_without_a_token_the_step_stops_before_the_claim(web, issuer, elsewhere):
    for reply in (Reply("", 400), Reply("", 307, {"Location": elsewhere.url}), {"access_token": "a\nb"}, HANG_UP):
        issuer.replies(reply)
        with refused("auth.no_token"):
            await act(SAVE, {}, {"url": web.url, "oauth2": issuer.settings})
    assert web.requests == []


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, keyfile = serialization.Encoding.PEM, path.with_suffix(".key")
    path.write_bytes(certificate.public_bytes(pem))
    keyfile.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return path, keyfile


async def test_mutual_tls(tmp_path):
    (server, server_key), (cert, key) = self_signed(tmp_path / "server.pem"), self_signed(tmp_path / "client.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(server, server_key)
    context.verify_mode = ssl.CERT_REQUIRED
    with Web(tls=context) as web:
        for tls, code in [
            ({"ca": server}, "read.failed"),
            ({"cert": cert, "key": key}, "read.failed"),
            ({"ca": server, "cert": cert, "key": server_key}, "site.not_configured"),
        ]:
            with refused(code):
                await read(ROWS, url=web.url, tls=tls)
        assert (await act(SAVE, {}, {"url": web.url})).status == "unreachable"
        assert web.requests == []
        settings = {"url": web.url, "tls": {"ca": server, "cert": cert, "key": key}}
        assert await read(ROWS, **settings) == []
        assert (await act(SAVE, {}, settings)).status == "replied"
