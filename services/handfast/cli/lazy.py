"""`handfast.api`, imported when a command first uses it, so that `--help` is quick."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["api"]


class _LazyApi:
    def __getattr__(self, name: str) -> object:
        return getattr(import_module("handfast.api"), name)


if TYPE_CHECKING:
    from handfast import api
else:
    api = _LazyApi()
