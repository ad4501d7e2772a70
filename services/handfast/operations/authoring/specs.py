"""`process --spec`: from a description of a version 1 process to a folder that runs."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from handfast.contracts.admission import Admission
from handfast.contracts.documents import Place, load_json, load_yaml, where
from handfast.contracts.encoding import Model
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.refusal import Refusal
from handfast.operations.plans.loading import Spec, read_parent, refused_parent
from handfast.operations.plans.v1 import parse_contract
from handfast.operations.session import StrPath
from handfast.services.site.bundles import PROCESS_FILE
from handfast.services.site.files import explained, read_bytes, read_json, write_bytes

_PINS = {"admission_id", "workflow_version_id", "bundle_content_digest"}
_POINTING = {
    "children": ("envelope", "bundle"),
    "code_children": ("manifest", "admission", "source_archive"),
    "human_children": ("authentication_template",),
}


class WrittenProcess(Model):
    path: Path
    missing: tuple[str, ...]  # Files that the spec points at and that were not beside it. Add them before a run.


def process_from_spec(spec: StrPath, out: StrPath) -> WrittenProcess:
    """Check a spec, JSON or YAML, and write it into a new folder with copies of all that it points at."""
    source, folder = Path(spec).resolve().parent, Path(out).resolve()
    data = read_bytes(Path(spec))
    if Path(spec).suffix.lower() == ".json":
        document, lines = load_json(data, str(spec), parse_float=str), dict[Place, int]()  # A bound keeps its digits.
    else:
        document, lines = load_yaml(data, str(spec))
    parent = parse_contract(_pinned(document, source, Spec(str(spec), lines)), str(spec), lines)
    if not isinstance(parent, ProcessContractV1):
        cause = f"{spec} is not of version 1."
        raise Refusal("parent.invalid", cause, "Give it `schema_version: handfast.process-contract/v1`.")
    places = _pointers(parent)
    pointers = list(places.values())
    for place, pointer in places.items():
        if Path(pointer).is_absolute() or os.pardir in Path(os.path.normpath(pointer)).parts:
            cause = f"{spec}, {where(place, lines)}: {pointer} is outside the spec's folder, or is not a path from it."
            raise Refusal("parent.invalid", cause, "Put the spec in a folder above all that it points at.")
    missing = tuple(pointer for pointer in pointers if not _exists(source / pointer))
    with explained(folder, "write"):
        if folder.exists() and any(folder.iterdir()):
            raise Refusal("parent.exists", f"{out} is not empty.", "Name a new folder, or remove that one.")
        if any(folder.is_relative_to((source / pointer).resolve()) for pointer in pointers):
            raise refused_parent([f"{out} is inside a bundle, whose digest it would change"])
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            draft = Path(scratch) / folder.name
            write_bytes(draft / PROCESS_FILE, parent.to_bytes())
            for pointer in set(pointers) - set(missing):
                _copy(source / pointer, draft / pointer)
            if not missing:
                _check_files(draft, str(out), Spec(str(spec), lines))
            draft.replace(folder)
    return WrittenProcess(path=folder / PROCESS_FILE, missing=missing)


def _pinned(document: Any, source: Path, spec: Spec) -> Any:
    """Nobody should have to copy ids out of an envelope by hand."""
    children = document.get("children") if isinstance(document, dict) else None
    for index, child in enumerate(children if isinstance(children, list) else ()):
        if not isinstance(child, dict) or child.keys() & _PINS:
            continue
        place = f"{spec.name}, {where(('children', index), spec.lines)}"
        if not isinstance(child.get("envelope"), str) or "\0" in child["envelope"]:
            cause = f"{place}: the child names no admission."
            raise Refusal("file.invalid", cause, "Qualify its bundle, and give the file as `envelope: FILE`.")
        try:
            child |= read_json(Admission, source / child["envelope"]).payload.model_dump(include=_PINS)
        except Refusal as refusal:
            raise refusal.at(place) from None
    return document


def _pointers(parent: ProcessContractV1) -> dict[Place, str]:
    return {
        (kind, index, field): pointer
        for kind, fields in _POINTING.items()
        for index, child in enumerate(getattr(parent, kind))
        for field in fields
        if (pointer := getattr(child, field))
    }


def _exists(path: Path) -> bool:
    with explained(path):
        return path.exists()


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _check_files(draft: Path, shown_as: str, spec: Spec) -> None:
    """Refuse now the mismatches that would halt every run. Signatures and dates are for the day of the run."""
    try:
        plan, _ = read_parent(draft, with_paths=False, settings=None, spec=spec)
    except Refusal as refusal:
        raise Refusal(refusal.code, refusal.cause.replace(str(draft), shown_as), refusal.remedy) from None
    assert isinstance(plan.parent, ProcessContractV1)
    problems = []
    for name, step in plan.steps.items():
        if code := step.code:
            expected, stated = code.manifest.bound, code.admission.payload
            fits = code.manifest.source_archive_digest == f"sha256:{step.bundle_digest}"
            fits &= expected == stated.model_dump(include=set(expected))
        else:
            pins = step.admission.payload.model_dump(include=_PINS) if step.admission else None
            fits = pins is None or (
                pins == plan.parent.pins(name) and pins["bundle_content_digest"] == step.bundle_digest
            )
        if not fits:
            problems.append(f"the admission of {name} is not of its files as they are now: their digests differ")
    if problems:
        raise refused_parent(problems)
