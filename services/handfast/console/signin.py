"""Who is signed in. A person's key is their sign-in, and it stays in memory only while they are."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from handfast.console.uploads import Draft
from handfast.contracts.encoding import sha256
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.operations.runs.persons import as_person, name_of
from handfast.services.runtime.node import Node

IDLE_LIMIT = timedelta(minutes=30)
LONGEST_VISIT = timedelta(hours=12)
TICKET_LIFE = timedelta(minutes=15)
MAX_VISITS_PER_KEY = 10


class Notice(NamedTuple):
    """Said once, on the page after a decision."""

    text: str
    refused: bool = False
    unsent_note: str = ""


@dataclass(repr=False)
class Visit:
    key: PrivateKey
    person: Node
    name: str
    began: datetime
    active: datetime
    form_token: str = field(default_factory=secrets.token_urlsafe)
    notices: list[Notice] = field(default_factory=list)
    drafts: dict[tuple[str, str], str] = field(default_factory=dict)  # By run and step: a note that was refused.
    uploads: dict[str, Draft] = field(default_factory=dict)  # The readings of the latest file.
    typed: dict[str, dict[str, str]] = field(default_factory=dict)  # By process: its form, as it was last sent.


class SignIns:
    """Cookies and tickets are kept by their hashes, so that looking one up tells nothing by its time."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._visits: dict[str, Visit] = {}
        self._tickets: dict[str, tuple[PrivateKey, datetime]] = {}

    def ticket(self, key: PrivateKey) -> str:
        ticket = secrets.token_urlsafe()
        self._tickets[_hashed(ticket)] = key, self._node.now() + TICKET_LIFE
        return ticket

    def redeem(self, ticket: str) -> str:
        key, until = self._tickets.pop(_hashed(ticket), (None, None))
        if key is None or until is None or self._node.now() >= until:
            raise Refusal("console.ticket", "That link has been used, or is too old.", "Sign in with your key file.")
        return self.begin(key)

    def begin(self, key: PrivateKey) -> str:
        """Returns the cookie of a new visit. Refuses a key that is not a trusted person's."""
        self._node.follower.refresh_trust()  # The key may have been added a moment ago.
        person, now = as_person(self._node, key), self._node.now()
        own = [name for name, visit in self._visits.items() if visit.key.id == key.id]
        for name in own[: -MAX_VISITS_PER_KEY + 1]:
            del self._visits[name]
        cookie = secrets.token_urlsafe()
        self._visits[_hashed(cookie)] = Visit(key, person, name_of(person), now, now)
        return cookie

    def find(self, cookie: str, *, active: bool) -> Visit | None:
        """A page that only refreshes itself is not `active`, so a screen left alone still signs out."""
        visit = self._visits.get(_hashed(cookie))
        if visit is None or not self._holds(visit):
            self.end(cookie)
            return None
        if active:
            visit.active = self._node.now()
        return visit

    def end(self, cookie: str) -> None:
        self._visits.pop(_hashed(cookie), None)

    def current(self) -> list[Visit]:
        """It also forgets the keys of those who have gone."""
        self._visits = {name: visit for name, visit in self._visits.items() if self._holds(visit)}
        return list(self._visits.values())

    def _holds(self, visit: Visit) -> bool:
        now = self._node.now()
        try:
            name_of(visit.person)  # The key may have been retired, or dropped from the trust file.
        except Refusal:
            return False
        return now - visit.active < IDLE_LIMIT and now - visit.began < LONGEST_VISIT


def _hashed(token: str) -> str:
    return sha256(token.encode(errors="replace"))
