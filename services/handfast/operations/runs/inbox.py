"""One person's inbox: what open runs ask, and the stopped runs that nobody has dealt with."""

from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.events.views import attention
from handfast.events.views.attention import NeedKind
from handfast.operations.runs.index import RunIndex
from handfast.operations.runs.persons import problem_goes_to
from handfast.services.runtime.node import Node
from handfast.services.site.config import Settings

_OF_ENDED_RUNS: tuple[NeedKind, ...] = ("stopped", "settled")


class Item(NamedTuple):
    run: Run
    step: Step


@dataclass
class Section:
    items: list[Item] = field(default_factory=list)
    more: int = 0  # Past the limit, and not looked at.
    for_others: int = 0


async def inbox_of(
    node: Node, index: RunIndex, settings: Settings, name: str | None, limit: int | None = None
) -> dict[NeedKind, Section]:
    """Oldest first. With no `name`, it is everyone's."""
    sections: dict[NeedKind, Section] = {kind: Section() for kind in get_args(NeedKind)}

    def add(kind: NeedKind, run: Run, step: Step) -> None:
        section = sections[kind]
        if name and kind in attention.PROBLEMS and not problem_goes_to(name, settings, node.ledger, run):
            section.for_others += 1
        elif len(section.items) == limit:
            section.more += 1
        else:
            section.items.append(Item(run, step))

    for live in sorted(node.ledger.live_runs, key=lambda run: run.request.seq):
        for kind, step in attention.needs(live):
            if kind not in _OF_ENDED_RUNS:
                add(kind, live, step)
    for kind in _OF_ENDED_RUNS:
        rows = index.oldest(kind)
        # Each must be loaded from the log to be shown, or to see whose it is.
        for row in rows[:limit]:
            run = await node.follower.run(row.id)
            if run and (needs := attention.needs(run)):
                add(needs[0].kind, run, needs[0].step)
        section, unread = sections[kind], len(rows) - len(rows[:limit])
        if section.for_others and not section.items:
            section.for_others += unread
        else:
            section.more += unread
    return sections
