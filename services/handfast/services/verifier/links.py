"""The Link header, by RFC 8288. A URL may hold a semicolon, and `rel` several words."""

import re
from collections.abc import Iterable

from handfast.contracts.values.records import Cell, Record

_PARAMETER = re.compile(r'\s*;\s*([^\s=;,]*)\s*(?:=\s*("(?:[^"\\]|\\.)*"|[^;,"]*))?')
_LINK = re.compile(rf"[\s,]*<([^<>]*)>((?>{_PARAMETER.pattern})*+)\s*(?:,[\s,]*|$)")
_REGISTRY = "http://www.iana.org/assignments/relation/"
UNCLEAR = True  # In place of a target: it says that there is such a page, and cannot be followed.


def in_header(header: str) -> Record:
    """Each relation's target."""
    links: list[tuple[str, Cell]] = []
    at = 0
    while link := _LINK.match(header, at):
        # Reversed, since only the first of two parameters of one name counts.
        given = {name.lower(): text.strip("\"' ") for name, text in reversed(_PARAMETER.findall(link[2]))}
        links.append((given.get("rel", ""), UNCLEAR if given.get("anchor") else link[1].strip()))
        at = link.end()
    if "next" in header[at:].lower():
        links.append(("next", UNCLEAR))
    return by_relation(links)


def by_relation(links: Iterable[tuple[str, Cell]]) -> Record:
    found: Record = {}
    for relations, target in links:
        for relation in relations.lower().replace(_REGISTRY, "").replace(",", " ").split():
            found[relation] = target if found.get(relation, target) == target else UNCLEAR
    return found
