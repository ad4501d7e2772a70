"""Unpacks the very archive that a manifest names, and nothing outside its folder."""

import shutil
import stat
import zlib
from io import BytesIO
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from handfast.contracts.code.manifest import Manifest, dig
from handfast.contracts.documents import MAX_DEPTH
from handfast.contracts.refusal import Refusal

MAX_ARCHIVE_BYTES = 32 << 20
MAX_UNPACKED_BYTES = 128 << 20
MAX_MEMBERS = 5000

_RESEAL = "Seal and qualify the code again."


def unpack(archive: bytes, manifest: Manifest, folder: Path) -> None:
    # Counted before parsing, because the parser makes an object for each entry of the directory.
    if len(archive) > MAX_ARCHIVE_BYTES or archive.count(b"PK\1\2") > 10 * MAX_MEMBERS:
        raise _too_large()
    if dig(archive) != manifest.source_archive_digest:
        raise Refusal("admission.digest_mismatch", "The archive is not the one that its manifest names.", _RESEAL)
    try:
        with ZipFile(BytesIO(archive)) as opened:
            _extract(opened, folder)
    except (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError):
        raise Refusal("bundle.malformed", "The archive is not a sound, unencrypted zip file.", _RESEAL) from None
    except (FileExistsError, NotADirectoryError):
        raise Refusal("bundle.irregular", "The archive holds two things of one name.", _RESEAL) from None
    for what, name in (("entrypoint", manifest.entrypoint[0]), ("lockfile", manifest.lockfile_path)):
        if not _fits(name) or not (folder / name).is_file():
            raise Refusal("bundle.incomplete", f"The archive does not hold its {what}, {name[:128]!r}.", _RESEAL)
    if dig((folder / manifest.lockfile_path).read_bytes()) != manifest.lockfile_digest:
        raise Refusal("admission.digest_mismatch", "The lockfile is not the one that its manifest names.", _RESEAL)


def _extract(opened: ZipFile, folder: Path) -> None:
    members = opened.infolist()
    # `zipfile` never yields more of a member than the size declared for it.
    if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise _too_large()
    for member in members:
        _check(member)
    for member in members:
        path = folder / member.filename
        (path if member.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
        if not member.is_dir():
            with opened.open(member) as packed, path.open("xb") as file:
                shutil.copyfileobj(packed, file)


def _check(member: ZipInfo) -> None:
    name = member.orig_filename
    if not _fits(name) or stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        cause = f"The archive's {name[:128]!r} is a link or a special file, or its name is not a path inside it."
        raise Refusal("bundle.irregular", cause, _RESEAL)
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # The others are expanded whole, in memory.
        raise Refusal("bundle.malformed", f"The archive's {name[:128]!r} is neither stored nor deflated.", _RESEAL)


def _fits(name: str) -> bool:
    path = PurePosixPath(name)
    inside = not path.is_absolute() and ".." not in path.parts and "\\" not in name and "\0" not in name
    short = len(name.encode()) <= 1024 and all(len(part.encode()) <= 255 for part in path.parts)
    return inside and short and 0 < len(path.parts) <= MAX_DEPTH


def _too_large() -> Refusal:
    limits = f"{MAX_ARCHIVE_BYTES >> 20} MiB packed, {MAX_UNPACKED_BYTES >> 20} MiB unpacked, {MAX_MEMBERS} files"
    remedy = "Install large libraries beside `code.python`, and give data as a mount."
    return Refusal("bundle.too_large", f"The archive is past a limit: {limits}.", remedy)
