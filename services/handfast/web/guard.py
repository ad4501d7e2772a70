"""Stands before an application, so that no reply lacks its headers and no failure prints a value."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from starlette.datastructures import MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handfast.services.runtime.worker import without_values

logger = logging.getLogger("handfast")


class BaseGuard(ABC):
    name: ClassVar[str]
    headers: ClassVar[Mapping[str, str]]

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(self.headers)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, guarded)
        except Exception as error:
            logger.error("The %s failed on a request: %s", self.name, without_values(error))
            if not started:
                await self._failure()(scope, receive, guarded)

    @abstractmethod
    def _refusal(self, scope: Scope) -> Response | None:
        """The reply to a request that the application must not see."""

    @abstractmethod
    def _failure(self) -> Response: ...
