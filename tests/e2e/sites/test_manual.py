"""The procedures of docs/operator/sites.md and docs/operator/operations.md, by their commands."""

import asyncio
import json
import shutil

import pytest

from handfast import api
from tests.support import v1
from tests.support.deployment import Clinic, eventually
from tests.support.faults import until
from tests.support.network import SITES, Host, Network

pytestmark = pytest.mark.slow


def test_bundles_qualified_in_staging_run_in_production_with_approvals(tmp_path, nats_server):
    with Network(tmp_path, approval="each_item") as network, Host(network.lay_out().out / "staging") as staging:
        for host in (*network.hub, network.clinic, network.office):
            host.start_server()
        network.operator.cli("streams")
        network.serve()
        watch = network.enter_context(Host(network.out / "pager")).start("watch", "--json")

        systems = {}
        for site, (system, _) in SITES.items():
            url, database = getattr(network, system).url, f"sqlite:///{network.out / site / system}.db"
            systems[system] = {"act": {"url": url}, "read": {"url": url, "database": database}}
        staging.configure(systems=systems)
        author, children = network.author, []
        for _, step in SITES.values():
            admission = tmp_path / f"{step}.json"
            staging.cli("qualify", author / step, "--cases", author / f"cases/{step}.yaml", "--out", admission)
            children += ["--child", f"{step}={author / step}", "--admission", f"{step}={admission}"]
        parent = tmp_path / "referral"
        staging.cli("process", *children, "--handoff", "intake.patient_id=posting.patient_id", "--out", parent)

        run = ["run", parent, "--key", "R-1", "--json", *(f"--param={k}={v}" for k, v in Clinic.params().items())]
        for step in ("intake", "posting"):
            run_id = json.loads(network.portal.cli(*run, expect=3).stdout)["run_id"]
            network.desk.cli("approve", run_id, step)
        network.portal.cli(*run, "--run-dir", tmp_path / "run")
        network.office.cli("verify", tmp_path / "run/receipt.json", "--trust", "trust.json")
        assert len(network.billing.records(reference="R-1")) == 1
        for host in (*network.hub, network.office, network.operator):
            host.cli("doctor")

        halting = ["run", parent, "--json", *(f"--param={k}={v}" for k, v in Clinic.params().items())]
        run_id = json.loads(network.portal.cli(*halting, expect=3).stdout)["run_id"]
        network.desk.cli("decline", run_id, "intake", expect=None)
        eventually(lambda: "approval.declined" in watch.output.read_text())


@pytest.mark.parametrize("nodes", [1, 3])
async def test_a_hub_restored_behind_a_running_site_leads_to_no_second_save(tmp_path, nats_server, nodes):
    def with_the_hub_stopped(source, target):
        for host in network.hub:
            host.server.terminate()
        for host in network.hub:
            host.server.wait()
            shutil.rmtree(host.folder / target, ignore_errors=True)
            shutil.copytree(host.folder / source, host.folder / target)
        for host in network.hub:
            host.start_server()

    with Network(tmp_path, nodes=nodes) as network:
        await network.lay_out().start_servers()
        async with network.portal.connect() as session:
            run_id = await api.submit(session, network.parent, Clinic.params())
        with_the_hub_stopped("store", "backup")
        network.serve()
        async with network.portal.connect() as session:
            assert (await api.wait(session, run_id)).outcome == "VERIFIED"
            other = await api.run(session, network.parent, Clinic.params(referral_no="R-2"))
            assert other.outcome == "VERIFIED"
        # Otherwise the verifier would see the record from before the restore, and halt the step itself.
        network.emr.sql("delete from referrals")

        with_the_hub_stopped("backup", "store")  # The sites' services stay connected to their leaf nodes.
        async with network.operator.connect() as session, asyncio.timeout(120):
            await until(
                lambda: all("log.rewound" in serving.output.read_text() for serving in network.services.values())
            )
            assert (await api.status(session, run_id)).steps[0].waiting_for == "the admission service"
            assert await api.restored(session) == [run_id]
            assert (await api.wait(session, run_id)).outcome == "RECONCILIATION_REQUIRED"
        async with network.desk.connect() as session:
            for step in ("intake", "posting"):
                await api.reconcile(session, run_id, step, "handled_outside")
            after = await api.run(session, network.parent, Clinic.params(referral_no="R-3"))
        assert after.outcome == "VERIFIED"
        assert [save["number"] for save in network.emr.saves_received] == ["R-1", "R-2", "R-3"]
        assert (await network.audit()).findings == []


async def test_code_runs_at_the_site_that_lists_local_and_its_file_reaches_a_person(tmp_path, nats_server):
    with Network(tmp_path, production=False) as network:
        network.topology["sites"]["clinic"]["systems"]["local"] = {}
        await network.lay_out().start_servers()
        network.serve()
        parent = v1.reviewed_claim(Host(network.out / "staging"))
        async with network.desk.connect() as session, asyncio.timeout(120):
            status = await api.run(session, parent, {"patient": "P-7001"})
        assert status.waiting_for_person, status
        assert (await network.audit()).findings == []
