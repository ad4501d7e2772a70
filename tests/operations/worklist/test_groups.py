"""Orders whose lines are rows, on the shop. The truth is the app's."""

import asyncio
import json

import pytest

from handfast import api
from handfast.operations.plans.loading import plan_for
from handfast.operations.session import Client
from handfast.operations.worklist.rows import read_table
from tests.operations.worklist.conftest import BY_ORDER, HEADINGS
from tests.support.people import refused
from tests.support.web import HANG_UP, Reply

KIM, LEE = "A-1,kim@example.org,Kim", "A-1,lee@example.org,Lee"


@pytest.fixture
async def read(shop, orders):
    async with shop.connect() as session:
        plan = plan_for(Client.of(session).settings, shop.parent)

    def read(lines, reading=BY_ORDER, headings=HEADINGS, **options):
        return read_table(orders.write(lines, headings), plan, {}, reading, **options)

    return read


def test_a_group_is_its_rows_wherever_they_are_and_they_must_agree(read):
    lines = [f"SO-1,{KIM},yes,12.50,bolt,4", f"SO-2,{LEE},no,,,", f"SO-1,{KIM},TRUE,12.5,nut,2", "SO-1,,,,,,pin,1"]
    first, second = read(lines).rows
    assert (first.key, [member.number for member in first.members]) == ("SO-1", [2, 4, 5])
    assert [item["sku"] for item in json.loads(first.params["parts"])] == ["bolt", "nut", "pin"]
    assert (second.params["parts"], second.params["amount"]) == ("[]", None)

    lines[2] = lines[2].replace("12.5", "13")
    with refused("worklist.disagree") as raised:
        read(lines)
    assert "row 4, column Amount: It has '13', and row 2 of the same group has '12.50'" in raised.value.cause
    table = read(lines, skip_bad_rows=True)
    assert ([row.key for row in table.rows], [row.number for row in table.bad_rows]) == (["SO-2"], [2, 4, 5])


@pytest.mark.parametrize(
    ("line", "where"),
    [
        (f"SO-1,{KIM},yes,,bolt,4", "column Amount"),
        (f"SO-1,{KIM},,1,bolt,4", "column Billable"),
        (f"SO-1,{KIM},no,,bolt,", "column Count"),
    ],
)
def test_a_blank_is_refused_where_a_step_that_runs_takes_it(read, line, where):
    with refused("param.missing") as raised:
        read([line])
    assert f"row 2, {where}: The cell is empty" in raised.value.cause


@pytest.mark.parametrize("stray", [f",{KIM},no,,nut,2", f"SO-1,{KIM},no,,nut,big,2"])
def test_a_row_of_no_known_group_is_never_skipped_since_an_order_would_lack_it(read, stray):
    with pytest.raises(api.Refusal, match="row 3"):
        read([f"SO-1,{KIM},no,,bolt,4", stray], skip_bad_rows=True)


def test_lines_are_not_taken_for_orders_and_a_key_column_is_one_for_each_group(read):
    with refused("worklist.column_missing") as raised:
        read([f"SO-1,{KIM},no,,bolt,4"], api.Reading())
    assert "--group-by" in raised.value.remedy
    keyed, headings = api.Reading(group_by="Order No", key_column="Ticket"), f"{HEADINGS},Ticket"
    assert read([f"SO-1,{KIM},no,,bolt,4,T1", f"SO-1,{KIM},no,,nut,4,"], keyed, headings).rows[0].key == "T1"
    for second, code in [(f"SO-1,{KIM},no,,nut,4,T2", "disagree"), (f"SO-2,{KIM},no,,nut,4,T1", "duplicate")]:
        with refused(f"worklist.{code}"):
            read([f"SO-1,{KIM},no,,bolt,4,T1", second], keyed, headings)


async def test_each_row_gets_its_own_outputs_and_the_results_can_be_run_again(shop, orders):
    shop.app.tables["customers"].append({"id": 7, "number": "=1+1", "email": "lee@example.org", "name": "Lee"})
    lines = [f"SO-1,{KIM},yes,12.50,bolt,4", f"SO-2,{LEE},no,,,", f"SO-1,{KIM},yes,12.50,nut,2"]
    async with shop.connect() as session:
        done = await orders.run(session, lines)
        assert (done.verified, done.started) == (True, 2)
        ids = {line["sku"]: str(line["id"]) for line in shop.app.tables["lines"]}
        assert [row.outputs["reserve.line_id"] for row in done.rows] == [ids["bolt"], None, ids["nut"]]
        written = orders.results()
        assert [row["invoice.invoice_no"] for row in written] == ["I-0001", "", "I-0001"]
        assert (written[1]["customer.customer_no"], written[1]["skipped_steps"]) == ("'=1+1", "reserve, invoice")
        assert [row["found_steps"] for row in written] == ["account", "account, customer", "account"]
        again = await api.run_worklist(
            session, shop.parent, orders.out, reading=BY_ORDER, results=shop.folder / "2.csv"
        )
        assert (again.started, again.rows) == (0, done.rows)
        assert (shop.folder / "2.csv").read_bytes() == orders.out.read_bytes()
        assert await api.batch_results(session, done.batch) == orders.out.read_bytes()
    assert orders.saved("lines", "order", "sku") == [("SO-1", "bolt"), ("SO-1", "nut")]


def refuse_typos(request):
    is_typo = request.method == "POST" and (
        request.fields.get("sku") == "nutt" or str(request.fields.get("amount")) == "999"
    )
    return is_typo and Reply({"error": "no such thing"}, 422)


def test_every_row_with_a_typo_finishes_after_one_correction_and_one_command(shop, orders):
    shop.app.meddle = refuse_typos
    typed = [
        f"SO-1,{KIM},yes,1,bolt,4",
        f"SO-1,{KIM},yes,1,nutt,2",
        f"SO-2,{LEE},yes,999,bolt,1",
        "SO-3,A-l,max@example.org,Max,yes,3,bolt,1",
        "SO-4,A-1,ida@example.org,Ida,yes,999,,",
    ]
    command = ["run", "job", "--worklist=orders.csv", "--group-by=Order No", "--results=results.csv"]
    orders.write(typed)
    assert "no such thing" not in shop.cli(*command, expect=1).stdout  # It may be a scheduler's log.
    assert "no such thing" in shop.cli(*command, "--show-values", expect=1).stdout
    written = orders.results()
    assert [row["code"] for row in written] == ["action.refused"] * 3 + ["identity.not_found", "action.refused"]
    assert "no such thing" in written[0]["system_said"] and written[0]["next"].startswith("It stopped at row 3.")

    lines = [line.replace("nutt", "nut").replace("999", "2").replace("A-l", "A-1") for line in typed]
    orders.write([*lines[:4], "SO-4,A-1,ida@example.org,Ida,no,,,"])
    printed = json.loads(shop.cli(*command, "--retry-halted", "--json").stdout)
    assert (printed["started"], ["outputs" in row for row in printed["rows"]]) == (4, [False] * 5)
    assert orders.saved("lines", "order", "sku") == [
        ("SO-1", "bolt"),
        ("SO-1", "nut"),
        ("SO-2", "bolt"),
        ("SO-3", "bolt"),
    ]
    assert orders.saved("invoices", "order", "amount") == [("SO-1", "1"), ("SO-2", "2"), ("SO-3", "3")]
    assert len(shop.app.tables["customers"]) == 4
    listed = shop.cli("batches").stdout.splitlines()
    assert f"Replaced by {printed['batch']}" in listed[0] and listed[1].endswith("5 rows: 5 done and checked.")


async def test_what_was_saved_cannot_be_corrected_and_a_correction_by_hand_is_not_undone(shop, orders):
    shop.app.meddle = refuse_typos
    lines = [f"SO-1,{KIM},yes,999,bolt,4", f"SO-1,{KIM},yes,999,nutt,2"]
    async with shop.connect() as session:
        stopped = (await orders.run(session, lines)).rows[0]
        for edited in (lines[::-1], [line.replace("Kim", "Kym") for line in lines]):
            with refused("run.key_conflict") as raised:
                await orders.run(session, edited, retry_halted=True)
            assert "cannot be changed" in raised.value.cause
        parts = [{"sku": "bolt", "count": 4}, {"sku": "nut", "count": 2}]
        await api.resume(session, stopped.run_id, params={"parts": parts})
        done = await orders.run(session, lines, retry_halted=True)
        assert (done.started, done.rows[0].code) == (0, "worklist.outdated")
        lines = [line.replace("nutt", "nut").replace("999", "5") for line in lines]
        assert (await orders.run(session, lines, retry_halted=True)).verified
    assert (orders.saved("lines", "sku"), orders.saved("invoices", "amount")) == ([("bolt",), ("nut",)], [("5",)])
    await shop.export()


async def test_an_outage_holds_the_rest_back_and_pauses_nothing(shop, orders):
    shop.configure(patience=60)
    shop.app.meddle = lambda request: Reply({}, 503)
    lines, waiting, running = [f"SO-{n},A-{n % 2 + 1},{n}@example.org,N,no,,," for n in range(5)], {}, set()

    def heard(row):
        if row.run_id:
            running.add(row.row)
        if row.waiting_for and waiting.setdefault(row.row, row) and len(waiting) == 2:
            asyncio.get_running_loop().call_later(0.5, recover)

    def recover():
        waiting["started"] = waiting.get("started") or set(running)
        shop.app.meddle = lambda request: None

    async with shop.connect() as session:
        done = await orders.run(session, lines, pace=api.Pace(concurrency=2, pause_after=1), on_row=heard)
    assert (done.verified, done.paused, waiting["started"]) == (True, False, {2, 3})
    assert waiting[2].status == "Waiting for a system" and waiting[2].waiting_for.startswith("shop to recover")


async def test_rows_that_wait_for_a_save_in_doubt_let_the_others_pass(shop, orders):
    shop.configure(patience=60)
    shop.app.answer_saves("invoices", HANG_UP)
    lines, rows, passed = [*(f"SO-{n},{KIM},yes,1,," for n in range(3)), f"SO-9,{LEE},yes,1,,"], {}, asyncio.Event()

    def heard(row):
        rows[row.row] = row
        if row.row == 5 and row.outcome:
            passed.set()

    async with shop.connect() as session, asyncio.timeout(50):
        work = asyncio.create_task(orders.run(session, lines, pace=api.Pace(concurrency=1), on_row=heard))
        await passed.wait()
        [under_way] = await api.batches(session)
        assert under_way.totals == {"Check the record": 1, "Waiting for another save": 2, "Done and checked": 1}
        assert rows[2].run_id in rows[3].waiting_for
        await api.reconcile(session, rows[2].run_id, "invoice", "not_saved")
        await work
    assert orders.saved("invoices", "order") == [("SO-1",), ("SO-2",), ("SO-9",)]
