"""Whatever is changed in a request or a reply, it is dealt with, or refused in words."""

import asyncio
import gzip
import re
from urllib.parse import quote, urlencode

from handfast import api
from handfast.operations.session import Client
from handfast.services.connectors.failures import NO_REPLY
from handfast.services.connectors.messages import retry_after
from tests.gateway.conftest import TOKENS, open_gateway  # noqa: F401
from tests.services.connectors.test_wire import line, reply
from tests.support.mutations import ODD_TEXTS, changed_bytes, changed_json, draws
from tests.support.web import Reply

DATE = b"Thu, 01 Jan 2026 00:00:00 GMT"
REPLIES = [
    reply(b"Content-Type: application/json; charset=utf-8", b"Retry-After: 5", body=b"[]", status=429),
    reply(b"Date: " + DATE, b"Retry-After: " + DATE, b"Content-Type: text/html; charset*=utf-8''utf-8", status=503),
    reply(b"Content-Encoding: gzip", body=gzip.compress(bytes(1 << 20), mtime=0)),
    b"HTTP/1.1 100 X\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\n[]\r\n0\r\nA: b\r\n\r\n",
]


class Declined(Exception):
    """A server's answer that the request was wrong."""


def judge(status, logged):
    failures = [record.getMessage() for record in logged.records if record.levelname == "ERROR"]
    logged.clear()
    assert status < 500 and not failures, (status, failures)
    if status >= 400:
        raise Declined


async def test_replies(verdicts):
    async with line() as server:
        for draw in draws(150):
            data = changed_bytes(draw, draw.choice(REPLIES))
            server.answers[:] = [lambda writer, data=data: (writer.write(data), writer.close())]
            with verdicts.of(data, NO_REPLY):
                answer = await asyncio.wait_for(server.ask(), 60)
                assert len(answer.body) <= 100 and retry_after(answer) >= 0 and answer.charset != 0
    verdicts.check()


async def test_requests_to_the_gateway(shop, open_gateway, verdicts, caplog):  # noqa: F811
    async with open_gateway(shop, services=False, limits={"requests_per_minute": 100_000}) as caller:
        for number, draw in enumerate(draws(40)):
            body = changed_json(draw, shop.params())
            head = [
                f"POST /v1/processes/job/runs HTTP/1.1\r\nIdempotency-Key: K-{number}\r\nPrefer: respond-async",
                f"GET /v1/runs/{'0' * 32}{draw.choice(['', '/receipt'])} HTTP/1.1\r\nPrefer: wait=0",
            ][number % 4 == 0].encode()
            head = changed_bytes(draw, head) if number % 2 == 0 else head
            rest = f"Host: here\r\nAuthorization: Bearer {TOKENS['crm']}\r\nContent-Length: {len(body)}\r\n\r\n"
            reader, writer = await asyncio.open_connection("127.0.0.1", caller.base_url.port)
            with verdicts.of(data := b"\r\n".join([head, rest.encode() + body]), Declined):
                writer.write(data)
                judge(int((await asyncio.wait_for(reader.readline(), 60)).split()[1]), caplog)
            writer.close()
    verdicts.check()


async def test_the_consoles_addresses_and_forms(shop, open_console, verdicts, caplog):
    shop.configure(offers={"Orders": {"parent": "job", "group_by": "order_no"}})
    shop.app.answer_saves("invoices", Reply(status=422))
    run = (await shop.run()).run_id
    rows = b"order_no,account_no,email,name,billable,amount,sku,count\nSO-2,A-1,a@example.org,Kim,yes,1.500,bolt,4\n"
    typed = {"process": "Orders", "lines": "3", "order_no": "SO-3", "amount": "1", "sku.1": "nut", "count.1": "2"}
    async with shop.connect() as session, open_console(session) as visitor:
        token = re.search('name="token" value="(.*?)"', (await visitor.get(visitor.link)).text)[1]

        async def upload(data, name="day.csv"):
            form = {"token": token, "process": "Orders"}
            return await visitor.post("/uploads", data=form, files={"file": (name, data)})

        batch = (await visitor.submit(f"{(await upload(rows.replace(b'1.500', b'1'))).url.path}/start")).url.path
        assert batch.startswith("/batches/")
        decision = {"note": "A note.", "revision": "1"}
        samples = [
            ("GET /runs", {"q": "kim", "state": "", "process": "job", "batch": batch[-32:], "since": "", "until": ""}),
            (f"GET /runs/{run}", {"items": "reserve", "page": "1"}),
            (f"GET /runs/{run}/since", {"revision": "1", "step": "invoice"}),
            (f"GET /runs/{run}/steps/reserve:1", {}),
            (f"GET {batch}", {"status": "", "page": "1"}),
            ("GET /one-row", {"process": "Orders"}),
            ("POST /one-row", typed),
            ("POST DRAFT/answers", {"answer.0": "point", "key_column": "order_no", "retry": "no"}),
            ("POST /approve", {"chosen": f"{run} invoice {'0' * 64} 1"}),
            (f"POST {batch}/together", {"decision": "saved", "chosen": f"{run} invoice 1", "note": ""}),
            (f"POST /runs/{run}/steps/invoice/correct", {"amount": "1", **decision}),
            (f"POST /runs/{run}/steps/invoice/reconcile", {"finding": "saved", "not_duplicates": "1", **decision}),
            ("POST /colleagues/share", {"name": "kim", "since": "2026-01-01"}),
        ]
        for draw in draws(40):
            if draw.random() < 0.15:
                given = changed_bytes(draw, rows), draw.choice(ODD_TEXTS).encode(errors="replace").decode()
                with verdicts.of(given, Declined):
                    judge((await upload(*given)).status_code, caplog)
                continue
            route, fields = draw.choice(samples)
            method, path = route.replace("DRAFT", (await upload(rows)).url.path if "DRAFT" in route else "").split()
            fields, parts = {name: text.encode() for name, text in fields.items()}, path.split("/")
            odd = draw.choice(ODD_TEXTS).encode(errors="surrogatepass")
            if fields and draw.random() < 0.8:
                name = draw.choice(list(fields))
                fields[name] = draw.choice([odd, odd, changed_bytes(draw, fields[name])])
            else:
                parts[draw.randrange(1, len(parts))] = quote(odd)
            path, query = "/".join(parts), urlencode(fields)
            with verdicts.of((method, path, query), Declined):
                if method == "GET":
                    page = await visitor.get(f"{path}?{query}")
                else:
                    headers = {"Content-Type": "application/x-www-form-urlencoded"}
                    page = await visitor.post(path, content=f"token={token}&{query}", headers=headers)
                judge(page.status_code, caplog)
    verdicts.check()


async def test_words_and_ids(shop, verdicts):
    run = (await shop.run()).run_id
    async with shop.connect() as session, Client.of(session).open_log():
        calls = [
            lambda text: api.status(session, text),
            lambda text: api.search(session, text),
            lambda text: api.search(session, process=text),
            lambda text: api.search(session, batch=text),
            lambda text: api.evidence(session, run, text),
        ]
        for draw in draws(60):
            data = changed_bytes(draw, draw.choice([run.encode(), b"kim SO-1", b"reserve:1"]))
            call, text = draw.choice(calls), data.decode(errors="surrogateescape")  # As a command line is read.
            with verdicts.of((calls.index(call), data)):
                await call(text)
        assert await api.search(session, "k\udc92m", process="k\udc92m") == []
    verdicts.check()
