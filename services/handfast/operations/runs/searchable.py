"""The values by which people know a run: as the log has them, encrypted, and once they are opened."""

from typing import NamedTuple, Self

from handfast.contracts.encoding import Model
from handfast.contracts.process.items import ITEM, position_of, unpack_item
from handfast.contracts.process.labels import fill_title, title_template, value_label
from handfast.contracts.values.search import folded
from handfast.contracts.values.stored_file import FILE, StoredFile
from handfast.events.log.bodies import Sealed, Shared
from handfast.events.run.sealing import Opened, Secret
from handfast.events.run.state import Run

_SEARCHED_CHARACTERS = 1000  # Of each value.
_SUMMARY_VALUES, _SUMMARY_CHARACTERS = 4, 80


class Known(NamedTuple):
    """All of it is made of values. It is empty for a key that cannot open the run."""

    title: str | None = None
    summary: dict[str, str] | None = None  # The first few inputs, by their labels.
    text: str = ""  # Every input and confirmed fact, folded, one on a line.


class Searchable(Model):
    """Enough to open a run's values with one read of its keys, where loading the run would take a dozen."""

    keys_at: int
    keys_digest: str
    shares: tuple[Shared, ...]
    title: str | None
    labels: dict[str, str]
    inputs: dict[str, Sealed]
    facts: dict[str, dict[str, Sealed]]

    @classmethod
    def of(cls, run: Run) -> Self:
        body = run.request.body
        summarised = [name for name in body.inputs if not position_of(name)][:_SUMMARY_VALUES]
        return cls(
            keys_at=body.keys_at,
            keys_digest=body.keys_digest,
            shares=tuple(share.body for share in run.shares),
            title=title_template(run.plan),
            labels={name: value_label(run.plan, name) for name in summarised},
            inputs=body.inputs,
            facts={name: facts for name, step in run.steps.items() if (facts := step.confirmed_facts)},
        )

    def open(self, secret: Secret) -> Known:
        inputs = {name: _text(secret.open(sealed)) for name, sealed in self.inputs.items()}
        facts = [
            _text(secret.for_step(step).open(sealed)) for step, held in self.facts.items() for sealed in held.values()
        ]
        return Known(
            fill_title(self.title, inputs) if self.title else None,
            {label: inputs[name][:_SUMMARY_CHARACTERS] for name, label in self.labels.items()},
            folded("\n".join(dict.fromkeys(text[:_SEARCHED_CHARACTERS] for text in [*inputs.values(), *facts]))),
        )


def edition_of(run: Run) -> int:
    """It grows whenever opening the run again could give more."""
    return len(run.shares) + sum(len(step.confirmed_facts) for step in run.steps.values())


def _text(value: Opened) -> str:
    """A file's text holds its key, and an item's the names of its fields."""
    if value.type == FILE:
        return str(StoredFile.parse(value.text))
    return "\n".join(unpack_item(value.text).values()) if value.type == ITEM else value.text
