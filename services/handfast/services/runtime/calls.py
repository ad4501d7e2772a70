"""How a service's latest calls to each system went. Handfast makes no call merely to find out."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from handfast.events.views.troubles import Trouble

_TELLING_FOR_S = 300  # After that, a failure says nothing of the system as it is now.


class _Latest(NamedTuple):
    failure: str | None
    at: float


class Calls:
    def __init__(self) -> None:
        self._latest: dict[str, _Latest] = {}

    def note(self, system: str, failure: str | None) -> None:
        """`failure` is the cause, if the system could not be reached or was out of order."""
        self._latest[system] = _Latest(failure, time.monotonic())

    @property
    def failures(self) -> dict[str, str | None]:
        """For each system that was called lately."""
        since = time.monotonic() - _TELLING_FOR_S
        return {system: latest.failure for system, latest in self._latest.items() if latest.at > since}

    def troubles(self) -> Iterator[Trouble]:
        for system, failure in self.failures.items():
            if failure is not None:
                yield system_down(system, failure)


def system_down(system: str, failure: str) -> Trouble:
    return Trouble(code="system.down", about=system, system=system, cause=f"{system} is not available. {failure}")
