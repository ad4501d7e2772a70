"""What `learn` has to say, before it becomes lines of YAML."""

from dataclasses import dataclass, field
from typing import Any

from handfast.contracts.encoding import Model
from handfast.contracts.learning.sample import Watched
from handfast.contracts.learning.schema import Link, TableSchema
from handfast.contracts.templates.text import references
from handfast.contracts.values.records import Record

_NAMES_LISTED = 12


@dataclass
class Entry:
    """One name and its value, to be added at a place in capability.yaml."""

    place: tuple[str, ...]
    value: Any
    doubts: list[str] = field(default_factory=list)
    remarks: dict[str, str] = field(default_factory=dict)  # By the field that each stands beside; "" for the whole.


@dataclass
class Draft:
    entries: list[Entry] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # Those that belong to no one entry.

    def at(self, *place: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.place == place), None)

    def set_scope(self, params: list[str], written: str | None, why_not: str) -> None:
        """The author's own stays, but may name only parameters by which every read is narrowed."""
        if written is not None:
            if not set(references(written)) <= set(params):
                self.doubts.append(f"with this `scope`, saves at once can make each other look wrong: {why_not}.")
        elif params:
            remark = "Saves with the same scope take turns. Spell it alike in each capability on these records."
            self.entries.append(Entry(("scope",), "/".join(f"{{{name}}}" for name in params), remarks={"": remark}))
        else:
            self.doubts.append(f"there is no `scope`, so each save has the system to itself: {why_not}.")


@dataclass(repr=False)
class Source:
    """One read of the check, with what is known of the table behind it."""

    name: str
    watched: Watched
    table: TableSchema | None = None
    precedents: list[Record] = field(default_factory=list)
    links: dict[str, Link] = field(default_factory=dict)
    varying: frozenset[str] = frozenset()  # Links to records that differ from one scope or item to the next.
    residues: dict[str, str] = field(
        default_factory=dict
    )  # A computed column, and the one that says by how much it is off.


class Trace(Model):
    ways: tuple[str, ...]  # The explanations that have fitted every time.
    values: tuple[str, ...]  # The first two that differed.
    was_blank: bool


class Memory(Model):
    """What the samples so far have shown."""

    samples: int = 0
    amounts: dict[str, str] = {}  # The last sample's, from which a field may have been computed.
    changes: dict[str, int] = {}  # In how many of them each read had each kind of change.
    own: tuple[str, ...] = ()  # Those of the changes that held a parameter.
    fields: dict[str, Trace] = {}
    spellings: dict[str, dict[str, tuple[Any, ...]]] = {}  # By table and column, the rules of `stored_as`.


def listed(items: Any) -> str:
    shown = [f"`{item}`" for item in dict.fromkeys(items)]
    more = len(shown) - _NAMES_LISTED
    return ", ".join(shown[:_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
