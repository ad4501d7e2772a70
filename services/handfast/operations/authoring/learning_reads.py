"""Takes a bundle's own reads for `learn`, finding out on the way how an API's replies are laid out."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from handfast.contracts.capability.baseline import identify
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.http_reads import HttpRead, RestRead
from handfast.contracts.documents import Plain
from handfast.contracts.learning import replies
from handfast.contracts.learning.draft import Entry, listed
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings, references
from handfast.contracts.values.records import (
    MAX_READ_BYTES,
    MAX_RECORDS,
    Cell,
    Snapshot,
    Table,
    read_too_large,
    unreadable,
)
from handfast.services.site.access import Access
from handfast.services.verifier.beside import Unexplained
from handfast.services.verifier.pages import parsed
from handfast.services.verifier.reader import Reader, reader_for
from handfast.services.verifier.reads import Reads
from handfast.services.verifier.rest import RestReader

Settings = dict[str, dict[str, Any]]  # By read, the fields that are to be added to it.
Look = dict[str, "Table | list[Cell]"]  # An HTTP read's records stay loose until their key is known.

_NOWHERE = "no_such_list"


class _Loose(Table):
    def __init__(self) -> None:
        super().__init__(())
        self.records: list[Cell] = []

    def add(self, record: Cell) -> None:
        self.records.append(record)
        if len(self.records) > MAX_RECORDS:
            raise read_too_large()

    def __len__(self) -> int:
        return len(self.records)


class _FirstPage(RestReader):
    async def look(self, spec: RestRead, bindings: Bindings) -> tuple[int, Cell]:
        # Where nothing narrows the read, a 404 says that its path is wrong.
        reply = await self._fetch(self.first(spec, bindings), MAX_READ_BYTES, (204, 404)[: 1 + any(spec.references())])
        return reply.status, parsed(reply.body) if reply.status == 200 else None


@dataclass
class _Layout:
    written: Mapping[str, Any]
    shape: replies.Shape | None = None
    key: str | None = None
    has_had_records: bool = False
    empty: list[str] = field(default_factory=list)
    beside: dict[str, list[Cell]] = field(default_factory=dict)

    def settings(self, *, pinned: bool) -> dict[str, Any]:
        shape = self.shape or replies.Shape(_NOWHERE if "missing" in self.empty and not pinned else None)
        beside = {path: cells for path, cells in self.beside.items() if path != shape.records}
        found = {
            "key": self.key or "id",
            "records": shape.records,
            "single": Plain("true") if shape.single else None,
            "empty": [Plain(each) for each in self.empty],
            "envelope": replies.envelope_of(beside) if pinned else dict.fromkeys(beside, "any"),
        }
        is_rest = self.written.get("kind") == "rest"
        new = {name for name in found if is_rest and name not in self.written} | {"empty", "envelope"}
        return {name: value for name, value in found.items() if value and name in new}


class OwnReads:
    """`build` gives the capability with more settings in its reads."""

    def __init__(self, access: Access, written: Mapping[str, Any], build: Callable[[Settings], Capability]) -> None:
        capability = build({})
        self._access = access
        self._build = build
        self._reads = Reads({capability.system: access})
        self._readers: dict[str, Reader[Any]] = {}
        http = [name for name, spec in capability.reads.items() if isinstance(spec, HttpRead)]
        self._layouts = {name: _Layout(written[name]) for name in http}

    def settings(self, *, pinned: bool = False) -> Settings:
        """`pinned` holds a flag in the envelope to what was seen. Until the last reply, anything must pass."""
        return {name: layout.settings(pinned=pinned) for name, layout in self._layouts.items()}

    async def look(self, bindings: Bindings, *, identifying: bool = False) -> tuple[Look, Bindings]:
        look: Look = {}
        capability = self._build(self.settings())
        for name in dict.fromkeys([*capability.identity, *capability.reads]):
            if name in self._layouts:
                look[name] = await self._take(name, bindings)
            else:
                look |= await self._reads.take(capability, [name], bindings)
            if identifying and (match := capability.identity.get(name)):
                bindings = identify(name, match, self.tables({name: look[name]})[name], bindings)
        return look, bindings

    def tables(self, look: Look) -> Snapshot:
        capability, tables = self._build(self.settings()), {}
        for name, found in look.items():
            tables[name] = found if isinstance(found, Table) else capability.reads[name].table()
            try:
                for record in () if isinstance(found, Table) else found:
                    tables[name].add(record)
            except Refusal as refusal:
                raise Refusal(
                    refusal.code, f"In the read `{name}`, {refusal.cause}", "Say what its `key` is."
                ) from None
        return tables

    def keys_of_reads(self) -> dict[str, tuple[str, ...]]:
        return {name: spec.key for name, spec in self._build(self.settings()).reads.items()}

    def entries(self) -> list[Entry]:
        entries = []
        for name, settings in self.settings(pinned=True).items():
            for part, value in settings.items():
                entries.append(entry := Entry(("reads", name, part), value))
                if part == "envelope" and (free := [path for path, allowed in value.items() if allowed == "any"]):
                    entry.doubts.append(
                        f"{listed(free)} may hold anything. See that it tells of no failure or further page."
                    )
                if part in ("key", "empty") and not self._layouts[name].has_had_records:
                    entry.doubts.append("this read never gave a record, so its `key` and `records` are guesses.")
        return entries

    async def _take(self, name: str, bindings: Bindings) -> list[Cell]:
        layout = self._layouts[name]
        try:
            async with asyncio.timeout(self._access.timeout):
                if isinstance(spec := self._spec(name), RestRead) and not spec.replies_in_xml:
                    await self._find_the_records(name, spec, bindings)
                records = await self._records(name, bindings)
        except TimeoutError:
            late = unreadable("read.timeout", f"it took longer than {self._access.timeout:g} seconds")
            raise late.at(f"The read `{name}` failed") from None
        except Refusal as refusal:
            raise refusal.at(f"The read `{name}` failed") from None
        layout.key = layout.key or replies.key_of(records, name)
        layout.has_had_records |= bool(records)
        return records

    async def _find_the_records(self, name: str, spec: RestRead, bindings: Bindings) -> None:
        layout, reader = self._layouts[name], self._reader("rest")
        assert isinstance(reader, _FirstPage)
        status, document = await reader.look(spec, bindings)
        shape = replies.shape_of(document, name, records=layout.written.get("records")) if status == 200 else None
        if shape and not layout.has_had_records:
            layout.shape = shape
        if shape is None and (how := "missing" if status == 200 else str(status)) not in spec.empty:
            layout.empty.append(how)
        # Then a record that is not there stops the step as `identity.not_found`, and not as a read that failed.
        if shape and shape.single and any(references(spec.path)) and "404" not in spec.empty:
            layout.empty.append("404")

    async def _records(self, name: str, bindings: Bindings) -> list[Cell]:
        beside = self._layouts[name].beside
        earlier = dict(beside)
        beside.clear()  # So that each member is seen again, with the value that it has now.
        try:
            while True:
                spec, loose = self._spec(name), _Loose()
                try:
                    await self._reader(spec.kind).read(spec.under_version_2(), bindings, loose)
                    return loose.records
                except Unexplained as refusal:
                    if refusal.members.keys() <= beside.keys():
                        raise
                    beside |= {path: [cell] for path, cell in refusal.members.items()}
        finally:
            beside |= {path: [*cells, *beside.get(path, ())] for path, cells in earlier.items()}

    def _spec(self, name: str) -> Any:
        return self._build(self.settings()).reads[name]

    def _reader(self, kind: str) -> Reader[Any]:
        if kind not in self._readers:
            self._readers[kind] = (_FirstPage if kind == "rest" else reader_for(kind))(self._access)
        return self._readers[kind]

    async def aclose(self) -> None:
        await self._reads.aclose()
        for reader in self._readers.values():
            await reader.aclose()
