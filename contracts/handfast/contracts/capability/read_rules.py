"""What a capability may not ask of its reads' `only` and `stored_as`."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING

from handfast.contracts.capability.effects import Fields, comparison, without_items
from handfast.contracts.documents import Misplaced
from handfast.contracts.templates.text import TEXT, Reference, parts, references, root
from handfast.contracts.values.stored_as import StoredAs

if TYPE_CHECKING:
    from handfast.contracts.capability.definition import Capability

_LOOSE = ("single_spaced", "zero_padded", "unicode", "unaccented", "line_ends", "uuid", "without")


def check_read_rules(capability: "Capability") -> None:
    for read, path in _named_fields(capability):
        if capability.reads[read].leaves_out(path):
            raise Misplaced(("reads", read, "only"), f"it leaves out {path}, which the capability names")
    _check_spelling(capability)
    for param, rule in _rules(capability):
        _check_scope(capability, param, rule.zero_padded, rule.date or rule.zone)


def has_loose_scope(capability: "Capability") -> bool:
    in_scope = set(references(capability.scope))
    return any(param in in_scope and getattr(rule, name) for param, rule in _rules(capability) for name in _LOOSE)


def _check_spelling(capability: "Capability") -> None:
    """A rule under a misspelt name would do nothing, and the save that it was to stop would be made twice."""
    for read, spec in capability.reads.items():
        paths = {path for name, fields in _compared(capability) if name == read for path in fields}
        named = paths | set(map(without_items, paths)) | set(spec.key)
        for stated in spec.stored_as.keys() - named:
            if meant := get_close_matches(stated, sorted(paths - spec.stored_as.keys()), n=1, cutoff=0.8):
                raise Misplaced(("reads", read, "stored_as", stated), f"nothing compares it; did you mean {meant[0]}?")


def _rules(capability: "Capability") -> Iterator[tuple[str, StoredAs]]:
    """Each name that is compared with a field under a rule."""
    for read, fields in _compared(capability):
        table = capability.reads[read].table()
        for path, template in fields.items():
            if rule := comparison(table, path).rule:
                yield from ((name.removesuffix(f".{TEXT}"), rule) for name in references(template))


def _compared(capability: "Capability") -> Iterator[tuple[str, Fields]]:
    yield from capability.identity.items()
    for effect in capability.effects.values():
        yield from ((effect.read, fields) for fields in (effect.match, effect.expect, effect.add, effect.subtract))


def _named_fields(capability: "Capability") -> Iterator[tuple[str, str]]:
    """Each as its read and its path."""
    compared = list(_compared(capability))
    yield from ((read, path) for read, fields in compared for path in fields)
    yield from ((effect.read, path) for effect in capability.effects.values() for path in effect.assigned)
    yield from ((root(source), source.partition(".")[2]) for source in capability.facts.values())
    read_of = {name: effect.read for name, effect in capability.effects.items()}
    read_of |= {name: name for name in capability.identity}
    names = [*capability.action.references(), *references([list(fields.values()) for _, fields in compared])]
    for name in (*names, *(name for read in capability.reads.values() for name in read.references())):
        record, _, path = name.partition(".")
        if path and record in read_of and not capability.is_input(name):
            yield read_of[record], path


def _check_scope(capability: "Capability", param: str, zero_padded: bool, dated: str | None) -> None:
    """A scope is compared as one text, in which two spellings of this parameter must come out the same."""
    before = ""
    for part in parts(capability.scope or ""):
        if part == Reference(param) and capability.params[param].type == "text":
            if dated:
                raise Misplaced(("scope",), f"{{{param}}} is stored as a date, so declare it a date or a datetime")
            if zero_padded and re.search(r"[0-9][\W_]*$", before):
                problem = f"{{{param}}} is zero-padded, so put it first or after a word, as in `no {{{param}}}`"
                raise Misplaced(("scope",), problem)
        before += part if isinstance(part, str) else "0"  # Any value may end in a digit.
