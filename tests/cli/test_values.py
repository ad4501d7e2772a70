"""Values are printed only to someone who asks for them."""

import json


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
