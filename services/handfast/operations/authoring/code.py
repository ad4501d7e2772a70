"""Seals a folder of Python into an archive and a manifest."""

import sys
from collections.abc import Iterator
from pathlib import Path

from handfast.contracts.code.manifest import dig
from handfast.contracts.code.recipe import RECIPE_FILE, Recipe, build_archive
from handfast.contracts.documents import MAX_DEPTH, parse_yaml
from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.operations.session import StrPath
from handfast.services.sandbox.archive import MAX_ARCHIVE_BYTES, MAX_MEMBERS
from handfast.services.sandbox.steps import ARCHIVE_FILE
from handfast.services.site.files import explained, read_bytes, write_bytes

MANIFEST_FILE = "manifest.json"

_ADDED_MEMBERS = 2  # Sealing may add a lockfile and a starter.


class Sealed(Model):
    archive: Path
    manifest: Path
    manifest_digest: str
    files: tuple[str, ...]


def seal(folder: StrPath, out: StrPath) -> Sealed:
    """Write `source.zip` and `manifest.json` into `out`. The same files always give the same bytes."""
    source, target = Path(folder), Path(out)
    written = read_bytes(source / RECIPE_FILE, remedy="Describe the code there. `name: my-step` is a start.")
    recipe = parse_yaml(Recipe, written, str(source / RECIPE_FILE))
    if target.resolve().is_relative_to(source.resolve()):
        cause = f"{out} is inside {folder}, so the next archive would hold this one."
        raise Refusal("seal.bad_output", cause, "Name a folder outside it.")
    files, size = {}, 0
    with explained(source):
        for name, path in _walk(source):
            files[name] = read_bytes(path, MAX_ARCHIVE_BYTES)
            size += len(files[name])
            if size > MAX_ARCHIVE_BYTES or len(files) + _ADDED_MEMBERS > MAX_MEMBERS:
                raise _too_large(source)
    archive, manifest = build_archive(recipe, files, default_python="{}.{}".format(*sys.version_info))
    if len(archive) > MAX_ARCHIVE_BYTES:
        raise _too_large(source)
    write_bytes(target / ARCHIVE_FILE, archive)
    write_bytes(target / MANIFEST_FILE, manifest.model_dump_json(indent=2).encode() + b"\n")
    return Sealed(
        archive=target / ARCHIVE_FILE,
        manifest=target / MANIFEST_FILE,
        manifest_digest=dig(manifest),
        files=tuple(files),
    )


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        # Hidden files are where secrets and editors' litter live. The recipe is in the manifest.
        if path.name.startswith(".") or path.name == "__pycache__" or name == RECIPE_FILE:
            continue
        portable = name.isprintable() and "\\" not in name and len(name.encode()) <= 1024
        if not portable or name.count("/") >= MAX_DEPTH or path.is_symlink() or not (path.is_dir() or path.is_file()):
            cause = f"{str(path)!r} is a link, a special file, or oddly named or nested."
            raise Refusal("bundle.irregular", cause, "Sealed code holds only plain files and folders.")
        if path.is_file():
            yield name, path
        elif not (path / "pyvenv.cfg").exists():
            yield from _walk(path, f"{name}/")


def _too_large(folder: Path) -> Refusal:
    cause = f"{folder} does not fit in an archive of {MAX_MEMBERS} files and {MAX_ARCHIVE_BYTES >> 20} MiB."
    return Refusal("bundle.too_large", cause, "Install large libraries beside `code.python`, and give data as a mount.")
