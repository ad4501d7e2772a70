"""What an `http` action and a `rest` read both declare: one request, and how its values are filled in."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple, Self
from urllib.parse import quote, unquote, urlencode

from pydantic import Field, model_validator

from handfast.contracts.capability.reads import UrlPath
from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model
from handfast.contracts.templates import queries, xml
from handfast.contracts.templates.queries import Language, Use
from handfast.contracts.templates.text import (
    FOR_EACH,
    ITEM,
    Bindings,
    JsonTemplate,
    Template,
    parts,
    references,
    unsafe,
)
from handfast.contracts.templates.xml import Element, XmlTemplate
from handfast.contracts.values.records import Cell, dump_exact

_PROSE = re.compile(r"(?i)body|comments?|content|description|message|msg|notes?|reason|subject|text|title")


class Body(NamedTuple):
    media_type: str
    content: bytes | None  # None for a form, which is encoded only once a session has added its CSRF token.
    fields: tuple[tuple[str, str], ...]  # Its scalars by name, such as the size of a page.

    @property
    def arguments(self) -> dict[str, Any]:
        return {"data": dict(self.fields)} if self.content is None else {"content": self.content}


def json_body(cell: Cell) -> Body:
    return Body("application/json", dump_exact(cell), tuple((name, str(item)) for name, item in members(cell)))


def with_query(path: str, params: Mapping[str, str]) -> str:
    """A space is %20 and not `+`, which OData takes for a plus sign."""
    return f"{path}?{urlencode(params, quote_via=quote, safe='$')}" if params else path


def members(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each scalar of a JSON tree, with the name of the member that holds it."""
    if isinstance(tree, list):
        for item in tree:
            yield from members(item, name)
    elif isinstance(tree, Mapping) and tree.keys() == {FOR_EACH, ITEM}:
        yield from members(tree[ITEM], name)
    elif isinstance(tree, Mapping):
        for inner, item in tree.items():
            yield from members(item, inner)
    elif tree is not None:
        yield name, tree


class HttpRequest(Model):
    body_use: ClassVar[Use]

    method: str
    path: UrlPath
    params: dict[str, Template] = {}
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Template] = {}
    body: JsonTemplate = Field(None, alias="json")
    form: dict[str, Template] | None = None
    xml: XmlTemplate | None = None
    quoting: dict[str, Language] = {}  # The language of a parameter, a header, a member of the body, or `path`.

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if sum(body is not None for body in (self.body, self.form, self.xml)) > 1:
            raise ValueError("give only one of `json`, `form` and `xml`")
        for name in self.quoting.keys() - {
            "path",
            *self.params,
            *self.headers,
            *(name for name, _ in self.body_fields()),
        }:
            raise Misplaced(
                ("quoting", name), "it should be `path`, or a name under `params` or `headers`, or in the body"
            )
        return self

    @property
    def has_body(self) -> bool:
        return any(body is not None for body in (self.body, self.form, self.xml))

    @property
    def document(self) -> Element | None:
        return None if self.xml is None else xml.parse(self.xml)

    def body_fields(self) -> Iterator[tuple[str, str]]:
        return self.document.fields() if self.document else members([self.body, self.form])

    def request_references(self) -> Iterator[str]:
        yield from references([self.path, *self.params.values(), *self.headers.values(), self.body])
        yield from self.document.references() if self.document else references([*(self.form or {}).values()])

    def may_be(self, other: "HttpRequest") -> bool:
        """Whether this request could reach what the other does. In SOAP, the operation is part of the address."""
        if (ours := self._soap_operation()) and (theirs := other._soap_operation()) and ours.isdisjoint(theirs):
            return False
        pattern = "[^/]+".join(map(re.escape, _route(self.path).split("\0")))
        return self.method == other.method and bool(re.fullmatch(pattern, _route(other.path)))

    def filled_target(self, bindings: Bindings, replaced: Mapping[str, str] = {}) -> str:
        """The path and its query."""
        bindings.url_path(self.path)  # Refuses a value that would climb the path.
        path = queries.fill(bindings, "path", self.path, "path", self.quoting.get("path"), partial(quote, safe=""))
        params: dict[str, str] = {}
        for name, template in self.params.items():  # An action's may pick records, as a read's do, or be saved.
            params |= self._fields(bindings, {name: template}, self.body_use if _PROSE.fullmatch(name) else "search")
        return with_query(path, params | dict(replaced))

    def filled_headers(self, bindings: Bindings) -> dict[str, str]:
        headers = self._fields(bindings, self.headers, "saved")
        for name, text in headers.items():
            if not (text.isascii() and text.isprintable()) or text != text.strip():
                cause = f"The value for the header {name} has a character that a header cannot carry."
                raise unsafe(cause, "Correct the value, or send it in the body.")
        return headers

    def filled_body(self, bindings: Bindings, replaced: Mapping[str, Cell] = {}) -> Body | None:
        """`replaced` sets members by their dotted paths, or XML elements and attributes by their names."""
        texts = {name: str(cell) for name, cell in replaced.items()}
        if document := self.document:
            written = f'<?xml version="1.0" encoding="utf-8"?>{document.written(bindings, self._xml_text, texts)}'
            return Body(document.media_type, written.encode(), (*document.fields(), *texts.items()))
        if self.form is not None:
            fields = self._fields(bindings, self.form, self.body_use) | texts
            return Body("application/x-www-form-urlencoded", None, tuple(fields.items()))
        if self.body is None:
            return None
        cell = bindings.json(self.body, self._body_text)
        for path, member in replaced.items():
            cell = _with(cell, path, member)
        return json_body(cell)

    def _soap_operation(self) -> set[str]:
        """Its names. Some servers go by the element in the body, and some by the SOAPAction header."""
        if not (element := self.document and self.document.soap_operation):
            return set()
        return {element, *(text.strip('"') for name, text in self.headers.items() if name.lower() == "soapaction")} - {
            ""
        }

    def _fields(self, bindings: Bindings, templates: Mapping[str, str], use: Use) -> dict[str, str]:
        return {
            name: queries.fill(bindings, name, template, use, self.quoting.get(name))
            for name, template in templates.items()
            if not bindings.left_out(template)
        }

    def _body_text(self, bindings: Bindings, name: str, template: str) -> str:
        return queries.fill(bindings, name, template, self.body_use, self.quoting.get(name))

    def _xml_text(self, bindings: Bindings, name: str, template: str) -> str:
        """A document that travels as text inside another is parsed in its turn."""
        language = self.quoting.get(name, "xml" if queries.is_markup(template) else None)
        return queries.fill(bindings, name, template, self.body_use, language)


def _route(path: str) -> str:
    """One spelling for the paths that a server may take for the same, with a NUL for each value."""
    outline = "".join(unquote(part).casefold() if isinstance(part, str) else "\0" for part in parts(path))
    segments: list[str] = []
    for segment in outline.split("/"):
        segments = segments[:-1] if segment == ".." else segments if segment in ("", ".") else [*segments, segment]
    return "/".join(segments)


def _with(cell: Cell, path: str, member: Cell) -> Cell:
    name, _, rest = path.partition(".")
    if isinstance(cell, list) and name.isdecimal():
        changed = _with(cell[int(name)], rest, member) if rest else member
        return [changed if at == int(name) else item for at, item in enumerate(cell)]
    holder = cell if isinstance(cell, dict) else {}
    return holder | ({path: member} if path in holder or not rest else {name: _with(holder.get(name), rest, member)})
