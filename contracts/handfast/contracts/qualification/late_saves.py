"""How long a trial looks for a save that the system has `accepted`. Nobody can sit through days of that."""

from handfast.contracts.capability.definition import Interface

_LONGEST_MS = 60_000
_MARGIN_MS = 1000


def for_a_case(interface: Interface) -> int | None:
    if interface.appears_within_ms is None:
        return None
    return min(interface.appears_within_ms, max(interface.settle_ms, _LONGEST_MS))


def for_a_fault(interface: Interface, slowest_ms: int) -> int:
    """A wrong save may never show, so it gets twice the time that the slowest right one took."""
    return min(for_a_case(interface) or interface.settle_ms, 2 * slowest_ms + _MARGIN_MS)
