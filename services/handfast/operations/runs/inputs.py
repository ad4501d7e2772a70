"""A run's inputs on their way in: what makes two sets of them the same, and the files among them."""

import hashlib
import mimetypes
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.encoding import digest_of
from handfast.contracts.process.inputs import sure_to_be_skipped
from handfast.contracts.process.items import ITEM, child_of, position_of, unpack_item
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import JsonText, Param, as_texts, first_blank
from handfast.contracts.values.stored_file import FILE, MAX_FILE_BYTES, StoredFile
from handfast.contracts.values.typed import Value
from handfast.events.log.store import Store
from handfast.events.run.sealing import Opened
from handfast.operations.plans.alone import plan_alone
from handfast.operations.plans.loading import plan_for
from handfast.operations.session import Client, Session
from handfast.services.sandbox.artifacts import put_file


class Fingerprint(NamedTuple):
    digest: str  # The same for inputs that every step takes as equal: a spreadsheet saves 125.10 again as 125.1.
    files: dict[str, str]  # A file counts by its SHA-256, and not by its path.


def fingerprint(plan: Plan, texts: Mapping[str, str], stored: Container[str] = ()) -> Fingerprint:
    """A file's text is its path, unless it is among those `stored` already."""
    spellings: dict[str, set[str]] = {}
    digests = {}
    for name, param in _takers(plan):
        if texts.get(name) and param.type == FILE:
            digests[name] = StoredFile.parse(texts[name]).sha256 if name in stored else _file_digest(name, texts[name])
        elif texts.get(name):
            spellings.setdefault(name, set()).add(_canonical(param, name, texts[name]))
    for name in filter(position_of, texts):
        params, fields = plan.steps[child_of(name)].interface.params, unpack_item(texts[name])
        spellings[name] = {
            f"{field}={_canonical(params[field], field, text)}" for field, text in fields.items() if text
        }
    files = {name: digest for name, digest in digests.items() if name not in stored}
    return Fingerprint(digest_of({name: sorted(found) for name, found in spellings.items()} | digests), files)


def file_inputs(plan: Plan) -> dict[str, Param]:
    """Those whose text is taken for a path."""
    return {name: param for name, param in _takers(plan) if param.type == FILE}


def _takers(plan: Plan) -> Iterator[tuple[str, Param]]:
    """Each input with its type, once for every step that takes it. One that is only tested comes once."""
    taken = [(name, step.interface.params[name]) for child, step in plan.steps.items() for name in plan.supplied(child)]
    tested = set(plan.graph.tested_inputs)
    yield from taken
    yield from ((name, plan.type_of(name) or Param(type="text")) for name in sorted(tested - dict(taken).keys()))


def _canonical(param: Param, name: str, text: str) -> str:
    return bound.canonical if isinstance(bound := param.bind(name, text), Value) else text


def check_filled(
    session: Session, plan_or_folder: Plan | Path, typed: Mapping[str, object], admission: Path | None = None
) -> None:
    """Refuse a required text that a person left blank, as in a worklist. A program that passes "" means it."""
    settings = Client.of(session).settings
    if isinstance(plan := plan_or_folder, Path):
        plan = plan_alone(settings, plan, admission) if admission else plan_for(settings, plan)
    texts, skipped = as_texts(typed, plan.graph.for_each.values()), sure_to_be_skipped(plan, typed)
    running = {child: step for child, step in plan.steps.items() if step.is_capability and child not in skipped}
    params = [(name, step.interface.params[name]) for child, step in running.items() for name in plan.supplied(child)]
    of_the_parent = (*plan.graph.for_each.values(), *sorted(plan.input_types.keys() & plan.graph.tested_inputs))
    for name, param in [*params, *((name, plan.input_types[name]) for name in of_the_parent)]:
        if name in texts and (blank := first_blank(name, param, texts[name])):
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
    if position_of(name):
        return ITEM
    for step in plan.steps.values():
        if step.is_capability and name in step.interface.params:
            return step.interface.params[name].type
    return "json" if isinstance(text, JsonText) else "text"


def _file_digest(name: str, given: str) -> str:
    """The refusal leaves the path out, as a file is often named after its patient."""
    path = Path(given)
    problem = f"it is not a plain file of at most {MAX_FILE_BYTES >> 30} GiB"
    try:
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        problem = error.strerror or problem
    raise Refusal("file.unreadable", f"Cannot read the file of {name}: {problem}.", "Check its path and permissions.")
