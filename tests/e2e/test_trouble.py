"""Outages, and replies that have a meaning, through the real services. The truth is the app's."""

import asyncio
import threading
import time

import pytest

from handfast import api
from tests.support.deployment import eventually
from tests.support.ports import free_port
from tests.support.shop import results
from tests.support.web import HANG_UP, Reply

DOWN, BUSY, REFUSED = Reply({}, 503), Reply({}, 429), Reply({"error": "no such plan"}, 422)


@pytest.fixture
def shop(shop):
    shop.configure(patience=60)
    return shop


def keys_sent(shop, table="invoices"):
    return [request.headers["Idempotency-Key"] for request in shop.app.saves(table)]


def fail_reads(shop, path, times, *, after_save=False):
    left = [DOWN] * times

    def meddle(request):
        is_due = bool(shop.app.saves(path)) == after_save
        return left.pop() if left and is_due and (request.method, request.path) == ("GET", f"/{path}") else None

    shop.app.meddle = meddle


async def until(session, run_id, holds):
    async with asyncio.timeout(60):
        while not holds(status := await api.status(session, run_id)):
            await asyncio.sleep(0.05)
    return status


async def started(shop, session, **changes):
    """A run under way, and the task that waits for it."""
    run_id = await api.submit(session, shop.parent, shop.params(**changes))
    return run_id, asyncio.create_task(api.wait(session, run_id))


@pytest.mark.parametrize("after_save", [False, True])
async def test_a_read_that_fails_for_a_while_is_waited_out(shop, after_save):
    fail_reads(shop, "invoices", 4, after_save=after_save)
    assert (await shop.run()).outcome == "VERIFIED"
    assert len(shop.app.saves("invoices")) == 1
    assert any(".wait." in line["subject"] for line in await shop.export())


@pytest.mark.parametrize(("after_save", "outcome"), [(False, "HALTED"), (True, "RECONCILIATION_REQUIRED")])
async def test_patience_has_an_end(shop, after_save, outcome):
    shop.configure(patience=1)
    fail_reads(shop, "invoices", 1000, after_save=after_save)
    status = await shop.run()
    assert (status.outcome, results(status)["invoice"]) == (outcome, "read.failed")
    assert len(shop.app.saves("invoices")) == after_save


async def test_a_failure_that_cannot_pass_is_not_waited_for(shop):
    shop.app.meddle = lambda request: Reply({}, 403)
    assert (results(await shop.run())["account"], len(shop.app.requests)) == ("read.failed", 1)


async def test_a_waiting_step_says_for_what_and_a_cancel_ends_it(shop):
    shop.app.meddle = lambda request: DOWN
    async with shop.connect() as session:
        run_id, waiting = await started(shop, session)
        step = (await until(session, run_id, lambda status: status.steps[0].waiting_until)).steps[0]
        assert "shop to recover" in step.waiting_for and "HTTP 503" in step.waiting_for
        await api.cancel(session, run_id)
        assert results(await waiting)["account"] == "run.cancelled"


async def test_a_restart_does_not_renew_a_steps_patience(shop):
    shop.configure(patience=2)
    shop.app.meddle = lambda request: DOWN
    async with shop.connect() as session:
        run_id, waiting = await started(shop, session)
        await until(session, run_id, lambda status: status.steps[0].waiting_until)
        waiting.cancel()
    await asyncio.sleep(2)
    shop.configure(patience=600)
    async with shop.connect() as session:
        assert results(await api.wait(session, run_id))["account"] == "read.failed"


async def test_a_save_that_cannot_be_sent_halts_when_patience_ends(shop):
    sides = {"act": {"url": f"http://127.0.0.1:{free_port()}"}, "read": {"url": shop.app.url}, "patience": 2}
    shop.configure(systems={"shop": sides})
    status = await shop.run()
    assert (results(status)["customer"], status.steps[1].attempts > 1) == ("action.unreachable", True)
    await shop.export()


async def test_busy_is_tried_again_under_the_same_key_as_one_run(shop):
    shop.app.answer_saves("invoices", BUSY, Reply({}, 429, {"Retry-After": 1}))
    status = await shop.run()
    assert (status.outcome, len(shop.app.tables["invoices"])) == ("VERIFIED", 1)
    assert (len(keys_sent(shop)), len(set(keys_sent(shop)))) == (3, 1)
    assert (await shop.receipt(status.run_id)).children[3].attempts == ("busy", "busy", "replied")
    await shop.export()


@pytest.mark.parametrize(("patience", "reply"), [(0, BUSY), (60, Reply({}, 429, {"Retry-After": 3600}))])
async def test_busy_halts_where_there_is_no_time_for_another_attempt(shop, patience, reply):
    shop.configure(patience=patience)
    shop.app.answer_saves("invoices", reply)
    assert (results(await shop.run())["invoice"], len(keys_sent(shop))) == ("action.busy", 1)


@pytest.mark.parametrize("reply", [BUSY, REFUSED])
async def test_a_system_that_says_no_and_saves_anyway_is_not_believed(shop, reply):
    shop.app.answer_saves("invoices", lambda request: shop.app.save("invoices", request.fields) and reply)
    assert (results(await shop.run())["invoice"], len(keys_sent(shop))) == ("saved", 1)


async def test_a_busy_save_that_lands_before_the_next_attempt_is_not_sent_again(shop):
    def land_after_the_check(request):
        if shop.app.saves("invoices") and request.method == "GET" and not shop.app.tables["invoices"]:
            nothing_yet = shop.app.serve(request)
            shop.app.save("invoices", shop.app.saves("invoices")[0].fields)
            return nothing_yet
        return BUSY if (request.method, request.path) == ("POST", "/invoices") else None

    shop.app.meddle = land_after_the_check
    assert (results(await shop.run())["invoice"], len(keys_sent(shop))) == ("saved", 1)
    await shop.export()


async def test_a_refused_save_halts_frees_its_scope_and_is_corrected_under_a_new_key(shop):
    shop.app.answer_saves("invoices", REFUSED)
    stopped = await shop.run(key="k")
    assert (stopped.outcome, results(stopped)["invoice"]) == ("HALTED", "action.refused")
    assert (await shop.run(order_no="SO-2")).outcome == "VERIFIED"
    async with shop.connect() as session:
        assert "no such plan" in (await api.evidence(session, stopped.run_id, "invoice")).reply
        with pytest.raises(api.Refusal, match=r"order_no cannot be changed.*resume\.input_used"):
            await api.resume(session, stopped.run_id, params={"order_no": "SO-3"})
        status = await api.resume(session, stopped.run_id, params={"amount": "13.00"})
        with pytest.raises(api.Refusal, match=r"resume\.continued"):
            await api.resume(session, stopped.run_id, params={"amount": "14.00"})
    assert (status.outcome, shop.app.tables["invoices"][-1]["amount"]) == ("VERIFIED", "13.00")
    assert len(set(keys_sent(shop))) == 3
    assert (await shop.receipt(status.run_id)).corrected == ("amount",)
    joined = [(await shop.run(key="k", amount=amount)).run_id for amount in ("12.50", "13")]
    assert (joined, len(keys_sent(shop))) == ([stopped.run_id, status.run_id], 3)
    await shop.export()


async def test_a_value_that_a_step_hands_over_cannot_be_corrected_and_nothing_is_sent(shop):
    shop.app.answer_saves("invoices", REFUSED)
    stopped = await shop.run()
    async with shop.connect() as session:
        for params in ({"customer_id": 7}, {"customer_id": 7, "amount": "13.00"}):
            with pytest.raises(api.Refusal, match=r"takes it from customer\.customer_id.*param\.unknown"):
                await api.resume(session, stopped.run_id, params=params)
        assert ((await api.status(session, stopped.run_id)).continued_by, len(keys_sent(shop))) == (None, 1)


async def test_an_item_is_corrected_by_its_position(shop):
    shop.app.meddle = lambda request: request.method == "POST" and request.fields.get("sku") == "nut" and REFUSED
    stopped = await shop.run()
    bolt, washer = {"sku": "bolt", "count": 4}, {"sku": "washer", "count": 2}
    async with shop.connect() as session:
        with pytest.raises(api.Refusal, match="Item 1 of parts cannot be changed"):
            await api.resume(session, stopped.run_id, params={"parts": [washer, bolt]})
        status = await api.resume(session, stopped.run_id, params={"parts": [bolt, washer, washer | {"sku": "pin"}]})
    assert (status.outcome, [line["sku"] for line in shop.app.tables["lines"]]) == (
        "VERIFIED",
        ["bolt", "washer", "pin"],
    )
    await shop.export()


async def test_after_a_doubt_a_refusal_is_not_believed_and_the_key_stays(shop):
    shop.app.answer_saves("invoices", HANG_UP, Reply({}, 409))
    stopped = await shop.run()
    async with shop.connect() as session:
        await api.reconcile(session, stopped.run_id, "invoice", "not_saved")
        assert (await api.resume(session, stopped.run_id)).outcome == "RECONCILIATION_REQUIRED"
    assert (len(keys_sent(shop)), len(set(keys_sent(shop)))) == (2, 1)


async def test_a_step_waits_for_a_scope_in_doubt_and_goes_on_once_that_is_settled(shop):
    shop.app.answer_saves("invoices", HANG_UP)
    in_doubt = await shop.run()
    async with shop.connect() as session:
        run_id, waiting = await started(shop, session, order_no="SO-2")
        await until(session, run_id, lambda status: in_doubt.run_id in (status.steps[-1].waiting_for or ""))
        other = shop.params(order_no="SO-3", email="lee@example.org")
        assert (await api.run(session, shop.parent, other)).outcome == "VERIFIED"
        await api.reconcile(session, in_doubt.run_id, "invoice", "not_saved")
        assert (await waiting).outcome == "VERIFIED"
    assert [invoice["order"] for invoice in shop.app.tables["invoices"]] == ["SO-3", "SO-2"]
    await shop.export()


async def test_an_accepted_save_may_appear_long_after_settle_and_holds_its_scope_until_then(shop):
    appear = threading.Event()

    def accept(request):
        threading.Thread(target=lambda: appear.wait(60) and shop.app.save("invoices", request.fields)).start()
        return Reply({}, 202)

    shop.app.answer_saves("invoices", accept)
    async with shop.connect() as session:
        first_id, first = await started(shop, session)
        await until(session, first_id, lambda status: "to appear" in (status.steps[-1].waiting_for or ""))
        second_id, second = await started(shop, session, order_no="SO-2")
        await until(session, second_id, lambda status: "yet to appear" in (status.steps[-1].waiting_for or ""))
        appear.set()
        assert [(await run).outcome for run in (first, second)] == ["VERIFIED", "VERIFIED"]
    assert [invoice["order"] for invoice in shop.app.tables["invoices"]] == ["SO-1", "SO-2"]
    await shop.export()


async def test_a_waiting_run_is_not_overdue_and_survives_a_kill(shop):
    shop.configure(overdue_after=3)
    shop.app.meddle = lambda request: DOWN
    server = shop.serve()
    async with shop.connect() as session:
        run_id = await api.submit(session, shop.parent, shop.params())
        await until(session, run_id, lambda status: status.steps[0].waiting_until)
        waiting_since = time.monotonic()
        eventually(lambda: time.monotonic() > waiting_since + 4)
        assert (await api.status(session, run_id)).alerts == ()
    server.kill()
    server.wait()
    shop.app.meddle = lambda request: None
    async with shop.connect() as session:
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"
