"""The list of all work."""

from typing import Any

from handfast.console.context import ConsoleContext
from handfast.console.pages import cards
from handfast.console.signin import Visit


async def runs(context: ConsoleContext, visit: Visit, query: str, state: str, before: int) -> dict[str, Any]:
    PAGE_ROWS = cards.PAGE_ROWS
    by_value = context.search.matching(visit, query) if query else []
    rows = context.index.search(query, state, before, PAGE_ROWS + 1, by_value)
    return {
        "rows": rows[:PAGE_ROWS],
        "older": rows[PAGE_ROWS - 1].seq if len(rows) > PAGE_ROWS else None,
        "labels": await context.search.labels(visit, rows[:PAGE_ROWS]),
        "counts": context.index.counts(),
        "covered": context.search.covered(visit) if query else None,
        "query": query,
        "state": state,
    }
