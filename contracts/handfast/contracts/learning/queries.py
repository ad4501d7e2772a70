"""One drafted read: its query, and what it would have shown of the sample."""

from collections.abc import Iterable
from typing import Any

from handfast.contracts.learning.derived import Deriver
from handfast.contracts.learning.draft import Entry, Source
from handfast.contracts.learning.narrowing import Narrowed, Side
from handfast.contracts.learning.reach import Reach
from handfast.contracts.learning.sample import Watched
from handfast.contracts.values.records import Table


def drafted_read(reach: Reach, name: str, narrowed: Narrowed, only: Iterable[str] = ()) -> tuple[Entry, Source]:
    """With `only`, it selects just those columns, and the ones that other tables point to."""
    table, whole = reach.schema.tables[narrowed.table], reach.tables[narrowed.table]
    links = reach.survey.links.of(table.name)
    changes = [change for change in whole.changes if narrowed.covers(reach.tables, change.key)]
    derived = Deriver(reach.schema, reach.tables, reach.survey.links, reach.inputs, table.name).columns(changes)
    columns = list(dict.fromkeys([*table.key, *only, *_referred(reach, table.name)])) if only else []
    replaced = [each.of for each in derived if each.role == "replaces"]

    def shown(side: Side) -> Table:
        rows, keys = getattr(whole, side), narrowed.keys(reach.tables, side)
        part = Table(table.key, replaced, only=columns)
        part.columns = rows.columns
        for record in (rows[key] for key in rows.rows if key in keys):
            part.add(record | {each.name: each.cell(record, side) for each in derived})
        return part

    sql = {each.name: each.sql for each in derived}
    query = reach.schema.select(table.name, where=narrowed.where(reach.schema), derived=sql, only=columns)
    value: dict[str, Any] = {
        "kind": "sql",
        "key": table.key[0] if len(table.key) == 1 else list(table.key),
        "query": query,
    }
    entry = Entry(("reads", name), value | ({"ignore": replaced} if replaced else {}))
    entry.doubts += [
        f"only this save's values say that `{link.column}` points to `{link.parent}`."
        for link in links.values()
        if link.by_value
    ]
    in_scope = {*reach.reads, *(read.table for read in reach.anchored.values())}
    varying = {column for column, link in links.items() if link.parent in in_scope}
    varying |= {each.of for each in derived if each.role == "looks_up"}
    residues = {each.of: each.name for each in derived if each.role == "residue"}
    watched = Watched(table.key, shown("before"), shown("after"), whole.restless)
    return entry, Source(name, watched, table, whole.precedents, links, frozenset(varying), residues)


def _referred(reach: Reach, table: str) -> list[str]:
    links = (link for child in reach.tables for link in reach.survey.links.of(child).values())
    return [link.parent_column for link in links if link.parent == table]
