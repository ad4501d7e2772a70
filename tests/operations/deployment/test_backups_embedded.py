"""`backup` and `restore` on the embedded server."""

import asyncio
import json
import shutil
import zipfile
from pathlib import Path

import pytest

from handfast import api
from handfast.demo import apps
from handfast.operations.deployment.backups import file as backup_file
from handfast.operations.deployment.backups.commands import backup, restore
from handfast.services.site.keyring import read_key
from tests.support import restores
from tests.support.backups import never_saved_twice, slots_in, waiting_to_charge
from tests.support.deployment import Deployment
from tests.support.faults import jetstream
from tests.support.monitors import stored_notices
from tests.support.terminal import Terminal


async def back_up(deployment, name="log.backup") -> Path:
    async with deployment.connect() as session:
        return (await backup(session, deployment.folder / name)).path


async def put_back(deployment, file):
    async with deployment.connect() as session:
        return await restore(session, file)


async def revoke(deployment, name):
    async with deployment.connect() as session:
        await api.revoke(session, name, code=True)


def contents(folder) -> dict:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def has_keys(deployment, run_id) -> bool:
    async with deployment.connect() as session, session.open_log() as host:
        return await host.store.get_keys((await host.node.follower.run(run_id)).request.body.keys_at) is not None


@pytest.mark.parametrize("journals", ["kept", pytest.param("deleted", marks=pytest.mark.slow)])
async def test_a_charge_that_was_approved_after_the_backup_is_not_saved_again(clinic, journals):
    serving = clinic.serve()
    run_id = await waiting_to_charge(clinic, clinic.parent)
    clinic.cli("backup", "--out", "log.backup")
    clinic.billing.behaviour = apps.lies  # So that no later baseline can give the first save away.
    async with clinic.connect() as session:
        await api.approve(session, run_id, "posting")
        await api.wait(session, run_id)
    serving.terminate()
    serving.wait(60)
    if journals == "deleted":
        for path in clinic.data_dir.glob("*.db*"):
            path.unlink()
    own_files = {path: path.read_bytes() for path in clinic.data_dir.glob("*.db*")}

    async with clinic.connect() as session:
        assert run_id in (await api.restore(session, clinic.folder / "log.backup")).stopped_runs
    assert {path: path.read_bytes() for path in clinic.data_dir.glob("*.db*")} == own_files
    clinic.serve()
    await never_saved_twice(clinic, run_id, clinic.billing)
    assert (await clinic.run(mrn="00124", referral_no="R-2")).steps[0].outcome == "VERIFIED"
    await clinic.export()


@pytest.mark.slow
async def test_an_executor_that_first_ran_after_the_backup_must_attest_too(clinic):
    run_id = await restores.waiting_to_charge(clinic)
    file, aside = await back_up(clinic), clinic.folder / "aside"
    # Another host with the same key stands in, saves, and is then down. The first never hears of it.
    (clinic.data_dir / "claims.db").rename(aside)
    async with clinic.connect() as session:
        await api.approve(session, run_id, "posting")
        await api.wait(session, run_id)
    aside.replace(clinic.data_dir / "claims.db")
    await put_back(clinic, file)
    async with clinic.connect() as session:
        with pytest.raises(api.Refusal, match=r"resume\.unresolved"):
            await api.resume(session, run_id)
        lines = await clinic.export()
    enrolled, attested = (
        [line["event"]["data"]["journal"] for line in lines if slot in line["subject"]]
        for slot in (".enrolment.", ".attestation.")
    )
    assert (len(enrolled), len(clinic.billing.saves_received)) == (1, 1) and attested == enrolled


async def test_with_no_run_open_the_command_still_finds_a_stopped_one_that_saved_since(clinic):
    run_id = await restores.waiting_to_charge(clinic)
    async with clinic.connect() as session:
        await api.cancel(session, run_id)
        await api.wait(session, run_id)
        await api.backup(session, clinic.folder / "log.backup")
        later = (await api.resume(session, run_id)).run_id
        await api.approve(session, later, "posting")
        await api.wait(session, later)
    assert "log.rewound" not in clinic.cli("restore", "log.backup", "--yes").stderr  # It is signed for.
    async with clinic.connect() as session:
        assert (await api.status(session, run_id)).steps[1].in_doubt
        done = await api.archive(session, clinic.folder / "archive", older_than=0)
    assert [held.reason.code for held in done.held_back] == ["archive.in_doubt"]


async def test_what_was_withdrawn_since_is_carried_over_and_what_was_lost_is_listed(clinic):
    closed = (await clinic.run()).run_id
    still_open = (await clinic.run(mrn="00124", approval_mode="each_item")).run_id
    file = await back_up(clinic)
    later = (await clinic.run(mrn="00125")).run_id
    retired = api.new_key("submitter", "portal", clinic.folder / "portal.pem")
    async with clinic.connect() as session:
        api.add_key(session, clinic.write("portal.json", retired.model_dump_json()))
        await api.cancel(session, still_open)
        await api.wait(session, still_open)
        assert len(await api.statuses(session)) == 3  # The index now knows the later run.
        await api.revoke(session, clinic.admission_id("intake"))
        await api.retire_key(session, retired.id)
        for run_id in (closed, still_open, later):
            await api.erase(session, run_id)

    result = await put_back(clinic, file)

    assert (result.revoked, result.retired) == ((clinic.admission_id("intake"),), (retired.id,))
    assert (result.erased, result.to_erase, result.lost_runs) == ((closed,), (still_open,), (later,))
    assert result.complete
    assert (await has_keys(clinic, closed), await has_keys(clinic, still_open)) == (False, True)
    async with clinic.connect() as session:
        assert [status.run_id for status in await api.statuses(session)] == [closed, still_open]
    assert (await clinic.run(mrn="00126")).steps[0].code == "admission.revoked"
    await clinic.export()


async def test_a_run_that_is_erased_while_the_backup_is_taken_is_erased_in_the_restored_log(clinic, monkeypatch):
    run_id, snapshot = (await clinic.run()).run_id, backup_file.StreamAdmin.snapshot

    async def erase_before_the_keys_are_copied(admin, stream, out):
        if stream == backup_file.KEYS_STREAM:
            async with clinic.connect() as session:
                await api.erase(session, run_id)
        return await snapshot(admin, stream, out)

    with monkeypatch.context() as patched:
        patched.setattr(backup_file.StreamAdmin, "snapshot", erase_before_the_keys_are_copied)
        file = await back_up(clinic)
    shutil.rmtree(clinic.data_dir / "nats")
    assert (await put_back(clinic, file)).erased == (run_id,)


async def test_a_backup_taken_during_work_holds_the_keys_of_every_run_in_it(clinic):
    async with clinic.connect() as session:
        submitted = [await api.submit(session, clinic.parent, clinic.params())]

        async def keep_submitting():
            while len(submitted) < 500:
                submitted.append(await api.submit(session, clinic.parent, clinic.params()))

        working = asyncio.create_task(keep_submitting())
        file = await back_up(clinic)
        working.cancel()
    result = await put_back(clinic, file)
    assert submitted[0] in result.stopped_runs
    assert set(submitted) <= {*result.stopped_runs, *result.lost_runs}
    async with clinic.connect() as session:
        for run_id in result.stopped_runs:
            assert (await api.evidence(session, run_id, "intake")).inputs


async def test_blobs_come_back_and_the_file_is_private(deployment):
    blob = bytes(range(256)) * 4096
    async with deployment.connect() as session, session.open_log() as host:
        await host.store.put_blob("digest", blob)
    file = await back_up(deployment)
    assert file.stat().st_mode & 0o777 == 0o600
    shutil.rmtree(deployment.data_dir / "nats")
    await put_back(deployment, file)
    async with deployment.connect() as session, session.open_log() as host:
        assert await host.store.get_blob("digest") == blob


async def test_notices_and_monitors_places_stay_and_the_restores_stop_is_announced(clinic):
    run_id = (await clinic.run(approval_mode="each_item")).run_id
    file = await back_up(clinic)
    async with clinic.connect() as session, session.open_log():
        before = [message.data for message in await stored_notices(clinic) if b"heartbeat" not in message.data]
        async with jetstream(clinic) as js:
            await js.add_consumer("HANDFAST_NOTICES", durable_name="pager")
    await put_back(clinic, file)
    clinic.serve()
    async with asyncio.timeout(60):
        while not any(b"log.restored" in message.data for message in await stored_notices(clinic)):
            await asyncio.sleep(0.1)
    assert run_id.encode() in b"".join(before)
    assert set(before) < {message.data for message in await stored_notices(clinic)}
    async with jetstream(clinic) as js:
        assert (await js.consumer_info("HANDFAST_NOTICES", "pager")).name == "pager"


def lost(store):
    shutil.rmtree(store.parent)


def overwritten(store):
    for path in store.rglob("*"):
        if path.is_file():
            path.write_bytes(b"\xff" * 300)


def truncated(store):
    (block,) = store.glob("*/streams/HANDFAST/msgs/*.blk")
    block.write_bytes(block.read_bytes()[:40])


def no_folder(store):
    shutil.rmtree(store)
    store.write_text("not a folder")


@pytest.mark.parametrize("damage", [lost, overwritten, truncated, no_folder])
async def test_a_damaged_store_is_replaced_and_kept_as_it_was(deployment, damage):
    await revoke(deployment, "first-admission")
    file, store = await back_up(deployment), deployment.data_dir / "nats/jetstream"
    damage(store)
    before = sorted(contents(store).values())
    result = await put_back(deployment, file)
    assert not result.complete
    assert slots_in(await deployment.export()) == ["revocation", "restore"]
    kept = [data for folder in deployment.data_dir.glob("replaced/*/*.store") for data in contents(folder).values()]
    assert sorted(kept) == before


async def test_the_replaced_log_can_itself_be_restored(deployment):
    file = await back_up(deployment)
    await revoke(deployment, "later-admission")
    (kept,) = (await put_back(deployment, file)).replaced.glob("*.backup")
    await put_back(deployment, kept)
    assert slots_in(await deployment.export()) == ["revocation", "restore"]


async def test_a_restore_that_dies_between_two_stores_lets_no_empty_log_begin(deployment, monkeypatch):
    file, move = await back_up(deployment), shutil.move
    await revoke(deployment, "later-admission")

    def die_before_the_second(source, target):
        if target.name == "jetstream":
            raise InterruptedError
        move(source, target)

    with monkeypatch.context() as patched, pytest.raises(api.Refusal):
        patched.setattr(shutil, "move", die_before_the_second)
        await put_back(deployment, file)
    with pytest.raises(api.Refusal, match=r"restore\.unfinished"):
        await revoke(deployment, "third-admission")
    assert (await put_back(deployment, file)).revoked == ("later-admission",)
    assert slots_in(await deployment.export()) == ["restore", "revocation"]


async def test_it_is_refused_while_the_server_runs(deployment):
    file = await back_up(deployment)
    async with deployment.connect() as session, session.open_log():
        with pytest.raises(api.Refusal, match=r"Stop `handfast serve`.*restore\.in_use"):
            await put_back(deployment, file)
    assert slots_in(await deployment.export()) == []


async def test_an_operator_key_that_was_retired_since_signs_no_restore(deployment):
    file, old = await back_up(deployment), read_key(deployment.data_dir / "keys/operator.pem").id
    async with deployment.connect() as session:
        api.rotate_key(session, "operator")
        api.finish_rotation(session, "operator")
    async with deployment.connect() as session:
        await api.retire_key(session, old)
    deployment.configure(keys={"operator": f".handfast/keys/operator.{old}.pem"})
    with pytest.raises(api.Refusal, match=r"key\.retired"):
        await put_back(deployment, file)
    deployment.configure(keys=None)
    assert (await put_back(deployment, file)).retired == (old,)


def rezipped(file, change):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(members, manifest)
    with zipfile.ZipFile(copy := file.with_suffix(".zip"), "w") as archive:
        for name, data in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    return copy.read_bytes()


async def test_a_damaged_foreign_or_newer_backup_is_refused_before_anything_is_touched(deployment, tmp_path_factory):
    await revoke(deployment, "first-admission")
    file = await back_up(deployment)
    sound, bad = file.read_bytes(), deployment.folder / "bad.backup"
    foreign = await back_up(Deployment(tmp_path_factory.mktemp("other")))
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in (0, 100, len(sound) // 2)]
    cases = [(data, "damaged") for data in (b"", b"{}\n", sound[:-30], sound[30:], *flipped)] + [
        (rezipped(file, lambda members, _: members.pop("HANDFAST_KEYS.s2")), "damaged"),
        (rezipped(file, lambda members, _: members.update({"HANDFAST.s2": b"other"})), "damaged"),
        (rezipped(file, lambda _, manifest: manifest["streams"].pop("HANDFAST")), "damaged"),
        (rezipped(file, lambda _, manifest: manifest.update(schema_version="handfast.backup/v2")), "newer_format"),
        (foreign.read_bytes(), "foreign"),
    ]
    before = contents(deployment.data_dir)
    for data, code in cases:
        bad.write_bytes(data)
        with pytest.raises(api.Refusal, match=rf"restore\.{code}"):
            await put_back(deployment, bad)
    for path in (deployment.folder, deployment.folder / "missing"):
        with pytest.raises(api.Refusal, match=r"file\.unreadable"):
            await put_back(deployment, path)
    assert contents(deployment.data_dir) == before


async def test_a_backup_replaces_only_a_backup_that_is_no_longer(deployment):
    await back_up(deployment)
    await revoke(deployment, "first-admission")
    sound = (await back_up(deployment)).read_bytes()
    with pytest.raises(api.Refusal, match=r"backup\.exists"):
        await back_up(deployment, "deploy.yaml")
    shutil.rmtree(deployment.data_dir / "nats")
    with pytest.raises(api.Refusal, match=r"backup\.longer"):
        await back_up(deployment)
    assert (deployment.folder / "log.backup").read_bytes() == sound


async def test_at_a_terminal_it_asks_first(deployment):
    with Terminal(deployment, "restore", await back_up(deployment)) as terminal:
        terminal.until("Replace the log")
        terminal.type("n")
        assert terminal.exit_code() == 2
    assert slots_in(await deployment.export()) == []
