"""`envelope`: what a reply may hold beside its records and its paging."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator

from handfast.contracts.documents import Misplaced
from handfast.contracts.values.records import Cell, cell_of
from handfast.contracts.values.typed import Value

ANY = "any"
_NOTHING = "null"


def is_empty(cell: Cell) -> bool:
    """False and 0 are not empty: `complete: false` says a great deal."""
    return all(map(is_empty, cell.values())) if isinstance(cell, dict) else cell in (None, "", [])


def _by_path(given: Any) -> Any:
    if not isinstance(given, Mapping):
        raise ValueError("it should be a mapping, such as {success: true, request_id: any}")
    return dict(_entries(given, ()))


def _entries(given: Mapping[str, Any], place: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, allowed in given.items():
        here = (*place, name)
        if isinstance(allowed, Mapping) and allowed:
            yield from _entries(allowed, here)
            continue
        texts = [
            _text(cell_of(item)) for item in (allowed if isinstance(allowed, list | tuple) and allowed else [allowed])
        ]
        if None in texts:
            raise Misplaced(here, "it should be `any`, a value, or a list of values")
        yield ".".join(here), tuple(map(str, texts))


def _text(cell: Cell) -> str | None:
    if is_empty(cell):
        return _NOTHING
    if (value := Value.of(cell)) is None:
        return None
    return value.text.lower() if value.text.lower() in ("true", "false", _NOTHING) else value.text


DeclaredEnvelope = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_by_path)]


@dataclass(frozen=True)
class Envelope:
    allowed: Mapping[str, tuple[str, ...]]  # By dotted path, the texts that a member may hold.

    def names(self, path: str) -> bool:
        return path in self.allowed

    def names_inside(self, path: str) -> bool:
        return any(name.startswith(f"{path}.") for name in self.allowed)

    def spells_out(self, path: str, cell: Cell) -> bool:
        """Whether it gives this very value, and not just `any`."""
        return _text(cell) in set(self.allowed.get(path, ())) - {ANY}

    def allows(self, path: str, cell: Cell) -> bool:
        return ANY in self.allowed.get(path, ()) or self.spells_out(path, cell)
