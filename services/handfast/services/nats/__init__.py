"""NATS: the connection, the streams, and the embedded server."""

import sys
from importlib import import_module
from types import ModuleType


class _OnFirstUse(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(self.__name__), name)


# nats-py imports aiohttp in case a URL is a WebSocket's. That alone would add a quarter to the cost of a command.
if "aiohttp" not in sys.modules:
    sys.modules["aiohttp"] = _OnFirstUse("aiohttp")
    try:
        import_module("nats")
    finally:
        del sys.modules["aiohttp"]
