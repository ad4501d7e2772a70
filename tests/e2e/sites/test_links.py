"""A hub and two leaf sites from generated folders, with TLS and rights on, whose links fail."""

import asyncio
import threading

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.deployment import Clinic, eventually
from tests.support.network import Link, Network


async def overdue(session, run_id, awaited):
    while True:
        status = await api.status(session, run_id)
        assert status.outcome is None
        if any(alert.code == "run.overdue" and awaited in alert.cause for alert in status.alerts):
            return
        await asyncio.sleep(0.1)


@pytest.fixture
def impatient(tmp_path, nats_server):
    with Network(tmp_path, overdue_after=1) as network:
        network.lay_out()
        path = network.author / "posting/capability.yaml"
        path.write_text(path.read_text().replace("timeout: 10", "timeout: 4"))
        network.admit()
        yield network


@pytest.mark.parametrize("failure", [Link.cut, Link.silence])
async def test_a_link_lost_during_a_save_costs_nothing_but_time(impatient, failure):
    network, link, saving = impatient, impatient.relay("office"), threading.Event()

    def loses_the_link(commit):
        failure(link)
        saving.set()
        return apps.behaves(commit)

    network.billing.behaviour = loses_the_link
    await network.start_servers()
    network.serve()
    async with network.portal.connect() as session:
        run_id = await api.submit(session, network.parent, Clinic.params())
        await asyncio.to_thread(eventually, saving.is_set)
        await overdue(session, run_id, "posting is still waiting for the executor of billing")
        await asyncio.to_thread(eventually, lambda: link.calls_dropped)  # The site has noticed by itself.
        link.restore()
        status = await api.wait(session, run_id, run_dir=network.folder / "run")

    assert status.outcome == "VERIFIED"
    assert [len(app.saves_received) for app in (network.emr, network.billing)] == [1, 1]
    assert network.emr.records() == [{"id": 1, "patient_id": "P-7001", "number": "R-1", "reason": "knee"}]
    assert network.billing.records() == [{"id": 1, "patient_id": "P-7001", "reference": "R-1", "amount": "125.10"}]
    receipt = api.verify(network.folder / "run/receipt.json", network.office.trust).predicate
    assert (receipt.run_id, receipt.outcome, receipt.seal) == (run_id, "VERIFIED", True)
    assert (await network.audit()).findings == []
    assert all(process.poll() is None for process in network.services.values())


@pytest.mark.slow
async def test_work_waits_for_a_site_that_is_cut_off_and_the_other_site_goes_on(impatient):
    network, link = impatient, impatient.relay("office")
    await network.start_servers()
    network.serve()
    link.cut()
    async with network.portal.connect() as session:
        work = [Clinic.params(mrn=mrn, referral_no=f"R-{mrn}") for mrn in ("00123", "00124", "00125")]
        run_ids = [await api.submit(session, network.parent, params) for params in work]
        for run_id in run_ids:
            await overdue(session, run_id, "the verifier of billing")
        assert (len(network.emr.records()), network.billing.saves_received) == (3, [])
        link.restore()
        assert [(await api.wait(session, run_id)).outcome for run_id in run_ids] == ["VERIFIED"] * 3
    assert [len(app.saves_received) for app in (network.emr, network.billing)] == [3, 3]


@pytest.mark.slow
async def test_services_reconnect_after_more_failures_than_the_clients_default_limit(network):
    hub = network.hub[0]
    port = network.topology["hub"]["hub1"]["port"]
    link = Link(port)
    network.callback(link.close)
    hub.config.write_text(hub.config.read_text().replace(f":{port}", f":{link.port}"))
    await network.start_servers()
    network.serve()

    link.cut()
    for host in (hub, network.clinic):
        host.kill_server()
    await asyncio.to_thread(eventually, lambda: link.calls_dropped > 2 * 70, 200)  # Two connections; it stops at 60.
    for host in (hub, network.clinic):
        host.start_server()
    link.restore()

    async with network.portal.connect() as session:
        assert (await api.run(session, network.parent, Clinic.params())).outcome == "VERIFIED"
    assert all(process.poll() is None for process in network.services.values())
