"""The order of a parent's steps, and the facts that cross between them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from handfast.contracts.capability.definition import Interface
from handfast.contracts.encoding import Model, Name, ParamName
from handfast.contracts.process.conditions import Condition

MAX_STEPS = 100

_HANDOFF = re.compile(r"([^.=]+)\.([^.=]+?) *= *([^.=]+)\.([^.=]+)")


class Handoff(Model):
    from_child: Name
    source: ParamName
    to_child: Name
    target: ParamName

    def __str__(self) -> str:
        return f"{self.from_child}.{self.source}->{self.to_child}.{self.target}"


def spelt_handoff(given: Any) -> Any:
    """The fields of `intake.fact=posting.param`. Anything but text is passed on."""
    if not isinstance(given, str):
        return given
    if not (parts := _HANDOFF.fullmatch(given)):
        raise ValueError(f"{given[:300]!r} is not a handoff: write CHILD.fact=CHILD.param")
    return dict(zip(Handoff.model_fields, parts.groups(), strict=True))


@dataclass(frozen=True)
class Graph:
    """Every kind of parent comes down to this."""

    names: Sequence[str]
    after: Mapping[str, Sequence[str]]
    handoffs: Sequence[Handoff]
    # (stopped step, successor): the successor may start although that step halted before effect.
    tolerated: frozenset[tuple[str, str]] = frozenset()
    # Steps whose halt before effect does not stop the run as a whole.
    may_halt: frozenset[str] = frozenset()
    halt_codes: Mapping[str, frozenset[str]] = field(default_factory=dict)  # Where only some stops are allowed.
    when: Mapping[str, Mapping[str, Condition]] = field(default_factory=dict)
    for_each: Mapping[str, str] = field(default_factory=dict)
    outputs: Sequence[str] = ()

    @cached_property
    def declared(self) -> dict[str, tuple[str, ...]]:
        """Each step's declared predecessors. With no `after` at all, steps run as listed."""
        if any(self.after.values()):
            return {name: tuple(self.after.get(name, ())) for name in self.names}
        return {name: tuple(self.names[max(index - 1, 0) : index]) for index, name in enumerate(self.names)}

    @cached_property
    def predecessors(self) -> dict[str, tuple[str, ...]]:
        """What each step waits for. A handoff counts as an edge."""
        return {
            name: tuple(dict.fromkeys([*before, *(handoff.from_child for handoff in self.into(name))]))
            for name, before in self.declared.items()
        }

    @cached_property
    def order(self) -> list[str]:
        """Always the earliest listed step that is ready. Steps in or behind a cycle are left out."""
        order: dict[str, None] = {}
        while ready := [n for n in self.names if n not in order and order.keys() >= set(self.declared[n])]:
            order[ready[0]] = None
        return list(order)

    def into(self, name: str) -> list[Handoff]:
        return [handoff for handoff in self.handoffs if handoff.to_child == name]

    @cached_property
    def tested_inputs(self) -> tuple[str, ...]:
        """The names in any `when` that are not facts."""
        return tuple(name for conditions in self.when.values() for name in conditions if "." not in name)

    def allows_halt(self, name: str, code: str) -> bool:
        codes = self.halt_codes.get(name)
        return name in self.may_halt and (codes is None or not codes.isdisjoint([code, f"{code.partition('.')[0]}.*"]))

    def problems(self) -> Iterator[str]:
        """What is wrong with the graph itself."""
        if len(self.names) > MAX_STEPS:
            yield f"a parent has at most {MAX_STEPS} children"
            return
        for name in {name for name in self.names if self.names.count(name) > 1}:
            yield f"two children are named {name}"
        mentioned = [
            *self.after,
            *(name for before in self.after.values() for name in before),
            *(name for handoff in self.handoffs for name in (handoff.from_child, handoff.to_child)),
            *sorted(self.may_halt),
        ]
        for name in dict.fromkeys(name for name in mentioned if name not in self.names):
            yield f"there is no child named {name}"
        for name, before in self.after.items():
            if len(set(before)) < len(before):
                yield f"{name} lists a predecessor twice"
        known = all(name in self.names for before in self.after.values() for name in before)
        if known and (stuck := [name for name in self.names if name not in self.order]):
            yield f"the order has a cycle, involving {', '.join(stuck)}"
        targets = set()
        for handoff in self.handoffs:
            ends = (handoff.from_child, handoff.to_child)
            if set(ends) <= set(self.order) and self.order.index(ends[0]) >= self.order.index(ends[1]):
                yield f"the handoff {handoff} points backward: its source must run before its target"
            if (handoff.to_child, handoff.target) in targets:
                yield f"two handoffs lead into {handoff.to_child}.{handoff.target}"
            targets.add((handoff.to_child, handoff.target))

    def handoff_problems(self, interfaces: Mapping[str, Interface], only: Handoff | None = None) -> Iterator[str]:
        """What is wrong with the handoffs, given what the children confirm and accept."""
        for handoff in [only] if only else self.handoffs:
            source, target = interfaces.get(handoff.from_child), interfaces.get(handoff.to_child)
            if source and handoff.source not in source.facts:
                yield (
                    f"{handoff.from_child}.{handoff.source} is not effect-bound: no record check confirms it "
                    f"(the facts of {handoff.from_child} are: {', '.join(source.facts) or 'none'}); use one of those, "
                    "or add it to that capability's `facts`"
                )
            if target and handoff.target not in target.params:
                yield (
                    f"{handoff.to_child}.{handoff.target} is not a parameter that can be handed to "
                    f"({handoff.to_child} takes: {', '.join(target.params) or 'none'})"
                )
