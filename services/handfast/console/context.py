"""What the console's pages work with."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from handfast.console.batch_runner import BatchRunner
from handfast.console.signin import SignIns, Visit
from handfast.contracts.refusal import Refusal
from handfast.events.log.store import Unavailable
from handfast.operations.runs.index import RunIndex
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.opening import OpenedRuns
from handfast.operations.session import Client
from handfast.services.lookout.lookout import Lookout
from handfast.services.runtime.node import Node

_PAUSE_S = 0.5


@dataclass
class ConsoleContext:
    client: Client
    node: Node
    index: RunIndex
    indexer: Indexer
    lookout: Lookout
    sign_ins: SignIns = field(init=False)
    batches: BatchRunner = field(init=False)
    _opened: dict[str, OpenedRuns] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.sign_ins = SignIns(self.node)
        self.batches = BatchRunner(self.client, self.node, self.sign_ins)

    @property
    def log_is_down(self) -> bool:
        return not self.node.follower.in_touch

    def opened_for(self, visit: Visit) -> OpenedRuns:
        if visit.key.id not in self._opened:
            self._opened[visit.key.id] = OpenedRuns(self.index, visit.person)
        return self._opened[visit.key.id]

    async def keep_opening(self) -> None:
        """Values are in memory only for those who are signed in."""
        while True:
            visits = {visit.key.id: visit for visit in self.sign_ins.current()}
            self._opened = {key_id: opened for key_id, opened in self._opened.items() if key_id in visits}
            busy = False
            with suppress(Unavailable, Refusal):
                for visit in visits.values():
                    busy |= await self.opened_for(visit).advance()
            await asyncio.sleep(0 if busy else _PAUSE_S)
