import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from nats.js.errors import NotFoundError

from handfast import api
from handfast.demo import apps
from handfast.services.nats.jetstream import BLOBS_BUCKET, KEYS_STREAM
from handfast.services.receipt.retention import sweep
from tests.support import v1
from tests.support.deployment import Clinic
from tests.support.faults import jetstream, until
from tests.support.network import Network


async def sealed_keys(deployment, run_id) -> list[bytes]:
    async with jetstream(deployment) as js:
        try:
            keys = json.loads((await js.get_last_msg(KEYS_STREAM, f"hfkeys.{run_id}.*")).data)
        except NotFoundError:
            return []
    return [box.encode() for boxes in (keys["run"], *keys["steps"].values()) for box in boxes.values()]


def on_disk(deployment, boxes) -> bool:
    stored = b""
    for path in deployment.data_dir.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):  # The server may be running.
            stored += path.read_bytes()
    return any(box[:32] in stored for box in boxes)


@pytest.mark.parametrize(
    "order", [(1, 2, 0), pytest.param((0, 1, 2), marks=pytest.mark.slow)], ids=["middle, last, only", "oldest first"]
)
async def test_erased_keys_are_in_no_store_file_and_the_log_still_replays(clinic, order):
    async with clinic.connect() as session:
        runs = [(await api.run(session, clinic.parent, clinic.params(referral_no=f"R-{n}"))).run_id for n in range(3)]
        keys = [await sealed_keys(clinic, run_id) for run_id in runs]
        node = next(iter(session.hosts.values())).node
        for index in order:
            assert on_disk(clinic, keys[index])
            assert (await api.evidence(session, runs[index], "intake")).inputs
            assert await api.erase(session, runs[index]) == []
            assert not on_disk(clinic, keys[index])
            with pytest.raises(api.Refusal, match=r"values\.erased"):
                await api.evidence(session, runs[index], "intake")
        assert not node._secrets
        await api.erase(session, runs[0])

    lines = await clinic.export()  # The server has stopped, and started again.
    assert not any(on_disk(clinic, boxes) for boxes in keys)
    assert [line["subject"].split(".")[3] for line in lines if ".erasure." in line["subject"]] == [
        runs[i] for i in order
    ]


async def test_a_run_in_doubt_is_kept_and_copies_in_a_continuation_are_named(clinic):
    clinic.edit("posting", "settle: ", "settle: 0 # ")
    clinic.billing.behaviour = apps.lies
    async with clinic.connect() as session:
        first = (await api.run(session, clinic.parent, clinic.params())).run_id
        with pytest.raises(api.Refusal, match=r"erase\.open"):
            await api.erase(session, first)
        clinic.billing.behaviour = apps.behaves
        await api.reconcile(session, first, "posting", "not_saved")
        second = (await api.resume(session, first)).run_id
        assert await api.erase(session, first) == [second]
        assert await api.erase(session, second) == []


async def test_retention_erases_closed_runs_once_they_are_old_enough_and_no_others(clinic):
    clinic.edit("posting", "settle: ", "settle: 0 # ")
    async with clinic.connect() as session:
        closed = (await api.run(session, clinic.parent, clinic.params())).run_id
        clinic.billing.behaviour = apps.lies
        doubted = (await api.run(session, clinic.parent, clinic.params(referral_no="R-2"))).run_id
        host = next(iter(session.hosts.values()))
        orphan = await host.store.put_keys("a" * 32, b"of a request that was never logged")

        async def kept_after(days):
            host.node.now = lambda: datetime.now(UTC) + timedelta(days=days)
            await sweep(host.node, host.store, timedelta(days=30))
            runs = [bool(await sealed_keys(clinic, run_id)) for run_id in (closed, doubted)]
            return [*runs, bool(await host.store.get_keys(orphan))]

        assert await kept_after(29) == [True, True, True]
        assert await kept_after(31) == [False, True, False]
    assert [line["subject"].split(".")[3] for line in await clinic.export() if ".erasure." in line["subject"]] == [
        closed
    ]


@pytest.mark.slow
async def test_a_running_receipt_service_keeps_the_retention_period(clinic):
    clinic.configure(erase_after_days=0.00001)
    async with clinic.connect() as session:
        run_id = (await api.run(session, clinic.parent, clinic.params())).run_id
        ledger = next(iter(session.hosts.values())).node.ledger
        await until(lambda: ledger.run(run_id).erased)
        async with asyncio.timeout(60):
            while await sealed_keys(clinic, run_id):
                await asyncio.sleep(0.05)


async def test_files_outlive_their_run_only_while_a_continuation_needs_them(deployment):
    log, report = deployment.folder / "log.jsonl", deployment.folder / "report.html"
    async with deployment.connect() as session:
        first = await api.run(session, v1.reviewed_claim(deployment), {"patient": "P-7001"})
        await api.decline(session, first.run_id, "review")
        await api.wait(session, first.run_id)
        second = (await api.resume(session, first.run_id)).run_id
        with pytest.raises(api.Refusal, match=r"disclose\.file"):
            await api.disclose(session, second, "build.claim", deployment.folder / "value.json")
        async with jetstream(deployment) as js:
            bucket = await js.object_store(BLOBS_BUCKET)
            (piece,) = await bucket.list()
            assert await api.erase(session, first.run_id) == [second]
            assert (await bucket.get(piece.name)).data
            await api.approve(session, second, "review")
            assert (await api.wait(session, second)).outcome == "VERIFIED"
            await api.erase(session, second)
            with pytest.raises(NotFoundError):
                await bucket.get(piece.name)
        admission_id = first.steps[0].admission_id
        await api.revoke(session, admission_id, code=True)
        await api.export(session, log)

    audit = await api.replay(log, deployment.trust, explain=first.run_id, report=report)
    told = " ".join(moment.words for moment in audit.timeline)
    assert audit.holds
    assert "The transform finished, and made claim." in told
    assert "The verifier claimed the step, to run its sealed checker." in told
    assert f"revoked admission {admission_id}" in told
    assert admission_id in report.read_text()


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_cluster_holds_erased_keys_only_until_it_compacts_its_replication_log(tmp_path, nats_server):
    with Network(tmp_path, nodes=3) as network:
        await network.lay_out().start_servers()
        network.serve()
        async with network.portal.connect() as session:
            run_id = (await api.run(session, network.parent, Clinic.params())).run_id
        async with network.operator.connect() as session, session.open_log() as host:
            boxes = [box.encode() for box in json.loads(await host.store.get_keys(1))["run"].values()]
            await until(lambda: all(on_disk(node, boxes) for node in network.hub))
            await api.erase(session, run_id)
        while any(on_disk(node, boxes) for node in network.hub):
            await asyncio.sleep(2)
