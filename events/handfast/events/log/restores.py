"""What the log knows of its restores, and of the journals that can say what a lost stretch sent."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from handfast.contracts.trust import Role
from handfast.events.log.bodies import Attested, Cutoff, Enrolled, Restored, Systems
from handfast.events.log.signing import Event, spell_time


@dataclass
class RollCall:
    """After a restore, each executor looks through its journal, reports what the log lost, and attests to that."""

    restore: Event[Restored]
    enrolled: list[Event[Enrolled]]  # Before the restore, under keys that were not retired.
    attestations: list[Event[Attested]] = field(default_factory=list)
    journals_heard: set[str] = field(default_factory=set)
    cut_off: bool = False

    def missing(self, system: str | None = None, through: float = math.inf) -> list[str]:
        """The journals, and executors' keys with no known journal, that had not answered by then."""

        def concerned(systems: Systems) -> bool:
            return system is None or systems is None or system in systems

        heard = [event for event in self.attestations if event.seq <= through and concerned(event.body.systems)]
        journals = {event.body.journal for event in self.enrolled}
        # A key that was rotated in since the backup is known by the journal that it attests for.
        known_keys = {event.key_id for event in heard if event.body.journal in journals}
        known_keys |= {event.key_id for event in self.enrolled}
        expected = [
            *((event.body.journal, event.body.systems) for event in self.enrolled),
            *(peer for event in heard for peer in event.body.peers.items()),
            *(executor for executor in self.restore.body.executors.items() if executor[0] not in known_keys),
        ]
        serving = {name for name, systems in expected if concerned(systems)}
        return sorted(serving - {event.body.journal for event in heard})


class Restores:
    def __init__(self) -> None:
        self.signed: list[Event[Restored]] = []
        self.roll_calls: dict[str, RollCall] = {}  # By their restore's digest. Version 1 held none.
        self.enrolments: list[Event[Enrolled]] = []
        self.events: list[Event[Restored | Attested | Cutoff]] = []  # Those that change runs, in order.
        self.lost_work: set[tuple[str, str]] = set()  # The steps that were claimed in runs which the log lost whole.
        self._enrolled: set[tuple[str, str, Systems]] = set()

    @property
    def latest_time(self) -> str:
        return max((spell_time(event.time) for event in self.signed), default="")

    def is_enrolled(self, journal: str, key_id: str, systems: Systems) -> bool:
        return (journal, key_id, systems) in self._enrolled

    def have_heard(self, system: str | None = None) -> bool:
        """Whether every executor has attested to every restore, or has had its time."""
        return all(call.cut_off or not call.missing(system) for call in self.roll_calls.values())

    def unanswered_by(self, journal: str) -> RollCall | None:
        """An operator's vouching does not count here: a journal that turns up may know better."""
        return next((call for call in self.roll_calls.values() if journal not in call.journals_heard), None)

    def apply(self, event: Event[Any], withdrawn: Container[str]) -> None:
        body = event.body
        if isinstance(body, Enrolled):
            self.enrolments.append(event)
            self._enrolled.add((body.journal, event.key_id, body.systems))
            return
        self.events.append(event)
        if isinstance(body, Restored):
            self.signed.append(event)
            if body.version > 1:
                enrolled = [enrolment for enrolment in self.enrolments if enrolment.key_id not in withdrawn]
                self.roll_calls[event.digest] = RollCall(event, enrolled)
        elif roll_call := self.roll_calls.get(body.restore):
            if isinstance(body, Attested):
                roll_call.attestations.append(event)
                self.lost_work.update((run_id, step) for run_id, steps in body.lost_runs.items() for step in steps)
                roll_call.journals_heard.update([body.journal] if event.signer.role == Role.EXECUTOR else [])
            else:
                roll_call.cut_off = True
