"""Adds entries to a capability.yaml, and takes them out again. Every line of the author's stays as it was typed.

Loading and dumping the whole file would keep its comments, but not its spacing. So the library says where each thing is
and writes the new lines, and those are set in between the old ones.
"""

import codecs
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from handfast.contracts.documents import load_yaml
from handfast.contracts.learning.draft import Entry
from handfast.contracts.learning.emitting import comment_lines, entry_lines, one_line
from handfast.contracts.refusal import Refusal

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}
_BREAK = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|$)")


class Added(NamedTuple):
    place: tuple[str, ...]  # Empty for a comment.
    text: str
    value: str = ""  # By which an edit is noticed that only adds a line.


class Document:
    def __init__(self, data: bytes, source: str) -> None:
        load_yaml(data, source)  # It refuses, with a clear message, whatever could not be edited.
        self._source = source
        self._mark = next(mark for mark in _MARKS if data.startswith(mark))
        self.text = data.removeprefix(self._mark).decode(_MARKS[self._mark])
        self._newline = found[0] if (found := _BREAK.search(self.text)) else "\n"
        self.added: list[Added] = []
        self.unplaced: list[str] = []  # Doubts about entries that went where no comment can.

    def to_bytes(self) -> bytes:
        return self._mark + self.text.encode(_MARKS[self._mark])

    def at(self, *place: str) -> Any:
        node = load_yaml(self.text.encode(), self._source)[0]
        for name in place:
            node = node.get(name) if isinstance(node, dict) else None
        return node

    def add(self, entries: Sequence[Entry]) -> None:
        """Entries under one heading. A name that is there keeps its value, to which a list or a mapping adds."""
        if not entries:
            return
        place = entries[0].place[:-1]
        present = self.at(*place) or {}
        for entry in (entry for entry in entries if entry.place[-1] in present):
            self._extend(entry, present[entry.place[-1]])
        if not (entries := [entry for entry in entries if entry.place[-1] not in present]):
            return
        key, node = self._find(place)
        if node is None and self._find(place[:-1])[1].flow_style:
            self._insert(Entry(place, {}), *self._into_flow(self._find(place[:-1])[1], [f"{place[-1]}: {{}}"]))
        elif node is None:
            parent = self._find(place[:-1])[1]
            indent = _indent_of(parent)
            self._insert_lines(parent, [(place, ["", f"{' ' * indent}{place[-1]}:"][bool(indent) :])])
        key, node = self._find(place)
        if isinstance(node, MappingNode) and node.flow_style:
            for entry in entries:
                self._insert(entry, *self._into_flow(self._find(place)[1], [one_line(entry.place[-1], entry.value)]))
                self.unplaced += [f"in `{entry.place[-1]}`, {doubt}" for doubt in entry.doubts]
            return
        indent = _indent_of(node) if isinstance(node, MappingNode) else key.start_mark.column + 2
        self._insert_lines(
            node if isinstance(node, MappingNode) else key, [(e.place, entry_lines(e, indent)) for e in entries]
        )

    def comment(self, comments: Iterable[str]) -> None:
        """At the end of the file."""
        self._end_the_last_line()
        self.added.append(Added((), text := self._joined(["", *comment_lines(comments, 0)])))
        self.text += text

    def finish(self) -> list[Added]:
        document = self.at()
        return [added._replace(value=added.value or repr(_at(document, added.place))) for added in self.added]

    def is_untouched(self, added: Added, document: Any) -> bool:
        return added.text in self.text and (not added.place or added.value == repr(_at(document, added.place)))

    def remove(self, added: Added) -> None:
        before, _, after = self.text.rpartition(added.text)
        self.text = before + after

    def _extend(self, entry: Entry, present: Any) -> None:
        if isinstance(entry.value, dict) and isinstance(present, dict) and len(entry.place) > 2:
            self.add([Entry((*entry.place, name), value) for name, value in entry.value.items() if name not in present])
        elif isinstance(entry.value, list) and len(entry.place) > 2:
            node, had = self._find(entry.place)[1], present if isinstance(present, list) else [present]
            items = [one_line("x", item).removeprefix("x: ") for item in entry.value if item not in had]
            if items and isinstance(node, ScalarNode):
                start, end = node.start_mark.index, node.end_mark.index
                self.text = f"{self.text[:start]}[{', '.join([self.text[start:end], *items])}]{self.text[end:]}"
            elif items and node.flow_style:
                self._insert(None, *self._into_flow(node, items))
            elif items:
                dash = self.text.rindex("-", 0, node.value[0].start_mark.index)
                indent = node.value[0].start_mark.column - (node.value[0].start_mark.index - dash)
                self._insert_lines(node.value[-1], [(entry.place, [f"{' ' * indent}- {item}" for item in items])])
                self.added.pop()

    def _find(self, place: Sequence[str]) -> tuple[Any, Any]:
        try:
            key, node = None, YAML().compose(self.text)
        except YAMLError:
            raise cannot_edit(self._source) from None
        for name in place:
            pairs = node.value if isinstance(node, MappingNode) else ()
            key, node = next((pair for pair in pairs if pair[0].value == name), (None, None))
        return key, node

    def _into_flow(self, node: MappingNode | SequenceNode, pieces: list[str]) -> tuple[int, str]:
        if not node.value:
            return node.end_mark.index - 1, ", ".join(pieces)
        last = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        return last.end_mark.index, "".join(f", {piece}" for piece in pieces)

    def _insert(self, entry: Entry | None, index: int, text: str) -> None:
        self.text = self.text[:index] + text + self.text[index:]
        self.added += [Added(entry.place, text)] if entry else []

    def _insert_lines(self, after: Node, blocks: Sequence[tuple[tuple[str, ...], list[str]]]) -> None:
        """Below the node's last line, and above any comment that may be about what follows."""
        self._end_the_last_line()
        is_whole = after.start_mark.index == self._find(())[1].start_mark.index and isinstance(after, MappingNode)
        index = len(self.text) if is_whole and not re.search(r"(?m)^\.\.\.", self.text) else self._below(after)
        added = [Added(place, self._joined(lines)) for place, lines in blocks]
        self.text = self.text[:index] + "".join(each.text for each in added) + self.text[index:]
        self.added += added

    def _below(self, node: Node) -> int:
        end = node.end_mark.index
        while isinstance(node, MappingNode | SequenceNode) and not node.flow_style:
            inner = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
            if inner.start_mark.index < node.start_mark.index:  # An alias is placed where its anchor is.
                break
            node, end = inner, inner.end_mark.index
        end = len(self.text[:end].rstrip())
        return end + len(found[0] if (found := _LINE.match(self.text, end)) else "")

    def _end_the_last_line(self) -> None:
        self.text += "" if self.text.endswith(("\n", "\r")) else self._newline

    def _joined(self, lines: Iterable[str]) -> str:
        return "".join(line + self._newline for line in lines)


def cannot_edit(source: str) -> Refusal:
    cause = f"{source} is laid out in a way that `learn` cannot add to without changing what it says."
    return Refusal(
        "learn.cannot_edit", cause, "Write `reads`, `identity` and `effects` as plain blocks, with no aliases."
    )


def still_says(earlier: Any, later: Any) -> bool:
    """Whether everything in the earlier document is in the later one."""
    if isinstance(earlier, dict):
        return isinstance(later, dict) and all(
            name in later and still_says(item, later[name]) for name, item in earlier.items()
        )
    if isinstance(later, list):
        items = earlier if isinstance(earlier, list) else [earlier]
        return len(items) <= len(later) and all(map(still_says, items, later))
    return bool(earlier == "" or (isinstance(later, str) and str(earlier).rstrip("\n") == later.rstrip("\n")))


def _at(document: Any, place: Sequence[str]) -> Any:
    for name in place:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _indent_of(node: MappingNode) -> int:
    return int(node.value[0][0].start_mark.column)
