"""Finds the code behind a `kind`: ours first, then a plug-in's entry point."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from handfast.contracts.capability.actions import ACTIONS, ActionSpec
from handfast.contracts.capability.definition import READS, Kinds
from handfast.contracts.capability.reads import ReadSpec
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
    except (AttributeError, SyntaxError) as error:
        cause = f"The plug-in for the kind `{kind}` does not load: {error}."
        raise Refusal("site.bad_plugin", cause, f"Check its entry point in the group {group}.") from None


@cache
def _installed(group: str) -> EntryPoints:
    return entry_points(group=group)


class _Specs(Mapping[str, Any]):
    def __init__(self, group: str, built_in: Mapping[str, Any], base: type) -> None:
        self._base = base
        self._group = group
        self._built_in = built_in

    def __getitem__(self, kind: str) -> Any:
        if kind in self._built_in:
            return self._built_in[kind]
        spec = getattr(implementation(self._group, {}, kind), "spec", None)
        if not (isinstance(spec, type) and issubclass(spec, self._base)):
            problem = f"its `spec` is not a subclass of {self._base.__name__}"
        elif issubclass(spec, ReadSpec) and getattr(spec, "rank", None) not in (1, 2):
            problem = "its `spec` has no `rank` of 1 or 2"
        else:
            return spec
        raise Refusal("site.bad_plugin", f"The plug-in for the kind `{kind}` is faulty: {problem}.", "Correct it.")

    def __iter__(self) -> Iterator[str]:
        return iter({*self._built_in, *_installed(self._group).names})

    def __len__(self) -> int:
        return sum(1 for _ in self)


KINDS = Kinds(_Specs(READS_GROUP, READS, ReadSpec), _Specs(ACTIONS_GROUP, ACTIONS, ActionSpec))
