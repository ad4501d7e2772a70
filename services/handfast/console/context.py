"""What the console's pages work with."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from handfast.console.search import ValueSearch
from handfast.console.signin import SignIns
from handfast.contracts.keys import PrivateKey
from handfast.events.log.bodies import Finding
from handfast.operations.runs.index import RunIndex
from handfast.operations.runs.indexer import Indexer
from handfast.services.runtime.node import Node
from handfast.services.site.config import Settings


class Filled(NamedTuple):
    """What every form of a decision carries."""

    note: str = ""
    revision: str | None = None  # Of the run, as the form's page showed it.


class Decisions(Protocol):
    """The operations that the commands use too. Each signs with the key that it is given, or raises `Refusal`."""

    async def approve(self, key: PrivateKey, run_id: str, step: str, question: str, form: Filled) -> None: ...

    async def decline(self, key: PrivateKey, run_id: str, step: str, question: str, form: Filled) -> None: ...

    async def reconcile(
        self, key: PrivateKey, run_id: str, step: str, finding: Finding, executor_stopped: bool, form: Filled
    ) -> None: ...

    async def cancel(self, key: PrivateKey, run_id: str, form: Filled) -> None: ...

    async def resume(self, key: PrivateKey, run_id: str, form: Filled) -> str:
        """Returns the id of the run that goes on."""

    def unserved(self) -> bool:
        """Whether it is known that no `serve` is running."""


@dataclass
class ConsoleContext:
    node: Node
    settings: Settings
    index: RunIndex
    indexer: Indexer
    decisions: Decisions
    sign_ins: SignIns = field(init=False)
    search: ValueSearch = field(init=False)

    def __post_init__(self) -> None:
        self.sign_ins = SignIns(self.node)
        self.search = ValueSearch(self.index, self.sign_ins)
