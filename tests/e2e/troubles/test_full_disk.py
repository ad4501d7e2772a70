"""A real NATS server runs out of room: under its own limit, and on a file system that is full."""

import asyncio
import os
from urllib.parse import urlsplit

import pytest

from handfast import api
from handfast.gateway.problems import problem_of
from tests.support.archives import referrals
from tests.support.deployment import Clinic
from tests.support.faults import Held, until
from tests.support.monitors import watching
from tests.support.network import Network
from tests.support.servers import current_nats_server, plain_server
from tests.support.troubles import doctor, notice, serving, small_disk

pytestmark = pytest.mark.usefixtures("quickly")


async def refusal_of_a_run(session, parent):
    with pytest.raises(api.Refusal, match=r"disk is full.*handfast archive.*\[log\.full\]") as refused:
        await api.submit(session, parent, Clinic.params(referral_no="R-refused"))
    return refused.value


@pytest.mark.slow
async def test_a_hub_warns_then_refuses_new_runs_finishes_open_ones_and_goes_on_when_there_is_room(
    tmp_path, nats_server, monkeypatch, open_console, caplog
):
    with Network(tmp_path) as network:
        network.topology["hub"]["hub1"]["store_gb"] = 0.01
        await network.lay_out().start_servers()
        monkeypatch.setenv("EMR_URL", network.emr.url)
        monkeypatch.setenv("BILLING_URL", network.billing.url)
        async with (
            serving(network.hub[0], "admission", "receipt") as hub,
            serving(network.clinic, "executor", "verifier") as clinic,
            network.operator.connect() as operator,
            operator.open_log() as host,
            network.portal.connect() as portal,
            api.connect(network.out / "pager/deploy.yaml") as pager,
            watching(pager) as heard,
            network.desk.connect() as desk,
            open_console(desk) as visitor,
        ):
            await visitor.sign_in(network.desk.folder / "keys/person.pem")
            assert (await doctor(network.clinic))["disk"].status == "ok"

            await host.store.put_blob("most", os.urandom(8_500_000))
            assert "under the storage limit of hub1" in (await notice(heard, "alert", "log.filling", "the log")).cause
            await hub.fires("HandfastLogFilling", "log.filling", "the log")
            assert (await doctor(network.clinic))["disk"].status == "warning"
            await visitor.sees("/", "running short of disk space")
            await hub.readiness("ready")
            open_run = await api.submit(portal, network.parent, Clinic.params())  # The office is not serving yet.

            await host.store.put_blob("rest", os.urandom(1_050_000))
            await notice(heard, "alert", "log.full", "the log")
            await hub.fires("HandfastLogFull", "log.full", "the log")
            assert 0 < await hub.value("handfast_log_free_bytes") < 500_000
            for endpoints in (hub, clinic):
                assert "disk is full" in (await endpoints.readiness("log.full"))["causes"][0]
            assert (await doctor(network.operator))["disk"].status == "failed"
            await visitor.sees("/", "has run out of disk space")
            answer = problem_of(await refusal_of_a_run(portal, network.parent)).response()
            assert (answer.status_code, b"no room" in answer.body) == (503, True)

            async with serving(network.office, "executor", "verifier"):
                assert (await api.wait(portal, open_run)).outcome == "VERIFIED"
                rows = network.portal.write("rows.csv", "mrn,referral_no,reason,amount\n00124,R-2,hip,10.00\n")
                batch = asyncio.create_task(api.run_worklist(portal, network.parent, rows))
                await until(lambda: "Waiting for room" in caplog.text)
                assert len(network.emr.saves_received) == 1

                await host.store.delete_blob("most")
                assert [row.outcome for row in (await batch).rows] == ["VERIFIED"]
            await notice(heard, "recovery", "log.full", "the log")
            await hub.readiness("ready")
        assert [record["number"] for record in network.emr.records()] == ["R-1", "R-2"]


@pytest.mark.no_settling
async def test_a_disk_that_fills_during_a_save_is_told_of_though_nothing_can_be_stored(clinic):
    with small_disk(clinic.folder, 32 << 20) as disk, plain_server(clinic, store=disk.path / "store"):
        async with serving(clinic) as services, clinic.connect() as session, watching(session) as heard:
            assert (await doctor(clinic))["disk"].status == "unknown"  # This server shows no limit.
            save = Held(clinic.emr)
            run_id = await api.submit(session, clinic.parent, clinic.params())
            await save.reached()
            disk.fill()
            save.release()

            assert "no space left" in (await notice(heard, "alert", "log.full", "the log")).cause
            await services.readiness("log.full")
            await services.fires("HandfastLogFull", "log.full", "the log")
            assert (await doctor(clinic))["disk"].status == "failed"
            await refusal_of_a_run(session, clinic.parent)

            disk.clear()
            assert (await api.wait(session, run_id)).outcome == "VERIFIED"
            await notice(heard, "recovery", "log.full", "the log")
            await services.readiness("ready")
            await clinic.export()
    assert [len(app.saves_received) for app in (clinic.emr, clinic.billing)] == [1, 1]


@pytest.mark.slow
@pytest.mark.no_settling
async def test_a_current_server_that_stops_storing_without_a_word_is_noticed(clinic):
    with small_disk(clinic.folder, 32 << 20) as disk:
        current = {"program": current_nats_server(), "store": disk.path / "store"}
        with plain_server(clinic, **current) as server:
            async with serving(clinic) as services, clinic.connect() as session, watching(session) as heard:
                save = Held(clinic.emr)
                run_id = await api.submit(session, clinic.parent, clinic.params())
                await save.reached()
                disk.fill()
                save.release()

                await notice(heard, "alert", "log.unwritable", "the log")
                await services.readiness("log.unwritable")
                await services.fires("HandfastLogUnwritable", "log.unwritable", "the log")
                assert "restart it" in (await doctor(clinic))["disk"].remedy

                disk.clear()
                server.terminate()
                await asyncio.to_thread(server.wait)
                with plain_server(clinic, **current, port=urlsplit(server.url).port):
                    assert (await api.wait(session, run_id)).outcome == "VERIFIED"
                    await services.readiness("ready")
    assert [len(app.saves_received) for app in (clinic.emr, clinic.billing)] == [1, 1]


@pytest.mark.slow
@pytest.mark.no_settling
async def test_the_embedded_server_goes_on_by_itself_once_its_disk_is_cleared(clinic):
    clinic.configure(nats_server=str(current_nats_server()))
    with small_disk(clinic.folder, 32 << 20) as disk:
        (disk.path / "nats").mkdir()
        (clinic.data_dir / "nats").symlink_to(disk.path / "nats")
        disk.fill(leaving=4 << 20)
        async with serving(clinic) as services, clinic.connect() as session:
            await services.fires("HandfastLogFilling", "log.filling", "the log")
            save = Held(clinic.emr)
            run_id = await api.submit(session, clinic.parent, clinic.params())
            await save.reached()
            disk.fill()
            save.release()

            await services.readiness("log.full")
            await refusal_of_a_run(session, clinic.parent)
            await until(lambda: "no space left" in (clinic.data_dir / "nats/server.log").read_text())

            disk.clear()
            assert (await api.wait(session, run_id)).outcome == "VERIFIED"
            await services.readiness("ready")
    assert [len(app.saves_received) for app in (clinic.emr, clinic.billing)] == [1, 1]


@pytest.mark.slow
async def test_three_nodes_are_as_full_as_the_smallest_and_one_replica_says_so(tmp_path, nats_server):
    with Network(tmp_path, nodes=3) as network:
        network.topology["hub"]["hub2"]["store_gb"] = 0.01
        await network.lay_out().start_servers()
        await asyncio.to_thread(network.hub[2].serve, "receipt")
        await asyncio.to_thread(network.hub[0].serve, "receipt")
        async with (
            network.operator.connect() as operator,
            operator.open_log() as host,
            api.connect(network.out / "pager/deploy.yaml") as pager,
            watching(pager) as heard,
        ):
            await api.health(operator)  # So the replicas have heard each other.
            await host.store.put_blob("most", os.urandom(9_600_000))
            assert "of hub2" in (await notice(heard, "alert", "log.full", "the log")).cause
            for _ in range(5):  # Whichever node it asks first.
                async with network.portal.connect() as portal:
                    await refusal_of_a_run(portal, network.parent)
            await host.store.delete_blob("most")
            await notice(heard, "recovery", "log.full", "the log")
    assert [one.data.kind for one in heard if one.data.code == "log.full"] == ["alert", "recovery"]


@pytest.mark.slow
@pytest.mark.no_settling
async def test_archiving_makes_room_in_a_log_that_is_full_under_its_accounts_limit(clinic):
    account = "accounts: {ours: {jetstream: {max_file: 1000000}, users: [{user: us}]}}\nno_auth_user: us"
    with plain_server(clinic, config=account):
        async with serving(clinic) as services, clinic.connect() as session, session.open_log() as host:
            await referrals(session, clinic.parent, "R-1", "R-2", "R-3", "R-4")
            used = (await host.bus.connection.jetstream().account_info()).storage
            await host.store.put_blob("most", os.urandom(1_000_000 - used - 30_000))
            assert "of its NATS account" in (await services.readiness("log.full"))["causes"][0]

            await api.archive(session, clinic.folder / "archive", older_than=0)
            await services.readiness("ready")
            await referrals(session, clinic.parent, "R-5")
    assert len(clinic.billing.records()) == 5
