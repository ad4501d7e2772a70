"""The list of all work."""

from typing import Any

from handfast.console.context import ConsoleContext
from handfast.console.pages import cards
from handfast.console.signin import Visit
from handfast.operations.runs.index import APART, Wanted
from handfast.operations.runs.searching import find_work, origins_in

_BATCHES_OFFERED = 30


async def runs(context: ConsoleContext, visit: Visit, wanted: Wanted, batch: str) -> dict[str, Any]:
    wanted = wanted._replace(origins=await origins_in(context.client, batch))
    opened = context.opened_for(visit)
    found, older = await find_work(context.index, opened, wanted, cards.PAGE_ROWS)
    chosen = {"q": wanted.words, "process": wanted.process, "batch": batch}
    chosen |= {"since": str(wanted.since or ""), "until": str(wanted.until or "")}
    known = list(context.batches.known.values())[::-1]
    return {
        "found": found,
        "older": older,
        "wanted": wanted,
        "chosen": {name: text for name, text in chosen.items() if text},
        "counts": (counts := context.index.counts(wanted)),
        "total": sum(count for state, count in counts.items() if state not in APART),
        "processes": context.index.processes(),
        "batches": [
            event for place, event in enumerate(known) if place < _BATCHES_OFFERED or event.body.batch == batch
        ],
        "has_archived": context.node.ledger.archived_through > 0,
        "some_are_hidden": bool(wanted.words and opened.hides_work),
        "covered": opened.count if wanted.words and not opened.complete else None,
    }
