"""Reads for what a save changed beyond the records that belong to its scope."""

from collections.abc import Iterator

from handfast.contracts.learning import names
from handfast.contracts.learning.links import Row
from handfast.contracts.learning.narrowing import Equals, Route, Within, literal
from handfast.contracts.learning.reach import Reach
from handfast.contracts.templates.text import Reference, parts
from handfast.contracts.values.records import Number


def reach_the_rest(reach: Reach) -> list[Row]:
    """The save's changes that lie outside its scope's tables. Returns those that no read can be given for."""
    survey, left = reach.survey, list[Row]()
    above = {parent for row in reach.held for _, parent in survey.links.parents(row)}
    ours = [row for row in survey.changes if row in survey.ours or row in above or _in_text(reach, row)]
    if not reach.inputs.params and not reach.inputs.lists:
        ours = [row for row in survey.changes if row.key not in reach.tables[row.table].restless]
    for row in survey.changes:
        if reach.is_read(row):
            continue
        is_in_anothers_scope = row.table in reach.reads and () not in reach.reads[row.table].routes
        for route, is_shared in _ways_to(reach, row, sure_only=is_in_anothers_scope) if row in ours else ():
            if reach.cover(row.table, [route], [row]):
                reach.shared += [row.table] * is_shared
                break
        else:
            left.append(row)
    _descend_to(reach, left)
    return [row for row in left if not reach.is_read(row)]


def _descend_to(reach: Reach, rows: list[Row]) -> None:
    for row in (row for row in rows if row in reach.survey.ours):
        for link, parent in reach.survey.links.parents(row):
            if not reach.survey.existed(parent) and (read := reach.reads.get(link.parent)):
                reach.cover(row.table, [reach.route(link, Within(link.column, read, link.parent_column))], [row])


def _ways_to(reach: Reach, row: Row, *, sure_only: bool) -> Iterator[tuple[Route, bool]]:
    """Each with whether other scopes share what it reads. The narrowest come first."""
    survey, change = reach.survey, reach.survey.changes[row]
    for other in reach.held:
        yield from ((route, True) for route in reach.routes_to(row.table, other))
        for link, parent in survey.links.parents(other):
            if parent == row and names.is_referable(link.column) and link.column in reach.held[other].record:
                yield (reach.field(link.parent_column, other, link.column),), True
    if change.kind == "created":
        for table, read in list(reach.reads.items()):
            links = [link for link in survey.links.of(table).values() if link.parent == row.table]
            yield from (((Within(link.parent_column, read, link.column),), False) for link in links)
    if sure_only:
        return
    if change.new:
        named = sorted(reach.params_in(row).items(), key=lambda pair: not names.is_identifier(pair[1].name))
        for column, known in named:
            yield (
                (reach.param(row, column, known),),
                change.kind != "created" or not names.is_identifier(known.name),
            )
    if in_text := _in_text(reach, row):
        yield (in_text,), False
    if any(not survey.existed(parent) and parent.table in reach.reads for _, parent in survey.links.parents(row)):
        return
    is_of_an_item = any(known.origin == "item" for known in survey.held_in(change.record, row.table).values())
    if change.kind == "updated" and not is_of_an_item and len(key := reach.tables[row.table].key) == 1:
        sql = literal(row.key, is_number=isinstance(change.record[key[0]], Number))
        if sql and key[0] in reach.schema.tables[row.table].columns:
            yield (Equals(key[0], sql, row.key),), True
    yield (), True


def _in_text(reach: Reach, row: Row) -> Equals | None:
    """For a line of a log, such as `Order {number} placed`."""
    change = reach.survey.changes[row]
    for column in reach.schema.tables[row.table].columns if change.kind == "created" else ():
        pieces = parts(reach.inputs.template_in(change.record.get(column)) or "")
        sql = [f":{piece.path}" if isinstance(piece, Reference) else literal(piece) for piece in pieces]
        if len(sql) > 1 and all(sql):
            return Equals(column, reach.schema.joined(map(str, sql)), str(change.record[column]))
    return None
