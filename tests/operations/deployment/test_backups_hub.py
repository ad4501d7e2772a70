"""`backup` and `restore` on a generated hub, with the operator's login, while the sites stay up."""

import asyncio
import shutil
from contextlib import suppress

import pytest

from handfast import api
from handfast.demo import apps
from handfast.events.log.store import Unavailable
from handfast.operations.deployment.backups.commands import backup, restore
from handfast.operations.deployment.backups.file import STREAMS
from handfast.services.nats.jetstream import LOG_STREAM, JetStreamStore
from handfast.services.nats.server_binary import find_server
from handfast.services.nats.stream_admin import StreamAdmin, administering
from handfast.services.runtime.worker import background
from handfast.services.site.config import Config
from tests.support.backups import never_saved_twice, waiting_to_charge
from tests.support.deployment import Clinic
from tests.support.network import Network
from tests.support.servers import current_nats_server


@pytest.fixture
async def hub(request, tmp_path, nats_server):
    """Its servers are up, and its log holds one revocation."""
    with Network(tmp_path, nodes=getattr(request, "param", 1)) as network:
        await network.lay_out().start_servers()
        await revoke(network, "first-admission")
        yield network


one_and_three = pytest.mark.parametrize("hub", [1, pytest.param(3, marks=pytest.mark.slow)], indirect=True)


async def back_up(network):
    async with network.operator.connect() as session:
        return (await backup(session, network.folder / "log.backup")).path


async def put_back(network, file):
    async with network.operator.connect() as session:
        return await restore(session, file)


async def revoke(network, name):
    async with network.operator.connect() as session:
        await api.revoke(session, name, code=True)


def admin_of(network):
    return administering(Config.load(network.operator.config).settings)


async def slots(network) -> list[str] | None:
    async with admin_of(network) as admin:
        if not await admin.describe(LOG_STREAM):
            return None
        found = [entry.subject.split(".")[2] async for entry in admin.store.scan(1000, pattern="hf.>")]
    return [slot for slot in found if slot in ("revocation", "restore")]


@pytest.mark.slow
@one_and_three
async def test_a_charge_that_was_approved_after_the_backup_is_not_saved_again(hub):
    hub.serve()
    run_id = await waiting_to_charge(hub.desk, hub.parent)
    hub.operator.cli("backup", "--out", "log.backup")
    hub.billing.behaviour = apps.lies  # So that no later baseline can give the first save away.
    async with hub.desk.connect() as session:
        await api.approve(session, run_id, "posting")
        await api.wait(session, run_id)
    hub.services[hub.office].terminate()
    hub.services[hub.office].wait(60)
    for journal in hub.office.folder.glob("*.db*"):
        if not journal.name.startswith("billing"):
            journal.unlink()
    hub.office.serve("executor", "verifier")

    assert run_id in hub.operator.cli("restore", "log.backup").stdout

    await never_saved_twice(hub.desk, run_id, hub.billing)
    hub.billing.behaviour = apps.behaves
    async with hub.portal.connect() as session:
        assert (await api.run(session, hub.parent, Clinic.params(mrn="00124"))).outcome == "VERIFIED"
    assert (await hub.audit()).findings == []


@pytest.mark.slow
@one_and_three
async def test_wherever_it_dies_the_log_is_the_newer_one_or_none_or_signed_for(hub, monkeypatch):
    """It dies after its first change to the hub, then after its second, and so on, until it is let finish."""
    file, request, changes = await back_up(hub), StreamAdmin._call, 0
    await revoke(hub, "later-admission")
    hub_ports = {node["port"] for node in hub.topology["hub"].values()}

    class Died(BaseException):
        pass

    async def mortal(admin, verb, *arguments, **options):
        nonlocal changes
        if admin.connection.connected_url.port in hub_ports and verb != "SNAPSHOT":
            changes += 1
            if changes > allowed:
                raise Died
        return await request(admin, verb, *arguments, **options)

    monkeypatch.setattr(StreamAdmin, "_call", mortal)
    newer, signed, seen = ["revocation"] * 2, ["revocation", "restore", "revocation"], []
    for allowed in range(1, 20):
        changes = 0
        with suppress(Died):
            await put_back(hub, file)
        seen.append(await slots(hub))
        if changes <= allowed:
            break
        with pytest.raises(api.Refusal, match=r"restore\.unfinished"):
            await back_up(hub)
    assert [state for at, state in enumerate(seen) if state not in seen[:at]] == [newer, None, signed]
    await revoke(hub, "third-admission")


async def test_no_empty_log_can_begin_after_it_has_died_and_doctor_says_why(hub, monkeypatch):
    file, put = await back_up(hub), StreamAdmin.restore

    async def die_at_the_hub(admin, *arguments):
        if admin.connection.connected_url.scheme == "tls":
            raise RuntimeError
        await put(admin, *arguments)

    with monkeypatch.context() as patched, pytest.raises(RuntimeError):
        patched.setattr(StreamAdmin, "restore", die_at_the_hub)
        await put_back(hub, file)
    async with admin_of(hub) as admin:
        with pytest.raises((Unavailable, api.Refusal)):
            await admin.store.create()
    assert await slots(hub) is None
    async with hub.operator.connect() as session:
        (streams,) = [check for check in await api.diagnose(session) if check.name == "streams"]
    assert (streams.status, "cut short" in streams.detail) == ("failed", True)


@one_and_three
async def test_a_reader_never_finds_the_older_log_without_the_restore(hub):
    async with await hub.operator.client() as client:
        for number in range(8):  # Enough for the restore to take some time.
            await client.jetstream().publish(f"hf._.revocation._._={number}", bytes(range(256)) * 3000)
        file, lengths = await back_up(hub), set()
        for name in "abcde":
            await client.jetstream().publish(f"hf._.revocation._._={name}", b"")

        async def keep_looking():
            """As a follower does before it reads."""
            while True:
                try:
                    lengths.add(await JetStreamStore(client).end())
                except (api.Refusal, Unavailable):
                    lengths.add(None)
                await asyncio.sleep(0.002)

        async with background(keep_looking()):
            backed_up = (await put_back(hub, file)).backup.entries
        restored = await JetStreamStore(client).end()
    assert backed_up < restored != backed_up + 5
    assert lengths - {restored} == {backed_up + 5, None}


@pytest.mark.slow
@pytest.mark.parametrize("hub", [3], indirect=True)
async def test_three_nodes_that_lost_their_disks_each_get_a_copy(hub):
    file = await back_up(hub)
    async with admin_of(hub) as admin:
        configs = [(await admin.describe(name))["config"] for name in STREAMS]
    for node in hub.hub:
        node.kill_server()
        shutil.rmtree(node.folder / "store")
    for node in hub.hub:
        node.start_server()

    result = await put_back(hub, file)

    assert (result.complete, result.replaced) == (False, None)
    async with admin_of(hub) as admin:
        assert [(await admin.describe(name))["config"] for name in STREAMS] == configs
        assert await admin.describe("HANDFAST_NOTICES")
    hub.hosts[(await hub.cluster())["leader"]].kill_server()
    await revoke(hub, "later-admission")
    assert await slots(hub) == ["revocation", "restore", "revocation"]


@pytest.mark.slow
@pytest.mark.parametrize("hub", [3], indirect=True)
async def test_with_a_node_down_it_is_refused_and_work_goes_on(hub):
    file = await back_up(hub)
    hub.hosts[(await hub.cluster())["replicas"][0]["name"]].kill_server()
    with pytest.raises(api.Refusal, match=r"restore\.node_down"):
        await put_back(hub, file)
    await revoke(hub, "later-admission")
    assert await slots(hub) == ["revocation"] * 2


async def test_a_failure_before_anything_is_deleted_opens_the_log_again(hub):
    file = await back_up(hub)
    (hub.operator.folder / "replaced").write_text("No folder can be made here.")
    with pytest.raises(api.Refusal, match=r"file\.unwritable"):
        await put_back(hub, file)
    await revoke(hub, "later-admission")
    assert await slots(hub) == ["revocation"] * 2


@pytest.mark.slow
async def test_another_login_is_refused_and_leaves_no_file(hub):
    async with hub.desk.connect() as session:
        with pytest.raises(api.Refusal, match=r"nats\.denied"):
            await backup(session, hub.folder / "log.backup")
    assert not list(hub.folder.glob("*log.backup*"))


@pytest.mark.slow
async def test_servers_that_cannot_read_each_others_snapshots_are_refused_and_an_upgrade_is_not(hub, monkeypatch):
    oldest, current = find_server(), current_nats_server()
    older = shutil.copy(await back_up(hub), hub.folder / "older.backup")
    monkeypatch.setenv("HANDFAST_NATS_SERVER", str(current))
    with pytest.raises(api.Refusal, match=r"version 2\.10.*restore\.server_version"):
        await put_back(hub, older)

    hub.hub[0].kill_server()
    hub.hub[0].start_server()
    newer = await back_up(hub)
    monkeypatch.setenv("HANDFAST_NATS_SERVER", str(oldest))
    with pytest.raises(api.Refusal, match=r"cannot read this backup.*restore\.server_version"):
        await put_back(hub, newer)
    assert await slots(hub) == ["revocation"]

    await put_back(hub, older)
    assert await slots(hub) == ["revocation", "restore"]
