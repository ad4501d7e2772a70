"""The processes that the site offers, the form for one row, and what an upload would do."""

import csv
import io
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from handfast.console.context import ConsoleContext
from handfast.console.pages import cards
from handfast.console.pages.correcting import Field
from handfast.console.signin import Visit
from handfast.console.uploads import Draft
from handfast.contracts.encoding import digest_of
from handfast.contracts.process.labels import value_label
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.contracts.values.params import Param
from handfast.contracts.values.stored_file import FILE
from handfast.operations.plans.loading import plan_for
from handfast.operations.worklist.fields import inputs_of, with_items
from handfast.operations.worklist.header import plain
from handfast.operations.worklist.intake import Upload
from handfast.operations.worklist.reading import Reading
from handfast.services.site.config import Offer

FIRST_LINES, MOST_LINES = 3, 99


class Offered(NamedTuple):
    name: str
    offer: Offer
    plan: Plan

    @property
    def reading(self) -> Reading:
        return Reading(key_column=self.offer.key_column, group_by=self.offer.group_by)


def offers(context: ConsoleContext, visit: Visit) -> tuple[list[Offered], dict[str, Refusal]]:
    """Those that this person can start, and why not each of the others. A folder is read anew, as it may be renewed."""
    able, unable = [], {}
    for name in context.client.settings.offers:
        try:
            able.append(offered(context, visit, name))
        except Refusal as refusal:
            unable[name] = refusal
    return able, unable


def offered(context: ConsoleContext, visit: Visit, name: str) -> Offered:
    settings = context.client.settings
    if name not in settings.offers:
        raise Refusal("offer.unknown", "This site offers no such process.", "Choose one under Batches.")
    plan = plan_for(settings, settings.offers[name].parent)
    for step in plan.steps.values():
        visit.person.signer(Role.PERSON, step.interface.system)
    return Offered(name, settings.offers[name], plan)


def column_labels(plan: Plan) -> dict[str, str]:
    fields = with_items(plan, inputs_of(plan), {})
    return {column: value_label(plan, field.in_item or column) for column, field in fields.items()}


def form_of(process: Offered) -> tuple[list[Field], list[Field]]:
    """The fields that are given once, and those of one line of a list. Each is named as a worklist's column."""
    plan, once, of_line = process.plan, list[Field](), list[Field]()
    for column, field in with_items(plan, inputs_of(plan), {}).items():
        param = next((param for param in field.params if param.choices or param.type != "text"), field.params[0])
        if param.type != FILE:
            label = value_label(plan, field.in_item or column)
            shown = Field(
                f"input.{column}", column, label, param.model_copy(update={"optional": not field.is_required})
            )
            (of_line if field.of_list else once).append(shown)
    key = process.offer.key_column or process.offer.group_by
    if key and not any(plain(field.name) == plain(key) for field in once):
        once.insert(0, Field(f"input.{key}", key, key, Param(type="text")))
    return once, of_line


async def typing(context: ConsoleContext, visit: Visit, name: str) -> dict[str, Any]:
    process = offered(context, visit, name)
    once, of_line = form_of(process)
    typed = visit.typed.get(name, {})
    lines = range(1, line_count(typed) + 1) if of_line else range(0)
    return {
        "process": process,
        "once": once,
        "lines": {line: [field._replace(id=f"{field.id}.{line}") for field in of_line] for line in lines},
        "may_add": len(lines) < MOST_LINES,
        "typed": typed,
    }


def line_count(typed: Mapping[str, str]) -> int:
    given = typed.get("lines", "")
    return min(max(int(given), FIRST_LINES), MOST_LINES) if given.isdecimal() and len(given) < 4 else FIRST_LINES


def typed_draft(process: Offered, typed: Mapping[str, str], title: str) -> Draft:
    """A worklist of one piece of work, so that it is checked, keyed and logged as any other."""
    once, of_line = form_of(process)
    shared = [typed.get(field.id, "") for field in once]
    lines = [[typed.get(f"{field.id}.{line + 1}", "") for field in of_line] for line in range(line_count(typed))]
    lines = [line for line in lines if any(map(str.strip, line))] or lines[:1]
    headings, key = [field.name for field in (*once, *of_line)], process.offer.key_column or process.offer.group_by
    group = (key or "typed entry") if of_line else None
    if group and not key:
        # A group's name is its key. With none from the site, the same values are the same work.
        headings, shared = [group, *headings], [digest_of([shared, lines]), *shared]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([headings, *([*shared, *line] for line in lines)])
    file = Upload(title, text.getvalue().encode(errors="replace"))
    return Draft(process.name, process.offer, file, Reading(key_column=key, group_by=group), is_typed=True)


def find_draft(visit: Visit, draft_id: str) -> Draft:
    if draft_id not in visit.uploads:
        cause = "This upload is no longer held: it was started or replaced, or you signed in again."
        raise Refusal("upload.unknown", cause, "Look under Batches, or give the file again. That repeats nothing.")
    return visit.uploads[draft_id]


def _without_a_column(plan: Plan, draft: Draft) -> dict[str, str]:
    """The label of each input that the file may leave out, and may yet hold under another heading."""
    inputs, headings = inputs_of(plan), set(map(plain, draft.preview.headings))
    fields = with_items(plan, inputs, {}) if draft.reading.group_by else inputs
    return {
        name: value_label(plan, field.in_item or name)
        for name, field in fields.items()
        if field.type != FILE and plain(draft.reading.columns.get(name, name)) not in headings
    }


async def upload(context: ConsoleContext, visit: Visit, draft_id: str, page: int) -> dict[str, Any]:
    draft = find_draft(visit, draft_id)
    preview, plan = draft.preview, offered(context, visit, draft.process).plan
    pages = max(-(-len(preview.rows) // cards.PAGE_ROWS), 1)
    page = min(page, pages)
    rows = preview.rows[(page - 1) * cards.PAGE_ROWS : page * cards.PAGE_ROWS]
    columns = dict.fromkeys(name for row in rows for name in row.values)
    return {
        "draft": draft,
        "preview": preview,
        "asked_as": {f"columns.{name}": f"Which column holds {label}?" for name, label in column_labels(plan).items()},
        "unmatched": _without_a_column(plan, draft) if preview.ignored_columns else {},
        "rows": rows,
        "page": page,
        "pages": pages,
        "columns": {name: value_label(plan, name.rpartition(".")[2]) for name in columns},
        "actions": Counter(row.action for row in preview.rows),
        "has_stopped": draft.retry or any(row.now.code for row in preview.rows),
        "asks": context.client.settings.terms().gated,
    }
