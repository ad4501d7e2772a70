"""What the console's pages work with."""

from dataclasses import dataclass, field

from handfast.console.search import ValueSearch
from handfast.console.signin import SignIns
from handfast.operations.runs.index import RunIndex
from handfast.operations.runs.indexer import Indexer
from handfast.operations.session import Client
from handfast.services.runtime.node import Node


@dataclass
class ConsoleContext:
    client: Client
    node: Node
    index: RunIndex
    indexer: Indexer
    sign_ins: SignIns = field(init=False)
    search: ValueSearch = field(init=False)

    def __post_init__(self) -> None:
        self.sign_ins = SignIns(self.node)
        self.search = ValueSearch(self.index, self.sign_ins)
