"""Finding pieces of work by their values."""

import logging
from datetime import date, datetime

from pydantic import Field

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.operations.runs.index import STATES, RunIndex, Wanted
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.opening import OpenedRuns
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.runs.searchable import Known
from handfast.operations.runs.statuses import open_index
from handfast.operations.session import Client, Session
from handfast.services.nats.batches import batch_events, find_batch, manifest_of

MAX_SEARCH_CHARACTERS = 200
_MOST_RESULTS = 10_000

logger = logging.getLogger("handfast")


class Work(Model):
    """A run with its continuations, as it stands now. `title` and `summary` are values: show them, and log neither."""

    run_id: str  # Of the latest.
    runs: tuple[str, ...]  # Oldest first.
    name: str
    state: str
    started_at: datetime
    batch: str | None
    erased: bool
    title: str | None = Field(repr=False)
    summary: dict[str, str] | None = Field(repr=False)  # Its first inputs, by label. None if the key cannot open them.


async def search(
    session: Session,
    words: str = "",
    *,
    state: str | None = None,
    process: str | None = None,
    batch: str | None = None,
    since: date | None = None,
    until: date | None = None,
    limit: int = 50,
    person: Person = None,
) -> list[Work]:
    """The newest pieces of work that hold all these words among their inputs and confirmed facts.

    Order, case and accents do not matter. `since` and `until` are the first and last day of their start.
    """
    if len(words) > MAX_SEARCH_CHARACTERS or not 0 < limit <= _MOST_RESULTS:
        cause = f"A search has at most {MAX_SEARCH_CHARACTERS} characters, and gives 1 to {_MOST_RESULTS:,} results."
        raise Refusal("usage", cause, "Narrow it.")
    if state not in (None, *STATES):
        raise Refusal("usage", f"There is no state {str(state)[:32]!r}.", f"Use one of {', '.join(STATES)}.")
    client = Client.of(session)
    async with client.open_log() as host:
        with open_index(client) as index:
            await Indexer(index, host.node.follower, host.store).catch_up()
            opened = OpenedRuns(index, acting_as(host.node, person))
            if words.strip():
                await opened.catch_up()
                if opened.hides_work:
                    logger.warning("Some work is hidden from your key, and was not searched. Ask for `keys share`.")
            wanted = Wanted(words, state or "", process or "", await origins_in(client, batch), since, until)
            return (await find_work(index, opened, wanted, limit))[0]


async def has_archived(session: Session) -> bool:
    """If so, work that no list or search shows may have been done all the same."""
    async with Client.of(session).open_log() as host:
        return host.node.ledger.archived_through > 0


async def origins_in(client: Client, batch: str | None) -> set[str] | None:
    """The first run of each of a batch's rows, whichever copy of its file started that."""
    if not batch:
        return None
    async with client.open_log(fresh=False) as host:
        return (await manifest_of(host.node, find_batch(await batch_events(host.node, host.store), batch))).runs


async def find_work(index: RunIndex, opened: OpenedRuns, wanted: Wanted, limit: int) -> tuple[list[Work], int | None]:
    """Also the `before` that gives the next ones, if there are more."""
    rows = index.search(wanted, limit + 1, opened.holds)
    known = await opened.known(rows[:limit])
    found = [
        Work(
            run_id=row.id,
            runs=tuple(row.ids.split()),
            name=row.name,
            state=row.state,
            started_at=datetime.fromisoformat(row.started_at),
            batch=row.batch,
            erased=row.erased,
            title=(values := known.get(row.seq, Known())).title,
            summary=values.summary,
        )
        for row in rows[:limit]
    ]
    return found, rows[limit - 1].first if len(rows) > limit else None
