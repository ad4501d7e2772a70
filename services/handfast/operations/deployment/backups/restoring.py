"""A restore is loaded and signed on a private server, and only the result takes the log's place.

So no service ever finds the older log without the restore in it, wherever this is cut short.
"""

import asyncio
import logging
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.slots import Address, Slot
from handfast.events.log.store import Unavailable
from handfast.operations.deployment.backups.commands import Backup, Restoration
from handfast.operations.deployment.backups.file import BackupFile, wrong_server
from handfast.operations.deployment.backups.log_swap import LogSwap, opened
from handfast.operations.deployment.backups.replaced_log import ReplacedLog, is_whole
from handfast.operations.deployment.backups.withdrawals import withdrawals_in
from handfast.operations.deployment.keys import retire_key
from handfast.operations.deployment.operating import erase, revoke
from handfast.operations.runs.restores import sign_restore
from handfast.operations.session import Client
from handfast.services.nats.embedded import EmbeddedServer
from handfast.services.nats.jetstream import KEYS_STREAM, LOG_STREAM
from handfast.services.nats.monitor_rights import NOTICES_STREAM
from handfast.services.nats.stream_admin import StreamAdmin, administering
from handfast.services.nats.stream_settings import version_of
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.site import locks
from handfast.services.site.config import Settings
from handfast.services.site.files import explained

# A run that is open again, or whose archive's folder is not at hand, is no reason to give up a restore.
_ERASED_LATER = (
    "erase.open",
    "run.archived",
    "batch.archived",
    "archive.missing",
    "archive.damaged",
    "archive.values",
    "file.unwritable",
)

logger = logging.getLogger("handfast")


async def put_back(client: Client, file: BackupFile, described: Backup) -> Restoration:
    client.keys.signing(Role.OPERATOR)
    with _scratch_folder(client.settings.data_dir) as scratch:
        attempt = _Attempt(client, file, described, scratch)
        result = await (attempt.on_embedded() if client.settings.embedded else attempt.on_outside())
        return replace(result, replaced=attempt.replaced.finish())


class _Attempt:
    replaced: ReplacedLog

    def __init__(self, client: Client, file: BackupFile, described: Backup, scratch: Path) -> None:
        self._client = client
        self._settings = client.settings
        self._trust = client.keys.trust()
        self._file = file
        self._described = described
        self._scratch = scratch
        self._staging = self._private("new")

    async def on_outside(self) -> Restoration:
        async with administering(self._settings) as server, self._staged() as staged:
            if staged.version > server.version:
                raise wrong_server(staged.version, "writes what the hub may not read", server.version)
            swap = LogSwap(server, self._settings.replicas, self._scratch)
            async with swap.closing():
                await retry_until_timeout(partial(self.replaced.keep, server))
                # A hub that has not been upgraded may still have hosts, and rights, of the older version.
                log = await retry_until_timeout(partial(server.describe, LOG_STREAM))
                result = await self._sign(staged, upgrade=log is not None and version_of(log["config"]) > 1)
            await swap.replace(staged)
            await retry_until_timeout(partial(server.store.create_notices, swap.replicas))
        return result

    async def on_embedded(self) -> Restoration:
        server = EmbeddedServer(self._settings)
        async with server.kept_down():
            async with self._staged() as staged:
                await self._read_old_store(server.store, staged)
                result = await self._sign(staged, upgrade=True)
            server.swap_store(EmbeddedServer(self._staging).store, self.replaced.place_for("store"))
        return result

    @asynccontextmanager
    async def _staged(self) -> AsyncIterator[StreamAdmin]:
        async with administering(self._staging) as staged:
            await self._file.load_into(staged)
            for name in (KEYS_STREAM, LOG_STREAM):
                if log := await staged.describe(name):
                    await staged.update(opened(log["config"]))
            if not log or log["state"]["last_seq"] < self._file.entries or not await is_whole(staged, log):
                raise self._file.damaged("its log lacks entries")
            last = await staged.store.at(self._file.entries) if self._file.entries else None
            self.replaced = ReplacedLog(self._settings.data_dir, self._trust, last)
            yield staged

    async def _read_old_store(self, store: Path, staged: StreamAdmin) -> None:
        """From a copy, since a server cuts away what it finds damaged."""
        if not store.exists():
            self.replaced.note_unreadable()
            return
        copy = self._private("old")
        try:
            await asyncio.to_thread(shutil.copytree, store, EmbeddedServer(copy).store)
            async with administering(copy) as old:
                await self.replaced.keep(old)
                if await old.describe(NOTICES_STREAM):  # It holds each monitor's place.
                    with tempfile.TemporaryFile(dir=self._scratch) as notices:
                        described = await old.snapshot(NOTICES_STREAM, notices, consumers=True)
                        notices.seek(0)
                        await staged.restore(described["config"], described["state"], notices)
        except (OSError, Refusal, Unavailable) as failure:
            logger.warning("The store that is being replaced cannot be read in full: %s", failure)
            self.replaced.note_unreadable()

    async def _sign(self, staged: StreamAdmin, *, upgrade: bool) -> Restoration:
        """Log the restore, and after it whatever has been withdrawn since the backup."""
        summaries, wanted = self.replaced.summaries(), self._file.manifest.withdrawn_meanwhile
        for summary in summaries:
            wanted |= summary.withdrawn
        if (own := self._client.keys.signing(Role.OPERATOR).id) in wanted.keys:
            raise Refusal("key.retired", f"The operator key {own} is retired.", "Use its replacement.")
        held = await withdrawals_in(staged.store, self._trust)
        revoked, retired = sorted(wanted.admissions - held.admissions), sorted(wanted.keys - held.keys)
        journals = {name: systems for summary in summaries for name, systems in summary.later_journals.items()}
        erased, to_erase = [], []
        async with self._private_session() as client:
            client.upgrade_log = upgrade
            async with client.open_log() as host:
                stopped = [run.id for run in host.node.ledger.live_runs if run.statement is None]
                await sign_restore(host.node, journals)
            for admission_id in revoked:
                await revoke(client, admission_id, code=True)
            for key_id in retired:
                await retire_key(client, key_id)
            for run_id in sorted(wanted.runs - held.runs):
                try:
                    await erase(client, run_id)
                    erased.append(run_id)
                except Refusal as refusal:
                    if refusal.code in _ERASED_LATER:
                        to_erase.append(run_id)
                    elif refusal.code != "run.unknown":
                        raise
        for run_id in held.runs:  # The backup may have come between an erasure's event and its work.
            await staged.store.erase_keys(run_id)
        later = dict.fromkeys(run_id for summary in summaries for run_id in summary.later_runs)
        lost = [run_id for run_id in later if not await staged.store.first(Address(Slot.REQUEST, run_id).subject)]
        return Restoration(
            backup=self._described,
            stopped_runs=tuple(stopped),
            lost_runs=tuple(lost),
            revoked=tuple(revoked),
            retired=tuple(retired),
            erased=tuple(erased),
            to_erase=tuple(to_erase),
            complete=all(summary.continues_backup for summary in summaries),
            replaced=None,
        )

    def _private(self, name: str) -> Settings:
        """An embedded server with a data_dir of its own, so that nothing of this host's is touched."""
        borrowed = {"trust": self._settings.trust_path, "keys": {"operator": self._client.keys.path("operator")}}
        own = {"nats": (), "credentials": None, "tls": None, "replicas": 1, "data_dir": self._scratch / name}
        return self._settings.model_copy(update=borrowed | own)

    @asynccontextmanager
    async def _private_session(self) -> AsyncIterator[Client]:
        client = Client(replace(self._client.config, settings=self._staging))
        try:
            yield client
        finally:
            await client.close(wait_for_others=False)


@contextmanager
def _scratch_folder(data_dir: Path) -> Iterator[Path]:
    with explained(data_dir, "write"):
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (lock := locks.try_lock(data_dir / "restore.lock")) is None:
        raise Refusal("restore.in_use", "Another restore is running here.", "Wait for it to end.")
    with lock:
        for abandoned in data_dir.glob(".restore-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=".restore-", dir=data_dir, ignore_cleanup_errors=True) as scratch:
            yield Path(scratch)
