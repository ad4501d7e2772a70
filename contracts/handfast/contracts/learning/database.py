"""From every table of a database, before and after one save, to the reads, the identity and the scope of a check."""

from collections.abc import Iterator, Mapping
from typing import Any

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.reads import SqlRead
from handfast.contracts.learning import names
from handfast.contracts.learning.anchors import Pointer, Survey
from handfast.contracts.learning.derived import derived_columns
from handfast.contracts.learning.draft import Draft, Entry, Source, listed
from handfast.contracts.learning.links import Row
from handfast.contracts.learning.narrowing import Equals, Narrowed, Route, Within, literal
from handfast.contracts.learning.sample import Sample, Watched
from handfast.contracts.learning.schema import Link, Schema
from handfast.contracts.learning.values import Held, Inputs, Known
from handfast.contracts.templates.text import STEP_KEY, TEXT, Bindings, Reference, parts, references
from handfast.contracts.values.records import Number, Table

MAX_READS = 100
_MOST_CHILDREN = 8
_DEEPEST = 3  # Links from the scope's record to the furthest table that is read.


class ReadLearner:
    def __init__(
        self, capability: Capability, bindings: Bindings, inputs: Inputs, schema: Schema, sample: Sample
    ) -> None:
        self._capability = capability
        self._bindings = bindings
        self._inputs = inputs
        self._schema = schema
        self._tables = sample.tables
        self._survey = Survey(schema, sample.tables, inputs, sample.period)
        self._taken = {*capability.reads, *capability.effects, *capability.params}
        self._held: dict[Row, Held] = {}
        self._anchored: dict[str, Narrowed] = {}  # The reads of one identified record each.
        self._reads: dict[str, Narrowed] = {}  # By table.
        self._shared: list[str] = []  # Tables in which the save changes what other scopes also do.
        self._narrow: set[str] = set()  # The reads that only look a record up.
        self._caseless: set[tuple[str, str]] = set()
        self.draft = Draft()
        self.sources: list[Source] = []

    @property
    def identified(self) -> dict[str, Held]:
        return {held.name: held for held in self._held.values()}

    def learn(self) -> None:
        self._place_the_authors_records()
        anchors = self._survey.anchors(list(self._held))
        main = self._main(anchors)
        scope = self._start_from(main, anchors[main]) if main else self._start_from_a_new_record()
        for row in (row for row in anchors if main and row.table == main.table and row not in self._held):
            self._identify_another(row, anchors[row])  # Such as the other account of a transfer.
            if row in self._survey.changes:
                self._read_what_belongs_to(row)
        self._descend()
        for row, pointers in anchors.items():
            if row not in self._held:
                self._identify_another(row, pointers)
        self._reach_the_rest()
        self._write_reads()
        self._write_scope(scope)

    def _place_the_authors_records(self) -> None:
        for name, match in self._capability.identity.items():
            if isinstance(spec := self._capability.reads[name], SqlRead):
                record = self._bindings.found[name]
                for row in list(self._survey.rows_like(record, spec.query))[:1]:
                    self._held[row] = Held(
                        name, name, self._tables[row.table].key, record, row.table, (*match.values(),)
                    )

    def _main(self, anchors: Mapping[Row, list[Pointer]]) -> Row | None:
        """The record to which most of the changes belong."""
        owners = [self._survey.above(row) for row in self._survey.changes]
        order = list(self._capability.params)

        def weight(row: Row) -> tuple[int, bool, int]:
            places = [order.index(name) for name in self._params_of(row, anchors[row]) if name in order]
            is_top = not any(pointer.parent for pointer in anchors[row])
            return sum(row in above for above in owners), is_top, -min(places, default=len(order))

        usable = [row for row in anchors if weight(row)[0] and weight(row)[1] and self._params_of(row, anchors[row])]
        return max(usable, key=weight, default=None)

    def _params_of(self, row: Row, pointers: list[Pointer]) -> list[str]:
        named = (
            references(self._held[row].matched) if row in self._held else (p.known.name for p in pointers if p.known)
        )
        roots = (name.partition(".")[0] for name in named)
        return [name for name in dict.fromkeys(roots) if name in self._capability.params]

    def _start_from(self, row: Row, pointers: list[Pointer]) -> list[str]:
        params = self._params_of(row, pointers)
        if row not in self._held:
            self._identify(row, pointers, names.one_of(row.table))
        elif self._held[row].record.keys() != self._survey.links.record(row).keys():  # The author reads part of it.
            (column,) = self._tables[row.table].key
            self._reads[row.table] = Narrowed(row.table, ((self._field(column, row, column),),))
        self._read_what_belongs_to(row)
        return params

    def _read_what_belongs_to(self, row: Row) -> None:
        for table in (table for table in self._tables if table != row.table and row in self._held):
            for route in self._routes_to(table, row):
                self._reads[table] = self._reads.get(table, Narrowed(table, ())).widened(route)

    def _start_from_a_new_record(self) -> list[str]:
        """With no old record to go by, the scope is what names the new one."""
        survey = self._survey
        new = [row for row in survey.changes if row in survey.ours and not survey.existed(row)]
        roots = [row for row in new if not any(parent in new for _, parent in survey.links.parents(row))]
        held = {row: self._params_in(row) for row in roots}
        if (row := max(roots, key=lambda row: len(held[row]), default=None)) is None:
            return []
        table, found = self._schema.tables[row.table], held[row]
        choices = [
            [column for column in found if names.is_key_like(column) and (column,) not in table.unique][:1],
            *(list(columns) for columns in table.unique if {*columns} <= found.keys()),
            [
                column
                for column, known in found.items()
                if names.is_identifier(column) or names.is_identifier(known.name)
            ][:1],
            [column for column in found if names.is_title(column)][:1],
        ]
        if not (columns := next(filter(None, choices), None)):
            return []
        route = tuple(self._param(row, column, found[column]) for column in columns)
        self._reads[row.table] = Narrowed(row.table, (route,))
        if len(columns) == 1 and len(names.words(column := columns[0])) > 1:  # Such as `account_no`, and not `code`.
            for other in self._schema.tables.values():
                is_alike = column in other.columns and other.columns[column].family == table.columns[column].family
                if is_alike and other.name in self._tables:
                    self._reads[other.name] = Narrowed(other.name, (route,))
        return [found[column].name.partition(".")[0] for column in columns]

    def _params_in(self, row: Row) -> dict[str, Known]:
        record, columns = self._survey.changes[row].new or {}, self._schema.tables[row.table].columns
        return {
            column: known
            for column, known in self._survey.held_in(record, row.table).items()
            if column in columns and known.origin == "param" and known.name != STEP_KEY
            if known.value and known.value.type in ("text", "integer")
            if known.spelling_in(record[column]) in ((), ("caseless",), ("trimmed",), ("caseless", "trimmed"))
        }

    def _descend(self) -> None:
        """Tables that belong to a table that is read. One that has its own way in gets another only if it needs it."""
        for _ in range(_DEEPEST - 1):
            parents = {table: read for table, read in self._reads.items() if not self._is_a_world_apart(read)}
            for table in self._tables:
                links = [link for link in self._survey.links.of(table).values() if link.parent in parents]
                routes = [
                    self._route(link, Within(link.column, parents[link.parent], link.parent_column)) for link in links
                ]
                if table in self._reads:
                    self._cover(table, routes, [row for row in self._survey.changes if row.table == table])
                elif routes and not any(narrowed.table == table for narrowed in self._anchored.values()):
                    self._reads[table] = Narrowed(table, tuple(routes))

    def _is_a_world_apart(self, read: Narrowed) -> bool:
        """Any party could be the company, to which half of an ERP's tables belong. This one is not."""
        is_empty = not (read.keys(self._tables, "before") or read.keys(self._tables, "after"))
        return is_empty and self._survey.links.count_to(read.table) > _MOST_CHILDREN

    def _cover(self, table: str, routes: list[Route], rows: list[Row]) -> bool:
        """Add each route that brings one of these changes into view."""
        covered = False
        for route in routes:
            wider = self._reads.get(table, Narrowed(table, ())).widened(route)
            if any(not self._is_read(row) and wider.covers(self._tables, row.key) for row in rows):
                self._reads[table], covered = wider, True
        return covered

    def _is_read(self, row: Row) -> bool:
        reads = [*self._reads.values(), *self._anchored.values()]
        is_authors = row in self._held and self._held[row].name in self._capability.reads
        return is_authors or any(read.table == row.table and read.covers(self._tables, row.key) for read in reads)

    def _identify(self, row: Row, pointers: list[Pointer], wanted: str, *, within: Narrowed | None = None) -> None:
        record, name = self._survey.links.record(row), names.fresh_name(wanted, self._taken)
        self._taken.add(name)
        match, route = {}, list[Equals]()
        for pointer in pointers:
            if pointer.known:
                match[pointer.column] = pointer.known.template
                route.append(self._param(row, pointer.column, pointer.known))
            elif pointer.parent in self._held:
                link = self._survey.links.of(row.table)[pointer.column]
                route.append(self._field(pointer.column, pointer.parent, link.parent_column))
                match[pointer.column] = f"{{{route[-1].sql[1:]}}}"
        narrowed = within or Narrowed(row.table, (tuple(route),))
        change = self._survey.changes.get(row)
        if change and change.new and not narrowed.covers(self._tables, row.key):  # The save changed what picks it.
            renamed = {column: known for column, known in self._params_in(row).items() if column in match}
            narrowed = narrowed.widened(tuple(self._param(row, *pair, new=True) for pair in renamed.items()))
        self._anchored[name] = narrowed
        self._held[row] = Held(name, name, self._tables[row.table].key, record, row.table, (*match.values(),))
        entry = Entry(("identity", name), match)
        if not any({*columns} <= match.keys() for columns in self._schema.tables[row.table].unique):
            entry.remarks[""] = "No index makes this unique. If several records match, nothing is saved."
        self.draft.entries.append(entry)
        self._caseless |= {(name, pointer.column) for pointer in pointers if pointer.caseless}

    def _identify_another(self, row: Row, pointers: list[Pointer]) -> None:
        survey = self._survey
        is_referred_to = any(parent == row for other in survey.changes for _, parent in survey.links.parents(other))
        if not self._is_read(row):
            via = [p.known.name for p in pointers if p.known and names.one_of(row.table) in self._taken]
            self._identify(
                row,
                pointers,
                "_".join([*names.stem(via[0])[:1], names.one_of(row.table)]) if via else names.one_of(row.table),
            )
            self._shared += [row.table] if row in survey.changes else []
            self._narrow |= {self._held[row].name} if row not in survey.changes else set()
        elif is_referred_to and row.table in self._reads:
            self._identify(row, pointers, names.one_of(row.table), within=self._reads.pop(row.table))

    def _reach_the_rest(self) -> None:
        """The save's changes that lie outside its scope's tables."""
        survey, left = self._survey, list[Row]()
        above = {parent for row in self._held for _, parent in survey.links.parents(row)}
        ours = [row for row in survey.changes if row in survey.ours or row in above or self._in_text(row)]
        if not self._capability.params:
            ours = [row for row in survey.changes if row.key not in self._tables[row.table].restless]
        for row in survey.changes:
            if self._is_read(row):
                continue
            is_in_anothers_scope = row.table in self._reads and () not in self._reads[row.table].routes
            for route, is_shared in self._ways_to(row, sure_only=is_in_anothers_scope) if row in ours else ():
                if self._cover(row.table, [route], [row]):
                    self._shared += [row.table] * is_shared
                    break
            else:
                left.append(row)
        self._descend_to(left)
        if left := [row for row in left if not self._is_read(row)]:
            self.draft.doubts.append(
                f"records also changed in {listed(row.table for row in left)}, outside this scope, and are not "
                "checked. That may be someone else's write, or a counter or a session that all saves share."
            )

    def _descend_to(self, rows: list[Row]) -> None:
        for row in (row for row in rows if row in self._survey.ours):
            for link, parent in self._survey.links.parents(row):
                if not self._survey.existed(parent) and (read := self._reads.get(link.parent)):
                    self._cover(row.table, [self._route(link, Within(link.column, read, link.parent_column))], [row])

    def _ways_to(self, row: Row, *, sure_only: bool) -> Iterator[tuple[Route, bool]]:
        """Each with whether other scopes share what it reads. The narrowest come first."""
        survey, change = self._survey, self._survey.changes[row]
        for other in self._held:
            yield from ((route, True) for route in self._routes_to(row.table, other))
            for link, parent in survey.links.parents(other):
                if parent == row and names.is_referable(link.column) and link.column in self._held[other].record:
                    yield (self._field(link.parent_column, other, link.column),), True
        if change.kind == "created":
            for table, read in list(self._reads.items()):
                links = [link for link in survey.links.of(table).values() if link.parent == row.table]
                yield from (((Within(link.parent_column, read, link.column),), False) for link in links)
        if sure_only:
            return
        if change.new:
            named = sorted(self._params_in(row).items(), key=lambda pair: not names.is_identifier(pair[1].name))
            for column, known in named:
                yield (
                    (self._param(row, column, known),),
                    change.kind != "created" or not names.is_identifier(known.name),
                )
        if in_text := self._in_text(row):
            yield (in_text,), False
        if any(not survey.existed(parent) and parent.table in self._reads for _, parent in survey.links.parents(row)):
            return
        is_of_an_item = any(known.origin == "item" for known in survey.held_in(change.record, row.table).values())
        if change.kind == "updated" and not is_of_an_item and len(key := self._tables[row.table].key) == 1:
            sql = literal(row.key, is_number=isinstance(change.record[key[0]], Number))
            if sql and key[0] in self._schema.tables[row.table].columns:
                yield (Equals(key[0], sql, row.key),), True
        yield (), True

    def _in_text(self, row: Row) -> Equals | None:
        """For a line of a log, such as `Order {number} placed`."""
        change = self._survey.changes[row]
        for column in self._schema.tables[row.table].columns if change.kind == "created" else ():
            pieces = parts(self._inputs.template_in(change.record.get(column)) or "")
            sql = [f":{piece.path}" if isinstance(piece, Reference) else literal(piece) for piece in pieces]
            if len(sql) > 1 and all(sql):
                return Equals(column, self._schema.joined(map(str, sql)), str(change.record[column]))
        return None

    def _routes_to(self, table: str, row: Row) -> Iterator[Route]:
        for link in self._survey.links.of(table).values():
            if link.parent == row.table and isinstance(self._held[row].record.get(link.parent_column), str):
                yield self._route(link, self._field(link.column, row, link.parent_column))

    def _route(self, link: Link, term: Equals | Within) -> Route:
        return (term, Equals(link.only_if[0], f"'{link.only_if[1]}'", link.only_if[1])) if link.only_if else (term,)

    def _field(self, column: str, row: Row, field: str) -> Equals:
        held = self._held[row]
        return Equals(column, f":{held.name}.{field}", str(held.record[field]))

    def _param(self, row: Row, column: str, known: Known, *, new: bool = False) -> Equals:
        record = (self._survey.changes[row].new or {}) if new else self._survey.links.record(row)
        is_text = self._schema.tables[row.table].columns[column].family == "text"
        sql = f":{known.name}.{TEXT}" if is_text and known.value and known.value.type != "text" else f":{known.name}"
        spelling = known.spelling_in(record[column]) or ()
        return Equals(
            column, f"trim({sql})" if "trimmed" in spelling else sql, str(record[column]), "caseless" in spelling
        )

    def _write_reads(self) -> None:
        touched = {row.table for row in self._survey.changes}
        tables = sorted(self._reads, key=lambda table: table not in touched)
        for name, narrowed in self._anchored.items():
            self._write_read(name, narrowed)
        for table in tables[:MAX_READS]:
            name = names.fresh_name(table, self._taken - {*self._capability.reads} | {*self._capability.identity})
            if name not in self._capability.reads:  # The author has made that one their own.
                self._taken.add(name)
                self._write_read(name, self._reads[table])
        if tables[MAX_READS:]:
            self.draft.doubts.append(f"a check gets {MAX_READS} reads, so it lacks {listed(tables[MAX_READS:])}.")
        if self._schema.unread:
            self.draft.doubts.append(f"{listed(self._schema.unread)} was not looked at, so no write there is caught.")

    def _write_read(self, name: str, narrowed: Narrowed) -> None:
        table, whole = self._schema.tables[narrowed.table], self._tables[narrowed.table]
        links = self._survey.links.of(table.name)
        changes = [change for change in whole.changes if narrowed.covers(self._tables, change.key)]
        derived = derived_columns(self._schema, self._tables, self._survey.links, self._inputs, table.name, changes)
        # Other scopes change a product's stock, which must not make this save look wrong.
        picked = self.draft.at("identity", name)
        only = [*table.key, *picked.value, *self._referred(table.name)] if picked and name in self._narrow else []
        sides = []
        for side in ("before", "after"):
            rows, keys = getattr(whole, side), narrowed.keys(self._tables, side)
            part = Table(table.key, [each.of for each in derived if each.replaces], only=only)
            part.columns = rows.columns
            for key in filter(keys.__contains__, rows.rows):
                record = rows[key]
                part.add(record | {each.name: each.cell(record) for each in derived})
            sides.append(part)
        if only:
            (row,) = [row for row, held in self._held.items() if held.name == name]
            self._held[row] = self._held[row]._replace(record=sides[0][row.key])
        sql = {each.name: each.sql for each in derived}
        query = self._schema.select(
            table.name, where=narrowed.where(self._schema), derived=sql, only=dict.fromkeys(only)
        )
        value: dict[str, Any] = {
            "kind": "sql",
            "key": table.key[0] if len(table.key) == 1 else list(table.key),
            "query": query,
        }
        if replaced := [each.of for each in derived if each.replaces]:
            value["ignore"] = replaced
        if caseless := {column: "caseless" for read, column in self._caseless if read == name}:
            value["stored_as"] = caseless
        entry = Entry(("reads", name), value)
        if guessed := [link for link in links.values() if link.by_value]:
            entry.doubts += [
                f"only this save's values say that `{link.column}` points to `{link.parent}`." for link in guessed
            ]
        self.draft.entries.append(entry)
        in_scope = {*self._reads, *(read.table for read in self._anchored.values())}
        varying = {link.column for link in links.values() if link.parent in in_scope} | {
            each.of for each in derived if each.of in links
        }
        watched = Watched(table.key, sides[0], sides[1], whole.restless)
        self.sources.append(Source(name, watched, table, whole.precedents, links, frozenset(varying)))

    def _referred(self, table: str) -> list[str]:
        links = (link for child in self._tables for link in self._survey.links.of(child).values())
        return [link.parent_column for link in links if link.parent == table]

    def _write_scope(self, params: list[str]) -> None:
        if params and not self._shared:
            remark = "Saves with the same scope take turns. Spell it alike in each capability on these records."
            self.draft.entries.append(
                Entry(("scope",), "/".join(f"{{{name}}}" for name in params), remarks={"": remark})
            )
            return
        why = (
            f"it changes records in {listed(self._shared)} that other saves may change too"
            if self._shared
            else "no parameter says whose records these are"
        )
        if self._capability.scope is None:
            self.draft.doubts.append(f"there is no `scope`, so each save has the system to itself: {why}.")
        elif self._shared:
            self.draft.doubts.append(f"`scope` is too narrow, and saves at once can make each other look wrong: {why}.")
