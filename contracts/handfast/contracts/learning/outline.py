"""One effect, from the ways in which its records' fields are explained, with what is unsure about it."""

from dataclasses import dataclass, field
from typing import Any

from handfast.contracts.documents import Plain
from handfast.contracts.learning.draft import Entry, Source, listed
from handfast.contracts.learning.fields import Doubt, Way
from handfast.contracts.learning.sample import Change, Kind
from handfast.contracts.learning.values import Known

_DOUBTS: dict[Doubt, str] = {
    "constant": "one save cannot tell a constant or a default from what depends on the parameters, in {}.",
    "chance": "{} may hold that value only by chance. Give values that nothing else has, and every optional one.",
    "copy": "{} seems to be made from another value, and may be so only by chance.",
    "computed": "{} may be computed from the parameters, and is only checked to be there. A read can select the "
    "difference from what it should be, for `expect` to hold to 0.",
    "set_or_moved": "{} was 0, so it may have been set or moved.",
    "unmoved": "{} held the present already, so the save may not set it. If it does not, take it out of `assigned`.",
}


@dataclass(repr=False)
class Outline:
    source: Source
    kind: Kind
    changes: list[Change]
    item: list[Known]  # The fields of the first record's item, if it has one.
    ways: dict[str, Way]
    match: dict[str, Way] = field(default_factory=dict)
    for_each: str | None = None
    count: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    @property
    def is_single(self) -> bool:
        return len(self.changes) == 1 and self.for_each is None and self.count is None

    @property
    def said(self) -> dict[str, Way]:
        """The ways that are not in `match`."""
        return {path: way for path, way in self.ways.items() if self.kind != "created" or path not in self.match}

    def entry(self, name: str) -> Entry:
        value: dict[str, Any] = {"read": self.source.name, "change": self.kind}
        if self.for_each:
            value["for_each"] = self.for_each
        elif self.count or len(self.changes) > 1:
            value["count"] = Plain(self.count or len(self.changes))
        value["match"] = {path: way.template for path, way in self.match.items()}
        ways = sorted(self.said.items(), key=lambda item: (item[1].known is None, item[1].template == "null"))
        for verb in ("expect", "add", "subtract"):
            value[verb] = {path: way.template for path, way in ways if way.verb == verb}
        value["assigned"] = [path for path, way in ways if way.verb == "assigned"]
        value["facts"] = self.facts
        value = {part: said for part, said in value.items() if said}
        remarks = {"assigned": "Set by the system: any value will do."}
        return Entry(("effects", name), value, [*self.doubts, *self._doubts_of_fields()], remarks)

    def _doubts_of_fields(self) -> list[str]:
        ways = [*self.match.items(), *self.said.items()]
        doubts = [
            f"{listed([way.template.strip('{}'), *way.rivals])} had one value, so `{path}` may hold another of them."
            for path, way in ways
            if way.doubt == "twins"
        ]
        for doubt, words in _DOUBTS.items():
            if paths := [path for path, way in ways if way.doubt == doubt]:
                doubts.append(words.format(listed(paths)))
        if paths := [path.partition(".")[0] for path, way in ways if way.verb == "unchecked"]:
            doubts.append(f"in {listed(paths)}, only what `match` or `expect` names is checked. Add what matters.")
        return doubts
