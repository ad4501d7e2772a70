"""`resume`, `reconcile` and `cancel`, each with `--all`."""

import json

import pytest

from handfast import api
from handfast.operations.runs import resuming
from tests.support.web import HANG_UP, Reply


async def orders(shop, session, count, **options):
    """Each for a customer of its own."""
    params = [shop.params(order_no=f"SO-{n}", email=f"{n}@example.org", parts=[]) for n in range(count)]
    return [await api.run(session, shop.parent, each, **options) for each in params]


async def test_each_answer_is_checked_by_its_own_read(shop):
    shop.app.answer_saves("invoices", HANG_UP, HANG_UP)
    async with shop.connect() as session:
        landed, lost, _ = await orders(shop, session, 3)
        for nothing in ({"code": "check.wrong"}, {"system": "other"}, {"process": "other"}):
            assert await api.reconcilable(session, **nothing) == []
        with pytest.raises(api.Refusal, match="no batch"):
            await api.reconcilable(session, batch="0" * 32)
    shop.app.save("invoices", shop.app.saves("invoices")[0].fields)
    assert "Steps to settle as saved: 2." in shop.cli("reconcile", "--all", "--saved", expect=2).stdout
    done = shop.cli("reconcile", "--all", "--saved", "--code=check.missing", "--yes", "--json", expect=1)
    answers = json.loads(done.stdout)
    assert answers[landed.run_id]["steps"][-1]["resolution"] == "saved"
    assert answers[lost.run_id]["code"] == "reconcile.not_confirmed"
    async with shop.connect() as session:
        await api.reconcile_all(session, await api.reconcilable(session), "not_saved")
    resumed = shop.cli("resume", "--all", "--yes", "--json").stdout
    assert sorted(invoice["order"] for invoice in shop.app.tables["invoices"]) == ["SO-0", "SO-1", "SO-2"]
    assert (len(json.loads(resumed)), "I-000" in resumed) == (2, False)


async def test_a_run_that_someone_has_decided_on_since_it_was_listed_is_left(shop):
    async with shop.connect() as session:
        moved, unmoved = await orders(shop, session, 2, approval_mode="each_item")
        assert await api.cancellable(session, code="read.failed") == []
        listed = await api.cancellable(session, code="approval.waiting", system="shop")
        await api.approve(session, moved.run_id, "customer")
        results = await api.cancel_all(session, listed)
        assert (results[moved.run_id].code, results[unmoved.run_id].outcome) == ("run.changed", "HALTED")
        stale = await api.resume_all(session, [unmoved.run_id], revisions={unmoved.run_id: unmoved.revision})
        assert stale[unmoved.run_id].code == "run.changed"
    assert shop.cli("cancel", "--all", "--yes").stdout.endswith("Runs to cancel: 1.\nCancelled: 1\n")


async def test_a_step_that_was_found_or_skipped_meanwhile_refuses_no_decision(shop):
    async with shop.connect() as session:
        shop.app.save("customers", {"email": "kim@example.org", "name": "Kim", "account": 1})
        run_id = await api.submit(session, shop.parent, shop.params(parts=[]), approval_mode="each_item")
        listed = await api.cancellable(session)
        assert (await api.wait(session, run_id)).steps[-1].needs_approval
        assert (await api.cancel_all(session, listed))[run_id].outcome == "HALTED"


@pytest.mark.slow
async def test_a_batch_selects_its_own_runs_for_each_decision(shop):
    def give(name, numbers, *options):
        rows = [f"SO-{n},A-1,{n}@example.org,Kim,true,1.00,[]" for n in numbers]
        shop.write(name, "\n".join(["order_no,account_no,email,name,billable,amount,parts", *rows]))
        shop.cli("run", "job", "--worklist", name, "--key-column=order_no", *options, expect=None)

    def decide(*arguments, batch):
        return list(json.loads(shop.cli(*arguments, "--all", "--yes", "--json", f"--batch={batch[:8]}").stdout))

    shop.app.answer_saves("invoices", HANG_UP, HANG_UP)
    for number in range(4):
        give(f"{number}.csv", [number], *["--approval-mode=each_item"] * (number > 1))
    async with shop.connect() as session:
        batches, runs = [one.batch_id for one in await api.batches(session)], await api.statuses(session)
    assert decide("reconcile", "--not-saved", batch=batches[0]) == [runs[0].run_id]
    assert decide("resume", batch=batches[2]) == []
    assert decide("resume", batch=batches[0]) == [runs[0].run_id]
    assert decide("cancel", batch=batches[2]) == [runs[2].run_id]
    assert [invoice["order"] for invoice in shop.app.tables["invoices"]] == ["SO-0"]
    async with shop.connect() as session:
        assert [run.run_id for run in await api.inbox(session)] == [runs[1].run_id, runs[3].run_id]


async def test_the_command_says_what_open_runs_need_and_that_is_enough(shop):
    async with shop.connect() as session:
        [asking] = await orders(shop, session, 1, approval_mode="each_item")
        await api.cancel(session, asking.run_id)
    said = shop.cli("resume", "--all", "--code=run.cancelled", "--yes", expect=3).stdout
    assert "Runs still open: 1. Waiting for a person: 1;" in said and "No `serve` is running" in said
    command = said.splitlines()[-1].split()[1:]
    shop.cli("approve", command[-1], "customer")
    shop.cli(*command, expect=3)
    assert len(shop.app.tables["customers"]) == 1
    shop.serve()
    assert shop.cli("resume", "--all").stdout.endswith(
        "They go on by themselves, as long as the services are running.\n"
    )


@pytest.fixture
def one_at_a_time(monkeypatch):
    monkeypatch.setattr(resuming, "AT_ONCE", 1)
    monkeypatch.setattr(resuming, "_LINGER_S", 1)


async def test_a_run_that_waits_holds_up_no_other(shop, one_at_a_time):
    shop.app.meddle = lambda request: Reply({}, 503)
    async with shop.connect() as session:
        stopped = [run.run_id for run in await orders(shop, session, 2)]
        shop.app.answer_saves("invoices", Reply({}, 202))
        results = await api.resume_all(session, stopped)
    assert [results[run_id].outcome for run_id in stopped] == [None, "VERIFIED"]


async def test_the_command_ends_though_a_system_stays_down_and_runs_are_in_line(shop, one_at_a_time):
    shop.app.meddle = lambda request: Reply({}, 503)
    async with shop.connect() as session:
        stopped = [run.run_id for run in await orders(shop, session, 3)]  # All look up one account.
    shop.configure(patience=3600)
    async with shop.connect() as session:
        results = await api.resume_all(session, stopped)
    assert [(results[run_id].continues, results[run_id].outcome) for run_id in stopped] == [
        (it, None) for it in stopped
    ]
    assert results[stopped[0]].steps[0].waiting_code == "read.failed"
