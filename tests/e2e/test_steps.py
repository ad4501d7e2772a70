"""Look-ups, find-or-create, conditions, lists and outputs, through the real services. The truth is the app's."""

import asyncio

import orjson
import pytest

from handfast import api
from tests.support.deployment import eventually
from tests.support.shop import results
from tests.support.web import Reply

ALL_SAVED = {"account": "found", "customer": "saved", "reserve:1": "saved", "reserve:2": "saved", "invoice": "saved"}
KIM = {"email": "kim@example.org", "name": "Kim", "account": 1}
FAILING = Reply({}, 500)


def parts(count):
    return [{"sku": f"part-{number}", "count": number + 1} for number in range(count)]


async def test_a_whole_order_is_saved_and_its_numbers_come_back(shop):
    status = await shop.run()
    tables = shop.app.tables
    assert (status.outcome, results(status)) == ("VERIFIED", ALL_SAVED)
    assert [(line["sku"], line["count"], line["customer"]) for line in tables["lines"]] == [
        ("bolt", 4, 1),
        ("nut", 2, 1),
    ]
    assert status.outputs == {
        "invoice.invoice_no": tables["invoices"][0]["number"],
        "customer.customer_no": tables["customers"][0]["number"],
        "reserve.line_id": ["1", "2"],
    }
    assert len({request.headers["Idempotency-Key"] for request in shop.app.saves("lines")}) == 2
    receipt = await shop.receipt(status.run_id)
    assert receipt.seal and [child.result for child in receipt.children] == ["found", "saved", None, "saved"]
    assert [item.result for item in receipt.children[2].items] == ["saved", "saved"]
    log = orjson.dumps(await shop.export()).decode()
    assert [value for value in ("kim@example.org", "I-0001", "bolt") if value in log] == []


async def test_a_customer_who_is_there_is_used_as_the_record_has_them(shop):
    shop.app.save("customers", KIM | {"name": "Kim Lee"})
    status = await shop.run()
    assert (status.outcome, results(status)["customer"], shop.app.saves("customers")) == ("VERIFIED", "found", [])
    assert status.steps[1].facts == ("account_id", "customer_id", "customer_no", "email")  # Not the name.
    await shop.export()


async def test_two_customers_who_match_stop_the_run(shop):
    shop.app.save("customers", KIM), shop.app.save("customers", KIM)
    assert results(await shop.run())["customer"] == "baseline.several"


async def test_fifty_runs_at_once_create_one_customer(shop):
    async with shop.connect() as session:
        orders = [shop.params(order_no=f"SO-{number}", parts=[], billable=False) for number in range(50)]
        statuses = await asyncio.gather(*(api.run(session, shop.parent, order) for order in orders))
    assert {status.outcome for status in statuses} == {"VERIFIED"}
    assert sorted(results(status)["customer"] for status in statuses) == ["found"] * 49 + ["saved"]
    assert len(shop.app.tables["customers"]) == len(shop.app.saves("customers")) == 1
    await shop.export()


async def test_nobody_is_asked_about_a_step_that_saves_nothing(shop):
    shop.app.save("customers", KIM)
    status = await shop.run(approval_mode="each_item", parts=[], billable=False, amount=None)
    assert results(status) == {"account": "found", "customer": "found", "reserve": "SKIPPED", "invoice": "SKIPPED"}
    assert (status.outcome, status.outputs["invoice.invoice_no"], status.outputs["reserve.line_id"]) == (
        "VERIFIED",
        None,
        [],
    )


async def test_no_scope_is_held_while_a_person_thinks_and_the_record_is_read_afresh(shop):
    asked = await shop.run(approval_mode="each_item", parts=[], billable=False)
    assert [step.name for step in asked.steps if step.needs_approval] == ["customer"]
    assert results(await shop.run(parts=[], billable=False))["customer"] == "saved"
    async with shop.connect() as session:
        await api.approve(session, asked.run_id, "customer")
        assert results(await api.wait(session, asked.run_id))["customer"] == "found"
    assert len(shop.app.saves("customers")) == 1
    await shop.export()


async def test_each_item_is_approved_by_itself_with_its_own_values(shop):
    status, shown = await shop.run(approval_mode="each_item", billable=False), {}
    async with shop.connect() as session:
        while status.outcome is None:
            (step,) = (step.name for step in status.steps if step.needs_approval)
            shown[step] = {
                given.name: given.value for given in (await api.evidence(session, status.run_id, step)).inputs
            }
            await api.approve(session, status.run_id, step)
            status = await api.wait(session, status.run_id)
    assert status.outcome == "VERIFIED" and list(shown) == ["customer", "reserve:1", "reserve:2"]
    assert shown["reserve:2"] == {"order_no": "SO-1", "customer_id": "1", "sku": "nut", "count": "2"}


@pytest.mark.parametrize(
    ("when", "account_no", "expected"),
    [
        ({"account.tier": ["gold", "silver"]}, "A-1", "saved"),
        ({"account.tier": {"not": "gold"}}, "A-1", "SKIPPED"),
        ({"account.tier": {"not": "gold"}}, "A-2", "SKIPPED"),  # It has no tier.
        ({"account.tier": {"present": False}}, "A-2", "saved"),
        ({"amount": {"at_least": "12.5"}, "billable": True}, "A-1", "saved"),
        ({"amount": {"below": "12.5"}, "billable": True}, "A-1", "SKIPPED"),
        ({"account.tier": {"below": 3}}, "A-1", "when.unclear"),
    ],
)
async def test_a_step_runs_only_when_its_test_holds(shop, when, account_no, expected):
    shop.define(
        when={"invoice": when}, inputs={"billable": "optional boolean", "parts": [{"sku": "text", "count": "integer"}]}
    )
    assert results(await shop.run(account_no=account_no, parts=[]))["invoice"] == expected
    assert len(shop.app.saves("invoices")) == (expected == "saved")
    await shop.export()


async def test_what_requires_a_skipped_steps_fact_is_skipped_and_no_seal_is_given_for_nothing(shop):
    shop.define(when={"account": {"billable": True}})
    async with shop.connect() as session:
        status = await api.run(session, shop.parent, {"billable": False, "parts": parts(3)})
    assert (status.outcome, set(results(status).values()), shop.app.requests) == ("VERIFIED", {"SKIPPED"}, [])
    assert not (await shop.receipt(status.run_id)).seal
    await shop.export()


async def test_an_optional_parameter_goes_on_without_a_skipped_steps_fact(shop):
    shop.edit("customer", "account_id: integer", "account_id: optional integer", when={"account": {"billable": False}})
    assert results(await shop.run()) == ALL_SAVED | {"account": "SKIPPED"}
    assert "account" not in shop.app.tables["customers"][0]


async def test_a_test_of_a_step_that_stopped_is_not_false(shop):
    handoffs = ["customer.customer_id=invoice.customer_id"]
    fields = {"inputs": None, "for_each": None, "outputs": None, "allow_halt": {"account": ["identity.not_found"]}}
    shop.define(
        ["account", "customer", "invoice"], handoffs=handoffs, when={"invoice": {"account.tier": "gold"}}, **fields
    )
    status = await shop.run(account_no="A-9", account_id=1, parts=None, billable=None)
    assert results(status) == {"account": "identity.not_found", "customer": "saved", "invoice": "when.undecided"}


async def test_a_halt_is_allowed_only_under_its_code(shop):
    shop.define(allow_halt={"reserve": ["baseline.already_there"]})
    shop.app.save("lines", {"order": "SO-1", "sku": "bolt"})
    assert results(await shop.run()) == ALL_SAVED | {"reserve:1": "baseline.already_there"}
    shop.app.meddle = lambda request: request.path == "/lines" and FAILING
    stopped = results(await shop.run(order_no="SO-2"))
    assert (stopped["reserve:1"], stopped["reserve:2"], stopped["invoice"]) == (
        "read.failed",
        "NOT_STARTED",
        "NOT_STARTED",
    )


async def test_a_number_that_the_system_does_not_assign_is_not_confirmed(shop):
    shop.app.answer_saves("invoices", lambda request: shop.app.save("invoices", request.fields | {"number": ""}))
    status = await shop.run()
    assert (results(status)["invoice"], status.outputs["invoice.invoice_no"]) == ("check.wrong", None)


async def test_a_continuation_saves_only_the_items_that_are_left_and_gives_every_output(shop):
    shop.app.meddle = lambda request: request.query.get("sku") == "part-2" and FAILING
    stopped = await shop.run(parts=parts(4))
    assert stopped.outputs["reserve.line_id"] == ["1", "2", None, None]
    shop.app.meddle = lambda request: None
    async with shop.connect() as session:
        status = await api.resume(session, stopped.run_id)
    assert [step.name for step in status.steps if step.inherited] == ["account", "customer", "reserve:1", "reserve:2"]
    assert (status.outcome, status.outputs["reserve.line_id"]) == ("VERIFIED", ["1", "2", "3", "4"])
    assert [request.fields["sku"] for request in shop.app.saves("lines")] == [part["sku"] for part in parts(4)]
    await shop.export()


async def test_a_look_up_that_nothing_used_is_taken_again_and_guards_what_is_left(shop):
    shop.define(handoffs=["customer.customer_id=reserve.customer_id", "customer.customer_id=invoice.customer_id"])
    shop.app.meddle = lambda request: request.path == "/invoices" and FAILING
    stopped = await shop.run(account_id=1)
    shop.app.meddle = lambda request: None
    shop.app.tables["accounts"].clear()
    async with shop.connect() as session:
        again = results(await api.resume(session, stopped.run_id))
    assert (again["account"], again["invoice"], shop.app.saves("invoices")) == ("identity.not_found", "NOT_STARTED", [])
    await shop.export()


async def test_outputs_need_only_the_submitters_key_and_are_erased_with_the_run(shop):
    status = await shop.run(key="k")
    (shop.data_dir / "keys/person.pem").rename(shop.folder / "person.pem")
    assert (await shop.run(key="k")).outputs == status.outputs
    async with shop.connect() as session:
        await api.erase(session, status.run_id)
    erased = await shop.run(key="k")
    assert (erased.outputs, [alert.code for alert in erased.alerts]) == (None, ["values.erased"])


async def test_a_key_keeps_its_run_when_a_condition_or_an_output_is_added(shop):
    shop.define(outputs=None)
    first = await shop.run(key="k")
    shop.define(when={"invoice": {"billable": True, "amount": {"at_least": 1}}})
    assert (await shop.run(key="k")).run_id == first.run_id
    with pytest.raises(api.Refusal, match=r"run\.key_conflict"):
        await shop.run(key="k", parts=[{"sku": "bolt", "count": 5}, {"sku": "nut", "count": 2}])
    assert len(shop.app.saves("invoices")) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"billable": "perhaps"}, "billable must be true or false"),
        ({"billable": None}, "billable is missing"),
        ({"amount": None}, "amount is missing"),
        ({"parts": None}, "parts is missing"),
        ({"parts": [{"sku": "bolt"}]}, r"parts\[0\]\.count is missing"),
        ({"parts": [{"sku": "bolt", "count": "x"}]}, r"parts\[0\]\.count must be a whole number"),
        ({"sku": "bolt"}, "sku is a field of each item of parts"),
        ({"parts": parts(1001)}, "1,001 items to repeat over, and the limit is 1,000"),
        ({"parts": [{"sku": "x" * 470, "count": 1}] * 1000}, "would not fit in one event"),
    ],
)
async def test_bad_inputs_are_refused_before_anything_is_logged(shop, changes, message):
    with pytest.raises(api.Refusal, match=message):
        await shop.run(**changes)
    assert shop.app.requests == []


@pytest.mark.slow
async def test_a_list_of_500_killed_at_item_250_saves_each_item_once(shop):
    shop.write("order.json", orjson.dumps(shop.params(parts=parts(500))).decode())
    arguments = ["run", "job", "--params-file", "order.json", "--key", "k"]

    def kill_at_250(request):
        if request.method == "POST" and request.fields.get("sku") == "part-249":
            command.kill()

    shop.app.meddle = kill_at_250
    shop.edit("reserve", "settle: 0.2", "settle: 0.2\ntimeout: 2")
    command = shop.start(*arguments)
    eventually(lambda: command.poll() is not None, timeout=200)
    assert len(shop.app.tables["lines"]) in (249, 250)
    status = orjson.loads(shop.cli(*arguments, "--json").stdout)
    assert [request.fields["sku"] for request in shop.app.saves("lines")] == [part["sku"] for part in parts(500)]
    assert len((await shop.receipt(status["run_id"])).children[2].items) == len(shop.app.tables["lines"]) == 500
    await shop.export()
