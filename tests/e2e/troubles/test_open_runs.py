"""More runs are open than a checkpoint can list. A server that takes only small messages makes that a few hundred."""

import asyncio

import pytest

from handfast import api
from handfast.events.log.signing import Entry
from handfast.events.log.slots import Address, Slot
from handfast.gateway.problems import problem_of
from handfast.services.runtime.open_runs import OpenRunLimit
from tests.support.faults import until
from tests.support.history import History
from tests.support.monitors import watching
from tests.support.servers import plain_server
from tests.support.troubles import doctor, notice, serving, when

pytestmark = [pytest.mark.usefixtures("quickly"), pytest.mark.no_settling]

LARGEST_MESSAGE, WARNED_AT, LIMIT, TAKEN_AGAIN_AT = 12_000, 181, 227, 215


@pytest.fixture
def cramped(clinic):
    with plain_server(clinic, config=f"max_payload: {LARGEST_MESSAGE}"):
        yield clinic


def submit(session, clinic, number, approval_mode="each_item"):
    params = clinic.params(referral_no=f"R-{number}")
    return api.submit(session, clinic.parent, params, key=str(number), approval_mode=approval_mode)


async def is_full(session):
    async with session.open_log() as host:
        return bool(host.node.ledger.latest_checkpoint and host.node.ledger.latest_checkpoint.full)


def test_the_limit_is_as_the_manual_states_and_junk_does_not_count():
    assert OpenRunLimit().limit == OpenRunLimit(1 << 20).limit == 20_000
    log, limit = History(), OpenRunLimit(2048 + 5 * 35)
    for number in range(limit.limit):
        log.store(Entry(0, Address(Slot.STOP, f"{number:032}").subject, "", "", b"junk"))  # Nobody could cancel these.
    assert limit.trouble(log.ledger) is None
    for number in range(limit.limit):
        log.request(run_id=f"{number + 2:032}")
    assert limit.trouble(log.ledger).code == "log.too_many_open"


@pytest.mark.slow
async def test_new_runs_are_warned_of_then_refused_and_taken_again_once_some_have_ended(cramped, caplog):
    clinic = cramped
    async with serving(clinic) as services, clinic.connect() as session, watching(session) as heard:
        open_runs = [await submit(session, clinic, number) for number in range(WARNED_AT)]
        assert f"At {LIMIT}, new ones" in (await notice(heard, "alert", "log.many_open", "the log")).cause
        await services.fires("HandfastManyOpenRuns", "log.many_open", "the log")
        assert (await doctor(clinic))["open runs"].status == "warning"

        open_runs += [await submit(session, clinic, number) for number in range(WARNED_AT, LIMIT)]
        await notice(heard, "alert", "log.too_many_open", "the log")
        await services.fires("HandfastTooManyOpenRuns", "log.too_many_open", "the log")
        assert (await doctor(clinic))["open runs"].status == "failed"
        await when(lambda: is_full(session))
        with pytest.raises(api.Refusal, match=rf"limit of {LIMIT}.*cancel.*\[log\.too_many_open\]") as refused:
            await submit(session, clinic, "refused")
        assert problem_of(refused.value).response().status_code == 503
        assert "log.too_many_open" in (await asyncio.to_thread(clinic.cli, *clinic.arguments(), expect=2)).stderr
        assert await submit(session, clinic, 0) == open_runs[0]  # A repeat is no new run.

        rows = clinic.write("rows.csv", "mrn,referral_no,reason,amount\n00124,R-row,hip,10.00\n")
        batch = asyncio.create_task(api.run_worklist(session, clinic.parent, rows))
        await until(lambda: "Waiting for room" in caplog.text)
        for run_id in open_runs[TAKEN_AGAIN_AT + 1 :]:
            await api.cancel(session, run_id)
        assert await is_full(session)
        assert clinic.emr.saves_received == []
        await api.cancel(session, open_runs[TAKEN_AGAIN_AT])
        assert [row.outcome for row in (await batch).rows] == ["VERIFIED"]
        await notice(heard, "recovery", "log.too_many_open", "the log")
        await clinic.export()
    assert [record["number"] for record in clinic.emr.records()] == ["R-row"]


@pytest.mark.slow
async def test_no_run_is_lost_if_the_list_overflows_while_no_receipt_service_can_say_so(cramped):
    clinic = cramped
    async with clinic.connect() as session:
        for number in range(LARGEST_MESSAGE // 35):  # Their ids alone would not fit in a message.
            await submit(session, clinic, number)
        last = await submit(session, clinic, "last", "not_gated")
        async with serving(clinic, "receipt"):
            await when(lambda: is_full(session))
    async with serving(clinic), clinic.connect() as session:  # These start after a checkpoint that lists none.
        assert (await api.wait(session, last)).outcome == "VERIFIED"
        await clinic.export()
    audit = await api.replay(clinic.folder / "log.jsonl", clinic.trust)
    assert (audit.open_runs, len(clinic.billing.records())) == (LARGEST_MESSAGE // 35, 1)
