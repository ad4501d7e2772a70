"""Finds the code behind a `kind`: ours first, then a plug-in's entry point."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from handfast.contracts.actions import ACTIONS
from handfast.contracts.capability import Kinds
from handfast.contracts.reads import READS
from handfast.contracts.refusal import Refusal

READS_GROUP = "handfast.reads"
ACTIONS_GROUP = "handfast.actions"


def implementation(group: str, built_in: Mapping[str, str], kind: str) -> Any:
    """The class for a kind. It is imported on first use, so a site pays only for what it runs."""
    try:
        return pkgutil.resolve_name(built_in[kind]) if kind in built_in else _installed(group)[kind].load()
    except ImportError as error:
        cause = f"The kind `{kind}` needs the Python package {error.name}, which is not installed."
        raise Refusal("site.not_installed", cause, "Install it, or Handfast's extra for that kind.") from None


@cache
def _installed(group: str) -> EntryPoints:
    return entry_points(group=group)


class _Specs(Mapping[str, Any]):
    def __init__(self, group: str, built_in: Mapping[str, Any]) -> None:
        self._group = group
        self._built_in = built_in

    def __getitem__(self, kind: str) -> Any:
        return self._built_in.get(kind) or implementation(self._group, {}, kind).spec

    def __iter__(self) -> Iterator[str]:
        return iter({*self._built_in, *_installed(self._group).names})

    def __len__(self) -> int:
        return sum(1 for _ in self)


KINDS = Kinds(_Specs(READS_GROUP, READS), _Specs(ACTIONS_GROUP, ACTIONS))
