"""How many runs stand now, each with its continuations, without reading each from the log."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from handfast.contracts.outcomes import Outcome
from handfast.events.views.attention import REPLACED
from handfast.operations.archives.reading import archived_line
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.statuses import RunStatus, open_index, status_of, status_of_archived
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
    is_archived: bool = False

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
    wanted = sorted(origins)  # Neighbours are in one shard of the archive's catalogue.
    with open_index(client) as index:
        await Indexer(index, host.node.follower, host.store).catch_up()
        now = {origin: Standing(run_id, state, text) for origin, run_id, state, text in index.latest_of(wanted)}
    for origin in wanted if host.node.ledger.archive else ():
        if origin not in now and (line := await archived_line(host.node, origin)):
            summary = line[-1].summary
            assert summary is not None
            closed = summary.closure and ("replaced" if summary.closure.startswith(REPLACED) else "closed")
            status = await status_of_archived(host.node, line[-1])
            now[origin] = Standing(status.run_id, closed or summary.outcome, status.model_dump_json(), True)
    return now
