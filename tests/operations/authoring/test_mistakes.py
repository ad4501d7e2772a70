"""A spec under our own schema: what is written from it, and the line and the remedy of each mistake in it."""

import json
import re
import shutil

import pytest
import yaml

from handfast import api
from handfast.operations.plans.loading import load_plan
from tests.support import v1
from tests.support.shop import Shop, ShopApp, results

JOB = """\
schema_version: handfast.process-contract/v1
name: job
inputs: {billable: boolean, parts: [{sku: text, count: integer}]}    # Or a list of names, as today.
children:
  - {name: customer, bundle: customer, envelope: customer.json}
  - {name: reserve, bundle: reserve, envelope: reserve.json}
  - {name: invoice, bundle: invoice, envelope: invoice.json}
handoffs: [customer.customer_id=reserve.customer_id, customer.customer_id=invoice.customer_id]
when: {invoice: {billable: true}}
for_each: {reserve: parts}
outputs: [invoice.invoice_no]
"""
TYPED = "{billable: boolean, parts: [{sku: text, count: integer}]}"
WHEN, OUTPUTS = "{invoice: {billable: true}}", "outputs: [invoice.invoice_no]"
HANDOFF = "customer.customer_id=invoice.customer_id"


def write(shop, text=JOB, out="written"):
    for step in ("customer", "reserve", "invoice"):
        shutil.copy(shop.folder / f"admissions/{step}.json", shop.folder)
    return api.process_from_spec(shop.write("job.yaml", text), shop.folder / out).path.parent


def params(**changes):
    return Shop.params(account_no=None, account_id=1, **changes)


@pytest.fixture(scope="module")
def authored(tmp_path_factory):
    """Shared, because a refused spec leaves nothing behind."""
    with ShopApp() as app, Shop(tmp_path_factory.mktemp("authored"), app) as shop:
        yield shop


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        (WHEN, "{invoice: {billabel: true}}", 9, "no such input (is it `billable`?); declare it"),
        (WHEN, "{invoice: {customer_no: C-1}}", 9, "is it `customer.customer_no`?"),
        (WHEN, "{invoice: {customer.tier: gold}}", 9, "Add it to that capability's `facts`"),
        (WHEN, "{invoice: {client.tier: gold}}", 9, "the children are customer, reserve, invoice"),
        (WHEN, "{bill: {billable: true}}", 9, "no child of this name"),
        (WHEN, "{invoice: {billable: yes}}", 9, "test it against true or false, and not 'yes'"),
        (WHEN, "{invoice: {billable: {at_least: 1}}}", 9, "has no order; declare it a number or a date"),
        (WHEN, "{invoice: {amount: lots}}", 9, "test it against a number"),
        (WHEN, "{invoice: {amount: {below: 2026-01-01}}}", 9, "test it against a number"),
        (WHEN, "{invoice: {customer.account_id: one}}", 9, "test it against a whole number"),
        (WHEN, "{invoice: {amount: {above: 5}}}", 9, "`at_least`"),
        (WHEN, "{invoice: {amount: {at_least: 5, below: 5}}}", 9, "could never hold"),
        (WHEN, "{invoice: {amount: null}}", 9, "write {present: false}"),
        (WHEN, "{invoice: {amount > 5: true}}", 9, "an input, or `step.fact`"),
        (WHEN, "{invoice: amount > 5}", 9, "a mapping of names to values"),
        (WHEN, "{invoice: {parts: bolt}}", 9, "test only whether it is `present`"),
        (WHEN, "{reserve: {sku: bolt}}", 9, "tested once for the whole list"),
        (WHEN, "{invoice: {sku: bolt}}", 9, "a field of each item"),
        (WHEN, "{invoice: {line_id: 1}}", 9, "no such input; declare it"),
        (WHEN, "{invoice: {}}", 9, "it is empty; give at least one"),
        (WHEN, "{invoice: {reserve.line_id: 1}}", 9, "name them under `outputs`"),
        (WHEN, "{invoice: {invoice.invoice_no: I-1}}", 9, "cycle: a step cannot test its own fact"),
        (WHEN, "{customer: {invoice.invoice_no: I-1}}", 9, "test an earlier step, or list invoice before customer"),
        (HANDOFF, "reserve.line_id=invoice.customer_id", 8, "reserve runs once for each item"),
        (HANDOFF, "invoice.customer_id=customer.account_id", 8, "list invoice before customer"),
        (HANDOFF, "customer.id=invoice.customer_id", 8, "add it to that capability's `facts`"),
        (HANDOFF, "customer.customer_id=invoice.client", 8, "invoice takes: order_no"),
        (HANDOFF, "client.customer_id=invoice.customer_id", 8, "no child of this name"),
        (HANDOFF, "customer.account_id=reserve.customer_id", 8, "remove one"),
        (HANDOFF, "invoice.amount=invoice.customer_id", 8, "name an earlier step"),
        (HANDOFF, "customer_id", 8, "write CHILD.fact=CHILD.param"),
        (OUTPUTS, "outputs: [invoice.total]", 11, "with `assigned` if the system sets it"),
        (OUTPUTS, "outputs: [invoice_no]", 11, "as in invoice.invoice_no"),
        (OUTPUTS, "outputs: [bill.invoice_no]", 11, "no child of this name"),
        (OUTPUTS, "after: {reserve: [invoice], invoice: [reserve]}", 11, "remove one of the waits"),
        (OUTPUTS, "after: {reserve: [client]}", 11, "no child of this name"),
        (OUTPUTS, "allow_halt: {customer: [baseline.allready_there]}", 11, "such as baseline.already_there"),
        (OUTPUTS, "allow_halt: {customer: [admission.expired]}", 11, "can never be allowed"),
        (OUTPUTS, "allow_halt: {client: [HALTED]}", 11, "no child of this name"),
        ("{reserve: parts}", "{reserve: part}", 10, "declare it, or use one of billable, parts"),
        ("{reserve: parts}", "{reserve: billable}", 10, "must be a list of items with fields, as in"),
        ("{reserve: parts}", "{reserve: customer.parts}", 10, "only an input can be repeated over"),
        ("billable: boolean", "is-billable: boolean", 3, "a name has up to 128 of A-Z, a-z, 0-9 and _"),
        ("{reserve: parts}", "{reserves: parts}", 10, "no child of this name"),
        ("[{sku: text, count: integer}]", "[{code: text}]", 10, "reserve takes no field of parts"),
        ("count: integer", "count: date", 3, "reserve takes it as integer; make them the same"),
        ("billable: boolean", "billable: bool", 3, "a type is one of"),
        ("billable: boolean", "billable: boolean, amount: date", 3, "make them the same"),
        ("name: reserve", "name: reserve parts", 6, "starts with a letter"),
        ("bundle: reserve", "bundle: ../reserve", 6, "Put the spec in a folder above"),
        ("envelope: reserve.json", "envelope: reserved.json", 6, "reserved.json"),
        (", envelope: reserve.json", "", 6, "`envelope: FILE`"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_its_remedy(authored, old, new, line, words):
    assert JOB.count(old) == 1
    with pytest.raises(api.Refusal) as caught:
        write(authored, JOB.replace(old, new))
    said = str(caught.value)
    assert "job.yaml" in said and re.search(rf"line {line}, at ", said) and words in said, said
    assert not (authored.folder / "written").exists()


@pytest.mark.parametrize("version", ["v0", "v1"])
@pytest.mark.parametrize("field", ["inputs", "when", "for_each", "outputs"])
def test_openadapts_schemas_refuse_each_new_field(authored, version, field):
    ours = yaml.safe_load(JOB)
    spec = {name: ours[name] for name in ("name", "children", field)}
    with pytest.raises(api.Refusal) as caught:
        write(authored, yaml.safe_dump(spec | {"schema_version": f"openadapt.process-contract/{version}"}))
    assert f"at {field}: " in caught.value.cause and "handfast.process-contract/v1" in caught.value.remedy


@pytest.mark.parametrize(("version", "stop"), [("v0", "baseline.already_there"), ("v1", "HALTED")])
def test_openadapts_schemas_allow_no_more_stops_than_they_did(authored, version, stop):
    spec = {"name": "job", "children": yaml.safe_load(JOB)["children"], "allow_halt": {"customer": [stop]}}
    with pytest.raises(api.Refusal, match="allow_halt"):
        write(authored, yaml.safe_dump(spec | {"schema_version": f"openadapt.process-contract/{version}"}))


@pytest.mark.slow
def test_the_command_names_the_line(authored):
    authored.write("job.yaml", JOB.replace("envelope: ", "envelope: admissions/").replace(": true", ": 7"))
    write_command = ["process", "--spec", "job.yaml", "--out", "written"]
    assert "line 9, at when.invoice.billable" in authored.cli(*write_command, expect=2).stderr


@pytest.mark.parametrize("inputs", [TYPED, "[billable, parts]", "[email, order_no, billable, parts]"])
async def test_the_spec_runs_with_types_or_with_names_alone(shop, inputs):
    parent = write(shop, JOB.replace(TYPED, inputs))
    async with shop.connect() as session:
        for unclear in ("perhaps", ""):
            with pytest.raises(api.Refusal, match="billable"):
                await api.run(session, parent, params(billable=unclear))
        with pytest.raises(api.Refusal, match="billable is missing"):
            await api.run(session, parent, params(billable=None))
        billed = await api.run(session, parent, params())
        free = await api.run(session, parent, params(order_no="SO-2", billable="false"))
    assert billed.outputs == {"invoice.invoice_no": "I-0001"}
    assert results(free) == {"customer": "found", "reserve:1": "saved", "reserve:2": "saved", "invoice": "SKIPPED"}
    assert [len(shop.app.tables[table]) for table in ("customers", "lines", "invoices")] == [1, 4, 1]


@pytest.mark.slow
def test_a_person_who_leaves_a_tested_text_blank_does_not_skip_the_step(shop):
    write(shop, JOB.replace("billable: boolean", "billable: text"))
    shop.write("params.json", json.dumps(params(billable=" ")))
    assert "billable is blank" in shop.cli("run", "written", "--params-file", "params.json", expect=2).stderr


def test_one_child_is_enough(shop):
    head = JOB.split("inputs:")[0]
    parent = write(shop, f"{head}children: [{{name: customer, bundle: customer, envelope: customer.json}}]")
    assert api.certify(parent, config=shop.config).certified


async def test_renewing_changes_only_the_pins_and_refuses_a_bundle_that_lost_an_output(shop):
    tests = "{invoice: {billable: true, amount: {at_least: 0.10, not: [5, 6]}, customer.customer_no: {present: true}}}"
    parent = write(shop, JOB.replace(WHEN, tests).replace("invoice.invoice_no", "customer.customer_no"))
    before = load_plan(parent, with_paths=False)
    new = {"email": "{trial}@example.org", "name": "Kim", "account_id": 1}
    cases = [{"name": "new", "expect": "verified", "params": new}]
    cases += [{"name": "there", "expect": "found", "params": new | {"email": "kim@example.org"}}]
    files = [shop.write("cases.json", json.dumps({"cases": cases})), shop.folder / "new.json"]
    shop.app.save("customers", {"email": "kim@example.org", "name": "Kim", "account": 1})
    async with shop.connect() as session:
        renewed = await api.qualify(session, shop.folder / "customer", *files, update=[parent])
        after = load_plan(parent, with_paths=False)
        assert (after.graph, after.input_types) == (before.graph, before.input_types)
        status = await api.run(session, parent, params())
        assert (status.outcome, status.steps[0].admission_id) == ("VERIFIED", renewed.admission_id)

        copy = parent / "customer/capability.yaml"
        copy.write_text(copy.read_text().replace(", customer_no: number", ""))
        sent = len(shop.app.requests)
        with pytest.raises(api.Refusal, match=r"no check confirms customer\.customer_no"):
            await api.qualify(session, copy.parent, *files, update=[parent])
    assert len(shop.app.requests) == sent


def claims(deployment, **spec):
    code = [v1.code(deployment, "build", v1.BUILD), v1.code(deployment, "check", v1.CHECK, role="verifier")]
    parts = {"code_children": code, "human_children": [v1.task("review")], "artifact_edges": [v1.edge("review")]}
    inputs = {"patient": "text", "urgent": "boolean"}
    return v1.process(deployment, schema="handfast", inputs=inputs, **parts | spec)


@pytest.mark.parametrize(
    ("tested", "ended"),
    [("build", ["SKIPPED", "SKIPPED", "SKIPPED"]), ("review", ["VERIFIED", "VERIFIED", "SKIPPED"])],
)
async def test_skipped_code_takes_its_checker_and_its_reader_along(deployment, tested, ended):
    parent = claims(deployment, when={tested: {"urgent": True}})
    async with deployment.connect() as session:
        status = await api.run(session, parent, {"patient": "P-1", "urgent": False})
    assert (status.outcome, [step.outcome for step in status.steps]) == ("VERIFIED", ended)
    await deployment.export()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"when": {"check": {"urgent": True}}}, "a checker runs whenever what it checks did"),
        ({"when": {"review": {"build.claim": "x"}}}, "no check confirms build.claim"),
        ({"for_each": {"review": "patient"}}, "only a capability can be repeated"),
    ],
)
def test_what_code_and_people_cannot_do_is_refused(deployment, spec, words):
    with pytest.raises(api.Refusal, match=words):
        claims(deployment, **spec)


def test_a_checker_of_work_that_may_be_skipped_cannot_also_check_other_work(deployment):
    tasks = [v1.task(name, "actuate", risk_class="state_changing") for name in ("post", "file")]
    with pytest.raises(api.Refusal, match="give that work a checker of its own"):
        v1.process(
            deployment,
            schema="handfast",
            inputs={"urgent": "boolean"},
            code_children=[v1.code(deployment, "check", v1.CHECK, role="verifier")],
            human_children=tasks,
            after={"check": ["post", "file"]},
            when={"post": {"urgent": True}},
        )
