"""Parts a reply into its records and whatever stands beside them."""

from dataclasses import dataclass
from typing import TypeAlias

from handfast.contracts.capability.envelope import is_empty
from handfast.contracts.values.records import Cell, Record, field
from handfast.contracts.values.xml_replies import TEXT
from handfast.services.verifier.links import UNCLEAR, by_relation

Place: TypeAlias = tuple[str, ...]

_RELATION = ("rel", "relation", "@rel")
_TARGET = ("href", "url", "uri", "link", "@href")


@dataclass(frozen=True, repr=False)
class Listing:
    place: Place
    beside: dict[Place, Record]  # Each object on the way to the list, without the member that leads on.
    items: list[Cell] | None  # The outermost list, which is what pages count. None if it is not there.
    inner: list["Listing"] | None = None  # One for each item, where the records lie inside the items.

    @property
    def records(self) -> list[Cell]:
        if self.inner is None:
            return self.items or []
        return [record for listing in self.inner for record in listing.records]

    @property
    def is_whole(self) -> bool:
        return self.items is not None and all(listing.is_whole for listing in self.inner or ())


def listing_at(cell: Cell, path: str | None, *, xml: bool = False, place: Place = ()) -> Listing:
    beside: dict[Place, Record] = {}
    while path and isinstance(cell, dict):
        name, _, path = (path, "", "") if path in cell else path.partition(".")
        # OData's `lines@odata.nextLink` speaks of `lines`, as `@odata.nextLink` does of `value`.
        others = {other.removeprefix(name) if other.startswith(f"{name}@") else other: cell[other] for other in cell}
        beside[place] = _tidied({other: member for other, member in others.items() if other != name})
        place, cell = (*place, name), cell.get(name)
    if xml and path and "." not in path and isinstance(cell, str) and not cell.strip():
        return Listing(place, beside, [])  # A parent with nothing in it is XML's empty list.
    if xml and isinstance(cell, dict):
        cell = [cell]
    if isinstance(cell, list):
        inner = [listing_at(item, path, xml=xml, place=place) for item in cell] if path else None
        return Listing(place, beside, cell, inner)
    # Anything else in the list's place stands beside the records that are not there.
    stray: Record = cell if isinstance(cell, dict) else {TEXT: cell}
    return Listing(place, beside if is_empty(cell) else beside | {place: _tidied(stray)}, None)


def one_record(cell: Cell, path: str | None) -> Listing:
    record = field(cell, path) if path else cell
    around = listing_at(cell, path and path.partition("[")[0])
    if is_empty(record):
        return Listing(around.place, around.beside, None)
    beside = {place: members for place, members in around.beside.items() if place != around.place}
    return Listing(around.place, beside, [record])


def target_of(link: Cell) -> Cell:
    """A link may be an object that holds its address."""
    return next((link[name] for name in _TARGET if link.get(name)), link) if isinstance(link, dict) else link


def _tidied(members: Record) -> Record:
    """A list of links becomes an object by relation, so that `links.next` names the same in any API."""
    holders = ((name, cell) for name, cell in members.items() if isinstance(cell, dict | list))
    return members | {
        name: _by_relation(name, cell) or (_tidied(cell) if isinstance(cell, dict) else cell) for name, cell in holders
    }


def _by_relation(name: str, cell: Cell) -> Record | None:
    links: list[tuple[str, Cell]] = []
    for link in cell if isinstance(cell, list) else [cell]:
        if not isinstance(link, dict) or not (relation := next(filter(None, map(link.get, _RELATION)), None)):
            return None
        target = target_of(link)
        if not isinstance(target, str) and "link" not in name.lower():
            return None  # A `relation` may also be a spouse.
        relations = " ".join(map(str, relation)) if isinstance(relation, list) else str(relation)
        links.append((relations, target if isinstance(target, str) else UNCLEAR))
    return by_relation(links)
