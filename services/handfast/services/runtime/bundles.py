"""A capability bundle on disk, read once, so that what runs is the very bytes that were hashed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from handfast.contracts.capability import Capability
from handfast.contracts.documents import MAX_DEPTH, parse_yaml
from handfast.contracts.encoding import digest_of, sha256
from handfast.contracts.refusal import Refusal
from handfast.services.runtime.files import explained, read_bytes
from handfast.services.runtime.kinds import KINDS

CAPABILITY_FILE = "capability.yaml"
MAX_BUNDLE_FILES = 1000
MAX_BUNDLE_BYTES = 32 << 20


@dataclass(frozen=True)
class Bundle:
    folder: Path
    digest: str
    files: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        files: dict[str, bytes] = {}
        with explained(folder):
            if not (folder / CAPABILITY_FILE).is_file():
                cause = f"{folder} is not a capability bundle: it has no {CAPABILITY_FILE}."
                raise Refusal("bundle.not_found", cause, "Name the folder that holds that file.")
            size = 0
            for name, path in _walk(folder):
                files[name] = read_bytes(path, MAX_BUNDLE_BYTES)
                size += len(files[name])
                if len(files) > MAX_BUNDLE_FILES or size > MAX_BUNDLE_BYTES:
                    cause = f"{folder} holds over {MAX_BUNDLE_FILES} files or {MAX_BUNDLE_BYTES >> 20} MiB."
                    raise Refusal("bundle.too_large", cause, "Give the capability a folder of its own.")
        return cls(folder, digest_of({name: sha256(data) for name, data in files.items()}), files)

    @property
    def capability(self) -> Capability:
        return _parse(self.files[CAPABILITY_FILE], str(self.folder / CAPABILITY_FILE))


@lru_cache(maxsize=256)
def _parse(data: bytes, source: str) -> Capability:
    return parse_yaml(Capability, data, source, KINDS)


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()):
        regular = not path.is_symlink() and path.name.isprintable() and prefix.count("/") < MAX_DEPTH
        if regular and path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/")
        elif regular and path.is_file():
            yield prefix + path.name, path
        else:
            cause = f"{str(path)!r} is a link, a special file, or oddly named or nested."
            raise Refusal("bundle.irregular", cause, "A bundle holds only plain files and folders.")
