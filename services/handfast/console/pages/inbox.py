"""What needs this person."""

import asyncio
from typing import Any

from handfast.console.context import ConsoleContext
from handfast.console.pages import cards
from handfast.console.signin import Visit
from handfast.operations.runs.inbox import inbox_of


async def inbox(context: ConsoleContext, visit: Visit, everyones: bool) -> dict[str, Any]:
    name = None if everyones else visit.name
    sections = await inbox_of(visit.person, context.index, context.client.settings, name, cards.PAGE_ROWS)
    opened = {
        kind: await asyncio.gather(*(cards.card_of(visit, *item) for item in section.items))
        for kind, section in sections.items()
    }
    return {
        "sections": sections,
        "cards": opened,
        "everyones": everyones,
        "total": sum(len(section.items) + section.more for section in sections.values()),
        "for_others": sum(section.for_others for section in sections.values()),
    }
