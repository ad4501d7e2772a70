"""The keys that the log has announced. They give no trust: they tell a late trust file from junk.

A host that lacks an announced key must wait for `trust.json`. A key that was never announced counts nowhere,
even where it is trusted, so whether an entry counts never depends on when a host got that file.
"""

from collections import defaultdict
from itertools import islice

from handfast.contracts.admission import Signer
from handfast.contracts.keys import dsse_message, is_signed
from handfast.contracts.trust import Role, Trust, TrustedKey
from handfast.events.log.bodies import Announced, AnnouncedKey
from handfast.events.log.signing import PAYLOAD_TYPE, Entry, Event

_MOST_AT_ONCE = 500


class Announcements:
    def __init__(self) -> None:
        self.count = 0
        self._first: int | None = None
        self._keys: defaultdict[str, list[tuple[int, AnnouncedKey]]] = defaultdict(list)
        self._qualifiers: defaultdict[str, list[Signer]] = defaultdict(list)
        self._compared: tuple[Trust, bool] | None = None

    def add(self, event: Event[Announced]) -> None:
        self.count += 1
        self._compared = None
        self._first = self._first or event.seq
        for key_id, key in event.body.keys.items():
            self._keys[key_id].append((event.seq, key))
        for key_id, signer in event.body.qualifiers.items():
            self._qualifiers[key_id].append(signer)

    def allow(self, key_id: str, key: TrustedKey, systems: tuple[str, ...] | None, seq: int) -> bool:
        """Whether a trusted key may sign for these systems at this place. Before any announcement, all may."""
        return self.allow_as(key.role, key_id, systems, seq)

    def allow_as(self, role: Role, key_id: str, systems: tuple[str, ...] | None, seq: int) -> bool:
        """The same by the log alone, for a key that this host's trust file may not list yet."""
        return self._first is None or seq <= self._first or self._cover(key_id, role, systems, seq)

    def lacking(self, trust: Trust, seq: int) -> Announced | None:
        """The next announcement, if the trust file lists more than the log has before `seq`."""
        keys = (
            (key_id, AnnouncedKey(role=key.role, public_key=key.public_key, systems=key.systems))
            for key_id, key in trust.keys.items()
            if not self._cover(key_id, key.role, key.systems, seq)
        )
        signers = trust.qualification.root.items()
        qualifiers = ((key_id, signer) for key_id, signer in signers if signer not in self._qualifiers.get(key_id, ()))
        body = Announced(keys=dict(islice(keys, _MOST_AT_ONCE)), qualifiers=dict(islice(qualifiers, _MOST_AT_ONCE)))
        return body if body.keys or body.qualifiers else None

    def know_signer_better(self, entry: Entry, trust: Trust) -> bool:
        """Whether the entry is really signed by a key that was announced on terms which the trust file lacks."""
        ours = trust.keys.get(entry.key_id)
        return any(
            seq < entry.seq
            and _says_more(key, ours)
            and is_signed(key.public_key, dsse_message(PAYLOAD_TYPE, entry.data), entry.signature)
            for seq, key in self._keys.get(entry.key_id, ())
        )

    def know_qualifier_better(self, key_id: str, trust: Trust) -> bool:
        return any(signer != trust.qualification.root.get(key_id) for signer in self._qualifiers.get(key_id, ()))

    def know_better(self, trust: Trust) -> bool:
        """Whether any entry could rest on a key that was announced on terms which the trust file lacks."""
        if self._compared is None or self._compared[0] is not trust:
            keys = (_says_more(key, trust.keys.get(name)) for name, terms in self._keys.items() for _, key in terms)
            self._compared = trust, any(keys) or any(self.know_qualifier_better(q, trust) for q in self._qualifiers)
        return self._compared[1]

    def _cover(self, key_id: str, role: Role, systems: tuple[str, ...] | None, seq: int) -> bool:
        return any(
            at < seq and announced.role == role and includes(announced.systems, systems)
            for at, announced in self._keys.get(key_id, ())
        )


def _says_more(announced: AnnouncedKey, ours: TrustedKey | None) -> bool:
    return ours is None or ours.role != announced.role or not includes(ours.systems, announced.systems)


def includes(served: tuple[str, ...] | None, wanted: tuple[str, ...] | None) -> bool:
    return served is None or (wanted is not None and all(system in served for system in wanted))
