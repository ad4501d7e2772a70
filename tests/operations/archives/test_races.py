"""An archive at the very moment of a backup, or of another archive."""

import asyncio

import pytest

from handfast import api
from handfast.events.log.slots import Slot
from handfast.operations.archives.folder import Folder
from handfast.operations.deployment.archiving import freeing
from handfast.services.nats.jetstream import LOG_STREAM
from handfast.services.nats.stream_admin import StreamAdmin
from handfast.services.runtime.node import Node
from tests.support.archives import referrals, whole_audit
from tests.support.people import refused

pytestmark = pytest.mark.no_settling


async def test_a_backup_that_an_archive_is_freeing_under_can_be_restored(clinic, out, monkeypatch):
    backup, is_logged, is_copied = clinic.folder / "log.backup", asyncio.Event(), asyncio.Event()
    move_keys, snapshot = freeing._move_keys, StreamAdmin.snapshot

    async def move_keys_once_the_log_is_copied(*arguments):
        is_logged.set()
        await is_copied.wait()
        await move_keys(*arguments)

    async def snapshot_slowly(admin, stream, *arguments, **options):
        described = await snapshot(admin, stream, *arguments, **options)
        if stream == LOG_STREAM:
            is_copied.set()
            await archiving
        return described

    async with clinic.connect() as session:
        run_ids = await referrals(session, clinic.parent, "first")
        await api.archive(session, out, older_than=0)
        run_ids += await referrals(session, clinic.parent, "second")
        monkeypatch.setattr(freeing, "_move_keys", move_keys_once_the_log_is_copied)
        archiving = asyncio.create_task(api.archive(session, out, older_than=0))
        await is_logged.wait()
        monkeypatch.setattr(StreamAdmin, "snapshot", snapshot_slowly)
        await api.backup(session, backup)
    async with clinic.connect() as session:
        await api.restore(session, backup)
    async with clinic.connect() as session:
        assert await referrals(session, clinic.parent, "first", "second") == run_ids
    assert len(clinic.billing.saves_received) == 2


async def test_of_two_archives_of_one_stretch_only_the_winner_says_that_it_has_it(clinic, out, monkeypatch):
    elsewhere, append = clinic.folder / "elsewhere", Node.append

    async def append_second(node, role, address, *rest):
        if address.slot == Slot.ARCHIVE:
            monkeypatch.setattr(Node, "append", append)
            assert (await api.archive(session, out, older_than=0)).runs == 1
        return await append(node, role, address, *rest)

    async with clinic.connect() as session:
        [run_id] = await referrals(session, clinic.parent, "first")
        monkeypatch.setattr(Node, "append", append_second)
        with refused("archive.overtaken"):
            await api.archive(session, elsewhere, older_than=0)
        assert Folder(elsewhere).stretches() == []
        await whole_audit(session, out, clinic.trust)
    async with api.connect(clinic.config, archive=elsewhere) as session:
        with refused("archive.missing"):
            await api.erase(session, run_id)
