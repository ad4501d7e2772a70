"""How many runs stand now, each with its continuations, without reading each from the log."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from handfast.contracts.outcomes import Outcome
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.statuses import RunStatus, open_index, status_of
from handfast.operations.session import Client
from handfast.services.runtime.node import Node

if TYPE_CHECKING:
    from handfast.services.host import Host

_FINISHED = (Outcome.VERIFIED, Outcome.COMPLETED_UNVERIFIED)


class Standing(NamedTuple):
    """The latest run of a line of continuations."""

    run_id: str
    state: str  # As the list of runs has it.
    document: str

    @property
    def is_finished(self) -> bool:
        return self.state in _FINISHED or self.is_closed

    @property
    def is_closed(self) -> bool:
        return self.state in ("closed", "replaced")

    def status(self, node: Node) -> RunStatus:
        live = node.ledger.live_run(self.run_id)
        return status_of(node, live) if live else RunStatus.model_validate_json(self.document)


async def standings(client: Client, host: "Host", origins: Iterable[str]) -> dict[str, Standing]:
    """By each line's first run, if the log holds that."""
    with open_index(client) as index:
        await Indexer(index, host.node.follower, host.store).catch_up()
        return {origin: Standing(*found) for origin, *found in index.latest_of(origins)}
