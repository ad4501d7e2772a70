"""Values are printed only to someone who asks for them."""

import json

from tests.support.terminal import Terminal
from tests.support.web import Reply


def run_arguments(shop, **changes):
    return ["run", "job", "--params-file", shop.write("params.json", json.dumps(shop.params(**changes)))]


def test_outputs_are_printed_only_with_show_values(shop):
    shop.serve()
    run = [*run_arguments(shop), "--key", "k"]
    plain = shop.cli(*run, "--json").stdout
    number, run_id = shop.app.tables["invoices"][0]["number"], json.loads(plain)["run_id"]
    assert number not in plain + shop.cli(*run).stdout
    assert json.loads(shop.cli(*run, "--json", "--show-values").stdout)["outputs"]["invoice.invoice_no"] == number
    assert f"Output invoice.invoice_no = {number}" in shop.cli("status", run_id, "--show-values").stdout


def test_a_systems_reason_reaches_a_person_as_text_and_no_log(shop):
    shop.serve()
    shop.app.answer_saves("invoices", Reply(b"no such plan\x1b[2J", 422))
    piped = shop.cli(*run_arguments(shop), expect=1)
    run_id = piped.stdout.split()[1]
    assert "no such plan" not in piped.stdout + piped.stderr
    assert piped.stdout.count("HTTP 422") == 1
    assert f"handfast resume {run_id} --param NAME=VALUE" in piped.stdout
    with Terminal(shop, "inbox") as terminal:
        terminal.until("the system said: no such plan")
        assert "\x1b" not in terminal.until("[2J")
    assert "param.missing" in shop.cli("resume", run_id, "--param", "order_no=", expect=2).stderr
    resumed = shop.cli("resume", run_id[:8], "--param", "amount=13.00", "--show-values").stdout
    assert "Output invoice.invoice_no = I-0001" in resumed
    assert [invoice["amount"] for invoice in shop.app.tables["invoices"]] == ["13.00"]
    assert "A person corrected amount." in shop.cli("verify", resumed.split()[-1]).stdout
