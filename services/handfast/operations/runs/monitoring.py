"""For monitors: notices as they happen. It needs no key, and no right on NATS but to read them."""

import asyncio
import logging
import re
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from pydantic import ValidationError

from handfast.contracts.refusal import Refusal
from handfast.events.log.store import Unavailable
from handfast.events.views.notices import KINDS, Notice
from handfast.operations.session import Client, Session
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.runtime.worker import stop_if_cancelled

if TYPE_CHECKING:
    from handfast.services.nats.bus import Bus

_IDS_REMEMBERED = 10_000

logger = logging.getLogger("handfast")


async def watch(
    session: Session,
    on_notice: Callable[[Notice], Awaitable[None]],
    *,
    name: str | None = None,
    kinds: Collection[str] = (),
    systems: Collection[str] = (),
    processes: Collection[str] = (),
    on_ready: Callable[[], None] | None = None,
) -> None:
    """Pass each notice to `on_notice`, until cancelled or it raises. One is done once that call returns.

    With a `name`, the server keeps this monitor's place, starting from the first notice ever. Without
    one, it hears what happens from now on. A notice that names no system or process passes those filters.
    """
    from handfast.services.nats.subscription import Subscription

    if unknown := set(kinds).difference(KINDS):
        raise Refusal("watch.unknown_kind", f"There is no kind {min(unknown)[:64]!r}.", f"Use {', '.join(KINDS)}.")
    if name is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        cause = f"{name[:80]!r} cannot name a monitor."
        raise Refusal("watch.bad_name", cause, "Use up to 64 letters, digits, hyphens and underscores.")

    def wanted(notice: Notice) -> bool:
        filters = ((notice.data.kind, kinds), (notice.data.system, systems), (notice.data.process, processes))
        return all(value is None or not chosen or value in chosen for value, chosen in filters)

    seen: OrderedDict[str, None] = OrderedDict()

    async def take(data: bytes) -> None:
        try:
            notice = Notice.model_validate_json(data)
        except ValidationError:
            logger.warning("Skipped a message that is not a notice.")
            return
        if notice.id not in seen and wanted(notice):
            await on_notice(notice)
            seen[notice.id] = None
            if len(seen) > _IDS_REMEMBERED:
                seen.popitem(last=False)

    async with _connected(Client.of(session)) as (bus, tend):
        subscription = Subscription(bus.broker.connection, name or f"watch-{secrets.token_hex(8)}", keep=bool(name))
        await retry_until_timeout(subscription.open)
        if on_ready is not None:
            on_ready()
        lost = False
        while True:
            stop_if_cancelled()
            await tend()
            bus.check_connected()
            try:
                await subscription.deliver_next(take)
                lost = False
            except Unavailable as outage:
                if not lost:
                    logger.warning("Notices cannot be read (%s). Still trying.", outage)
                lost = True
                await asyncio.sleep(0.5)


@asynccontextmanager
async def _connected(client: Client) -> AsyncIterator[tuple["Bus", Callable[[], Awaitable[None]]]]:
    """A connection, and something to call now and then to keep notices coming."""
    from handfast.services.nats.bus import Bus
    from handfast.services.nats.notice_stream import NoticeStream

    settings = client.settings
    if settings.embedded:
        # Not held for the whole watch: a command that owns the server waits for its users.
        async with client.open_log("receipt") as host:
            await retry_until_timeout(NoticeStream(host.bus.broker.connection).create)
        yield host.bus, lambda: client.start_services(host, ["receipt"])
    else:
        bus = Bus(settings.nats, settings.credentials, settings.tls)
        async with bus.running():
            yield bus, lambda: asyncio.sleep(0)
