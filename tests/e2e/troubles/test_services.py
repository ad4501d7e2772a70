"""Which services are running, and which are missed."""

import asyncio
import json
import socket
import time
from functools import partial
from importlib.metadata import version

import pytest

from handfast import api
from tests.support.monitors import watching
from tests.support.troubles import doctor, notice, serving, when

HERE = f"on {socket.gethostname()}"


async def sees(host, logins, missing):
    """To be asked until it does, since a service that is slow to answer counts as missing."""
    async with host.connect() as session:
        health = await api.health(session)
    return [one.login for one in health.services] == logins and {one.about for one in health.troubles} == missing


@pytest.mark.slow
async def test_a_killed_executor_is_missed_with_no_run_open_and_at_the_shipped_timings(shop):
    async with (
        serving(shop, "admission", "verifier", "receipt") as services,
        shop.connect() as session,
        watching(session) as heard,
    ):
        executor = await asyncio.to_thread(shop.serve, "executor")

        async def is_seen_running():
            listed = (await asyncio.to_thread(shop.cli, "status")).stdout
            line, check = f"Running: executor of shop, {HERE}, version {version('handfast')}", await doctor(shop)
            return line in listed and "services" in check and check["services"].status == "ok"

        await when(is_seen_running)

        executor.kill()
        killed_at = time.monotonic()
        told = await notice(heard, "alert", "service.absent", "executor of shop")
        print(f"Monitors heard after {time.monotonic() - killed_at:.0f} s")
        assert told.cause == f"No executor is running for shop. It was last heard {HERE}."
        await services.fires("HandfastServiceAbsent", "service.absent", "executor of shop")
        assert await services.value("handfast_live_services", service="executor", system="shop") == 0
        assert (await doctor(shop))["service executor of shop"].status == "warning"
        listed = (await asyncio.to_thread(shop.cli, "status")).stdout
        assert "Trouble: No executor is running for shop." in listed and "Running: executor" not in listed


@pytest.mark.slow
async def test_a_hub_misses_a_site_that_it_has_never_heard_and_each_host_sees_what_it_may(
    network, quickly, monkeypatch
):
    monkeypatch.setenv("EMR_URL", network.emr.url)
    await network.start_servers()
    async with (
        serving(network.hub[0], "admission", "receipt"),
        serving(network.clinic, "executor", "verifier"),
        network.desk.connect() as desk,
        watching(desk, name="desk") as heard,
    ):
        for service in ("executor", "verifier"):
            assert (await notice(heard, "alert", "service.absent", f"{service} of billing")).system == "billing"
        running = ["hub1:admission", "clinic:executor", "clinic:verifier", "hub1:receipt"]
        for host in (network.desk, network.hub[0], network.clinic):
            await when(partial(sees, host, running, {"executor of billing", "verifier of billing"}))
        async with network.portal.connect() as session:
            assert (await api.health(session)).services is None

        monkeypatch.setenv("BILLING_URL", network.billing.url)
        async with serving(network.office, "executor", "verifier"):
            await notice(heard, "recovery", "service.absent", "executor of billing")


def test_nothing_is_missed_where_commands_start_their_own_services(shop):
    assert json.loads(shop.cli("status", "--services", "--json").stdout) == {"services": [], "troubles": []}
    assert shop.cli("status").stdout == "There are no runs yet.\n"
