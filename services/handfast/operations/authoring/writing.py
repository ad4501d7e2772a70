"""Writing a parent, and pointing one at renewed admissions."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

from handfast.contracts.admission import Admission, AdmissionPayload
from handfast.contracts.documents import validate, where
from handfast.contracts.encoding import NAME
from handfast.contracts.process.composition import Composition
from handfast.contracts.process.graph import Graph, Handoff, spelt_handoff
from handfast.contracts.process.mistakes import mistakes
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.v0 import HaltClass, ProcessContract
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.refusal import Refusal
from handfast.operations.authoring.admissions import evidence_beside
from handfast.operations.plans.loading import load_plan, parent_file, refused_parent
from handfast.operations.plans.v1 import read_contract
from handfast.operations.session import StrPath
from handfast.services.site.bundles import COMPOSITION_FILE, PROCESS_FILE, Bundle
from handfast.services.site.files import explained, read_bytes, read_json, write_bytes

Lists = Mapping[str, Sequence[str]]

_TOO_FEW = "a parent needs at least two children; for one, use `handfast run BUNDLE --admission FILE`, or a --spec"


def compose(
    out: StrPath,
    children: Mapping[str, StrPath],
    *,
    handoffs: Iterable[str] = (),
    after: Lists | None = None,
    allow_halt: Lists | None = None,
    name: str = "composed",
) -> Path:
    """Write `composition.json`, and a copy of each child, into a new folder.

    `allow_halt` is keyed by the successor that tolerates a stop. In `process` it is keyed by the child that stops.
    """
    draft = _Draft(out, children, handoffs, after or {}, allow_halt or {})
    draft.refuse_if_unsound(name)
    entries = [
        {
            "name": child,
            "bundle": f"children/{child}",
            "surface": bundle.surface,
            "after": draft.graph.after.get(child, ()),
            "allowed_halt_classes": draft.allow_halt.get(child, ()),
        }
        for child, bundle in draft.bundles.items()
    ]
    document = {"name": name, "children": entries, "handoffs": draft.graph.handoffs}
    composition = validate(Composition, document, "The composition")
    try:
        with explained(draft.folder, "write"):
            for child in composition.children:
                source = draft.bundles[child.name].folder
                shutil.copytree(source, draft.folder / child.bundle, copy_function=shutil.copyfile)
        write_bytes(draft.folder / COMPOSITION_FILE, composition.to_bytes())
    except BaseException:
        shutil.rmtree(draft.folder / "children", ignore_errors=True)  # Or the next attempt finds it not empty.
        raise
    return draft.folder / COMPOSITION_FILE


def process(
    out: StrPath,
    children: Mapping[str, StrPath],
    admissions: Mapping[str, StrPath],
    *,
    handoffs: Iterable[str] = (),
    after: Lists | None = None,
    allow_halt: Lists | None = None,
    inputs: Iterable[str] = (),
    name: str = "process",
) -> Path:
    """Write `process-contract.json` into a new folder. A handoff is written `intake.fact=posting.param`."""
    draft = _Draft(out, children, handoffs, after or {}, allow_halt or {})
    draft.problems += [f"there is no child named {child}" for child in admissions if child not in children]
    entries = []
    for child, path in children.items():
        if child not in admissions:
            draft.problems.append(f"{child} has no admission: qualify it, then add `--admission {child}=FILE`")
            continue
        with draft.noting_refusal():
            payload = read_json(Admission, Path(admissions[child])).payload
            if bundle := draft.bundles.get(child):
                if payload.bundle_content_digest != bundle.digest:
                    draft.problems.append(
                        f"{admissions[child]} does not admit {path} as it is now: their digests differ"
                    )
                pointers = {"envelope": draft.pointer(admissions[child]), "bundle": draft.pointer(path)}
                entries.append({"name": child, **_pins(payload), **pointers, "surface": bundle.surface})
    draft.refuse_if_unsound(name)
    document = {
        "name": name,
        "children": entries,
        "after": draft.graph.after,
        "handoffs": draft.graph.handoffs,
        "allow_halt": draft.allow_halt,
        "inputs": list(inputs),
    }
    write_bytes(draft.folder / PROCESS_FILE, validate(ProcessContract, document, "The process").to_bytes())
    return draft.folder / PROCESS_FILE


def renewable(
    parent: StrPath, bundle: Bundle, admission: Path
) -> tuple[Path, ProcessContract | ProcessContractV1, list[str]]:
    """A process, and those of its children that run this bundle or point at this admission's file."""
    path = parent_file(Path(parent))
    if path is None or path.name != PROCESS_FILE:
        raise Refusal("parent.not_found", f"{parent} is not a process.", "Name a folder that `handfast process` wrote.")
    contract = read_contract(path)
    names = []
    for child in contract.children:
        if (
            path.parent / child.bundle
        ).resolve() == bundle.folder.resolve() or child.bundle_content_digest == bundle.digest:
            names.append(child.name)
        elif (path.parent / child.envelope).resolve() == admission.resolve():
            cause = f"In {parent}, {admission} is the admission of {child.name}, which runs another bundle."
            raise Refusal("qualify.bad_output", cause, "Name another file.")
    if not names:
        remedy = "Name a process that does."
        if isinstance(contract, ProcessContractV1):
            remedy += " One written from a spec runs copies: after an edit, qualify, and write it again."
        raise Refusal("parent.invalid", f"No child of {parent} runs {bundle.folder}.", remedy)
    problems = list(contract.graph.handoff_problems(dict.fromkeys(names, bundle.capability.interface)))
    if isinstance(contract, HandfastProcess) and not problems:
        plan = load_plan(path, with_paths=False)  # Which holds a changed bundle to nothing until it is pinned.
        problems = [f"{where(mistake.place, {})}: {mistake}" for mistake in mistakes(plan)]
    if problems:
        raise refused_parent(problems).at(path)
    return path, contract, names


def repoint(parent: StrPath, bundle: Bundle, admission: Path) -> None:
    """Pin a process to a new admission of one of its bundles."""
    path, contract, names = renewable(parent, bundle, admission)
    pins = _pins(read_json(Admission, admission).payload)
    pins["envelope"] = os.path.relpath(admission.resolve(), path.parent)
    holds_copies = isinstance(contract, ProcessContractV1) and pins["envelope"].startswith("../")
    if holds_copies:
        pins["envelope"] = f"admissions/{pins['admission_id']}.json"
        write_bytes(path.parent / pins["envelope"], read_bytes(admission))
    children = tuple(child.model_copy(update=pins) if child.name in names else child for child in contract.children)
    write_bytes(path, contract.model_copy(update={"children": children}).to_bytes())
    if holds_copies:
        old, new = ({(path.parent / c.envelope).resolve() for c in each} for each in (contract.children, children))
        _remove_copies(old - new, path.parent.resolve())


def _remove_copies(admissions: Iterable[Path], parent: Path) -> None:
    """Left there, each would be listed as about to expire. One with its evidence beside it is an original."""
    for file in admissions:
        if file.is_relative_to(parent) and not evidence_beside(file).exists():
            with suppress(OSError):
                file.unlink()
                file.parent.rmdir()  # Only if that leaves it empty.


def _pins(payload: AdmissionPayload) -> dict[str, Any]:
    return payload.model_dump(include={"admission_id", "workflow_version_id", "bundle_content_digest"})


class _Draft:
    """What both kinds of parent are made from, with every problem found in it."""

    def __init__(
        self, out: StrPath, children: Mapping[str, StrPath], handoffs: Iterable[str], after: Lists, allow_halt: Lists
    ) -> None:
        self.folder = Path(out).resolve()
        with explained(self.folder, "write"):
            if self.folder.exists() and any(self.folder.iterdir()):
                raise Refusal("parent.exists", f"{out} is not empty.", "Name a new folder, or remove that one.")
        self.problems = [] if len(children) >= 2 else [_TOO_FEW]
        self.bundles: dict[str, Bundle] = {}
        for child, path in children.items():
            if not re.fullmatch(NAME, child):
                self.problems.append(f"{child!r} is not a name: use letters, digits, _ and -, and start with a letter")
            with self.noting_refusal():
                bundle = Bundle.read(Path(path))
                if self.folder.is_relative_to(bundle.folder.resolve()):
                    self.problems.append(f"{out} is inside the bundle {path}")
                self.bundles[child] = bundle
        interfaces = {}
        for child, bundle in self.bundles.items():
            with self.noting_refusal():
                interfaces[child] = bundle.capability.interface
        parsed = []
        for text in handoffs:
            with self.noting_refusal():
                parsed.append(_handoff(text))
        self.graph = Graph(list(children), after, parsed)
        self.allow_halt = {child: list(dict.fromkeys(classes)) for child, classes in allow_halt.items()}
        self.problems += [*self.graph.problems(), *self.graph.handoff_problems(interfaces), *self._halt_problems()]

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.problems += refusal.cause.split("\n")

    def refuse_if_unsound(self, name: str) -> None:
        if not 0 < len(name) <= 256:
            self.problems.append("a parent's name has 1 to 256 characters")
        if self.problems:
            raise refused_parent(self.problems)

    def pointer(self, path: StrPath) -> str:
        return os.path.relpath(Path(path).resolve(), self.folder)

    def _halt_problems(self) -> Iterator[str]:
        for child, classes in self.allow_halt.items():
            if child not in self.graph.names:
                yield f"there is no child named {child}"
            for outcome in classes:
                if "." in outcome:
                    yield f"{outcome} is a code: these flags allow HALTED, and `allow_halt` in a --spec allows by code"
                elif outcome not in get_args(HaltClass):
                    yield f"{outcome} cannot be allowed for {child}: HALTED can, and a save in doubt never"


def _handoff(text: str) -> Handoff:
    try:
        fields = spelt_handoff(text)
    except ValueError as error:
        raise Refusal("parent.invalid", f"{error}.", "") from None
    return validate(Handoff, fields, f"The handoff {text!r}")
