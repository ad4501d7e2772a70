"""Archiving beside everything else that a deployment does: sites, a schedule, backups and the console."""

import shutil

import pytest

from handfast import api
from handfast.operations.session import Client
from handfast.services.nats.jetstream import LOG_STREAM
from handfast.services.runtime.worker import background
from tests.operations.archives.test_values import in_folder
from tests.operations.deployment.test_erasure import sealed_keys
from tests.support.archives import referrals, whole_audit
from tests.support.backups import never_saved_twice, waiting_to_charge
from tests.support.faults import until
from tests.support.network import Network
from tests.support.people import refused
from tests.support.servers import current_nats_server

pytestmark = pytest.mark.no_settling


async def submit(network, *numbers):
    async with network.portal.connect() as session:
        return await referrals(session, network.parent, *numbers)


async def audit(network, out):
    async with network.operator.connect() as session:
        return await whole_audit(session, out, network.operator.trust)


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "is_current"), [(1, False), (3, False), (3, True)], ids=["one", "three", "current"])
async def test_a_hub_is_archived_while_a_site_is_away(tmp_path, nats_server, out, monkeypatch, nodes, is_current):
    if is_current:
        monkeypatch.setenv("HANDFAST_NATS_SERVER", str(current_nats_server()))
    with Network(tmp_path, nodes=nodes) as network:
        await network.lay_out().start_servers()
        network.serve()
        run_ids = await submit(network, "first")
        network.office.kill_server()  # Its services stay up, and miss entries that are then freed.
        async with network.operator.connect() as session:
            await api.revoke(session, "missed-by-the-office", code=True)
            assert (await api.archive(session, out, older_than=0)).runs == 1
        network.office.start_server()
        run_ids += await submit(network, "second")
        network.services[network.clinic].terminate()  # Its mark and its journal name entries that are then freed.
        await until(lambda: network.services[network.clinic].poll() is not None)
        network.operator.cli("archive", "--older-than=0", "--out", out)
        for node in network.hub:  # Each copy of the log is still whole, and still unlocked.
            node.kill_server()
            node.start_server()
        network.clinic.serve("executor", "verifier")

        assert (await submit(network, "first", "second", "third"))[:2] == run_ids
        assert len(network.emr.saves_received) == len(network.billing.saves_received) == 3
        assert (await audit(network, out)).receipts == {"VERIFIED": 3}
        async with network.operator.connect() as session, Client.of(session).open_log() as host:
            config = (await host.store.describe(LOG_STREAM))["config"]
        assert (config["num_replicas"], config["deny_purge"], config["deny_delete"]) == (nodes, False, True)
        assert not any("log.rewound" in process.output.read_text() for process in network.services.values())


@pytest.mark.slow
async def test_a_hubs_receipt_service_keeps_the_schedule_once_the_operator_has_archived(tmp_path, nats_server, out):
    schedule = {"dir": str(out), "older_than_days": 0, "every_hours": 1 / 3600}
    with Network(tmp_path, archive=schedule) as network:
        await network.lay_out().start_servers()
        network.operator.cli("archive", "--older-than=30", "--out", tmp_path / "unused")
        network.serve()
        for number in (1, 2):
            await submit(network, f"R-{number}")
            await until(lambda number=number: len(list(out.glob("*.jsonl"))) == number)
        assert (await audit(network, out)).receipts == {"VERIFIED": 2}
        assert "could not be archived" not in network.services[network.hub[0]].output.read_text()


def test_only_one_of_three_nodes_keeps_the_schedule(tmp_path):
    network = Network(tmp_path, nodes=3, archive={"dir": "archive", "older_than_days": 90})
    network.generate()
    scheduled = ["older_than_days" in (network.out / f"hub{n}/deploy.yaml").read_text() for n in (1, 2, 3)]
    assert scheduled == [True, False, False]


async def test_serve_archives_on_its_schedule_and_a_key_still_gives_the_whole_run(clinic, out):
    clinic.configure(archive={"dir": "archive", "older_than_days": 0, "every_hours": 0.2 / 3600})
    async with clinic.connect() as serving, background(api.serve(serving)), clinic.connect() as session:
        await until((out / "values.db").exists)
        first = await clinic.run(key="K")
        await until(lambda: list(out.glob("*.jsonl")))
        again = await api.run(session, clinic.parent, clinic.params(), key="K")
    assert (again.run_id, again.steps, bool(again.archived)) == (first.run_id, first.steps, True)


@pytest.mark.slow
async def test_a_backup_of_an_archived_log_is_restored_with_all_its_defences(clinic, out):
    backup = clinic.folder / "log.backup"
    async with clinic.connect() as session:
        [old] = await referrals(session, clinic.parent, "old")
        await api.revoke(session, "before-the-backup", code=True)
        await api.archive(session, out, older_than=0)
        async with background(api.serve(session)):
            run_id = await waiting_to_charge(clinic, clinic.parent)
            await api.backup(session, backup)
            await api.approve(session, run_id, "posting")
            await api.wait(session, run_id)
    async with clinic.connect() as session:
        result = await api.restore(session, backup)
    assert (result.stopped_runs, result.revoked, result.complete) == ((run_id,), (), True)
    del clinic.billing.saves_received[0]
    async with clinic.connect() as session, background(api.serve(session)):
        await never_saved_twice(clinic, run_id, clinic.billing)
        assert await referrals(session, clinic.parent, "old") == [old]
        await api.reconcile(session, run_id, "posting", "handled_outside")
        assert (await api.archive(session, out, older_than=0)).runs == 1
        await whole_audit(session, out, clinic.trust)


async def test_a_backup_from_before_an_archive_gets_what_the_archive_had_taken_back(clinic, out):
    backup = clinic.folder / "log.backup"
    async with api.connect(clinic.config, archive=out) as session:
        [old] = await referrals(session, clinic.parent, "old")
        await api.backup(session, backup)
        [lost] = await referrals(session, clinic.parent, "lost")
        await api.revoke(session, "after-the-backup", code=True)
        await api.erase(session, old)
        await api.archive(session, out, older_than=0)
    async with clinic.connect() as session:
        result = await api.restore(session, backup)
    assert (result.lost_runs, result.revoked, result.erased) == ((lost,), ("after-the-backup",), (old,))
    async with clinic.connect() as session:
        with refused("archive.unattested"):
            await api.archive(session, out, older_than=0)
        await referrals(session, clinic.parent, "new")
        with refused("archive.foreign"):
            await api.archive(session, out, older_than=0)
        assert (await api.archive(session, out / "again", older_than=0)).runs == 2
        await whole_audit(session, out / "again", clinic.trust)


@pytest.mark.slow
async def test_a_folder_from_before_a_restore_is_erased_from_and_never_mixed_with_later_archives(clinic, out, caplog):
    backup, elsewhere = clinic.folder / "log.backup", clinic.folder / "elsewhere"
    async with clinic.connect() as session:
        [first] = await referrals(session, clinic.parent, "first")
        await api.archive(session, out, older_than=0)
        [back] = await referrals(session, clinic.parent, "back")
        boxes = await sealed_keys(clinic, back)
        await api.backup(session, backup)
        stale = (await api.archive(session, out, older_than=0)).file
    async with clinic.connect() as session:
        await api.restore(session, backup)
    async with api.connect(clinic.config, archive=out) as session:
        assert in_folder(out, boxes)
        await api.erase(session, back)
        assert not in_folder(out, boxes)

        await referrals(session, clinic.parent, "new")
        with refused("archive.foreign"):
            await api.archive(session, out, older_than=0)
        shutil.copytree(out, elsewhere)
        stale.unlink()
        assert (await api.archive(session, out, older_than=0)).runs == 2
        assert (await api.evidence(session, first, "posting")).inputs
        await whole_audit(session, out, clinic.trust)
        with refused("archive.foreign"):  # Though the log's archives now reach further than its files.
            await api.archive(session, elsewhere, older_than=0)

        moved = out.rename(clinic.folder / "moved folder")
        await api.archive(session, moved, older_than=0)
        assert "does not hold the last archive" not in caplog.text
        await api.archive(session, out, older_than=0)
        assert f"{out} does not hold the last archive" in caplog.text


@pytest.mark.parametrize("has_an_empty_folder", [False, True])
async def test_a_restore_names_the_erasures_that_it_needs_the_folder_to_repeat(clinic, out, has_an_empty_folder):
    backup, empty = clinic.folder / "log.backup", clinic.folder / "empty"
    async with api.connect(clinic.config, archive=out) as session:
        [old] = await referrals(session, clinic.parent, "old")
        await api.archive(session, out, older_than=0)
        await api.backup(session, backup)
        await api.erase(session, old)
    if has_an_empty_folder:
        empty.mkdir()
        clinic.configure(archive={"dir": str(empty)})
    async with clinic.connect() as session:
        result = await api.restore(session, backup)
    assert (result.erased, result.to_erase) == ((), (old,))


async def test_the_console_lists_what_is_left_and_says_where_the_rest_went(clinic, out, open_console):
    async with clinic.connect() as session, open_console(session) as visitor:
        await visitor.sign_in(clinic.data_dir / "keys/person.pem")
        [old] = await referrals(session, clinic.parent, "old")
        assert "archived" not in await visitor.sees("/runs", old)
        await api.archive(session, out, older_than=0)
        [new] = await referrals(session, clinic.parent, "new")
        assert old not in await visitor.sees("/runs", new)
        await visitor.sees("/runs?q=old", "is not listed or searched here")
        await visitor.sees(f"/runs/{old}", "archived")
