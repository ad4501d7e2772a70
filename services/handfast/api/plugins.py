"""What a plug-in imports to add a kind of read or action. See docs/plugins.md."""

from handfast.contracts.capability.actions import ActionSpec
from handfast.contracts.capability.reads import ReadSpec
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings, Template
from handfast.contracts.values.records import Table, cell_of, unreadable
from handfast.services.executor.sender import Report, Sender
from handfast.services.verifier.reader import Reader

__all__ = [
    "ActionSpec",
    "Bindings",
    "ReadSpec",
    "Reader",
    "Refusal",
    "Report",
    "Sender",
    "Table",
    "Template",
    "cell_of",
    "unreadable",
]
