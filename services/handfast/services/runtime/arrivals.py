"""Appending with no acknowledgement. The feed brings whichever entry holds the slot, and that is answer enough."""

import asyncio

from handfast.events.log.bodies import Acted, BaselineTaken, Body, Checked, Permitted, ReceiptSigned
from handfast.events.log.signing import Entry
from handfast.events.log.slots import Address
from handfast.events.log.store import Unavailable
from handfast.events.run.ledger import Applied
from handfast.services.runtime.follower import Follower

# Never a claim: only the server's acknowledgement promises that it is on disk before the action is sent.
ROUTINE = (Permitted, BaselineTaken, Acted, Checked, ReceiptSigned)
_ARRIVES_WITHIN_S = 1.0


class Arrivals:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._awaited: dict[Address | None, asyncio.Future[int]] = {}

    def will_tell(self, address: Address, body: Body) -> bool:
        """Whether this event may go unacknowledged, and its slot's holder is yet to arrive."""
        run = self._follower.ledger.live_run(address.run) if isinstance(body, ROUTINE) else None
        return run is not None and address not in run.taken and address not in self._awaited

    async def append(self, address: Address, entry: Entry) -> int:
        """As `Store.append`. A refusal looks like any silence, so the next try must ask for an acknowledgement."""
        if self._on_applied not in self._follower.listeners:  # Not sooner: a person gets a new node for each call.
            self._follower.listeners.append(self._on_applied)
        arrival = self._awaited[address] = asyncio.Future[int]()
        try:
            await self._follower.store.send(entry)
            async with asyncio.timeout(_ARRIVES_WITHIN_S):
                return await arrival
        except TimeoutError:
            raise Unavailable("an entry did not come back") from None
        finally:
            del self._awaited[address]

    def _on_applied(self, applied: Applied) -> None:
        if (arrival := self._awaited.get(applied.result.address)) and not arrival.done():
            arrival.set_result(applied.result.seq)
