"""What qualification must show of a capability's reads, beyond that its cases pass."""

from collections.abc import Collection, Container

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.http_reads import HttpRead, RestRead
from handfast.contracts.flow.capability import FlowCapability
from handfast.contracts.templates.text import Bindings


def posted(capability: Capability) -> list[str]:
    """The reads that could be saves. Each must be taken twice with no save between, and show no change."""
    return [name for name, read in capability.reads.items() if isinstance(read, RestRead) and read.method == "POST"]


def why_not_repeatable(capability: Capability, *, unchanged: bool | None) -> str | None:
    """None if a trial that saved nothing found every read as it was. `unchanged` is None if it could not tell."""
    names = " and ".join(f"`{name}`" for name in posted(capability))
    if unchanged is None:
        return f"The POST read {names} could not be taken twice."
    changed = f"The records changed when the POST read {names} was taken twice, with no save between, so it may write."
    return None if unchanged else changed


def may_be_empty(capability: Capability) -> set[str]:
    """With a wrong path, these would find no records for ever. Each must be seen to return one."""
    return {name for name, read in capability.reads.items() if isinstance(read, HttpRead) and read.empty}


def shown_by_success(capability: Capability, confirmed: Bindings) -> set[str]:
    """The reads that must have returned a record, for this step to be VERIFIED."""
    if isinstance(capability, FlowCapability):
        return set(capability.reads if any(effect.expected_count for effect in capability.workflow.effects) else ())
    effects = capability.effects.values()
    saved = {effect.read for effect in effects if effect.count.least and confirmed.each(effect.for_each)}
    return saved | capability.identity.keys()


def never_returned_a_record(names: Collection[str]) -> list[str]:
    remedy = "Check its path and `records`, and add a case in which it finds one."
    return [f"The read `{name}` has `empty`, and returned no record in any trial. {remedy}" for name in sorted(names)]


def facts_not_given(capability: Capability, given: Container[str]) -> str | None:
    """An API may leave an empty field out, so only the author can tell that from a look-up's misspelt path."""
    if not (paths := [path for fact, path in capability.facts.items() if fact not in given]):
        return None
    return f"No value was seen for {', '.join(paths)}. A `when` takes a misspelt field for an empty one, so check each."
