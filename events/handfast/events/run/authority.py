"""Who may write what at one place in the log, and whether a rejection there may be our own fault."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role, Trust
from handfast.events.log.announcements import Announcements, includes
from handfast.events.log.bodies import Announced, Attested, Shared, Systems
from handfast.events.log.signing import Entry, Event, broken, verify
from handfast.events.log.slots import NONE, Address
from handfast.events.run.state import Rejection, Run


@dataclass(frozen=True)
class _Before:
    """The ids that were withdrawn before a given entry."""

    withdrawn: dict[str, int]
    seq: int

    def __contains__(self, name: object) -> bool:
        return self.withdrawn.get(str(name), self.seq) < self.seq


class Authority:
    """The part of a ledger that knows keys, and nothing of where runs are kept."""

    def __init__(self, trust: Trust, verified: Container[bytes]) -> None:
        self.trust = trust
        self.verified = verified  # Signatures that an audit's lookahead has checked. See `signing.is_signed_by`.
        self.withdrawn: dict[str, int] = {}  # Revoked admissions and retired keys, and since when.
        self.announced = Announcements()
        self.acknowledged: set[int] = set()
        self.unjudged: dict[int, Reason] = {}  # Entries that hosts with newer rules or trust may have accepted.

    def check_judged(self) -> None:
        """Refuse if other hosts may have folded the log otherwise."""
        if self.unjudged:
            raise Refusal.of(next(iter(self.unjudged.values())))

    def _withdrawn_before(self, seq: int) -> Container[str]:
        return _Before(self.withdrawn, seq)

    def _open(self, entry: Entry) -> Event[Any]:
        event = verify(entry, self.trust, self.verified)
        if entry.key_id in self._withdrawn_before(entry.seq):
            raise broken("retired", "It is signed by a key that had been retired.")
        systems: Systems = () if event.address.system == NONE else (event.address.system,)
        if isinstance(event.body, Attested) and not includes(event.signer.systems, systems := event.body.systems):
            raise broken("system", "It is signed by a key that does not serve every system that it speaks for.")
        is_root = isinstance(event.body, Announced) and event.signer.role == Role.OPERATOR
        if not is_root and not self.announced.allow(entry.key_id, event.signer, systems, entry.seq):
            raise broken("unannounced", "It is signed by a key that the log had not announced.")
        if isinstance(event.body, Shared) and event.address.run == NONE:
            if event.body.batch is None or len(event.body.causes) != 1:
                raise broken("shape", "It names neither a run nor one batch.")
            self._check_recipient(event, ())
        return event

    def _reject(self, entry: Entry, refusal: Refusal, run: Run | None = None) -> Rejection:
        """Also notes if the fault may be ours, and not the entry's."""
        address = Address.parse(entry.subject)
        if entry.seq not in self.acknowledged and entry.key_id not in self._withdrawn_before(entry.seq):
            if refusal.code == "log.newer_version":
                self.unjudged[entry.seq] = refusal.reason
            elif key_id := self._key_that_we_lack(entry, refusal, run, address):
                self.unjudged[entry.seq] = Reason(
                    code="log.trust_behind",
                    cause=f"Entry {entry.seq} rests on the key {key_id}, which other hosts trust and this one lacks.",
                    remedy="Copy the current trust.json here. If that key is not yours: `handfast acknowledge`.",
                )
        return Rejection(entry.seq, address, refusal.reason)

    def _key_that_we_lack(self, entry: Entry, refusal: Refusal, run: Run | None, address: Address | None) -> str | None:
        if refusal.code == "rule.admission" and run and address:
            admission = run.steps[address.step].planned.admission
            issuer = admission.payload.issuer.key_id if admission else ""
            return issuer if self.announced.know_qualifier_better(issuer, self.trust) else None
        of_trust = refusal.code in ("rule.signer", "rule.role", "rule.system")
        return entry.key_id if of_trust and self.announced.know_signer_better(entry, self.trust) else None

    def _check_recipient(self, share: Event[Any], systems: Systems) -> None:
        """By the announcements, since a new colleague's key is the very one that a trust file may lack."""
        if not self.announced.allow_as(Role.PERSON, share.body.key_id, systems, share.seq):
            raise broken("share", "It is to a key that the log had not announced as a person's for those systems.")
