"""The list of all work."""

from typing import Any

from handfast.console.context import ConsoleContext
from handfast.console.pages import cards
from handfast.console.signin import Visit
from handfast.operations.runs.index import Wanted
from handfast.operations.runs.searching import find_work


async def runs(context: ConsoleContext, visit: Visit, wanted: Wanted) -> dict[str, Any]:
    opened = context.opened_for(visit)
    found, older = await find_work(context.index, opened, wanted, cards.PAGE_ROWS)
    chosen = {"q": wanted.words, "process": wanted.process, "batch": wanted.batch}
    chosen |= {"since": str(wanted.since or ""), "until": str(wanted.until or "")}
    return {
        "found": found,
        "older": older,
        "wanted": wanted,
        "chosen": {name: text for name, text in chosen.items() if text},
        "counts": context.index.counts(wanted),
        "processes": context.index.processes(),
        "covered": opened.count if wanted.words and not opened.complete else None,
    }
