"""A bundle on disk, ours or Flow's, read once, so that what runs is the very bytes that were hashed."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import MAX_DEPTH, load_json, parse_yaml, validate
from handfast.contracts.encoding import digest_of, sha256
from handfast.contracts.flow.capability import FlowAction, FlowCapability
from handfast.contracts.flow.workflow import WORKFLOW_FILE, Manifest, Workflow, content_digest
from handfast.contracts.refusal import Refusal
from handfast.services.site.files import explained, read_bytes
from handfast.services.site.kinds import KINDS

CAPABILITY_FILE = "capability.yaml"
COMPOSITION_FILE = "composition.json"
PROCESS_FILE = "process-contract.json"
MAX_WORKFLOW_BYTES = 8 << 20
MAX_BUNDLE_FILES = 1000
MAX_BUNDLE_BYTES = 32 << 20


@dataclass(frozen=True)
class Bundle:
    folder: Path
    digest: str
    files: Mapping[str, bytes] = field(repr=False)  # Those that the digest covers, and no others.
    flow: FlowCapability | None = field(default=None, repr=False)  # Set for a bundle that Flow recorded.

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        with explained(folder):
            entries = _entries_of_bundle(folder)
            names = {entry.name for entry in entries if entry.is_file()}
            if names & {PROCESS_FILE, COMPOSITION_FILE}:
                cause = f"{folder} is a parent, not a bundle."
                raise Refusal("bundle.not_found", cause, "Name one of its children.")
            if CAPABILITY_FILE in names:
                files = _read_all(folder, _files_among(entries))
                return cls(folder, _digest(tuple((name, sha256(data)) for name, data in files.items())), files)
            if WORKFLOW_FILE in names:
                return _read_flow(folder, entries)
            if (folder / f"{WORKFLOW_FILE}.enc").exists():
                raise _unverifiable(folder, "it is encrypted")
        cause = f"{folder} is not a bundle: it has neither {CAPABILITY_FILE} nor Flow's {WORKFLOW_FILE}."
        raise Refusal("bundle.not_found", cause, "Name the folder that holds that file.")

    @cached_property
    def capability(self) -> Capability:
        return self.flow or _parse(self.files[CAPABILITY_FILE], self.folder)

    @property
    def definition(self) -> str:
        """The name of the file that says what the bundle does."""
        return WORKFLOW_FILE if self.flow else CAPABILITY_FILE

    @property
    def surface(self) -> str | None:
        return self.flow.workflow.surface if self.flow else None

    def on(self, system: str, action: FlowAction | None = None, read: Mapping[str, Any] | None = None) -> "Bundle":
        """A Flow bundle, which names no system, placed on one. A capability stays as it is."""
        if self.flow is None:
            return self
        return replace(self, flow=FlowCapability.of(self.flow.workflow, system, action or FlowAction(), read, KINDS))


def _entries_of_bundle(folder: Path) -> list[os.DirEntry[str]]:
    if not folder.is_dir():
        cause = f"{folder} is a file, not a folder." if folder.exists() else f"There is no folder {folder}."
        raise Refusal("bundle.not_found", cause, "Name the folder that holds the bundle or the parent.")
    return list(os.scandir(folder))


@lru_cache(maxsize=256)
def _digest(hashes: tuple[tuple[str, str], ...]) -> str:
    return digest_of(dict(hashes))


def _read_flow(folder: Path, entries: Iterable[os.DirEntry[str]]) -> Bundle:
    source = str(folder / WORKFLOW_FILE)
    data = read_bytes(folder / WORKFLOW_FILE, MAX_WORKFLOW_BYTES)
    document = load_json(data, source)
    if not isinstance(document, dict) or not document.get("manifest"):
        raise _unverifiable(folder, f"its {WORKFLOW_FILE} has no manifest")
    manifest = validate(Manifest, document["manifest"], f"The manifest in {source}")
    if content_digest(document, manifest.file_hashes) != manifest.content_digest:
        raise _unverifiable(folder, f"its {WORKFLOW_FILE} was edited, or saved in a form that we do not know")
    listed = ((name, path) for name, path in _files_among(entries) if name in manifest.file_hashes)
    files = _read_all(folder, listed)
    for name, digest in manifest.file_hashes.items():
        if name not in files or sha256(files[name]) != digest:
            raise _unverifiable(folder, f"its file {name[:256]!r} is missing or changed")
    flow = FlowCapability.of(validate(Workflow, document, source), "flow", FlowAction(), None, KINDS)
    return Bundle(folder, manifest.content_digest, {**files, WORKFLOW_FILE: data}, flow)


def _unverifiable(folder: Path, why: str) -> Refusal:
    cause = f"The content digest of the Flow bundle {folder} cannot be recomputed: {why}."
    remedy = "Put back the original files, or save the bundle again, unencrypted, with openadapt-flow 2.4."
    return Refusal("bundle.unverifiable", cause, remedy)


def _read_all(folder: Path, paths: Iterable[tuple[str, Path]]) -> dict[str, bytes]:
    files, size = {}, 0
    for name, path in paths:
        files[name] = read_bytes(path, MAX_BUNDLE_BYTES)
        size += len(files[name])
        if len(files) > MAX_BUNDLE_FILES or size > MAX_BUNDLE_BYTES:
            cause = f"{folder} holds over {MAX_BUNDLE_FILES} files or {MAX_BUNDLE_BYTES >> 20} MiB."
            raise Refusal("bundle.too_large", cause, "Give the capability a folder of its own.")
    return files


@lru_cache(maxsize=256)
def _parse(data: bytes, folder: Path) -> Capability:
    return parse_yaml(Capability, data, str(folder / CAPABILITY_FILE), KINDS)


def _files_among(entries: Iterable[os.DirEntry[str]], prefix: str = "") -> Iterator[tuple[str, Path]]:
    for entry in sorted(entries, key=attrgetter("name")):
        path = Path(entry.path)
        regular = not entry.is_symlink() and entry.name.isprintable() and prefix.count("/") < MAX_DEPTH
        if regular and entry.is_dir():
            yield from _files_among(os.scandir(path), f"{prefix}{entry.name}/")
        elif regular and entry.is_file():
            yield prefix + entry.name, path
        else:
            cause = f"{str(path)!r} is a link, a special file, or oddly named or nested."
            raise Refusal("bundle.irregular", cause, "A bundle holds only plain files and folders.")
