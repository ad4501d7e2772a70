"""For monitors: notices as they happen. It needs no key, and no right on NATS but to read them."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack

from handfast.contracts.refusal import Refusal
from handfast.events.log.store import Unavailable
from handfast.events.views.notices import KINDS, Notice
from handfast.operations.session import Client, Session
from handfast.services.runtime.retry import retry_until_timeout
from handfast.services.runtime.worker import stop_if_cancelled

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
    from handfast.services.nats.bus import Bus
    from handfast.services.nats.subscription import Subscription, unstored_alerts

    if unknown := set(kinds).difference(KINDS):
        raise Refusal("watch.unknown_kind", f"There is no kind {min(unknown)[:64]!r}.", f"Use {', '.join(KINDS)}.")
    if name is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        cause = f"{name[:80]!r} cannot name a monitor."
        raise Refusal("watch.bad_name", cause, "Use up to 64 letters, digits, hyphens and underscores.")

    seen: deque[str] = deque(maxlen=_IDS_REMEMBERED)

    async def take(notice: Notice) -> None:
        filters = ((notice.data.kind, kinds), (notice.data.system, systems), (notice.data.process, processes))
        wanted = all(value is None or not chosen or value in chosen for value, chosen in filters)
        if wanted and notice.id not in seen:
            await on_notice(notice)
            seen.append(notice.id)

    client = Client.of(session)
    settings = client.settings
    async with AsyncExitStack() as stack:
        if settings.embedded:
            # Not held for the whole watch: a command that owns the server waits for its users.
            async with client.open_log("receipt") as host:
                await retry_until_timeout(host.store.create_notices)
            bus = host.bus
        else:
            bus = Bus(settings.nats, settings.credentials, settings.tls)
            await stack.enter_async_context(bus.running())
        subscription = Subscription(await bus.application(), name)
        await retry_until_timeout(subscription.open)
        unstored = await stack.enter_async_context(unstored_alerts(bus.connection))
        if on_ready is not None:
            on_ready()
        lost = False
        while True:
            stop_if_cancelled()
            if settings.embedded:
                await client.start_services(host, ["receipt"])
            bus.check_connected()
            while unstored:
                await take(unstored.popleft())
            try:
                await subscription.deliver_next(take)
                lost = False
            except Unavailable as outage:
                if not lost:
                    logger.warning("Notices cannot be read (%s). Still trying.", outage)
                lost = True
                await asyncio.sleep(0.5)
