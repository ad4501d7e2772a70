"""`handfast.process-contract/v1`: OpenAdapt's version 1, with facts, conditions, lists and outputs."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from handfast.contracts.documents import Misplaced, Place
from handfast.contracts.encoding import NAME, PARAM_NAME, Label, Name, ParamName, added
from handfast.contracts.outcomes import NEVER_ALLOWED
from handfast.contracts.process.conditions import Condition
from handfast.contracts.process.graph import MAX_STEPS, Graph, Handoff, spelt_handoff
from handfast.contracts.process.v0 import HaltClass
from handfast.contracts.process.v1 import LOCAL, ProcessContractV1
from handfast.contracts.templates.text import Title
from handfast.contracts.values.params import DeclaredParam, Param

# The stops that an author is likeliest to allow are listed whole, so that a slip in one is caught.
_KNOWN_STOPS = (
    *(f"baseline.{name}" for name in ("already_there", "partly_there", "several", "no_target", "unclear", "stale")),
    *("identity.not_found", "identity.several", "handoff.missing"),
    *(f"action.{name}" for name in ("refused", "busy", "unreachable", "unprepared", "too_late", "failed")),
)
_OTHER_FAMILIES = ("artifact", "auth", "config", "param", "read", "scope", "template")

_INPUT_TYPES = TypeAdapter(dict[ParamName, DeclaredParam])
_INPUT_NAMES = TypeAdapter(tuple[ParamName, ...])


def _inputs(given: Any) -> Any:
    """Types are kept as they were written, and parsed again for use."""
    if isinstance(given, dict):
        _INPUT_TYPES.validate_python(given)
        return given
    return _INPUT_NAMES.validate_python(given)


def _allowable(stop: str) -> str:
    family, _, name = stop.partition(".")
    whole_family = name == "*" and any(known.startswith(f"{family}.") for known in _KNOWN_STOPS)
    if stop in (*get_args(HaltClass), *_KNOWN_STOPS) or whole_family:
        return stop
    if family in _OTHER_FAMILIES and re.fullmatch(r"[a-z_]+|\*", name):
        return stop
    if stop.startswith((*NEVER_ALLOWED, "check.")):
        raise ValueError(f"a stop under `{family}.` says that the run may not go on, so it can never be allowed")
    near = difflib.get_close_matches(stop, _KNOWN_STOPS, n=1) or _KNOWN_STOPS
    raise ValueError(f"it should be HALTED, or a stop's code such as {near[0]}")


def _fact(name: str) -> str:
    if not re.fullmatch(rf"{NAME}\.{PARAM_NAME}", name):
        raise ValueError("name a step and one of its facts, as in invoice.invoice_no")
    return name


def _tested(name: str) -> str:
    if not re.fullmatch(rf"({NAME}\.)?{PARAM_NAME}", name):
        raise ValueError("name an input, or `step.fact`, and put the test after it, as in `amount: {at_least: 5}`")
    return name


def _not_a_fact(name: Any) -> Any:
    if isinstance(name, str) and "." in name:
        raise ValueError("only an input can be repeated over; declare the list under `inputs`, and name it here")
    return name


Conditions = Annotated[dict[Annotated[str, AfterValidator(_tested)], Condition], Field(min_length=1)]


class HandfastProcess(ProcessContractV1):
    schema_version: Literal["handfast.process-contract/v1"] = "handfast.process-contract/v1"  # type: ignore[assignment]
    handoffs: tuple[Annotated[Handoff, BeforeValidator(spelt_handoff)], ...] = ()
    allow_halt: dict[Name, tuple[Annotated[str, AfterValidator(_allowable)], ...]] = {}  # type: ignore[assignment]
    inputs: Annotated[tuple[str, ...] | dict[str, Any], BeforeValidator(_inputs)] = ()  # type: ignore[assignment]
    systems: dict[Name, Name] = {}
    when: dict[Name, Conditions] = added({})
    for_each: dict[Name, Annotated[ParamName, BeforeValidator(_not_a_fact)]] = added({})
    outputs: Annotated[tuple[Annotated[str, AfterValidator(_fact)], ...], Field(max_length=100)] = added(())
    title: Title | None = added(None)
    step_labels: dict[Name, Label] = added({})
    labels: dict[ParamName, Label] = added({})

    @cached_property
    def input_types(self) -> dict[str, Param]:
        return _INPUT_TYPES.validate_python(self.inputs) if isinstance(self.inputs, dict) else {}

    @cached_property
    def graph(self) -> Graph:
        graph = super().graph
        listed = {name: frozenset(stop for stop in stops if "." in stop) for name, stops in self.allow_halt.items()}
        codes = {name: stops for name, stops in listed.items() if stops and name not in graph.may_halt}
        return replace(
            graph,
            tolerated=graph.tolerated | {(stopped, successor) for stopped in codes for successor in self.names},
            may_halt=graph.may_halt | codes.keys(),
            halt_codes=codes,
            when=self.when,
            for_each=self.for_each,
            outputs=self.outputs,
        )

    def system_of(self, name: str) -> str:
        return self.systems.get(name, LOCAL)

    def _tested_steps(self) -> dict[str, list[str]]:
        return {child: [name.partition(".")[0] for name in names if "." in name] for child, names in self.when.items()}

    def _format_problems(self) -> Iterator[str]:
        for name in self.systems.keys() - {child.name for child in self.code_children + self.human_children}:
            yield f"`systems` places code and human children, and {name} is neither"
        for mistake in self._mistakes() if len(self.names) <= MAX_STEPS else ():
            raise mistake

    def _mistakes(self) -> Iterator[Misplaced]:
        """Those that have a place, and need none of the children's files to be seen."""
        unknown = f"there is no child of this name; the children are {', '.join(self.names)}"
        yield from (Misplaced(("step_labels", name), unknown) for name in self.step_labels if name not in self.names)
        yield from (Misplaced(place, unknown) for place, name in self._mentions() if name not in self.names)
        for child in self.for_each:
            if child not in [capability.name for capability in self.children]:
                problem = "only a capability can be repeated; code and people are given the whole list"
                yield Misplaced(("for_each", child), problem)
        for index, handoff in enumerate(self.handoffs):
            if handoff.from_child in self.for_each:
                yield Misplaced(("handoffs", index), _one_for_each_item(handoff.from_child))
            if wrong := self._handoff_problem(index):
                yield Misplaced(("handoffs", index), wrong)
        for index, output in enumerate(self.outputs):
            if output in self.outputs[:index]:
                yield Misplaced(("outputs", index), "it is listed twice; remove one")
        for child, conditions in self.when.items():
            if child in self._with_role("verifier"):
                yield Misplaced(("when", child), "a checker runs whenever what it checks did; put the `when` there")
            for name in conditions:
                source, place = name.partition(".")[0], ("when", child, name)
                if "." in name and source in self.for_each:
                    yield Misplaced(place, _one_for_each_item(source))
                if "." in name and source == child:
                    yield Misplaced(place, "this makes a cycle: a step cannot test its own fact; test an earlier one's")
                if "." in name and self._waits_for(source, child):
                    problem = f"this makes a cycle: {child} must wait for {source} to test it, and {source} follows it"
                    yield Misplaced(place, f"{problem}; test an earlier step, or {self._to_reorder(source, child)}")
        for child, before in self.after.items():
            if earlier := next((name for name in before if self._waits_for(name, child)), None):
                problem = (
                    f"this makes a cycle: {child} waits for {earlier}, which waits for it; remove one of the waits"
                )
                yield Misplaced(("after", child), problem)

    def _mentions(self) -> Iterator[tuple[Place, str]]:
        """Each place that names a child."""
        for field in ("after", "allow_halt", "when", "for_each"):
            yield from (((field, child), child) for child in getattr(self, field))
        for child, before in self.after.items():
            yield from ((("after", child, index), name) for index, name in enumerate(before))
        for index, handoff in enumerate(self.handoffs):
            yield from ((("handoffs", index), name) for name in (handoff.from_child, handoff.to_child))
        for child, names in self.when.items():
            yield from ((("when", child, name), name.partition(".")[0]) for name in names if "." in name)
        yield from ((("outputs", index), output.partition(".")[0]) for index, output in enumerate(self.outputs))

    def _handoff_problem(self, index: int) -> str | None:
        handoff = self.handoffs[index]
        source, target = handoff.from_child, handoff.to_child
        if any((other.to_child, other.target) == (target, handoff.target) for other in self.handoffs[:index]):
            return f"two handoffs lead into {target}.{handoff.target}; remove one"
        if source == target:
            return "a step cannot hand a fact to itself; name an earlier step"
        if {source, target} <= self._positions.keys() and self._positions[source] > self._positions[target]:
            return f"it points backward, since {target} runs before {source}; {self._to_reorder(source, target)}"
        return None

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Of the steps that can start. None can be told while the graph names what is not there."""
        if any(self._problems()):
            return {}
        return {name: position for position, name in enumerate(self.graph.order)}

    def _to_reorder(self, first: str, second: str) -> str:
        if any(self.after.values()):
            return f"put {first} under `after.{second}`, and nothing that makes it follow {second}"
        if first in [child.name for child in self.children]:
            return f"list {first} before {second}"
        return f"give the order under `after`, as in `after: {{{second}: [{first}]}}`"

    def _waits_for(self, later: str, earlier: str) -> bool:
        declared, tested = Graph(self.names, self.after, self.handoffs).predecessors, self._tested_steps()
        seen, pending = set(), [later]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                pending += [*declared.get(name, ()), *tested.get(name, ())]
        return earlier in seen


def _one_for_each_item(child: str) -> str:
    return f"{child} runs once for each item, so its facts are lists: name them under `outputs`, or add a look-up"
