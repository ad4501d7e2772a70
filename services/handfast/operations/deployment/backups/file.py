"""A backup: one ZIP file, with a manifest and the server's own snapshot of each stream."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal, cast

import orjson
from pydantic import AwareDatetime

from handfast.contracts.encoding import Hex, Model
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, Trust
from handfast.events.log.slots import Slot, of_slot
from handfast.events.log.store import Unavailable
from handfast.operations.deployment.backups.withdrawals import Withdrawals, withdrawals_in
from handfast.services.nats.jetstream import BLOBS_STREAM, KEYS_STREAM, LOG_STREAM
from handfast.services.nats.stream_admin import StreamAdmin
from handfast.services.site.files import explained, replacing

# The log comes first. Keys and blobs are stored before the entry that names them, so later copies of theirs lack none.
# Notices are left out: the receipt service derives them from the log.
STREAMS = (LOG_STREAM, KEYS_STREAM, BLOBS_STREAM)

_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 16 << 20
_NOT_A_SOUND_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)


class Snapshot(Model):
    sha256: Hex
    config: dict[str, Any]
    state: dict[str, Any]


class Manifest(Model):
    schema_version: Literal["handfast.backup/v1"] = "handfast.backup/v1"
    taken_at: AwareDatetime
    server_version: tuple[int, int]
    admission_keys: frozenset[str]  # They tell deployments apart: a trust file never drops one.
    streams: dict[str, Snapshot]
    withdrawn_meanwhile: Withdrawals  # After the log was copied. The keys of a run erased then may be missing.

    @property
    def entries(self) -> int:
        return int(self.streams[LOG_STREAM].state["last_seq"])


async def write_backup(admin: StreamAdmin, trust: Trust, path: Path) -> Manifest:
    """Of those streams that the server has, which must include the log."""
    taken_at, streams = datetime.now(UTC), {}
    with replacing(path, private=True) as file, zipfile.ZipFile(file, "w") as archive:
        for name in STREAMS:
            if name == LOG_STREAM or await admin.describe(name):
                with archive.open(_member(name), "w", force_zip64=True) as member:
                    hashing = _Hashing(member)
                    described = await admin.snapshot(name, cast(IO[bytes], hashing))
                streams[name] = Snapshot(sha256=hashing.hash.hexdigest(), **described)
        if await _was_archived_since(admin, streams[LOG_STREAM].state):
            raise Unavailable("the log was archived while it was being copied")
        manifest = Manifest(
            taken_at=taken_at,
            server_version=admin.version,
            admission_keys=admission_keys(trust),
            streams=streams,
            withdrawn_meanwhile=await withdrawals_in(admin.store, trust, streams[LOG_STREAM].state["last_seq"]),
        )
        archive.writestr(_MANIFEST, manifest.model_dump_json(indent=2))
    return manifest


async def _was_archived_since(admin: StreamAdmin, copied: dict[str, Any]) -> bool:
    """An archive's event is followed by moving keys, and its freeing by deleting the catalogue, that the copy names."""
    if (latest := await admin.store.last(of_slot(Slot.ARCHIVE))) is None:
        return False
    now = await admin.describe(LOG_STREAM)
    return bool(now is None or latest.seq > copied["last_seq"] or now["state"]["first_seq"] > copied["first_seq"])


class BackupFile:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path = path
        with self._reading():
            self._archive = zipfile.ZipFile(file)
            with self._archive.open(_MANIFEST) as member:
                self.manifest = self._parse(member.read(_MAX_MANIFEST_BYTES))
            self.entries = self.manifest.entries

    def check_digests(self) -> None:
        with self._reading():
            for name, snapshot in self.manifest.streams.items():
                with self._archive.open(_member(name)) as member:
                    if hashlib.file_digest(member, "sha256").hexdigest() != snapshot.sha256:  # type: ignore[call-overload]
                        raise self.damaged(f"its copy of {name} does not match its digest")

    def check_is_ours(self, trust: Trust) -> None:
        if self.manifest.admission_keys.isdisjoint(admission_keys(trust)):
            cause = f"{self.path} is a backup of another deployment: trust.json lists none of its admission keys."
            remedy = "Name one of this deployment. On a new machine, first put back the keys and trust.json."
            raise Refusal("restore.foreign", cause, remedy)

    async def load_into(self, admin: StreamAdmin) -> None:
        """An empty server of one node."""
        try:
            for name, snapshot in self.manifest.streams.items():
                with self._archive.open(_member(name)) as member:
                    await admin.restore(snapshot.config | {"name": name, "num_replicas": 1}, snapshot.state, member)
        except Unavailable as failure:
            if admin.version < self.manifest.server_version:
                raise wrong_server(admin.version, "cannot read this backup", self.manifest.server_version) from None
            cause = f"The nats-server here cannot load {self.path}: {failure}."
            raise Refusal("restore.unloadable", cause, "Check the space in data_dir, or use another backup.") from None

    def copy(self, stream: str, out: IO[bytes]) -> Snapshot:
        with self._archive.open(_member(stream)) as member:
            shutil.copyfileobj(member, out)
        return self.manifest.streams[stream]

    def damaged(self, why: str) -> Refusal:
        cause = f"{self.path} is damaged, or is not a backup: {why}."
        return Refusal("restore.damaged", cause, "Name a whole file that `handfast backup` wrote.")

    def _parse(self, data: bytes) -> Manifest:
        document = orjson.loads(data)
        version = str(document.get("schema_version")) if isinstance(document, dict) else ""
        if version.startswith("handfast.backup/") and version != Manifest.model_fields["schema_version"].default:
            cause = f"{self.path} is in the format {version[:32]}, which a newer Handfast wrote."
            raise Refusal("restore.newer_format", cause, "Restore it with that version.")
        return Manifest.model_validate_json(data)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _NOT_A_SOUND_ZIP:
            raise self.damaged("it cannot be read to its end as one") from None


@contextmanager
def open_backup(path: Path) -> Iterator[BackupFile]:
    with explained(path):
        file = path.open("rb")
    with file:
        yield BackupFile(path, file)


def admission_keys(trust: Trust) -> frozenset[str]:
    return frozenset(key_id for key_id, key in trust.keys.items() if key.role == Role.ADMISSION)


def wrong_server(found: tuple[int, int], problem: str, wanted: tuple[int, int]) -> Refusal:
    """A server may not read the snapshots of a later one: 2.15 changed their format."""
    cause = f"The nats-server on this machine is version {found[0]}.{found[1]}, which {problem}."
    remedy = f"Name one of version {wanted[0]}.{wanted[1]} in HANDFAST_NATS_SERVER, or as `nats_server` in deploy.yaml."
    return Refusal("restore.server_version", cause, remedy)


def _member(stream: str) -> str:
    return f"{stream}.s2"


class _Hashing:
    def __init__(self, file: IO[bytes]) -> None:
        self.hash = hashlib.sha256()
        self._file = file

    def write(self, data: bytes) -> int:
        self.hash.update(data)
        return self._file.write(data)
