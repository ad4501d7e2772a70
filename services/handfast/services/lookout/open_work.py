"""What the open runs are waiting for."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from handfast.events.run import waits
from handfast.events.views.troubles import Trouble
from handfast.services.runtime.calls import system_down
from handfast.services.runtime.node import Node


def services_awaited(node: Node) -> Counter[tuple[str, str]]:
    """Each service of each system that a step has work left for, with how many of those steps have started."""
    awaited: Counter[tuple[str, str]] = Counter()
    for run in node.ledger.live_runs:
        for step in run.watched.values():
            if step.planned.is_capability and (step.ending is None or step.unresolved):
                services = ("executor", "verifier") if step.interface.saves and not step.ending else ("verifier",)
                is_due = step.ending is None and step.attempt.permit is not None
                awaited.update({(service, step.interface.system): int(is_due) for service in services})
    return awaited


def systems_awaited(node: Node) -> Iterator[Trouble]:
    by_system: dict[str, list[tuple[datetime, str]]] = {}
    now = node.now()
    for run in node.ledger.live_runs:
        for step in run.watched.values():
            pause = waits.current(step)
            if pause and not pause.is_for_scope and (until := waits.expected_until(step, now)):
                by_system.setdefault(step.interface.system, []).append((until, pause.reason.cause))
    for system, waiting in sorted(by_system.items()):
        until, cause = min(waiting)
        yield system_down(system, cause).model_copy(update={"waiting_steps": len(waiting), "first_gives_up_at": until})
