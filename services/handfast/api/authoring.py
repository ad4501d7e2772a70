"""Writing a parent."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from handfast.api.parents import PROCESS_FILE, refused_parent
from handfast.api.session import StrPath
from handfast.contracts.admission import Admission
from handfast.contracts.documents import validate
from handfast.contracts.graph import Graph, Handoff
from handfast.contracts.process import ProcessContract
from handfast.contracts.refusal import Refusal
from handfast.services.runtime.bundles import Bundle
from handfast.services.runtime.files import explained, read_json, write_bytes

_HANDOFF = re.compile(r"([^.=]+)\.([^.=]+)=([^.=]+)\.([^.=]+)")


def process(
    out: StrPath,
    children: Mapping[str, StrPath],
    admissions: Mapping[str, StrPath],
    *,
    handoffs: Iterable[str] = (),
    after: Mapping[str, Sequence[str]] | None = None,
    allow_halt: Mapping[str, Sequence[str]] | None = None,
    inputs: Iterable[str] = (),
    name: str = "process",
) -> Path:
    """Write `process-contract.json` into a new folder. A handoff is written `intake.fact=posting.param`."""
    folder = Path(out).resolve()
    with explained(folder, "write"):
        if folder.exists() and any(folder.iterdir()):
            raise Refusal("parent.exists", f"{out} is not empty.", "Name a new folder, or remove that one.")
    problems = [f"there is no child named {child}" for child in admissions if child not in children]
    if len(children) < 2:
        problems.append("a process needs at least two children")
    pointers, interfaces = [], {}
    for child, path in children.items():
        try:
            bundle = Bundle.read(Path(path))
            interfaces[child] = bundle.capability.interface
            if child not in admissions:
                problems.append(f"{child} has no admission: qualify it, then add `--admission {child}=FILE`")
                continue
            payload = read_json(Admission, Path(admissions[child])).payload
        except Refusal as refusal:
            problems.append(refusal.cause)
            continue
        if payload.bundle_content_digest != bundle.digest:
            problems.append(f"{admissions[child]} does not admit {path} as it is now: their digests differ")
        if folder.is_relative_to(bundle.folder.resolve()):
            problems.append(f"{out} is inside the bundle {path}, whose digest it would change")
        pointers.append(
            {
                "name": child,
                "admission_id": payload.admission_id,
                "workflow_version_id": payload.workflow_version_id,
                "bundle_content_digest": payload.bundle_content_digest,
                "envelope": os.path.relpath(Path(admissions[child]).resolve(), folder),
                "bundle": os.path.relpath(bundle.folder.resolve(), folder),
            }
        )
    graph = Graph(list(children), after or {}, [_handoff(text) for text in handoffs])
    if problems := [*problems, *graph.problems(), *graph.handoff_problems(interfaces)]:
        raise refused_parent(problems)
    document = {
        "name": name,
        "children": pointers,
        "after": graph.after,
        "handoffs": graph.handoffs,
        "allow_halt": allow_halt or {},
        "inputs": list(inputs),
    }
    write_bytes(folder / PROCESS_FILE, validate(ProcessContract, document, "The process").to_bytes())
    return folder / PROCESS_FILE


def _handoff(text: str) -> Handoff:
    if not (parts := _HANDOFF.fullmatch(text)):
        raise Refusal("parent.invalid", f"{text!r} is not a handoff.", "Write it as CHILD.fact=CHILD.param.")
    fields = dict(zip(Handoff.model_fields, parts.groups(), strict=True))
    return validate(Handoff, fields, f"The handoff {text!r}")
