"""Judges what stands beside a reply's records: a sign of failure, a list cut short, or anything unexplained."""

import json
import re
from collections.abc import Collection, Container, Iterable, Iterator
from functools import cached_property
from itertools import islice

from handfast.contracts.capability.envelope import Envelope, is_empty
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import Cell, Record, unreadable
from handfast.contracts.values.typed import number
from handfast.services.verifier.listing import Listing, Place
from handfast.services.verifier.pages import Ask, cut_short
from handfast.services.verifier.paging import Paging
from handfast.services.verifier.signs import (
    OF_A_NEXT_PAGE,
    OF_FAILURE,
    Kind,
    Sign,
    is_holder,
    kind_of,
    plain,
    signs_among,
)

_MAX_NAMES_SHOWN = 24
# A reply may be keyed by ids or addresses, which are values. Only what reads as a programmer's name is shown.
_NAME = re.compile(r"[@$#_]*[A-Za-z]+[0-9]{0,2}((@odata)?[_.:-]+[A-Za-z]+[0-9]{0,2}){0,8}")


class Unexplained(Refusal):
    members: Record  # By path, for `learn`. No message shows their values.


class Beside:
    def __init__(self, listing: Listing, asked: Ask, envelope: Envelope | None, near: Container[Place]) -> None:
        """`near` has the places of the objects that are known to speak of the list."""
        self._listing = listing
        self._asked = asked
        self._envelope = envelope
        self.signs = [
            sign
            for place, members in listing.beside.items()
            for sign in signs_among(members, place, near=place in near)
        ]

    def check_success(self) -> None:
        self._check_success(self.signs)

    def check_batch(self) -> None:
        """The items that hold the records may be the answers to a batch, each of which can fail alone."""
        self._check_success(sign for inner in _inside(self._listing) for sign in _outcome_signs(inner))

    def _check_success(self, signs: Iterable[Sign]) -> None:
        """`any` does not hide a failure, or following our own advice would."""
        for sign in signs:
            is_our_filter = sign.kind in (Kind.STATUS, Kind.SEVERITY) and (
                (sign.place[-1], sign.cell) in self._asked.fields or sign.cell in self._asked.values
            )
            expected = self._envelope and self._envelope.spells_out(".".join(sign.place), sign.cell)
            if sign.is_failure and not is_our_filter and not expected:
                raise unreadable("read.failed", f"the reply tells of a failure, in {self.named(sign.place)}")

    def check_inner_lists(self) -> None:
        """Only the outermost list can be followed to its end."""
        for listing, paging in self._inner:
            counted = [number(total) == len(listing.items or ()) for total in paging.totals + paging.higher_counts]
            if paging.more(counted=any(counted)) or not all(counted):
                raise cut_short("a list inside one of its items has more records", "Read that list by its own path.")

    def check_envelope(self, explained: Iterable[str] = ()) -> None:
        """`explained` has the paths of the members that the read follows or checks."""
        if self._envelope is None:
            return
        strays = dict(self._strays(self._listing.beside, set(explained)))
        for listing, paging in self._inner:
            strays |= self._strays(_wrappers(listing), paging.explained(settled=paging.says_last))
        if not strays:
            return
        paths = [path for place in strays if (path := self._path(place))][:_MAX_NAMES_SHOWN]
        line = ", ".join(f"{json.dumps(path) if re.search('[@$#:]', path) else path}: any" for path in paths)
        # The line is in the cause, since after a save the remedy is to reconcile.
        advice = f" If it tells of no failure or further page, add `envelope: {{{line}}}` to the read."
        advice = advice if paths else " Its name is not shown, since it may be a value."
        refusal = Unexplained(
            "read.unexplained",
            f"the reply holds something beside its records that the read does not explain.{advice}",
            "Look at a reply. Where a member must hold one value, write that in place of `any`.",
        )
        refusal.members = {path: cell for place, cell in strays.items() if (path := self._path(place))}
        raise refusal

    def named(self, place: Place) -> str:
        return f"`{path}`" if (path := self._path(place)) else "one of its members"

    def _path(self, place: Place) -> str | None:
        given = {text.casefold() for text in self._asked.values}
        unknown = [name for name in place if name not in self._listing.place and not (name.isalpha() and kind_of(name))]
        may_be_a_value = any(
            len(name) > 64 or not _NAME.fullmatch(name) or name.casefold() in given for name in unknown
        )
        return None if may_be_a_value else ".".join(place)

    @cached_property
    def _inner(self) -> list[tuple[Listing, Paging]]:
        """The lists inside its items that have anything to say of themselves."""
        found = ((listing, list(_inner_signs(listing))) for listing in _inside(self._listing))
        unasked = Ask(self._asked.url)
        return [
            (listing, Paging(signs, unasked, len(listing.items or ()), self._envelope))
            for listing, signs in found
            if signs or len(listing.beside) > 1
        ]

    def _strays(self, holders: dict[Place, Record], explained: Collection[str]) -> Iterator[tuple[Place, Cell]]:
        assert self._envelope is not None
        for place, members in holders.items():
            for name, cell in members.items():
                path = ".".join(here := (*place, name))
                if self._envelope.names(path):
                    if not self._envelope.allows(path, cell):
                        raise unreadable("read.unexplained", f"`{path}` in the reply is not what `envelope` says")
                elif name == "__typename":  # GraphQL clients ask for it everywhere.
                    continue
                elif isinstance(cell, dict) and path not in explained and self._looks_into(here, explained):
                    yield from self._strays({here: cell}, explained)
                elif path not in explained and not is_empty(cell):
                    yield here, cell

    def _looks_into(self, place: Place, explained: Collection[str]) -> bool:
        assert self._envelope is not None
        path = ".".join(place)
        holds_paging = any(other.startswith(f"{path}.") for other in explained)
        return holds_paging or is_holder(place[-1]) or self._envelope.names_inside(path)


def _inner_signs(inner: Listing) -> Iterator[Sign]:
    for place, members in _wrappers(inner).items():
        yield from signs_among(members, place)
    for place, item in islice(inner.beside.items(), 1):  # A record, whose `total` or `next` is its own affair.
        telling = {name: cell for name, cell in item.items() if kind_of(name) in OF_A_NEXT_PAGE or is_holder(name)}
        yield from (sign for sign in signs_among(telling, place, near=False) if sign.kind in OF_A_NEXT_PAGE)


def _outcome_signs(inner: Listing) -> Iterator[Sign]:
    for place, members in inner.beside.items():
        # What has an id and its list is a record, such as a payment, and its failure is not the read's.
        if inner.items is None or "id" not in map(plain, members):
            telling = {name: cell for name, cell in members.items() if kind_of(name) in OF_FAILURE}
            yield from signs_among(telling, place, near=False)


def _inside(listing: Listing) -> Iterator[Listing]:
    for inner in listing.inner or ():
        yield inner
        yield from _inside(inner)


def _wrappers(inner: Listing) -> dict[Place, Record]:
    """The objects between an item and its list."""
    return dict(islice(inner.beside.items(), 1, None))
