"""An XML reply as cells, so that paths and comparisons work on it as they do on JSON."""

import re
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from handfast.contracts.values.records import Cell, unreadable

TEXT = "#text"

_SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"
_FAULT = re.compile(rb"<([\w.-]+:)?Body\b[^<>]*>\s*<([\w.-]+:)?Fault[\s/>]")


def is_soap_fault(data: bytes) -> bool:
    """It needs only the start of the reply."""
    return bool(_FAULT.search(data))


def load_xml(data: bytes, charset: str | None = None) -> Cell:
    """`charset` is the Content-Type's, which outranks the document's own (RFC 7303)."""
    try:
        parser = DefusedXMLParser(encoding=charset, forbid_dtd=True)
        parser.feed(data)
        root = parser.close()
        return {_local(root.tag): _cell(root)}
    except ParseError as error:
        problem = f"it is not XML, from line {error.position[0]}, column {error.position[1] + 1}"
    except DefusedXmlException:
        problem = "its XML has a DOCTYPE, whose entities are never expanded"
    except (LookupError, ValueError, RecursionError):
        problem = "its XML nests too deeply, or is in an encoding that is not supported"
    raise unreadable("read.malformed", problem)


def _cell(element: Element) -> Cell:
    if element.get(f"{_SCHEMA_INSTANCE}nil") in ("true", "1"):
        return None
    found: dict[str, list[Cell]] = {}
    for name, text in element.attrib.items():
        if not name.startswith(_SCHEMA_INSTANCE):
            found.setdefault(f"@{_local(name)}", []).append(text)
    for child in element:
        found.setdefault(_local(child.tag), []).append(_cell(child))
    text = "".join(filter(None, [element.text, *(child.tail for child in element)]))
    if not found:
        return text
    if text.strip():
        found[TEXT] = [text]
    return {name: cells[0] if len(cells) == 1 else cells for name, cells in found.items()}


def _local(name: str) -> str:
    """A server is free to change its prefixes, so names are compared without them."""
    return name.rpartition("}")[2]
