"""An XML request's template. It is parsed before it is filled in, so no value can become markup."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator

from handfast.contracts.templates.text import FOR_EACH, Bindings, Fill, references, unsafe, within

_SOAP_TYPES = {
    "http://schemas.xmlsoap.org/soap/envelope/": "text/xml",
    "http://www.w3.org/2003/05/soap-envelope": "application/soap+xml",
}
NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Element(NamedTuple):
    tag: str  # As written, with its prefix.
    namespace: str | None
    attributes: Mapping[str, str]
    content: tuple["Element | str", ...]
    repeated: str | None  # The list parameter that its `for_each` attribute names.

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]

    @property
    def children(self) -> list["Element"]:
        return [item for item in self.content if isinstance(item, Element)]

    @property
    def text(self) -> str:
        return "".join(item for item in self.content if isinstance(item, str))

    @property
    def media_type(self) -> str:
        return f"{_SOAP_TYPES.get(self.namespace or '', 'application/xml')}; charset=utf-8"

    @property
    def soap_operation(self) -> str | None:
        """The name of the first element in a SOAP envelope's body."""
        bodies = [child for child in self.children if child.name == "Body" and self.namespace in _SOAP_TYPES]
        return next((child.name for body in bodies for child in body.children), None)

    def fields(self) -> Iterator[tuple[str, str]]:
        """The name and template of each attribute, and of each element that holds no other."""
        yield from self.attributes.items()
        if not self.children:
            yield self.name, self.text
        for child in self.children:
            yield from child.fields()

    def references(self) -> Iterator[str]:
        own = references([*self.attributes.values(), self.text])
        return within(self.repeated, [*own, *(name for child in self.children for name in child.references())])

    def written(self, bindings: Bindings, fill: Fill, replaced: Mapping[str, str]) -> str:
        """`replaced` gives other text, by name. Whatever is only an absent optional parameter is left out."""
        from xml.sax.saxutils import escape, quoteattr

        def text(each: Bindings, name: str, template: str) -> str:
            filled = replaced[name] if name in replaced else fill(each, name, template)
            if NOT_XML.search(filled):
                raise unsafe(f"The value for `{name}` has a character that XML cannot carry.")
            return filled

        def once(each: Bindings) -> str:
            attributes = "".join(
                f" {name}={quoteattr(text(each, name, template))}"
                for name, template in self.attributes.items()
                if not each.left_out(template)
            )
            if not self.children and each.left_out(self.text):
                return ""
            content = "".join(
                item.written(each, fill, replaced)
                if isinstance(item, Element)
                else escape(text(each, self.name, item), {"\r": "&#13;"})  # A parser would make it a line feed.
                for item in (self.content if self.children else [self.text])
            )
            return f"<{self.tag}{attributes}>{content}</{self.tag}>"

        return "".join(map(once, bindings.each(self.repeated)))


@lru_cache(maxsize=256)
def parse(template: str) -> Element:
    from xml.parsers.expat import ErrorString, ExpatError  # These are slow to import, and few templates are XML.

    from defusedxml import DefusedXmlException, minidom

    try:
        root = _element(minidom.parseString(template.lstrip(), forbid_dtd=True).documentElement)
    except ExpatError as error:
        raise ValueError(f"it is not XML: {ErrorString(error.code)}, in its line {error.lineno}") from None
    except DefusedXmlException:
        raise ValueError("it may not have a DOCTYPE") from None
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    if root.repeated:
        raise ValueError("its outermost element cannot be repeated")
    return root


def _element(node: Any) -> Element:
    attributes = dict(node.attributes.items())
    repeated = attributes.pop(FOR_EACH, None)
    content = tuple(
        _element(child) if child.nodeType == child.ELEMENT_NODE else child.data
        for child in node.childNodes
        if child.nodeType in (child.ELEMENT_NODE, child.TEXT_NODE, child.CDATA_SECTION_NODE)
    )
    return Element(node.tagName, node.namespaceURI, attributes, content, repeated)


def _well_formed(template: str) -> str:
    list(parse(template).references())
    return template


XmlTemplate = Annotated[str, AfterValidator(_well_formed)]
