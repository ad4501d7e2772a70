"""The documented example, against a real Gitea and a real Django REST framework app, both on PostgreSQL."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest

from tests.support import work_orders
from tests.support.deployment import Deployment
from tests.support.work_orders import (
    EXAMPLE,
    TYPOS,
    documented_commands,
    mistyped,
    read_results,
    seeded_orders,
    write_worklist,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_every_right_order_ends_verified_and_a_corrected_one_follows(tmp_path, nats_server):
    with work_orders.apps() as apps, Deployment(shutil.copytree(EXAMPLE, tmp_path / "copy")) as deployment:

        def run(orders, *options, expect):
            write_worklist(deployment.folder / "orders.csv", orders)
            command = deployment.start(*documented_commands()[-1], "--concurrency=16", *options)
            assert command.wait() == expect, command.output.read_text()
            return read_results(deployment.folder / "orders-results.csv")

        deployment.env |= apps.env
        with ThreadPoolExecutor() as pool:  # The qualifications mostly wait out `settle`, so they do it side by side.
            for _, commands in groupby(documented_commands(), key=lambda command: command[0]):
                list(pool.map(lambda command: deployment.cli(*command), commands))
        truth, results = apps.truth(), read_results(deployment.folder / "orders-results.csv")
        assert [row["outcome"] for row in results.values()] == ["VERIFIED"] * 3
        assert {"[WO-1] Replace the pump", "[WO-1] Check the wiring", "[WO-10] Fit a thermostat"} < truth.tickets.keys()
        assert {"WO-1", "WO-2", "WO-10"} & truth.invoices.keys() == {"WO-1", "WO-10"}

        orders = seeded_orders(104, seed=1)
        assert len({order["email"] for order in orders}) < 40
        slips = [order for order in orders if order["billable"] and len(order["tasks"]) == 2][:4]
        typed = {order["order_no"]: mistyped(order, field) for order, field in zip(slips, TYPOS, strict=True)}
        results = run([typed.get(order["order_no"], order) for order in orders], expect=1)
        assert {name: (row["step"], row["code"]) for name, row in results.items() if row["outcome"] != "VERIFIED"} == {
            slips[0]["order_no"]: ("account", "identity.not_found"),
            slips[1]["order_no"]: ("customer", "action.refused"),
            slips[2]["order_no"]: ("ticket:2", "action.refused"),
            slips[3]["order_no"]: ("invoice", "action.refused"),
        }
        truth = apps.truth()
        assert [order for order in orders if not truth.numbers(order)] == slips

        results, truth = run(orders, "--retry-halted", expect=0), apps.truth()
        assert truth.saved_twice().total() == 0
        assert [results[order["order_no"]]["numbers"] for order in orders] == list(map(truth.numbers, orders))
