"""What the gateway refuses, and how it says so."""

import asyncio
import json

import httpx
import pytest

from handfast import api
from handfast.gateway.callers import Allowance
from handfast.gateway.problems import Problem
from handfast.services.site.gateway_settings import GatewaySettings
from tests.support.people import refused

RUNS = "/v1/processes/job/runs"


async def test_a_bad_request_gets_a_problem_document_and_logs_nothing(shop, open_gateway):
    good, key = shop.params(), {"Idempotency-Key": "K-1"}
    async with open_gateway(shop, services=False) as crm:
        for header in ("", "Bearer", "Bearer token-of-the", "Bearer token-of-the-crm2", "Basic token-of-the-crm"):
            reply = await crm.post(RUNS, json=good, headers=key | {"Authorization": header})
            assert (crm.problem(reply)[0], reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        for keys in ([], [b""], [b"x" * 257], [b"\xff"], [b"a", b"b"]):
            reply = await crm.post(RUNS, json=good, headers=[(b"Idempotency-Key", each) for each in keys])
            assert crm.problem(reply) == (400, "run.bad_key")
        for body in (b"", b"{", b"\xff", b'{"name": "a", "name": "b"}', b'{"amount": NaN}', b"[" * 5000):
            assert crm.problem(await crm.start(body)) == (400, "gateway.bad_body")
        assert crm.problem(await crm.start(b"[]")) == (422, "gateway.bad_body")
        for change, code in [
            ({"amount": "Secret"}, "mistyped"),
            ({"amount": 1e200}, "mistyped"),
            ({"name": ["Secret"]}, "mistyped"),
            ({"parts": "[]"}, "mistyped"),
            ({"parts": [{"sku": "Secret", "count": 1.5}]}, "mistyped"),
            ({"name": " "}, "missing"),
            ({"email": None}, "missing"),
            ({"amuont": None}, "unknown"),
        ]:
            reply = await crm.start(good | change)
            assert crm.problem(reply) == (422, f"param.{code}")
            assert next(iter(change)) in reply.text and "Secret" not in reply.text and "--param" not in reply.text
        assert crm.problem(await crm.start(good, process="other")) == (404, "gateway.unknown_process")
        assert crm.problem(await crm.get("/v1/runs")) == (404, "gateway.no_route")
        wrong_method = await crm.delete(RUNS)
        assert (crm.problem(wrong_method)[0], wrong_method.headers["Allow"]) == (405, "POST")
        assert await api.statuses(crm.session) == []


async def test_size_and_rate_are_limited_as_its_document_states(shop, open_gateway):
    async def in_chunks():
        for _ in range(11):
            yield b" " * 10_000

    limits = {"max_body_bytes": 100_000, "requests_per_minute": 4, "requests_at_once": 1}
    async with open_gateway(shop, services=False, limits=limits) as crm:
        described = (await crm.get("/openapi.json", headers={"Authorization": ""})).text
        assert "100,000 bytes" in described and "4 requests a minute" in described
        for body in (b" " * 100_001, in_chunks()):
            assert crm.problem(await crm.start(body)) == (413, "gateway.too_large")
        assert crm.problem(await crm.start(shop.params(name="x" * 70_000))) == (413, "param.too_large")
        assert (await crm.start(json.dumps(shop.params()).encode().ljust(100_000))).status_code == 202
        over = await crm.start(shop.params(), "K-2")
        assert crm.problem(over) == (429, "gateway.too_many_requests") and 1 <= int(over.headers["Retry-After"]) <= 15

        both = await asyncio.gather(*(crm.start(shop.params(), key, wait=2, token="portal") for key in ("P-1", "P-2")))
        assert sorted(reply.status_code for reply in both) == [202, 429]
        assert len(await api.statuses(crm.session)) == 2


def test_requests_are_earned_back_evenly_and_never_past_a_minutes_worth():
    now = 0
    allowance = Allowance(GatewaySettings(requests_per_minute=6), lambda: now)

    def allowed():
        for count in range(100):
            try:
                with allowance.spent():
                    pass
            except Problem:
                return count
        return None

    counts = []
    for now in (0, 9, 25, 1000):  # noqa: B007
        counts.append(allowed())
    assert counts == [6, 0, 2, 6]


async def test_behind_a_proxy_it_answers_nobody_else(shop, open_gateway):
    async with open_gateway(shop, services=False, proxies=["127.0.0.2"]) as crm:
        direct = await crm.get("/openapi.json", headers={"X-Forwarded-For": "127.0.0.2"})
        assert crm.problem(direct) == (403, "gateway.not_proxied")
        async with httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(local_address="127.0.0.2")) as proxy:
            assert (await proxy.get(direct.url)).status_code == 200


@pytest.mark.parametrize(
    ("code", "tokens", "options"),
    [
        ("gateway.needs_tls", {"crm": "a"}, {"host": "0.0.0.0"}),
        ("usage", {"crm": "a"}, {"proxies": ["0.0.0.0/0"]}),
        ("gateway.no_tokens", {}, {}),
        ("gateway.bad_token", {"crm": ""}, {}),
        ("gateway.bad_token", {"crm": "a", "portal": "a"}, {}),
        ("config.unset_variable", {"crm": "${NO_SUCH_TOKEN}"}, {}),
    ],
)
async def test_it_does_not_start_unsafely(deployment, code, tokens, options):
    deployment.configure(gateway={"tokens": tokens})
    async with deployment.connect() as session:  # Other commands can use the same file.
        with refused(code):
            await api.gateway(session, [], port=0, **options)
