"""Tells monitors when a trouble has begun, each day while it lasts, and when it is over."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.store import Unavailable
from handfast.events.views import notices
from handfast.events.views.notices import Notice
from handfast.events.views.troubles import Trouble
from handfast.services.lookout import lookout as looking
from handfast.services.lookout.lookout import Lookout
from handfast.services.nats.notice_stream import NoticeStream
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import stop_if_cancelled

OVER_AFTER_S = 10.0
_REMIND_AFTER_S = 86_400
_MOST_UNSTORED = 1000


@dataclass
class _Episode:
    trouble: Trouble
    began: float
    last_seen: float
    told: float | None = None


class Episodes:
    """Turns what is seen from moment to moment into news, so that a trouble which flickers is still one."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str], _Episode] = {}

    def news(self, troubles: list[Trouble], now: float, *, sees_all: bool = True) -> list[tuple[Trouble, bool]]:
        """Each trouble to tell of, with whether it is over."""
        for trouble in troubles:
            episode = self._open.setdefault(trouble.name, _Episode(trouble, now, now))
            episode.trouble, episode.last_seen = trouble, now
        news = []
        for name, episode in list(self._open.items()):
            kind, is_seen = episode.trouble.kind, episode.last_seen == now
            due = episode.began + kind.notice_after_s if episode.told is None else episode.told + _REMIND_AFTER_S
            if is_seen and now >= due:
                episode.told = now
                news.append((episode.trouble, False))
            elif not sees_all:
                episode.last_seen = now
            elif now - episode.last_seen >= OVER_AFTER_S:
                del self._open[name]
                got_worse = any(
                    (one.kind.check, one.about) == (kind.check, name[1]) for one in troubles if one.kind.fails
                )
                if episode.told is not None and not got_worse:
                    news.append((episode.trouble, True))
        return news


async def keep_telling(lookout: Lookout, node: Node, stream: NoticeStream) -> None:
    episodes, unstored = Episodes(), deque[Notice](maxlen=_MOST_UNSTORED)
    while True:
        await asyncio.sleep(looking.LOOK_EVERY_S)
        stop_if_cancelled()
        if lookout.presence.speaks_for("receipt"):
            for trouble, is_over in episodes.news(lookout.troubles, time.monotonic(), sees_all=node.follower.in_touch):
                unstored.append(notices.of_trouble(trouble, node.now(), node.ledger.position, is_over=is_over))
                # At once, whatever is ahead of it: subscribers hear even what a full stream cannot store.
                if len(unstored) > 1:
                    await _post(stream, unstored[-1], node)
        else:
            episodes = Episodes()
        while unstored and await _post(stream, unstored[0], node):
            unstored.popleft()


async def _post(stream: NoticeStream, notice: Notice, node: Node) -> bool:
    with suppress(Unavailable, Refusal):
        await stream.post(notice, node.signer(Role.RECEIPT))
        return True
    return False
