"""An entry as YAML, in the style of the docs: short things on one line, and templates in quotes."""

import io
import re
import textwrap
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from handfast.contracts.documents import Plain
from handfast.contracts.encoding import as_text
from handfast.contracts.learning.draft import Entry

WIDTH = 120
UNSURE = "Unsure: "

_WORD = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z_][A-Za-z0-9_./-]*")


class _Representer(RoundTripRepresenter):
    def represent_plain(self, text: Plain) -> ScalarNode:
        """Exactly as it is: a number keeps its digits."""
        tag = self.dumper.resolver.resolve(ScalarNode, str(text), (True, False))
        return self.represent_scalar(tag, str(text))


_Representer.add_representer(Plain, _Representer.represent_plain)


def one_line(name: str, value: Any) -> str:
    return _dumped(CommentedMap({_scalar(name): _styled(value, room=None)})).rstrip("\n")


def entry_lines(entry: Entry, indent: int) -> list[str]:
    name, room = entry.place[-1], WIDTH - indent
    has_remarks = isinstance(entry.value, dict) and bool(entry.remarks.keys() & entry.value.keys())
    holder = CommentedMap({_scalar(name): _styled(entry.value, room - len(name) - 2, as_block=has_remarks)})
    for part, remark in entry.remarks.items():
        if has_remarks and part in entry.value:
            holder[name].yaml_add_eol_comment(remark, part, column=0)
    above = [*filter(None, [entry.remarks.get("")]), *(UNSURE + doubt for doubt in entry.doubts)]
    return [*comment_lines(above, indent), *(" " * indent + line for line in _dumped(holder).splitlines())]


def comment_lines(comments: Iterable[str], indent: int) -> list[str]:
    start = " " * indent + "# "
    return [
        line
        for comment in comments
        for line in textwrap.wrap(as_text(comment), WIDTH, initial_indent=start, subsequent_indent=start + "  ")
    ]


def _styled(value: Any, room: int | None, *, as_block: bool = False) -> Any:
    """On one line if there is room, and None is room enough."""
    styled: CommentedMap | CommentedSeq
    if not isinstance(value, dict | list):
        return _scalar(value)
    fits = room is None or isinstance(value, list) or (not as_block and len(one_line("", value)) - 4 <= room)
    inner = None if fits else WIDTH - 16
    if isinstance(value, dict):
        styled = CommentedMap({_scalar(name): _styled(item, inner) for name, item in value.items()})
    else:
        styled = CommentedSeq(_styled(item, inner) for item in value)
    styled.fa.set_flow_style() if fits else styled.fa.set_block_style()
    return styled


def _scalar(text: str) -> str:
    return text if isinstance(text, Plain) else str(text) if _WORD.fullmatch(text) else DoubleQuotedScalarString(text)


def _dumped(document: CommentedMap) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.Representer, yaml.width = _Representer, 1 << 20
    yaml.dump(document, out)
    return out.getvalue()
