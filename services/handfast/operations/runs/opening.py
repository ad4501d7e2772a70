"""One person's view of every run's values, for lists and for search.

Opening a run takes a read of its keys, which is too slow to repeat for a whole log at each sign-in. So the result is
kept in the table of runs, encrypted to exactly those people to whom the run itself is sealed.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import orjson
from nacl.exceptions import CryptoError

from handfast.contracts.encoding import sha256
from handfast.contracts.keys import seal_to
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.run.sealing import RunKeys, Secret
from handfast.operations.runs.index import NEWEST, Copy, Row, RunIndex
from handfast.operations.runs.searchable import Known, Searchable
from handfast.services.runtime.node import Node

_READ_AT_ONCE = 2000
_OPENED_AT_ONCE = 50


class OpenedRuns:
    def __init__(self, index: RunIndex, person: Node) -> None:
        self._index = index
        self._person = person
        self._key = person.signer(Role.PERSON)
        self._start(index.epoch)

    def _start(self, epoch: str) -> None:
        self.complete = False
        self._epoch = epoch
        self._texts: dict[int, tuple[int, str]] = {}  # By the place of a run's request: its edition, and its text.
        self.hidden: set[int] = set()  # The places of the runs that this person's key cannot open.
        self._readable: dict[int, Secret] = {}
        # Made here. A key that was found in the file might be known to whoever could write there.
        self._written: dict[frozenset[str], tuple[int, Secret]] = {}
        self._read_back_to: int | None = NEWEST
        self._looked_through = -1
        self._to_open: list[int] = []

    @property
    def count(self) -> int:
        return len(self._texts)

    @property
    def hides_work(self) -> bool:
        """Trials do not count. They are older than most people's keys, and are never shared."""
        return self._index.has_work_among(self.hidden)

    def holds(self, seq: int, word: str) -> bool:
        return seq in self._texts and word in self._texts[seq][1]

    async def known(self, rows: Iterable[Row]) -> dict[int, Known]:
        self._follow_epoch()
        editions = {row.seq: row.edition for row in rows if not row.erased}
        kept = self._decrypted(self._index.copies_of(self._key.id, editions))
        found = {seq: known for seq, (edition, known) in kept.items() if edition == editions[seq]}
        return found | await self._open([seq for seq in editions if seq not in found])

    async def catch_up(self) -> None:
        while await self.advance():
            await asyncio.sleep(0)

    async def advance(self) -> bool:
        """Do a short piece of what is left, newest first. Returns whether more is."""
        self._follow_epoch()
        if self._read_back_to is not None:
            copies = self._index.copies_before(self._key.id, self._read_back_to, _READ_AT_ONCE)
            self._decrypted(copies)
            self._read_back_to = copies[-1].seq if copies else None
            return True
        if (position := self._index.place.position) != self._looked_through:
            for seq, edition, erased in self._index.changed_after(self._looked_through):
                if erased:
                    self._texts.pop(seq, None)
                    self.hidden.discard(seq)
                elif self._texts.get(seq, (None,))[0] != edition:
                    self._to_open.append(seq)
            self._looked_through = position
        await self._open(self._to_open[-_OPENED_AT_ONCE:])
        del self._to_open[-_OPENED_AT_ONCE:]
        # The few that arrive while someone is signed in are opened within a moment, and not worth a warning.
        self.complete = len(self._to_open) <= (_OPENED_AT_ONCE if self.complete else 0)
        return bool(self._to_open)

    def _follow_epoch(self) -> None:
        if (epoch := self._index.epoch) != self._epoch:  # The table began again, so its places may mean other runs.
            self._start(epoch)

    def _decrypted(self, copies: Iterable[Copy]) -> dict[int, tuple[int, Known]]:
        """A copy that does not open is passed over, and its run is then opened afresh."""
        found: dict[int, tuple[int, Known]] = {}
        for seq, audience, edition, box in copies:
            with suppress(Refusal, CryptoError, ValueError):
                if audience not in self._readable:
                    self._readable[audience] = Secret(
                        self._key.unseal(self._index.audience_key(audience, self._key.id))
                    )
                place, *fields = orjson.loads(self._readable[audience].decrypt(box))
                if place == seq and (seq not in found or found[seq][0] < edition):
                    found[seq] = edition, Known(*fields)
        for seq, (edition, known) in found.items():
            self._note(seq, edition, known)
        return found

    def _note(self, seq: int, edition: int, known: Known) -> None:
        self._texts[seq] = edition, known.text
        (self.hidden.add if known.summary is None else self.hidden.discard)(seq)

    async def _open(self, places: list[int]) -> dict[int, Known]:
        epoch, sealed = self._epoch, self._index.searchable(places)
        opened = await asyncio.gather(*(self._open_one(run_id, values) for _, run_id, _, values in sealed))
        self._follow_epoch()
        if epoch != self._epoch or not sealed:
            return {}
        copies = []
        for (seq, _, edition, _), (readers, known) in zip(sealed, opened, strict=True):
            audience, secret = self._audience(readers)
            copies.append(Copy(seq, audience, edition, secret.encrypt(_padded(orjson.dumps([seq, *known])))))
            self._note(seq, edition, known)
        self._index.keep_copies(copies, epoch)
        return {copy.seq: known for copy, (_, known) in zip(copies, opened, strict=True)}

    async def _open_one(self, run_id: str, values: Searchable) -> tuple[frozenset[str], Known]:
        """Also the people who may be told."""
        stored = await self._person.store.get_keys(values.keys_at)
        with suppress(Refusal, ValueError):
            if stored and sha256(stored) == values.keys_digest:
                keys, ledger = RunKeys.parse(stored).with_shares(values.shares), self._person.ledger
                people = (name for name, key in ledger.trust.keys.items() if key.role == Role.PERSON)
                readers = frozenset(name for name in people if name in keys.run and name not in ledger.withdrawn)
                return readers, values.open(keys.open([self._key]))
        return frozenset([self._key.id]), Known()

    def _audience(self, readers: frozenset[str]) -> tuple[int, Secret]:
        if readers not in self._written:
            secret, trusted = Secret.generate(), self._person.ledger.trust.keys
            sealed = {name: seal_to(trusted[name].encryption_key, secret.key) for name in readers}
            self._written[readers] = self._index.add_audience(sealed), secret
        return self._written[readers]


def _padded(document: bytes) -> bytes:
    return document + b" " * (-len(document) % 64)
