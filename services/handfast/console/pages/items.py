"""A step that repeats over a list, as one table of a readable length."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from handfast.console import words
from handfast.contracts.process.items import unpack_item
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.operations.people.evidence import shown

ITEMS_SHOWN = 20


class Item(NamedTuple):
    step: Step
    standing: words.Standing
    values: dict[str, str]


class ItemList(NamedTuple):
    child: str
    total: int
    counts: Counter[words.Standing]
    columns: list[str]
    rows: list[Item]
    page: int
    pages: int
    per_page: int = ITEMS_SHOWN


def item_list(run: Run, child: str, latest: Mapping[str, Step], secret: Secret | None, page: int | None) -> ItemList:
    """`latest` has each step as it was last worked on. With no `page`, it is the one that the work has reached."""
    steps = run.steps_of(child)
    standings = [words.standing(latest[step.name]) for step in steps]
    pages = -(-len(steps) // ITEMS_SHOWN)
    reached = next((index for index, step in enumerate(steps) if not step.work_stands), 0)
    page = min(page or reached // ITEMS_SHOWN + 1, pages)
    window = slice((page - 1) * ITEMS_SHOWN, page * ITEMS_SHOWN)
    columns = run.plan.item_params(child)
    columns += [fact for output in run.plan.graph.outputs if (fact := output.removeprefix(f"{child}.")) != output]
    rows = [
        Item(step, standing, _values(run, step, secret) if secret else {})
        for step, standing in zip(steps[window], standings[window], strict=True)
    ]
    return ItemList(child, len(steps), Counter(standings), list(dict.fromkeys(columns)), rows, page, pages)


def fields_of(run: Run, step_name: str, secret: Secret) -> dict[str, str]:
    return unpack_item(secret.open(run.request.body.inputs[step_name]).text)


def _values(run: Run, step: Step, secret: Secret) -> dict[str, str]:
    return shown(secret.for_step(step.name), step.confirmed_facts) | fields_of(run, step.name, secret)
