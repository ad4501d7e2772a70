"""A run's inputs on their way in: what makes two sets of them the same, and the files among them."""

import hashlib
import mimetypes
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.encoding import digest_of
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import JsonText, as_texts, first_blank
from handfast.contracts.values.stored_file import FILE, MAX_FILE_BYTES
from handfast.contracts.values.typed import Value
from handfast.events.log.store import Store
from handfast.events.run.sealing import Opened
from handfast.operations.plans.loading import plan_for
from handfast.operations.session import Client, Session
from handfast.services.sandbox.artifacts import put_file


class Fingerprint(NamedTuple):
    digest: str  # The same for inputs that every step takes as equal: a spreadsheet saves 125.10 again as 125.1.
    files: dict[str, str]  # A file counts by its SHA-256, and not by its path.


def fingerprint(plan: Plan, texts: Mapping[str, str]) -> Fingerprint:
    spellings: dict[str, set[str]] = {}
    files = {}
    for step_name, step in plan.steps.items():
        for name in filter(texts.get, plan.supplied(step_name)):
            if (param := step.interface.params[name]).type == FILE:
                files[name] = _file_digest(name, Path(texts[name]))
            else:
                bound = param.bind(name, texts[name])
                spellings.setdefault(name, set()).add(bound.canonical if isinstance(bound, Value) else texts[name])
    return Fingerprint(digest_of({name: sorted(found) for name, found in spellings.items()} | files), files)


def check_filled(session: Session, parent: Path, typed: Mapping[str, object]) -> None:
    """Refuse a required text that a person left blank, as in a worklist. A program that passes "" means it."""
    plan, texts = plan_for(Client.of(session).settings, parent), as_texts(typed)
    for step_name, step in plan.steps.items():
        for name in plan.supplied(step_name) if step.is_capability else ():
            if name in texts and (blank := first_blank(name, step.interface.params[name], texts[name])):
                remedy = "Fill it in or, if it may be left blank, declare it `optional text`."
                raise Refusal("param.missing", f"The parameter {blank} is blank.", remedy)


async def to_seal(
    store: Store, plan: Plan, texts: Mapping[str, str], files: Mapping[str, str]
) -> tuple[dict[str, Opened], tuple[str, ...]]:
    """Each input with its salt, once the files are in the object store; and the pieces that they occupy there."""
    inputs = {name: Opened.new(name, _type_of(plan, name, text), text) for name, text in texts.items()}
    pieces: list[str] = []
    for name, digest in files.items():
        path = Path(texts[name])
        stored = await put_file(store, path, path.name, mimetypes.guess_type(path)[0] or "application/octet-stream")
        if stored.sha256 != digest:
            raise Refusal("param.file_changed", f"The file of {name} changed while it was read.", "Try again.")
        inputs[name] = Opened.new(name, FILE, stored.model_dump_json())
        pieces += stored.pieces
    return inputs, tuple(pieces)


def _type_of(plan: Plan, name: str, text: str) -> str:
    """Only a capability declares types. Code gets a value back as it was given: as text, or as JSON."""
    for step in plan.steps.values():
        if step.is_capability and name in step.interface.params:
            return step.interface.params[name].type
    return "json" if isinstance(text, JsonText) else "text"


def _file_digest(name: str, path: Path) -> str:
    """The refusal leaves the path out, as a file is often named after its patient."""
    problem = f"it is not a plain file of at most {MAX_FILE_BYTES >> 30} GiB"
    try:
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        problem = error.strerror or problem
    raise Refusal("file.unreadable", f"Cannot read the file of {name}: {problem}.", "Check its path and permissions.")
