"""What a kind of read must provide."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from handfast.contracts.capability.reads import ReadSpec
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import Table
from handfast.services.site.access import Access
from handfast.services.site.kinds import READS_GROUP, implementation

READERS = {
    "fhir": "handfast.services.verifier.fhir:FhirReader",
    "file": "handfast.services.verifier.files:FileReader",
    "graphql": "handfast.services.verifier.graphql:GraphqlReader",
    "mail": "handfast.services.verifier.mail:MailReader",
    "rest": "handfast.services.verifier.rest:RestReader",
    "sql": "handfast.services.verifier.sql:SqlReader",
    "ui_readback": "handfast.services.verifier.screen:ScreenReader",
}

S = TypeVar("S", bound=ReadSpec)


class Reader(ABC, Generic[S]):
    """Takes one kind of read from one system."""

    spec: ClassVar[type[ReadSpec]]
    concurrency: ClassVar[int] = 16  # Unless the system's `read` sets its own.

    def __init__(self, access: Access) -> None:
        self.access = access

    async def start(self) -> None:
        """Get ready, outside a read's time limit. It is called before every read."""

    @abstractmethod
    async def read(self, spec: S, bindings: Bindings, table: Table) -> None:
        """Add every record to the table, or raise. Returning says that these are all there are.

        Raise `unreadable(...)` with words that hold no value, or `unavailable(...)` if the failure can pass.
        The verifier cancels a read at the system's `timeout`, and takes any other exception for a failed read too.
        """

    async def aclose(self) -> None:
        """Let go of connections."""


def reader_for(kind: str) -> type[Reader[Any]]:
    found: type[Reader[Any]] = implementation(READS_GROUP, READERS, kind)
    return found
