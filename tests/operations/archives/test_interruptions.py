"""An archive that is killed at any point loses nothing, and the next one finishes the work."""

import asyncio
import itertools
import shutil
from contextlib import suppress
from datetime import timedelta

import pytest

from handfast import api
from handfast.operations.archives.folder import Folder
from handfast.operations.archives.values import Values
from handfast.operations.deployment.archiving import freeing
from handfast.services.nats.jetstream import LOG_STREAM, JetStreamStore
from handfast.services.nats.stream_admin import StreamAdmin, administering
from handfast.services.runtime import retry
from handfast.services.site.config import Config
from handfast.services.site.files import replacing
from tests.support.archives import referrals, whole_audit
from tests.support.people import refused

pytestmark = pytest.mark.no_settling

# Everything by which it changes the server or the folder.
CHANGES = [
    *((StreamAdmin, name) for name in ("create", "update", "delete", "restore")),
    *((JetStreamStore, name) for name in ("append", "put_blob")),
    *((freeing, name) for name in ("purge_before", "purge_blob", "delete_keys")),
    *((Folder, name) for name in ("offer", "accept")),
    *((Values, name) for name in ("expect", "put_keys", "forget_parts")),
]


class Died(BaseException):
    pass


class Mortal:
    """Lets an archive make so many changes, and then none: not even those that would tidy up."""

    def __init__(self, monkeypatch, changes=CHANGES):
        self.left = None
        for owner, name in changes:
            monkeypatch.setattr(owner, name, self._guarded(getattr(owner, name)))

    def _guarded(self, change):
        def guarded(*arguments, **options):
            if self.left is not None:
                if not self.left:
                    raise Died
                self.left -= 1
            return change(*arguments, **options)

        return guarded

    async def archive(self, deployment, out, changes) -> bool:
        """Whether it lived."""
        self.left = changes
        try:
            with suppress(Died):
                async with deployment.connect() as session:
                    await api.archive(session, out, older_than=0)
                return True
            return False
        finally:
            self.left = None


async def check_nothing_is_lost(clinic, out, run_ids):
    async with api.connect(clinic.config, archive=out) as session:
        await api.archive(session, out, older_than=0)
        for run_id in run_ids:
            assert (await api.status(session, run_id)).archived
            assert (await api.evidence(session, run_id, "posting")).inputs
        assert (await whole_audit(session, out, clinic.trust)).receipts == {"VERIFIED": len(run_ids)}
    assert {path.name for path in out.iterdir() if path.suffix != ".jsonl"} == {".lock", "values.db"}
    assert len(clinic.billing.saves_received) == len(run_ids)


@pytest.mark.slow
async def test_wherever_it_dies_while_it_makes_the_streams_again(clinic, out, monkeypatch):
    async with clinic.connect() as session:
        run_ids = await referrals(session, clinic.parent, "first")
    locked, mortal = shutil.copytree(clinic.data_dir, clinic.folder / "locked"), Mortal(monkeypatch, CHANGES[:4])
    for changes in itertools.count():
        async with administering(Config.load(clinic.config).settings):  # Keeps the server up.
            lived = await mortal.archive(clinic, out / str(changes), changes)
            await check_nothing_is_lost(clinic, out / str(changes), run_ids)
        if lived:
            break
        shutil.rmtree(clinic.data_dir)
        shutil.copytree(locked, clinic.data_dir)
    assert changes >= 10


@pytest.mark.slow
async def test_wherever_it_dies_after_that(clinic, out, monkeypatch):
    monkeypatch.setattr(freeing, "_READ_BY_ALL_AFTER", timedelta(0))
    mortal, run_ids = Mortal(monkeypatch), []
    async with clinic.connect() as session:
        run_ids += await referrals(session, clinic.parent, "first")
        await api.archive(session, out, older_than=0)
        for changes in itertools.count():
            run_ids += await referrals(session, clinic.parent, f"before {changes}")
            if await mortal.archive(clinic, out, changes):
                break
            # Work goes on meanwhile, and every key still finds its run.
            assert await referrals(session, clinic.parent, f"before {changes}") == run_ids[-1:]
            run_ids += await referrals(session, clinic.parent, f"after {changes}")
            await api.archive(session, out, older_than=0)
        assert changes >= 10
    await check_nothing_is_lost(clinic, out, run_ids)


async def test_a_process_that_is_killed_with_the_log_deleted_leaves_no_empty_log_to_work_on(clinic, out):
    async with clinic.connect() as session:
        run_ids = await referrals(session, clinic.parent, "first")
    async with administering(Config.load(clinic.config).settings) as admin:
        deletions = await admin.connection.subscribe(f"$JS.EVENT.ADVISORY.STREAM.DELETED.{LOG_STREAM}")
        await admin.connection.flush()
        archiving = clinic.start("archive", "--older-than=0", "--out", out)
        await deletions.next_msg(60)
        archiving.kill()
        await asyncio.to_thread(archiving.wait)
        assert (log := await admin.describe(LOG_STREAM)) is None or log["state"]["messages"]
    await check_nothing_is_lost(clinic, out, run_ids)


async def test_an_archive_that_was_cut_short_is_finished_only_in_its_own_folder(clinic, out, monkeypatch):
    async with clinic.connect() as session:
        run_ids = await referrals(session, clinic.parent, "first")
        assert not await Mortal(monkeypatch, [(Folder, "accept")]).archive(clinic, out, 0)
        with refused("archive.unfinished"):
            await api.archive(session, clinic.folder / "elsewhere", older_than=0)
        with Folder(out).locked(), refused("archive.in_use"):
            await api.archive(session, out, older_than=0)
    await check_nothing_is_lost(clinic, out, run_ids)


async def test_a_copy_that_a_kill_left_half_written_keeps_no_keys_in_the_folder(clinic, out):
    async with clinic.connect() as session:
        run_ids = await referrals(session, clinic.parent, "first")
    out.mkdir()
    writing = replacing(Folder(out).unlocking, private=True)
    writing.__enter__().write(b"sealed keys")  # Never left, as in a process that is killed.
    await check_nothing_is_lost(clinic, out, run_ids)


async def test_while_the_log_is_deleted_commands_say_that_the_archive_was_cut_short(clinic, out, monkeypatch):
    async with clinic.connect() as session:
        run_ids = await referrals(session, clinic.parent, "first")
    assert not await Mortal(monkeypatch, [(StreamAdmin, "restore")]).archive(clinic, out, 0)
    with monkeypatch.context() as patched:
        patched.setattr(retry, "_TIMEOUT_S", 0)
        async with clinic.connect() as session:
            with refused("restore.unfinished"):
                await api.status(session, run_ids[0])
            failed = [check for check in await api.diagnose(session) if check.status == "failed"]
    assert [(check.name, "cut short" in check.detail) for check in failed] == [("streams", True)]
    await check_nothing_is_lost(clinic, out, run_ids)
