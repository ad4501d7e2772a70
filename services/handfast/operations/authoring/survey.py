"""What lies in an author's folders. An admission names its bundle and its cases by digest, which finds them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from handfast.contracts.admission import Admission
from handfast.contracts.code.manifest import CodeAdmission, Manifest
from handfast.contracts.encoding import sha256
from handfast.contracts.flow.workflow import WORKFLOW_FILE
from handfast.contracts.process.v0 import ProcessContract
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.refusal import Refusal
from handfast.operations.authoring.code import MANIFEST_FILE
from handfast.operations.plans.v1 import read_contract
from handfast.services.site.bundles import CAPABILITY_FILE, PROCESS_FILE, Bundle
from handfast.services.site.files import read_bytes, read_json

_FOLDERS_DEEP = 3


def files_under(path: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(path):
        deep = len(Path(folder).relative_to(path).parts) >= _FOLDERS_DEEP
        folders[:] = [] if deep else sorted(name for name in folders if not name.startswith("."))
        for file in (Path(folder, name) for name in sorted(names)):
            with suppress(OSError):
                if file.is_file():
                    yield file


class Survey:
    def __init__(self, folders: Iterable[Path]) -> None:
        self.admissions: dict[str, Admission | CodeAdmission] = {}  # By id, as are the next two.
        self.files: dict[str, list[Path]] = defaultdict(list)
        self.parents: dict[str, list[Path]] = defaultdict(list)
        self.broken: dict[Path, str] = {}  # The parents that cannot be kept up to date, with why.
        self._parent_folders: list[Path] = []
        self._by_digest: dict[str, list[Path]] = defaultdict(list)
        for folder in folders:
            if not folder.is_dir():
                raise Refusal(
                    "usage", f"There is no folder {folder}.", "Name one that holds admissions and their cases."
                )
            for file in files_under(folder.resolve()):
                with suppress(Refusal):  # Most files are something else.
                    self._note(file)

    def with_digest(self, digest: str) -> Path | None:
        """A bundle, sealed code or cases. An original, if there is one, and else a parent's copy."""
        return min(self._by_digest[digest.removeprefix("sha256:")], key=self.is_in_a_parent, default=None)

    def is_in_a_parent(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._parent_folders))

    def _note(self, file: Path) -> None:
        if file.name == PROCESS_FILE:
            self._parent_folders.append(file.parent)
            try:
                self._note_parent(file.parent, read_contract(file))
            except Refusal as refusal:
                self.broken[file.parent] = refusal.cause
        elif file.name in (CAPABILITY_FILE, WORKFLOW_FILE):
            self._by_digest[Bundle.read(file.parent).digest].append(file.parent)
        elif file.name == MANIFEST_FILE:
            digest = read_json(Manifest, file).bound["manifest_digest"]
            self._by_digest[digest.removeprefix("sha256:")].append(file.parent)
        elif file.suffix in (".yaml", ".yml", ".json"):
            self._by_digest[sha256(read_bytes(file))].append(file)
            if file.suffix == ".json":
                self._note_admission(file)

    def _note_parent(self, folder: Path, contract: ProcessContract | ProcessContractV1) -> None:
        pointers = [(child.envelope, child.admission_id) for child in contract.children]
        for pointer, pinned in [*pointers, *((code.admission, "") for code in getattr(contract, "code_children", ()))]:
            held = self._note_admission((folder / pointer).resolve())
            if pinned and pinned != held:
                self.broken[folder] = f"It pins admission {pinned}, and {pointer} holds another."
            elif folder not in self.parents[held]:
                self.parents[held].append(folder)

    def _note_admission(self, file: Path) -> str:
        admission: Admission | CodeAdmission
        try:
            admission = read_json(Admission, file)
        except Refusal as refusal:
            try:
                admission = read_json(CodeAdmission, file)
            except Refusal:
                raise refusal from None
        name = admission.payload.admission_id
        # Of two files that claim one id, only those that are the same as the first are ever written over.
        if self.admissions.setdefault(name, admission) == admission and file not in self.files[name]:
            self.files[name].append(file)
        return name
