"""A real database and a token server that stop and start again, under the real services."""

import asyncio

import psycopg
import pytest

from handfast import api
from tests.support.outside import postgresql_server
from tests.support.ports import free_port
from tests.support.shop import results
from tests.support.web import Reply, Web

BOOKING = """
    schema_version: handfast.capability/v2
    name: booking
    system: hall
    params: {guest: text, seat: integer}
    scope: "{guest}"
    settle: 0.2
    reads: {seats: {kind: sql, key: id, query: "select * from seats where guest = :guest"}}
    action: {kind: sql, query: "insert into seats values (:seat, :guest)", refused: [unique_violation]}
    effects: {seat: {read: seats, change: created, match: {id: "{seat}"}, expect: {guest: "{guest}"}}}
"""
SPEC = """
    schema_version: handfast.process-contract/v1
    name: job
    children: [{name: booking, bundle: booking, envelope: admissions/booking.json}]
"""


@pytest.fixture(scope="module")
def database():
    with postgresql_server() as server:
        yield server


@pytest.fixture
def hall(deployment, database):
    rows(database, "drop table if exists seats; create table seats (id integer primary key, guest text)")
    deployment.configure(patience=120, systems={"hall": sides(database.url, database.url)})
    deployment.write("booking/capability.yaml", BOOKING)
    deployment.admit("booking")
    api.process_from_spec(deployment.write("job.yaml", SPEC), deployment.folder / "job")
    return deployment


def sides(act, read):
    return {"act": {"database": act}, "read": {"database": read}}


def rows(database, query="select * from seats order by id"):
    with psycopg.connect(database.url) as link:
        cursor = link.execute(query)
        return cursor.fetchall() if cursor.description else None


async def waiting(session, run_id, step=0):
    """What the step says that it waits for, once it does."""
    async with asyncio.timeout(60):
        while not (status := (await api.status(session, run_id)).steps[step]).waiting_until:
            await asyncio.sleep(0.05)
    return status.waiting_for


async def test_steps_wait_for_postgresql_to_start_again_and_each_saves_once(hall, database):
    async with hall.connect() as session:
        await api.run(session, hall.folder / "job", {"guest": "g0", "seat": 0})  # The pools now hold connections.
        database.stop()
        try:
            ids = [await api.submit(session, hall.folder / "job", {"guest": f"g{n}", "seat": n}) for n in range(1, 6)]
            runs = asyncio.gather(*(api.wait(session, run_id) for run_id in ids))
            assert all(["hall to recover" in await waiting(session, run_id) for run_id in ids])
        finally:
            await asyncio.to_thread(database.start)
        assert {status.outcome for status in await runs} == {"VERIFIED"}
    assert rows(database) == [(n, f"g{n}") for n in range(6)]
    await hall.export()


async def test_a_save_that_the_database_refuses_halts_with_its_reason_and_is_corrected(hall, database):
    rows(database, "insert into seats values (1, 'lee')")
    async with hall.connect() as session:
        stopped = await api.run(session, hall.folder / "job", {"guest": "kim", "seat": 1})
        assert (stopped.outcome, results(stopped)) == ("HALTED", {"booking": "action.refused"})
        assert "(id)=(1) already exists" in (await api.evidence(session, stopped.run_id, "booking")).reply
        assert (await api.resume(session, stopped.run_id, params={"seat": 2})).outcome == "VERIFIED"
    assert rows(database) == [(1, "lee"), (2, "kim")]


async def test_a_login_that_the_database_rejects_is_tried_once(hall, database):
    hall.configure(systems={"hall": sides(database.url.replace("tests@", "nobody@"), database.url)})
    async with hall.connect() as session:
        (step,) = (await api.run(session, hall.folder / "job", {"guest": "kim", "seat": 1})).steps
    assert (step.outcome, step.code, step.attempts) == ("HALTED_BEFORE_EFFECT", "action.unreachable", 1)
    await hall.export()


def behind_a_token(shop, side, port):
    oauth2 = {"token_url": f"http://127.0.0.1:{port}/token", "client_id": "us", "client_secret": "s"}
    plain = {"url": shop.app.url}
    shop.configure(patience=120, systems={"shop": {"act": plain, "read": plain, side: plain | {"oauth2": oauth2}}})


@pytest.mark.parametrize(("side", "step"), [("read", 0), ("act", 1)])
async def test_a_step_waits_for_a_token_server_to_start(shop, side, step):
    behind_a_token(shop, side, port := free_port())
    async with shop.connect() as session:
        run_id = await api.submit(session, shop.parent, shop.params())
        run = asyncio.create_task(api.wait(session, run_id))
        assert "token endpoint" in await waiting(session, run_id, step)
        with Web(lambda request: {"access_token": "t"}, port=port):
            assert (await run).outcome == "VERIFIED"
    assert len(shop.app.saves("customers")) == 1


@pytest.mark.parametrize(("side", "step"), [("read", "account"), ("act", "customer")])
async def test_a_secret_that_is_rejected_is_sent_once(shop, web, side, step):
    web.replies(Reply({"error": "invalid_client"}, 401))
    behind_a_token(shop, side, web.server_port)
    assert (results(await shop.run())[step], len(web.requests)) == ("auth.no_token", 1)


async def test_a_secret_that_is_withdrawn_after_the_save_is_not_sent_for_each_look(shop, web):
    shop.edit("invoice", "settle: 0.2", "settle: 30")
    behind_a_token(shop, "read", web.server_port)
    rejected = []

    def issue(request):
        if shop.app.saves("invoices"):
            rejected.append(request)
            return Reply({}, 401)
        return {"access_token": "t", "expires_in": 0}

    web.answer = issue
    assert ((await shop.run()).outcome, len(rejected)) == ("RECONCILIATION_REQUIRED", 1)


@pytest.mark.parametrize(("patience", "settle", "code"), [(120, 30, "auth.rejected"), (0, 0.2, "read.failed")])
async def test_a_password_that_is_rejected_after_the_save_is_sent_once_with_patience(shop, patience, settle, code):
    shop.edit("invoice", "settle: 0.2", f"settle: {settle}")
    side = {"url": shop.app.url, "basic": {"user": "clerk", "password": "old"}}
    shop.configure(patience=patience, systems={"shop": {"act": side, "read": side}})
    rejected = []

    def reject(request):
        if request.method == "GET" and shop.app.saves("invoices"):
            rejected.append(request)
            return Reply({}, 401)
        return None

    shop.app.meddle = reject
    status = await shop.run()
    assert (status.outcome, results(status)["invoice"]) == ("RECONCILIATION_REQUIRED", code)
    assert len(rejected) == 1 or not patience
    shop.app.meddle = lambda request: None
    async with shop.connect() as session:
        await api.reconcile(session, status.run_id, "invoice", "saved")
        assert (await api.resume(session, status.run_id)).outcome == "VERIFIED"
    assert len(shop.app.saves("invoices")) == 1
