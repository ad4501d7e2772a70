"""One value with its salt, shown to an auditor, who can then find its tag in the log."""

import hmac
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from handfast.contracts.encoding import Model, PublicKey, StepName, ValueName
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.stored_file import FILE
from handfast.events.log.bodies import RunId
from handfast.events.run.sealing import Opened, Secret, open_inputs
from handfast.events.run.state import Run, Source

_MAX_LISTED = 30


class Disclosure(Model):
    """It holds the value in the clear. It opens no other value, and no key."""

    schema_version: Literal["handfast.disclosure/v1"] = "handfast.disclosure/v1"
    run_id: RunId
    step: StepName | None  # The step that confirmed it as a fact. None for one of the run's inputs.
    name: ValueName
    type: Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]+$")]  # With no NUL, no text can move into it.
    text: str = Field(repr=False)
    salt: PublicKey = Field(repr=False)  # Likewise the base64 of 32 bytes.

    @property
    def full_name(self) -> str:
        return f"{self.step}.{self.name}" if self.step else self.name

    @property
    def opened(self) -> Opened:
        return Opened(self.name, self.type, self.text, self.salt)


def disclose(run: Run, secret: Secret, value: str) -> Disclosure:
    """`value` is an input's name, an item's as `STEP:N`, or `STEP.FACT`."""
    sources = _sources(run)
    if value not in sources:
        cause = f"Run {run.id} has no input or confirmed fact named {value[:128]!r}."
        raise Refusal("disclose.unknown", cause, f"It has: {_listed(list(sources), ', ') or 'none'}.")
    opened = open_inputs(secret, {value: sources[value]})[value]
    if opened.type == FILE:
        cause = f"{value} is a file. Its sealed value holds the key to the whole of it."
        raise Refusal("disclose.file", cause, "Disclose a parameter or a fact.")
    name = value.rpartition(".")[2]
    return Disclosure(
        run_id=run.id, step=sources[value].step, name=name, type=opened.type, text=opened.text, salt=opened.salt
    )


def check_disclosure(shown: Disclosure, run: Run | None) -> str:
    """What the log proves about a disclosed value, in words."""
    value, tag = shown.full_name, shown.opened.tag
    source = _sources(run).get(value) if run else None
    if run is None or source is None or not hmac.compare_digest(tag, source.sealed.tag):
        problem = "is not the one that the log commits to" if source else "is not in this export"
        raise Refusal("disclosure.mismatch", f"The disclosed value of {value} {problem}.", "Do not rely on it.")
    origin = f"confirmed by step {shown.step}" if shown.step else "given with the request"
    receivers = [
        f"{step.name} as {name}"
        for step in run.steps.values()
        if (permit := step.attempts[0].permit)
        for name, sealed in permit.body.inputs.items()
        if sealed.tag == tag
    ]
    received = f", and was delivered to {_listed(receivers, ' and ')}" if receivers else ""
    return f'In run {run.id}, {shown.name} = "{shown.text}" was {origin}{received}.'


def _listed(names: list[str], joint: str) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return joint.join(names[:_MAX_LISTED]) + more


def _sources(run: Run) -> dict[str, Source]:
    sources = {name: Source(sealed) for name, sealed in run.request.body.inputs.items()}
    for step in run.steps.values():
        sources |= {f"{step.name}.{name}": Source(sealed, step.name) for name, sealed in step.confirmed_facts.items()}
    return sources
