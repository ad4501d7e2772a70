"""A child under `for_each` is one step for each item of its list. Step and sealed item are both named `child:N`."""

from collections import Counter
from collections.abc import Iterable, Mapping

import orjson

ITEM = "item"  # The type of a sealed item. Its text is a JSON object of the texts of the child's fields.
MAX_ITEMS = 1000  # In one run, so that its request and its receipt each fit in an event.


def item_name(child: str, position: int) -> str:
    return f"{child}:{position}"


def child_of(step: str) -> str:
    return step.partition(":")[0]


def position_of(name: str) -> int | None:
    """From 1. None for a name that is not an item's."""
    return int(position) if (position := name.partition(":")[2]) else None


def count_items(names: Iterable[str]) -> Counter[str]:
    return Counter(child_of(name) for name in names if position_of(name))


def pack_item(fields: Mapping[str, str]) -> str:
    return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS).decode()


def unpack_item(text: str) -> dict[str, str]:
    """Raises ValueError for what `pack_item` cannot have written."""
    fields = orjson.loads(text)
    if not isinstance(fields, dict) or not all(isinstance(field, str) for field in fields.values()):
        raise ValueError("it is not an item")
    return fields
