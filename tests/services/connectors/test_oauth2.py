"""The token endpoint: what it is sent, and the replies that real ones give."""

import asyncio
import base64
import json
import time

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

from handfast.contracts.documents import validate
from handfast.services.executor.http import HttpSender
from handfast.services.site.access import Access
from tests.support.checks import access, act, read, refused, send
from tests.support.web import Reply, Web

SAVE = "action: {kind: http, path: /save, json: {a: 1}}"
ROWS = "{kind: rest, key: id, path: /rows}"


@pytest.fixture
def issuer():
    with Web(lambda _: {"access_token": "t", "token_type": "bearer", "expires_in": 0}) as server:
        server.client = {"token_url": f"{server.url}/token?p=b2c_1&api-version=1.0", "client_id": "us"}
        server.settings = server.client | {"client_secret": "s"}
        yield server


@pytest.mark.parametrize(
    "reply",
    [
        *({"access_token": "t", "token_type": kind} for kind in ("BearerToken", "BEARER", "JWT", "", None)),
        *({"access_token": "t", "expires_in": life} for life in (None, "3599", 3599.5, "", "never", -1, [], 10**400)),
        {"access_token": "t", "scope": ["a"], "refresh_token": None, "expires_on": "1700000000"},
        Reply({"access_token": "t"}, 201),
        b'\xef\xbb\xbf{"access_token": "t", "expires_in": NaN}',
        Reply(b"access_token=t&token_type=bearer", headers={"Content-Type": "application/x-www-form-urlencoded"}),
    ],
    ids=lambda reply: str(reply)[:60],
)
async def test_a_token_is_taken_and_kept_however_its_reply_is_spelled(web, issuer, reply):
    issuer.replies(reply)
    sender = HttpSender(access(url=web.url, oauth2=issuer.settings | {"scope": ["a.read", "b.read"]}))
    for _ in range(2):
        await send(sender, SAVE)
    await sender.aclose()
    assert [request.headers["Authorization"] for request in web.requests] == ["Bearer t"] * 2
    (asked,) = issuer.requests
    assert (asked.target, asked.fields["scope"]) == ("/token?p=b2c_1&api-version=1.0", "a.read b.read")


@pytest.mark.parametrize(
    ("reply", "saying"),
    [
        (Reply({"error": "invalid_scope", "error_description": "Ann"}, 400), "HTTP 400 (invalid_scope)"),
        (Reply({"error": "Ann", "access_token": "t"}, 401), "HTTP 401."),
        ({"error": "invalid_client"}, "no bearer token (invalid_client)"),
        ({"error": {"name": "Ann"}}, "no bearer token."),
        *(({"access_token": "t", "token_type": kind}, "no bearer token") for kind in ("mac", "DPoP")),
        *(({"access_token": token}, "no bearer token") for token in ("", None, ["t"], "é")),
        ("<html>Ann</html>", "no bearer token"),
        (["t"], "no bearer token"),
    ],
)
async def test_a_refusal_gives_the_standard_reason_and_no_other_text(web, issuer, reply, saying):
    issuer.replies(reply)
    with refused("auth.no_token", saying) as caught:
        await act(SAVE, {}, {"url": web.url, "oauth2": issuer.settings})
    assert "Ann" not in str(caught.value) and web.requests == []


async def test_all_who_wait_share_one_refusal_and_the_next_asks_again(web, issuer):
    issuer.replies(Reply("", 401), {"access_token": "t"})
    sender = HttpSender(access(url=web.url, oauth2=issuer.settings))
    failures = await asyncio.gather(*(send(sender, SAVE) for _ in range(5)), return_exceptions=True)
    assert ([failure.code for failure in failures], len(issuer.requests)) == (["auth.no_token"] * 5, 1)
    assert (await send(sender, SAVE)).status == "replied"
    await sender.aclose()


def saved(key, path, password=None):
    protection = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, protection))
    return path


def opened(assertion, public, digest):
    """Its header and claims, once its signature is checked without the library that made it."""
    header, claims, signature = (base64.urlsafe_b64decode(f"{part}==") for part in assertion.split("."))
    signed = assertion.rpartition(".")[0].encode()
    if isinstance(public, rsa.RSAPublicKey):
        public.verify(signature, signed, padding.PKCS1v15(), digest)
    else:
        r, s = signature[: len(signature) // 2], signature[len(signature) // 2 :]
        public.verify(utils.encode_dss_signature(int.from_bytes(r), int.from_bytes(s)), signed, ec.ECDSA(digest))
    return json.loads(header), json.loads(claims)


@pytest.mark.parametrize(
    ("key", "algorithm", "digest"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), "RS384", hashes.SHA384()),
        (lambda: ec.generate_private_key(ec.SECP384R1()), "ES384", hashes.SHA384()),
        (lambda: ec.generate_private_key(ec.SECP256R1()), "ES256", hashes.SHA256()),
    ],
)
async def test_an_assertion_is_as_smart_backend_services_requires(web, issuer, tmp_path, key, algorithm, digest):
    signing = {"key": saved(key := key(), tmp_path / "key.pem"), "key_id": "k1"}
    web.replies(Reply("", 401), [])
    began = int(time.time())
    await read(ROWS, url=web.url, oauth2=issuer.client | {"private_key_jwt": signing, "scope": "system/Patient.rs"})
    ids = set()
    for request in issuer.requests:
        fields = request.fields
        header, claims = opened(fields.pop("client_assertion"), key.public_key(), digest)
        assert header == {"alg": algorithm, "kid": "k1", "typ": "JWT"}
        assert (claims["iss"], claims["sub"], claims["aud"]) == ("us", "us", issuer.client["token_url"])
        assert began <= claims["iat"] <= time.time() and 0 < claims["exp"] - claims["iat"] <= 300
        assert "Authorization" not in request.headers
        assert fields == {
            "grant_type": "client_credentials",
            "scope": "system/Patient.rs",
            "client_id": "us",
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        }
        ids.add(claims["jti"])
    assert len(ids) == 2


async def test_an_assertions_algorithm_audience_and_key_set_can_be_chosen(web, issuer, tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    signing = {"key": saved(key, tmp_path / "key.pem"), "key_id": "k1", "algorithm": "RS256"}
    signing |= {"audience": "https://id.example.org", "jwks_url": "https://us.example.org/jwks"}
    await read(ROWS, url=web.url, oauth2=issuer.client | {"private_key_jwt": signing})
    header, claims = opened(issuer.requests[0].fields["client_assertion"], key.public_key(), hashes.SHA256())
    assert (header["alg"], header["jku"], claims["aud"]) == ("RS256", signing["jwks_url"], signing["audience"])


async def test_a_key_that_cannot_sign_stops_the_step_before_the_claim(elsewhere, tmp_path):
    key = ec.generate_private_key(ec.SECP384R1())
    (tmp_path / "text.pem").write_text("not a key")
    for signing in [
        {"key": tmp_path / "absent.pem"},
        {"key": tmp_path / "text.pem"},
        {"key": saved(key, tmp_path / "locked.pem", b"password")},
        {"key": saved(ed25519.Ed25519PrivateKey.generate(), tmp_path / "other.pem")},
        {"key": saved(key, tmp_path / "key.pem"), "algorithm": "RS384"},
        {"key": tmp_path / "key.pem", "algorithm": "ES256"},
    ]:
        oauth2 = {"token_url": elsewhere.url, "client_id": "us", "private_key_jwt": signing | {"key_id": "k1"}}
        with refused("site.not_configured", "private_key_jwt.key"):
            await act(SAVE, {}, {"url": elsewhere.url, "oauth2": oauth2})


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({}, "give either"),
        ({"client_secret": "s", "private_key_jwt": {"key": "k.pem", "key_id": "k"}}, "give either"),
        ({"private_key_jwt": {"key": "k.pem", "key_id": "k", "algorithm": "none"}}, "RS384"),
        ({"private_key_jwt": {"key": "-----BEGIN\nMIIE", "key_id": "k"}}, "one line"),
        ({"client_secret": "s", "token_url": "https://id/token#a"}, "token_url"),
    ],
)
def test_unclear_settings_are_refused(changes, saying):
    with refused("file.invalid", saying):
        validate(Access, {"oauth2": {"token_url": "https://id/token", "client_id": "us"} | changes}, "deploy.yaml")
