"""How much more the log can hold. The last of it is kept for open runs, and for the event that `archive` must log."""

import asyncio
import logging
import math
import shutil
import time
from contextlib import suppress
from typing import NamedTuple

import nats.errors

from handfast.contracts.refusal import NoRoom
from handfast.events.views.troubles import Trouble
from handfast.services.nats.bus import Bus
from handfast.services.site.config import Settings

MEASURED_EVERY_S = 5.0
_WHILE_UNKNOWN_EVERY_S = 60  # The server logs each question that a login may not ask.
_SUBMITTER_WAITS_S = 1
_OTHER_NODES_WITHIN_S = 0.3  # One may be down.

logger = logging.getLogger("handfast")


class Room(NamedTuple):
    place: str
    size: int
    left: int

    @property
    def for_new_runs(self) -> int:
        return self.left - min(self.size // 20, 256 << 20)

    @property
    def trouble(self) -> Trouble | None:
        if self.for_new_runs <= 0:
            cause = f"The log's disk is full, so new runs are refused: {self}."
            return Trouble(code="log.full", about="the log", cause=cause)
        if self.left < min(self.size // 5, 2 << 30):
            return Trouble(code="log.filling", about="the log", cause=f"The log's disk is filling up: {self}.")
        return None

    def __str__(self) -> str:
        return f"{max(self.left, 0) / 1e6:,.1f} of {self.size / 1e6:,.1f} MB are left {self.place}"


def room_on_disk(settings: Settings) -> Room | None:
    """If the server's store is on this host."""
    try:
        usage = shutil.disk_usage(settings.data_dir / ("nats/jetstream" if settings.embedded else "store"))
    except OSError:
        return None
    return Room("on the server's disk", usage.total, usage.free)


class RoomGauge:
    """It sees the limits of a generated hub's servers or else of our account, and the disk if the store is here."""

    def __init__(self, bus: Bus, settings: Settings) -> None:
        self.room: Room | None = None  # The tightest, as last measured.
        self._bus = bus
        self._settings = settings
        self._limits: list[Room] = []
        self._servers_report = False
        self._ask_at = -math.inf
        self._warned = False

    async def measure(self) -> Room | None:
        if not self._settings.embedded and time.monotonic() >= self._ask_at:
            answers = self._limits or self._servers_report
            self._ask_at = time.monotonic() + (MEASURED_EVERY_S if answers else _WHILE_UNKNOWN_EVERY_S)
            self._limits = await self._ask_for_limits()
            if self._limits:
                self._ask_at = time.monotonic() + MEASURED_EVERY_S
        rooms = [*self._limits, *filter(None, [room_on_disk(self._settings)])]
        self.room = min(rooms, key=lambda room: (room.for_new_runs > 0, not room.trouble, room.left), default=None)
        return self.room

    async def check_for_a_run(self) -> None:
        """Refuse a new run while the log is full. If that cannot be told, the server's own refusal must do."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SUBMITTER_WAITS_S):
                await self.measure()
        trouble = self.room.trouble if self.room else None
        if trouble and trouble.code == "log.full":
            raise NoRoom.of(trouble.reason)
        if trouble and not self._warned:
            logger.warning("%s", trouble.reason)
        self._warned = trouble is not None

    async def _ask_for_limits(self) -> list[Room]:
        with suppress(nats.errors.Error, TimeoutError, KeyError, TypeError):
            reports = await self._bus.server_reports(others_within_s=_OTHER_NODES_WITHIN_S)
            self._servers_report |= bool(reports)
            if self._servers_report:
                stores = ((one["server"]["name"], one["data"]) for one in reports if not one["data"].get("disabled"))
                return [_under(f"of {name}", of["config"]["max_storage"], of["storage"]) for name, of in stores]
            account = await self._bus.connection.jetstream(timeout=2).account_info()
            if account.limits.max_storage > 0:
                return [_under("of its NATS account", account.limits.max_storage, account.storage)]
        return []


def _under(whose: str, limit: int, used: int) -> Room:
    return Room(f"under the storage limit {whose}", limit, limit - used)
