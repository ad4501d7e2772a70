"""What a person needs to see before they answer for a step."""

import mimetypes
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

import orjson

from handfast.contracts.capability.judge import Difference
from handfast.contracts.encoding import Model, as_text
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role
from handfast.contracts.values.stored_file import FILE, StoredFile
from handfast.events.log.bodies import Answered, Checked, Resolved, Sealed
from handfast.events.run.sealing import Opened, Secret, open_inputs, texts_of
from handfast.events.run.state import Run, Source
from handfast.events.run.steps import Step
from handfast.operations.runs.persons import may_answer
from handfast.operations.runs.revisions import latest_read, revision_of
from handfast.services.runtime.node import Node


class Input(Model):
    name: str
    value: str  # Of a file: its name, size and digest.
    is_file: bool
    confirmed_by: str | None  # The step whose record check confirmed it, if it was handed off.


class Evidence(Model):
    """One step, with its values decrypted. Show it to the person, and log none of it."""

    inputs: tuple[Input, ...]
    question: str | None  # The digest of the question that asks about exactly these inputs.
    approval_expires_at: datetime | None
    may_answer: bool  # False for the submitter, where the site wants someone else to approve.
    reply: str | None  # What the system said with its error.
    read_at: datetime | None  # Of the latest read, which the next three fields describe.
    read_problem: Reason | None
    differences: tuple[Difference, ...]
    facts: dict[str, str]
    notes: tuple[str, ...]
    revision: str | None = None  # Of the run as this shows it, for a decision to name.
    may_accept_changes: bool = False  # The save is in doubt only for `differences` beside it, and that list is whole.
    possible_duplicates: tuple[str, ...] = ()  # As READ:RECORD. Whoever accepts the changes must name each.


async def evidence_of(person: Node, run: Run, step: Step) -> Evidence:
    secret = await person.secret(Role.PERSON, run)
    own, sources = secret.for_step(step.name), run.sources(step)
    # An inherited step's action and check are sealed under the earlier run's keys.
    actions = (attempt.action for attempt in reversed(step.attempts) if not step.inherited)
    action = next(filter(None, actions), None)
    read = None if step.inherited else step.confirmation or latest_read(step)
    differences = differences_of(own, read.body) if read else ()
    decisions = [event.body for event in run.events if event.address.step == step.name]
    notes = [secret.unbox_text(body.note) for body in decisions if isinstance(body, Answered | Resolved)]
    return Evidence(
        inputs=tuple(_inputs(open_inputs(secret, sources), sources)),
        question=step.ask.digest if step.ask else None,
        approval_expires_at=run.question_expires(step) if step.ask else None,
        may_answer=may_answer(person, run),
        reply=own.unbox_text(action.body.detail) if action else None,
        read_at=read.time if read else None,
        read_problem=read.body.reason if read else None,
        differences=differences,
        facts=shown(own, step.confirmed_facts),
        notes=tuple(filter(None, notes)),
        revision=revision_of(run),
        may_accept_changes=bool(step.unresolved and read and read.body.other_changes),
        possible_duplicates=possible_duplicates(differences),
    )


def differences_of(secret: Secret, read: Checked) -> tuple[Difference, ...]:
    listed = orjson.loads(secret.unbox(read.differences)) if read.differences else ()
    return tuple(map(Difference.model_validate, listed))


def possible_duplicates(differences: Iterable[Difference]) -> tuple[str, ...]:
    return tuple(as_text(f"{item.read}:{item.record}") for item in differences if item.could_be_duplicate)


def _inputs(values: Mapping[str, Opened], sources: Mapping[str, Source]) -> Iterator[Input]:
    """An item comes as its fields."""
    for name, text in texts_of(values).items():
        if value := values.get(name):
            yield Input(name=name, value=_shown(value), is_file=value.type == FILE, confirmed_by=sources[name].step)
        else:
            yield Input(name=name, value=text, is_file=False, confirmed_by=None)


async def files_of(person: Node, run: Run, step: Step) -> dict[str, StoredFile]:
    """The files that a step is given, by the name of each input."""
    inputs = open_inputs(await person.secret(Role.PERSON, run), run.sources(step))
    return {name: StoredFile.parse(value.text) for name, value in inputs.items() if value.type == FILE}


def file_name(name: str, file: StoredFile) -> str:
    """After the input. The file's own name was chosen by whoever made it, and could be any path."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name) + (mimetypes.guess_extension(file.media_type) or "")


def shown(secret: Secret, sealed: Mapping[str, Sealed]) -> dict[str, str]:
    return {name: _shown(secret.open(value)) for name, value in sealed.items()}


def _shown(value: Opened) -> str:
    """A file's text holds its key."""
    return str(StoredFile.parse(value.text)) if value.type == FILE else value.text
