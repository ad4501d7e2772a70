"""What a plug-in imports to add a kind of read or action. See docs/author/plugins.md."""

from handfast.contracts.capability.actions import ActionSpec, Meaning
from handfast.contracts.capability.reads import ReadSpec
from handfast.contracts.refusal import Refusal, Transient
from handfast.contracts.templates.text import Bindings, Template
from handfast.contracts.values.records import Table, cell_of, unavailable, unreadable
from handfast.services.executor.sender import Report, Sender
from handfast.services.verifier.reader import Reader

__all__ = [
    "ActionSpec",
    "Bindings",
    "Meaning",
    "ReadSpec",
    "Reader",
    "Refusal",
    "Report",
    "Sender",
    "Table",
    "Template",
    "Transient",
    "cell_of",
    "unavailable",
    "unreadable",
]
