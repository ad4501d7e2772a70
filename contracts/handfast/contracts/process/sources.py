"""Which tables and endpoints a capability reads and writes, as far as its text shows."""

import re

from handfast.contracts.capability.actions import SqlAction
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.reads import ReadSpec, SqlRead

_PART = r"""(?:\w+|"[^"]+"|`[^`]+`)"""
_TABLE = rf"(?:{_PART}\.)*({_PART})"
_ALIASED = rf"(?:{_PART}\.)*{_PART}(?:\s+(?:as\s+)?\w+)?"
_NOT_CODE = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_READ = re.compile(rf"\b(?:from|join)\s+(?=((?:{_ALIASED}\s*,\s*)*{_TABLE}))", re.IGNORECASE)
_WRITTEN = re.compile(
    rf"^\s*(?:(?:insert|replace|merge)\b[\w\s]*?\binto|update(?:\s+(?:or\s+\w+|only|ignore))?|delete\s+from)\s+{_TABLE}",
    re.IGNORECASE,
)


def read_by(read: ReadSpec) -> set[str]:
    if isinstance(read, SqlRead):
        listed = (item for found in _READ.finditer(_NOT_CODE.sub(" ", read.query)) for item in found[1].split(","))
        return {_plain(table[1]) for item in listed if (table := re.match(_TABLE, item.strip()))}
    place = getattr(read, "resource", None) or getattr(read, "path", None) or read.kind
    # `/invoices` and `/invoices/{id}` hold the same records.
    return {re.sub(r"(/\{\})*/?$", "", re.sub(r"\{[^{}]*\}", "{}", str(place).partition("?")[0]))}


def written_by(action: SqlAction) -> set[str]:
    found = (_WRITTEN.match(_NOT_CODE.sub(" ", statement.query)) for statement in action.query)
    return {_plain(table[1]) for table in found if table}


def all_read_by(capability: Capability) -> set[str]:
    return {source for read in capability.reads.values() for source in read_by(read)}


def changed_by(capability: Capability) -> set[str]:
    """What its effects' reads cover. A Flow bundle has no effects of its own, so all its reads count."""
    reads = [capability.reads[effect.read] for effect in capability.effects.values()] or capability.reads.values()
    shown = {source for read in reads for source in read_by(read)} if capability.saves else set()
    return shown | (written_by(capability.action) if isinstance(capability.action, SqlAction) else set())


def _plain(name: str) -> str:
    return name.strip('"`').lower()
