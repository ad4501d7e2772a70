"""From every table of a database, before and after one save, to the reads, the identity and the scope of a check."""

from collections.abc import Mapping

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.reads import SqlRead
from handfast.contracts.learning import names
from handfast.contracts.learning.anchors import Pointer
from handfast.contracts.learning.draft import Draft, Entry, Source, listed
from handfast.contracts.learning.links import Row
from handfast.contracts.learning.narrowing import Equals, Narrowed, Within
from handfast.contracts.learning.outliers import reach_the_rest
from handfast.contracts.learning.queries import drafted_read
from handfast.contracts.learning.reach import Reach
from handfast.contracts.learning.sample import Sample
from handfast.contracts.learning.schema import Schema
from handfast.contracts.learning.values import Held, Inputs
from handfast.contracts.templates.text import Bindings, references

MAX_READS = 100
_MOST_CHILDREN = 8
_DEEPEST = 3  # Links from the scope's record to the furthest table that is read.


class ReadLearner:
    def __init__(
        self, capability: Capability, bindings: Bindings, inputs: Inputs, schema: Schema, sample: Sample
    ) -> None:
        self._capability = capability
        self._bindings = bindings
        self._reach = Reach(schema, sample, inputs, capability.reads)
        self._taken = {*capability.reads, *capability.effects}
        self._narrow: set[str] = set()  # The reads that only look a record up.
        self._caseless: set[tuple[str, str]] = set()
        self.draft = Draft()
        self.sources: list[Source] = []

    @property
    def identified(self) -> dict[str, Held]:
        return {held.name: held for held in self._reach.held.values()}

    def learn(self) -> None:
        self._place_the_authors_records()
        anchors = self._reach.survey.anchors(list(self._reach.held))
        main = self._main(anchors)
        scope = self._start_from(main, anchors[main]) if main else self._start_from_a_new_record()
        for row in (row for row in anchors if main and row.table == main.table and row not in self._reach.held):
            self._identify_another(row, anchors[row])  # Such as the other account of a transfer.
            if row in self._reach.survey.changes:
                self._read_what_belongs_to(row)
        self._descend()
        for row, pointers in anchors.items():
            if row not in self._reach.held:
                self._identify_another(row, pointers)
        if left := reach_the_rest(self._reach):
            self.draft.doubts.append(
                f"records also changed in {listed(row.table for row in left)}, outside this scope, and are not "
                "checked. That may be someone else's write, or a counter or a session that all saves share."
            )
        self._write_reads()
        self._write_scope(scope)

    def _place_the_authors_records(self) -> None:
        for name, match in self._capability.identity.items():
            if isinstance(spec := self._capability.reads[name], SqlRead):
                record = self._bindings.found[name]
                for row in list(self._reach.survey.rows_like(record, spec.query))[:1]:
                    self._reach.held[row] = Held(
                        name, name, self._reach.tables[row.table].key, record, row.table, (*match.values(),)
                    )

    def _main(self, anchors: Mapping[Row, list[Pointer]]) -> Row | None:
        """The record to which most of the new records belong or, if there are none, most of the changes."""
        survey, order = self._reach.survey, list(self._capability.params)
        owners = {row: survey.above(row) for row in survey.changes}
        usable = [
            row
            for row, pointers in anchors.items()
            if self._params_of(row, pointers) and not any(pointer.parent for pointer in pointers)
            if any(row in above for above in owners.values())
        ]
        new = [row for row in survey.ours if not survey.existed(row) and not owners[row].keys().isdisjoint(usable)]

        def weight(anchor: Row) -> tuple[int, int]:
            first = min(map(order.index, self._params_of(anchor, anchors[anchor])))
            return sum(anchor in owners[row] for row in new or owners), -first

        return max(usable, key=weight, default=None)

    def _params_of(self, row: Row, pointers: list[Pointer]) -> list[str]:
        named = (
            references(self._reach.held[row].matched)
            if row in self._reach.held
            else (p.known.name for p in pointers if p.known)
        )
        roots = (name.partition(".")[0] for name in named)
        return [name for name in dict.fromkeys(roots) if name in self._capability.params]

    def _start_from(self, row: Row, pointers: list[Pointer]) -> list[str]:
        params = self._params_of(row, pointers)
        if row not in self._reach.held:
            self._identify(row, pointers, names.one_of(row.table))
        elif (
            self._reach.held[row].record.keys() != self._reach.survey.links.record(row).keys()
        ):  # The author reads part of it.
            (column,) = self._reach.tables[row.table].key
            self._reach.reads[row.table] = Narrowed(row.table, ((self._reach.field(column, row, column),),))
        self._read_what_belongs_to(row)
        return params

    def _read_what_belongs_to(self, row: Row) -> None:
        for table in (table for table in self._reach.tables if table != row.table and row in self._reach.held):
            for route in self._reach.routes_to(table, row):
                self._reach.reads[table] = self._reach.reads.get(table, Narrowed(table, ())).widened(route)

    def _start_from_a_new_record(self) -> list[str]:
        """With no old record to go by, the scope is what names the new one."""
        survey = self._reach.survey
        new = [row for row in survey.changes if row in survey.ours and not survey.existed(row)]
        roots = [row for row in new if not any(parent in new for _, parent in survey.links.parents(row))]
        held = {row: self._reach.params_in(row) for row in roots}
        if (row := max(roots, key=lambda row: len(held[row]), default=None)) is None:
            return []
        table, found = self._reach.schema.tables[row.table], held[row]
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
        route = tuple(self._reach.param(row, column, found[column]) for column in columns)
        self._reach.reads[row.table] = Narrowed(row.table, (route,))
        if len(columns) == 1 and len(names.words(column := columns[0])) > 1:  # Such as `account_no`, and not `code`.
            for other in self._reach.schema.tables.values():
                is_alike = column in other.columns and other.columns[column].family == table.columns[column].family
                if is_alike and other.name in self._reach.tables:
                    self._reach.reads[other.name] = Narrowed(other.name, (route,))
        return [found[column].name.partition(".")[0] for column in columns]

    def _descend(self) -> None:
        """Tables that belong to a table that is read. One that has its own way in gets another only if it needs it."""
        for _ in range(_DEEPEST - 1):
            parents = {table: read for table, read in self._reach.reads.items() if not self._is_a_world_apart(read)}
            for table in self._reach.tables:
                links = [link for link in self._reach.survey.links.of(table).values() if link.parent in parents]
                routes = [
                    self._reach.route(link, Within(link.column, parents[link.parent], link.parent_column))
                    for link in links
                ]
                if table in self._reach.reads:
                    self._reach.cover(table, routes, [row for row in self._reach.survey.changes if row.table == table])
                elif routes and not any(narrowed.table == table for narrowed in self._reach.anchored.values()):
                    self._reach.reads[table] = Narrowed(table, tuple(routes))

    def _is_a_world_apart(self, read: Narrowed) -> bool:
        """Any party could be the company, to which half of an ERP's tables belong. This one is not."""
        is_empty = not (read.keys(self._reach.tables, "before") or read.keys(self._reach.tables, "after"))
        return is_empty and self._reach.survey.links.count_to(read.table) > _MOST_CHILDREN

    def _identify(self, row: Row, pointers: list[Pointer], wanted: str, *, within: Narrowed | None = None) -> None:
        record, name = self._reach.survey.links.record(row), names.fresh_name(wanted, self._taken)
        self._taken.add(name)
        match, route = {}, list[Equals]()
        for pointer in pointers:
            if pointer.known:
                match[pointer.column] = pointer.known.template
                route.append(self._reach.param(row, pointer.column, pointer.known))
            elif pointer.parent in self._reach.held:
                link = self._reach.survey.links.of(row.table)[pointer.column]
                route.append(self._reach.field(pointer.column, pointer.parent, link.parent_column))
                match[pointer.column] = f"{{{route[-1].sql[1:]}}}"
        narrowed = within or Narrowed(row.table, (tuple(route),))
        change = self._reach.survey.changes.get(row)
        if (
            change and change.new and not narrowed.covers(self._reach.tables, row.key)
        ):  # The save changed what picks it.
            renamed = {column: known for column, known in self._reach.params_in(row).items() if column in match}
            narrowed = narrowed.widened(tuple(self._reach.param(row, *pair, new=True) for pair in renamed.items()))
        self._reach.anchored[name] = narrowed
        self._reach.held[row] = Held(
            name, name, self._reach.tables[row.table].key, record, row.table, (*match.values(),)
        )
        entry = Entry(("identity", name), match)
        if not any({*columns} <= match.keys() for columns in self._reach.schema.tables[row.table].unique):
            entry.remarks[""] = "No index makes this unique. If several records match, nothing is saved."
        self.draft.entries.append(entry)
        self._caseless |= {(name, pointer.column) for pointer in pointers if pointer.caseless}

    def _identify_another(self, row: Row, pointers: list[Pointer]) -> None:
        survey = self._reach.survey
        is_referred_to = any(parent == row for other in survey.changes for _, parent in survey.links.parents(other))
        if not self._reach.is_read(row):
            via = [p.known.name for p in pointers if p.known and names.one_of(row.table) in self._taken]
            self._identify(
                row,
                pointers,
                "_".join([*names.stem(via[0])[:1], names.one_of(row.table)]) if via else names.one_of(row.table),
            )
            self._reach.shared += [row.table] if row in survey.changes else []
            self._narrow |= {self._reach.held[row].name} if row not in survey.changes else set()
        elif is_referred_to and row.table in self._reach.reads:
            self._identify(row, pointers, names.one_of(row.table), within=self._reach.reads.pop(row.table))

    def _write_reads(self) -> None:
        touched = {row.table for row in self._reach.survey.changes}
        tables = sorted(self._reach.reads, key=lambda table: table not in touched)
        for name, narrowed in self._reach.anchored.items():
            self._write_read(name, narrowed)
        for table in tables[:MAX_READS]:
            name = names.fresh_name(table, self._taken - {*self._capability.reads} | {*self._capability.identity})
            if name not in self._capability.reads:  # The author has made that one their own.
                self._taken.add(name)
                self._write_read(name, self._reach.reads[table])
        if tables[MAX_READS:]:
            self.draft.doubts.append(f"a check gets {MAX_READS} reads, so it lacks {listed(tables[MAX_READS:])}.")
        if self._reach.schema.unread:
            self.draft.doubts.append(
                f"{listed(self._reach.schema.unread)} was not looked at, so no write there is caught."
            )

    def _write_read(self, name: str, narrowed: Narrowed) -> None:
        # Other scopes change a product's stock, which must not make this save look wrong.
        picked = self.draft.at("identity", name) if name in self._narrow else None
        entry, source = drafted_read(self._reach, name, narrowed, picked.value if picked else ())
        if picked:
            entry.remarks[""] = "It is only looked up: its other fields and tables belong to other scopes."
        for row, held in self._reach.held.items():
            if held.name == name:
                self._reach.held[row] = held._replace(record=source.watched.before[row.key])
        if caseless := {column: "caseless" for read, column in self._caseless if read == name}:
            entry.value["stored_as"] = caseless
        self.draft.entries.append(entry)
        self.sources.append(source)

    def _write_scope(self, params: list[str]) -> None:
        why = "the parameters in it do not pick the records that are read" if params else "no parameter picks a record"
        if shared := self._reach.shared:
            why = f"it changes records in {listed(shared)} that other saves may change too"
        self.draft.set_scope([] if shared else params, self._capability.scope, why)
