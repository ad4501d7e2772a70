"""Tells monitors what the log implies, at least once.

A heartbeat goes out only when every notice up to its sequence number is stored. After a crash, an outage
or a restore, the notices beyond the last heartbeat are derived from the log again, with the same ids.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Alert, Attested, PlanLogged
from handfast.events.log.signing import Entry, Event, verify
from handfast.events.log.slots import NONE, Address, Slot
from handfast.events.log.store import Unavailable
from handfast.events.run.ledger import Applied
from handfast.events.views import notices
from handfast.events.views.notices import Notice
from handfast.services.nats.history import entries_in
from handfast.services.nats.jetstream import JetStreamStore
from handfast.services.nats.notice_stream import NoticeStream
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import backoff
from handfast.services.runtime.worker import stop_if_cancelled, without_values
from handfast.services.site.config import Settings

HEARTBEAT_EVERY_S = 15.0

_MOST_PENDING = 10_000  # Beyond this, they are dropped and derived again.
_LAST_ROUND_S = 5
_NEVER = datetime.min.replace(tzinfo=UTC)

logger = logging.getLogger("handfast")


class Notifier:
    def __init__(self, node: Node, log: JetStreamStore, stream: NoticeStream, settings: Settings) -> None:
        self.last_heartbeat: datetime | None = None
        self._node = node
        self._log = log
        self._stream = stream
        self._replicas = settings.replicas
        self._warning = timedelta(days=settings.expiry_warning_days)
        self._pending: deque[Notice | Event[Alert]] = deque()
        self._expiries: dict[tuple[str, ...], Notice] = {}  # Of each step's latest admission.
        self._warned: set[str] = set()
        self._behind = True  # Whether `_pending` may lack something.
        self._woken = asyncio.Event()
        node.follower.listeners.append(self._on_applied)
        node.follower.on_rebuild.append(self._fall_behind)
        node.follower.on_change.append(self._woken.set)

    async def keep_posting(self) -> None:
        clock, beat_at, pauses = asyncio.get_running_loop().time, 0.0, backoff(0.25, 10)
        while True:
            self._woken.clear()
            beat = clock() >= beat_at
            posted = await self._try_round(beat=beat)
            stop_if_cancelled()
            if not posted:
                await asyncio.sleep(next(pauses))
                continue
            beat_at, pauses = clock() + HEARTBEAT_EVERY_S if beat else beat_at, backoff(0.25, 10)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(beat_at):
                    await self._woken.wait()

    async def flush(self) -> None:
        """One last round, so that a command's halt is heard now, and not when the next service starts."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ROUND_S):
                await self._try_round(beat=True)

    def _on_applied(self, applied: Applied) -> None:
        result = applied.result
        for run in applied.runs:
            self._pending.extend(notices.of_run(run, after=result.seq - 1, just_now=True))
        if isinstance(result, Event):
            self._take(result)
        if len(self._pending) > _MOST_PENDING:
            self._fall_behind()
        if self._pending or (isinstance(result, Event) and isinstance(result.body, PlanLogged)):
            self._woken.set()

    def _fall_behind(self) -> None:
        self._behind = True
        self._pending.clear()
        self._woken.set()

    def _take(self, event: Event[Any]) -> None:
        """Note an event of the log as a whole."""
        if isinstance(event.body, Alert) and event.address.run == NONE:
            self._pending.append(event)
        elif isinstance(event.body, Attested):
            self._pending.extend(notices.of_lost_runs(event))
        elif isinstance(event.body, PlanLogged):
            for name, notice in notices.expiries(event, self._node.now()):
                known = self._expiries.get(name)
                if known is None or _expiry(known) < _expiry(notice):
                    self._expiries[name] = notice

    async def _try_round(self, *, beat: bool) -> bool:
        try:
            await self._round(beat)
        except (Unavailable, Refusal) as setback:
            logger.warning("Notices for monitors are delayed, not lost. %s", setback)
        except Exception as error:
            logger.error("Notices for monitors are delayed: %s", without_values(error))
        else:
            return True
        self._fall_behind()  # The stream itself may be gone.
        return False

    async def _round(self, beat: bool) -> None:
        node = self._node
        if trouble := node.follower.trouble.reason if node.follower.trouble else node.follower.bar:
            if node.follower.trouble or node.follower.bar_to_report:
                await self._post(notices.trouble(node.now(), node.ledger.position, trouble))
            return
        if self._behind:
            await self._catch_up()
        through, now = node.ledger.position, node.now()
        while self._pending and self._seq_of(item := self._pending[0]) <= through:
            await self._post(item if isinstance(item, Notice) else await self._of_alert(item))
            if self._pending and self._pending[0] is item:  # Only now: this round may be cancelled.
                self._pending.popleft()
        for notice in list(self._expiries.values()):
            unsaid = notice.id not in self._warned and notice.data.admission_id not in node.ledger.withdrawn
            if unsaid and _expiry(notice) <= now + self._warning:
                await self._post(notice.model_copy(update={"time": now}))
                self._warned.add(notice.id)
        if beat:
            digest = await self._digest_at(through)
            if not self._behind:
                await self._post(notices.heartbeat(now, through, digest, now + self._warning))
                self.last_heartbeat = now

    async def _catch_up(self) -> None:
        self._behind = False
        self._pending.clear()
        through, live = self._node.ledger.position, self._node.ledger.live_ids
        try:
            await self._log.create_notices(self._replicas)
            reported, warned_until = await self._reported()
            await self._read_plans(reported, warned_until)
            await self._post_missed(reported, through, live)
        except BaseException:
            self._behind = True
            raise

    async def _reported(self) -> tuple[int, datetime]:
        """How far monitors have been told, if it was of this very log."""
        beat = await self._stream.last_heartbeat(self._node.ledger.trust)
        if beat is None:
            return 0, _NEVER
        if beat.data.entry_digest != await self._digest_at(beat.data.seq) and beat.data.seq > self._log.freed:
            return 0, _NEVER
        return beat.data.seq, _expiry(beat)

    async def _read_plans(self, reported: int, warned_until: datetime) -> None:
        for entry in await entries_in(self._node, self._log, Slot.PLAN):
            if event := self._sound(entry):
                self._take(event)
        self._warned = {
            notice.id
            for notice in self._expiries.values()
            if notice.data.seq <= reported and _expiry(notice) <= warned_until
        }

    async def _post_missed(self, reported: int, through: int, live: list[str]) -> None:
        if reported >= through:
            return
        missed: list[Notice] = []
        run_ids = dict.fromkeys(live)  # A restore changes runs that have no entry of their own since.
        async for entry in self._log.scan(through, start=reported + 1):
            address = Address.parse(entry.subject)
            if address and address.run != NONE:
                run_ids[address.run] = None
            elif address and address.slot == Slot.ALERT and (alert := self._sound(entry)):
                missed.append(await self._of_alert(alert))
            elif address and address.slot == Slot.ATTESTATION and (attested := self._sound(entry)):
                missed += notices.of_lost_runs(attested)
        for run_id in run_ids:
            if not await self._node.follower.archived(run_id) and (run := await self._node.follower.run(run_id)):
                missed += [notice for notice in notices.of_run(run, reported) if notice.data.seq <= through]
        for notice in sorted(missed, key=self._seq_of):
            await self._post(notice)

    async def _of_alert(self, alert: Event[Alert]) -> Notice:
        entry = await self._log.at(alert.body.entry) if alert.body.entry else None
        address = Address.parse(entry.subject) if entry else None
        return notices.of_alert(alert, address.run if address and address.run != NONE else None)

    async def _post(self, notice: Notice) -> None:
        await self._stream.post(notice, self._node.signer(Role.RECEIPT))

    async def _digest_at(self, seq: int) -> str | None:
        entry = await self._log.at(seq) if seq else None
        return sha256(entry.data) if entry else None

    def _sound(self, entry: Entry) -> Event[Any] | None:
        ledger = self._node.ledger
        return None if ledger.rejects(entry) else verify(entry, ledger.trust)

    @staticmethod
    def _seq_of(item: Notice | Event[Alert]) -> int:
        return item.data.seq if isinstance(item, Notice) else item.seq


def _expiry(notice: Notice) -> datetime:
    return notice.data.expires_at or _NEVER
